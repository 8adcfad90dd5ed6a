//! One target's links. [`diff`] decides what to attach and detach, and this carries it out through
//! a [`Kernel`], which is the real one or a simulation.

mod diff;
mod inodes;
mod set;
mod steps;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use fnpmu_common::FunctionId;
use itertools::Itertools;

use self::diff::{ByFunction, Goal, Step};
pub use self::inodes::Inodes;
pub use self::set::{LinkRequest, Reach};
use self::set::{LinkSet, Probes, SetId};
use crate::budget::Probing;
use crate::collect::placement::{File, Placement, Point};
use crate::kernel::{Guard, ProbeScope, Urgency};

/// Under a budget, the functions of a target's first process are spread over this many sets. When
/// one turns hot, it goes on trapping while the rest of its set is attached again, so sets should
/// be small. But each takes descriptors, so further processes get fewer, down to `MIN_SETS`.
const MAX_SETS: usize = 256;
const MIN_SETS: usize = 16;

/// Under a budget, a scope gets its probes in at most `BATCHES` batches, of at least `LEAST_BATCH`
/// functions.
const BATCHES: usize = 128;
const LEAST_BATCH: usize = 8;

/// What links need of the kernel.
pub trait Kernel {
    type Link;

    fn attach(&mut self, request: &LinkRequest, scope: ProbeScope, tag: u64) -> Result<Self::Link>;
    /// Begins to close a link, and returns how many slow perf-event uprobes it has. Once it is
    /// closed, [`Inodes::closed`] must be told.
    fn close(&mut self, file: File, link: Self::Link, urgency: Urgency) -> usize;
    fn forget_open_calls(&mut self, function: FunctionId);
    /// Whether links of this scope are perf-event uprobes, which come off one by one and end with
    /// their thread.
    fn uses_perf_events(&self, scope: ProbeScope) -> bool;
}

/// A kernel, with the links that all targets have in it.
pub struct Host<'a, K> {
    pub kernel: &'a mut K,
    pub inodes: &'a mut Inodes,
}

/// Whose probes these are: one file's in every process, or one process's.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    File(File),
    Process(u32),
}

impl Scope {
    fn pid(&self) -> Option<u32> {
        match self {
            Self::File(_) => None,
            Self::Process(pid) => Some(*pid),
        }
    }
}

/// The probes that a scope should have.
#[derive(Clone)]
pub struct Wanted {
    pub reach: Reach,
    pub placements: Vec<Arc<Placement>>,
    pub guards: Vec<Guard>,
}

/// What has been done to a scope.
#[derive(Default)]
pub struct Outcome {
    /// The placements that the scope did not have before.
    pub added: Vec<Arc<Placement>>,
    /// Whether its links have been made anew, because their thread has ended.
    pub is_renewed: bool,
    pub refused: Vec<(Arc<Placement>, anyhow::Error)>,
    /// How many perf-event uprobes have begun to be detached.
    pub slow_detaches: usize,
}

struct ScopeLinks {
    reach: Reach,
    wanted: ByFunction,
    /// The part of `wanted` that has had its turn. It is attached as far as its level allows.
    admitted: ByFunction,
    hooks: Vec<Vec<Point>>,
    guards: Vec<Guard>,
    sets: Vec<LinkSet>,
    progress: Progress,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    Done,
    /// There is a batch to attach.
    Due,
    /// The next step has to wait until some link is closed.
    Waiting,
}

/// The functions that have had a gap, with the processes in which they had it. `None` is all.
#[derive(Default)]
struct Gaps(HashMap<FunctionId, HashSet<Option<u32>>>);

impl Gaps {
    fn begin(&mut self, function: FunctionId, pid: Option<u32>) {
        self.0.entry(function).or_default().insert(pid);
    }

    fn has(&self, function: FunctionId, pid: Option<u32>) -> bool {
        let pids = self.0.get(&function);
        pids.is_some_and(|pids| pid.is_none() || pids.contains(&pid) || pids.contains(&None))
    }
}

pub struct Links<L> {
    scopes: BTreeMap<Scope, ScopeLinks>,
    /// Each set's links, with the files that they are in.
    links: HashMap<SetId, Vec<(File, L)>>,
    gaps: Gaps,
    is_budgeted: bool,
    is_stopped: bool,
    last_id: u64,
    last_tag: u64,
}

impl<L> Default for Links<L> {
    fn default() -> Self {
        Self {
            scopes: BTreeMap::new(),
            links: HashMap::new(),
            gaps: Gaps::default(),
            is_budgeted: false,
            is_stopped: false,
            last_id: 0,
            last_tag: 0,
        }
    }
}

impl<L> Links<L> {
    /// Sets what a scope should have. [`Self::advance`] does the work.
    pub fn want(&mut self, scope: Scope, wanted: Wanted) {
        let is_empty = wanted.placements.is_empty() && wanted.guards.is_empty();
        if is_empty && !self.has(&scope) || !is_empty && self.is_stopped {
            return;
        }
        let state = self.scopes.entry(scope).or_insert_with(|| ScopeLinks {
            reach: wanted.reach,
            wanted: ByFunction::new(),
            admitted: ByFunction::new(),
            hooks: Vec::new(),
            guards: Vec::new(),
            sets: Vec::new(),
            progress: Progress::Due,
        });
        let hooked = wanted.placements.iter().filter(|it| it.has_hooks());
        let programs = hooked.unique_by(|placement| &placement.object);
        let points = programs.flat_map(|placement| &placement.points);
        // Each file's hooks are a set of their own, so that loading a plugin replaces none.
        let mut hooks = BTreeMap::<_, Vec<_>>::new();
        for point in points.filter(|it| it.is_hook()).unique() {
            hooks.entry(&point.file).or_default().push(point.clone());
        }
        state.hooks = hooks.into_values().collect();
        state.wanted.clear();
        for placement in wanted.placements {
            let all = state.wanted.entry(placement.function).or_default();
            all.push(placement);
        }
        (state.reach, state.guards) = (wanted.reach, wanted.guards);
        state.progress = Progress::Due;
    }

    /// Wants no probe in any scope, from now on.
    pub fn want_nothing(&mut self) {
        self.is_stopped = true;
        let scopes = self
            .scopes
            .iter()
            .map(|(scope, it)| (scope.clone(), it.reach));
        for (scope, reach) in Vec::from_iter(scopes) {
            let (placements, guards) = Default::default();
            self.want(
                scope,
                Wanted {
                    reach,
                    placements,
                    guards,
                },
            );
        }
    }

    fn has(&self, scope: &Scope) -> bool {
        self.scopes.contains_key(scope)
    }

    /// Closes the links of a process that has ended. They can no longer fire, so there is no hurry.
    pub fn end_process(&mut self, pid: u32, host: &mut Host<impl Kernel<Link = L>>) {
        let state = self.scopes.remove(&Scope::Process(pid));
        for set in state.into_iter().flat_map(|state| state.sets) {
            let links = self.links.remove(&set.id).unwrap_or_default();
            steps::close(links, Urgency::InTurn, host);
        }
        self.gaps.0.retain(|_, pids| {
            pids.remove(&Some(pid));
            !pids.is_empty()
        });
    }

    /// Does one batch of work, and returns what it has done, or `None` if none is due.
    pub fn advance(
        &mut self,
        probing: &Probing,
        host: &mut Host<impl Kernel<Link = L>>,
    ) -> Option<(Scope, Outcome)> {
        let mut scopes = self.scopes.iter_mut();
        let (scope, state) = scopes.find(|(_, state)| state.progress == Progress::Due)?;
        let scope = scope.clone();
        let room = match self.is_budgeted {
            true => state.wanted.len().div_ceil(BATCHES).max(LEAST_BATCH),
            false => usize::MAX,
        };
        let (mut added, has_more) =
            diff::admit(&mut state.admitted, &state.wanted, room, host.inodes);
        let mut old_sets = state.sets.iter().filter(|set| set.reach != state.reach);
        let is_renewed = !state.admitted.is_empty() && old_sets.clone().next().is_some();
        if old_sets.any(|set| host.kernel.uses_perf_events(set.reach.scope)) {
            let functions = state.admitted.keys();
            functions.for_each(|function| self.gaps.begin(*function, scope.pid()));
        }
        let mut outcome = self.act(&scope, probing, host, diff::diff);
        let state = self.scopes.get_mut(&scope)?;
        let refused: HashSet<_> = outcome.refused.iter().map(|(it, _)| it.clone()).collect();
        if !refused.is_empty() {
            for all in [&mut state.wanted, &mut state.admitted] {
                all.retain(|_, placements| {
                    placements.retain(|placement| !refused.contains(placement));
                    !placements.is_empty()
                });
            }
            added.retain(|placement| !refused.contains(placement));
        }
        (outcome.added, outcome.is_renewed) = (added, is_renewed);
        state.progress = match has_more {
            true => Progress::Due,
            false if state.is_complete() => Progress::Done,
            false => Progress::Waiting,
        };
        if state.sets.is_empty() && state.wanted.is_empty() && state.guards.is_empty() {
            self.scopes.remove(&scope);
        }
        Some((scope, outcome))
    }

    /// Makes due the scopes that were waiting for links to close. Returns whether there were any.
    pub fn wake(&mut self) -> bool {
        let scopes = self.scopes.values_mut();
        let waiting = scopes.filter(|state| state.progress == Progress::Waiting);
        waiting.map(|it| it.progress = Progress::Due).count() > 0
    }

    pub fn is_empty(&self) -> bool {
        self.scopes.is_empty()
    }

    /// The placements that are attached all the time in any of `scopes`, so that their breakpoints
    /// must be in place.
    pub fn steady(&self, scopes: &[Scope]) -> impl Iterator<Item = &Arc<Placement>> {
        let states = scopes.iter().filter_map(|scope| self.scopes.get(scope));
        let sets = states.flat_map(|state| &state.sets);
        let steady = sets.filter(|set| matches!(set.probes, Probes::Steady(_)));
        steady.flat_map(|set| set.probes.members())
    }

    /// Has the probes of `functions` attached again, since process `pid` has lost their breakpoints.
    pub fn place_again(&mut self, pid: u32, scopes: &[Scope], functions: &HashSet<FunctionId>) {
        for function in functions {
            self.gaps.begin(*function, Some(pid));
        }
        let states = self.scopes.iter_mut().filter(|(it, _)| scopes.contains(it));
        for (_, state) in states {
            for set in &mut state.sets {
                let is_lost = |it: &Arc<Placement>| functions.contains(&it.function);
                // A scope's guards and hooks may have been on the same pages.
                let members = set.probes.members();
                set.is_broken |= members.is_empty() || members.iter().any(is_lost);
            }
            state.progress = Progress::Due;
        }
    }

    /// Has a process's links replaced, without a gap. Closing the old ones takes their breakpoints
    /// out of every process that has no link (`register_for_each_vma` in kernel/events/uprobes.c).
    pub fn renew(&mut self, pid: u32) {
        if let Some(state) = self.scopes.get_mut(&Scope::Process(pid)) {
            state.sets.iter_mut().for_each(|set| set.is_broken = true);
            state.progress = Progress::Due;
        }
    }

    pub fn set_budgeted(&mut self, is_budgeted: bool) {
        if std::mem::replace(&mut self.is_budgeted, is_budgeted) != is_budgeted {
            let states = self.scopes.values_mut();
            states.for_each(|state| state.progress = Progress::Due);
        }
    }

    /// The processes that have links of their own.
    pub fn linked_processes(&self) -> Vec<u32> {
        let probed = self
            .scopes
            .iter()
            .filter(|(_, state)| !state.admitted.is_empty());
        probed.filter_map(|(scope, _)| scope.pid()).collect()
    }

    /// Brings every scope in line with the functions' levels.
    pub fn rearrange(
        &mut self,
        probing: &Probing,
        host: &mut Host<impl Kernel<Link = L>>,
    ) -> Outcome {
        self.act_everywhere(probing, host, diff::diff)
    }

    /// Does the part of [`Self::rearrange`] that concerns the window and the hooks.
    pub fn toggle_window(
        &mut self,
        probing: &Probing,
        host: &mut Host<impl Kernel<Link = L>>,
    ) -> Outcome {
        self.act_everywhere(probing, host, diff::toggle_window)
    }

    fn act_everywhere(
        &mut self,
        probing: &Probing,
        host: &mut Host<impl Kernel<Link = L>>,
        decide: impl Fn(&[LinkSet], &Goal) -> Vec<Step>,
    ) -> Outcome {
        let mut all = Outcome::default();
        for scope in Vec::from_iter(self.scopes.keys().cloned()) {
            let outcome = self.act(&scope, probing, host, &decide);
            all.slow_detaches += outcome.slow_detaches;
            all.refused.extend(outcome.refused);
        }
        all
    }

    /// Takes the steps that `decide` returns for one scope.
    fn act(
        &mut self,
        scope: &Scope,
        probing: &Probing,
        host: &mut Host<impl Kernel<Link = L>>,
        decide: impl Fn(&[LinkSet], &Goal) -> Vec<Step>,
    ) -> Outcome {
        let Some(state) = self.scopes.get(scope) else {
            return Outcome::default();
        };
        let set_size = match host.kernel.uses_perf_events(state.reach.scope) {
            // Perf-event uprobes come off one by one, so nothing is gained by grouping them.
            true => Some(1),
            false => self.set_size(state.wanted.len()),
        };
        let goal = Goal {
            reach: state.reach,
            placements: &state.admitted,
            hooks: &state.hooks,
            guards: &state.guards,
            set_size,
            inodes: host.inodes,
            probing,
            has_gap: &|function| self.gaps.has(function, scope.pid()),
        };
        let steps = decide(&state.sets, &goal);
        let mut outcome = Outcome::default();
        for step in steps {
            self.take(step, scope, host, &mut outcome);
        }
        outcome
    }

    fn set_size(&self, functions: usize) -> Option<usize> {
        let size = match MAX_SETS / self.scopes.len().pow(2) {
            count if count > MIN_SETS => functions.div_ceil(count).max(1),
            _ => functions.div_ceil(MIN_SETS).max(MIN_SETS),
        };
        self.is_budgeted.then_some(size)
    }
}

impl ScopeLinks {
    /// Whether all wanted functions are admitted, and no guard is left that is not wanted.
    fn is_complete(&self) -> bool {
        let is_left_over = |set: &LinkSet| match &set.probes {
            Probes::Guard(guard) => {
                set.is_broken || set.reach != self.reach || !self.guards.contains(guard)
            }
            _ => false,
        };
        self.admitted == self.wanted && !self.sets.iter().any(is_left_over)
    }
}
