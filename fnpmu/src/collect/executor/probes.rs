//! One target's links and budget, as the executor's thread works on them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use fnpmu_common::FunctionId;

use super::machine::Attached;
use crate::budget::{BudgetStatus, Governor, Limits, MANY_FUNCTIONS, Machine, Probing};
use crate::collect::links::{Outcome, Scope, Wanted};
use crate::collect::placement::Placement;
use crate::kernel::{Prices, monotonic_ns};

/// How long a survey watches, unless its hits have cost a quarter of that sooner.
const SURVEY_NS: u64 = 10_000_000;

pub struct TargetProbes<'a> {
    pub(super) governor: &'a mut Governor,
    pub(super) due_ns: &'a mut Option<u64>,
    pub(super) attached: Attached<'a>,
}

impl TargetProbes<'_> {
    pub fn want(&mut self, scope: Scope, wanted: Wanted) {
        for placement in &wanted.placements {
            let id = placement.function;
            // This id was retired and is being reused. Detaching is asynchronous, so frames may
            // have opened since it was retired.
            if !self.governor.knows(id) && self.attached.shared_state().is_stale(id, 0) {
                self.attached.discard_open_calls(id);
            }
            let has_own_exits = !placement.own_exits.is_empty();
            self.governor
                .watch(id, placement.kind(), has_own_exits, &mut self.attached);
        }
        let has_many = wanted.placements.len() > MANY_FUNCTIONS;
        self.attached.links.want(scope.clone(), wanted);
        let state = &mut *self.attached.state;
        let is_due = has_many && state.is_budgeted && !state.has_started;
        if is_due
            && !self.governor.has_windowed_functions()
            && !std::mem::replace(&mut state.has_surveyed, true)
        {
            self.survey(&scope);
        }
    }

    /// Finds the hottest functions before any has a probe that stays.
    fn survey(&mut self, scope: &Scope) {
        let shared = Arc::clone(&self.attached.attacher.tools.shared_state);
        let (paid_ns, mut began_ns) = (shared.metered_ns(), 0);
        let watch = || {
            began_ns = monotonic_ns();
            while monotonic_ns() < began_ns + SURVEY_NS
                && shared.metered_ns() < paid_ns + SURVEY_NS / 4
            {
                std::thread::sleep(Duration::from_millis(1));
            }
        };
        let attached = &mut self.attached;
        let first_ns = monotonic_ns();
        let survey =
            |it: &Probing| attached.with_host(|links, host| links.survey(scope, it, host, watch));
        if self.governor.with_probing(survey) {
            // The probes have gone on one after the other.
            let elapsed_ns = monotonic_ns() - first_ns.midpoint(began_ns);
            self.governor.take_survey(elapsed_ns, &mut self.attached);
        }
    }

    /// Tells the budget whose CPU time is the target's, and whether any process has left.
    pub fn follow_processes(&mut self, pids: Vec<u32>, has_lost_any: bool) {
        self.attached.state.clocks.follow(pids, has_lost_any);
    }

    pub fn end_process(&mut self, pid: u32) {
        let attached = &mut self.attached;
        attached.with_host(|links, host| links.end_process(pid, host));
    }

    /// Does one batch of attaching and detaching, or returns `None` if none is due.
    pub fn advance(&mut self) -> Option<(Scope, Outcome)> {
        let advance = |attached: &mut Attached| {
            let governor = &*self.governor;
            governor.with_probing(|it| attached.with_host(|links, host| links.advance(it, host)))
        };
        let done = self.attached.charged(advance);
        if done.is_none() {
            self.update_prices();
        }
        done
    }

    fn update_prices(&self) {
        self.governor
            .with_probing(|it| self.attached.update_prices(it.window));
    }

    /// Charges all further attaching to the budget.
    pub fn mark_started(&mut self) {
        self.attached.state.has_started = true;
    }

    /// See [`Links::steady`].
    pub fn steady(&self, scopes: &[Scope]) -> impl Iterator<Item = &Arc<Placement>> {
        self.attached.links.steady(scopes)
    }

    pub fn has_windowed_functions(&self) -> bool {
        self.governor.has_windowed_functions()
    }

    /// See [`Links::place_again`].
    pub fn place_again(&mut self, pid: u32, scopes: &[Scope], functions: &HashSet<FunctionId>) {
        self.attached.links.place_again(pid, scopes, functions);
    }

    /// See [`Links::renew`].
    pub fn renew(&mut self, pid: u32) {
        self.attached.links.renew(pid);
    }

    pub(super) fn keep_budget(&mut self) {
        *self.due_ns = self.attached.charged(|it| self.governor.step(it));
    }

    pub fn set_limits(&mut self, limits: Limits, prices: Prices) {
        let is_budgeted = limits.tightest().is_some();
        (self.attached.state.is_budgeted, self.attached.state.prices) = (is_budgeted, prices);
        self.attached.links.set_budgeted(is_budgeted);
        self.attached.shared_state().set_budgeted(is_budgeted);
        self.update_prices();
        self.governor.set_limits(limits, &mut self.attached);
        *self.due_ns = Some(0);
    }

    /// Retires these ids, and discards their open calls.
    pub fn forget(&mut self, functions: &[FunctionId]) {
        for id in functions {
            self.governor.forget(*id, &mut self.attached);
            self.attached.shared_state().reset(*id);
        }
    }

    /// Discards the open calls of functions whose exits the programs have been skipping.
    pub fn discard_open_calls(&self, functions: &[FunctionId]) {
        for id in functions {
            self.attached.shared_state().discard_open_calls(*id);
        }
    }

    /// Charges the budget for a cost to the target that does not come from its probes.
    pub fn charge(&mut self, cost_ns: u64) {
        self.governor.charge(cost_ns);
    }

    /// A guard sits on whatever instruction is safe, and most of those are single-stepped.
    pub fn charge_guard_hits(&mut self, count: u64) {
        self.charge(count * self.attached.state.prices.hit.stepped);
    }

    pub fn conclude_estimates(&mut self) {
        self.governor.conclude();
    }

    pub fn budget_status(&mut self) -> BudgetStatus {
        let mut status = self.governor.status(&mut self.attached);
        status.paid_ns += self.attached.shared_state().paid_ns();
        status
    }

    pub(super) fn stop(&mut self) {
        self.attached.links.want_nothing();
    }
}
