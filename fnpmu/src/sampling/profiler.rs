//! Samples one event in the selected processes, and keeps the sample period right meanwhile.

use std::collections::HashSet;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};

use super::address_spaces::AddressSpaces;
use super::event::SampledEvent;
use super::period::{COUNT_ONLY, EventClass, Round, SHORT_CLOCK_PERIOD, for_stacks};
use super::ranking::{Ranking, SampleTotals};
use crate::event::{Event, Source};
use crate::kernel::counter::sampler::{Sample, Sampler, Stopped};
use crate::kernel::counter::{WatchTarget, prepared};
use crate::kernel::monotonic_ns;
use crate::kernel::sideband::{ProcessEvent, SidebandEvents};
use crate::process::{Objects, Process, Selector, raise_file_limit, require_own_proc};

/// How long a running target's events are only counted, to learn their rate.
const RATE_ESTIMATE_TIME: Duration = Duration::from_millis(20);
const REFRESH_EVERY: Duration = Duration::from_millis(250);
/// Reading and opening perf events interrupts the target. So after such work, the next waits this
/// many times as long as it took.
const PAUSE_PER_COST: u32 = 50;
/// With more samples than this in one step, the period is reviewed without that pause.
const MAX_SAMPLES_PER_STEP: usize = 500;
/// This many hits cost about as much CPU time as the default budget allows at its start.
const MAX_WATCHPOINT_HITS: u64 = 3000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetState {
    Running,
    /// The target waits at its start, and all of its run is to be sampled.
    Held,
}

/// What the samples are to tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Functions,
    Callers,
}

pub struct Profiler {
    pub sampled: SampledEvent,
    /// The event as the kernel takes it.
    encoded: Event,
    class: EventClass,
    sampler: Sampler,
    /// Stacks fill a ring quickly, so they have their own, and losing some changes no share.
    stack_sampler: Option<Sampler>,
    /// Why there are no stacks, if some were wanted.
    stack_failure: Option<String>,
    sideband: SidebandEvents,
    spaces: AddressSpaces,
    /// Records that have been read, and wait because another ring may still hold older ones.
    pending_events: Vec<ProcessEvent>,
    pending_samples: Vec<Sample>,
    totals: SampleTotals,
    started: Instant,
    round_began: Instant,
    next_review: Instant,
    next_refresh: Instant,
}

impl Profiler {
    /// How often [`Self::step`] is due.
    pub const TICK: Duration = Duration::from_millis(5);

    pub fn start(
        selector: &Selector,
        sampled: SampledEvent,
        debug_dirs: &[PathBuf],
        state: TargetState,
        detail: Detail,
    ) -> Result<Self> {
        require_own_proc()?;
        raise_file_limit();
        let children = match selector {
            Selector::Pids { children, .. } => *children,
            _ => true,
        };
        let now = Instant::now();
        let mut profiler = Self {
            encoded: encode(&sampled.event, selector, debug_dirs)?,
            class: EventClass::of(&sampled.event),
            sampled,
            sampler: Sampler::new(children)?,
            stack_sampler: None,
            stack_failure: None,
            // This is opened before /proc is scanned, so that no process starts unseen in between.
            sideband: SidebandEvents::open()?,
            spaces: AddressSpaces::new(selector.clone(), debug_dirs.to_vec()),
            pending_events: Vec::new(),
            pending_samples: Vec::new(),
            totals: SampleTotals::default(),
            started: now,
            round_began: now,
            next_review: now,
            next_refresh: now + REFRESH_EVERY,
        };
        if detail == Detail::Callers {
            match Sampler::new(children) {
                Ok(sampler) => profiler.stack_sampler.insert(sampler).copies_stacks = true,
                Err(error) => profiler.stack_failure = Some(format!("{error:#}")),
            }
        }
        if !profiler.sampler.accepts(&profiler.encoded) {
            profiler.fall_back_to_clock("can be counted but not sampled")?;
        } else if state == TargetState::Running && profiler.class.adapts() {
            profiler.begin_round(COUNT_ONLY)?;
            thread::sleep(RATE_ESTIMATE_TIME);
            profiler.review_period()?;
        } else {
            profiler.begin_round(profiler.class.first_period())?;
        }
        (profiler.totals.counted, profiler.started) = (0, Instant::now());
        Ok(profiler)
    }

    pub fn samples(&self) -> u64 {
        self.totals.samples
    }

    /// Returns the selected processes that still run.
    pub fn processes(&self) -> Vec<u32> {
        self.spaces.processes().map(|it| it.pid).collect()
    }

    /// Whether no process is selected and none can ever be again.
    pub fn has_ended(&self) -> bool {
        matches!(self.spaces.selector, Selector::Pids { .. })
            && self.spaces.processes().next().is_none()
            // The last process may have left a child.
            && self.pending_events.is_empty()
    }

    /// Whether more sampling would cost the target too much.
    pub fn is_at_limit(&self) -> bool {
        self.class == EventClass::Watchpoint && self.totals.samples >= MAX_WATCHPOINT_HITS
    }

    /// Returns a selector for the current processes, including children whose parents have ended.
    pub fn selector(&self) -> Selector {
        let Selector::Pids { children, .. } = self.spaces.selector else {
            return self.spaces.selector.clone();
        };
        let live: HashSet<u32> = self.spaces.processes().map(|it| it.pid).collect();
        let is_root = |it: &&Process| !children || it.parent().is_none_or(|up| !live.contains(&up));
        let roots = self.spaces.processes().filter(is_root);
        Selector::Pids {
            pids: roots.map(|process| process.pid).collect(),
            children,
        }
    }

    /// Reads the samples, follows the processes and adjusts the period.
    pub fn step(&mut self) -> Result<()> {
        let has_too_many = self.read_rings() > MAX_SAMPLES_PER_STEP;
        let now = Instant::now();
        if now >= self.next_refresh {
            self.spaces.refresh();
            self.next_refresh = now + REFRESH_EVERY.max(now.elapsed() * PAUSE_PER_COST);
        }
        if !self.is_host_wide() {
            let pids = self.spaces.take_new_pids();
            attach(&mut self.sampler, &self.encoded, &self.spaces, &pids)?;
            self.attach_for_stacks(&pids);
        }
        let can_change = self.class.adapts() || self.has_coarse_clock();
        if can_change && (now >= self.next_review || has_too_many) {
            self.review_period()?;
        }
        Ok(())
    }

    /// Stops sampling, and then reads the symbols of the sampled files.
    pub fn finish(mut self) -> Ranking {
        self.end_round(COUNT_ONLY);
        let duration = self.started.elapsed();
        let _stopped = self.stack_sampler.as_mut().map(|it| it.restart(COUNT_ONLY));
        self.read_rings();
        if !self.counts_what_it_samples() {
            self.totals.counted = 0;
        }
        let was_cut = self.is_at_limit();
        let mut ranking = Ranking::of(self.sampled, duration, self.totals, &self.spaces);
        ranking.notes.extend(
            self.stack_failure
                .map(|why| format!("Callers are missing: {why}.")),
        );
        ranking.notes.extend(was_cut.then(|| {
            "Sampling ended early, since every hit of a watchpoint interrupts the program.".into()
        }));
        ranking
    }

    /// Reads the rings, and handles their records in order of time. Returns how many samples came.
    fn read_rings(&mut self) -> usize {
        let until_ns = monotonic_ns();
        let new_samples = self.sampler.take();
        let taken = new_samples.len();
        let (events, samples) = (&mut self.pending_events, &mut self.pending_samples);
        samples.extend(new_samples);
        samples.extend(self.stack_sampler.iter_mut().flat_map(Sampler::take));
        events.extend(self.sideband.read());
        samples.sort_unstable_by_key(|sample| sample.time_ns);
        events.sort_by_key(|event| event.time_ns);
        let due = events.partition_point(|event| event.time_ns <= until_ns);
        let mut events = events.drain(..due).peekable();
        let due = samples.partition_point(|sample| sample.time_ns <= until_ns);
        for sample in samples.drain(..due) {
            while let Some(event) = events.next_if(|event| event.time_ns <= sample.time_ns) {
                self.spaces.handle(event);
            }
            self.totals.add(sample, &mut self.spaces);
        }
        events.for_each(|event| self.spaces.handle(event));
        taken
    }

    /// Begins a new round if the period, or the event itself, has turned out to be unsuitable.
    fn review_period(&mut self) -> Result<()> {
        let began = Instant::now();
        let (count, wall) = (self.sampler.count(), began - self.round_began);
        // Host-wide events run on idle CPUs too.
        let is_host_wide = self.is_host_wide();
        let round = Round {
            period: self.sampler.period(),
            events: count.events,
            wall,
            on_cpu: if is_host_wide { wall } else { count.on_cpu },
            counters: count.counters,
            lost: count.lost,
        };
        if self.class == EventClass::Hardware
            && round.is_late(self.sampler.delivery(), self.is_user_only())
        {
            self.fall_back_to_clock("gives samples late or not at all on this machine")?;
        } else if self.has_coarse_clock() && round.misses_short_threads(self.sampler.delivery()) {
            self.begin_round(SHORT_CLOCK_PERIOD)?;
        } else if let Some(period) = self.class.next_period(round) {
            self.begin_round(period)?;
        }
        self.next_review = began + began.elapsed() * PAUSE_PER_COST;
        Ok(())
    }

    /// Whether the counters' total is a total of what is sampled. A clock with `:u` or `:k` also
    /// counts the other mode, and a host-wide clock counts idle time: only its samples are filtered
    /// (`perf_swevent_hrtimer` in kernel/events/core.c).
    fn counts_what_it_samples(&self) -> bool {
        let modes = &self.sampled.event.encodings[0];
        self.class != EventClass::Clock
            || !(modes.exclude_kernel || modes.exclude_user || self.is_host_wide())
    }

    fn has_coarse_clock(&self) -> bool {
        self.class == EventClass::Clock
            && self.sampler.period() > SHORT_CLOCK_PERIOD
            && self.counts_what_it_samples()
    }

    fn is_host_wide(&self) -> bool {
        self.spaces.selector == Selector::All
    }

    fn is_user_only(&self) -> bool {
        self.sampled.event.encodings[0].exclude_kernel
    }

    /// Discards the samples and starts again on the clock. `flaw` follows the event's name in the
    /// notice.
    fn fall_back_to_clock(&mut self, flaw: &str) -> Result<()> {
        let because = format!("{} {flaw}", self.sampled.event.name);
        self.sampled = SampledEvent::clock(&because, self.is_user_only())?;
        self.encoded = self.sampled.event.clone();
        self.class = EventClass::Clock;
        let _stopped = self.sampler.restart(COUNT_ONLY);
        self.sampler.take();
        if let Some(sampler) = &mut self.stack_sampler {
            sampler.restart(COUNT_ONLY);
            sampler.take();
        }
        self.pending_samples.clear();
        (self.totals, self.started) = (SampleTotals::default(), Instant::now());
        self.begin_round(self.class.first_period())
    }

    /// Stops the perf events. Keep the result until their successors are open: see [`Stopped`].
    fn end_round(&mut self, next_period: u64) -> Stopped {
        let period = self.sampler.period();
        let (count, stopped) = self.sampler.restart(next_period);
        self.totals.counted += count.events;
        self.totals.lost += count.lost * period;
        stopped
    }

    fn begin_round(&mut self, period: u64) -> Result<()> {
        let _stopped = self.end_round(period);
        let pids = self.processes();
        attach(&mut self.sampler, &self.encoded, &self.spaces, &pids)?;
        self.round_began = Instant::now();
        let _stopped_too = self
            .stack_sampler
            .as_mut()
            .map(|it| it.restart(for_stacks(period)));
        self.attach_for_stacks(&pids);
        Ok(())
    }

    fn attach_for_stacks(&mut self, pids: &[u32]) {
        if let Some(sampler) = self
            .stack_sampler
            .as_mut()
            .filter(|it| it.period() != COUNT_ONLY)
            && let Err(error) = attach(sampler, &self.encoded, &self.spaces, pids)
        {
            (self.stack_sampler, self.stack_failure) = (None, Some(format!("{error:#}")));
        }
    }
}

/// Has `sampler` sample the processes with `pids`, or the whole host if that is selected.
fn attach(
    sampler: &mut Sampler,
    event: &Event,
    spaces: &AddressSpaces,
    pids: &[u32],
) -> Result<()> {
    if spaces.selector == Selector::All {
        return sampler.attach_to_host(event);
    }
    let mut processes = pids.iter().filter_map(|pid| spaces.process(*pid));
    processes.try_for_each(|process| sampler.attach(event, || process.threads().collect()))
}

/// Encodes the event for the kernel. A watchpoint on a symbol gets its address in the one process.
fn encode(event: &Event, selector: &Selector, debug_dirs: &[PathBuf]) -> Result<Event> {
    let prepare = |watch: Option<&WatchTarget>| {
        prepared(event, watch).map_err(|error| anyhow!("cannot count {}: {error:#}", event.name))
    };
    let pid = match (&event.source, selector) {
        (Source::Watchpoint { symbol: Some(_) }, Selector::Pids { pids, .. })
            if pids.len() == 1 =>
        {
            pids[0]
        }
        _ => return prepare(None),
    };
    let loaded = Objects::new(debug_dirs.to_vec(), false).of_process(&Process::open(pid)?)?;
    let resolve = |name: &str| {
        let variable = loaded.variable(name);
        let (address, size) = variable.context("it has no variable of that name")?;
        Ok((address.0, size))
    };
    let resolve = &resolve;
    prepare(Some(&WatchTarget { pid, resolve }))
}
