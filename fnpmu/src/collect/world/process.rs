//! All that is known of one process.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::ObjectSet;
use crate::binary::RuntimeAddress;
use crate::collect::placement::Placement;
use crate::kernel::Guard;

/// How many earlier object sets of one process keep their probes.
const MAX_UNLOADED: usize = 16;
/// How many mappings of one process are remembered between two inspections.
const MAX_MAPPINGS: usize = 1024;

/// `H` is what the collector holds of a running process, such as its pidfd.
pub struct ProcessState<H> {
    pub phase: Phase,
    pub due: Option<Due>,
    pub recent: RecentMappings,
    /// See [`crate::collect::links::Reach::generation`].
    pub generation: u32,
    pub code: Option<Code>,
    pub handle: Option<H>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Selected,
    /// It runs on outside the selection, maybe with calls open, and may come back.
    Departed,
    /// It is kept only until it is known whether it ran selected code without probes.
    Ended,
}

/// An inspection that is to come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Due {
    pub at_ns: u64,
    /// Since when the process may have lacked probes. `None` if new ones would not count as late.
    pub since_ns: Option<u64>,
    /// Whether it is certain to have lacked some.
    pub has_gap: bool,
}

impl Due {
    pub fn since(since_ns: Option<u64>) -> Self {
        Self {
            since_ns,
            ..Self::default()
        }
    }
}

/// What the last inspection has found.
pub struct Code {
    /// The live thread for which links are made: the main one, unless that has ended.
    pub thread: u32,
    pub set: Arc<ObjectSet>,
    /// The placements of `set` that cannot go into this process now.
    pub withheld: BTreeSet<ByAddress>,
    pub guards: Vec<Guard>,
    /// Where its probed code is.
    pub spans: Vec<Range<RuntimeAddress>>,
    /// Its earlier object sets, latest first, with when it left each. Their probes stay, and the
    /// kernel puts them back if a library returns (`uprobe_mmap` in kernel/events/uprobes.c).
    /// Detaching could race with that, and join the entry of one call to the exit of another.
    pub(super) unloaded: Vec<(Arc<ObjectSet>, u64)>,
    /// Whether its sets were planned for other patterns, or for a file that has been rewritten.
    pub(super) is_outdated: bool,
    pub(super) has_lost_thread: bool,
}

/// A placement, compared by identity.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByAddress(usize);

impl From<&Arc<Placement>> for ByAddress {
    fn from(placement: &Arc<Placement>) -> Self {
        Self(Arc::as_ptr(placement).addr())
    }
}

impl Code {
    pub fn new(thread: u32, set: Arc<ObjectSet>) -> Self {
        Self {
            thread,
            set,
            withheld: BTreeSet::new(),
            guards: Vec::new(),
            spans: Vec::new(),
            unloaded: Vec::new(),
            is_outdated: false,
            has_lost_thread: false,
        }
    }

    pub fn object_sets(&self) -> impl Iterator<Item = &Arc<ObjectSet>> {
        let unloaded = self.unloaded.iter().map(|(set, _)| set);
        [&self.set].into_iter().chain(unloaded)
    }

    /// Whether `new` asks for the very links that this does.
    pub(super) fn has_probes_of(&self, new: &Self) -> bool {
        let sets = |code: &Self| Vec::from_iter(code.object_sets().map(Arc::as_ptr));
        !(self.is_outdated || self.has_lost_thread)
            && (self.thread, &self.withheld, &self.guards)
                == (new.thread, &new.withheld, &new.guards)
            && sets(self) == sets(new)
    }

    /// Keeps those object sets of `old` that have probes in libraries which have gone since. Without
    /// a lease, such a library could be overwritten and loaded again before its probes were off.
    pub(super) fn follow(&mut self, old: &Self, now_ns: u64, recent_ns: u64) {
        let mut covered: BTreeSet<_> = self.set.files.iter().cloned().collect();
        let earlier = [(Arc::clone(&old.set), now_ns)].into_iter();
        let earlier = earlier.chain(old.unloaded.iter().cloned());
        let staying = earlier.filter(|(set, left_ns)| {
            let is_alike = (set.files.first(), set.conditions)
                == (self.set.files.first(), self.set.conditions);
            let has_more = set.probed.keys().any(|file| !covered.contains(file));
            let stays = is_alike && has_more && set.is_leased && *left_ns >= recent_ns;
            covered.extend(set.files.iter().filter(|_| stays).cloned());
            stays
        });
        self.unloaded = staying.take(MAX_UNLOADED).collect();
    }
}

impl<H> ProcessState<H> {
    pub(super) fn new() -> Self {
        Self {
            phase: Phase::Selected,
            due: None,
            recent: RecentMappings::default(),
            generation: 0,
            code: None,
            handle: None,
        }
    }

    pub(super) fn schedule(&mut self, due: Due) {
        let old = self.due.unwrap_or(due);
        self.due = Some(Due {
            at_ns: old.at_ns.min(due.at_ns),
            since_ns: old.since_ns.into_iter().chain(due.since_ns).min(),
            has_gap: old.has_gap || due.has_gap,
        });
    }
}

/// The code that a process has mapped since it was last inspected.
#[derive(Default)]
pub struct RecentMappings {
    /// Whether the process may run other code too: its parent's, or more than `mapped` holds.
    pub unknown: bool,
    pub mapped: Vec<Mapped>,
}

pub struct Mapped {
    pub inode: u64,
    pub path: PathBuf,
    pub time_ns: u64,
}

impl RecentMappings {
    pub(super) fn add(&mut self, mapped: Mapped) {
        self.unknown |= self.mapped.len() >= MAX_MAPPINGS;
        self.mapped.push(mapped);
        self.mapped.truncate(MAX_MAPPINGS);
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.unknown && self.mapped.is_empty()
    }
}
