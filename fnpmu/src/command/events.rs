//! `fnpmu events`: this machine's events, their encodings, and whether they count.

use anyhow::Result;
use serde::Serialize;

use super::flags::EventArgs;
use crate::event::{self, Encoding, Event, Machine, Source, format_cpus};
use crate::kernel::counter::Counters;
use crate::model::{EventState, EventStatus};
use crate::output::print;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    chosen: EventArgs,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct JsonRow<'a> {
    name: &'a str,
    /// These two are null if fnpmu knows no code for the event on this CPU.
    r#type: Option<u32>,
    config: Option<u64>,
    exclude_user: bool,
    exclude_kernel: bool,
    status: EventStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    meaning: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    unverified: bool,
}

pub fn run(args: Args) -> Result<()> {
    let machine = Machine::discover();
    let events = match args.chosen.is_default() {
        true => event::catalogue(&machine),
        false => event::describe(&args.chosen.events, &args.chosen.presets, &machine)?,
    };
    let states = events.iter().map(Counters::assess);
    let states = states.collect::<Result<Vec<_>>>()?;
    let rows: Vec<_> = events.iter().zip(&states).collect();
    let text = if args.json {
        json(&rows)?
    } else if args.chosen.is_default() {
        overview(&rows)
    } else {
        details(&rows)
    };
    print(&(text + "\n"))
}

type Row<'a> = (&'a Event, &'a EventState);

fn json(rows: &[Row]) -> serde_json::Result<String> {
    let rows = rows.iter().map(|(event, state)| JsonRow {
        name: &event.name,
        r#type: event.absence.is_none().then_some(event.encodings[0].r#type),
        config: event.absence.is_none().then_some(event.encodings[0].config),
        exclude_user: event.encodings[0].exclude_user,
        exclude_kernel: event.encodings[0].exclude_kernel,
        status: state.status,
        reason: state.reason.as_deref(),
        meaning: state.meaning.as_deref(),
        unverified: state.unverified,
    });
    serde_json::to_string_pretty(&Vec::from_iter(rows))
}

/// Lists the events that this machine has, and then each reason for the others once.
fn overview(rows: &[Row]) -> String {
    let widths = rows.iter().map(|(event, _)| event.name.len());
    let width = widths.max().unwrap_or(0);
    let mut lines = vec![format!("{:width$}  {:8}  STATUS", "EVENT", "KIND")];
    let mut reasons: Vec<(&str, EventStatus, Vec<&str>)> = Vec::new();
    for (event, state) in rows {
        if !matches!(state.status, EventStatus::Unsupported | EventStatus::Dead) {
            let kind = match event.source {
                Source::Hardware => "hardware",
                _ => "software",
            };
            let meaning = state.meaning.as_ref().map(|it| format!(": {it}"));
            let status = status_of(state).to_owned() + &meaning.unwrap_or_default();
            lines.push(format!("{:width$}  {kind}  {status}", event.name));
        }
        if let Some(reason) = &state.reason {
            match reasons.iter_mut().find(|(known, ..)| known == reason) {
                Some((.., names)) => names.push(&event.name),
                None => reasons.push((reason, state.status, vec![&event.name])),
            }
        }
    }
    for (reason, status, names) in reasons {
        let which = match names.split_at_checked(3) {
            Some((first, rest @ [_, ..])) => {
                format!("{} and {} more", first.join(", "), rest.len())
            }
            _ => names.join(", "),
        };
        lines.push(format!("\n{}: {which}\n  {reason}", status.word()));
    }
    lines.push(format!(
        "\nPresets: {}\n-e also takes rNNN, PMU/TERM=VALUE/, SYSTEM:TRACEPOINT, mem:ADDRESS, \
         mem:SYMBOL and libpfm4's names.",
        event::preset_names().join(", ")
    ));
    lines.join("\n")
}

fn details(rows: &[Row]) -> String {
    let mut lines = Vec::new();
    for (event, state) in rows {
        lines.push(format!("{}  {}", event.name, status_of(state)));
        lines.extend(state.meaning.iter().map(|it| format!("  counts {it}")));
        let encodings = event.encodings.iter().filter(|_| event.absence.is_none());
        lines.extend(encodings.map(|encoding| format!("  {}", fields(encoding))));
        lines.extend(state.reason.iter().map(|reason| format!("  {reason}")));
        lines.extend(
            state
                .unverified
                .then(|| format!("  {}", EventState::UNVERIFIED)),
        );
    }
    lines.join("\n")
}

fn status_of(state: &EventState) -> &'static str {
    if state.unverified {
        "unverified"
    } else {
        state.status.word()
    }
}

/// Lists the fields that are not zero, under their names in `perf_event_attr`.
fn fields(encoding: &Encoding) -> String {
    let Encoding { r#type, config, .. } = encoding;
    let mut fields = vec![format!("type={type} config={config:#x}")];
    let numbers = [
        ("config1", encoding.config1),
        ("config2", encoding.config2),
        ("config3", encoding.config3),
        ("bp_type", encoding.bp_type.into()),
    ];
    let set = numbers.iter().filter(|(_, value)| *value != 0);
    fields.extend(set.map(|(name, value)| format!("{name}={value:#x}")));
    let filters = [
        ("user", encoding.exclude_user),
        ("kernel", encoding.exclude_kernel),
        ("hv", encoding.exclude_hv),
        ("idle", encoding.exclude_idle),
        ("host", encoding.exclude_host),
        ("guest", encoding.exclude_guest),
    ];
    let excluded = filters.iter().filter(|(_, on)| *on);
    fields.extend(excluded.map(|(name, _)| format!("exclude_{name}")));
    if let Some(cpus) = &encoding.cpus {
        fields.push(format!("on CPUs {}", format_cpus(cpus)));
    }
    fields.join(" ")
}
