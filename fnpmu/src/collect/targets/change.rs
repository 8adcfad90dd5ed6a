//! Gives a running target other functions or events, and leaves alone what stays.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use anyhow::Result;
use fnpmu_common::{CPU, EventMask};

use super::Target;
use super::history::History;
use crate::collect::budget::Limits;
use crate::collect::event_layout::EventLayout;
use crate::collect::placement::File;
use crate::collect::totals::FunctionTotals;
use crate::collect::{Job, TargetSpec};
use crate::kernel::{ProbeScope, monotonic_ns};
use crate::plan::{Request, conditions_anywhere};
use crate::process::Objects;

impl Target {
    /// Whether `spec` is this target, and selects the same processes and calls.
    pub fn can_become(&self, spec: &TargetSpec) -> bool {
        (&self.spec.name, &self.spec.selector, self.spec.file_wide)
            == (&spec.name, &spec.selector, spec.file_wide)
            && self.spec.request.inside == spec.request.inside
    }

    /// Fails if `spec` would be refused for the code that runs now. It touches no probe.
    pub fn check_change(&self, spec: &TargetSpec, job: &Job) -> Result<()> {
        if is_same(&self.spec.request, &spec.request) && job.rivals_of(spec).is_empty() {
            return Ok(());
        }
        let files = self.files.values().map(|file| Arc::clone(&file.object_set));
        let mut history = History::new(&spec.request);
        let cached = self.object_sets.values().filter_map(Weak::upgrade);
        for set in cached.chain(files) {
            history.add_plan(&job.check(spec, set.objects.clone())?);
        }
        history.refusal.map_or(Ok(()), Err)
    }

    pub fn change(&mut self, spec: TargetSpec, job: &Job, objects: &mut Objects) -> Result<()> {
        self.rivals = job.rivals_of(&spec);
        let old = std::mem::replace(&mut self.spec, spec);
        self.series.change(&self.spec.export);
        if is_same(&old.request, &self.spec.request) {
            return Ok(());
        }
        self.history.change(&old.request, &self.spec.request);
        self.object_sets.clear();
        self.named_stamps.clear();
        let conditions = conditions_anywhere();
        for file in self.files.keys().cloned().collect::<Vec<File>>() {
            let Some(mut probes) = self.files.remove(&file) else {
                continue;
            };
            probes.object_set =
                self.plan_objects(std::slice::from_ref(&file.0), conditions, None)?;
            let wanted = &probes.object_set.placements;
            let attachment = &mut probes.attachment;
            let outcome = attachment.sync(&mut self.probes, ProbeScope::AllProcesses, wanted);
            self.note(outcome);
            probes.named = false;
            self.files.insert(file, probes);
        }
        self.pending
            .extend(self.members.pids().map(|pid| (pid, None)));
        self.scan(objects, None)?;
        self.catch_up(objects)?;

        let matched: HashSet<_> = self.history.matches.iter().flatten().collect();
        let is_unmatched = |_, it: &FunctionTotals| !matched.contains(it.selected_as());
        let closed = self.totals.close(monotonic_ns(), is_unmatched);
        self.probes.forget(&closed);
        let maps = &self.probes.instance.maps;
        maps.clear_histograms(|id| closed.contains(&id))
    }

    /// Sets the limits, and returns the tighter. `host` is the target's part of the cap, in CPUs.
    pub fn keep_budget(&mut self, all: &EventLayout, host: Option<f64>) -> Option<f64> {
        let limits = Limits {
            own: self.spec.budget,
            host,
            costs: all.costs[CPU].unwrap_or_default(),
        };
        self.probes.set_limits(limits);
        limits.tightest()
    }

    /// Counts the target's own events among `all`. The counters in `running` are enabled.
    pub fn count_events(&mut self, all: &EventLayout, running: EventMask) -> Result<()> {
        let layout = all.narrowed(self.spec.events.as_deref());
        if layout.events != self.layout.events {
            let remapping = layout.remapping_from(&self.layout);
            self.totals.remap(&remapping);
            self.drain.remap(&remapping);
            self.series.remap(&remapping);
            self.probes.instance.maps.clear_histograms(|_| true)?;
        }
        self.layout = layout;
        let maps = &mut self.probes.instance.maps;
        maps.keep_event_histograms(self.spec.event_histograms)?;
        maps.keep_slowest(self.spec.slowest)?;
        maps.limit_events(self.layout.counters(), running)
    }
}

fn is_same(a: &Request, b: &Request) -> bool {
    a.queries().eq(b.queries()) && (a.exit, a.max_functions) == (b.exit, b.max_functions)
}
