//! Tracks which processes a selector covers, now and in the recent past.
//!
//! A file-wide probe counts a process from its first call, and the process may be gone before fnpmu
//! reads its side-band records. So the times at which each process was selected are kept, and its
//! counts are accepted or dropped afterwards.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Selector;
use super::address_space::without_deleted_suffix;
use super::identity::{device_and_inode, is_same_file};
use super::live::{cgroups, ids_in, live_thread};
use super::objects::real_path;
use crate::binary::open_regular;
use crate::kernel::sideband::{ProcessEvent, ProcessEventKind};
use crate::kernel::status;

/// The longest name of a process: `TASK_COMM_LEN` in include/linux/sched.h, less the NUL.
const NAME_BYTES: usize = 15;

/// How long `left_by_exec_ns` keeps a process: longer than it takes to detach and drain its probes.
const KEEP_EXEC_NS: u64 = 60_000_000_000;

/// What the owner of the probes must do about a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The process is selected, and has started or mapped new code.
    Inspect,
    /// The process is no longer selected.
    Leave,
}

pub struct Members {
    selector: Selector,
    /// The selected processes, each with the time since which it is selected.
    current: HashMap<u32, u64>,
    /// The earlier periods in which each process was selected.
    past: HashMap<u32, Vec<Range<u64>>>,
    /// The time of each process's last fork or exec.
    began_ns: HashMap<u32, u64>,
    /// Processes that have just exec'd, whose next mapping is their executable.
    starting: HashSet<u32>,
    /// When each process left the selection by an exec, with its probes still in place.
    left_by_exec_ns: HashMap<u32, u64>,
    /// The inodes that the path of an `Exe` selector has named so far.
    inodes: HashSet<u64>,
    own_pid: u32,
}

impl Members {
    pub fn new(selector: Selector) -> Self {
        let given = match &selector {
            Selector::Pids { pids, .. } => &pids[..],
            _ => &[],
        };
        Self {
            current: given.iter().map(|pid| (*pid, 0)).collect(),
            past: HashMap::new(),
            began_ns: HashMap::new(),
            starting: HashSet::new(),
            left_by_exec_ns: HashMap::new(),
            inodes: HashSet::new(),
            own_pid: std::process::id(),
            selector,
        }
    }

    pub fn contains(&self, pid: u32) -> bool {
        self.current.contains_key(&pid)
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.current.keys().copied()
    }

    /// Returns whether to count a thread of `pid` that first hit a probe at `first_hit_ns`.
    pub fn covers(&self, pid: u32, first_hit_ns: u64) -> bool {
        let since = self.current.get(&pid);
        let mut spans = self.past.get(&pid).into_iter().flatten();
        since.is_some_and(|from_ns| *from_ns <= first_hit_ns)
            || spans.any(|span| span.contains(&first_hit_ns))
    }

    /// Returns whether a thread first hit a probe after an exec took `pid` out of the selection.
    pub fn has_left_by_exec(&self, pid: u32, first_hit_ns: u64) -> bool {
        let left = self.left_by_exec_ns.get(&pid);
        left.is_some_and(|left_ns| *left_ns <= first_hit_ns) && !self.covers(pid, first_hit_ns)
    }

    /// Forgets the processes that left before `time_ns`. Their counts must have been read.
    pub fn forget_before(&mut self, time_ns: u64) {
        self.past.retain(|_, spans| {
            spans.retain(|span| span.end >= time_ns);
            !spans.is_empty()
        });
        let oldest_ns = time_ns.saturating_sub(KEEP_EXEC_NS);
        self.left_by_exec_ns.retain(|_, at_ns| *at_ns >= oldest_ns);
    }

    pub fn add_executable(&mut self, inode: u64) {
        self.inodes.insert(inode);
    }

    /// Checks every process in `/proc`: at the start, and in case side-band records are missing.
    pub fn scan(&mut self, now_ns: u64) -> Vec<(u32, Change)> {
        let pids: HashSet<u32> = ids_in("/proc").collect();
        self.began_ns.retain(|pid, _| pids.contains(pid));
        self.starting.retain(|pid| pids.contains(pid));
        let before: HashSet<u32> = self.pids().collect();
        let selected: HashSet<u32> = match &self.selector {
            Selector::Pids { children, .. } if !children => &before & &pids,
            Selector::Pids { .. } => self.with_descendants(&before & &pids, &pids),
            _ => pids
                .into_iter()
                .filter(|pid| self.selects(*pid) == Some(true))
                .collect(),
        };
        let mut changes = Vec::new();
        for pid in &before - &selected {
            changes.extend(self.leave(pid, now_ns).map(|change| (pid, change)));
        }
        for pid in &selected - &before {
            if live_thread(pid).is_some() {
                changes.extend(self.join(pid).map(|change| (pid, change)));
            }
        }
        changes
    }

    /// Updates the selection for a fork, exec, rename or new mapping.
    pub fn handle(&mut self, event: &ProcessEvent) -> Option<Change> {
        use ProcessEventKind::{Forked, MappedCode, Named};
        let &ProcessEvent { pid, time_ns, .. } = event;
        // A process event can be handled after its process was found to have ended.
        let was_selected = self.contains(pid) || self.covers(pid, time_ns);
        let is_program = matches!(event.kind, MappedCode { .. }) && self.starting.remove(&pid);
        let selected = match (&event.kind, &self.selector) {
            (Forked { .. } | Named { .. }, Selector::All) => true,
            // A child can be born into another cgroup.
            (Forked { parent }, Selector::Cgroup(_)) => {
                self.selects(pid).unwrap_or(self.covers(*parent, time_ns))
            }
            (Forked { .. }, Selector::Pids { children, .. }) if !children => self.contains(pid),
            // A scan may have found the child first, and its parent not at all.
            (Forked { parent }, _) => {
                self.covers(*parent, time_ns)
                    || self.contains(pid) && self.selects(pid) == Some(true)
            }
            (Named { name, .. }, Selector::Comm(wanted)) => is_name(wanted, name),
            (Named { exec: true, .. }, Selector::Exe(_)) => {
                self.starting.insert(pid);
                false
            }
            (Named { exec: true, .. }, Selector::Cgroup(_)) => {
                self.selects(pid).unwrap_or(was_selected)
            }
            (MappedCode { inode, .. }, Selector::Exe(_)) if is_program => {
                self.inodes.contains(inode) && self.runs_inode(pid, *inode)
            }
            (Named { exec: true, .. } | MappedCode { .. }, _) => was_selected,
            _ => return None,
        };
        let is_exec = matches!(event.kind, Named { exec: true, .. });
        if is_exec || matches!(event.kind, Forked { .. }) {
            self.end_spans(pid, time_ns);
            self.began_ns.insert(pid, time_ns);
            if !is_exec {
                self.left_by_exec_ns.remove(&pid);
            } else if was_selected && !selected {
                self.left_by_exec_ns.insert(pid, time_ns);
            }
        }
        if selected {
            self.join(pid)
        } else if was_selected {
            self.end_spans(pid, time_ns);
            Some(Change::Leave)
        } else {
            None
        }
    }

    fn end_spans(&mut self, pid: u32, to_ns: u64) {
        self.leave(pid, to_ns);
        for span in self.past.get_mut(&pid).into_iter().flatten() {
            span.end = span.end.min(to_ns);
        }
    }

    /// Removes a process that has ended, or is no longer selected.
    pub fn leave(&mut self, pid: u32, to_ns: u64) -> Option<Change> {
        let from_ns = self.current.remove(&pid)?;
        self.past.entry(pid).or_default().push(from_ns..to_ns);
        Some(Change::Leave)
    }

    fn join(&mut self, pid: u32) -> Option<Change> {
        // fnpmu never probes itself, since handling each hit would cause more hits.
        (pid != self.own_pid).then(|| {
            let began_ns = self.began_ns.get(&pid).copied().unwrap_or(0);
            self.current.entry(pid).or_insert(began_ns);
            self.left_by_exec_ns.remove(&pid);
            Change::Inspect
        })
    }

    /// Confirms that `pid`, which mapped `inode`, runs the selected file. A process that has ended
    /// or exec'd since is assumed to have run it.
    fn runs_inode(&self, pid: u32, inode: u64) -> bool {
        let running =
            live_thread(pid).and_then(|tid| fs::metadata(format!("/proc/{tid}/exe")).ok());
        running.is_none_or(|file| file.ino() != inode) || self.selects(pid) != Some(false)
    }

    /// Returns whether the selector matches `pid` now, or `None` if the process has gone.
    fn selects(&self, pid: u32) -> Option<bool> {
        Some(match &self.selector {
            Selector::Pids { .. } => self.contains(pid),
            Selector::Exe(path) => {
                let thread = live_thread(pid)?;
                let inode = fs::metadata(format!("/proc/{thread}/exe")).ok()?.ino();
                // An upgrade may have moved the file away, or pointed a symlink elsewhere.
                self.contains(pid) && self.inodes.contains(&inode) || runs(thread, path)?
            }
            Selector::Comm(wanted) => {
                let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
                is_name(wanted, name.strip_suffix(b"\n")?)
            }
            Selector::Cgroup(rule) => rule.matches(&cgroups(live_thread(pid)?)?),
            Selector::All => true,
        })
    }

    fn with_descendants(&self, mut family: HashSet<u32>, pids: &HashSet<u32>) -> HashSet<u32> {
        let mut children = HashMap::<u32, Vec<u32>>::new();
        for &pid in pids.iter().filter(|pid| **pid != self.own_pid) {
            if let Some(status) = status(pid) {
                children.entry(status.ppid as u32).or_default().push(pid);
            }
        }
        let mut waiting: Vec<u32> = family.iter().copied().collect();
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

/// Returns whether thread `tid` runs the file at `path`, or one that was there before an upgrade.
fn runs(tid: u32, path: &Path) -> Option<bool> {
    let link = format!("/proc/{tid}/exe");
    let running @ (_, running_inode) = device_and_inode(&link)?;
    let open = |path: &Path| open_regular(None, path).ok();
    let is_shared = || Some(is_same_file(&open(path)?, &open(Path::new(&link))?));
    // Overlays of one file agree in the low bits of the inode number: see `Fingerprint`.
    if device_and_inode(path).is_some_and(|named @ (_, inode)| {
        named == running || inode as u32 == running_inode as u32 && is_shared() == Some(true)
    }) {
        return Some(true);
    }
    let was_at = without_deleted_suffix(fs::read_link(link).ok()?.as_os_str().as_bytes());
    // In a container, the same path is another file.
    let same_root = || device_and_inode(format!("/proc/{tid}/root")) == device_and_inode("/");
    Some(was_at == real_path(path) && same_root())
}
