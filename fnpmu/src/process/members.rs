//! Which processes a selector covers, now and in the recent past.
//!
//! A file-wide probe counts a process from its first call, and the process may be gone before the
//! daemon hears of it. So this keeps when each was selected, and its counts are judged afterwards.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Selector;
use super::identity::is_same_file;
use super::live::{ids_in, live_thread, read_proc, status, without_deleted_suffix};
use super::objects::real_path;
use crate::binary::open_regular;
use crate::kernel::sideband::{ProcessEvent, ProcessEventKind};

/// The kernel keeps this many bytes of a process's name.
const NAME_BYTES: usize = 15;

/// Longer than it takes to remove the probes of a process, and to drain what they counted.
const KEEP_EXEC_NS: u64 = 60_000_000_000;

/// What the owner of the probes must do about a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It is selected, and has started or mapped new code.
    Inspect,
    Leave,
}

pub struct Members {
    selector: Selector,
    /// Selected processes, and since when.
    current: HashMap<u32, u64>,
    /// Threads that first hit a probe within one of these times are selected too.
    past: HashMap<u32, Vec<Range<u64>>>,
    /// The last fork or exec of each process that has had one.
    began_ns: HashMap<u32, u64>,
    /// Processes that have just exec'd, whose next mapping is their executable.
    starting: HashSet<u32>,
    /// When a process exec'd its way out of the selection, with its probes still in place.
    left_by_exec_ns: HashMap<u32, u64>,
    /// The files that an `Exe` path has named.
    inodes: HashSet<u64>,
    own_pid: u32,
}

impl Members {
    pub fn new(selector: Selector) -> Self {
        let given: &[u32] = if let Selector::Pids { pids, .. } = &selector {
            pids
        } else {
            &[]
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

    /// Whether a thread of `pid` whose first probe hit came at `born_ns` is to be counted.
    pub fn covers(&self, pid: u32, first_hit_ns: u64) -> bool {
        self.current
            .get(&pid)
            .is_some_and(|from_ns| *from_ns <= first_hit_ns)
            || (self.past.get(&pid).into_iter().flatten()).any(|span| span.contains(&first_hit_ns))
    }

    /// Whether such a thread runs in a process that was selected only before an exec.
    pub fn has_strayed(&self, pid: u32, first_hit_ns: u64) -> bool {
        let left = self.left_by_exec_ns.get(&pid);
        left.is_some_and(|left_ns| *left_ns <= first_hit_ns) && !self.covers(pid, first_hit_ns)
    }

    /// Forgets the processes that left before `time_ns`, once their counts have been judged.
    pub fn forget_before(&mut self, time_ns: u64) {
        self.past.retain(|_, spans| {
            spans.retain(|span| span.end >= time_ns);
            !spans.is_empty()
        });
        (self.left_by_exec_ns)
            .retain(|_, left_ns| *left_ns >= time_ns.saturating_sub(KEEP_EXEC_NS));
    }

    pub fn add_executable(&mut self, inode: u64) {
        self.inodes.insert(inode);
    }

    /// Looks at every process: at the start, and in case news was lost or never sent.
    pub fn scan(&mut self, now_ns: u64) -> Vec<(u32, Change)> {
        let pids: HashSet<u32> = ids_in("/proc").collect();
        self.began_ns.retain(|pid, _| pids.contains(pid));
        self.starting.retain(|pid| pids.contains(pid));
        let before: HashSet<u32> = self.pids().collect();
        let selected: HashSet<u32> = match &self.selector {
            Selector::Pids {
                children: false, ..
            } => &before & &pids,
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

    pub fn handle(&mut self, event: &ProcessEvent) -> Option<Change> {
        let &ProcessEvent { pid, time_ns, .. } = event;
        // News can be older than the finding that its process has ended.
        let was_selected = self.contains(pid) || self.covers(pid, time_ns);
        let is_program =
            matches!(event.kind, ProcessEventKind::MappedCode { .. }) && self.starting.remove(&pid);
        let selected = match (&event.kind, &self.selector) {
            (ProcessEventKind::Forked { .. } | ProcessEventKind::Named { .. }, Selector::All) => {
                true
            }
            // A child can be born into another cgroup.
            (ProcessEventKind::Forked { parent }, Selector::Cgroup(_)) => {
                self.selects(pid).unwrap_or(self.covers(*parent, time_ns))
            }
            (
                ProcessEventKind::Forked { .. },
                Selector::Pids {
                    children: false, ..
                },
            ) => self.contains(pid),
            // A scan may have found the child first, and its parent not at all.
            (ProcessEventKind::Forked { parent }, _) => {
                self.covers(*parent, time_ns)
                    || self.contains(pid) && self.selects(pid) == Some(true)
            }
            (ProcessEventKind::Named { name, .. }, Selector::Comm(wanted)) => is_name(wanted, name),
            (ProcessEventKind::Named { exec: true, .. }, Selector::Exe(_)) => {
                self.starting.insert(pid);
                false
            }
            (ProcessEventKind::Named { exec: true, .. }, Selector::Cgroup(_)) => {
                self.selects(pid).unwrap_or(was_selected)
            }
            (ProcessEventKind::MappedCode { inode, .. }, Selector::Exe(_)) if is_program => {
                self.inodes.contains(inode) && self.runs_inode(pid, *inode)
            }
            (
                ProcessEventKind::Named { exec: true, .. } | ProcessEventKind::MappedCode { .. },
                _,
            ) => was_selected,
            _ => return None,
        };
        let is_exec = matches!(event.kind, ProcessEventKind::Named { exec: true, .. });
        if is_exec || matches!(event.kind, ProcessEventKind::Forked { .. }) {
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

    /// For when `pid` has ended, or is no longer selected.
    pub fn leave(&mut self, pid: u32, to_ns: u64) -> Option<Change> {
        let from_ns = self.current.remove(&pid)?;
        self.past.entry(pid).or_default().push(from_ns..to_ns);
        Some(Change::Leave)
    }

    fn join(&mut self, pid: u32) -> Option<Change> {
        // Probing itself, fnpmu would feed on its own work.
        (pid != self.own_pid).then(|| {
            let began_ns = self.began_ns.get(&pid).copied().unwrap_or(0);
            self.current.entry(pid).or_insert(began_ns);
            self.left_by_exec_ns.remove(&pid);
            Change::Inspect
        })
    }

    /// A process that has already gone is taken at the word of its mapping.
    fn runs_inode(&self, pid: u32, inode: u64) -> bool {
        let running =
            live_thread(pid).and_then(|tid| fs::metadata(format!("/proc/{tid}/exe")).ok());
        running.is_none_or(|file| file.ino() != inode) || self.selects(pid) != Some(false)
    }

    /// `None` if the process has gone.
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
            Selector::Cgroup(rule) => rule.matches(&read_proc(live_thread(pid)?, "cgroup")?),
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

/// Whether thread `tid` runs the file at `path`, or one that was there before an upgrade.
fn runs(tid: u32, path: &Path) -> Option<bool> {
    let identity = |path: &Path| {
        fs::metadata(path)
            .ok()
            .map(|metadata| (metadata.dev(), metadata.ino()))
    };
    let link = format!("/proc/{tid}/exe");
    let running = identity(Path::new(&link))?;
    let open = |path: &Path| open_regular(None, path).ok();
    let is_shared = || Some(is_same_file(&open(path)?, &open(Path::new(&link))?));
    if identity(path).is_some_and(|named| {
        named == running || named.1 as u32 == running.1 as u32 && is_shared() == Some(true)
    }) {
        return Some(true);
    }
    let was_at = without_deleted_suffix(fs::read_link(link).ok()?.as_os_str().as_bytes());
    // In a container, the same path is another file.
    let same_root =
        || identity(Path::new(&format!("/proc/{tid}/root"))) == identity(Path::new("/"));
    Some(was_at == real_path(path) && same_root())
}
