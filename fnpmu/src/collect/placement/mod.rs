//! Turns a plan into what the kernel takes: offsets, programs and cookies.

mod regions;

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use anyhow::Result;
use fnpmu_common::{Cookie, FunctionId};

use super::totals::{FIBERS_NOTE, FunctionTotals, TargetTotals};
use crate::binary::{FileOffset, MatchKind, Object};
use crate::code::{Execution, Exit, GoScheduler, ObjectIndex, Probes, Site, Skip};
use crate::kernel::{HitCosts, Maps, Program};
use crate::model::{SkipKind, Skipped};
use crate::plan::{Name, Plan, Planned, RegionBounds, Role};

/// An object, compared by identity.
#[derive(Clone)]
pub struct File(pub Arc<Object>);

impl PartialEq for File {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for File {}

impl Hash for File {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// One probe: its program, its site and its cookie.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Point {
    pub program: Program,
    pub file: File,
    pub offset: FileOffset,
    pub semaphore: Option<FileOffset>,
    pub cookie: Cookie,
}

/// The probes of one function at one address, or of one region. They are attached as a whole.
#[derive(PartialEq, Eq, Hash)]
pub struct Placement {
    pub function: FunctionId,
    /// For a set of markers, the ids of the pairs whose rows its passes go to.
    pub pairs: Vec<FunctionId>,
    pub role: Role,
    pub object: File,
    pub points: Vec<Point>,
}

impl Point {
    fn at(plan: &Plan, program: Program, site: &Site, cookie: Cookie) -> Self {
        // Probes on one site need one semaphore (`alloc_uprobe` in kernel/events/uprobes.c).
        let bounds = plan.regions.iter().filter(|_| site.instruction == "nop");
        let sites = bounds.flat_map(|region| region.bounds.iter().flat_map(RegionBounds::sites));
        let mut here =
            sites.filter(|it| (it.site.object, it.site.offset) == (site.object, site.offset));
        Self {
            program,
            file: File(Arc::clone(&plan.objects[site.object.0])),
            offset: site.offset,
            semaphore: here.find_map(|region_site| region_site.semaphore),
            cookie: cookie.with(Cookie::STEPPED, site.execution == Execution::Stepped),
        }
    }

    /// Whether the probe is on Go's scheduler, and so shared by all Go functions of its process.
    pub fn is_hook(&self) -> bool {
        matches!(self.program, Program::GoPause | Program::GoResume)
    }
}

impl Placement {
    pub fn is_go(&self) -> bool {
        self.points.iter().any(Point::is_hook)
    }

    pub fn has_semaphore(&self) -> bool {
        self.points.iter().any(|point| point.semaphore.is_some())
    }

    /// Whether its probes can be hit by more than the calls that it counts.
    pub fn has_idle_hits(&self) -> bool {
        self.points.iter().any(|point| {
            point.is_hook()
                || point.program == Program::Pass
                || point.cookie.has(Cookie::BORROWED | Cookie::INSIDE)
        })
    }

    pub fn ids(&self) -> impl Iterator<Item = FunctionId> {
        self.pairs.iter().copied().chain([self.function])
    }

    /// What the probes of one call or pass cost.
    pub fn cost_ns(&self, costs: HitCosts) -> u64 {
        let costliest = |program| {
            let points = self.points.iter().filter(|point| point.program == program);
            let cost = |point: &Point| match program {
                Program::Uretprobe => costs.uretprobe,
                _ if point.cookie.has(Cookie::STEPPED) => costs.stepped,
                _ => costs.emulated,
            };
            points.map(cost).max().unwrap_or(0)
        };
        let ends = if self.pairs.is_empty() { 2 } else { 1 };
        costliest(Program::Enter)
            + costliest(Program::Exit)
            + costliest(Program::Uretprobe)
            + costliest(Program::Pass) * ends
    }
}

/// Returns the placements of `plan`, opens their totals and enters their tail calls and pairs in
/// `maps`. Functions and regions that get no id are added to `skipped`.
pub fn place(
    plan: &Plan,
    totals: &mut TargetTotals,
    maps: &mut Maps,
    skipped: &mut Vec<Skipped>,
) -> Result<Vec<Arc<Placement>>> {
    let mut placements = Vec::new();
    let mut entries = HashMap::new();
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
        let fibers_note = probes.may_switch_fibers.then(|| FIBERS_NOTE.to_owned());
        entry.notes.extend(fibers_note);
        entry.notes.extend(planned.alias_note());
        let variant = variants.entry(function).or_default();
        let (entry, points) = points(plan, planned, probes, function, *variant);
        *variant += 1;
        entries.insert((planned.object, planned.address), entry);
        placements.push(Arc::new(Placement {
            function,
            pairs: Vec::new(),
            role: plan.role(&planned.name),
            object: File(Arc::clone(&plan.objects[planned.object.0])),
            points,
        }));
    }
    for (planned, probes) in probed {
        let Some(caller) = entries.get(&(planned.object, planned.address)) else {
            continue;
        };
        for callee in probes.tail_callees.iter().filter_map(|it| entries.get(it)) {
            maps.allow_tail_call(*caller, *callee)?;
        }
    }
    for region in &plan.regions {
        let Ok(bounds) = &region.bounds else { continue };
        match regions::place(plan, region, bounds, totals, maps)? {
            Ok(placement) => placements.push(Arc::new(placement)),
            Err(skip) => skipped.push(plan.skipping(&region.name, region.object, &skip)),
        }
    }
    Ok(placements)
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
    Ok((id, entry))
}

/// Returns the entry's cookie, and all the probes of the function.
fn points(
    plan: &Plan,
    planned: &Planned,
    probes: &Probes,
    function: FunctionId,
    variant: usize,
) -> (Cookie, Vec<Point>) {
    let point = |program, site: &Site, cookie| Point::at(plan, program, site, cookie);
    let role = plan.role(&planned.name);
    let is_part = planned.kind == MatchKind::Part;
    // Calls that are not this function's, or are not counted, pass its exits too.
    let shares_exits = is_part || role == Role::Inside;
    let base = Cookie::new(function).with(Cookie::GO, probes.go.is_some());
    let site = &probes.entry.site;
    let mut entry = base
        .variant(variant)
        .moved_past(probes.entry.moved_past)
        .with(Cookie::URETPROBE, probes.exit == Exit::Uretprobe)
        .with(Cookie::TAIL_CALLS, !probes.tail_callees.is_empty())
        .with(Cookie::LOOPS, probes.entry.loops)
        .with(Cookie::PART, is_part)
        .with(Cookie::ENCLOSES, role == Role::Encloses)
        .with(Cookie::INSIDE, role == Role::Inside);

    let mut points = Vec::new();
    match &probes.exit {
        Exit::Uretprobe => {
            let cookie = base
                .with(Cookie::RETURNED, true)
                .with(Cookie::BORROWED, shares_exits);
            points.push(point(Program::Uretprobe, site, cookie));
        }
        Exit::Returns(returns) => {
            for exit in returns {
                // One probe does both jobs. Two on one instruction would run in an order that
                // depends on when each was attached (`handler_chain` in kernel/events/uprobes.c).
                if exit.site == *site && exit.condition.is_none() {
                    entry = entry
                        .with(Cookie::INSTANT, true)
                        .with(Cookie::CUT, exit.cut);
                    continue;
                }
                let cookie = base
                    .with(Cookie::BORROWED, exit.borrowed || shares_exits)
                    .with(Cookie::CUT, exit.cut);
                let cookie = exit.condition.map_or(cookie, |code| cookie.only_if(code));
                points.push(point(Program::Exit, &exit.site, cookie));
            }
        }
    }
    points.push(point(Program::Enter, site, entry));
    points.extend(hooks(plan, probes.go.as_ref()));
    (entry, points)
}

fn hooks(plan: &Plan, scheduler: Option<&GoScheduler>) -> impl Iterator<Item = Point> {
    let sites = scheduler.into_iter().flat_map(|scheduler| {
        let pauses = scheduler.pause.iter().map(|site| (Program::GoPause, site));
        pauses.chain([(Program::GoResume, &scheduler.resume)])
    });
    sites.map(|(program, site)| Point::at(plan, program, site, Cookie::new(FunctionId::NONE)))
}
