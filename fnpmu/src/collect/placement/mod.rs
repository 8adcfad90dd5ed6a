//! Turns a plan into what the kernel takes: programs, offsets, and what each probe is for.

mod copies;
mod regions;

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use anyhow::Result;
use fnpmu_common::{Epilogue, FunctionId, Operands, OperandsIndex, Probe};
use itertools::Itertools;

use super::totals::{FIBERS_NOTE, FunctionTotals, TargetTotals};
use crate::binary::{FileOffset, Inode, MatchKind, Object};
use crate::budget::Kind;
use crate::code::{Execution, Exit, GoScheduler, ObjectIndex, Probes, Return, Site, Skip, Switch};
use crate::kernel::{Maps, Program};
use crate::model::{SkipKind, Skipped};
use crate::plan::{self, Name, Plan, Planned, Role};

/// An object, compared by identity. A file that is written to gets a new one, with the same inode.
#[derive(Clone)]
pub struct File(pub Arc<Object>);

impl File {
    pub fn inode(&self) -> Inode {
        self.0.inode()
    }
}

impl PartialEq for File {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for File {}

impl Ord for File {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |file: &Self| (file.inode(), Arc::as_ptr(&file.0));
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for File {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for File {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// One probe, with its program and its site.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Point {
    pub program: Program,
    pub file: File,
    pub offset: FileOffset,
    pub semaphore: Option<FileOffset>,
    pub probe: Probe,
    pub epilogue: Epilogue,
    pub operands: OperandsIndex,
}

/// The probes of one function at one address, of its copies, or of one region. They are attached as a whole.
#[derive(PartialEq, Eq, Hash)]
pub struct Placement {
    pub function: FunctionId,
    /// For a set of markers, the ids of the pairs whose rows its passes go to.
    pub pairs: Vec<FunctionId>,
    /// See [`Plan::budget_role`].
    pub role: Role,
    pub object: File,
    pub points: Vec<Point>,
    /// Exit probes that can stand for those among `points`, and are not in its tail callees.
    pub own_exits: Vec<Point>,
}

impl Point {
    fn at(plan: &Plan, program: Program, site: &Site, probe: Probe) -> Self {
        Self {
            program,
            file: File(Arc::clone(&plan.objects[site.object.0])),
            offset: site.offset,
            semaphore: plan.semaphore_at(site),
            probe: probe.with(Probe::STEPPED, plan::execution(site) == Execution::Stepped),
            epilogue: Epilogue::default(),
            operands: OperandsIndex::default(),
        }
    }

    /// The same probe, which finds the keys at `operands`.
    fn reading(self, operands: Operands, maps: &mut Maps) -> Result<Self, Skip> {
        let operands = maps.keys.index_of(operands).map_err(|it| no_room(&it))?;
        Ok(Self { operands, ..self })
    }

    /// Whether the probe is on Go's scheduler or on a switch of fibers, and so shared by the
    /// functions of its process.
    pub fn is_hook(&self) -> bool {
        matches!(
            self.program,
            Program::GoPause | Program::GoResume | Program::Fiber
        )
    }

    /// Whether a call of its function begins at the probe.
    fn is_entry(&self) -> bool {
        self.program == Program::Enter
            || self.program == Program::Pass && self.probe.has(Probe::COPY)
    }

    /// The semaphore, unless the kernel could raise the wrong word for it. The kernel takes the
    /// first writable mapping of the semaphore's page (`find_ref_ctr_vma` in
    /// kernel/events/uprobes.c), and a file that lld has linked has two while it is being loaded.
    pub fn kernel_semaphore(&self) -> Option<FileOffset> {
        self.semaphore.filter(|_| self.own_semaphore().is_none())
    }

    /// The semaphore, if fnpmu has to raise it in each process.
    pub fn own_semaphore(&self) -> Option<FileOffset> {
        self.semaphore
            .filter(|offset| self.file.0.maps_semaphore_twice(*offset))
    }
}

impl Placement {
    pub fn has_hooks(&self) -> bool {
        self.points.iter().any(Point::is_hook)
    }

    /// The files that hold its probes. One can be listed more than once.
    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.points.iter().map(|point| &point.file).dedup()
    }

    pub fn has_semaphore(&self) -> bool {
        self.points.iter().any(|point| point.semaphore.is_some())
    }

    pub fn kind(&self) -> Kind {
        let passes_once = |point: &Point| match point.program {
            Program::Enter => !point.probe.has(Probe::LOOPS | Probe::PART),
            Program::Pass => point.is_entry() && !point.probe.has(Probe::REENTERS),
            _ => true,
        };
        match self.role {
            Role::Encloses => Kind::Encloses,
            Role::Inside => Kind::Inside,
            Role::Free if self.points.iter().all(passes_once) => Kind::Countable,
            Role::Free => Kind::Uncountable,
        }
    }

    /// Returns the same with `own_exits` for its exits, if it has any.
    pub fn sparing_callees(self: &Arc<Self>) -> Arc<Self> {
        let others = self.points.iter().filter(|it| it.program != Program::Exit);
        match self.own_exits.is_empty() {
            true => Arc::clone(self),
            false => self.with_points(self.own_exits.iter().chain(others)),
        }
    }

    /// Returns only its entry probes, which count calls, or else only the probes besides those.
    pub fn part(&self, is_entry: bool) -> Arc<Self> {
        let points = self.points.iter();
        self.with_points(points.filter(|point| point.is_entry() == is_entry))
    }

    /// Returns its entry probe with the program of a survey.
    pub fn for_survey(&self) -> Arc<Self> {
        let entries = self.points.iter().filter(|it| it.is_entry());
        let program = Program::Survey;
        let points = Vec::from_iter(entries.map(|it| Point {
            program,
            ..it.clone()
        }));
        self.with_points(points.iter())
    }

    fn with_points<'a>(&self, points: impl Iterator<Item = &'a Point>) -> Arc<Self> {
        Arc::new(Self {
            pairs: self.pairs.clone(),
            object: self.object.clone(),
            points: points.cloned().collect(),
            own_exits: Vec::new(),
            ..*self
        })
    }

    pub fn ids(&self) -> impl Iterator<Item = FunctionId> {
        self.pairs.iter().copied().chain([self.function])
    }
}

/// Returns the placements of `plan`, opens their totals and enters their tail calls and pairs in
/// `maps`. Functions and regions for which there is no room are added to `skipped`.
pub fn place(
    plan: &Plan,
    totals: &mut TargetTotals,
    maps: &mut Maps,
    skipped: &mut Vec<Skipped>,
) -> Vec<Arc<Placement>> {
    let mut placements = Vec::new();
    let mut entries = HashMap::new();
    // A row's starts go with the first of its placements.
    let mut has_starts = HashSet::new();
    let mut starts = |name: &Name, function| {
        let row = plan.rows.get(name).filter(|_| has_starts.insert(function));
        let starts = row.into_iter().flat_map(|row| row.starts());
        Vec::from_iter(starts.map(|it| copies::start(plan, function, plan.role(name), it)))
    };
    let mut variants = HashMap::<FunctionId, usize>::new();
    let probed = plan
        .functions
        .iter()
        .filter_map(|planned| Some((planned, planned.probes.as_ref().ok()?)));
    for (planned, probes) in probed.clone() {
        let (function, entry) = match open(plan, &planned.name, planned.object, totals) {
            Ok(opened) => opened,
            Err(skip) => {
                skipped.push(plan.skipping(&planned.name, planned.object, &skip));
                continue;
            }
        };
        entry.exit_probes.insert(probes.exit.kind());
        entry.makes_calls |= !probes.is_leaf;
        let may_switch = plan.fibers.has_unfollowed && !probes.is_leaf && probes.go.is_none();
        entry
            .notes
            .extend(may_switch.then(|| FIBERS_NOTE.to_owned()));
        entry.notes.extend(planned.interposition_note());
        let variant = variants.entry(function).or_default();
        let (entry, mut points, own_exits) =
            match points(plan, planned, probes, function, *variant, maps) {
                Ok(found) => found,
                Err(skip) => {
                    skipped.push(plan.skipping(&planned.name, planned.object, &skip));
                    continue;
                }
            };
        points.extend(starts(&planned.name, function));
        *variant += 1;
        entries.insert((planned.object, planned.address), entry);
        placements.push(Arc::new(Placement {
            function,
            pairs: Vec::new(),
            role: plan.budget_role(&planned.name),
            object: File(Arc::clone(&plan.objects[planned.object.0])),
            points,
            own_exits,
        }));
    }
    for (planned, probes) in probed {
        let Some(caller) = entries.get(&(planned.object, planned.address)) else {
            continue;
        };
        let mut callees = probes.tail_callees.iter().filter_map(|it| entries.get(it));
        if let Err(error) = callees.try_for_each(|callee| maps.allow_tail_call(*caller, *callee)) {
            placements.retain(|placement| placement.function != caller.function());
            skipped.push(plan.skipping(&planned.name, planned.object, &no_room(&error)));
        }
    }
    for region in plan.passes() {
        let Ok(bounds) = &region.bounds else { continue };
        match regions::place(plan, region, bounds, totals, maps) {
            Ok(mut placement) => {
                placement
                    .points
                    .extend(starts(&region.name, placement.function));
                placements.push(Arc::new(placement));
            }
            Err(skip) => skipped.push(plan.skipping(&region.name, region.object, &skip)),
        }
    }
    placements
}

fn no_room(error: &anyhow::Error) -> Skip {
    SkipKind::TooMany.because(format!("{error:#}: select less in this target"))
}

fn open<'a>(
    plan: &Plan,
    name: &Name,
    object: ObjectIndex,
    totals: &'a mut TargetTotals,
) -> Result<(FunctionId, &'a mut FunctionTotals), Skip> {
    let opened = totals.open(name, &plan.objects[object.0]);
    let (id, entry) = opened.ok_or_else(|| Skip {
        kind: SkipKind::TooMany,
        reason: format!(
            "one run can tell at most {} functions apart",
            FunctionId::LIMIT
        ),
    })?;
    entry.notes.extend(plan.inside_note(name));
    if let Some(row) = plan.rows.get(name) {
        // What is uncertain stays so, since the totals go on. The copies are those of the last plan.
        (entry.code.inlined_copies, entry.code.unprobed_copies) = (0, 0);
        entry.code.merge(&row.code);
        entry.notes.extend(row.notes.iter().cloned());
    }
    Ok((id, entry))
}

/// Returns the entry probe, all the probes of the function, and its [`Placement::own_exits`].
fn points(
    plan: &Plan,
    planned: &Planned,
    probes: &Probes,
    function: FunctionId,
    variant: usize,
    maps: &mut Maps,
) -> Result<(Probe, Vec<Point>, Vec<Point>), Skip> {
    let point = |program, site: &Site, probe| Point::at(plan, program, site, probe);
    let role = plan.role(&planned.name);
    let is_part = planned.kind == MatchKind::Part;
    // Calls that are not this function's, or are not counted, pass its exits too.
    let shares_exits = is_part || role == Role::Inside;
    let base = Probe::new(function).with(Probe::GO, probes.go.is_some());
    let site = &probes.entry.site;
    let mut entry = base
        .variant(variant)
        .moved_past(probes.entry.moved_past)
        .with(Probe::URETPROBE, probes.exit == Exit::Uretprobe)
        .with(Probe::TAIL_CALLS, !probes.tail_callees.is_empty())
        .with(Probe::LOOPS, probes.entry.loops)
        .with(Probe::PART, is_part)
        .with(Probe::ENCLOSES, role == Role::Encloses)
        .with(Probe::INSIDE, role == Role::Inside);

    let exit_point = |exit: &Return| {
        let probe = base
            .with(Probe::BORROWED, exit.borrowed || shares_exits)
            .with(Probe::CUT, exit.cut);
        Point {
            epilogue: exit.epilogue(),
            ..point(Program::Exit, &exit.site, probe)
        }
    };

    let mut points = Vec::new();
    match &probes.exit {
        Exit::Uretprobe => {
            let probe = base
                .with(Probe::RETURNED, true)
                .with(Probe::BORROWED, shares_exits);
            let operands = plan.exit_operands(planned, None);
            points.push(point(Program::Uretprobe, site, probe).reading(operands, maps)?);
        }
        Exit::Returns(returns) => {
            for exit in returns {
                // One probe does both jobs. Two on one instruction would run in an order that
                // depends on when each was attached (`handler_chain` in kernel/events/uprobes.c).
                if exit.site == *site && exit.condition.is_none() {
                    entry = entry.with(Probe::INSTANT, true).with(Probe::CUT, exit.cut);
                    continue;
                }
                entry = entry.with(Probe::BORROWED, exit.borrowed || shares_exits);
                points
                    .push(exit_point(exit).reading(plan.exit_operands(planned, Some(exit)), maps)?);
            }
        }
    }
    points.push(point(Program::Enter, site, entry).reading(plan.entry_operands(planned), maps)?);
    points.extend(hooks(plan, probes.go.as_ref()));
    points.extend(goroutine_ends(
        plan,
        &planned.name,
        base,
        probes.go.as_ref(),
    ));
    // A call that ends at its tail call has no result.
    let may_spare = !shares_exits && !plan.reads_results();
    let own_exits = probes.own_exits.iter().flatten().filter(|_| may_spare);
    Ok((entry, points, own_exits.map(exit_point).collect()))
}

/// The probes that keep a key from this row from passing on to the next goroutine with the same `g`.
fn goroutine_ends(
    plan: &Plan,
    name: &Name,
    base: Probe,
    scheduler: Option<&GoScheduler>,
) -> Vec<Point> {
    let sites = scheduler
        .filter(|_| plan.is_source(name))
        .into_iter()
        .flat_map(|it| &it.end);
    sites
        .map(|site| Point::at(plan, Program::GoExit, site, base))
        .collect()
}

fn hooks(plan: &Plan, scheduler: Option<&GoScheduler>) -> impl Iterator<Item = Point> {
    let sites = scheduler.into_iter().flat_map(|scheduler| {
        let pauses = scheduler.pause.iter().map(|site| (Program::GoPause, site));
        pauses.chain(scheduler.resume.iter().map(|it| (Program::GoResume, it)))
    });
    let base = Probe::new(FunctionId::NONE);
    let fibers = plan.fibers.switches.iter().map(move |(site, switch)| {
        let (flag, stack_bytes) = match *switch {
            Switch::SwapContext => (Probe::SWAPS, 0),
            Switch::SetContext => (Probe::ONE_WAY, 0),
            Switch::Fcontext(pushed) => (0, pushed),
        };
        Point {
            epilogue: Epilogue {
                stack_bytes,
                ..Epilogue::default()
            },
            ..Point::at(plan, Program::Fiber, site, base.with(flag, true))
        }
    });
    sites
        .map(move |(program, site)| Point::at(plan, program, site, base))
        .chain(fibers)
}
