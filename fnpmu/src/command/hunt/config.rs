//! A configuration for `serve` that measures what a hunt has found.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::Args;
use crate::code::ExitChoice;
use crate::command::output::{Output, identity};
use crate::config::Budget;
use crate::error::Usage;
use crate::process::{CgroupRule, Selector};
use crate::render::json;

const HEADING: &str = "# Written by `fnpmu hunt`.";

/// The file of `--emit-config`.
pub struct Destination(Output);

impl Destination {
    /// `report` is the file of `-o`, which exists by now.
    pub fn open(path: &Path, report: Option<&Path>) -> Result<Self> {
        let refuse = |why| Err(Usage(format!("--emit-config: {path:?} {why}")).into());
        if let Some(own) = identity(path.metadata()) {
            if report.and_then(|report| identity(report.metadata())) == Some(own) {
                return refuse("is also the file of -o: give each its own");
            }
            let mut start = Vec::new();
            File::open(path)
                .and_then(|file| file.take(HEADING.len() as u64).read_to_end(&mut start))
                .with_context(|| format!("cannot read {path:?}"))?;
            if !start.is_empty() && start != HEADING.as_bytes() {
                return refuse("was not written by a hunt: remove it, or name another file");
            }
        }
        Output::open(path).map(Self)
    }

    pub fn write(mut self, text: &str) -> Result<()> {
        (self.0.write_all(text.as_bytes())).context("cannot write the configuration")
    }
}

pub fn render(args: &Args, name: &str, selector: &Selector, patterns: &[String]) -> Result<String> {
    ensure!(
        !patterns.is_empty(),
        "no configuration was written, since the hunt found no function that can be probed"
    );
    let probes = &args.probes;
    let mut lines = vec![format!(
        "{HEADING} Use it with `fnpmu serve --config.file FILE`."
    )];
    let folders = probes.debug_dirs.iter().map(std::path::absolute);
    let folders = folders.map(|folder| Ok(folder?.to_string_lossy().into_owned()));
    for (key, values) in [
        ("events", &args.events.events),
        ("presets", &args.events.presets),
        ("debug_dirs", &folders.collect::<Result<Vec<_>>>()?),
    ] {
        if !values.is_empty() {
            lines.push(format!("{key}: {}", flow(values)?));
        }
    }
    let budget = probes.max_overhead.unwrap_or(Budget::DEFAULT);
    lines.push(format!("max_overhead: {}", percent(budget)));
    lines
        .extend((probes.max_host_overhead).map(|it| format!("max_host_overhead: {}", percent(it))));
    if let Some(value) = probes.exit_probe.to_possible_value()
        && probes.exit_probe != ExitChoice::default()
    {
        lines.push(format!("exit_probe: {}", value.get_name()));
    }

    let name = if name.is_empty() { "hunt" } else { name };
    lines.push(format!(
        "targets:\n  - name: {}",
        flow(&name.replace('\u{fffd}', "?"))?
    ));
    let mut target = selection(selector)?;
    target.extend(probes.file_wide.then(|| "file_wide: true".to_owned()));
    target.push("functions:".into());
    for pattern in patterns {
        target.push(format!("  - {}", flow(pattern)?));
    }
    lines.extend(target.iter().map(|line| format!("    {line}")));
    Ok(lines.join("\n") + "\n")
}

fn selection(selector: &Selector) -> Result<Vec<String>> {
    let (key, value) = match selector {
        Selector::Pids { pids, children } => {
            let mut lines = vec![
                "# To follow the program through a restart, use exe, comm or unit instead.".into(),
                format!("pid: {}", flow(pids)?),
            ];
            lines.extend((!children).then(|| "children: false".to_owned()));
            return Ok(lines);
        }
        Selector::All => return Ok(vec!["all: true".into()]),
        Selector::Exe(path) => ("exe", path.to_string_lossy().into_owned()),
        Selector::Comm(name) => ("comm", name.clone()),
        Selector::Cgroup(rule @ CgroupRule::Path(_)) => ("cgroup", rule.to_string()),
        Selector::Cgroup(CgroupRule::Unit(name)) => ("unit", name.clone()),
        Selector::Cgroup(CgroupRule::Container(id)) => ("container", id.clone()),
    };
    ensure!(
        !value.contains('\u{fffd}'),
        "no configuration was written, since {value:?} is not UTF-8: hunt with another selector"
    );
    Ok(vec![format!("{key}: {}", flow(&value)?)])
}

/// JSON is YAML, and quotes any text.
fn flow(value: &impl serde::Serialize) -> Result<String> {
    Ok(json(value, false)?.trim_end().to_owned())
}

fn percent(budget: Budget) -> String {
    // Rounded, since 0.07 * 100 is not 7.
    (budget.0).map_or("off".into(), |share| {
        format!("{}%", (share * 1e11).round() / 1e9)
    })
}
