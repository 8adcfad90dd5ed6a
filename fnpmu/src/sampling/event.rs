//! Which event to sample.

use anyhow::{Result, bail};

use crate::event::{self, Event, Source};
use crate::kernel::counter::Counters;
use crate::model::EventStatus;

#[derive(Clone, Debug)]
pub struct SampledEvent {
    pub event: Event,
    /// Why `event` is the clock, if the user asked for something else.
    pub fallback: Option<String>,
    /// Why some of the event's occurrences cannot be sampled.
    pub gap: Option<String>,
}

impl SampledEvent {
    /// Chooses the first of `events` that counts, or else the clock. With `strict`, it is an error
    /// if an event that the user named does not count.
    pub fn choose(events: &[Event], is_default: bool, strict: bool) -> Result<Self> {
        let (mut first, mut is_held) = (None, false);
        for event in events {
            let mut gap = None;
            // A watchpoint on a symbol cannot be tried: it has no address until there is a process.
            if !matches!(event.source, Source::Watchpoint { symbol: Some(_) }) {
                let state = Counters::assess(event)?;
                is_held |= state.status == EventStatus::Lost;
                if !matches!(state.status, EventStatus::Counting | EventStatus::Rotating) {
                    let reason = state.reason.unwrap_or_default();
                    if event.required && strict {
                        bail!("cannot count {}: {reason}", event.name);
                    } else if first.is_none() && !is_default {
                        tracing::warn!("cannot sample {}: {reason}", event.name);
                    }
                    continue;
                }
                gap = state
                    .reason
                    .map(|reason| format!("{}: {reason}", event.name));
            }
            first = first.or(Some((event, gap)));
        }
        match first {
            Some((event, gap)) if !is_default || event.source == Source::Hardware => Ok(Self {
                event: event.clone(),
                fallback: None,
                gap,
            }),
            _ if is_held => Self::clock("another tool holds the hardware counters", false),
            _ if is_default => Self::clock("this machine cannot count cycles", false),
            _ => Self::clock("none of the events counts on this machine", false),
        }
    }

    pub(super) fn clock(because: &str, user_only: bool) -> Result<Self> {
        let name = format!("cpu-clock{}", if user_only { ":u" } else { "" });
        Ok(Self {
            event: event::named(&name)?,
            fallback: Some(format!(
                "{because}, so functions are ranked by CPU time ({name})"
            )),
            gap: None,
        })
    }
}
