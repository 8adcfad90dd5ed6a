//! Keeps a target's probes in step with its processes: tells its [`World`] what has happened, does
//! the tasks that this makes due, and passes on to the executor which probes should exist.
//!
//! [`World`]: crate::collect::world::World

use std::ops::Range;

use anyhow::Result;

use super::inspect::Followed;
use super::lateness::Inspection;
use super::{Shared, Target};
use crate::binary::Inode;
use crate::collect::drain::ThreadId;
use crate::collect::links::{Outcome, Scope};
use crate::collect::world::{self, Cause, Event, Mapped, Task};
use crate::kernel::sideband::{ProcessEvent, ProcessEventKind};
use crate::kernel::{is_followed, monotonic_ns, thread_cpu_ns};
use crate::model::{SkipKind, Skipped, SkippedCode};
use crate::process::{Change, Process, Selector};

/// A move between cgroups sends no side-band event, so processes are scanned for it. The pause
/// between scans holds their cost to a thousandth of a CPU, within these bounds.
const CGROUP_PAUSE_NS: [u64; 2] = [250_000_000, 10_000_000_000];
/// Under other selectors a scan only backs the side-band events up, and may cost a tenth of that.
const BACKUP_PAUSE_NS: [u64; 2] = [9_000_000_000, 120_000_000_000];

impl Target {
    pub(super) fn apply(&mut self, event: Event) {
        let now_ns = monotonic_ns();
        if let Event::Deselected(pid) | Event::Ended(pid) = event {
            self.note_departure(pid, now_ns);
            self.has_lost_process = true;
        }
        match event {
            Event::Deselected(pid) => self.suspect(pid),
            Event::Respecified => self.crowds.reconsider(),
            _ => {}
        }
        self.world.apply(event, now_ns);
    }

    /// Selects the processes that the user has given by PID.
    pub(super) fn select_given(&mut self) {
        for pid in Vec::from_iter(self.members.pids()) {
            self.follow(pid, Some(Change::Inspect), None, Cause::Other);
        }
    }

    pub fn handle(&mut self, events: &[ProcessEvent]) {
        use ProcessEventKind::{Forked, MappedAnonymousCode, MappedCode, Named, ThreadEnded};
        for event in events {
            let &ProcessEvent { pid, time_ns, .. } = event;
            self.follow_names(event);
            let cause = match &event.kind {
                ProcessEventKind::ThreadNamed { .. } => continue,
                &ThreadEnded { tid } => {
                    self.apply(Event::ThreadEnded { pid, tid });
                    continue;
                }
                MappedAnonymousCode { range } => {
                    self.apply(Event::AnonymousCode(pid, range.clone()));
                    continue;
                }
                MappedCode { inode, path, .. } => Cause::Mapped(Mapped {
                    inode: *inode,
                    path: path.clone(),
                    time_ns,
                }),
                Forked { .. } => Cause::Forked,
                _ => Cause::Other,
            };
            let is_exec = matches!(event.kind, Named { exec: true, .. });
            if is_exec {
                // An upgrade shows in the exec of a file that is new at its path.
                self.named.is_due = true;
            }
            let has_begun = is_exec || matches!(cause, Cause::Forked);
            let change = self.members.handle(event);
            self.watch_for_stranger(event);
            self.watch_for_heir(event);
            if change == Some(Change::Leave) {
                self.apply(Event::Deselected(pid));
            }
            if has_begun {
                self.apply(Event::Began(pid));
                self.with_followed(pid, |_, followed| followed.begin());
            }
            let joined = change.filter(|change| *change == Change::Inspect);
            self.follow(pid, joined, Some(time_ns), cause);
        }
    }

    fn follow_names(&mut self, event: &ProcessEvent) {
        let &ProcessEvent { pid, time_ns, .. } = event;
        if !(self.members.contains(pid) || self.members.covers(pid, time_ns)) {
            return;
        }
        let (renames, thread) = (&mut self.drain.renames, |tid| ThreadId { pid, tid });
        match &event.kind {
            ProcessEventKind::Named { name, .. } => renames.named(thread(pid), time_ns, name),
            ProcessEventKind::ThreadNamed { tid, name } => {
                renames.named(thread(*tid), time_ns, name)
            }
            ProcessEventKind::ThreadEnded { tid } => renames.ended(thread(*tid), time_ns),
            _ => {}
        }
    }

    fn follow(&mut self, pid: u32, change: Option<Change>, since_ns: Option<u64>, cause: Cause) {
        match change {
            Some(Change::Inspect) => self.apply(Event::Selected {
                pid,
                since_ns,
                cause,
            }),
            Some(Change::Leave) => self.apply(Event::Deselected(pid)),
            None => {}
        }
    }

    /// Looks at every process if that is due. Without `since_ns`, the time of the last scan, it is.
    pub fn scan(&mut self, since_ns: Option<u64>) {
        self.named.is_due = true;
        if since_ns.is_none() || monotonic_ns() >= self.next_look_ns {
            self.look_for_processes(since_ns.map(|_| self.looked_ns));
        }
        self.apply(Event::Tidy);
        for pid in self.world.departed() {
            if Process::open(pid).is_err() {
                self.apply(Event::Ended(pid));
            }
        }
    }

    fn look_for_processes(&mut self, since_ns: Option<u64>) {
        let (now_ns, before_ns) = (monotonic_ns(), thread_cpu_ns());
        for (pid, change) in self.members.scan(now_ns) {
            self.follow(pid, Some(change), since_ns, Cause::Other);
        }
        let (pause_per_cost, [least, most]) = match self.follows_cgroup() {
            true => (1000, CGROUP_PAUSE_NS),
            false => (10_000, BACKUP_PAUSE_NS),
        };
        let pause_ns = ((thread_cpu_ns() - before_ns) * pause_per_cost).clamp(least, most);
        (self.looked_ns, self.next_look_ns) = (now_ns, now_ns + pause_ns);
    }

    pub fn handle_lost_events(&mut self, since_ns: u64) {
        self.apply(Event::Lost(since_ns));
        self.drain.renames.lose_records();
        self.next_look_ns = 0;
        self.suspect_all();
        if self.history.has_own_probes || self.spec.fires_in_other_processes() {
            let delay_ns = monotonic_ns().saturating_sub(since_ns);
            self.history.was_late(delay_ns);
        }
    }

    pub fn process_ended(&mut self, pid: u32) {
        self.members.leave(pid, monotonic_ns());
        self.apply(Event::Ended(pid));
    }

    pub fn end_rewrite(&mut self, inode: Inode) {
        self.apply(Event::RewriteEnded(inode));
        self.named.forget();
        self.plans.forget(inode);
    }

    /// Takes all probes off, or with `false` puts them back.
    pub fn suspend(&mut self, is_suspended: bool) {
        self.apply(Event::Suspended(is_suspended));
    }

    /// Lowers the coverage of every function by a time in which fnpmu had no probes.
    pub fn add_pause(&mut self, pause: Range<u64>) {
        for id in Vec::from_iter(self.totals.iter_mut().map(|(id, _)| id)) {
            self.totals.add_gap(id, pause.clone());
        }
    }

    /// When [`Self::reconcile`] has work, unless an event brings some sooner.
    pub fn due_ns(&self) -> Option<u64> {
        let look_ns = self.follows_cgroup().then_some(self.next_look_ns);
        let others = [self.world.due_ns(), self.crowds.due_ns(), self.heirs.due_ns];
        others.into_iter().chain([look_ns]).flatten().min()
    }

    fn follows_cgroup(&self) -> bool {
        matches!(self.spec.selector, Selector::Cgroup(_))
    }

    /// Attaches the probes of a process that has run none of its code since its fork or exec.
    pub fn probe_held(&mut self, pid: u32, shared: &mut Shared) -> Result<()> {
        if self.members.contains(pid) {
            self.follow(pid, Some(Change::Inspect), None, Cause::Other);
        }
        self.reconcile_holding(Some(pid), shared)?;
        self.with_followed(pid, |_, followed| followed.was_held = true);
        Ok(())
    }

    /// Does all that is due. It fails only if the executor has crashed.
    pub fn reconcile(&mut self, shared: &mut Shared) -> Result<()> {
        self.reconcile_holding(None, shared)
    }

    fn reconcile_holding(&mut self, held: Option<u32>, shared: &mut Shared) -> Result<()> {
        let now_ns = monotonic_ns();
        if self.follows_cgroup() && now_ns >= self.next_look_ns {
            self.look_for_processes(Some(self.looked_ns));
        }
        self.tell_budget_of_processes();
        self.probe_named_files(shared)?;
        self.regather_crowds();
        let (mut inspections, mut unverified) = (Vec::new(), Vec::new());
        while let Some(task) = self.world.next_task(now_ns) {
            match task {
                Task::PlanFile(file) => drop(self.probe_file(&file, shared)?),
                Task::Inspect {
                    pid,
                    due,
                    recent,
                    is_selected,
                } => {
                    let is_unseen = self.world.handle(pid).is_none();
                    let found = match is_selected {
                        true => self.inspect(pid, due, shared)?,
                        false => None,
                    };
                    if found
                        .as_ref()
                        .is_some_and(|it| it.has_new_probes || is_unseen)
                    {
                        unverified.push(pid);
                    }
                    let will_be_held = |it: &Followed| !it.was_held && is_followed(pid);
                    if held != Some(pid) && !self.world.handle(pid).is_some_and(will_be_held) {
                        inspections.extend(Inspection::of(due, recent, found));
                    }
                }
            }
        }
        self.flush(shared)?;
        self.disperse_crowds(now_ns, shared)?;
        self.free_heirs(now_ns)?;
        self.tell_budget_of_processes();
        // Running processes have got their probes before any time goes to those that have gone.
        for inspection in inspections {
            self.judge_lateness(inspection, shared)?;
        }
        for pid in unverified {
            self.verify_process(pid, shared)?;
        }
        Ok(())
    }

    fn tell_budget_of_processes(&mut self) {
        let pids = || self.members.pids();
        let has_lost_any = std::mem::take(&mut self.has_lost_process);
        if has_lost_any || !pids().eq(self.budgeted_pids.iter().copied()) {
            let before = std::mem::replace(&mut self.budgeted_pids, pids().collect());
            let maps = &self.instance.maps;
            maps.change_processes(&before, &self.budgeted_pids);
            let pids = pids().collect();
            self.probes
                .send(move |it| it.follow_processes(pids, has_lost_any));
        }
    }

    /// Tells the executor what has changed, and waits until that is done. Returns whether any probe
    /// is new.
    pub fn flush(&mut self, shared: &Shared) -> Result<bool> {
        for inode in shared.rewrites.in_progress() {
            self.apply(Event::RewriteBegan(inode));
        }
        let changes = self.world.take_changes();
        if changes.is_empty() {
            return Ok(false);
        }
        self.flushed_ns = monotonic_ns();
        for change in changes {
            self.probes.send(|probes| match change {
                world::Change::Ended(pid) => probes.end_process(pid),
                world::Change::Want(scope, wanted) => probes.want(scope, wanted),
            });
        }
        self.advance()
    }

    /// Goes on with the batches that have had to wait for links to close.
    pub fn advance_delayed(&mut self) -> Result<()> {
        if self.advance()? {
            self.history.was_late(monotonic_ns() - self.flushed_ns);
        }
        Ok(())
    }

    /// Has the executor work off this target's batches. Returns whether any probe is new.
    pub(super) fn advance(&mut self) -> Result<bool> {
        let mut is_new = false;
        while let Some((scope, outcome)) = self.probes.call(|probes| probes.advance())? {
            is_new |= outcome.is_renewed || !outcome.added.is_empty();
            self.note(scope, outcome);
        }
        Ok(is_new)
    }

    /// Records what was attached and what was refused.
    fn note(&mut self, scope: Scope, outcome: Outcome) {
        let now_ns = monotonic_ns();
        for id in outcome.added.iter().flat_map(|added| added.ids()) {
            if let Some(entry) = self.totals.get_mut(id) {
                entry.attached_ns.get_or_insert(now_ns);
            }
        }
        if let (Scope::File(file), false) = (scope, outcome.added.is_empty()) {
            self.apply(Event::FileAttached(file));
        }
        for (placement, error) in outcome.refused {
            let Some(entry) = self.totals.get_mut(placement.function) else {
                continue;
            };
            self.history.skip(Skipped {
                function: SkippedCode::Named(entry.name.function.clone()),
                object: placement.object.0.path().to_string_lossy().into_owned(),
                kind: SkipKind::KernelRefused,
                reason: format!("the kernel refused its probes: {error:#}"),
            });
        }
    }
}
