//! `fnpmu events`, and the flags with which every command chooses its events.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use serde::Serialize;

use crate::error::Usage;
use crate::event::{self, Encoding, Event, Machine, Selection, Source, format_cpus};
use crate::kernel::counter::Counters;
use crate::model::{EventState, EventStatus};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct EventArgs {
    /// Events in perf's syntax, such as cycles,dTLB-load-misses,r841:u or mem:SYMBOL:w
    #[arg(short = 'e', long = "event", value_name = "LIST")]
    pub events: Vec<String>,
    /// A ready-made set of events
    #[arg(long = "preset", value_name = "NAME", value_delimiter = ',',
          value_parser = PossibleValuesParser::new(event::preset_names()))]
    pub presets: Vec<String>,
}

impl EventArgs {
    pub fn select(&self) -> Result<Selection, Usage> {
        event::select(&self.events, &self.presets, &Machine::discover())
    }

    /// Neither flag was given, so the default set applies.
    pub fn is_default(&self) -> bool {
        self.events.is_empty() && self.presets.is_empty()
    }
}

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
    r#type: u32,
    config: u64,
    exclude_user: bool,
    exclude_kernel: bool,
    status: EventStatus,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let machine = Machine::discover();
    let events = match args.chosen.is_default() {
        true => event::catalogue(&machine),
        false => event::describe(&args.chosen.events, &args.chosen.presets, &machine)?,
    };
    let states = events
        .iter()
        .map(Counters::assess)
        .collect::<Result<Vec<_>>>()?;
    let rows: Vec<_> = events.iter().zip(&states).collect();
    let text = if args.json {
        json(&rows)?
    } else if args.chosen.is_default() {
        overview(&rows)
    } else {
        details(&rows)
    };
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

type Row<'a> = (&'a Event, &'a EventState);

fn json(rows: &[Row]) -> Result<String> {
    let rows = rows.iter().map(|(event, state)| {
        let Encoding {
            r#type,
            config,
            exclude_user,
            exclude_kernel,
            ..
        } = event.encodings[0];
        JsonRow {
            name: &event.name,
            r#type,
            config,
            exclude_user,
            exclude_kernel,
            status: state.status,
        }
    });
    Ok(serde_json::to_string_pretty(&rows.collect::<Vec<_>>())?)
}

/// The events that this machine has, then each reason for the others once.
fn overview(rows: &[Row]) -> String {
    let width = rows
        .iter()
        .map(|(event, _)| event.name.len())
        .max()
        .unwrap_or(0);
    let mut lines = vec![format!("{:width$}  {:8}  STATUS", "EVENT", "KIND")];
    let mut reasons: Vec<(&str, EventStatus, Vec<&str>)> = Vec::new();
    for (event, state) in rows {
        if !matches!(state.status, EventStatus::Unsupported | EventStatus::Dead) {
            let kind = if event.source == Source::Hardware {
                "hardware"
            } else {
                "software"
            };
            lines.push(format!(
                "{:width$}  {kind}  {}",
                event.name,
                word(state.status)
            ));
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
        lines.push(format!("\n{}: {which}\n  {reason}", word(status)));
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
        lines.push(format!("{}  {}", event.name, word(state.status)));
        lines.extend(
            event
                .encodings
                .iter()
                .map(|encoding| format!("  {}", fields(encoding))),
        );
        lines.extend(state.reason.iter().map(|reason| format!("  {reason}")));
    }
    lines.join("\n")
}

/// Named as in `perf_event_attr`. Zero fields are left out.
fn fields(encoding: &Encoding) -> String {
    let mut fields = vec![format!(
        "type={} config={:#x}",
        encoding.r#type, encoding.config
    )];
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
    fields.extend(
        filters
            .iter()
            .filter(|(_, on)| *on)
            .map(|(name, _)| format!("exclude_{name}")),
    );
    fields.extend(
        encoding
            .cpus
            .iter()
            .map(|cpus| format!("on CPUs {}", format_cpus(cpus))),
    );
    fields.join(" ")
}

fn word(status: EventStatus) -> String {
    format!("{status:?}").to_lowercase()
}
