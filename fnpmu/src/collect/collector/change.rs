//! Takes a running collector from one job to another.

use anyhow::{Context, Result, bail};

use super::{Collector, all_maps, host_part, measure_costs, open_counters};
use crate::collect::targets::Target;
use crate::collect::{Job, TargetSpec};
use crate::error::Usage;
use crate::kernel::counter::{CounterListener, Counters};
use crate::kernel::{Instance, Link, Needs};

impl Collector {
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// Switches to `job`. Targets are matched by name. Functions and events that stay keep their
    /// totals and open calls. A target that selects other processes than before starts afresh.
    /// All that can refuse the job comes first, so after an error the old job goes on unchanged.
    pub fn reconfigure(&mut self, job: &Job) -> Result<()> {
        let running = self.targets.len();
        if let Err(error) = self.prepare(job) {
            self.targets.truncate(running);
            return Err(error);
        }
        self.drain()?;
        let mut old = std::mem::take(&mut self.targets);
        for spec in &job.targets {
            let found = old.iter().position(|target| target.can_become(spec));
            self.targets.extend(found.map(|index| old.remove(index)));
        }
        drop(old);
        self.job = job.clone();
        // A budget that is new must hold for the probes that are new.
        for (target, spec) in self.targets.iter_mut().zip(&job.targets) {
            target.set_budget(spec.budget);
        }
        self.keep_budgets();
        for (target, spec) in self.targets.iter_mut().zip(&job.targets) {
            let changed = target.change(spec.clone(), job, &mut self.shared);
            target.survive(changed);
            let counting = target.count_events(&self.layout, self.counters.running());
            target.survive(counting);
        }
        Ok(())
    }

    /// Does all that can refuse `job`. New targets are appended, to get side-band events at once.
    fn prepare(&mut self, job: &Job) -> Result<()> {
        if job.events.events.len() > self.event_slots && job.events != self.job.events {
            let limit = self.event_slots;
            bail!(Usage(format!(
                "this run has room for {limit} events: start it again to count more"
            )));
        }
        if job.debug_dirs != self.job.debug_dirs {
            bail!(Usage("debug directories change only with a restart".into()));
        }
        // A running target is checked first, since a new one gets its probes at once.
        let running = |spec| self.targets.iter().find(|it| it.can_become(spec));
        for spec in &job.targets {
            let checked = running(spec).map_or(Ok(()), |it| it.check_change(spec, job));
            checked.with_context(|| format!("target {}", spec.name))?;
        }
        let new: Vec<_> = job
            .targets
            .iter()
            .filter(|it| running(it).is_none())
            .collect();
        for spec in new {
            let added = self.add_target(spec, job);
            added.with_context(|| format!("target {}", spec.name))?;
        }
        let events = |job: &Job| (job.with_waits(&job.events.events).ok(), job.default_events);
        if events(job) != events(&self.job)
            && let Err(error) = self.swap_counters(job)
        {
            self.swap_counters(&self.job.clone())?;
            return Err(error);
        }
        Ok(())
    }

    fn add_target(&mut self, spec: &TargetSpec, job: &Job) -> Result<()> {
        let instance = Instance::reading(&self.counters, self.event_slots, spec.needs())?;
        let mut target = Target::new(spec.clone(), instance, job, &mut self.shared)?;
        target.keep_budget(&self.layout, host_part(job));
        target.count_events(&self.layout, self.counters.running())?;
        target.start(&mut self.shared)?;
        self.targets.push(target);
        Ok(())
    }

    /// Replaces the counters with those of `job`. Calls are counted meanwhile, but without events.
    fn swap_counters(&mut self, job: &Job) -> Result<()> {
        for target in &mut self.targets {
            let maps = &mut target.instance.maps;
            maps.stop_events(u8::MAX)?;
            for (event, cpu, _) in self.counters.descriptors() {
                maps.remove_counter(event, cpu)?;
            }
        }
        self.drain()?;
        // Close the old counters first, since the new ones may need the same hardware.
        std::mem::replace(&mut self.counters, Counters::open(&[], None)?).close()?;
        // The other targets may keep the hook on, so its own price cannot be measured again.
        let hook_ns = Some(self.layout.prices.switch.stranger);
        let (events, mut counters) = open_counters(job, &mut self.shared.objects)?;
        let mut scratch = Instance::reading(&counters, self.event_slots, Needs::default())?;
        let mut links = Vec::new();
        self.layout = measure_costs(&mut scratch, &mut counters, &events, hook_ns, &mut links)?;
        // The programs' scheduler hooks are links too, and as slow to close.
        links.push(Link::Multi(Box::new(scratch)));
        self.shared.executor.close(links);

        for target in &mut self.targets {
            target.instance.maps.count_in_hook(counters.of_scheduler)?;
        }
        self.counters = counters;
        for (event, cpu, counter) in self.counters.descriptors() {
            all_maps(&mut self.targets).install(event, cpu, counter)?;
        }
        let running = self.counters.running();
        let mut targets = self.targets.iter_mut();
        targets.try_for_each(|target| target.count_events(&self.layout, running))
    }
}
