//! The programs whose processes share file-wide links, although the selector does not ask for those.

use std::sync::Arc;

use itertools::Itertools;

use super::World;
use crate::collect::links::Scope;
use crate::collect::placement::{File, Placement};

impl<H> World<H> {
    pub fn crowds(&self) -> impl Iterator<Item = &File> {
        let crowds = self.files.iter().filter(|(_, it)| it.is_for_crowd());
        crowds.map(|(file, _)| file)
    }

    /// Whether `program` has a crowd's links, which were planned for other patterns.
    pub fn has_outdated_crowd(&self, program: &File) -> bool {
        let state = self.files.get(program);
        state.is_some_and(|it| it.is_for_crowd() && it.is_outdated)
    }

    /// The processes that ran the file with this inode number when they were last inspected.
    pub fn processes_of(&self, inode: u64) -> impl Iterator<Item = u32> {
        let program_of = |pid: u32| Some(self.code(pid)?.set.files.first()?.inode().number);
        let pids = self.processes.keys().copied();
        pids.filter(move |pid| program_of(*pid) == Some(inode))
    }

    /// Whether there is a crowd, and a forked child needs no probe besides a crowd's.
    pub fn shares_all_probes(&self) -> bool {
        let codes = self.processes.values().filter_map(|it| it.code.as_ref());
        let sets = codes.map(|it| &it.set).unique_by(|it| Arc::as_ptr(it));
        let mut placements = sets.flat_map(|set| &set.placements);
        self.crowds().next().is_some() && placements.all(|it| self.is_shared(it))
    }

    pub(super) fn is_shared(&self, placement: &Placement) -> bool {
        let state = self.files.get(&placement.object);
        state.is_some_and(|it| it.shared.contains(&placement.function))
    }

    pub(super) fn disperse(&mut self, program: &File) {
        let state = self.files.get_mut(program);
        state.into_iter().for_each(|it| it.shared.clear());
        self.change_processes_of(program);
    }

    /// Those that are outdated will change anyway, once they have been planned again.
    pub(super) fn change_processes_of(&mut self, program: &File) {
        let is_current = |pid: &u32| self.code(*pid).is_some_and(|it| !it.is_outdated);
        let pids = Vec::from_iter(self.processes_of(program.inode().number).filter(is_current));
        self.changed.extend(pids.into_iter().map(Scope::Process));
    }
}
