//! The two times of `--off-cpu`. The switch hook counts them, and all else takes them for events.

use fnpmu_common::MAX_EVENTS;
use perf_event_open_sys::bindings::{PERF_COUNT_SW_DUMMY, PERF_TYPE_SOFTWARE};

use super::resolve::new_event;
use super::{Bias, Encoding, Event, Source};
use crate::error::Usage;
use crate::text::units::WAITS;

/// Returns `events` and after them the two times.
pub fn with_waits(events: &[Event]) -> Result<Vec<Event>, Usage> {
    let room = MAX_EVENTS - WAITS.len();
    if events.len() > room {
        return Err(Usage(format!(
            "{} events were asked for, and beside the times off the CPU there is room for {room}: \
             leave some for a second run",
            events.len()
        )));
    }
    if let Some(Event { name, .. }) = events.iter().find(|it| WAITS.contains(&&*it.name)) {
        return Err(Usage(format!(
            "a time off the CPU is called `{name}` too: change name="
        )));
    }
    let wait = |(name, set): (&str, usize)| {
        let idle = Encoding::new(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_DUMMY.into());
        Event {
            set,
            ..new_event(name.into(), vec![idle], Source::Software, Bias::Repeatable)
        }
    };
    let waits = WAITS.into_iter().zip(events.len()..).map(wait);
    Ok(events.iter().cloned().chain(waits).collect())
}
