//! The file of `--emit-config`: a configuration for `serve` that measures what a hunt has found.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::code::ExitChoice;
use crate::config::Budget;
use crate::error::Usage;
use crate::output::{Output, is_same_file};
use crate::process::{CgroupRule, Selector};
use crate::render::json;
use crate::session::Options;

use crate::text::read_small_file;

const HEADING: &str = "# Written by `fnpmu hunt`.";
const LAST_LINE: &str =
    "# Another hunt replaces this file only if it is unedited. Its checksum is ";

pub struct ConfigFile {
    path: PathBuf,
    output: Output,
}

impl ConfigFile {
    /// Opens the file, if one was named, unless it holds something that no hunt has written. The
    /// file of `-o` must have been opened before, so that two names of one file are recognised.
    pub fn open(options: &super::Options) -> Result<Option<Self>> {
        let Some(path) = options.emit_config.clone() else {
            return Ok(None);
        };
        let report = options.output.as_ref();
        if report.is_some_and(|it| is_same_file(path.metadata(), it.metadata())) {
            return Err(refusal(&path, "is also the file of -o: give each its own"));
        }
        require_replaceable(&path)?;
        let output = Output::open(Some(&path), crate::store::Readers::Anyone)?;
        Ok(Some(Self { path, output }))
    }

    /// Writes a configuration with one target, and the events and budgets of `options`.
    pub fn write(
        self,
        options: &Options,
        name: &str,
        selector: &Selector,
        patterns: &[String],
    ) -> Result<()> {
        ensure!(
            !patterns.is_empty(),
            "no configuration was written, since the hunt found no function that can be probed"
        );
        let mut lines = top_level_lines(options)?;
        let name = if name.is_empty() { "hunt" } else { name };
        let name = flow(&name.replace('\u{fffd}', "?"))?;
        lines.push(format!("targets:\n  - name: {name}"));
        let mut target = selector_lines(selector)?;
        target.extend(options.file_wide.then(|| "file_wide: true".to_owned()));
        target.push("functions:".into());
        for pattern in patterns {
            target.push(format!("  - {}", flow(pattern)?));
        }
        lines.extend(target.iter().map(|line| format!("    {line}")));
        // It may have been edited during the hunt.
        require_replaceable(&self.path)?;
        let text = with_checksum(&(lines.join("\n") + "\n"));
        let written = self.output.write_text(&text);
        written.context("cannot write the configuration")
    }
}

fn with_checksum(text: &str) -> String {
    let checksum = crc32fast::hash(text.as_bytes());
    format!("{text}{LAST_LINE}{checksum:08x}.\n")
}

fn require_replaceable(path: &Path) -> Result<()> {
    if !path.is_file() {
        return Ok(());
    }
    let bytes =
        read_small_file(path).map_err(|error| Usage(format!("--emit-config: {error:#}")))?;
    let text = String::from_utf8_lossy(&bytes);
    let why = match text.rsplit_once(LAST_LINE) {
        None if text.is_empty() => return Ok(()),
        Some((rest, _)) if with_checksum(rest) == text => return Ok(()),
        _ if text.contains(HEADING) => "may have been edited since a hunt wrote it",
        _ => "was not written by a hunt",
    };
    Err(refusal(
        path,
        &format!("{why}: remove it, or name another file"),
    ))
}

fn refusal(path: &Path, why: &str) -> anyhow::Error {
    Usage(format!("--emit-config: {path:?} {why}")).into()
}

fn top_level_lines(options: &Options) -> Result<Vec<String>> {
    let usage = "Use it with `fnpmu serve --config.file FILE`.";
    let mut lines = vec![format!("{HEADING} {usage}")];
    let folders = options.debug_dirs.iter().map(std::path::absolute);
    let folders = folders.map(|folder| Ok(folder?.to_string_lossy().into_owned()));
    for (key, values) in [
        ("events", &options.events.lists),
        ("presets", &options.events.presets),
        ("debug_dirs", &folders.collect::<Result<Vec<_>>>()?),
    ] {
        if !values.is_empty() {
            lines.push(format!("{key}: {}", flow(values)?));
        }
    }
    lines.push(format!("max_overhead: {}", percent(options.budget())));
    if let Some(budget) = options.host_budget {
        lines.push(format!("max_host_overhead: {}", percent(budget)));
    }
    if let Some(value) = options.request.exit.to_possible_value()
        && options.request.exit != ExitChoice::default()
    {
        lines.push(format!("exit_probe: {}", value.get_name()));
    }
    Ok(lines)
}

fn selector_lines(selector: &Selector) -> Result<Vec<String>> {
    if let Selector::Pids { pids, children } = selector {
        let mut lines = vec![
            "# To follow the program through a restart, use exe, comm or unit instead.".into(),
            format!("pid: {}", flow(pids)?),
        ];
        lines.extend((!children).then(|| "children: false".to_owned()));
        return Ok(lines);
    }
    let Some((key, value)) = selector_key(selector) else {
        return Ok(vec!["all: true".into()]);
    };
    ensure!(
        !value.contains('\u{fffd}'),
        "no configuration was written, since {value:?} is not UTF-8: hunt with another selector"
    );
    Ok(vec![format!("{key}: {}", flow(&value)?)])
}

/// Returns the key and value of a selector that takes one string. The key is also the flag's name.
pub fn selector_key(selector: &Selector) -> Option<(&'static str, String)> {
    Some(match selector {
        Selector::Pids { .. } | Selector::All => return None,
        Selector::Exe(path) => ("exe", path.to_string_lossy().into_owned()),
        Selector::Comm(name) => ("comm", name.clone()),
        Selector::Cgroup(rule @ CgroupRule::Path(_)) => ("cgroup", rule.to_string()),
        Selector::Cgroup(CgroupRule::Unit { name, .. }) => ("unit", name.clone()),
        Selector::Cgroup(CgroupRule::Container(id)) => ("container", id.clone()),
    })
}

/// Writes `value` in YAML's flow style, by way of JSON, which quotes any text.
fn flow(value: &impl serde::Serialize) -> Result<String> {
    Ok(json(value, false)?.trim_end().to_owned())
}

fn percent(budget: Budget) -> String {
    match budget.0 {
        // The product is rounded, since 0.07 * 100 is not 7 in floating point.
        Some(share) => format!("{}%", (share * 1e11).round() / 1e9),
        None => "off".into(),
    }
}
