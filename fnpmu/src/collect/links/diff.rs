//! The steps from the link sets that one scope has to the probes that it should have.
//!
//! Only this file knows in which order probes may come and go:
//!
//! 1. A successor goes on before its predecessor comes off, so that no call is lost.
//! 2. After a gap, a function's open calls are forgotten. Such a call may have ended unseen, and
//!    its entry would be joined to the exit of a later one.
//! 3. No probe goes into an inode that still has probes for its old contents. It would share their
//!    copy of the old instruction (`prepare_uprobe` in kernel/events/uprobes.c).
//!
//! Guards, and the hooks for goroutines and fibers, go on before the probes that need them, and come off after.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use fnpmu_common::FunctionId;

use super::inodes::Inodes;
use super::set::{LinkSet, Probes, Reach, SetId};
use crate::budget::Probing;
use crate::collect::placement::{File, Placement, Point};
use crate::kernel::{Guard, ProbeScope};
use crate::model::Level;

pub type ByFunction = BTreeMap<FunctionId, Vec<Arc<Placement>>>;

pub enum Step {
    ForgetOpenCalls(Vec<FunctionId>),
    Attach {
        probes: Probes,
        /// The tags of its predecessors.
        other_tags: Vec<u64>,
    },
    Detach {
        set: SetId,
        /// Its members that have no successor in this scope.
        interrupted: Vec<Arc<Placement>>,
    },
}

/// The probes that one scope should have now.
pub struct Goal<'a> {
    pub reach: Reach,
    pub placements: &'a ByFunction,
    /// The hooks that `placements` need, for each file that has some.
    pub hooks: &'a [Vec<Point>],
    pub guards: &'a [Guard],
    /// How many placements a new set may have. `None` is no limit.
    pub set_size: Option<usize>,
    pub inodes: &'a Inodes,
    pub probing: &'a Probing<'a>,
    /// Whether a function has had a gap in any process of the scope.
    pub has_gap: &'a dyn Fn(FunctionId) -> bool,
}

/// Whether rule 3 lets `placement` be attached.
pub fn may_attach(placement: &Placement, inodes: &Inodes) -> bool {
    !placement.files().any(|file| inodes.has_stale_probes(file))
}

impl Goal<'_> {
    fn of(&self, function: FunctionId) -> impl Iterator<Item = &Arc<Placement>> {
        let placements = self.placements.get(&function).into_iter().flatten();
        placements.filter(|placement| may_attach(placement, self.inodes))
    }

    /// The placements of `function`, with the exits that the budget has chosen.
    fn chosen(&self, function: FunctionId) -> impl Iterator<Item = Arc<Placement>> {
        let spares_callees = (self.probing.spares_callees)(function);
        self.of(function)
            .map(move |placement| match spares_callees {
                true => placement.sparing_callees(),
                false => Arc::clone(placement),
            })
    }

    /// The probes of `function` that are to be attached all the time.
    fn steady(&self, function: FunctionId) -> impl Iterator<Item = Arc<Placement>> {
        let level = (self.probing.level)(function);
        self.chosen(function).filter_map(move |whole| match level {
            Level::Full => Some(whole),
            Level::Counted => Some(whole.part(true)),
            Level::Sampled => None,
        })
    }

    /// The other probes of `function`, if a window is attached in this scope.
    fn windowed(&self, function: FunctionId) -> impl Iterator<Item = Arc<Placement>> {
        let is_here = self
            .probing
            .window
            .is_some_and(|class| match self.reach.scope {
                ProbeScope::Process { pid, .. } => class.contains(pid),
                ProbeScope::AllProcesses => true,
            });
        let levels = [self.probing.level, self.probing.level_in_window];
        let levels = is_here.then(|| levels.map(|level| level(function)));
        self.chosen(function)
            .filter_map(move |whole| match levels? {
                [Level::Counted, Level::Full] => Some(whole.part(false)),
                [Level::Sampled, Level::Counted] => Some(whole.part(true)),
                [Level::Sampled, Level::Full] => Some(whole),
                _ => None,
            })
    }

    fn needs_hooks(&self) -> bool {
        let is_measured = |id| {
            let is_full = (self.probing.level)(id) == Level::Full;
            self.probing.has_window_hooks || self.probing.has_steady_hooks && is_full
        };
        let mut placements = self.placements.keys().flat_map(|id| self.of(*id));
        !self.hooks.is_empty() && placements.any(|it| it.has_hooks() && is_measured(it.function))
    }

    fn keeps(&self, member: &Arc<Placement>) -> bool {
        self.steady(member.function).any(|it| it == *member)
    }

    /// Whether the function of `member` goes on in the same file, with these probes or others.
    fn succeeds(&self, member: &Placement) -> bool {
        let mut placements = self.steady(member.function);
        placements.any(|it| it.object == member.object)
    }

    fn stays(&self, set: &LinkSet) -> bool {
        let is_sound = set.reach == self.reach && !set.is_broken;
        match &set.probes {
            Probes::Steady(members) => {
                let is_too_large = self.set_size.is_some_and(|size| members.len() > size);
                is_sound
                    && !(set.is_unbounded && is_too_large)
                    && members.iter().all(|member| self.keeps(member))
            }
            Probes::Window(members) => {
                let is_wanted =
                    |old: &Arc<Placement>| self.windowed(old.function).any(|it| it == *old);
                set.reach == self.reach && members.iter().all(is_wanted)
            }
            Probes::Hooks(points) => is_sound && self.hooks.contains(points),
            Probes::Guard(guard) => is_sound && self.guards.contains(guard),
        }
    }

    /// Attaches those of `wanted` that none of `sets` holds.
    fn attach_missing(&self, sets: &[LinkSet], wanted: Vec<Probes>) -> Vec<Step> {
        let is_stale = |file: &File| self.inodes.has_stale_probes(file);
        let missing = wanted.into_iter().filter(|probes| {
            !sets.iter().any(|it| it.probes == *probes && self.stays(it))
                && !probes.links().iter().any(|link| is_stale(&link.file()))
        });
        missing.map(|probes| attach(probes, Vec::new())).collect()
    }

    fn attach_hooks(&self, sets: &[LinkSet]) -> Vec<Step> {
        let hooks = self.hooks.iter().cloned().map(Probes::Hooks);
        match self.needs_hooks() {
            true => self.attach_missing(sets, hooks.collect()),
            false => Vec::new(),
        }
    }

    fn detach_hooks(&self, sets: &[LinkSet]) -> impl Iterator<Item = Step> {
        let hooks = sets
            .iter()
            .filter(|it| matches!(it.probes, Probes::Hooks(_)));
        let unneeded = hooks.filter(|set| !(self.stays(set) && self.needs_hooks()));
        unneeded.map(|set| self.detach(set))
    }

    /// Replaces the window's sets by those that it should have. The budget discards the open calls
    /// of their functions itself.
    fn renew_window(&self, sets: &[LinkSet]) -> Vec<Step> {
        let windows = sets
            .iter()
            .filter(|it| matches!(it.probes, Probes::Window(_)));
        let (staying, leaving): (Vec<_>, Vec<_>) = windows.partition(|set| self.stays(set));
        let detach = |set: &&LinkSet| Step::Detach {
            set: set.id,
            interrupted: Vec::new(),
        };
        let mut steps = Vec::from_iter(leaving.iter().map(detach));
        if self.probing.window.is_some() {
            let attached: HashSet<_> = staying.iter().flat_map(|it| it.probes.members()).collect();
            let wanted = self.placements.keys().flat_map(|id| self.windowed(*id));
            let missing = Vec::from_iter(wanted.filter(|it| !attached.contains(it)));
            let other_tags = leaving.iter().map(|set| set.tag).collect();
            steps
                .extend((!missing.is_empty()).then(|| attach(Probes::Window(missing), other_tags)));
        }
        steps
    }

    fn attach_steady(&self, members: &[Arc<Placement>], other_tags: &[u64]) -> Vec<Step> {
        let functions = members.iter().map(|member| member.function);
        let after_gap: Vec<_> = functions.filter(|id| (self.has_gap)(*id)).collect();
        let forget = (!after_gap.is_empty()).then_some(Step::ForgetOpenCalls(after_gap));
        // A function stays in one set: hits with two tags in turn would seem to be repeats.
        let mut sets: Vec<Vec<_>> = Vec::new();
        for function in members.chunk_by(|a, b| a.function == b.function) {
            let fits = |set: &&mut Vec<_>| {
                self.set_size
                    .is_none_or(|size| set.len() + function.len() <= size)
            };
            match sets.last_mut().filter(fits) {
                Some(set) => set.extend_from_slice(function),
                None => sets.push(function.to_vec()),
            }
        }
        let sets = sets
            .into_iter()
            .map(|set| attach(Probes::Steady(set), other_tags.to_vec()));
        forget.into_iter().chain(sets).collect()
    }

    fn detach(&self, set: &LinkSet) -> Step {
        let ending = set.probes.members().iter().filter(|it| !self.succeeds(it));
        Step::Detach {
            set: set.id,
            interrupted: ending.cloned().collect(),
        }
    }
}

fn attach(probes: Probes, other_tags: Vec<u64>) -> Step {
    Step::Attach { probes, other_tags }
}

/// Returns the steps that leave `sets` holding exactly the goal, as far as the rules allow for now.
pub fn diff(sets: &[LinkSet], goal: &Goal) -> Vec<Step> {
    let steady = || {
        sets.iter()
            .filter(|it| matches!(it.probes, Probes::Steady(_)))
    };
    let has_successor = |set: &&LinkSet| set.probes.members().iter().any(|it| goal.succeeds(it));
    let leaving = steady().filter(|set| !goal.stays(set));
    let (replaced, ended): (Vec<_>, Vec<_>) = leaving.partition(has_successor);

    let mut attached = HashMap::<FunctionId, Vec<&Arc<Placement>>>::new();
    for member in steady().flat_map(|set| set.probes.members()) {
        attached.entry(member.function).or_default().push(member);
    }
    let wanted = goal.placements.keys().flat_map(|id| goal.steady(*id));
    let is_attached = |it: &Arc<Placement>| {
        let all = attached.get(&it.function);
        all.is_some_and(|all| all.contains(&it))
    };
    let missing: Vec<_> = wanted.filter(|it| !is_attached(it)).collect();

    // A set without successors may hold a function that has turned hot, so it goes first.
    let mut steps: Vec<_> = ended.iter().map(|set| goal.detach(set)).collect();
    let guards = goal.guards.iter().cloned().map(Probes::Guard);
    steps.extend(goal.attach_missing(sets, guards.collect()));
    steps.extend(goal.attach_hooks(sets));
    // In a window, a counted function's exits go on before its entry.
    let window_steps = goal.renew_window(sets);
    let is_detaching = !(ended.is_empty() && replaced.is_empty())
        || window_steps
            .iter()
            .any(|it| matches!(it, Step::Detach { .. }));
    steps.extend(window_steps);

    let changing: HashSet<_> = missing.iter().map(|it| it.function).collect();
    let mut outgoing = Vec::new();
    for set in &replaced {
        let members = set.probes.members();
        let kept = Vec::from_iter(members.iter().filter(|it| goal.keeps(it)).cloned());
        let whole = Goal {
            set_size: goal.set_size.filter(|_| set.is_unbounded),
            ..*goal
        };
        steps.extend(whole.attach_steady(&kept, &[set.tag]));
        if members.iter().any(|it| changing.contains(&it.function)) {
            outgoing.push(*set);
        } else {
            steps.push(goal.detach(set));
        }
    }
    let other_tags = Vec::from_iter(outgoing.iter().map(|set| set.tag));
    steps.extend(goal.attach_steady(&missing, &other_tags));
    steps.extend(outgoing.iter().map(|set| goal.detach(set)));

    steps.extend(goal.detach_hooks(sets));
    let unneeded = sets.iter().filter(|set| match &set.probes {
        // A program may have copied breakpoints until the very moment that they are gone.
        Probes::Guard(guard) => {
            let guarded = File(Arc::clone(&guard.guarded));
            !goal.stays(set) && !is_detaching && !goal.inodes.is_closing(&guarded)
        }
        Probes::Steady(_) | Probes::Window(_) | Probes::Hooks(_) => false,
    });
    steps.extend(unneeded.map(|set| goal.detach(set)));
    steps
}

/// Returns those steps of [`diff`] that concern the window and the hooks.
pub fn toggle_window(sets: &[LinkSet], goal: &Goal) -> Vec<Step> {
    let mut steps = goal.attach_hooks(sets);
    steps.extend(goal.renew_window(sets));
    steps.extend(goal.detach_hooks(sets));
    steps
}

/// Moves `admitted` towards `wanted` by at most `room` functions, so that the budget can act
/// between one batch of new probes and the next. Functions that are not wanted leave at once.
/// Returns the placements that are new, and whether `room` was too little.
pub fn admit(
    admitted: &mut ByFunction,
    wanted: &ByFunction,
    room: usize,
    inodes: &Inodes,
) -> (Vec<Arc<Placement>>, bool) {
    admitted.retain(|function, placements| {
        let wanted = wanted.get(function).map_or(&[][..], Vec::as_slice);
        placements.retain(|old| {
            let succeeds =
                |new: &Arc<Placement>| new.object == old.object && may_attach(new, inodes);
            wanted.iter().any(succeeds)
        });
        !placements.is_empty()
    });
    let (mut added, mut changed) = (Vec::new(), 0);
    for (function, placements) in wanted {
        let old = admitted.get(function).map_or(&[][..], Vec::as_slice);
        let allowed = placements.iter().filter(|it| may_attach(it, inodes));
        if allowed.clone().eq(old) {
            continue;
        }
        if changed == room {
            return (added, true);
        }
        changed += 1;
        added.extend(allowed.clone().filter(|it| !old.contains(it)).cloned());
        admitted.insert(*function, allowed.cloned().collect());
    }
    (added, false)
}
