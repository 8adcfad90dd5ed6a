//! The selected processes and what each maps, as they were at each sample.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use crate::binary::{DebugSearch, FileOffset, RuntimeAddress, open_regular};
use crate::kernel::monotonic_ns;
use crate::kernel::sideband::{ProcessEvent, ProcessEventKind};
use crate::process::{Change, Mapping, Members, Process, Selector};

/// Longer than any news stays unread.
const NEWS_DELAY_NS: u64 = 10_000_000_000;

/// A mapped file in which a sample fell. Parsing takes long, so it waits until sampling is over.
pub struct Site {
    pub path: PathBuf,
    pub file: io::Result<File>,
    pub search: DebugSearch,
}

/// An index into the sites.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SiteIndex(pub usize);

struct Resident {
    /// `None` if it had gone before it was heard of.
    process: Option<Process>,
    /// A later one hides an earlier one.
    mappings: Rc<Vec<Mapping>>,
    /// It had ended at the last sweep, so by the next its samples are in.
    is_gone: bool,
}

pub struct Territory {
    selector: Selector,
    members: Members,
    residents: HashMap<u32, Resident>,
    /// Selected since the last [`Self::take_newcomers`].
    newcomers: Vec<u32>,
    pub sites: Vec<Site>,
    known_sites: HashMap<u64, Vec<SiteIndex>>,
    debug_dirs: Vec<PathBuf>,
}

impl Resident {
    fn of(pid: u32) -> Self {
        let process = Process::open(pid).ok();
        let mappings = process.as_ref().and_then(|it| it.mappings().ok());
        Self {
            process,
            mappings: Rc::new(mappings.unwrap_or_default()),
            is_gone: false,
        }
    }

    fn live(&self) -> Option<&Process> {
        self.process.as_ref().filter(|it| !it.has_ended())
    }
}

impl Territory {
    pub fn new(selector: Selector, debug_dirs: Vec<PathBuf>) -> Self {
        let mut members = Members::new(selector.clone());
        if let Selector::Exe(path) = &selector
            && let Ok(about) = path.metadata()
        {
            members.add_executable(about.ino());
        }
        let mut territory = Self {
            selector,
            members,
            residents: HashMap::new(),
            newcomers: Vec::new(),
            sites: Vec::new(),
            known_sites: HashMap::new(),
            debug_dirs,
        };
        territory.scan();
        territory
    }

    pub fn selector(&self) -> &Selector {
        &self.selector
    }

    pub fn selects(&self, pid: u32) -> bool {
        self.members.contains(pid)
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        let selected = self.residents.iter().filter(|(pid, _)| self.selects(**pid));
        selected.filter_map(|(_, resident)| resident.live())
    }

    pub fn take_newcomers(&mut self) -> impl Iterator<Item = &Process> {
        let pids = std::mem::take(&mut self.newcomers).into_iter();
        pids.filter_map(|pid| self.residents.get(&pid)?.live())
    }

    /// News must come in order, and before the samples that are younger.
    pub fn handle(&mut self, item: ProcessEvent) {
        let pid = item.pid;
        let change = self.members.handle(&item);
        if let ProcessEventKind::Forked { parent } = item.kind {
            let inherited = self.residents.get(&parent).map(|parent| Resident {
                process: Process::open(pid).ok(),
                mappings: Rc::clone(&parent.mappings),
                is_gone: false,
            });
            match inherited.filter(|_| change == Some(Change::Inspect)) {
                Some(child) => {
                    self.residents.insert(pid, child);
                    self.newcomers.push(pid);
                }
                None => drop(self.residents.remove(&pid)),
            }
        }
        match change {
            Some(Change::Inspect) => self.admit(pid),
            Some(Change::Leave) => drop(self.residents.remove(&pid)),
            None => {}
        }
        match (item.kind, self.residents.get_mut(&pid)) {
            (ProcessEventKind::Named { exec: true, .. }, Some(resident)) => {
                resident.mappings = Rc::default()
            }
            (
                ProcessEventKind::MappedCode {
                    range,
                    offset,
                    inode,
                    path,
                },
                Some(resident),
            ) => {
                let mappings = Rc::make_mut(&mut resident.mappings);
                mappings.retain(|old| old.range.start < range.start || range.end < old.range.end);
                mappings.push(Mapping {
                    range,
                    offset,
                    inode,
                    path,
                });
            }
            (ProcessEventKind::Lost, _) => {
                self.residents.clear();
                self.scan();
            }
            _ => {}
        }
    }

    /// Lets go of processes that have ended, and finds those that were moved into a cgroup.
    pub fn sweep(&mut self) {
        let now_ns = monotonic_ns();
        self.residents.retain(|pid, resident| {
            let has_ended = resident.live().is_none();
            let was_gone = std::mem::replace(&mut resident.is_gone, has_ended);
            if was_gone {
                self.members.leave(*pid, now_ns);
            }
            !was_gone
        });
        (self.members).forget_before(now_ns.saturating_sub(NEWS_DELAY_NS));
        if matches!(self.selector, Selector::Cgroup(_)) {
            self.scan();
        }
    }

    /// `None` for an address that is in no file.
    pub fn locate(&mut self, pid: u32, at: RuntimeAddress) -> Option<(SiteIndex, FileOffset)> {
        let resident = self.residents.get(&pid)?;
        let mapping = (resident.mappings.iter()).rfind(|it| it.range.contains(&at))?;
        let known = self.known_sites.entry(mapping.inode).or_default();
        let same =
            |index: &SiteIndex| self.sites[index.0].path.as_os_str() == mapping.path.as_os_str();
        let index = known.iter().copied().find(same).unwrap_or_else(|| {
            let index = SiteIndex(self.sites.len());
            known.push(index);
            let others = self.residents.values().filter_map(Resident::live);
            (self.sites).push(Site::open(
                resident.live(),
                others,
                mapping,
                &self.debug_dirs,
            ));
            index
        });
        let offset = mapping.offset.0.wrapping_add(at.0 - mapping.range.start.0);
        Some((index, FileOffset(offset)))
    }

    fn scan(&mut self) {
        self.members.scan(monotonic_ns());
        for pid in self.members.pids().collect::<Vec<_>>() {
            self.admit(pid);
        }
    }

    fn admit(&mut self, pid: u32) {
        self.residents.entry(pid).or_insert_with(|| {
            self.newcomers.push(pid);
            Resident::of(pid)
        });
    }
}

impl Site {
    /// A short process has gone by the time that its samples are read. Its file is then looked for by
    /// name, here and in the containers of `others`.
    fn open<'a>(
        process: Option<&Process>,
        others: impl Iterator<Item = &'a Process>,
        mapping: &Mapping,
        debug_dirs: &[PathBuf],
    ) -> Self {
        let by_name = |root: Option<OwnedFd>| {
            let file = open_regular(root.as_ref().map(AsFd::as_fd), &mapping.path)?;
            match file.metadata()?.ino() == mapping.inode {
                true => Ok((file, root)),
                false => Err(io::Error::other("another file has that path now")),
            }
        };
        let mapped = process.and_then(|it| Some((it.open_mapped(mapping).ok()?, it.root().ok())));
        let found = mapped.map_or_else(|| by_name(None), Ok).or_else(|error| {
            let mut roots = others.filter_map(|other| other.root().ok());
            roots.find_map(|root| by_name(Some(root)).ok()).ok_or(error)
        });
        let (file, root) = match found {
            Ok((file, root)) => (Ok(file), root),
            Err(error) => (Err(error), None),
        };
        Self {
            path: mapping.path.clone(),
            file,
            search: DebugSearch {
                root: root.map(Arc::new),
                debug_dirs: debug_dirs.to_vec(),
                download: false,
            },
        }
    }
}
