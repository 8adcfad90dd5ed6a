//! One stretch of sampling.

use std::collections::HashSet;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::pace::{FINE_CLOCK, NEVER, Pace, Round};
use super::ranking::{Ranking, Tally};
use super::subject::Subject;
use super::territory::Territory;
use crate::event::Source;
use crate::kernel::counter::WatchTarget;
use crate::kernel::counter::sampler::{Count, Encoded, Sample, Sampler, Stopped};
use crate::kernel::monotonic_ns;
use crate::kernel::sideband::{ProcessEvent, SidebandEvents};
use crate::process::{Objects, Process, Selector, raise_file_limit, require_own_proc};

/// How long a running target's events are only counted, to learn their rate.
const PILOT: Duration = Duration::from_millis(20);
const SWEEP_EVERY: Duration = Duration::from_millis(250);
/// Reading and opening events interrupts the target, so it takes at most this part of the time.
const UPKEEP: u32 = 50;
/// With more samples than this in one step, the period is reviewed whatever that takes.
const FLOOD: usize = 500;
/// They cost about what the default budget holds at the start.
const MOST_WATCHPOINT_HITS: u64 = 3000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Running,
    /// The target waits at its start, and all of its run is to be sampled.
    Held,
}

pub struct Survey {
    subject: Subject,
    encoded: Encoded,
    pace: Pace,
    sampler: Sampler,
    sideband: SidebandEvents,
    territory: Territory,
    /// Read, but not yet known to be the oldest that there are.
    early: (Vec<ProcessEvent>, Vec<Sample>),
    tally: Tally,
    started: Instant,
    round_began: Instant,
    next_review: Instant,
    next_sweep: Instant,
}

impl Survey {
    /// How often [`Self::step`] is due.
    pub const TICK: Duration = Duration::from_millis(5);

    pub fn start(
        selector: &Selector,
        subject: Subject,
        debug_dirs: &[PathBuf],
        start: Start,
    ) -> Result<Self> {
        require_own_proc()?;
        raise_file_limit();
        let children = !matches!(
            selector,
            Selector::Pids {
                children: false,
                ..
            }
        );
        let now = Instant::now();
        let mut survey = Self {
            encoded: encode(&subject, selector, debug_dirs)?,
            pace: Pace::of(&subject.event),
            subject,
            sampler: Sampler::new(children)?,
            // Before the scan, so that nothing falls between the two.
            sideband: SidebandEvents::open()?,
            territory: Territory::new(selector.clone(), debug_dirs.to_vec()),
            early: Default::default(),
            tally: Tally::default(),
            started: now,
            round_began: now,
            next_review: now,
            next_sweep: now + SWEEP_EVERY,
        };
        if !survey.sampler.accepts(&survey.encoded) {
            survey.turn_to_clock("can be counted but not sampled")?;
        } else if start == Start::Running && survey.pace.adapts() {
            survey.begin_round(NEVER)?;
            thread::sleep(PILOT);
            survey.review()?;
        } else {
            survey.begin_round(survey.pace.first_period())?;
        }
        (survey.tally.counted, survey.started) = (0, Instant::now());
        Ok(survey)
    }

    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    pub fn samples(&self) -> u64 {
        self.tally.samples
    }

    pub fn processes(&self) -> usize {
        self.territory.processes().count()
    }

    /// Whether no process is selected and none can ever be again.
    pub fn has_ended(&self) -> bool {
        matches!(self.territory.selector(), Selector::Pids { .. })
            && self.territory.processes().next().is_none()
            // The last process may have left a child.
            && self.early.0.is_empty()
    }

    /// Whether going on would cost the target too much.
    pub fn is_spent(&self) -> bool {
        self.pace == Pace::Watchpoint && self.tally.samples >= MOST_WATCHPOINT_HITS
    }

    /// Selects what is selected now, including children whose parents have ended.
    pub fn selector(&self) -> Selector {
        let Selector::Pids { children, .. } = *self.territory.selector() else {
            return self.territory.selector().clone();
        };
        let live: HashSet<u32> = self.territory.processes().map(|it| it.pid).collect();
        let is_root = |it: &&Process| !children || it.parent().is_none_or(|up| !live.contains(&up));
        let roots = self.territory.processes().filter(is_root);
        Selector::Pids {
            pids: roots.map(|process| process.pid).collect(),
            children,
        }
    }

    /// Takes the samples in, follows the processes and keeps the pace.
    pub fn step(&mut self) -> Result<()> {
        let is_flooded = self.take_in() > FLOOD;
        let now = Instant::now();
        if now >= self.next_sweep {
            self.territory.sweep();
            self.next_sweep = now + SWEEP_EVERY.max(now.elapsed() * UPKEEP);
        }
        if *self.territory.selector() != Selector::All {
            for process in self.territory.take_newcomers() {
                self.sampler
                    .attach(&self.encoded, || process.threads().collect())?;
            }
        }
        let can_change = self.pace.adapts() || self.has_coarse_clock();
        if can_change && (now >= self.next_review || is_flooded) {
            self.review()?;
        }
        Ok(())
    }

    /// Stops sampling, and then reads the files.
    pub fn finish(mut self) -> Ranking {
        self.end_round(NEVER);
        let duration = self.started.elapsed();
        self.take_in();
        if !self.counts_what_it_samples() {
            self.tally.counted = 0;
        }
        let was_cut = self.is_spent();
        let mut ranking = Ranking::of(self.subject, duration, self.tally, self.territory.sites);
        ranking.notes.extend(was_cut.then(|| {
            "Sampling ended early, since every hit of a watchpoint interrupts the program.".into()
        }));
        ranking
    }

    /// Returns how many samples the rings held.
    fn take_in(&mut self) -> usize {
        let until_ns = monotonic_ns();
        let catch = self.sampler.take();
        let taken = catch.len();
        let (items, samples) = &mut self.early;
        samples.extend(catch);
        items.extend(self.sideband.read());
        samples.sort_unstable_by_key(|sample| sample.time_ns);
        items.sort_by_key(|item| item.time_ns);
        let due = items.partition_point(|item| item.time_ns <= until_ns);
        let mut items = items.drain(..due).peekable();
        let due = samples.partition_point(|sample| sample.time_ns <= until_ns);
        for sample in samples.drain(..due) {
            while let Some(item) = items.next_if(|item| item.time_ns <= sample.time_ns) {
                self.territory.handle(item);
            }
            self.tally.add(&sample, &mut self.territory);
        }
        items.for_each(|item| self.territory.handle(item));
        taken
    }

    fn review(&mut self) -> Result<()> {
        let began = Instant::now();
        let Count {
            events,
            on_cpu,
            counters,
            lost,
        } = self.sampler.count();
        let (period, wall) = (self.sampler.period(), began - self.round_began);
        let on_cpu = match self.territory.selector() {
            // The host's events run on idle CPUs too.
            Selector::All => wall,
            _ => on_cpu,
        };
        let round = Round {
            period,
            events,
            wall,
            on_cpu,
            counters,
            lost,
        };
        if self.pace == Pace::Hardware
            && round.is_late(self.sampler.delivery(), self.is_user_only())
        {
            self.turn_to_clock("gives samples late or not at all on this machine")?;
        } else if self.has_coarse_clock() && round.has_gaps(self.sampler.delivery()) {
            self.begin_round(FINE_CLOCK)?;
        } else if let Some(period) = self.pace.next_period(round) {
            self.begin_round(period)?;
        }
        self.next_review = began + began.elapsed() * UPKEEP;
        Ok(())
    }

    /// A clock also counts the modes that it does not sample, and the host's counts idle time.
    fn counts_what_it_samples(&self) -> bool {
        let modes = &self.subject.event.encodings[0];
        let is_host = *self.territory.selector() == Selector::All;
        self.pace != Pace::Clock || !(modes.exclude_kernel || modes.exclude_user || is_host)
    }

    fn has_coarse_clock(&self) -> bool {
        self.pace == Pace::Clock
            && self.sampler.period() > FINE_CLOCK
            && self.counts_what_it_samples()
    }

    fn is_user_only(&self) -> bool {
        self.subject.event.encodings[0].exclude_kernel
    }

    /// Begins again. `flaw` completes a sentence about the event.
    fn turn_to_clock(&mut self, flaw: &str) -> Result<()> {
        let because = format!("{} {flaw}", self.subject.event.name);
        self.subject = Subject::clock(&because, self.is_user_only())?;
        self.encoded = Encoded::of(&self.subject.event, None)?;
        self.pace = Pace::Clock;
        let _stopped = self.sampler.restart(NEVER);
        self.sampler.take();
        self.early.1.clear();
        (self.tally, self.started) = (Tally::default(), Instant::now());
        self.begin_round(self.pace.first_period())
    }

    fn end_round(&mut self, next_period: u64) -> Stopped {
        let period = self.sampler.period();
        let (count, stopped) = self.sampler.restart(next_period);
        self.tally.counted += count.events;
        self.tally.lost += count.lost * period;
        stopped
    }

    fn begin_round(&mut self, period: u64) -> Result<()> {
        let _stopped = self.end_round(period);
        match self.territory.selector() {
            Selector::All => self.sampler.attach_to_host(&self.encoded)?,
            _ => (self.territory.processes()).try_for_each(|process| {
                self.sampler
                    .attach(&self.encoded, || process.threads().collect())
            })?,
        }
        self.round_began = Instant::now();
        Ok(())
    }
}

fn encode(subject: &Subject, selector: &Selector, debug_dirs: &[PathBuf]) -> Result<Encoded> {
    let event = &subject.event;
    let (Source::Watchpoint { symbol: Some(_) }, Selector::Pids { pids, .. }) =
        (&event.source, selector)
    else {
        return Encoded::of(event, None);
    };
    let [pid] = pids[..] else {
        return Encoded::of(event, None);
    };
    let loaded = Objects::new(debug_dirs.to_vec(), false).of_process(&Process::open(pid)?)?;
    let resolve = |name: &str| {
        let (address, size) = (loaded.variable(name)).context("it has no variable of that name")?;
        Ok((address.0, size))
    };
    Encoded::of(
        event,
        Some(&WatchTarget {
            pid,
            resolve: &resolve,
        }),
    )
}
