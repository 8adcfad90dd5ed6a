//! All that is known of the files that are probed in every process, or are being written to.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use fnpmu_common::FunctionId;

use super::process::ByAddress;
use super::{Code, Due, Mapped, ObjectSet, World};
use crate::binary::Inode;
use crate::collect::links::Scope;
use crate::collect::placement::{File, Placement};
use crate::kernel::Guard;

/// How a file is probed that the selector would have probed in every process, or that a crowd runs.
pub enum FileProbes {
    Whole(WholeFile),
    /// Probes on the whole file could harm a process that starts it.
    ForEachProcess,
    /// Each process is planned on its own, and these links stand for some of its probes.
    ForCrowd(WholeFile),
}

pub struct WholeFile {
    pub set: Arc<ObjectSet>,
    pub guards: Vec<Guard>,
}

pub(super) struct FileState {
    probes: FileProbes,
    /// The functions for which a crowd's processes need no links of their own.
    pub shared: HashSet<FunctionId>,
    /// Whether it was planned for other patterns than the target has now.
    pub is_outdated: bool,
    /// Whether the user named the file, so that it stays probed while no process maps it.
    pub is_named: bool,
    pub attached_ns: Option<u64>,
    /// When a selected process last mapped the file.
    pub used_ns: u64,
}

impl<H> World<H> {
    pub(super) fn set_file(&mut self, file: File, probes: FileProbes, now_ns: u64) {
        // A download gives a file more names, and so a new object.
        self.drop_files(|other, _| other.inode() == file.inode() && *other != file);
        let was_whole = self.whole(&file).is_some();
        let is_whole = matches!(probes, FileProbes::Whole(_));
        let old = self.files.remove(&file);
        let placements = match &probes {
            FileProbes::ForCrowd(whole) => &whole.set.placements[..],
            FileProbes::Whole(_) | FileProbes::ForEachProcess => &[],
        };
        let shared = HashSet::from_iter(placements.iter().map(|it| it.function));
        if !shared.is_empty() {
            self.change_processes_of(&file);
        }
        let state = FileState {
            probes,
            shared,
            is_outdated: false,
            is_named: old.as_ref().is_some_and(|old| old.is_named),
            attached_ns: old.and_then(|old| old.attached_ns),
            used_ns: now_ns,
        };
        let maps_it = |code: &Code| code.set.files.contains(&file);
        for (pid, process) in &mut self.processes {
            if process.code.as_ref().is_some_and(maps_it) && was_whole != is_whole {
                process.schedule(Due::since(was_whole.then_some(now_ns)));
            }
            // The process may have unloaded the file, and still have probes in it.
            if is_whole
                && process
                    .code
                    .as_ref()
                    .is_some_and(|it| !it.unloaded.is_empty())
            {
                self.changed.insert(Scope::Process(*pid));
            }
        }
        self.changed.insert(Scope::File(file.clone()));
        self.files.insert(file, state);
    }

    /// Drops all that was planned for the old contents of `inode`.
    pub(super) fn end_rewrite(&mut self, inode: Inode, now_ns: u64) {
        let since_ns = self.written.remove(&inode).unwrap_or(now_ns);
        let was_file_wide = self.whole_files().any(|it| it.set.probes_inode(inode));
        self.drop_files(|file, _| file.inode() == inode);
        self.lingering.retain(|(set, _)| !set.has_inode(inode));
        for state in self.files.values_mut() {
            if let FileProbes::Whole(whole) | FileProbes::ForCrowd(whole) = &mut state.probes {
                let count = whole.guards.len();
                whole.guards.retain(|guard| !is_in(guard, inode));
                state.is_outdated |= whole.guards.len() < count;
            }
        }
        for process in self.processes.values_mut() {
            let Some(code) = &mut process.code else {
                continue;
            };
            code.unloaded.retain(|(set, _)| !set.has_inode(inode));
            code.guards.retain(|guard| !is_in(guard, inode));
            if code.set.has_inode(inode) {
                let has_gap = was_file_wide || code.set.probes_inode(inode);
                let in_inode = |it: &&Arc<_>| Placement::files(it).any(|it| it.inode() == inode);
                let stale = code.set.placements.iter().filter(in_inode);
                code.withheld.extend(stale.map(ByAddress::from));
                code.is_outdated = true;
                process.schedule(Due {
                    has_gap,
                    ..Due::since(Some(since_ns))
                });
            }
        }
    }

    pub(super) fn tidy(&mut self, now_ns: u64) {
        let recent_ns = now_ns.saturating_sub(self.linger_ns);
        self.lingering.retain(|(_, used_ns)| *used_ns >= recent_ns);
        let codes = self.processes.values().filter_map(|it| it.code.as_ref());
        let mapped: BTreeSet<_> = codes.flat_map(|code| code.set.files.clone()).collect();
        self.drop_files(|file, state| {
            !state.is_named && state.used_ns < recent_ns && !mapped.contains(file)
        });
    }

    pub(super) fn drop_files(&mut self, is_unwanted: impl Fn(&File, &FileState) -> bool) {
        let dropped = self.files.extract_if(.., |file, it| is_unwanted(file, it));
        self.changed.extend(dropped.map(|(it, _)| Scope::File(it)));
    }

    pub fn is_being_written(&self, inode: Inode) -> bool {
        self.written.contains_key(&inode)
    }

    /// Whether it has been decided how `file` is probed.
    pub fn is_planned(&self, file: &File) -> bool {
        self.files.contains_key(file)
    }

    /// The probes that `file` has in every process, if its processes need none of their own.
    pub fn whole(&self, file: &File) -> Option<&WholeFile> {
        self.files
            .get(file)
            .filter(|it| !it.is_for_crowd())?
            .whole()
    }

    pub fn whole_files(&self) -> impl Iterator<Item = &WholeFile> {
        self.files.values().filter_map(FileState::whole)
    }

    /// Returns for how long a mapping lacked the file-wide probes of its file, if it did. The outer
    /// `None` means that the file is not probed in that way.
    pub fn file_wide_delay(&self, mapped: &Mapped, now_ns: u64) -> Option<Option<u64>> {
        let mut files = self.files.iter();
        let (file, state) = files.find(|(file, _)| file.inode().number == mapped.inode)?;
        let has_probes = !state.whole()?.set.placements.is_empty();
        let attached_ns = state
            .attached_ns
            .filter(|_| !self.is_being_written(file.inode()));
        let delay_ns = attached_ns.unwrap_or(now_ns).checked_sub(mapped.time_ns);
        Some(delay_ns.filter(|_| has_probes))
    }
}

impl FileState {
    pub fn is_for_crowd(&self) -> bool {
        matches!(self.probes, FileProbes::ForCrowd(_))
    }

    pub fn whole(&self) -> Option<&WholeFile> {
        match &self.probes {
            FileProbes::Whole(whole) | FileProbes::ForCrowd(whole) => Some(whole),
            FileProbes::ForEachProcess => None,
        }
    }
}

fn is_in(guard: &Guard, inode: Inode) -> bool {
    guard.host.inode() == inode || guard.guarded.inode() == inode
}
