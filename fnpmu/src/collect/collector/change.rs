//! Takes a running collector from one job to another.

use anyhow::{Context, Result, bail};

use super::{Collector, all_maps, host_part, measure_costs, open_counters};
use crate::collect::targets::Target;
use crate::collect::{Job, TargetSpec};
use crate::error::Usage;
use crate::kernel::Instance;
use crate::kernel::counter::{CounterListener, Counters};

impl Collector {
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// Switches to `job`. Targets are matched by name. Functions and events that stay keep their
    /// totals and open calls. A target that selects other processes than before starts afresh.
    /// After an error the old job goes on.
    pub fn reconfigure(&mut self, job: &Job) -> Result<()> {
        let running = self.targets.len();
        if let Err(error) = self.prepare(job) {
            let added = self.targets.split_off(running);
            retire(added);
            return Err(error);
        }
        self.drain()?;
        let mut old = std::mem::take(&mut self.targets);
        for spec in &job.targets {
            let found = old.iter().position(|target| target.can_become(spec));
            self.targets.extend(found.map(|index| old.remove(index)));
        }
        retire(old);
        self.job = job.clone();
        for (target, spec) in self.targets.iter_mut().zip(&job.targets) {
            target.change(spec.clone(), job, &mut self.objects)?;
            target.count_events(&self.layout, self.counters.running())?;
        }
        self.keep_budgets();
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
        if (&job.events.events, job.default_events)
            != (&self.job.events.events, self.job.default_events)
            && let Err(error) = self.swap_counters(job)
        {
            self.swap_counters(&self.job.clone())?;
            return Err(error);
        }
        Ok(())
    }

    fn add_target(&mut self, spec: &TargetSpec, job: &Job) -> Result<()> {
        let instance = Instance::reading(
            &self.counters,
            self.event_slots,
            spec.fires_in_other_processes(),
        )?;
        let mut target = Target::new(spec.clone(), instance, job)?;
        target.keep_budget(&self.layout, host_part(&self.job));
        target.count_events(&self.layout, self.counters.running())?;
        target.start(&mut self.objects)?;
        self.targets.push(target);
        Ok(())
    }

    /// Replaces the counters with those of `job`. Calls are counted meanwhile, but without events.
    fn swap_counters(&mut self, job: &Job) -> Result<()> {
        for target in &mut self.targets {
            let maps = &mut target.probes.instance.maps;
            maps.stop_events(u8::MAX)?;
            for (event, cpu, _) in self.counters.descriptors() {
                maps.remove_counter(event, cpu)?;
            }
        }
        self.drain()?;
        // Close the old counters first, since the new ones may need the same hardware.
        std::mem::replace(&mut self.counters, Counters::open(&[], None)?).close()?;
        let (events, mut counters) = open_counters(job, &mut self.objects)?;
        let mut scratch = Instance::reading(&counters, self.event_slots, false)?;
        let mut links = Vec::new();
        self.layout = measure_costs(&mut scratch, &mut counters, &events, &mut links)?;
        retire((links, scratch));

        self.counters = counters;
        for (event, cpu, counter) in self.counters.descriptors() {
            all_maps(&mut self.targets).install(event, cpu, counter)?;
        }
        let running = self.counters.running();
        let mut targets = self.targets.iter_mut();
        targets.try_for_each(|target| target.count_events(&self.layout, running))
    }
}

/// Drops `probes` on another thread, so that the other targets do not wait for the detaching.
fn retire(probes: impl Send + 'static) {
    let thread = std::thread::Builder::new().name("fnpmu-detach".into());
    // If no thread can be started, the probes are dropped here.
    let _ = thread.spawn(move || drop(probes));
}
