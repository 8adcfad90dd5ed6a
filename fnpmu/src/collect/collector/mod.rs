//! The one owner of all kernel objects. It works only inside its methods, on the caller's thread.

mod change;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use fnpmu_common::{CPU, FIRST_EVENT, MAX_EVENTS};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::budget::WatchBudget;
use super::calibrate::calibrate;
use super::host;
use super::job::{Job, TargetSpec};
use super::legend::Legend;
use super::targets::Target;
use crate::event::{self, Event, Selection, Source};
use crate::kernel::counter::{Counters, LaneSink, WatchTarget, online_cpus};
use crate::kernel::sideband::{ProcessEventKind, SidebandEvents};
use crate::kernel::{Instance, Link, Maps, monotonic_ns, privilege};
use crate::model::{EventStatus, Exposition, FORMAT, Host, Snapshot};
use crate::process::{Objects, Process, Selector, raise_file_limit};

/// The backstop for changes that send no news.
const SCAN_EVERY: Duration = Duration::from_secs(10);
/// News is read at most this often, so that a host that forks a lot does not keep fnpmu busy.
const NEWS_EVERY: Duration = Duration::from_millis(2);
/// The maps are drained early once this many threads have ended, long before they are full.
const DRAIN_AFTER_THREADS: usize = 2048;

/// Why [`Collector::work_until`] has returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    Deadline,
    /// The descriptor at this index is readable.
    Ready(usize),
    TargetsEnded,
}

pub struct Collector {
    job: Job,
    targets: Vec<Target>,
    counters: Counters,
    /// The events that the programs have room for.
    lanes: usize,
    /// Of all counters. A target has its own part of it.
    legend: Legend,
    sideband: SidebandEvents,
    objects: Objects,
    host: Host,
    started: (SystemTime, u64),
    scanned: (Instant, u64),
    heard: Instant,
    ended_threads: usize,
    /// In CPUs, of the target that may spend the least.
    tightest_budget: Option<f64>,
    watch_budget: WatchBudget,
}

/// Tells the programs of every target which counters run.
pub(super) struct Lanes<'a>(pub Vec<&'a mut Maps>);

impl<'a> Lanes<'a> {
    fn of(targets: &'a mut [Target]) -> Self {
        let instances = targets.iter_mut().map(|target| &mut target.rigger.instance);
        Self(instances.map(|instance| &mut instance.maps).collect())
    }
}

impl LaneSink for Lanes<'_> {
    fn stop(&mut self, lanes: u8) -> Result<()> {
        self.0
            .iter_mut()
            .try_for_each(|maps| maps.stop_events(lanes))
    }

    fn start(&mut self, lanes: u8) -> Result<()> {
        self.0
            .iter_mut()
            .try_for_each(|maps| maps.start_events(lanes))
    }

    fn install(&mut self, lane: usize, cpu: u32, fd: BorrowedFd<'_>) -> Result<()> {
        self.0
            .iter()
            .try_for_each(|maps| maps.install_counter(lane, cpu, fd))
    }
}

/// Loads the programs with room for `lanes` events, reading `counters`.
pub(super) fn load(counters: &Counters, lanes: usize, filtered: bool) -> Result<Instance> {
    let only_software = counters.are_software() && lanes == counters.states().len();
    let mut instance = Instance::load(lanes, only_software, filtered)?;
    for (lane, cpu, counter) in counters.descriptors() {
        instance.maps.install_counter(lane, cpu, counter)?;
    }
    instance.maps.start_events(counters.running())?;
    Ok(instance)
}

/// The links are the caller's to close.
fn measure_prices(
    instance: &mut Instance,
    counters: &mut Counters,
    events: &[Event],
    links: &mut Vec<Link>,
) -> Result<Legend> {
    let names = events.iter().map(|event| event.name.clone());
    Ok(Legend {
        events: (FIRST_EVENT..).zip(names).collect(),
        prices: calibrate(instance, counters, events, links)?,
    })
}

impl Collector {
    /// Returns with the probes of all running processes in place.
    pub fn start(job: &Job) -> Result<Self> {
        privilege::require()?;
        raise_file_limit();
        let mut objects = Objects::new(job.debug_dirs.clone(), job.download);
        let (events, mut counters) = open_counters(job, &mut objects)?;
        let mut targets = Vec::new();
        let lanes = if job.spare_lanes {
            MAX_EVENTS
        } else {
            events.len()
        };
        let mut legend = None;
        for spec in &job.targets {
            let mut target = Target::new(
                spec.clone(),
                load(&counters, lanes, spec.catches_strangers())?,
                job.threads,
            )?;
            if legend.is_none() {
                let mut links = Vec::new();
                let measured = measure_prices(
                    &mut target.rigger.instance,
                    &mut counters,
                    &events,
                    &mut links,
                );
                target.rigger.reaper.close(links);
                legend = Some(measured?);
            }
            targets.push(target);
        }
        let mut collector = Self {
            targets,
            counters,
            lanes,
            job: job.clone(),
            legend: legend.unwrap_or_default(),
            // Before the scan, so that nothing falls between the two.
            sideband: SidebandEvents::open()?,
            objects,
            host: host::describe(),
            started: (SystemTime::now(), 0),
            scanned: (Instant::now(), monotonic_ns()),
            heard: Instant::now(),
            ended_threads: 0,
            tightest_budget: None,
            watch_budget: WatchBudget::default(),
        };
        collector.keep_budgets();
        for target in &mut collector.targets {
            target.count_events(&collector.legend, collector.counters.running())?;
            target.start(&mut collector.objects)?;
        }
        collector.started = (SystemTime::now(), monotonic_ns());
        Ok(collector)
    }

    /// For each pattern that has matched nothing so far, why.
    pub fn unmatched(&self) -> Vec<String> {
        self.targets.iter().flat_map(Target::unmatched).collect()
    }

    /// Fails if functions have matched and not one of them can be probed.
    pub fn check_probed(&mut self) -> Result<()> {
        self.targets.iter_mut().try_for_each(Target::check_probed)
    }

    /// Follows processes and tends the counters, until there is something for the caller to do.
    pub fn work_until(&mut self, deadline: Instant, watched: &[BorrowedFd]) -> Result<Wake> {
        loop {
            let now = Instant::now();
            let mut next = self
                .counters
                .maintain(now, &mut Lanes::of(&mut self.targets))?
                .min(deadline);
            next = self.tend_watchpoints()?.map_or(next, |due| due.min(next));
            if now >= self.scanned.0 + SCAN_EVERY {
                self.scan()?;
            }
            if self.ended_threads >= DRAIN_AFTER_THREADS {
                self.drain()?;
            }
            self.heed_rewrites();
            for target in &mut self.targets {
                target.catch_up(&mut self.objects)?;
            }
            if self.job.ends_with_targets && self.targets.iter().all(Target::has_ended) {
                // The last process may have left a child.
                self.handle()?;
                if self.targets.iter().all(Target::has_ended) {
                    return Ok(Wake::TargetsEnded);
                }
                continue;
            }

            let mut fds = watched.to_vec();
            let mut owners = Vec::new();
            for (index, target) in self.targets.iter().enumerate() {
                for (pid, exit) in target.exits() {
                    owners.push((index, pid));
                    fds.push(exit);
                }
            }
            fds.extend(
                self.targets
                    .iter()
                    .filter_map(|target| target.rewrites.descriptor()),
            );
            let resting = now < self.heard + NEWS_EVERY;
            if resting {
                next = next.min(self.heard + NEWS_EVERY);
            } else {
                fds.push(self.sideband.as_fd());
            }
            let ready = wait(&fds, next.min(self.scanned.0 + SCAN_EVERY))?;
            if !resting && ready.last() == Some(&true) {
                self.heard = Instant::now();
            }
            // A process's children must be heard of before it is forgotten.
            self.handle()?;
            if let Some(index) = ready.iter().take(watched.len()).position(|ready| *ready) {
                return Ok(Wake::Ready(index));
            }
            for ((target, pid), _) in owners
                .into_iter()
                .zip(&ready[watched.len()..])
                .filter(|(_, ready)| **ready)
            {
                self.targets[target].process_ended(pid);
            }
            if Instant::now() >= deadline {
                return Ok(Wake::Deadline);
            }
        }
    }

    /// Drains the maps, and returns the totals so far.
    pub fn snapshot(&mut self, with_threads: bool) -> Result<Snapshot> {
        let now_ns = self.drain()?;
        let (mut targets, mut functions, mut exposition) =
            (Vec::new(), Vec::new(), Exposition::default());
        for target in &mut self.targets {
            let (target, more, series) = target.describe(now_ns, with_threads);
            exposition.targets.insert(target.name.clone(), series);
            targets.push(target);
            functions.extend(more);
        }
        Ok(Snapshot {
            format: FORMAT,
            started_unix_ns: self
                .started
                .0
                .duration_since(UNIX_EPOCH)
                .unwrap_or_default()
                .as_nanos() as u64,
            elapsed_ns: now_ns - self.started.1,
            host: self.host.clone(),
            events: [self.counters.states(), self.job.unknown_events.clone()].concat(),
            targets,
            functions,
            exposition,
        })
    }

    fn keep_budgets(&mut self) {
        let host = host_part(&self.job);
        let budgets = self
            .targets
            .iter_mut()
            .filter_map(|target| target.keep_budget(&self.legend, host));
        self.tightest_budget = budgets.reduce(f64::min);
    }

    /// Returns when they need it again.
    fn tend_watchpoints(&mut self) -> Result<Option<Instant>> {
        // A hit is a debug exception, as a single step is.
        let price_ns = self.legend.prices[CPU].unwrap_or_default().stepped as u64;
        let mut lanes = Lanes::of(&mut self.targets);
        let (cost_ns, due) = (self.watch_budget).tend(
            self.tightest_budget,
            price_ns,
            &mut self.counters,
            &mut lanes,
        )?;
        if cost_ns > 0 {
            self.targets
                .iter()
                .for_each(|target| target.rigger.charge(cost_ns));
        }
        Ok(due)
    }

    /// Returns when the maps were read.
    fn drain(&mut self) -> Result<u64> {
        let read_ns = monotonic_ns();
        let hauls: Result<Vec<_>> = self.targets.iter_mut().map(Target::read_maps).collect();
        // Every process in the haul was forked or exec'd before it, so its news is in by now.
        self.handle()?;
        for (target, haul) in self.targets.iter_mut().zip(hauls?) {
            target.catch_up(&mut self.objects)?;
            target.post(haul, read_ns)?;
        }
        self.ended_threads = 0;
        Ok(read_ns)
    }

    /// No target may probe a rewritten file while another still has old probes in it.
    fn heed_rewrites(&mut self) {
        self.targets.iter_mut().for_each(Target::heed_rewrites);
        self.targets.iter_mut().for_each(Target::await_stripping);
    }

    fn handle(&mut self) -> Result<()> {
        self.heed_rewrites();
        let items = self.sideband.read();
        if items.is_empty() {
            return Ok(());
        }
        self.heard = Instant::now();
        self.ended_threads += items
            .iter()
            .filter(|item| matches!(item.kind, ProcessEventKind::ThreadEnded { .. }))
            .count();
        for target in &mut self.targets {
            target.handle(&items, &mut self.objects)?;
        }
        if items
            .iter()
            .any(|item| matches!(item.kind, ProcessEventKind::Lost))
        {
            self.targets
                .iter_mut()
                .for_each(|target| target.doubt_everything(items[0].time_ns));
            self.scan()?;
        }
        Ok(())
    }

    fn scan(&mut self) -> Result<()> {
        let since_ns = std::mem::replace(&mut self.scanned, (Instant::now(), monotonic_ns())).1;
        self.sideband.follow_cpus()?;
        self.targets
            .iter_mut()
            .try_for_each(|target| target.scan(&mut self.objects, Some(since_ns)))
    }
}

/// Each target's equal part of the host's cap, in CPUs.
fn host_part(job: &Job) -> Option<f64> {
    let cpus = online_cpus().map_or(1, |cpus| cpus.len());
    Some(job.host_budget? * cpus as f64 / job.targets.len().max(1) as f64)
}

/// Which of `fds` are readable by `deadline`.
pub fn wait(fds: &[BorrowedFd], deadline: Instant) -> Result<Vec<bool>> {
    let mut fds: Vec<_> = fds
        .iter()
        .map(|fd| PollFd::new(fd, PollFlags::IN))
        .collect();
    let timeout = Timespec::try_from(deadline.saturating_duration_since(Instant::now()))?;
    match poll(&mut fds, Some(&timeout)) {
        Ok(_) | Err(rustix::io::Errno::INTR) => {
            Ok(fds.iter().map(|fd| !fd.revents().is_empty()).collect())
        }
        Err(error) => Err(error).context("cannot wait for events"),
    }
}

fn open_counters(job: &Job, objects: &mut Objects) -> Result<(Vec<Event>, Counters)> {
    let mut events = job.events.events.clone();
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
    if job.default_events && !counters.states().iter().any(|state| works(state.status)) {
        Selection { events, notices } = event::software_fallback();
        counters = Counters::open(&events, None)?;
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
