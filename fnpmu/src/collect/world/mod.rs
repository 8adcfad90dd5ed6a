//! What one target knows of its processes and files, with one state for each.
//!
//! This is pure: it reads no clock and touches no process. Events come in, and out come the tasks
//! that are due and the probes that should exist. Start, reload, rescan and lost records differ
//! only in their events.

mod crowds;
mod desired;
mod event;
mod files;
mod object_set;
mod process;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

pub use self::event::{Cause, Change, Event, Task};
use self::files::FileState;
pub use self::files::{FileProbes, WholeFile};
pub use self::object_set::ObjectSet;
pub use self::process::{Code, Due, Mapped, RecentMappings};
use self::process::{Phase, ProcessState};
use super::links::Scope;
use super::placement::File;
use crate::binary::Inode;

/// Most processes end with their main thread, so links move to another thread only after this.
const LEADERLESS_WAIT_NS: u64 = 100_000_000;
/// How many object sets that no process maps any more are kept ready for the next one.
const MAX_LINGERING: usize = 64;

pub struct World<H> {
    processes: BTreeMap<u32, ProcessState<H>>,
    files: BTreeMap<File, FileState>,
    /// The files that are being written to, and since when.
    written: BTreeMap<Inode, u64>,
    /// Recent object sets, with when each was last used.
    lingering: Vec<(Arc<ObjectSet>, u64)>,
    /// How long files and object sets outlast their processes.
    pub linger_ns: u64,
    /// Whether a process's links end with its main thread, as perf events do.
    links_end_with_thread: bool,
    is_suspended: bool,
    /// What the executor has not been told yet.
    ended: Vec<u32>,
    changed: BTreeSet<Scope>,
}

impl<H> World<H> {
    pub fn new(linger_ns: u64, links_end_with_thread: bool) -> Self {
        Self {
            processes: BTreeMap::new(),
            files: BTreeMap::new(),
            written: BTreeMap::new(),
            lingering: Vec::new(),
            linger_ns,
            links_end_with_thread,
            is_suspended: false,
            ended: Vec::new(),
            changed: BTreeSet::new(),
        }
    }

    pub fn apply(&mut self, event: Event, now_ns: u64) {
        match event {
            Event::Selected {
                pid,
                since_ns,
                cause,
            } => self.select(pid, since_ns, cause),
            Event::Deselected(pid) => self.leave(pid, Phase::Departed),
            Event::Ended(pid) => self.leave(pid, Phase::Ended),
            Event::Began(pid) => {
                let process = self.processes.get(&pid);
                if process.is_some_and(|it| it.phase == Phase::Departed) {
                    self.leave(pid, Phase::Ended);
                }
            }
            Event::ThreadEnded { pid, tid } => self.end_thread(pid, tid, now_ns),
            Event::AnonymousCode(pid, range) => {
                let overlaps = |span: &Range<_>| span.start < range.end && range.start < span.end;
                let is_hit = |code: &Code| code.spans.iter().any(overlaps);
                if self.code(pid).is_some_and(is_hit) {
                    self.schedule(pid, Due::default());
                }
            }
            Event::Inspected(pid, code) => self.set_code(pid, code, now_ns),
            Event::Revisit(pid, due) => self.schedule(pid, due),
            Event::FilePlanned(file, probes) => self.set_file(file, probes, now_ns),
            Event::CrowdDisperses(file) => self.disperse(&file),
            Event::FileDropped(file) => self.drop_files(|other, _| *other == file),
            Event::FileAttached(file) => {
                let state = self.files.get_mut(&file);
                state
                    .into_iter()
                    .for_each(|it| it.attached_ns = Some(now_ns));
            }
            Event::FileUsed(number) => {
                let files = self.files.iter_mut();
                let used = files.filter(|(file, _)| file.inode().number == number);
                used.for_each(|(_, state)| state.used_ns = now_ns);
            }
            Event::Named(named) => {
                for (file, state) in &mut self.files {
                    state.is_named = named.contains(file);
                }
            }
            Event::RewriteBegan(inode) => {
                if !self.is_being_written(inode) {
                    self.written.insert(inode, now_ns);
                    self.change_all();
                }
            }
            Event::RewriteEnded(inode) => self.end_rewrite(inode, now_ns),
            Event::Lost(since_ns) => self.schedule_all(Due::since(Some(since_ns))),
            Event::Respecified => {
                self.lingering.clear();
                self.files.values_mut().for_each(|it| it.is_outdated = true);
                self.schedule_all(Due::default());
                // The old sets must not come back as those of unloaded libraries.
                for code in self
                    .processes
                    .values_mut()
                    .filter_map(|it| it.code.as_mut())
                {
                    code.is_outdated = true;
                }
            }
            Event::Suspended(is_suspended) => {
                self.is_suspended = is_suspended;
                self.change_all();
            }
            Event::Tidy => self.tidy(now_ns),
        }
    }

    fn select(&mut self, pid: u32, since_ns: Option<u64>, cause: Cause) {
        let process = self.processes.entry(pid).or_insert_with(ProcessState::new);
        process.phase = Phase::Selected;
        process.schedule(Due::since(since_ns));
        match cause {
            Cause::Forked => process.recent.unknown = true,
            Cause::Mapped(mapped) => process.recent.add(mapped),
            Cause::Other => {}
        }
    }

    fn leave(&mut self, pid: u32, phase: Phase) {
        let Some(process) = self.processes.get_mut(&pid) else {
            return;
        };
        let had_probes = process.code.take().is_some() || process.phase == Phase::Departed;
        process.handle = None;
        process.phase = if had_probes { phase } else { Phase::Ended };
        process.due = process.due.filter(|_| !process.recent.is_empty());
        match process.phase {
            Phase::Ended if had_probes => self.ended.push(pid),
            Phase::Ended => {}
            _ => drop(self.changed.insert(Scope::Process(pid))),
        }
        if process.phase == Phase::Ended && process.due.is_none() {
            self.processes.remove(&pid);
        }
    }

    fn end_thread(&mut self, pid: u32, tid: u32, now_ns: u64) {
        if self.code(pid).is_none_or(|code| code.thread != tid) {
            return;
        }
        let due = match self.links_end_with_thread || tid != pid {
            true => Due::since(Some(now_ns)),
            false => Due {
                at_ns: now_ns + LEADERLESS_WAIT_NS,
                ..Due::default()
            },
        };
        self.schedule(pid, due);
        let code = self.processes.get_mut(&pid).and_then(|it| it.code.as_mut());
        code.into_iter().for_each(|it| it.has_lost_thread = true);
    }

    fn set_code(&mut self, pid: u32, mut code: Code, now_ns: u64) {
        let Some(process) = self.processes.get_mut(&pid) else {
            return;
        };
        self.lingering.retain(|(it, _)| !Arc::ptr_eq(it, &code.set));
        if self.lingering.len() >= MAX_LINGERING {
            self.lingering.remove(0);
        }
        self.lingering.push((Arc::clone(&code.set), now_ns));
        let old = process.code.take();
        let has_lost_thread = old.as_ref().is_some_and(|old| old.has_lost_thread);
        process.generation += u32::from(has_lost_thread);
        if let Some(old) = old.as_ref().filter(|old| !old.is_outdated) {
            code.follow(old, now_ns, now_ns.saturating_sub(self.linger_ns));
        }
        if !old.is_some_and(|old| old.has_probes_of(&code)) {
            self.changed.insert(Scope::Process(pid));
        }
        process.code = Some(code);
    }

    fn schedule(&mut self, pid: u32, due: Due) {
        let process = self.processes.get_mut(&pid);
        let selected = process.filter(|it| it.phase == Phase::Selected);
        selected.into_iter().for_each(|it| it.schedule(due));
    }

    fn schedule_all(&mut self, due: Due) {
        let processes = self.processes.values_mut();
        let selected = processes.filter(|it| it.phase == Phase::Selected);
        selected.for_each(|process| process.schedule(due));
    }

    fn change_all(&mut self) {
        let files = self.files.keys().cloned().map(Scope::File);
        let with_code = self.processes.iter().filter(|(_, it)| it.code.is_some());
        let processes = with_code.map(|(pid, _)| Scope::Process(*pid));
        self.changed.extend(files.chain(processes));
    }

    /// Returns the next task that is due. Running processes come before those that have gone.
    pub fn next_task(&mut self, now_ns: u64) -> Option<Task> {
        let written = &self.written;
        let mut files = self.files.iter_mut();
        // A crowd's probes are planned again with those of its processes.
        let outdated = files.find(|(file, it)| {
            it.is_outdated && !it.is_for_crowd() && !written.contains_key(&file.inode())
        });
        if let Some((file, state)) = outdated {
            state.is_outdated = false;
            return Some(Task::PlanFile(file.clone()));
        }
        let is_due = |it: &ProcessState<H>| it.due.is_some_and(|due| due.at_ns <= now_ns);
        let due = self.processes.iter_mut().filter(|(_, it)| is_due(it));
        let (&pid, process) = due.min_by_key(|(_, it)| it.phase != Phase::Selected)?;
        let task = Task::Inspect {
            pid,
            due: process.due.take()?,
            recent: std::mem::take(&mut process.recent),
            is_selected: process.phase == Phase::Selected,
        };
        if process.phase == Phase::Ended {
            self.processes.remove(&pid);
        }
        Some(task)
    }

    /// When [`Self::next_task`] has a task, unless an event brings one sooner.
    pub fn due_ns(&self) -> Option<u64> {
        let due = self.processes.values().filter_map(|process| process.due);
        due.map(|due| due.at_ns).min()
    }

    /// Returns what has changed since the last call. Files come before processes, so that a
    /// file-wide probe goes on before those that it replaces come off.
    pub fn take_changes(&mut self) -> Vec<Change> {
        let mut changes: Vec<_> = self.ended.drain(..).map(Change::Ended).collect();
        for scope in std::mem::take(&mut self.changed) {
            let wanted = self.desired(&scope);
            changes.push(Change::Want(scope, wanted));
        }
        changes
    }

    /// Whether a process is known to have changed since it was inspected.
    pub fn is_due(&self, pid: u32) -> bool {
        self.processes.get(&pid).is_some_and(|it| it.due.is_some())
    }

    /// All the object sets that are in use or kept ready, with repeats.
    pub fn object_sets(&self) -> impl Iterator<Item = &Arc<ObjectSet>> {
        let codes = self.processes.values().filter_map(|it| it.code.as_ref());
        let lingering = self.lingering.iter().map(|(set, _)| set);
        let files = self.whole_files().map(|whole| &whole.set);
        codes
            .flat_map(Code::object_sets)
            .chain(lingering)
            .chain(files)
    }

    pub fn code(&self, pid: u32) -> Option<&Code> {
        self.processes.get(&pid)?.code.as_ref()
    }

    /// The processes that have left the selection, and may have ended since.
    pub fn departed(&self) -> Vec<u32> {
        let departed = self
            .processes
            .iter()
            .filter(|(_, it)| it.phase == Phase::Departed);
        departed.map(|(pid, _)| *pid).collect()
    }

    /// The slot for what the collector holds of a selected process. It empties when the process
    /// leaves or ends.
    pub fn handle_mut(&mut self, pid: u32) -> Option<&mut Option<H>> {
        let process = self.processes.get_mut(&pid)?;
        (process.phase == Phase::Selected).then_some(&mut process.handle)
    }

    pub fn handle(&self, pid: u32) -> Option<&H> {
        self.processes.get(&pid)?.handle.as_ref()
    }

    pub fn handles(&self) -> impl Iterator<Item = (u32, &H)> {
        let processes = self.processes.iter();
        processes.filter_map(|(pid, process)| Some((*pid, process.handle.as_ref()?)))
    }
}
