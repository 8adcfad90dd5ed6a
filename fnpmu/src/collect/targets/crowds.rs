//! Gives one link to all the processes of a program that many selected processes run, and no other.
//!
//! With a link for each, every hit walks past all of them, and attaching costs the square of their
//! number. One file-wide link costs neither, and a forked child has it from its first call.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use fnpmu_common::FunctionId;

use super::{Shared, Target};
use crate::code::Conditions;
use crate::collect::placement::{File, Placement, Point};
use crate::collect::world::{Due, Event, FileProbes, ObjectSet};
use crate::kernel::sideband::{ProcessEvent, ProcessEventKind};
use crate::kernel::{Program, monotonic_ns};
use crate::plan::{Bindings, conditions_anywhere};
use crate::process::sees_all_processes;

/// This many processes are a crowd.
const CROWD: usize = 8;
/// A process that is not selected may run a crowd's program for this long, as `nginx -t` does,
/// before the others get a link each.
const VISIT_NS: u64 = 100_000_000;

/// Why a program has no file-wide link.
enum Bar {
    /// This process runs it, and is not selected.
    Stranger(u32),
    Unsafe,
}

#[derive(Default)]
pub struct Crowds {
    /// By the program's inode number.
    bars: HashMap<u64, Bar>,
    /// The unselected processes that may run a crowd's program, and when to look at each.
    suspects: BTreeMap<u32, u64>,
    /// Whether any program has had such a link, so that strangers' calls may be in the maps.
    pub has_had_any: bool,
}

impl Crowds {
    /// Forgets what has spoken against each program, which other patterns may not mind.
    pub fn reconsider(&mut self) {
        self.bars.clear();
    }

    pub fn due_ns(&self) -> Option<u64> {
        self.suspects.values().copied().min()
    }
}

/// The part of `set` that can be file-wide in `program`, and measure just what it does now.
fn shareable(set: &ObjectSet, program: &File) -> ObjectSet {
    let is_plain = |it: &Point| {
        it.file == *program
            && it.semaphore.is_none()
            && it.program != Program::Uretprobe
            && (!it.is_hook() || it.program == Program::Fiber)
    };
    let in_program = set.placements.iter().filter(|it| it.object == *program);
    let fits = |it: &&Arc<Placement>| it.points.iter().chain(&it.own_exits).all(is_plain);
    let unfit = in_program.clone().filter(|it| !fits(it));
    let unfit: HashSet<FunctionId> = unfit.map(|it| it.function).collect();
    let mut part = ObjectSet {
        files: vec![program.clone()],
        conditions: set.conditions,
        is_leased: set.is_leased,
        ..ObjectSet::default()
    };
    let placements = in_program.filter(|it| !unfit.contains(&it.function));
    part.set_placements(placements.cloned().collect());
    part
}

impl Target {
    /// Makes the probes in a process's program file-wide if it is one of a crowd. `own` are its own.
    pub(super) fn join_crowd(&mut self, bindings: &Bindings, own: &ObjectSet, shared: &mut Shared) {
        let Some(program) = own.files.first().filter(|it| it.0.is_executable()) else {
            return;
        };
        let is_due = match self.world.is_planned(program) {
            true => self.world.has_outdated_crowd(program),
            false => own.probed.contains_key(program) && self.is_crowd(program),
        };
        if !is_due {
            return;
        }
        // The link will be in a new process before fnpmu has seen that.
        let conditions = Conditions {
            shadow_stack: conditions_anywhere().shadow_stack,
            ..own.conditions
        };
        let part = shareable(&self.plan_process(bindings, conditions, shared), program);
        let whole = match part.placements.is_empty() {
            true => Err("none of its probes can be file-wide".to_owned()),
            false => self.whole_file(program, Arc::new(part), shared),
        };
        let path = program.0.path();
        match whole {
            Ok(whole) => {
                tracing::debug!("processes share their links in {path:?}");
                self.crowds.has_had_any = true;
                self.crowds.bars.remove(&program.inode().number);
                let probes = FileProbes::ForCrowd(whole);
                self.apply(Event::FilePlanned(program.clone(), probes));
            }
            Err(why) => {
                tracing::debug!("no links can be shared in {path:?}, since {why}");
                self.crowds.bars.insert(program.inode().number, Bar::Unsafe);
            }
        }
    }

    /// Whether many selected processes run `program`, and no other.
    fn is_crowd(&mut self, program: &File) -> bool {
        let (members, inode) = (&self.members, program.inode().number);
        let is_barred = match self.crowds.bars.get(&inode) {
            Some(Bar::Stranger(pid)) => members.is_stranger_running(*pid, inode),
            Some(Bar::Unsafe) => true,
            None => false,
        };
        // At the start the others have not been inspected yet.
        let count = || match self.history.is_measuring {
            true => self.world.processes_of(inode).count(),
            false => members.count_running(inode),
        };
        if is_barred || !members.takes_children() || !sees_all_processes() || count() < CROWD {
            return false;
        }
        let stranger = members.stranger_running(inode);
        let bar = stranger.map(|pid| (inode, Bar::Stranger(pid)));
        self.crowds.bars.extend(bar);
        stranger.is_none()
    }

    /// Notes a process that may run a crowd's program after `event`, and is not selected.
    pub(super) fn watch_for_stranger(&mut self, event: &ProcessEvent) {
        let mut programs = self.world.crowds().map(|it| it.inode().number);
        let may_run_one = match event.kind {
            ProcessEventKind::MappedCode { inode, .. } => programs.any(|it| it == inode),
            // A daemon's first process has ended by the time that it is looked at.
            ProcessEventKind::Forked { parent } => {
                self.members.knows(parent) || self.crowds.suspects.contains_key(&parent)
            }
            _ => false,
        };
        drop(programs);
        if may_run_one && !self.members.contains(event.pid) {
            self.suspect(event.pid);
        }
    }

    /// Has an unselected process looked at shortly.
    pub(super) fn suspect(&mut self, pid: u32) {
        if self.world.crowds().next().is_some() {
            let due_ns = monotonic_ns() + VISIT_NS;
            self.crowds.suspects.entry(pid).or_insert(due_ns);
        }
    }

    /// Looks for strangers that no side-band record has told of.
    pub(super) fn suspect_all(&mut self) {
        let inodes = self.world.crowds().map(|it| it.inode().number);
        for pid in Vec::from_iter(inodes.filter_map(|it| self.members.stranger_running(it))) {
            self.suspect(pid);
        }
    }

    /// Has a crowd form again where the stranger has gone that was in its way.
    pub(super) fn regather_crowds(&mut self) {
        let has_gone = |inode: &u64, bar: &mut Bar| matches!(*bar, Bar::Stranger(pid) if !self.members.is_stranger_running(pid, *inode));
        for (inode, _) in Vec::from_iter(self.crowds.bars.extract_if(has_gone)) {
            let member = self.world.processes_of(inode).next();
            member
                .into_iter()
                .for_each(|pid| self.apply(Event::Revisit(pid, Due::default())));
        }
    }

    /// Goes back to a link for each process where a crowd's link has to go.
    pub(super) fn disperse_crowds(&mut self, now_ns: u64, shared: &Shared) -> Result<()> {
        let due = self
            .crowds
            .suspects
            .extract_if(.., |_, at_ns| *at_ns <= now_ns);
        let suspects = Vec::from_iter(due.map(|(pid, _)| pid));
        for program in Vec::from_iter(self.world.crowds().cloned()) {
            let inode = program.inode().number;
            let runs_it = |pid: &&u32| self.members.is_stranger_running(**pid, inode);
            let stranger = suspects.iter().find(runs_it);
            let bars = &mut self.crowds.bars;
            bars.extend(stranger.map(|pid| (inode, Bar::Stranger(*pid))));
            if !bars.contains_key(&inode) {
                continue;
            }
            // The processes' own links go on before the shared one comes off, so no call is lost.
            for event in [Event::CrowdDisperses, Event::FileDropped] {
                self.apply(event(program.clone()));
                self.flush(shared)?;
            }
            tracing::debug!(
                "each process has links of its own in {:?}",
                program.0.path()
            );
        }
        Ok(())
    }
}
