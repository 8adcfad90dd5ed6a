//! Turns `-e` and `--preset` into the events of one run.

use std::slice;

use fnpmu_common::MAX_EVENTS;

use super::generic::{Generic, denominator};
use super::resolve::resolve;
use super::{DRAM_LOADS, Event, Machine, PAGE_WALKS, syntax};
use crate::error::Usage;

/// The default events, which are few enough that common PMUs count them all at once.
const DEFAULT: &str = "cycles,instructions,cache-misses,branch-misses";
const SOFTWARE: &str = "page-faults,context-switches,cpu-migrations";

const PRESETS: [(&str, &str); 8] = [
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
    ("memory", DRAM_LOADS),
    ("page-walks", PAGE_WALKS),
    ("branch", "branches,branch-misses"),
    (
        "stalls",
        "cycles,instructions,stalled-cycles-frontend,stalled-cycles-backend",
    ),
    ("software", SOFTWARE),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selection {
    /// The events in the order given, `-e` before presets. Their names are unique.
    pub events: Vec<Event>,
    pub notices: Vec<String>,
}

pub fn preset_names() -> [&'static str; PRESETS.len()] {
    PRESETS.map(|(name, _)| name)
}

/// Returns the events to measure: at most `MAX_EVENTS`, or the defaults if none is asked for.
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
        let extra = events[MAX_EVENTS..].iter().take(8);
        let extra: Vec<&str> = extra.map(|event| event.name.as_str()).collect();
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

/// Returns the software events that replace the defaults where no hardware event counts.
pub fn software_fallback() -> Selection {
    let events = describe(&[], &["software".into()], &Machine::default());
    Selection {
        events: events.expect("software events need no PMU"),
        notices: vec![format!(
            "this machine has no working hardware counters (PMU), so fnpmu counts software events: {}",
            SOFTWARE.replace(',', ", ")
        )],
    }
}

/// Resolves exactly the events that were asked for, with no default and no limit on their number.
pub fn describe(
    lists: &[String],
    presets: &[String],
    machine: &Machine,
) -> Result<Vec<Event>, Usage> {
    resolve_all(lists, presets, machine, None)
}

/// Resolves one event's name on this machine.
pub fn named(name: &str) -> Result<Event, Usage> {
    Ok(describe(&[name.to_owned()], &[], &Machine::discover())?.remove(0))
}

/// Well-formed events that this machine cannot encode: each as it was written, with the reason.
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
        let Some((_, list)) = PRESETS
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(preset))
        else {
            let names = preset_names().join(", ");
            return Err(Usage(format!(
                "there is no preset {preset:?}: choose from {names}"
            )));
        };
        let list = without_twins(list, machine).map_err(Usage)?;
        add_list(&mut events, &list, false, machine, unknown.as_deref_mut()).map_err(Usage)?;
    }
    join_ratios(&mut events);
    Ok(events)
}

/// Drops each event of a preset that counts the same as a later one, which has the plainer name.
fn without_twins(list: &str, machine: &Machine) -> Result<String, String> {
    let mut events = Vec::new();
    add_list(&mut events, list, false, machine, None)?;
    let has_twin = |index: usize| {
        let meaning = &events[index].meaning;
        meaning.is_some() && events[index + 1..].iter().any(|it| it.meaning == *meaning)
    };
    let kept = (0..events.len()).filter(|&index| !has_twin(index));
    Ok(Vec::from_iter(kept.map(|index| events[index].name.as_str())).join(","))
}

/// Lists the generic events, and those that sysfs names for PMUs that fnpmu can use.
pub fn catalogue(machine: &Machine) -> Vec<Event> {
    let mut names = Generic::names();
    names.extend([DRAM_LOADS, PAGE_WALKS].map(String::from));
    for pmu in &machine.pmus {
        let mut own = pmu.event_names();
        own.retain(|name| Generic::find(name).is_none());
        names.extend(own.iter().map(|name| format!("{}/{name}/", pmu.name)));
    }
    let described = |name| describe(slice::from_ref(name), &[], machine);
    names.iter().flat_map(described).flatten().collect()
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
            let known = events.iter().position(|known| known.name == event.name);
            let index = known.unwrap_or(events.len());
            match events.get(index) {
                Some(known)
                    if known.encodings == event.encodings && known.source == event.source => {}
                Some(Event { name, .. }) => {
                    let why = format!("another event is already called `{name}`: change name=");
                    return Err(syntax::error_in(spec.text, &why));
                }
                None => events.push(Event {
                    set: index,
                    required,
                    ..event
                }),
            }
            join(events, *leader.get_or_insert(index), index);
        }
    }
    Ok(())
}

/// Puts both parts of each ratio into one set, since they must be counted in the same calls.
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

/// Merges the sets of the events at indexes `a` and `b`.
fn join(events: &mut [Event], a: usize, b: usize) {
    let (a, b) = (events[a].set, events[b].set);
    for event in events.iter_mut().filter(|event| event.set == a.max(b)) {
        event.set = a.min(b);
    }
}
