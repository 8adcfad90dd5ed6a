//! Events for a daemon, which goes on without those that this machine does not know.

use fnpmu_common::MAX_EVENTS;

use crate::error::Usage;
use crate::event::{self, Machine, Selection};
use crate::model::{EventState, EventStatus};

/// Lists in perf's syntax, and the names of presets. With neither, the default set is meant.
#[derive(Clone, Debug, Default)]
pub struct Wish {
    pub lists: Vec<String>,
    pub presets: Vec<String>,
}

/// The counters that several wishes share.
pub struct Union {
    pub selection: Selection,
    pub unknown: Vec<EventState>,
    /// Nobody has named an event.
    pub is_default: bool,
    /// For each wish, the names of its events. `None` is all of them.
    pub shares: Vec<Option<Vec<String>>>,
}

impl Wish {
    fn is_default(&self) -> bool {
        self.lists.is_empty() && self.presets.is_empty()
    }
}

pub fn unite(wishes: &[Wish], machine: &Machine) -> Result<Union, Usage> {
    let default = event::select(&[], &[], machine)?;
    if wishes.iter().all(Wish::is_default) {
        return Ok(Union {
            selection: default,
            unknown: Vec::new(),
            is_default: true,
            shares: vec![None; wishes.len()],
        });
    }
    let names = |events: &[event::Event]| events.iter().map(|event| event.name.clone()).collect();
    let default = Wish {
        lists: names(&default.events),
        presets: Vec::new(),
    };
    let (mut all, mut shares) = (Wish::default(), Vec::new());
    for wish in wishes {
        let wish = if wish.is_default() { &default } else { wish };
        let (events, _) = event::describe_known(&wish.lists, &wish.presets, machine)?;
        shares.push(Some(names(&events)));
        all.lists.extend_from_slice(&wish.lists);
        all.presets.extend_from_slice(&wish.presets);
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
    });
    Ok(Union {
        selection: Selection {
            events,
            notices: Vec::new(),
        },
        unknown: unknown.collect(),
        is_default: false,
        shares,
    })
}
