//! Looks up what an event's name means on one machine.

use std::fs;

use itertools::Itertools;
use perf_event_open_sys::bindings::{
    PERF_PMU_TYPE_SHIFT, PERF_TYPE_MAX, PERF_TYPE_RAW, PERF_TYPE_TRACEPOINT,
};

use super::generic::Generic;
use super::meaning::{Answer, DRAM_LOADS, PAGE_WALKS, answer, meaning};
use super::modifiers::Modifiers;
use super::pmu::{Pmu, PmuKind, file_names};
use super::syntax::{Head, Spec, Term, raw_code};
use super::vendor::{self, Lookup};
use super::{Bias, Encoding, Event, Machine, Source};
use crate::suggest::nearest;

/// Returns the event that `spec` names, as a required event in set 0.
pub fn resolve(spec: &Spec, machine: &Machine) -> Result<Event, String> {
    let mut event = match (&spec.head, spec.terms.as_deref()) {
        (Head::Name(name), None) => by_name(name, machine)?,
        (Head::Name(name), Some(terms)) => with_terms(name, terms, machine)?,
        (Head::Watchpoint(watchpoint), terms) => {
            only_name(terms.unwrap_or_default())?;
            let symbol = watchpoint.symbol.map(String::from);
            let (name, source) = (watchpoint.to_string(), Source::Watchpoint { symbol });
            new_event(name, vec![watchpoint.encoding()], source, Bias::Repeatable)
        }
    };
    event.meaning = meaning_of(&event, machine);
    // Hardware events default to `:u`.
    let modifiers = match event.source {
        Source::Hardware => spec.modifiers.or_user(),
        _ => spec.modifiers,
    };
    event.name = spec
        .label
        .map_or(modifiers.suffixed(&event.name), String::from);
    for encoding in &mut event.encodings {
        modifiers.apply(encoding);
        // Only user-mode counts miss the instructions before a moved entry probe.
        if encoding.exclude_user && event.bias == Bias::Instructions {
            event.bias = Bias::Repeatable;
        }
    }
    Ok(event)
}

/// What an event that has no modifiers yet counts on each kind of core that it is encoded for.
fn meaning_of(event: &Event, machine: &Machine) -> Option<String> {
    if event.source != Source::Hardware || event.absence.is_some() {
        return None;
    }
    let is_raw = raw_code(&event.name).is_some() || event.name.contains('=');
    let counts_it = |pmu: &&Pmu| (event.encodings.iter()).any(|it| it.cpus == machine.cpus_of(pmu));
    let on_kind = |pmu| match machine.design_of(pmu) {
        design if is_raw => Some(format!("what that code selects on {design}")),
        design => meaning(&event.name, design).map(String::from),
    };
    let meanings = machine.cores().filter(counts_it).filter_map(on_kind);
    Some(meanings.dedup().join(", or ")).filter(|text| !text.is_empty())
}

/// Encodes [`DRAM_LOADS`] or [`PAGE_WALKS`] for each kind of core that has such an event.
fn by_meaning(name: &str, machine: &Machine) -> Event {
    let encode = |pmu: &Pmu| {
        let mut encoding = match answer(name, machine.design_of(pmu))? {
            Answer::Code(code) => Encoding::new(pmu.r#type, code),
            Answer::InSysfs(event) => pmu.encode(&[Term::bare(event)]).ok()?,
            Answer::Generic(event) => {
                let kinds = hybrid_pmus([pmu].into_iter(), machine);
                generic(Generic::find(event)?, &kinds).encodings.pop()?
            }
        };
        encoding.cpus = machine.cpus_of(pmu);
        Some(encoding)
    };
    let encodings = machine.cores().filter_map(encode).collect();
    let mut event = new_event(name.into(), encodings, Source::Hardware, Bias::Noisy);
    if event.encodings.is_empty() {
        event.encodings.push(Encoding::new(PERF_TYPE_RAW, 0));
        event.absence = Some("fnpmu knows no event of this CPU that counts it".into());
    }
    event
}

/// Returns " Did you mean …?" with its leading space, or nothing if no name is near.
pub fn did_you_mean(typed: &str, known: &[String]) -> String {
    match nearest(typed, known.iter().map(String::as_str)) {
        names if names.is_empty() => String::new(),
        names => format!(" Did you mean {}?", names.join(" or ")),
    }
}

/// Encodes a generic event. `kinds` are the core PMUs that each need their own encoding.
fn generic(generic: Generic, kinds: &[&Pmu]) -> Event {
    let plain = Encoding::new(generic.r#type, generic.config);
    if generic.is_software() {
        return new_event(generic.name, vec![plain], Source::Software, generic.bias);
    }
    let for_kind = |pmu: &&Pmu| {
        // The config's upper half selects the PMU (`perf_init_event` in kernel/events/core.c).
        // Arm's driver goes by the CPU instead, and its older versions refuse that half.
        let r#type = if pmu.is_intel_hybrid() { pmu.r#type } else { 0 };
        Encoding {
            config: plain.config | u64::from(r#type) << PERF_PMU_TYPE_SHIFT,
            cpus: pmu.cpus.clone(),
            ..plain.clone()
        }
    };
    let encodings = match kinds {
        [] => vec![plain.clone()],
        _ => kinds.iter().map(for_kind).collect(),
    };
    new_event(generic.name, encodings, Source::Hardware, generic.bias)
}

pub(super) fn new_event(
    name: String,
    encodings: Vec<Encoding>,
    source: Source,
    bias: Bias,
) -> Event {
    Event {
        name,
        encodings,
        source,
        bias,
        set: 0,
        required: true,
        meaning: None,
        absence: None,
    }
}

/// Returns those of `pmus` that cover only some of the cores, as on a hybrid CPU.
fn hybrid_pmus<'a>(pmus: impl Iterator<Item = &'a Pmu>, machine: &Machine) -> Vec<&'a Pmu> {
    pmus.filter(|pmu| machine.cpus_of(pmu).is_some()).collect()
}

fn by_name(name: &str, machine: &Machine) -> Result<Event, String> {
    if let Some(found) = Generic::find(name) {
        return Ok(generic(found, &hybrid_pmus(machine.cores(), machine)));
    }
    if let Some(question) = question(name) {
        return Ok(by_meaning(question, machine));
    }
    if let Some(event) = in_sysfs(name, &[], machine) {
        return event;
    }
    if let Some(code) = raw_code(name) {
        return Ok(raw(code, machine));
    }
    if ["duration_time", "user_time", "system_time"].contains(&name) {
        return Err(
            "perf computes it outside the kernel. fnpmu always reports wall and CPU time".into(),
        );
    }
    let pair = name.split_once(':').filter(|_| !name.contains("::"));
    if let Some((event, letters)) = pair
        && (Generic::find(event).is_some()
            || question(event).is_some()
            || raw_code(event).is_some())
        && !machine
            .tracepoints()
            .is_ok_and(|it| it.join(event).is_dir())
    {
        Modifiers::parse(letters)?;
        return Err("modifiers are missing after the colon".into());
    }
    let tracepoint = match pair.map(|(system, event)| tracepoint(system, event, machine)) {
        Some(Ok(event)) => return Ok(event),
        Some(Err(why)) => Some(why),
        None => None,
    };
    let lookup = match machine.is_local {
        true => vendor::look_up(name),
        false => Lookup::Unknown,
    };
    let advice = match lookup {
        // libpfm4 also has loose spellings of the generic events, which would get a second name.
        Lookup::Found(found) if found.r#type == PERF_TYPE_RAW || found.r#type >= PERF_TYPE_MAX => {
            return from_vendor(name, found, machine);
        }
        Lookup::Invalid(why) => return Err(why),
        Lookup::NotInstalled => ", and vendors' names need libpfm4 to be installed",
        Lookup::UnknownCpu if machine.has_pmu() => {
            ". The installed libpfm4 is too old to know this CPU: give the event's code, as in \
             r20d1, which `perf list --details` shows, or use --preset memory or page-walks"
        }
        _ if name.contains('.') && !machine.has_pmu() => {
            ", which has no hardware counters (PMU), and so none of a CPU vendor's events"
        }
        Lookup::Found(_) | Lookup::Unknown | Lookup::UnknownCpu => "",
    };
    Err(tracepoint.unwrap_or_else(|| {
        let mut known = Generic::names();
        known.extend([DRAM_LOADS, PAGE_WALKS].map(String::from));
        known.extend(machine.usable_pmus().flat_map(Pmu::event_names));
        let hint = did_you_mean(name, &known);
        format!("no such event.{hint} `fnpmu events` lists those of this machine{advice}")
    }))
}

fn question(name: &str) -> Option<&'static str> {
    let mut questions = [DRAM_LOADS, PAGE_WALKS].into_iter();
    questions.find(|it| it.eq_ignore_ascii_case(name))
}

fn with_terms(name: &str, terms: &[Term], machine: &Machine) -> Result<Event, String> {
    let absent = Pmu::absent_x86();
    let mut pmus = machine.pmus_named(name);
    if name == "cpu" && cfg!(target_arch = "x86_64") && !machine.has_pmu() {
        pmus.push(&absent);
    }
    if !pmus.is_empty() {
        return on_pmus(spelled(name, terms), &pmus, terms, machine);
    }
    if !terms.is_empty()
        && let Some(event) = in_sysfs(name, terms, machine)
    {
        return event;
    }
    match by_name(name, machine) {
        Ok(event) => only_name(terms).map(|()| event),
        Err(why) if terms.is_empty() => Err(why),
        Err(_) => {
            let names: Vec<String> = machine.usable_pmus().map(|pmu| pmu.name.clone()).collect();
            let hint = did_you_mean(name, &names);
            Err(format!(
                "this machine has no PMU `{name}`.{hint} It has {}",
                names.join(", ")
            ))
        }
    }
}

fn only_name(terms: &[Term]) -> Result<(), String> {
    match terms.first() {
        Some(term) => Err(format!(
            "`{}` does not apply: this event is counted, and takes only name=",
            term.key
        )),
        None => Ok(()),
    }
}

fn spelled(pmu: &str, terms: &[Term]) -> String {
    let terms: Vec<String> = terms.iter().map(Term::to_string).collect();
    format!("{pmu}/{}/", terms.join(","))
}

/// Resolves an event from sysfs that is named without its PMU. Returns `None` if there is none.
fn in_sysfs(typed: &str, extra: &[Term], machine: &Machine) -> Option<Result<Event, String>> {
    let has_it = |pmu: &&Pmu| pmu.event_name(typed).is_some();
    let mut pmus: Vec<&Pmu> = machine.cores().filter(has_it).collect();
    if pmus.is_empty() {
        pmus.push(machine.pmus.iter().find(has_it)?);
    }
    let key = pmus[0].event_name(typed)?;
    let terms = [&[Term::bare(&key)], extra].concat();
    let name = match (pmus[0].kind, extra) {
        (PmuKind::Core, []) => key.clone(),
        (PmuKind::Core, _) => spelled(&key, extra),
        _ => spelled(&pmus[0].name, &terms),
    };
    Some(on_pmus(name, &pmus, &terms, machine))
}

/// Encodes `terms` on `pmus`, which is not empty. A PMU that lacks the event is left out.
fn on_pmus(
    name: String,
    pmus: &[&Pmu],
    terms: &[Term],
    machine: &Machine,
) -> Result<Event, String> {
    if let Some(why) = pmus.iter().find_map(|pmu| pmu.refusal()) {
        return Err(why);
    }
    let (mut found, mut refusal) = (Vec::new(), String::new());
    for &pmu in pmus {
        match pmu.encode(terms) {
            Ok(mut encoding) => {
                encoding.cpus = machine.cpus_of(pmu);
                found.push((pmu, encoding));
            }
            Err(why) => refusal = why,
        }
    }
    let Some((pmu, first)) = found.first() else {
        if let [Term { key, value: None }] = terms
            && let Some(known) = Generic::find(key)
            && pmus[0].kind == PmuKind::Core
            && !known.is_software()
        {
            return Ok(Event {
                name,
                ..generic(known, &hybrid_pmus(pmus.iter().copied(), machine))
            });
        }
        return Err(refusal);
    };
    let (source, bias) = match pmu.kind {
        PmuKind::Core => (Source::Hardware, pmu.bias(first.config)),
        _ => (Source::Software, Bias::Repeatable),
    };
    let encodings = found.into_iter().map(|(_, encoding)| encoding).collect();
    Ok(new_event(name, encodings, source, bias))
}

fn raw(config: u64, machine: &Machine) -> Event {
    let on_kind = |pmu: &&Pmu| Encoding {
        cpus: pmu.cpus.clone(),
        ..Encoding::new(pmu.r#type, config)
    };
    let encodings = match &hybrid_pmus(machine.cores(), machine)[..] {
        [] => vec![Encoding::new(PERF_TYPE_RAW, config)],
        kinds => kinds.iter().map(on_kind).collect(),
    };
    let bias = core_bias(config, machine);
    new_event(format!("r{config:x}"), encodings, Source::Hardware, bias)
}

fn core_bias(config: u64, machine: &Machine) -> Bias {
    let core = machine.cores().next();
    core.map_or(Bias::Noisy, |pmu| pmu.bias(config))
}

fn from_vendor(name: &str, mut encoding: Encoding, machine: &Machine) -> Result<Event, String> {
    if let Some(pmu) = machine.pmus.iter().find(|it| it.r#type == encoding.r#type) {
        if let Some(why) = pmu.refusal() {
            return Err(why);
        }
        encoding.cpus = machine.cpus_of(pmu);
    }
    let bias = core_bias(encoding.config, machine);
    let name = vendor::canonical(name);
    Ok(new_event(name, vec![encoding], Source::Hardware, bias))
}

fn tracepoint(system: &str, event: &str, machine: &Machine) -> Result<Event, String> {
    let name = format!("{system}:{event}");
    if name.contains(['*', '?']) {
        return Err("a pattern can match thousands of tracepoints: name each one".into());
    }
    let folder = machine.tracepoints()?;
    let id = fs::read_to_string(folder.join(system).join(event).join("id"));
    if let Some(config) = id.ok().and_then(|id| id.trim().parse().ok()) {
        let encodings = vec![Encoding::new(PERF_TYPE_TRACEPOINT, config)];
        let event = new_event(name, encodings, Source::Software, Bias::Repeatable);
        return Ok(event);
    }
    let mut known = Vec::new();
    for system in file_names(&folder) {
        let events = file_names(&folder.join(&system));
        known.extend(events.iter().map(|event| format!("{system}:{event}")));
    }
    let hint = did_you_mean(&name, &known);
    Err(format!(
        "no such tracepoint.{hint} They are listed in {}",
        folder.display()
    ))
}
