//! From patterns and mapped objects to probes, in plain data and without privileges.

mod conditions;
mod ifunc;
mod inlining;
mod interposition;
mod keys;
mod listing;
mod query;
mod region;
mod request;
mod row;
mod selection;
mod unmatched;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;

use crate::binary::{FileOffset, LinkAddress, MatchKind, Object};
use crate::code::{
    Abi, Conditions, Exit, Fibers, ObjectIndex, Planner, Probes, Site, Skip, checks_own_code,
};
use crate::error::Usage;
use crate::model::{SkipKind, Skipped, SkippedCode};
pub use conditions::{conditions_anywhere, conditions_in, execution};
pub use ifunc::{Bindings, Choice};
pub use keys::{Key, KeyKind, Keys, Origin, Shape};
pub use listing::list_functions;
pub use query::Query;
pub use region::{PlannedRegion, Region, RegionBounds, RegionSite};
pub use region::{list_markers, list_regions};
pub use request::Request;
pub use row::Row;
use selection::{Selected, Selection};
pub use unmatched::no_match;

/// What `--inside` makes of a function or region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Role {
    #[default]
    Free,
    Encloses,
    Inside,
}

/// A function as the user knows it. Its clones, overloads and builds all count under one name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub function: String,
    pub object: String,
}

impl Name {
    fn of(function: &str, object: &Object) -> Self {
        Self {
            function: function.to_owned(),
            object: object.label().to_owned(),
        }
    }
}

/// One address that a pattern has selected.
pub struct Planned {
    pub name: Name,
    pub object: ObjectIndex,
    pub address: LinkAddress,
    pub kind: MatchKind,
    pub probes: Result<Probes, Skip>,
    /// Where its arguments are, or why they are not where its declaration says.
    abi: Result<Abi, String>,
    /// Other selected names for the same code.
    pub aliases: BTreeSet<String>,
    /// The label of the object whose function of the same name the process calls instead.
    pub interposed_by: Option<String>,
}

pub struct Plan {
    pub objects: Vec<Arc<Object>>,
    pub functions: Vec<Planned>,
    pub regions: Vec<PlannedRegion>,
    /// The inlined copies of each function, under its name.
    pub copies: Vec<PlannedRegion>,
    pub rows: HashMap<Name, Row>,
    pub fibers: Fibers,
    /// What each of [`Request::queries`] has selected.
    pub matches: Vec<BTreeSet<Name>>,
    /// The IFUNC implementations that are probed. The plan holds for processes that use the same.
    pub choices: Vec<Choice>,
    keys: keys::KeyPlan,
    /// The pattern of `--inside`, and the rows that hold what it has selected.
    enclosing: Option<(String, BTreeSet<Name>)>,
    /// The sites that may be hit in a call of one of those, before its entry probe.
    openings: BTreeSet<(ObjectIndex, LinkAddress)>,
    semaphores: HashMap<(ObjectIndex, FileOffset), FileOffset>,
}

impl Plan {
    /// Plans for those of one process's `objects` that are `wanted`. The rest only serve to
    /// follow calls. With `bindings`, only the IFUNC implementations in use are probed.
    pub fn new(
        request: &Request,
        objects: Vec<Arc<Object>>,
        wanted: impl Fn(&Arc<Object>) -> bool,
        conditions: Conditions,
        bindings: Option<&Bindings>,
    ) -> Result<Self, Usage> {
        let mut planner = Planner::new(objects.clone(), conditions);
        planner.kept_arguments = request.keys.arguments();
        let selection = Selection::of(request, &objects, &wanted, &mut planner)?;
        let mut plan = Self {
            objects: objects.clone(),
            functions: Vec::new(),
            regions: Vec::new(),
            copies: Vec::new(),
            rows: HashMap::new(),
            fibers: planner.fibers(),
            matches: vec![BTreeSet::new(); request.queries().count()],
            choices: Vec::new(),
            keys: keys::KeyPlan::default(),
            enclosing: None,
            openings: BTreeSet::new(),
            semaphores: HashMap::new(),
        };
        let region_matches = &mut plan.matches[request.patterns.len()..];
        for (region, names) in request.regions.iter().zip(region_matches) {
            for (index, object) in objects.iter().enumerate().filter(|(_, it)| wanted(it)) {
                let planned = region.plan(&mut planner, (ObjectIndex(index), object));
                names.extend(planned.iter().map(|planned| planned.name.clone()));
                plan.regions.extend(planned);
            }
        }
        let code = plan.add_copies(request, &mut planner, selection);
        // A copy that ends in a tail callee leaves that one's exit probes where they are cheapest.
        let crossings = plan.copies.iter().flat_map(|it| &it.bounds);
        let crossings = crossings.flat_map(RegionBounds::crossings);
        let own = crossings.filter(|it| it.end.is_none_or(|end| !end.borrowed));
        let sites = plan.regions.iter().flat_map(PlannedRegion::sites);
        sites
            .chain(own.map(|it| &it.site))
            .for_each(|it| planner.reserve(it));
        let mut taken = HashMap::new();
        for selected in &code {
            plan.add_code(request, &mut planner, selected, bindings, &mut taken);
        }
        if let Some(bindings) = bindings {
            interposition::mark(&mut plan.functions, bindings);
        }
        region::reconcile(&mut plan.regions, |name| plan.rows.contains_key(name));
        let ends = plan
            .regions
            .iter()
            .flat_map(|it| &it.bounds)
            .flat_map(RegionBounds::ends);
        let semaphore = |it: &RegionSite| Some(((it.site.object, it.site.offset), it.semaphore?));
        plan.semaphores = ends.filter_map(semaphore).collect();
        plan.find_enclosing(request);
        let mut plan = plan.skip_if_self_checking().skip_if_not_enclosed();
        plan.apply_keys(request);
        Ok(plan)
    }

    /// Plans the inlined copies in `selection`, and returns the rest of it.
    fn add_copies(
        &mut self,
        request: &Request,
        planner: &mut Planner,
        selection: Selection,
    ) -> Vec<Selected> {
        let Selection { code, inlined } = selection;
        let mut room = inlining::Room::new(request.max_functions.saturating_sub(code.len()));
        for (index, selected) in inlined {
            let object = &*self.objects[index.0];
            let own_code = code.iter().filter(|it| it.object == index);
            let own_code = own_code
                .map(|it| (&*it.found.label, it.found.address))
                .into_group_map();
            let (all, gap) =
                inlining::plan(planner, (index, object), selected, &own_code, &mut room);
            let mut names = Vec::from_iter(own_code.keys().map(|label| Name::of(label, object)));
            for copies in all {
                for pattern in copies.patterns {
                    self.matches[pattern].insert(copies.name.clone());
                }
                self.rows
                    .entry(copies.name.clone())
                    .or_default()
                    .merge(copies.row);
                self.copies.extend(copies.region);
                names.push(copies.name);
            }
            if let Some(why) = gap {
                for name in names {
                    self.rows.entry(name).or_default().doubt_copies(&why);
                }
            }
        }
        code
    }

    /// Plans one match. `taken` has the index in `functions` of each address so far.
    fn add_code(
        &mut self,
        request: &Request,
        planner: &mut Planner,
        selected: &Selected,
        bindings: Option<&Bindings>,
        taken: &mut HashMap<(ObjectIndex, LinkAddress), usize>,
    ) {
        let (object, found) = (selected.object, &selected.found);
        let name = Name::of(&found.label, &self.objects[object.0]);
        self.matches[selected.pattern].insert(name.clone());
        let addresses = match found.kind {
            MatchKind::Ifunc => ifunc::implementations(
                planner,
                &self.objects,
                object,
                found,
                bindings,
                &mut self.choices,
            ),
            MatchKind::Nameless => {
                let starts = planner.check_start(object, found.address);
                starts.map(|()| vec![(found.address, found.size)])
            }
            MatchKind::Function | MatchKind::Part => Ok(vec![(found.address, found.size)]),
        };
        let file = Arc::clone(&self.objects[object.0]);
        let planned = |address, probes| Planned {
            abi: keys::abi(request, &file, address, &selected.piece),
            name: name.clone(),
            object,
            address,
            kind: found.kind,
            probes,
            aliases: BTreeSet::new(),
            interposed_by: None,
        };
        let addresses =
            addresses.map_err(|skip| self.functions.push(planned(found.address, Err(skip))));
        // Of two names for one address the first wins, so that a call counts once.
        for (address, size) in addresses.unwrap_or_default() {
            let index = *taken
                .entry((object, address))
                .or_insert(self.functions.len());
            let (name, row) = match self.functions.get_mut(index) {
                Some(first) if first.name == name => continue,
                Some(first) => {
                    let mut row = Row::default();
                    row.code.shared_with.push(name.function.clone());
                    first.aliases.insert(name.function.clone());
                    (first.name.clone(), row)
                }
                None => {
                    let probes = planner.probes(object, address, size, request.exit_choice());
                    let mut row = Row::of_code(
                        planner,
                        &self.objects[object.0],
                        selected,
                        probes.as_ref().ok(),
                    );
                    let has_copies = self
                        .rows
                        .get(&name)
                        .is_some_and(|it| it.code.inlined_copies > 0);
                    row.code.lacks_calls = has_copies && probes.is_err();
                    self.functions.push(planned(address, probes));
                    (name.clone(), row)
                }
            };
            self.rows.entry(name).or_default().merge(row);
        }
    }

    fn find_enclosing(&mut self, request: &Request) {
        let Some(inside) = &request.inside else {
            return;
        };
        let index = request.patterns.iter().position(|it| it == inside);
        let mut names = index.map_or_else(BTreeSet::new, |index| self.matches[index].clone());
        let labels: BTreeSet<_> = names.iter().map(|name| name.function.clone()).collect();
        let hosts = self
            .functions
            .iter()
            .filter(|it| !it.aliases.is_disjoint(&labels));
        names.extend(hosts.map(|planned| planned.name.clone()));
        for planned in self.functions.iter().filter(|it| names.contains(&it.name)) {
            let last = planned
                .probes
                .as_ref()
                .map_or(0, |it| it.entry.site.address.0);
            let addresses = (planned.address.0..=last).map(LinkAddress);
            self.openings
                .extend(addresses.map(|address| (planned.object, address)));
        }
        let copies = self.copies.iter().filter(|it| names.contains(&it.name));
        let crossings = copies
            .flat_map(|it| &it.bounds)
            .flat_map(RegionBounds::crossings);
        let begins = crossings.filter(|it| it.begin.is_some());
        self.openings.extend(begins.map(|it| it.site.location()));
        self.enclosing = Some((inside.to_string(), names));
    }

    /// The regions, and the inlined copies of functions.
    pub fn passes(&self) -> impl Iterator<Item = &PlannedRegion> + Clone {
        self.regions.iter().chain(&self.copies)
    }

    /// The semaphore of the marker at `site`. The kernel refuses two probes on one instruction unless
    /// they have the same (`alloc_uprobe` in kernel/events/uprobes.c).
    pub fn semaphore_at(&self, site: &Site) -> Option<FileOffset> {
        self.semaphores.get(&(site.object, site.offset)).copied()
    }

    /// Skips the functions whose uretprobe would be on one of the `rival` plan's sites. A uretprobe
    /// acts in every process that has the breakpoint, whichever probe has put it there
    /// (`handler_chain` in kernel/events/uprobes.c). Both plans must be for the same objects.
    pub fn refuse_uretprobes_under(&mut self, rival: &Plan, rival_name: &str) {
        let functions = rival.functions.iter();
        let functions = functions.filter_map(|it| it.probes.as_ref().ok());
        let regions = rival.passes().flat_map(PlannedRegion::sites);
        let sites = functions.flat_map(Probes::sites).chain(regions);
        let sites: HashSet<_> = sites.map(Site::location).collect();
        for planned in &mut self.functions {
            let is_shared = |it: &Probes| {
                it.exit == Exit::Uretprobe && sites.contains(&it.entry.site.location())
            };
            if planned.probes.as_ref().is_ok_and(is_shared) {
                planned.probes = Err(SkipKind::UretprobeShared.because(format!(
                    "the target {rival_name} probes {} too, and a uretprobe would act in its processes",
                    planned.name.function
                )));
            }
        }
    }

    /// Skips all that would put a probe into a file which is known to check its own code.
    fn skip_if_self_checking(mut self) -> Self {
        for (index, object) in self.objects.iter().enumerate() {
            let is_there = |site: &Site| site.object == ObjectIndex(index);
            let functions = self.functions.iter_mut().map(|it| &mut it.probes);
            let functions =
                functions.filter(|it| it.as_ref().is_ok_and(|it| it.sites().any(is_there)));
            let regions = self.regions.iter_mut().chain(&mut self.copies);
            let regions = regions.filter(|it| it.sites().any(is_there));
            let (functions, regions) = (Vec::from_iter(functions), Vec::from_iter(regions));
            let has_probes = !(functions.is_empty() && regions.is_empty());
            let Some(name) = has_probes.then(|| checks_own_code(object)).flatten() else {
                continue;
            };
            let skip = SkipKind::ChecksOwnCode.because(format!(
                "{name} checks its own code, and would exit on finding a probe in it: sample it with perf instead"
            ));
            functions.into_iter().for_each(|it| *it = Err(skip.clone()));
            regions
                .into_iter()
                .for_each(|it| it.bounds = Err(skip.clone()));
        }
        self
    }

    /// The error for a request whose keys cannot be read here, or whose uretprobes are not allowed.
    pub fn refusal(&self) -> Option<Usage> {
        if let Some(why) = &self.keys.refusal {
            return Some(Usage(why.0.clone()));
        }
        let skipped = self.skipped().find(|it| it.kind.refuses_uretprobe())?;
        Some(Usage(format!(
            "{}: remove --exit-probe uretprobe, or `exit_probe: uretprobe` from the configuration",
            skipped.reason
        )))
    }

    pub fn role(&self, name: &Name) -> Role {
        match &self.enclosing {
            None => Role::Free,
            Some((_, names)) if names.contains(name) => Role::Encloses,
            Some(_) => Role::Inside,
        }
    }

    /// Whether a site is in an enclosing function, but may be hit before that one's entry probe.
    pub fn opens_enclosing(&self, site: &Site) -> bool {
        self.openings.contains(&site.location())
    }

    /// Skips everything if the enclosing function cannot be probed, since nothing would seem to be
    /// called.
    fn skip_if_not_enclosed(mut self) -> Self {
        let Some((pattern, names)) = &self.enclosing else {
            return self;
        };
        let enclosing = self.functions.iter().filter(|it| names.contains(&it.name));
        let copies = self.copies.iter().filter(|it| names.contains(&it.name));
        let refusals = enclosing.map(|it| it.probes.as_ref().err());
        let refusals: Option<Vec<_>> = refusals
            .chain(copies.map(|it| it.bounds.as_ref().err()))
            .collect();
        let Some(first) = refusals.and_then(|all| all.first().copied()) else {
            return self;
        };
        let skip = SkipKind::NotEnclosed.because(format!(
            "it counts only inside {pattern}, which cannot be probed: {}",
            first.reason
        ));
        for function in self.functions.iter_mut().filter(|it| it.probes.is_ok()) {
            function.probes = Err(skip.clone());
        }
        let regions = self.regions.iter_mut().chain(&mut self.copies);
        for region in regions.filter(|it| it.bounds.is_ok()) {
            region.bounds = Err(skip.clone());
        }
        self
    }

    pub fn inside_note(&self, name: &Name) -> Option<String> {
        let (pattern, _) = self.enclosing.as_ref()?;
        (self.role(name) == Role::Inside).then(|| {
            format!("Counted only inside calls of {pattern} that began while it was probed.")
        })
    }

    pub fn skipping(&self, name: &Name, object: ObjectIndex, skip: &Skip) -> Skipped {
        Skipped {
            function: SkippedCode::Named(name.function.clone()),
            object: self.objects[object.0].path().to_string_lossy().into_owned(),
            kind: skip.kind.clone(),
            reason: skip.reason.clone(),
        }
    }

    pub fn skipped(&self) -> impl Iterator<Item = Skipped> {
        let functions = self
            .functions
            .iter()
            .map(|it| (&it.name, it.object, it.probes.as_ref().err()));
        let regions = self
            .passes()
            .map(|it| (&it.name, it.object, it.bounds.as_ref().err()));
        functions
            .chain(regions)
            .filter_map(|(name, object, skip)| Some(self.skipping(name, object, skip?)))
    }
}
