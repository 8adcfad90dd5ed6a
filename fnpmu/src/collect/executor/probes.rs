//! One target's links and budget, as the executor's thread works on them.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use fnpmu_common::FunctionId;

use crate::collect::budget::{BudgetStatus, BudgetedProbes, Governor, Limits};
use crate::collect::links::{Host, Inodes, Kernel, LinkRequest, Links, Outcome, Scope, Wanted};
use crate::collect::placement::{File, Placement};
use crate::kernel::{
    AttachPoint, Guards, Link, ProbeScope, Prober, SharedState, Urgency, monotonic_ns,
    thread_cpu_ns,
};

/// What attaches one target's probes.
pub(super) struct Tools {
    pub prober: Prober,
    pub guards: Guards,
    pub shared_state: Arc<SharedState>,
}

/// The real [`Kernel`].
pub(super) struct Attacher<'a> {
    pub tools: &'a Tools,
    pub close: &'a mut dyn FnMut(File, Link, Urgency),
    /// How many handles are waiting to be closed, in all targets.
    pub backlog: usize,
}

impl Kernel for Attacher<'_> {
    type Link = Link;

    fn attach(&mut self, request: &LinkRequest, scope: ProbeScope, tag: u64) -> Result<Link> {
        let Tools { prober, guards, .. } = self.tools;
        match request {
            LinkRequest::Guard(guard) => guards.attach(guard, scope),
            LinkRequest::Points {
                program,
                file,
                points,
            } => {
                let points = points.iter().map(|point| AttachPoint {
                    offset: point.offset,
                    semaphore: point.kernel_semaphore(),
                    probe: point.probe.tagged(tag),
                    epilogue: point.epilogue,
                });
                prober.attach(*program, file.0.file(), &Vec::from_iter(points), scope)
            }
        }
    }

    fn close(&mut self, file: File, link: Link, urgency: Urgency) -> usize {
        let slow = link.perf_events();
        self.backlog += slow;
        (self.close)(file, link, urgency);
        slow
    }

    fn forget_open_calls(&mut self, function: FunctionId) {
        let shared_state = &self.tools.shared_state;
        shared_state.measure_from(function, monotonic_ns());
    }

    fn uses_perf_events(&self, scope: ProbeScope) -> bool {
        let prober = &self.tools.prober;
        !prober.has_uprobe_multi() || prober.ties_to_thread(scope)
    }
}

/// The CPU time that a target's budget is charged for fnpmu's own work.
#[derive(Default)]
pub(super) struct Work {
    ns: u64,
    /// Whether the first probes are attached. Attaching those is not charged.
    has_started: bool,
}

impl Work {
    pub fn add(&mut self, cpu_ns: u64) {
        self.ns += cpu_ns;
    }
}

/// A target's links, with the means to change them.
struct Attached<'a> {
    links: &'a mut Links<Link>,
    attacher: Attacher<'a>,
    inodes: &'a mut Inodes,
    work: &'a mut Work,
    /// What [`Self::clock_ns`] read when the work that is being charged began.
    began_ns: Option<u64>,
}

impl<'a> Attached<'a> {
    fn with_host<T>(&mut self, act: impl FnOnce(&mut Links<Link>, &mut Host<Attacher>) -> T) -> T {
        let (kernel, inodes) = (&mut self.attacher, &mut *self.inodes);
        act(self.links, &mut Host { kernel, inodes })
    }

    /// The thread's CPU time, without what the verifier has taken to load programs.
    fn clock_ns(&self) -> u64 {
        thread_cpu_ns().wrapping_sub(self.attacher.tools.prober.loading_ns())
    }

    fn charged<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.began_ns = Some(self.clock_ns());
        let result = work(self);
        (self.work.ns, self.began_ns) = (self.work_ns(), None);
        result
    }
}

impl BudgetedProbes for Attached<'_> {
    fn set_budgeted(&mut self, is_budgeted: bool) {
        self.links.set_budgeted(is_budgeted);
    }

    fn regroup(&mut self, is_hot: &dyn Fn(FunctionId) -> bool) -> (usize, Vec<FunctionId>) {
        let outcome = self.with_host(|links, host| links.regroup(is_hot, host));
        let refused = outcome.refused.iter().map(|(it, _)| it.function);
        (outcome.slow_detaches, refused.collect())
    }

    fn open_window(&mut self, function: FunctionId, enclosing: &[FunctionId]) -> Result<()> {
        let mut outcome = self.with_host(|it, host| it.open_window(function, enclosing, host));
        let refusal = outcome.refused.pop();
        refusal.map_or(Ok(()), |(_, error)| Err(error))
    }

    fn close_window(&mut self, function: FunctionId) -> usize {
        let outcome = self.with_host(|links, host| links.close_window(function, host));
        outcome.slow_detaches
    }

    fn is_congested(&self) -> bool {
        !self.attacher.tools.prober.has_uprobe_multi() && self.attacher.backlog > 0
    }

    fn pids(&self) -> Vec<u32> {
        self.links.pids().collect()
    }

    fn work_ns(&self) -> u64 {
        let under_way = self.began_ns.map(|it| self.clock_ns().wrapping_sub(it));
        self.work.ns + under_way.unwrap_or(0)
    }
}

pub struct TargetProbes<'a> {
    governor: &'a mut Governor,
    due_ns: &'a mut Option<u64>,
    attached: Attached<'a>,
}

impl<'a> TargetProbes<'a> {
    pub(super) fn new(
        governor: &'a mut Governor,
        due_ns: &'a mut Option<u64>,
        links: &'a mut Links<Link>,
        attacher: Attacher<'a>,
        inodes: &'a mut Inodes,
        work: &'a mut Work,
    ) -> Self {
        let attached = Attached {
            links,
            attacher,
            inodes,
            work,
            began_ns: None,
        };
        Self {
            governor,
            due_ns,
            attached,
        }
    }

    pub fn want(&mut self, scope: Scope, wanted: Wanted) {
        self.governor.watch(&wanted.placements);
        self.attached.links.want(scope, wanted);
    }

    pub fn end_process(&mut self, pid: u32) {
        let attached = &mut self.attached;
        attached.with_host(|links, host| links.end_process(pid, host));
    }

    /// Does one batch of attaching and detaching, or returns `None` if none is due.
    pub fn advance(&mut self) -> Option<(Scope, Outcome)> {
        let is_hot = |function| self.governor.is_hot(function);
        let advance = |it: &mut Attached| it.with_host(|links, host| links.advance(&is_hot, host));
        match self.attached.work.has_started {
            true => self.attached.charged(advance),
            false => advance(&mut self.attached),
        }
    }

    /// Charges all further attaching to the budget.
    pub fn mark_started(&mut self) {
        self.attached.work.has_started = true;
    }

    /// See [`Links::steady`].
    pub fn steady(&self, scopes: &[Scope]) -> impl Iterator<Item = &Arc<Placement>> {
        self.attached.links.steady(scopes)
    }

    pub fn has_hot(&self) -> bool {
        self.governor.has_hot()
    }

    /// See [`Links::place_again`].
    pub fn place_again(&mut self, pid: u32, scopes: &[Scope], functions: &HashSet<FunctionId>) {
        self.attached.links.place_again(pid, scopes, functions);
    }

    pub(super) fn keep_budget(&mut self) {
        *self.due_ns = self.attached.charged(|it| self.governor.step(it));
    }

    pub fn set_limits(&mut self, limits: Limits) {
        self.governor.set_limits(limits, &mut self.attached);
        *self.due_ns = Some(0);
    }

    /// Retires these ids, and discards their open calls.
    pub fn forget(&mut self, functions: &[FunctionId]) {
        for id in functions {
            self.governor.forget(*id, &mut self.attached);
        }
    }

    /// Discards the open calls of functions whose exits the programs have been skipping.
    pub fn discard_open_calls(&self, functions: &[FunctionId]) {
        for id in functions {
            self.governor.discard_open_calls(*id);
        }
    }

    /// Charges the budget for a cost to the target that does not come from its probes.
    pub fn charge(&mut self, cost_ns: u64) {
        self.governor.charge(cost_ns);
    }

    pub fn budget_status(&mut self) -> BudgetStatus {
        self.governor.budget_status()
    }

    pub(super) fn stop(&mut self) {
        self.attached.links.want_nothing();
    }
}
