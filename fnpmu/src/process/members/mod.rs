//! Tracks which processes a selector covers, now and in the recent past.
//!
//! A file-wide probe counts a process from its first call, and the process may be gone before fnpmu
//! reads its side-band records. So the times at which each process was selected are kept, and its
//! counts are accepted or dropped afterwards.
//!
//! This file only decides. All that it knows of the host comes through [`Facts`].

mod facts;
mod record;

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, HashSet};

use self::facts::{Facts, Procfs};
use self::record::Record;
use super::{Process, Selector};
use crate::kernel::sideband::{ProcessEvent, ProcessEventKind};

/// The longest name of a process: `TASK_COMM_LEN` in include/linux/sched.h, less the NUL.
const NAME_BYTES: usize = 15;

/// What the owner of the probes must do about a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The process is selected, and has started or mapped new code.
    Inspect,
    /// The process is no longer selected.
    Leave,
}

pub struct Members<F = Procfs> {
    selector: Selector,
    facts: F,
    records: HashMap<u32, Record>,
    /// An index of the records that are selected. Most are strangers' on a host that forks a lot.
    selected: BTreeSet<u32>,
    /// The inodes that the path of an `Exe` selector has named so far.
    inodes: HashSet<u64>,
    own_pid: u32,
}

/// Opens the processes that `selector` selects now, in order of PID.
pub fn selected_processes(selector: &Selector) -> impl Iterator<Item = Process> + use<> {
    let mut members = Members::new(selector.clone());
    members.scan(0);
    (members.selected.into_iter()).filter_map(|pid| Process::open(pid).ok())
}

impl Members {
    pub fn new(selector: Selector) -> Self {
        Self::with_facts(selector, Procfs)
    }
}

impl<F: Facts> Members<F> {
    fn with_facts(selector: Selector, facts: F) -> Self {
        let given = match &selector {
            Selector::Pids { pids, .. } => pids.clone(),
            _ => Vec::new(),
        };
        let now_ns = facts.now_ns();
        let mut members = Self {
            selector,
            own_pid: facts.own_pid(),
            facts,
            records: HashMap::new(),
            selected: BTreeSet::new(),
            inodes: HashSet::new(),
        };
        for pid in given {
            members.update(pid, |record| record.join(now_ns));
        }
        members
    }

    pub fn contains(&self, pid: u32) -> bool {
        self.selected.contains(&pid)
    }

    /// Returns whether `pid` is selected, or has been until lately.
    pub fn knows(&self, pid: u32) -> bool {
        self.has(pid, Record::was_selected)
    }

    /// Returns the selected processes, in order of PID.
    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.selected.iter().copied()
    }

    /// Whether the children of a selected process are selected, at least at first.
    pub fn takes_children(&self) -> bool {
        !matches!(self.selector, Selector::Pids { children, .. } if !children)
    }

    /// Returns how many selected processes run the file with the number `inode`. The number alone
    /// is compared, because a file keeps it in each overlay that it is part of.
    pub fn count_running(&self, inode: u64) -> usize {
        let runs_it = |pid: &u32| self.facts.executable_inode(*pid) == Some(inode);
        self.pids().filter(runs_it).count()
    }

    /// Returns whether `pid` runs that file, and is not selected.
    pub fn is_stranger_running(&self, pid: u32, inode: u64) -> bool {
        !self.contains(pid) && self.facts.executable_inode(pid) == Some(inode)
    }

    /// Looks through the whole host for such a process.
    pub fn stranger_running(&self, inode: u64) -> Option<u32> {
        let mut pids = self.facts.pids().into_iter();
        pids.find(|pid| self.is_stranger_running(*pid, inode))
    }

    /// Returns whether to count a thread of `pid` that first hit a probe at `first_hit_ns`.
    pub fn covers(&self, pid: u32, first_hit_ns: u64) -> bool {
        self.has(pid, |record| record.covers(first_hit_ns))
    }

    /// Returns whether a thread first hit a probe after an exec took `pid` out of the selection.
    pub fn has_left_by_exec(&self, pid: u32, first_hit_ns: u64) -> bool {
        self.has(pid, |record| record.has_left_by_exec(first_hit_ns))
    }

    /// Forgets the processes that left before `time_ns`. Their counts must have been read.
    pub fn forget_before(&mut self, time_ns: u64) {
        let records = self.records.values_mut();
        records.for_each(|record| record.forget_before(time_ns));
    }

    /// Takes `inode` as one that the path of an `Exe` selector has named.
    pub fn add_executable(&mut self, inode: u64) {
        self.inodes.insert(inode);
    }

    /// Checks every process of the host: at the start, and in case side-band records are missing.
    pub fn scan(&mut self, now_ns: u64) -> Vec<(u32, Change)> {
        self.note_executable();
        let pids = BTreeSet::from_iter(self.facts.pids());
        let listed_ns = self.facts.now_ns();
        self.records
            .retain(|pid, record| pids.contains(pid) || !record.is_spent());
        let selected = match &self.selector {
            Selector::Pids { children, .. } if !children => &self.selected & &pids,
            Selector::Pids { .. } => self.with_descendants(&self.selected & &pids, &pids),
            _ => (pids.into_iter())
                .filter(|pid| self.selects(*pid) == Some(true))
                .collect(),
        };
        let (gone, new) = (&self.selected - &selected, &selected - &self.selected);
        let mut changes = Vec::new();
        for pid in gone {
            changes.extend(self.leave(pid, now_ns).map(|change| (pid, change)));
        }
        for pid in new {
            if self.facts.is_live(pid) {
                changes.extend(self.join(pid, listed_ns).map(|change| (pid, change)));
            }
        }
        changes
    }

    /// Updates the selection for a fork, exec, rename or new mapping.
    pub fn handle(&mut self, event: &ProcessEvent) -> Option<Change> {
        let &ProcessEvent { pid, time_ns, .. } = event;
        // A process event can be handled after its process was found to have ended.
        let was_selected = self.contains(pid) || self.covers(pid, time_ns);
        if self.maps_executable(event) {
            self.note_executable();
        }
        let is_selected = self.is_selected_after(event, was_selected)?;
        match event.kind {
            ProcessEventKind::Forked { .. } => self.update(pid, |it| it.fork(time_ns)),
            ProcessEventKind::Named { exec: true, .. } => {
                self.update(pid, |it| it.exec(time_ns, was_selected));
            }
            ProcessEventKind::MappedCode { .. } if self.maps_executable(event) => {
                self.update(pid, Record::map_code);
            }
            _ => {}
        }
        if is_selected {
            self.join(pid, time_ns)
        } else if was_selected {
            self.update(pid, |record| record.cut_off(time_ns));
            Some(Change::Leave)
        } else {
            None
        }
    }

    /// Removes a process that has ended, or is no longer selected.
    pub fn leave(&mut self, pid: u32, to_ns: u64) -> Option<Change> {
        self.contains(pid).then(|| {
            self.update(pid, |record| record.leave(to_ns));
            Change::Leave
        })
    }

    fn join(&mut self, pid: u32, seen_ns: u64) -> Option<Change> {
        // fnpmu never probes itself, since handling each hit would cause more hits.
        (pid != self.own_pid).then(|| {
            self.update(pid, |record| record.join(seen_ns));
            Change::Inspect
        })
    }

    /// Changes the record of `pid`, and keeps the index in step.
    fn update(&mut self, pid: u32, change: impl FnOnce(&mut Record)) {
        let record = self.records.entry(pid).or_default();
        change(record);
        match record.is_selected() {
            true => self.selected.insert(pid),
            false => self.selected.remove(&pid),
        };
    }

    fn has(&self, pid: u32, test: impl FnOnce(&Record) -> bool) -> bool {
        self.records.get(&pid).is_some_and(test)
    }

    /// Notes the file that the path of an `Exe` selector names now. An upgrade changes it.
    fn note_executable(&mut self) {
        if let Selector::Exe(path) = &self.selector {
            self.inodes.extend(self.facts.inode_at(path));
        }
    }

    /// Whether `event` is the first mapping after an exec, which is that of the executable.
    fn maps_executable(&self, event: &ProcessEvent) -> bool {
        matches!(event.kind, ProcessEventKind::MappedCode { .. })
            && self.has(event.pid, Record::awaits_executable)
    }

    /// Decides whether a process is selected after `event`. `None` if the event has no bearing.
    fn is_selected_after(&self, event: &ProcessEvent, was_selected: bool) -> Option<bool> {
        use ProcessEventKind::{Forked, MappedCode, Named};
        let &ProcessEvent { pid, time_ns, .. } = event;
        // A scan may have found a child before its fork was read, and its parent not at all.
        let was_found = || self.has(pid, |record| record.selects_child_of_fork(time_ns));
        Some(match (&event.kind, &self.selector) {
            (Forked { .. } | Named { .. }, Selector::All) => true,
            // A child can be born into another cgroup.
            (Forked { parent }, Selector::Cgroup(_)) => {
                self.selects(pid).unwrap_or(self.covers(*parent, time_ns))
            }
            (Forked { .. }, Selector::Pids { children, .. }) if !children => was_found(),
            (Forked { parent }, _) => {
                self.covers(*parent, time_ns) || was_found() && self.selects(pid) == Some(true)
            }
            (Named { name, .. }, Selector::Comm(wanted)) => is_name(wanted, name),
            (Named { exec: true, .. }, Selector::Exe(_)) => false,
            (Named { exec: true, .. }, Selector::Cgroup(_)) => {
                self.selects(pid).unwrap_or(was_selected)
            }
            (MappedCode { inode, .. }, Selector::Exe(_)) if self.maps_executable(event) => {
                self.inodes.contains(inode) && self.runs_inode(pid, *inode)
            }
            (Named { exec: true, .. } | MappedCode { .. }, _) => was_selected,
            _ => return None,
        })
    }

    /// Confirms that `pid`, which mapped `inode`, runs the selected file and not one of that number
    /// in another file system. A process that has ended or exec'd since is assumed to have run it.
    fn runs_inode(&self, pid: u32, inode: u64) -> bool {
        self.facts.executable_inode(pid) != Some(inode) || self.selects(pid) != Some(false)
    }

    /// Returns whether the selector matches `pid` now, or `None` if the process has gone.
    fn selects(&self, pid: u32) -> Option<bool> {
        Some(match &self.selector {
            Selector::Pids { .. } => self.contains(pid),
            // An upgrade may have moved the file away, or pointed a symlink elsewhere.
            Selector::Exe(path) => {
                self.contains(pid) && self.inodes.contains(&self.facts.executable_inode(pid)?)
                    || self.facts.runs(pid, path)?
            }
            Selector::Comm(wanted) => is_name(wanted, &self.facts.name(pid)?),
            Selector::Cgroup(rule) => self.facts.is_in_cgroup(pid, rule)?,
            Selector::All => true,
        })
    }

    fn with_descendants(&self, mut family: BTreeSet<u32>, pids: &BTreeSet<u32>) -> BTreeSet<u32> {
        let mut children = HashMap::<u32, Vec<u32>>::new();
        for &pid in pids.iter().filter(|pid| **pid != self.own_pid) {
            if let Some(parent) = self.facts.parent(pid) {
                children.entry(parent).or_default().push(pid);
            }
        }
        let mut waiting = Vec::from_iter(family.iter().copied());
        while let Some(parent) = waiting.pop() {
            let children = children.remove(&parent).unwrap_or_default();
            waiting.extend(children.into_iter().filter(|child| family.insert(*child)));
        }
        family
    }
}

fn is_name(wanted: &str, name: &[u8]) -> bool {
    wanted.as_bytes()[..wanted.len().min(NAME_BYTES)] == *name
}
