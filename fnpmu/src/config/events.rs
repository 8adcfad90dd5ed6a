//! Merges the events of a daemon's targets. An event that this machine lacks is no error.

use fnpmu_common::MAX_EVENTS;

use crate::error::Usage;
use crate::event::{self, Machine, Selection};
use crate::model::{EventState, EventStatus};

/// The events that one target asks for: lists in perf's syntax, and the names of presets. With
/// neither, the target gets the default events.
#[derive(Clone, Debug, Default)]
pub struct EventRequest {
    pub lists: Vec<String>,
    pub presets: Vec<String>,
}

/// The events of all targets together.
pub struct MergedEvents {
    pub selection: Selection,
    pub unknown: Vec<EventState>,
    /// Whether no target has named an event.
    pub is_default: bool,
    /// For each target, the names of its events. `None` stands for all of `selection`.
    pub names: Vec<Option<Vec<String>>>,
}

impl EventRequest {
    fn is_default(&self) -> bool {
        self.lists.is_empty() && self.presets.is_empty()
    }
}

/// Merges the requests, and fails if together they need more than `MAX_EVENTS` counters.
pub fn merge_events(requests: &[EventRequest], machine: &Machine) -> Result<MergedEvents, Usage> {
    let default = event::select(&[], &[], machine)?;
    if requests.iter().all(EventRequest::is_default) {
        return Ok(MergedEvents {
            selection: default,
            unknown: Vec::new(),
            is_default: true,
            names: vec![None; requests.len()],
        });
    }
    let names = |events: &[event::Event]| events.iter().map(|event| event.name.clone()).collect();
    let default = EventRequest {
        lists: names(&default.events),
        presets: Vec::new(),
    };
    let (mut all, mut per_target) = (EventRequest::default(), Vec::new());
    for request in requests {
        let request = if request.is_default() {
            &default
        } else {
            request
        };
        let (events, _) = event::describe_known(&request.lists, &request.presets, machine)?;
        per_target.push(Some(names(&events)));
        all.lists.extend_from_slice(&request.lists);
        all.presets.extend_from_slice(&request.presets);
    }
    let (events, unknown) = event::describe_known(&all.lists, &all.presets, machine)?;
    if events.len() > MAX_EVENTS {
        let names: Vec<String> = names(&events);
        return Err(Usage(format!(
            "{} different events are asked for, and one daemon counts at most {MAX_EVENTS} for all \
             its targets together: leave some out of {}",
            names.len(),
            names.join(", ")
        )));
    }
    let unknown = unknown.into_iter().map(|(name, reason)| EventState {
        name,
        status: EventStatus::Unsupported,
        reason: Some(reason),
        ..EventState::default()
    });
    Ok(MergedEvents {
        selection: Selection {
            events,
            notices: Vec::new(),
        },
        unknown: unknown.collect(),
        is_default: false,
        names: per_target,
    })
}
