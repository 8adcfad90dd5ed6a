//! Runs a job. It works only inside its methods, on the caller's thread, while the executor keeps
//! the budgets on another.

mod change;
mod pause;
mod work;

use std::time::{Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use fnpmu_common::{CPU, EventIndex, MAX_EVENTS};

use self::pause::StopRequests;
use self::work::Timers;
pub use self::work::{Wake, wait};
use super::calibrate::calibrate;
use super::event_layout::EventLayout;
use super::executor::Executor;
use super::host;
use super::job::{Job, TargetSpec};
use super::prices;
use super::rewrites::Rewrites;
use super::targets::{Shared, Target};
use super::watch_budget::WatchBudget;
use crate::event::{self, Event, Selection, Source};
use crate::kernel::counter::{Counters, WatchTarget, online_cpus};
use crate::kernel::sideband::SidebandEvents;
use crate::kernel::{Guards, Instance, Link, Maps, monotonic_ns, privilege};
use crate::model::{EventState, EventStatus, Exposition, FORMAT, Host, NextSnapshot, Snapshot};
use crate::process::{Objects, Process, Selector, raise_file_limit};

pub struct Collector {
    job: Job,
    // The targets are dropped first, which has the executor in `shared` take their probes off.
    targets: Vec<Target>,
    shared: Shared,
    counters: Counters,
    /// How many events the loaded programs have room for.
    event_slots: usize,
    /// The layout of all counters. Each target has a narrowed copy.
    layout: EventLayout,
    sideband: SidebandEvents,
    stop_requests: StopRequests,
    host: Host,
    started_at: SystemTime,
    started_ns: u64,
    /// The time of the last snapshot.
    described_ns: u64,
    timers: Timers,
    ended_threads: usize,
    /// The smallest of the targets' budgets, in CPUs.
    tightest_budget: Option<f64>,
    watch_budget: WatchBudget,
}

fn all_maps(targets: &mut [Target]) -> Vec<&mut Maps> {
    let instances = targets.iter_mut().map(|it| &mut it.instance);
    instances.map(|instance| &mut instance.maps).collect()
}

/// Calibrates the probes. The caller closes the `links` that this adds.
fn measure_costs(
    instance: &mut Instance,
    counters: &mut Counters,
    events: &[Event],
    hook_ns: Option<u64>,
    links: &mut Vec<Link>,
) -> Result<EventLayout> {
    let names = events.iter().map(|event| event.name.clone());
    let costs = calibrate(instance, counters, events, links)?;
    let hit = costs[CPU].unwrap_or_default().per_hit();
    let prices = prices::measure(hit, &instance.prober, hook_ns)?;
    tracing::debug!("calibrated {prices:?}");
    Ok(EventLayout {
        events: EventIndex::all().zip(names).collect(),
        costs,
        prices,
    })
}

impl Collector {
    /// Starts measuring, and returns once all running processes have their probes.
    pub fn start(job: &Job) -> Result<Self> {
        privilege::require()?;
        raise_file_limit();
        let mut objects = Objects::new(job.debug_dirs.clone(), job.download);
        let (events, mut counters) = open_counters(job, &mut objects)?;
        let mut shared = Shared {
            executor: Executor::start()?,
            rewrites: Rewrites::new()?,
            guards: Guards::start()?,
            objects,
        };
        let mut targets = Vec::new();
        let event_slots = if job.spare_event_slots {
            MAX_EVENTS
        } else {
            events.len()
        };
        let mut layout = None;
        for spec in &job.targets {
            let instance = Instance::reading(&counters, event_slots, spec.needs())?;
            let mut target = Target::new(spec.clone(), instance, job, &mut shared)?;
            if layout.is_none() {
                let mut links = Vec::new();
                let instance = &mut target.instance;
                let measured = measure_costs(instance, &mut counters, &events, None, &mut links);
                shared.executor.close(links);
                layout = Some(measured?);
            }
            targets.push(target);
        }
        let mut collector = Self {
            targets,
            counters,
            event_slots,
            job: job.clone(),
            layout: layout.unwrap_or_default(),
            // This is opened before the first scan, so that no process falls between the two.
            sideband: SidebandEvents::open()?,
            shared,
            stop_requests: StopRequests::catch()?,
            host: host::describe(),
            started_at: SystemTime::now(),
            started_ns: 0,
            described_ns: 0,
            timers: Timers::new(),
            ended_threads: 0,
            tightest_budget: None,
            watch_budget: WatchBudget::default(),
        };
        collector.keep_budgets();
        for target in &mut collector.targets {
            target.count_events(&collector.layout, collector.counters.running())?;
            target.start(&mut collector.shared)?;
        }
        (collector.started_at, collector.started_ns) = (SystemTime::now(), monotonic_ns());
        Ok(collector)
    }

    /// Returns the reason for each pattern that has matched nothing so far.
    pub fn unmatched(&self) -> Vec<String> {
        self.targets.iter().flat_map(Target::unmatched).collect()
    }

    /// Whether every pattern has a match.
    pub fn has_matched(&self) -> bool {
        self.targets.iter().all(Target::has_matched)
    }

    /// Returns the selected processes that still run.
    pub fn processes(&self) -> Vec<u32> {
        self.targets.iter().flat_map(Target::running).collect()
    }

    /// Attaches the probes of a process that fnpmu holds with ptrace, after its fork or exec.
    ///
    /// That is no late attach. Side-band events come before the hold, so the collector may get to
    /// the process first. That is not late either, if [`crate::kernel::is_followed`] is true of the
    /// process and it has not been held since its last fork or exec.
    pub fn probe_held(&mut self, pid: u32) -> Result<()> {
        self.handle_events()?;
        let mut targets = self.targets.iter_mut();
        targets.try_for_each(|target| target.probe_held(pid, &mut self.shared))
    }

    /// Fails if functions have matched and not one of them can be probed.
    pub fn check_probed(&mut self) -> Result<()> {
        self.targets.iter_mut().try_for_each(Target::check_probed)
    }

    /// Drains the maps, and returns the totals so far.
    pub fn snapshot(&mut self, with_threads: bool) -> Result<Snapshot> {
        let now_ns = self.drain()?;
        Ok(self.describe(now_ns, with_threads))
    }

    /// Has the next snapshot catch up with the estimates at once. Those of a run that goes on catch up
    /// gradually, so that no graph shows a spike.
    pub fn conclude_estimates(&self) {
        for target in &self.targets {
            target.probes.send(|probes| probes.conclude_estimates());
        }
    }

    /// Like [`Self::snapshot`], but cheap while no probe is hit. The job must be that of the last one.
    pub fn next_snapshot(&mut self, with_threads: bool) -> Result<NextSnapshot> {
        let (before_ns, now_ns) = (self.described_ns, self.drain()?);
        if !self.targets.iter().all(Target::is_idle) {
            return Ok(NextSnapshot::New(self.describe(now_ns, with_threads)));
        }
        self.described_ns = now_ns;
        let passed_ns = now_ns - before_ns;
        Ok(NextSnapshot::Idle {
            passed_ns,
            events: self.event_states(),
            targets: self
                .targets
                .iter_mut()
                .map(|it| it.age(passed_ns))
                .collect(),
        })
    }

    fn event_states(&self) -> Vec<EventState> {
        [self.counters.states(), self.job.unknown_events.clone()].concat()
    }

    fn describe(&mut self, now_ns: u64, with_threads: bool) -> Snapshot {
        self.described_ns = now_ns;
        let (mut targets, mut functions, mut exposition) =
            (Vec::new(), Vec::new(), Exposition::default());
        for target in &mut self.targets {
            let (target, more, series) = target.describe(now_ns, with_threads);
            exposition.targets.insert(target.name.clone(), series);
            targets.push(target);
            functions.extend(more);
        }
        self.counters.verify(|event| {
            let mut totals = functions.iter().filter_map(|it| it.events.get(event));
            totals.any(|totals| totals.total > 0)
        });
        let started = self.started_at.duration_since(UNIX_EPOCH);
        Snapshot {
            format: FORMAT,
            started_unix_ns: started.unwrap_or_default().as_nanos() as u64,
            elapsed_ns: now_ns - self.started_ns,
            host: self.host.clone(),
            events: self.event_states(),
            targets,
            functions,
            exposition,
            warnings: Vec::new(),
        }
    }

    fn keep_budgets(&mut self) {
        let host = host_part(&self.job);
        let budgets = self
            .targets
            .iter_mut()
            .filter_map(|target| target.keep_budget(&self.layout, host));
        self.tightest_budget = budgets.reduce(f64::min);
    }

    /// Keeps watchpoints and rotation within their budget, and returns when to call again.
    fn budget_counters(&mut self) -> Result<Option<Instant>> {
        // A watchpoint hit is charged as a single step, since both are debug exceptions.
        let cost_ns = self.layout.costs[CPU].unwrap_or_default().stepped_other as u64;
        let mut maps = all_maps(&mut self.targets);
        let (limit, budget) = (self.tightest_budget, &mut self.watch_budget);
        let (cost_ns, due) = budget.advance(limit, cost_ns, &mut self.counters, &mut maps)?;
        let cost_ns = cost_ns + self.counters.settle(limit).as_nanos() as u64;
        if cost_ns > 0 {
            for target in &self.targets {
                target.probes.send(move |probes| probes.charge(cost_ns));
            }
        }
        Ok(due)
    }

    fn charge_guards(&self) -> Result<()> {
        let hits = self.shared.guards.take_hits()?;
        self.targets.iter().for_each(|it| it.charge_guards(&hits));
        Ok(())
    }

    /// Adds what the maps have gained to the totals, and returns when the maps were read.
    fn drain(&mut self) -> Result<u64> {
        let read_ns = monotonic_ns();
        let dumps: Vec<_> = self.targets.iter_mut().map(Target::read_maps).collect();
        // Each process in the dumps has forked or exec'd already, so its side-band events are in.
        self.handle_events()?;
        self.reconcile()?;
        self.charge_guards()?;
        let budgets = (self.shared.executor).budgets(self.targets.iter().map(|it| &it.probes))?;
        for ((target, dump), budget) in self.targets.iter_mut().zip(dumps).zip(budgets) {
            let accumulated = dump.and_then(|dump| target.accumulate(dump, budget, read_ns));
            target.survive(accumulated);
        }
        self.ended_threads = 0;
        Ok(read_ns)
    }
}

/// Each target's equal part of the host's cap, in CPUs.
fn host_part(job: &Job) -> Option<f64> {
    let cpus = online_cpus().map_or(1, |cpus| cpus.len());
    Some(job.host_budget? * cpus as f64 / job.targets.len().max(1) as f64)
}

fn open_counters(job: &Job, objects: &mut Objects) -> Result<(Vec<Event>, Counters)> {
    let mut events = job.with_waits(&job.events.events)?;
    let names_symbol = events
        .iter()
        .any(|event| matches!(event.source, Source::Watchpoint { symbol: Some(_) }));
    let watched = match &job.targets[..] {
        [
            TargetSpec {
                selector: Selector::Pids { pids, .. },
                ..
            },
        ] if names_symbol && pids.len() == 1 => {
            Some((pids[0], objects.of_process(&Process::open(pids[0])?)?))
        }
        _ => None,
    };
    let resolve = |name: &str| {
        let found = watched
            .as_ref()
            .and_then(|(_, loaded)| loaded.variable(name));
        found
            .map(|(address, size)| (address.0, size))
            .context("it has no variable of that name")
    };
    let watch = watched.as_ref().map(|(pid, _)| WatchTarget {
        pid: *pid,
        resolve: &resolve,
    });
    let mut counters = Counters::open(&events, watch.as_ref())?;

    let works = |status| matches!(status, EventStatus::Counting | EventStatus::Rotating);
    let mut notices = job.events.notices.clone();
    // A counter that another tool holds may come free.
    let may_work = |state: &EventState| state.status <= EventStatus::Lost;
    if job.default_events
        && !counters.states()[..job.events.events.len()]
            .iter()
            .any(may_work)
    {
        Selection { events, notices } = event::software_fallback();
        events = job.with_waits(&events)?;
        counters = Counters::open(&events, None)?;
    }
    if let names @ [_, ..] = &counters.crowded_out()?[..] {
        notices.push(format!(
            "fnpmu holds the last counters that can count {}, so another tool gets none: ask for \
             fewer events to leave it one",
            names.join(", ")
        ));
    }
    notices.iter().for_each(|notice| tracing::info!("{notice}"));
    for (event, state) in events.iter().zip(counters.states()) {
        let Some(reason) = state.reason else { continue };
        if works(state.status) {
            tracing::info!("{}: {reason}", state.name);
        } else if event.required && job.strict_events {
            bail!("cannot count {}: {reason}", state.name);
        } else {
            tracing::warn!("cannot count {}: {reason}", state.name);
        }
    }
    Ok((events, counters))
}
