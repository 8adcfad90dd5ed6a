//! From patterns and mapped objects to probes, in plain data and without privileges.

mod conditions;
mod ifunc;
mod inlining;
mod interposition;
mod listing;
mod query;
mod region;
mod unmatched;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use crate::binary::{LinkAddress, Match, MatchKind, Object, Pattern, Search};
use crate::code::{
    Conditions, Exit, ExitChoice, ObjectIndex, Planner, Probes, Site, Skip, checks_own_code,
};
use crate::error::Usage;
use crate::model::{SkipKind, Skipped, SkippedCode};
pub use conditions::{conditions_anywhere, conditions_in, execution};
pub use ifunc::{Bindings, Choice};
pub use inlining::{inlined, inlining_note};
pub use listing::list_functions;
pub use query::Query;
pub use region::{PlannedRegion, Region, RegionBounds, RegionSite};
pub use region::{Suggestion, list_markers, list_regions, suggest_region};
pub use unmatched::no_match;

pub const DEFAULT_MAX_FUNCTIONS: usize = 10_000;

/// Which functions the user wants, and how.
#[derive(Clone, Debug)]
pub struct Request {
    pub patterns: Vec<Pattern>,
    pub regions: Vec<Region>,
    /// The pattern of `--inside`, which is also in `patterns`. Everything else counts only inside
    /// calls of its functions.
    pub inside: Option<Pattern>,
    pub exit: ExitChoice,
    pub max_functions: usize,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            patterns: Vec::new(),
            regions: Vec::new(),
            inside: None,
            exit: ExitChoice::default(),
            max_functions: DEFAULT_MAX_FUNCTIONS,
        }
    }
}

impl Request {
    /// Replaces the patterns. The function of `--inside` stays selected in any case.
    #[must_use]
    pub fn with_patterns(self, mut patterns: Vec<Pattern>) -> Self {
        patterns.extend(
            self.inside
                .clone()
                .filter(|inside| !patterns.contains(inside)),
        );
        Self { patterns, ..self }
    }

    pub fn patterns_at(&self, indexes: &BTreeSet<usize>) -> Vec<&Pattern> {
        indexes.iter().map(|index| &self.patterns[*index]).collect()
    }
}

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

/// One address that a pattern has selected.
pub struct Planned {
    pub name: Name,
    pub object: ObjectIndex,
    pub address: LinkAddress,
    pub kind: MatchKind,
    pub probes: Result<Probes, Skip>,
    /// Other selected names for the same code.
    pub aliases: BTreeSet<String>,
    /// The label of the object whose function of the same name the process calls instead.
    pub interposed_by: Option<String>,
}

impl Planned {
    /// Says where the calls of names that have no row of their own are counted.
    pub fn alias_note(&self) -> Option<String> {
        let names: Vec<&str> = self.aliases.iter().map(String::as_str).collect();
        (!names.is_empty()).then(|| {
            let names = names.join(", ");
            format!("It shares its code with {names}, whose calls are counted here too.")
        })
    }
}

pub struct Plan {
    pub objects: Vec<Arc<Object>>,
    pub functions: Vec<Planned>,
    pub regions: Vec<PlannedRegion>,
    /// What each of [`Request::queries`] has selected.
    pub matches: Vec<BTreeSet<Name>>,
    /// The indexes of the patterns that have matched in each object.
    pub hits: BTreeMap<ObjectIndex, BTreeSet<usize>>,
    /// The IFUNC implementations that are probed. The plan holds for processes that use the same.
    pub choices: Vec<Choice>,
    /// The pattern of `--inside`, and the rows that hold what it has selected.
    enclosing: Option<(String, BTreeSet<Name>)>,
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
        let found = find(request, &objects, &wanted)?;
        let mut matches = vec![BTreeSet::new(); request.queries().count()];
        let mut planner = Planner::new(objects.clone(), conditions);
        let mut regions = Vec::new();
        for (region, names) in request
            .regions
            .iter()
            .zip(&mut matches[request.patterns.len()..])
        {
            for (index, object) in objects.iter().enumerate().filter(|(_, it)| wanted(it)) {
                let planned = region.plan(&mut planner, (ObjectIndex(index), object));
                names.extend(planned.iter().map(|planned| planned.name.clone()));
                regions.extend(planned);
            }
        }
        for region_site in regions.iter().flat_map(PlannedRegion::sites) {
            planner.reserve(&region_site.site);
        }
        let mut functions: Vec<Planned> = Vec::new();
        let mut taken = HashMap::new();
        let (mut hits, mut choices) = (BTreeMap::<_, BTreeSet<_>>::new(), Vec::new());
        for (pattern, object, found) in found {
            let name = Name {
                function: found.label.clone(),
                object: objects[object.0].label().to_owned(),
            };
            matches[pattern].insert(name.clone());
            hits.entry(object).or_default().insert(pattern);
            let addresses = match found.kind {
                MatchKind::Ifunc => ifunc::implementations(
                    &mut planner,
                    &objects,
                    object,
                    &found,
                    bindings,
                    &mut choices,
                ),
                MatchKind::Nameless => {
                    let starts = planner.check_start(object, found.address);
                    starts.map(|()| vec![(found.address, found.size)])
                }
                MatchKind::Function | MatchKind::Part => Ok(vec![(found.address, found.size)]),
            };
            let planned = |address, probes| Planned {
                name: name.clone(),
                object,
                address,
                kind: found.kind,
                probes,
                aliases: BTreeSet::new(),
                interposed_by: None,
            };
            match addresses {
                Err(skip) => functions.push(planned(found.address, Err(skip))),
                // Of two names for one address the first wins, so that a call counts once.
                Ok(addresses) => {
                    for (address, size) in addresses {
                        let index = *taken.entry((object, address)).or_insert(functions.len());
                        match functions.get_mut(index) {
                            Some(first) if first.name == name => {}
                            Some(first) => drop(first.aliases.insert(name.function.clone())),
                            None => {
                                let probes = planner.probes(object, address, size, request.exit);
                                functions.push(planned(address, probes));
                            }
                        }
                    }
                }
            }
        }
        if let Some(bindings) = bindings {
            interposition::mark(&mut functions, bindings);
        }
        let enclosing = request.inside.as_ref().map(|inside| {
            let index = request.patterns.iter().position(|it| it == inside);
            let mut names = index.map_or_else(BTreeSet::new, |index| matches[index].clone());
            let labels: BTreeSet<_> = names.iter().map(|name| name.function.clone()).collect();
            let hosts = functions
                .iter()
                .filter(|planned| !planned.aliases.is_disjoint(&labels));
            names.extend(hosts.map(|planned| planned.name.clone()));
            (inside.to_string(), names)
        });
        region::reconcile(&mut regions, |name| {
            functions.iter().any(|it| it.name == *name)
        });
        Ok(Self {
            objects,
            functions,
            regions,
            matches,
            hits,
            choices,
            enclosing,
        }
        .skip_if_self_checking()
        .skip_if_not_enclosed())
    }

    /// Skips the functions whose uretprobe would be on one of the `rival` plan's sites. A uretprobe
    /// acts in every process that has the breakpoint, whichever probe has put it there
    /// (`handler_chain` in kernel/events/uprobes.c). Both plans must be for the same objects.
    pub fn refuse_uretprobes_under(&mut self, rival: &Plan, rival_name: &str) {
        let functions = rival.functions.iter();
        let functions = functions.filter_map(|it| it.probes.as_ref().ok());
        let regions = rival.regions.iter().flat_map(PlannedRegion::sites);
        let sites = functions
            .flat_map(Probes::sites)
            .chain(regions.map(|it| &it.site));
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
            let regions = self
                .regions
                .iter_mut()
                .filter(|it| it.sites().any(|it| is_there(&it.site)));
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

    /// The error for a request whose uretprobes are not allowed here.
    pub fn uretprobe_refusal(&self) -> Option<Usage> {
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
        self.functions.iter().any(|planned| {
            let opens = |probes: &Probes| {
                (planned.address..=probes.entry.site.address).contains(&site.address)
            };
            planned.object == site.object
                && planned.probes.as_ref().is_ok_and(opens)
                && self.role(&planned.name) == Role::Encloses
        })
    }

    /// Skips everything if the enclosing function cannot be probed, since nothing would seem to be
    /// called.
    fn skip_if_not_enclosed(mut self) -> Self {
        let Some((pattern, names)) = &self.enclosing else {
            return self;
        };
        let enclosing = self.functions.iter().filter(|it| names.contains(&it.name));
        let refusals: Option<Vec<_>> = enclosing.map(|it| it.probes.as_ref().err()).collect();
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
        for region in self.regions.iter_mut().filter(|it| it.bounds.is_ok()) {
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
            .regions
            .iter()
            .map(|it| (&it.name, it.object, it.bounds.as_ref().err()));
        functions
            .chain(regions)
            .filter_map(|(name, object, skip)| Some(self.skipping(name, object, skip?)))
    }
}

/// Finds each match, with the index of its pattern and of its object.
fn find(
    request: &Request,
    objects: &[Arc<Object>],
    wanted: impl Fn(&Arc<Object>) -> bool,
) -> Result<Vec<(usize, ObjectIndex, Match)>, Usage> {
    let mut found = Vec::new();
    let mut searches = Vec::from_iter(objects.iter().map(|_| None));
    for (number, pattern) in request.patterns.iter().enumerate() {
        for (index, (object, search)) in objects.iter().zip(&mut searches).enumerate() {
            if wanted(object) && pattern.applies_to(object) {
                let rest = &request.patterns[number..];
                let search = search.get_or_insert_with(|| Search::new(object, rest.iter()));
                let matches = search.find(pattern).into_iter();
                found.extend(matches.map(|one| (number, ObjectIndex(index), one)));
            }
        }
        if found.len() > request.max_functions {
            return Err(Usage(format!(
                "{:?} brings the number of functions to {}, and the limit is {}: name an object \
                 (OBJECT:PATTERN), narrow the pattern, or raise --max-functions",
                pattern.to_string(),
                found.len(),
                request.max_functions
            )));
        }
    }
    Ok(found)
}
