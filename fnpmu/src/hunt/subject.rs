//! Which event to sample.

use anyhow::{Context, Result, bail};

use crate::event::{self, Event, Machine, Source};
use crate::kernel::counter::Counters;
use crate::model::EventStatus;

#[derive(Clone, Debug)]
pub struct Subject {
    pub event: Event,
    /// Why it is the clock, which the user did not ask for.
    pub stands_in: Option<String>,
}

impl Subject {
    /// The first of `events` that counts. With `strict`, one that was named and does not is an error.
    pub fn among(events: &[Event], is_default: bool, strict: bool) -> Result<Self> {
        let mut first = None;
        for event in events {
            // It has no address until there is a process.
            if !matches!(event.source, Source::Watchpoint { symbol: Some(_) }) {
                let state = Counters::assess(event)?;
                if !matches!(state.status, EventStatus::Counting | EventStatus::Rotating) {
                    if event.required && strict {
                        let reason = state.reason.unwrap_or_default();
                        bail!("cannot count {}: {reason}", event.name);
                    }
                    continue;
                }
            }
            first = first.or(Some(event));
        }
        match first {
            Some(event) if !is_default || event.source == Source::Hardware => Ok(Self {
                event: event.clone(),
                stands_in: None,
            }),
            _ if is_default => Self::clock("this machine cannot count cycles", false),
            _ => Self::clock("none of the events counts on this machine", false),
        }
    }

    pub(super) fn clock(because: &str, user_only: bool) -> Result<Self> {
        let name = if user_only {
            "cpu-clock:u"
        } else {
            "cpu-clock"
        };
        let mut events = event::describe(&[name.into()], &[], &Machine::discover())?;
        Ok(Self {
            event: events.pop().context("there is no clock to sample")?,
            stands_in: Some(format!(
                "{because}, so functions are ranked by CPU time ({name})"
            )),
        })
    }
}
