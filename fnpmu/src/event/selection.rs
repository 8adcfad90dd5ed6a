//! From `-e` and `--preset` to the events of one run.

use std::slice;

use fnpmu_common::MAX_EVENTS;

use super::generic::{Generic, denominator};
use super::modifiers::Modifiers;
use super::resolve::{self, resolve};
use super::{Event, Machine, syntax};
use crate::error::Usage;

/// Few enough that common PMUs count them all at once.
const DEFAULT: &str = "cycles,instructions,cache-misses,branch-misses";
const SOFTWARE: &str = "page-faults,context-switches,cpu-migrations";

const PRESETS: [(&str, &str); 6] = [
    (
        "basic",
        "cycles,instructions,cache-references,cache-misses,branches,branch-misses",
    ),
    (
        "cache",
        "cache-references,cache-misses,L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    ),
    (
        "tlb",
        "dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    ),
    ("branch", "branches,branch-misses"),
    (
        "stalls",
        "cycles,instructions,stalled-cycles-frontend,stalled-cycles-backend",
    ),
    ("software", SOFTWARE),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// In the order given, `-e` before presets. No two have one name.
    pub events: Vec<Event>,
    pub notices: Vec<String>,
}

pub fn preset_names() -> [&'static str; PRESETS.len()] {
    PRESETS.map(|(name, _)| name)
}

/// The events to measure: at most `MAX_EVENTS`, and a default set when none is asked for.
pub fn select(lists: &[String], presets: &[String], machine: &Machine) -> Result<Selection, Usage> {
    let mut events = describe(lists, presets, machine)?;
    if events.is_empty() {
        if !machine.has_pmu() {
            return Ok(software_fallback());
        }
        add_list(&mut events, DEFAULT, false, machine, None).map_err(Usage)?;
        join_ratios(&mut events);
    }
    if events.len() > MAX_EVENTS {
        let extra: Vec<&str> = events[MAX_EVENTS..]
            .iter()
            .take(8)
            .map(|event| event.name.as_str())
            .collect();
        return Err(Usage(format!(
            "{} events were asked for, and one run counts at most {MAX_EVENTS}: leave some for a \
             second run, such as {}",
            events.len(),
            extra.join(", ")
        )));
    }
    Ok(Selection {
        events,
        notices: Vec::new(),
    })
}

/// What stands in for the default set where no hardware event counts.
pub fn software_fallback() -> Selection {
    let events = SOFTWARE
        .split(',')
        .filter_map(Generic::find)
        .enumerate()
        .map(|(set, generic)| {
            let mut event = resolve::generic(generic, &[]);
            resolve::modify(&mut event, Modifiers::default());
            Event {
                set,
                required: false,
                ..event
            }
        });
    Selection {
        events: events.collect(),
        notices: vec![format!(
            "this machine has no working hardware counters (PMU), so fnpmu counts software events: {}",
            SOFTWARE.replace(',', ", ")
        )],
    }
}

/// Exactly the events that were asked for, however many.
pub fn describe(
    lists: &[String],
    presets: &[String],
    machine: &Machine,
) -> Result<Vec<Event>, Usage> {
    resolve_all(lists, presets, machine, None)
}

/// Events that are well formed and have no encoding here: each as it was written, and why.
type Unknown = Vec<(String, String)>;

/// Like [`describe`], but an event that this machine does not know is no error.
pub fn describe_known(
    lists: &[String],
    presets: &[String],
    machine: &Machine,
) -> Result<(Vec<Event>, Unknown), Usage> {
    let mut unknown = Vec::new();
    let events = resolve_all(lists, presets, machine, Some(&mut unknown))?;
    unknown.sort();
    unknown.dedup();
    Ok((events, unknown))
}

fn resolve_all(
    lists: &[String],
    presets: &[String],
    machine: &Machine,
    mut unknown: Option<&mut Unknown>,
) -> Result<Vec<Event>, Usage> {
    let mut events = Vec::new();
    for list in lists {
        add_list(&mut events, list, true, machine, unknown.as_deref_mut()).map_err(Usage)?;
    }
    for preset in presets {
        let Some((_, list)) = PRESETS.iter().find(|(name, _)| name == preset) else {
            let names = preset_names().join(", ");
            return Err(Usage(format!(
                "there is no preset {preset:?}: choose from {names}"
            )));
        };
        add_list(&mut events, list, false, machine, unknown.as_deref_mut()).map_err(Usage)?;
    }
    join_ratios(&mut events);
    Ok(events)
}

/// The generic events, and those that sysfs names for PMUs that fnpmu can use.
pub fn catalogue(machine: &Machine) -> Vec<Event> {
    let mut names: Vec<String> = Generic::all().into_iter().map(|event| event.name).collect();
    for pmu in &machine.pmus {
        let own = pmu
            .event_names()
            .into_iter()
            .filter(|name| Generic::find(name).is_none());
        names.extend(own.map(|name| format!("{}/{name}/", pmu.name)));
    }
    let described = names
        .iter()
        .map(|name| describe(slice::from_ref(name), &[], machine));
    described.flatten().flatten().collect()
}

fn add_list(
    events: &mut Vec<Event>,
    list: &str,
    required: bool,
    machine: &Machine,
    mut unknown: Option<&mut Unknown>,
) -> Result<(), String> {
    for group in syntax::parse(list)? {
        let mut leader = None;
        for spec in group {
            let event = match (resolve(&spec, machine), &mut unknown) {
                (Ok(event), _) => event,
                (Err(why), None) => return Err(syntax::error_in(spec.text, &why)),
                (Err(why), Some(unknown)) => {
                    unknown.push((spec.label.unwrap_or(spec.text).to_owned(), why));
                    continue;
                }
            };
            let index = match events.iter().position(|known| known.name == event.name) {
                Some(index)
                    if (&events[index].encodings, &events[index].source)
                        == (&event.encodings, &event.source) =>
                {
                    index
                }
                Some(_) => {
                    let why = format!(
                        "another event is already called `{}`: change name=",
                        event.name
                    );
                    return Err(syntax::error_in(spec.text, &why));
                }
                None => {
                    events.push(Event {
                        set: events.len(),
                        required,
                        ..event
                    });
                    events.len() - 1
                }
            };
            join(events, *leader.get_or_insert(index), index);
        }
    }
    Ok(())
}

/// A ratio is meaningful only if both of its parts were counted in the same calls.
fn join_ratios(events: &mut [Event]) {
    for index in 0..events.len() {
        let name = &events[index].name;
        let (base, modifiers) = name.split_at(name.find(':').unwrap_or(name.len()));
        let Some(wanted) = denominator(base).map(|whole| whole + modifiers) else {
            continue;
        };
        if let Some(other) = events.iter().position(|event| event.name == wanted) {
            join(events, index, other);
        }
    }
}

fn join(events: &mut [Event], a: usize, b: usize) {
    let (a, b) = (events[a].set, events[b].set);
    for event in events.iter_mut().filter(|event| event.set == a.max(b)) {
        event.set = a.min(b);
    }
}
