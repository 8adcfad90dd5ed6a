//! Gives a running target other functions or events, and leaves alone what stays.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use anyhow::Result;
use fnpmu_common::CPU;

use super::Target;
use super::record::Record;
use crate::code::Conditions;
use crate::collect::TargetSpec;
use crate::collect::budget::Limits;
use crate::collect::legend::Legend;
use crate::collect::placement::File;
use crate::kernel::{Reach, monotonic_ns};
use crate::plan::{Plan, Request};
use crate::process::Objects;

impl Target {
    /// Whether `spec` is this target, and selects the same processes and calls.
    pub fn can_become(&self, spec: &TargetSpec) -> bool {
        (&self.spec.name, &self.spec.selector, self.spec.file_wide)
            == (&spec.name, &spec.selector, spec.file_wide)
            && self.spec.request.inside == spec.request.inside
    }

    /// Fails if `spec` would be refused for the code that runs now. It touches no probe.
    pub fn check_change(&self, spec: &TargetSpec) -> Result<()> {
        if is_same(&self.spec.request, &spec.request) {
            return Ok(());
        }
        let files = self.files.values().map(|file| Arc::clone(&file.layout));
        let mut record = Record::new(&spec.request);
        for layout in self.layouts.values().filter_map(Weak::upgrade).chain(files) {
            let (objects, conditions) = (layout.objects.clone(), Conditions::default());
            record.add_plan(&Plan::new(
                &spec.request,
                objects,
                |_| true,
                conditions,
                None,
            )?);
        }
        record.refusal.map_or(Ok(()), Err)
    }

    pub fn change(&mut self, spec: TargetSpec, objects: &mut Objects) -> Result<()> {
        let old = std::mem::replace(&mut self.spec, spec);
        self.series.change(&self.spec.export);
        if is_same(&old.request, &self.spec.request) {
            return Ok(());
        }
        self.record.change(&old.request, &self.spec.request);
        self.layouts.clear();
        self.named_stamps.clear();
        let conditions = Conditions {
            file_wide: true,
            ..Conditions::default()
        };
        for file in self.files.keys().cloned().collect::<Vec<File>>() {
            let Some(mut probes) = self.files.remove(&file) else {
                continue;
            };
            probes.layout = self.lay_out(std::slice::from_ref(&file.0), conditions, None)?;
            let wanted = &probes.layout.placements;
            let outcome = (probes.attachment).sync(&mut self.rigger, Reach::Everyone, wanted);
            self.note(outcome);
            probes.named = false;
            self.files.insert(file, probes);
        }
        self.pending
            .extend(self.members.pids().map(|pid| (pid, None)));
        self.scan(objects, None)?;
        self.catch_up(objects)?;

        let matched: HashSet<_> = self.record.matches.iter().flatten().collect();
        let closed = (self.ledger).close(monotonic_ns(), |_, account| {
            !matched.contains(account.selected_as())
        });
        self.rigger.forget(&closed);
        self.rigger
            .instance
            .maps
            .clear_histograms(|function| closed.contains(&function))
    }

    /// `host` is its part of the host's cap, in CPUs. Returns the tighter of that and its own.
    pub fn keep_budget(&mut self, all: &Legend, host: Option<f64>) -> Option<f64> {
        let limits = Limits {
            own: self.spec.budget,
            host,
            prices: all.prices[CPU].unwrap_or_default(),
        };
        self.rigger.set_limits(limits);
        limits.tightest()
    }

    /// Counts its share of the events in `all`, of which the counters in `running` are on.
    pub fn count_events(&mut self, all: &Legend, running: u8) -> Result<()> {
        let legend = all.narrowed(self.spec.events.as_deref());
        if legend.events != self.legend.events {
            let moves = legend.moves_from(&self.legend);
            self.ledger.move_lanes(&moves);
            self.drain.move_lanes(&moves);
            self.series.move_lanes(&moves);
            self.rigger.instance.maps.clear_histograms(|_| true)?;
        }
        self.legend = legend;
        let maps = &mut self.rigger.instance.maps;
        maps.keep_event_histograms(self.spec.event_histograms)?;
        maps.keep_slowest(self.spec.slowest)?;
        maps.limit_events(self.legend.counters(), running)
    }
}

fn is_same(a: &Request, b: &Request) -> bool {
    a.queries().eq(b.queries()) && (a.exit, a.max_functions) == (b.exit, b.max_functions)
}
