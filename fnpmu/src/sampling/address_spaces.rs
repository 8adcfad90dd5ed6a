//! The selected processes and what each maps, as they were at each sample.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use super::perf_map::{MapSource, PerfMap};
use crate::binary::{DebugSearch, FileOffset, Object, RuntimeAddress, open_regular};
use crate::kernel::monotonic_ns;
use crate::kernel::sideband::{ProcessEvent, ProcessEventKind};
use crate::process::{Change, Mapping, Members, Process, Selector};

/// An upper bound on how long a side-band event stays unread.
const MAX_SIDEBAND_DELAY_NS: u64 = 10_000_000_000;

/// A file that a sampled process maps. Parsing takes long, so it waits until sampling is over.
pub struct MappedFile {
    pub path: PathBuf,
    pub file: io::Result<File>,
    pub search: DebugSearch,
    /// The name by which the process of the first sample was started, if this is its program.
    pub started_as: Option<String>,
}

/// An index into [`AddressSpaces::files`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileIndex(pub usize);

struct AddressSpace {
    /// `None` if the process had ended before its first side-band event was read.
    process: Option<Process>,
    /// Where two mappings overlap, the later one holds.
    mappings: Rc<Vec<Mapping>>,
    /// The process had ended at the last refresh, so its samples have been read by the next.
    had_ended: bool,
}

pub struct AddressSpaces {
    pub selector: Selector,
    members: Members,
    by_pid: HashMap<u32, AddressSpace>,
    /// The PIDs that have been selected since the last [`Self::take_new_pids`].
    new_pids: Vec<u32>,
    pub files: Vec<MappedFile>,
    files_by_inode: HashMap<u64, Vec<FileIndex>>,
    perf_maps: HashMap<u32, Option<MapSource>>,
    debug_dirs: Vec<PathBuf>,
}

impl AddressSpace {
    fn of(pid: u32) -> Self {
        let process = Process::open(pid).ok();
        let mappings = process.as_ref().and_then(|it| it.mappings().ok());
        Self {
            process,
            mappings: Rc::new(mappings.unwrap_or_default()),
            had_ended: false,
        }
    }

    fn apply(&mut self, event: ProcessEventKind) {
        match event {
            ProcessEventKind::Named { exec: true, .. } => self.mappings = Rc::default(),
            ProcessEventKind::MappedCode {
                range,
                offset,
                inode,
                path,
            } => {
                let mappings = Rc::make_mut(&mut self.mappings);
                mappings.retain(|old| old.range.start < range.start || range.end < old.range.end);
                mappings.push(Mapping {
                    is_executable: true,
                    range,
                    offset,
                    inode,
                    path,
                });
            }
            _ => {}
        }
    }

    fn live(&self) -> Option<&Process> {
        self.process.as_ref().filter(|it| !it.has_ended())
    }
}

impl AddressSpaces {
    pub fn new(selector: Selector, debug_dirs: Vec<PathBuf>) -> Self {
        let mut spaces = Self {
            members: Members::new(selector.clone()),
            selector,
            by_pid: HashMap::new(),
            new_pids: Vec::new(),
            files: Vec::new(),
            files_by_inode: HashMap::new(),
            perf_maps: HashMap::new(),
            debug_dirs,
        };
        spaces.scan();
        spaces
    }

    pub fn selects(&self, pid: u32) -> bool {
        self.members.contains(pid)
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        let selected = self.by_pid.iter().filter(|(pid, _)| self.selects(**pid));
        selected.filter_map(|(_, space)| space.live())
    }

    pub fn process(&self, pid: u32) -> Option<&Process> {
        self.by_pid.get(&pid)?.live()
    }

    pub fn take_new_pids(&mut self) -> Vec<u32> {
        std::mem::take(&mut self.new_pids)
    }

    /// Applies a side-band event. Events must come in order, and before any later sample.
    pub fn handle(&mut self, event: ProcessEvent) {
        let pid = event.pid;
        let change = self.members.handle(&event);
        if let ProcessEventKind::Forked { parent } = event.kind {
            let inherited = self.by_pid.get(&parent).map(|parent| AddressSpace {
                process: Process::open(pid).ok(),
                mappings: Rc::clone(&parent.mappings),
                had_ended: false,
            });
            match inherited.filter(|_| change == Some(Change::Inspect)) {
                Some(child) => {
                    self.by_pid.insert(pid, child);
                    self.new_pids.push(pid);
                }
                None => drop(self.by_pid.remove(&pid)),
            }
        }
        if let Some(change) = change {
            self.apply(pid, change);
        }
        if matches!(event.kind, ProcessEventKind::Lost) {
            self.by_pid.clear();
            self.scan();
        } else if let Some(space) = self.by_pid.get_mut(&pid) {
            space.apply(event.kind);
        }
    }

    /// Forgets processes that have ended, and finds those that were moved into a cgroup.
    pub fn refresh(&mut self) {
        let now_ns = monotonic_ns();
        self.by_pid.retain(|pid, space| {
            let has_ended = space.live().is_none();
            let had_ended = std::mem::replace(&mut space.had_ended, has_ended);
            if had_ended {
                self.members.leave(*pid, now_ns);
            }
            !had_ended
        });
        let oldest_ns = now_ns.saturating_sub(MAX_SIDEBAND_DELAY_NS);
        self.members.forget_before(oldest_ns);
        if matches!(self.selector, Selector::Cgroup(_)) {
            self.scan();
        }
    }

    /// Returns the file and offset that `pid` has mapped at an address, if any.
    pub fn locate(&mut self, pid: u32, at: RuntimeAddress) -> Option<(FileIndex, FileOffset)> {
        let mappings = Rc::clone(&self.by_pid.get(&pid)?.mappings);
        match mappings.iter().rfind(|it| it.range.contains(&at)) {
            Some(mapping) => self.open(pid, mapping),
            None => self.look_for_perf_map(pid),
        }
        self.find(&mappings, at)
    }

    /// Returns the mappings of `pid`, and opens what [`Self::find`] needs for any code in them.
    pub fn open_all(&mut self, pid: u32) -> Option<Rc<Vec<Mapping>>> {
        let mappings = Rc::clone(&self.by_pid.get(&pid)?.mappings);
        for mapping in mappings.iter().filter(|it| it.is_executable) {
            self.open(pid, mapping);
        }
        self.look_for_perf_map(pid);
        Some(mappings)
    }

    /// Like [`Self::locate`], but only among the files that are open.
    pub fn find(
        &self,
        mappings: &[Mapping],
        at: RuntimeAddress,
    ) -> Option<(FileIndex, FileOffset)> {
        let mapping = mappings.iter().rfind(|it| it.range.contains(&at))?;
        let offset = mapping.offset.0.wrapping_add(at.0 - mapping.range.start.0);
        Some((self.index_of(mapping)?, FileOffset(offset)))
    }

    fn index_of(&self, mapping: &Mapping) -> Option<FileIndex> {
        let mut known = self.files_by_inode.get(&mapping.inode)?.iter().copied();
        known.find(|index| self.files[index.0].path.as_os_str() == mapping.path.as_os_str())
    }

    fn open(&mut self, pid: u32, mapping: &Mapping) {
        if self.index_of(mapping).is_none() {
            let others = self.by_pid.values().filter_map(AddressSpace::live);
            let file = MappedFile::open(self.process(pid), others, mapping, &self.debug_dirs);
            let known = self.files_by_inode.entry(mapping.inode).or_default();
            known.push(FileIndex(self.files.len()));
            self.files.push(file);
        }
    }

    /// A map is opened early, since it goes with its container.
    fn look_for_perf_map(&mut self, pid: u32) {
        if !self.perf_maps.contains_key(&pid) {
            self.perf_maps
                .insert(pid, self.process(pid).and_then(MapSource::of));
        }
    }

    pub fn read_perf_map(&self, pid: u32) -> Result<Option<PerfMap>, String> {
        let source = self.perf_maps.get(&pid).and_then(Option::as_ref);
        source.map_or(Ok(None), |source| source.read(self.process(pid)))
    }

    fn scan(&mut self) {
        for (pid, change) in self.members.scan(monotonic_ns()) {
            self.apply(pid, change);
        }
        // A scan reports no change for a given PID, nor for what lost records have made stale.
        for pid in self.members.pids().collect::<Vec<_>>() {
            self.track(pid);
        }
    }

    fn apply(&mut self, pid: u32, change: Change) {
        match change {
            Change::Inspect => self.track(pid),
            Change::Leave => drop(self.by_pid.remove(&pid)),
        }
    }

    fn track(&mut self, pid: u32) {
        self.by_pid.entry(pid).or_insert_with(|| {
            self.new_pids.push(pid);
            AddressSpace::of(pid)
        });
    }
}

impl MappedFile {
    pub fn read(&self) -> Result<Object, String> {
        let cannot_open =
            |error: &io::Error| format!("cannot open {}: {error}", self.path.display());
        let file = self.file.as_ref().map_err(cannot_open)?.try_clone();
        let object = Object::open(
            file.map_err(|it| cannot_open(&it))?,
            &self.path,
            &self.search,
        );
        object.map_err(|why| why.to_string())
    }

    /// Opens the file of `mapping`. If the process has ended by now, the file is looked for by its
    /// path, under fnpmu's root and under the roots of `others`.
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
        let mut found = mapped.map_or_else(|| by_name(None), Ok).or_else(|error| {
            let mut roots = others.filter_map(|other| other.root().ok());
            roots.find_map(|root| by_name(Some(root)).ok()).ok_or(error)
        });
        let root = found.as_mut().ok().and_then(|(_, root)| root.take());
        let opened = found.as_ref().ok().zip(process);
        Self {
            started_as: opened.and_then(|((file, _), it)| it.started_as(file, &mapping.path)),
            path: mapping.path.clone(),
            file: found.map(|(file, _)| file),
            search: DebugSearch {
                root: root.map(Arc::new),
                debug_dirs: debug_dirs.to_vec(),
                download: false,
            },
        }
    }
}
