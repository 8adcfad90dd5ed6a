//! Chooses the sample period: how many events lie between two samples.
//!
//! The kernel's frequency mode changes the period at each sample (`__perf_event_account_interrupt`
//! in kernel/events/core.c). It lags behind a program that works in bursts, so one function is
//! charged for another's events. Here the period is fixed for a stretch of time, called a *round*,
//! and each sample stands for as many events as the period of its round.

use std::time::Duration;

use perf_event_open_sys::bindings as sys;

use crate::event::{Event, Source};
use crate::kernel::counter::sampler::Delivery;

/// A period that is never reached, for a round that only counts.
pub const COUNT_ONLY: u64 = 1 << 40;

/// The clock's period in nanoseconds for a target whose threads end before the usual period does.
pub const SHORT_CLOCK_PERIOD: u64 = 100_003;

/// Samples that a round may take at any rate, so that a short command is sampled in full.
const BURST_SAMPLES: f64 = 2000.0;
/// A period that divides the length of a program's loop sees only some of its events. So periods
/// are primes, none is small, and each is replaced after `ROUND_TIME`.
const MIN_PRIME: u64 = 11;
const ROUND_TIME: Duration = Duration::from_millis(250);
/// How long a round must have had too few samples before its period is shortened.
const MIN_SLOW_TIME: Duration = Duration::from_millis(40);
/// How many samples must have been due before missing ones are taken for a fault.
const MIN_SAMPLES_DUE: u64 = 50;
/// With more samples than this due in a second, a sound PMU can fall behind too.
const MAX_JUDGED_RATE: f64 = 20_000.0;

/// The kinds of event whose samples differ in cost, and whose periods are chosen differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventClass {
    Clock,
    /// A sample costs an interrupt.
    Hardware,
    /// A sample costs a fraction of a microsecond.
    Software,
    /// Each hit traps, sampled or not, so only the end of sampling can limit the cost.
    Watchpoint,
}

/// What has happened under one period.
#[derive(Clone, Copy, Debug)]
pub struct Round {
    pub period: u64,
    pub events: u64,
    pub wall: Duration,
    /// The CPU time of all sampled threads together.
    pub on_cpu: Duration,
    /// Pairs of thread and CPU that have had an event. Each counts to the period on its own.
    pub counters: u64,
    /// Samples that found a ring full.
    pub lost: u64,
}

impl Round {
    /// Whether much of the count has given no sample, and short threads can be the cause.
    pub fn misses_short_threads(&self, delivery: Delivery) -> bool {
        let due = self.events / self.period;
        let missing = due.saturating_sub(delivery.samples + self.lost);
        due >= MIN_SAMPLES_DUE && missing.min(self.counters + delivery.births) > due / 4
    }

    /// Whether the PMU's interrupts are missing, or wait until the thread next enters the kernel,
    /// as QEMU's do. Samples then show where that was, and not where the event happened.
    pub fn is_late(&self, delivery: Delivery, user_only: bool) -> bool {
        // Each counter keeps up to a period, and a new thread has one on each CPU that it visits.
        let kept = self.counters + 2 * delivery.births + self.lost;
        let due = (self.events / self.period).saturating_sub(kept);
        (MIN_SAMPLES_DUE..=(self.on_cpu.as_secs_f64() * MAX_JUDGED_RATE) as u64).contains(&due)
            && (delivery.samples < due / 2
                || user_only && delivery.in_kernel > delivery.samples * 3 / 4)
    }
}

impl EventClass {
    pub fn of(event: &Event) -> Self {
        let clocks = [sys::PERF_COUNT_SW_CPU_CLOCK, sys::PERF_COUNT_SW_TASK_CLOCK].map(u64::from);
        let encoding = &event.encodings[0];
        match event.source {
            Source::Hardware => Self::Hardware,
            Source::Watchpoint { .. } => Self::Watchpoint,
            Source::Software
                if encoding.r#type == sys::PERF_TYPE_SOFTWARE
                    && clocks.contains(&encoding.config) =>
            {
                Self::Clock
            }
            Source::Software => Self::Software,
        }
    }

    /// Whether the period follows the event's rate.
    pub fn adapts(self) -> bool {
        self.wanted_rate().is_some()
    }

    /// Returns the period to use while nothing is known of the event's rate.
    pub fn first_period(self) -> u64 {
        match self {
            Self::Clock => 500_009,
            Self::Hardware => 1_000_003,
            Self::Software | Self::Watchpoint => 1,
        }
    }

    /// Returns the samples wanted in a second, for each CPU that the target keeps busy.
    fn wanted_rate(self) -> Option<f64> {
        match self {
            Self::Hardware => Some(2000.0),
            Self::Software => Some(5000.0),
            Self::Clock | Self::Watchpoint => None,
        }
    }

    /// Returns the samples that each counter may take at any rate. Counters start in step, so with
    /// only one or two each, threads that do the same work would all show the same few events.
    fn samples_per_counter(self) -> f64 {
        if self == Self::Software { 32.0 } else { 4.0 }
    }

    /// Returns the period for the next round, if it is time for one.
    pub fn next_period(self, round: Round) -> Option<u64> {
        // A program that was idle can wake, and interrupts at its idle rate would then swamp it.
        let busy = match self {
            Self::Hardware => round.on_cpu,
            _ => round.on_cpu.max(round.wall),
        };
        let wanted = self.wanted_rate()? * busy.as_secs_f64();
        let ideal = (round.events as f64 / wanted.max(1.0)) as u64;
        let taken = (round.events / round.period) as f64;
        let due = self.samples_per_counter() * round.counters as f64;
        let has_evidence = self == Self::Software || wanted >= 1.0;
        let shorter = || self.allowed_period(ideal.max(round.period / 64));
        let next = match round.period {
            COUNT_ONLY if !has_evidence => self.first_period(),
            COUNT_ONLY => self.allowed_period(ideal.min((round.events as f64 / due) as u64)),
            _ if taken > BURST_SAMPLES + due + 2.0 * wanted => {
                self.allowed_period(ideal.max(MIN_PRIME))
            }
            period if has_evidence && round.wall >= MIN_SLOW_TIME && shorter() < period / 2 => {
                shorter()
            }
            period if period > 1 && round.wall >= ROUND_TIME && taken >= due => {
                self.allowed_period(ideal.max(period + 1))
            }
            period => period,
        };
        (next != round.period).then_some(next)
    }

    /// Returns the allowed period that is next above `ideal`.
    fn allowed_period(self, ideal: u64) -> u64 {
        match (self, ideal) {
            (Self::Hardware, _) => prime_from(ideal.clamp(101, COUNT_ONLY / 2)),
            (_, 0..=1) => 1,
            _ => prime_from(ideal.clamp(MIN_PRIME, COUNT_ONLY / 2)),
        }
    }
}

/// The period of the samples that copy a stack, which cost more, beside others with `period`.
pub fn for_stacks(period: u64) -> u64 {
    match period {
        1 | COUNT_ONLY => period,
        _ => prime_from(3 * period),
    }
}

fn prime_from(least: u64) -> u64 {
    let is_prime = |n: &u64| (2..=n.isqrt()).all(|factor| !n.is_multiple_of(factor));
    (least..).find(is_prime).unwrap_or(least)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The samples in one second of one busy thread, reviewed every 5 ms, and the periods in use.
    fn second(class: EventClass, rate_at: impl Fn(u64) -> u64) -> (u64, Vec<u64>) {
        let (mut periods, mut samples) = (vec![class.first_period()], 0);
        let (mut events, mut wall) = (0, Duration::ZERO);
        for step in 0..200 {
            let period = periods[periods.len() - 1];
            events += rate_at(step) / 200;
            wall += Duration::from_millis(5);
            let on_cpu = wall;
            let next = class.next_period(Round {
                period,
                events,
                wall,
                on_cpu,
                counters: 1,
                lost: 0,
            });
            if next.is_some() || step == 199 {
                samples += events / period;
                periods.extend(next);
                (events, wall) = (0, Duration::ZERO);
            }
        }
        (samples, periods)
    }

    #[test]
    fn any_rate_gives_enough_samples_and_not_too_many() {
        for rate in [1_000, 30_000, 500_000, 2_000_000] {
            let (samples, periods) = second(EventClass::Software, |_| rate);
            assert!((1000..20_000).contains(&samples), "{rate}: {periods:?}");
        }
        for rate in [200_000, 50_000_000, 12_000_000_000] {
            let (samples, periods) = second(EventClass::Hardware, |_| rate);
            assert!((1000..6000).contains(&samples), "{rate}: {periods:?}");
        }
    }

    #[test]
    fn a_burst_after_idling_is_slowed_and_periods_take_turns() {
        let (samples, periods) =
            second(EventClass::Software, |step| (step / 50).min(1) * 1_000_000);
        assert!(samples < 20_000, "{samples}");
        assert!(periods.len() > 3 && periods.is_sorted(), "{periods:?}");
        assert!(periods[1..].iter().all(|it| prime_from(*it) == *it));
    }

    #[test]
    fn many_threads_with_few_events_each_are_sampled_in_full() {
        let round = |period, millis: u64| Round {
            period,
            events: 40 * millis,
            wall: Duration::from_millis(millis),
            on_cpu: Duration::from_millis(millis / 4),
            counters: (10 * millis).min(2000),
            lost: 0,
        };
        assert_eq!(
            EventClass::Software.next_period(round(COUNT_ONLY, 20)),
            Some(1)
        );
        assert_eq!(EventClass::Software.next_period(round(1, 1000)), None);
        assert_eq!(EventClass::Software.next_period(round(1, 3000)), Some(11));
    }

    #[test]
    fn samples_are_late_if_too_few_come_and_short_threads_do_not_explain_it() {
        let round = Round {
            period: 1000,
            events: 400_000,
            wall: ROUND_TIME,
            on_cpu: ROUND_TIME,
            counters: 4,
            lost: 0,
        };
        let is_late = |samples, in_kernel, births, user_only| {
            round.is_late(
                Delivery {
                    samples,
                    in_kernel,
                    births,
                },
                user_only,
            )
        };
        assert!(is_late(0, 0, 0, false) && is_late(95, 0, 0, true) && is_late(390, 380, 0, true));
        assert!(!is_late(398, 20, 0, true) && !is_late(390, 380, 0, false));
        assert!(!is_late(0, 0, 900, true));
    }

    #[test]
    fn an_idle_program_keeps_a_hardware_period_that_is_safe_when_it_wakes() {
        let idle = |period| Round {
            period,
            events: 0,
            wall: MIN_SLOW_TIME,
            on_cpu: Duration::ZERO,
            counters: 0,
            lost: 0,
        };
        assert_eq!(
            EventClass::Hardware.next_period(idle(COUNT_ONLY)),
            Some(1_000_003)
        );
        assert_eq!(EventClass::Hardware.next_period(idle(1_000_003)), None);
    }
}
