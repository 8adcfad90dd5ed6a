//! The loop of the executor's thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::machine::{Attached, Attacher, State, Tools};
use super::probes::TargetProbes;
use super::{Mailbox, Message, TargetId, Waker};
use crate::budget::Governor;
use crate::collect::links::{Inodes, Links};
use crate::collect::placement::File;
use crate::kernel::{Alarm, Guards, Instance, Link, LinkCloser, Urgency, monotonic_ns};

/// The thread runs above ordinary work, so that a busy target cannot starve its budget.
const NICENESS: i32 = -15;

pub(super) struct Target {
    links: Links<Link>,
    governor: Governor,
    tools: Tools,
    state: State,
    alarm: Alarm,
    /// When the budget is next due, unless its alarm rings first.
    due_ns: Option<u64>,
    /// How many of its links are being closed.
    closing: usize,
    /// Whether the target has been removed, and is here only until its links are closed.
    is_retired: bool,
}

impl Target {
    pub fn new(instance: &mut Instance, guards: Guards) -> Result<Self> {
        let alarm = instance.maps.alarm.take();
        let shared_state = Arc::clone(&instance.maps.shared_state);
        Ok(Self {
            links: Links::default(),
            governor: Governor::new(monotonic_ns(), fastrand::u64(..)),
            tools: Tools {
                prober: instance.prober.clone(),
                guards,
                shared_state,
            },
            state: State::default(),
            alarm: alarm.context("these programs have a budget already")?,
            due_ns: None,
            closing: 0,
            is_retired: false,
        })
    }
}

pub(super) struct Worker {
    targets: BTreeMap<TargetId, Target>,
    pub inodes: Inodes,
    pub closer: LinkCloser,
    mailbox: Mailbox,
    progress: Waker,
    /// Whether the collector wants to hear of the next link that has closed.
    pub is_awaited: bool,
    is_ending: bool,
}

impl Worker {
    pub fn new(mailbox: Mailbox, progress: Waker) -> Self {
        Self {
            targets: BTreeMap::new(),
            inodes: Inodes::default(),
            closer: LinkCloser::default(),
            mailbox,
            progress,
            is_awaited: false,
            is_ending: false,
        }
    }

    pub fn run(mut self, inbox: &Receiver<Message>) {
        // Without `CAP_SYS_NICE` the thread keeps its priority, and overshoots are repaid later.
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        let mut has_mail = false;
        while !(self.is_ending && self.targets.is_empty()) {
            self.keep_budgets(has_mail);
            if !has_mail {
                self.mailbox.waker.clear();
            }
            has_mail = inbox.try_recv().map(|work| work(&mut self)).is_ok();
        }
    }

    /// Sleeps until there is mail or a budget is due, and runs the budgets that are.
    fn keep_budgets(&mut self, has_mail: bool) {
        let due_ns = self.targets.values().filter_map(|it| it.due_ns).min();
        let due_ns = if has_mail { Some(0) } else { due_ns };
        let wait = due_ns.map(|due_ns| Duration::from_nanos(due_ns.saturating_sub(monotonic_ns())));
        let alarms = self.targets.values();
        let mut fds: Vec<_> = alarms
            .map(|it| PollFd::new(&it.alarm, PollFlags::IN))
            .collect();
        fds.push(PollFd::new(&self.mailbox.waker.0, PollFlags::IN));
        let timeout = wait.and_then(|wait| Timespec::try_from(wait).ok());
        let _ = poll(&mut fds, timeout.as_ref());

        let now_ns = monotonic_ns();
        let is_due = |target: &Target, alarm: &PollFd| {
            !alarm.revents().is_empty() || target.due_ns.is_some_and(|due_ns| due_ns <= now_ns)
        };
        let targets = self.targets.iter().zip(&fds);
        let due = targets.filter(|((_, target), alarm)| is_due(target, alarm));
        for id in Vec::from_iter(due.map(|((id, _), _)| *id)) {
            self.targets
                .get_mut(&id)
                .into_iter()
                .for_each(|it| it.alarm.clear());
            self.with(id, |probes| probes.keep_budget());
        }
    }

    pub fn add(&mut self, id: TargetId, target: Target) {
        self.targets.insert(id, target);
    }

    /// Runs `work` on a target's probes, and charges the target for it.
    pub fn with<T>(
        &mut self,
        id: TargetId,
        work: impl FnOnce(&mut TargetProbes) -> T,
    ) -> Option<T> {
        let others = self
            .targets
            .iter()
            .filter(|(other, it)| **other != id && !it.is_retired);
        let burdens = others.clone().map(|(_, it)| it.governor.hook_burden());
        // All the others could have the hook on at different times.
        let hook_burden = burdens.fold(0.0, f64::max) * others.count() as f64;
        let target = self.targets.get_mut(&id)?;
        let mailbox = &self.mailbox;
        let closer = &mut self.closer;
        let backlog = closer.backlog();
        let mut close = |file: File, link, urgency| {
            let mailbox = mailbox.clone();
            target.closing += 1;
            closer.close_then(link, urgency, move |cpu_ns| {
                mailbox.send(move |worker| worker.closed(id, &file, cpu_ns));
            });
        };
        let attacher = Attacher {
            tools: &target.tools,
            close: &mut close,
            backlog,
            guarding_ns: 0,
        };
        let mut probes = TargetProbes {
            governor: &mut target.governor,
            due_ns: &mut target.due_ns,
            attached: Attached {
                links: &mut target.links,
                attacher,
                inodes: &mut self.inodes,
                state: &mut target.state,
                hook_burden,
                began_ns: None,
            },
        };
        Some(work(&mut probes))
    }

    fn closed(&mut self, id: TargetId, file: &File, cpu_ns: u64) {
        self.inodes.closed(file);
        if let Some(target) = self.targets.get_mut(&id) {
            target.closing -= 1;
            target.state.attach_ns += cpu_ns;
        }
        let mut is_news = std::mem::take(&mut self.is_awaited);
        for target in self.targets.values_mut() {
            is_news |= target.links.wake() && !target.is_retired;
        }
        if is_news {
            self.progress.wake();
        }
        self.wind_up();
    }

    pub fn retire(&mut self, id: TargetId) -> Option<()> {
        self.with(id, |probes| probes.stop());
        self.targets.get_mut(&id)?.is_retired = true;
        self.wind_up();
        Some(())
    }

    /// Goes on taking the probes of all targets off for good. Returns whether they are gone.
    pub fn stop_all(&mut self) -> bool {
        for id in Vec::from_iter(self.targets.keys().copied()) {
            self.with(id, |probes| {
                probes.stop();
                while probes.advance().is_some() {}
            });
        }
        self.inodes.is_empty()
    }

    /// Goes on detaching the targets that have been removed, and drops those that are done.
    fn wind_up(&mut self) {
        let retired = self.targets.iter().filter(|(_, it)| it.is_retired);
        for id in Vec::from_iter(retired.map(|(id, _)| *id)) {
            self.with(id, |probes| while probes.advance().is_some() {});
        }
        let is_done = |it: &Target| it.is_retired && it.links.is_empty() && it.closing == 0;
        for (_, target) in self.targets.extract_if(.., |_, target| is_done(target)) {
            // Its scheduler hooks are links too, and slow to close.
            let remains = Link::Multi(Box::new(target));
            self.closer.close_then(remains, Urgency::InTurn, drop);
        }
    }

    /// Ends the thread once the retired targets are gone. Any other is dropped as it is.
    pub fn end(&mut self) {
        self.is_ending = true;
        self.targets.retain(|_, target| target.is_retired);
    }
}
