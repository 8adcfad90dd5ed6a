//! The first half of a hunt: how long to sample, and how much time is then left for counting.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Options;
use super::progress::Progress;
use crate::logging;
use crate::sampling::Profiler;
use crate::session::{StopConditions, StopReason};
use crate::text::printable;
use crate::text::units::counted;

const DEFAULT_SAMPLING_TIME: Duration = Duration::from_secs(1);
/// Unless a time was given, sampling goes on for this long while it has too few samples.
const EXTENDED_SAMPLING_TIME: Duration = Duration::from_millis(2500);
const ENOUGH_SAMPLES: u64 = 400;
const DEFAULT_COUNTING_TIME: Duration = Duration::from_millis(1500);

/// What follows the sampling.
#[derive(Clone, Copy)]
pub enum Next {
    /// Count for this long, or with `None` for as long as the launched command runs.
    Count(Option<Duration>),
    Stop(StopReason),
}

pub fn announce(profiler: &Profiler) {
    for why in profiler
        .sampled
        .fallback
        .iter()
        .chain(&profiler.sampled.gap)
    {
        tracing::info!("{why}");
    }
    let event = printable(&profiler.sampled.event.name);
    logging::say(&match profiler.processes().len() {
        0 => format!("sampling {event} once there is a process"),
        1 => format!("sampling {event} in 1 process"),
        several => format!("sampling {event} in {several} processes"),
    });
}

pub fn sample(
    options: &Options,
    profiler: &mut Profiler,
    stop: &mut StopConditions,
) -> Result<Next> {
    let half = options.session.duration.map(|whole| whole / 2);
    let mut progress = Progress::new(stop.command.is_some());
    let may_start_late = options.session.wait || stop.command.is_some();
    let mut since = Instant::now();
    loop {
        let had_fallback = profiler.sampled.fallback.is_some();
        let reason = stop.work_until(profiler, Instant::now() + Profiler::TICK)?;
        if !had_fallback && let Some(why) = &profiler.sampled.fallback {
            progress.suspend(|| tracing::info!("{why}"));
            since = Instant::now();
        }
        // A process that has yet to start, or to get work, is timed from its first sample.
        if may_start_late && profiler.samples() == 0 {
            since = Instant::now();
        }
        let target_ended = stop.command.is_none() && profiler.has_ended();
        if let Some(reason) = reason.or(target_ended.then_some(StopReason::TargetEnded)) {
            return Ok(Next::Stop(reason));
        }
        let spent = since.elapsed();
        let length = match options.sampling_time.or(half) {
            Some(length) => length,
            None if profiler.samples() < ENOUGH_SAMPLES && spent >= DEFAULT_SAMPLING_TIME => {
                EXTENDED_SAMPLING_TIME
            }
            None => DEFAULT_SAMPLING_TIME,
        };
        if spent >= length || profiler.is_at_limit() {
            return Ok(match stop.deadline.map(|it| it - Instant::now()) {
                Some(Duration::ZERO) => Next::Stop(StopReason::TimeUp),
                None if stop.command.is_none() => Next::Count(Some(DEFAULT_COUNTING_TIME)),
                left => Next::Count(left),
            });
        }
        progress.show(spent, length, || counted(profiler.samples(), "sample"));
    }
}
