//! Gives a running target other functions or events, and leaves alone what stays.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use fnpmu_common::{EventMask, FunctionId};
use itertools::Itertools;

use super::history::History;
use super::plans::Plans;
use super::{Shared, Target, linger_ns};
use crate::budget::Limits;
use crate::collect::event_layout::EventLayout;
use crate::collect::totals::{FunctionTotals, Groups};
use crate::collect::world::Event;
use crate::collect::{Job, TargetSpec};
use crate::kernel::monotonic_ns;
use crate::plan::Request;

impl Target {
    /// Whether `spec` is this target, and selects the same processes and calls.
    pub fn can_become(&self, spec: &TargetSpec) -> bool {
        (&self.spec.name, &self.spec.selector, self.spec.file_wide)
            == (&spec.name, &spec.selector, spec.file_wide)
            && self.spec.request.inside == spec.request.inside
            && self.spec.request.keys == spec.request.keys
            && (self.spec.off_cpu, self.spec.keeps_waits()) == (spec.off_cpu, spec.keeps_waits())
            && (spec.request.keys.is_empty() || self.spec.keys_depend_on() == spec.keys_depend_on())
    }

    /// Fails if `spec` would be refused for the code that runs now. It touches no probe.
    pub fn check_change(&self, spec: &TargetSpec, job: &Job) -> Result<()> {
        if is_same(&self.spec.request, &spec.request) && job.rivals_of(spec).is_empty() {
            return Ok(());
        }
        let mut history = History::new(&spec.request);
        for set in self.world.object_sets().unique_by(|it| Arc::as_ptr(it)) {
            let objects = set.files.iter().map(|file| Arc::clone(&file.0));
            history.add_plan(&job.check(spec, objects.collect())?);
        }
        history.refusal.map_or(Ok(()), Err)
    }

    pub fn change(&mut self, spec: TargetSpec, job: &Job, shared: &mut Shared) -> Result<()> {
        self.plans.rivals = job.rivals_of(&spec);
        self.world.linger_ns = linger_ns(&spec);
        let old = std::mem::replace(&mut self.spec, spec);
        if self.series.change(&self.spec.export) {
            (self.totals.iter_mut()).for_each(|(_, it)| it.groups = Groups::default());
        }
        if is_same(&old.request, &self.spec.request) {
            // A new budget needs smaller link sets.
            return self.advance().map(drop);
        }
        self.history.change(&old.request, &self.spec.request);
        self.plans = Plans::new(job.rivals_of(&self.spec));
        self.named.forget();
        self.apply(Event::Respecified);
        self.scan(None);
        self.reconcile(shared)?;

        let matched: HashSet<_> = self.history.matches.iter().flatten().collect();
        let is_unmatched = |_, it: &FunctionTotals| !matched.contains(it.selected_as());
        let closed = self.totals.close(monotonic_ns(), is_unmatched);
        self.retire_functions(closed)
    }

    /// Has the budget and the maps forget functions whose totals have been closed.
    pub(super) fn retire_functions(&mut self, closed: Vec<FunctionId>) -> Result<()> {
        let ids: HashSet<_> = closed.iter().copied().collect();
        self.probes.send(move |probes| probes.forget(&closed));
        self.instance.maps.clear_histograms(|id| ids.contains(&id))
    }

    /// Sets the target's own budget, which [`Self::keep_budget`] puts into effect.
    pub fn set_budget(&mut self, budget: Option<f64>) {
        self.spec.budget = budget;
    }

    /// Sets the limits, and returns the tighter. `host` is the target's part of the cap, in CPUs.
    pub fn keep_budget(&mut self, all: &EventLayout, host: Option<f64>) -> Option<f64> {
        let limits = Limits {
            own: self.spec.budget,
            host,
        };
        let prices = all.prices;
        self.probes
            .send(move |probes| probes.set_limits(limits, prices));
        limits.tightest()
    }

    /// Counts the target's own events among `all`. The counters in `running` are enabled.
    pub fn count_events(&mut self, all: &EventLayout, running: EventMask) -> Result<()> {
        let layout = all.narrowed(&self.spec);
        if layout.events != self.layout.events {
            let remapping = layout.remapping_from(&self.layout);
            self.totals.remap(&remapping);
            self.drain.remap(&remapping);
            self.series.remap(&remapping);
            self.instance.maps.clear_histograms(|_| true)?;
        }
        self.layout = layout;
        let maps = &mut self.instance.maps;
        maps.keep_event_histograms(self.spec.event_histograms)?;
        maps.keep_slowest(self.spec.slowest)?;
        maps.limit_events(self.layout.counters(), running)
    }
}

fn is_same(a: &Request, b: &Request) -> bool {
    a.queries().eq(b.queries())
        && (a.exit, a.inlined, a.max_functions) == (b.exit, b.inlined, b.max_functions)
}
