//! Which processes a selector covers, now and in the recent past.
//!
//! A file-wide probe counts a process from its first call, and the process may be gone before the
//! daemon hears of it. So this keeps when each was selected, and its counts are judged afterwards.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Selector;
use super::live::{live_thread, numbered, status_field, undeleted};
use crate::kernel::news::{Item, What};

/// The kernel keeps this many bytes of a process's name.
const NAME_BYTES: usize = 15;

/// What the owner of the probes must do about a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// It is selected, and has started or mapped new code.
    Inspect,
    Leave,
}

/// Threads of `pid` that first hit a probe from `from_ns` to before `to_ns` are selected.
struct Span {
    pid: u32,
    from_ns: u64,
    to_ns: u64,
}

pub struct Members {
    selector: Selector,
    /// Selected processes, and since when.
    current: HashMap<u32, u64>,
    past: Vec<Span>,
    /// The last fork or exec of each process that has had one.
    began_ns: HashMap<u32, u64>,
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
            past: Vec::new(),
            began_ns: HashMap::new(),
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
    pub fn covers(&self, pid: u32, born_ns: u64) -> bool {
        self.current
            .get(&pid)
            .is_some_and(|from_ns| *from_ns <= born_ns)
            || (self.past.iter())
                .any(|span| span.pid == pid && (span.from_ns..span.to_ns).contains(&born_ns))
    }

    /// Forgets the processes that left before `time_ns`, once their counts have been judged.
    pub fn forget_before(&mut self, time_ns: u64) {
        self.past.retain(|span| span.to_ns >= time_ns);
    }

    pub fn add_executable(&mut self, inode: u64) {
        self.inodes.insert(inode);
    }

    /// Looks at every process: at the start, and in case news was lost or never sent.
    pub fn scan(&mut self, now_ns: u64) -> Vec<(u32, Change)> {
        let pids: HashSet<u32> = numbered("/proc").collect();
        self.began_ns.retain(|pid, _| pids.contains(pid));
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

    pub fn hear(&mut self, item: &Item) -> Option<Change> {
        let &Item { pid, time_ns, .. } = item;
        let was_selected = self.contains(pid);
        let selected = match (&item.what, &self.selector) {
            (What::Forked { .. }, Selector::Pids { pids, .. })
                if was_selected && pids.contains(&pid) =>
            {
                true
            }
            (What::Forked { parent }, Selector::Pids { children, .. }) => {
                *children && self.contains(*parent)
            }
            // A child can be born into another cgroup.
            (What::Forked { parent }, Selector::Cgroup(_)) => {
                self.selects(pid).unwrap_or(self.contains(*parent))
            }
            (What::Forked { .. } | What::Named { .. }, Selector::All) => true,
            (What::Forked { parent }, _) => self.contains(*parent),
            (What::Named { name, .. }, Selector::Comm(wanted)) => is_name(wanted, name),
            // The mapping of its executable comes next.
            (What::Named { exec: true, .. }, Selector::Exe(_)) => false,
            (What::Named { exec: true, .. }, Selector::Cgroup(_)) => {
                self.selects(pid).unwrap_or(was_selected)
            }
            (What::MappedCode { inode }, Selector::Exe(_)) if self.inodes.contains(inode) => {
                was_selected || self.runs_inode(pid, *inode)
            }
            (What::Named { exec: true, .. } | What::MappedCode { .. }, _) => was_selected,
            _ => return None,
        };
        if matches!(
            item.what,
            What::Forked { .. } | What::Named { exec: true, .. }
        ) {
            self.leave(pid, time_ns);
            self.began_ns.insert(pid, time_ns);
        }
        if selected {
            self.join(pid)
        } else {
            self.leave(pid, time_ns);
            was_selected.then_some(Change::Leave)
        }
    }

    /// Whether `pid` has ended or is no longer selected.
    pub fn leave(&mut self, pid: u32, to_ns: u64) -> Option<Change> {
        let from_ns = self.current.remove(&pid)?;
        self.past.push(Span {
            pid,
            from_ns,
            to_ns,
        });
        Some(Change::Leave)
    }

    fn join(&mut self, pid: u32) -> Option<Change> {
        // Probing itself, fnpmu would feed on its own work.
        (pid != self.own_pid).then(|| {
            let began_ns = self.began_ns.get(&pid).copied().unwrap_or(0);
            self.current.entry(pid).or_insert(began_ns);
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
            Selector::Exe(path) => self.contains(pid) || runs(live_thread(pid)?, path)?,
            Selector::Comm(wanted) => {
                let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
                is_name(wanted, name.strip_suffix(b"\n")?)
            }
            Selector::Cgroup(rule) => {
                let groups = fs::read(format!("/proc/{}/cgroup", live_thread(pid)?)).ok()?;
                rule.matches(&String::from_utf8_lossy(&groups))
            }
            Selector::All => true,
        })
    }

    fn with_descendants(&self, mut family: HashSet<u32>, pids: &HashSet<u32>) -> HashSet<u32> {
        let mut children = HashMap::<u32, Vec<u32>>::new();
        for &pid in pids.iter().filter(|pid| **pid != self.own_pid) {
            if let Some(parent) = status_field(pid, "PPid").and_then(|parent| parent.parse().ok()) {
                children.entry(parent).or_default().push(pid);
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
            .map(|about| (about.dev(), about.ino()))
    };
    let link = format!("/proc/{tid}/exe");
    if identity(path) == Some(identity(Path::new(&link))?) {
        return Some(true);
    }
    let was_at = undeleted(fs::read_link(link).ok()?.as_os_str().as_bytes());
    // In a container, the same path is another file.
    let same_root =
        || identity(Path::new(&format!("/proc/{tid}/root"))) == identity(Path::new("/"));
    Some(was_at == path.canonicalize().as_deref().unwrap_or(path) && same_root())
}
