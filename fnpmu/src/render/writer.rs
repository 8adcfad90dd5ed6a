//! Writes reports in the format that the user chose.

use std::io::{self, Write};

use super::profile::{FlameGraph, Profile};
use super::{csv, summary};
use crate::model::Report;
use crate::model::hunt::Hunt;
use crate::text;

pub const DEFAULT_WIDTH: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    Json,
    Csv,
    FlameGraph,
    Folded,
    Pprof,
}

impl Format {
    fn draw(self, profile: &Profile) -> io::Result<Vec<u8>> {
        match self {
            Self::FlameGraph => profile.flame_graph(FlameGraph::Interactive),
            Self::Pprof => profile.pprof(),
            _ => Ok(profile.folded().into_bytes()),
        }
    }
}

pub struct ReportWriter {
    out: Box<dyn Write + Send>,
    format: Format,
    /// Whether each report is one of a series, as under `-I`.
    pub(super) streaming: bool,
    pub(super) width: usize,
    /// Whether a table has all its notes, and not only those that change how to read it.
    pub is_verbose: bool,
    /// The value of `--per`.
    pub per: Option<String>,
    pub(super) first: bool,
    pub(super) recent: summary::Recent,
}

impl ReportWriter {
    /// With `streaming`, reports follow one another: JSON takes one line each, and tables are brief.
    pub fn new(out: Box<dyn Write + Send>, format: Format, streaming: bool) -> Self {
        Self {
            out,
            format,
            streaming,
            width: DEFAULT_WIDTH,
            is_verbose: false,
            per: None,
            first: true,
            recent: summary::Recent::default(),
        }
    }

    /// Fits tables to a terminal of this many columns.
    pub fn with_width(self, width: usize) -> Self {
        let width = width.max(60);
        Self { width, ..self }
    }

    /// Whether the format has room for what concerns the whole run.
    pub fn has_notes(&self) -> bool {
        matches!(self.format, Format::Table | Format::Json)
    }

    /// Writes one report whole, and flushes it.
    pub fn write(&mut self, report: &Report) -> io::Result<()> {
        self.add(report)?;
        self.flush()
    }

    /// Writes a hunt's report whole, and flushes it. Its CSV has the functions that were counted.
    pub fn write_hunt(&mut self, hunt: &Hunt) -> io::Result<()> {
        let bytes = match self.format {
            Format::Table => super::hunt::render(hunt, self.width, self.is_verbose).into_bytes(),
            Format::Json => json(hunt, true)?.into_bytes(),
            Format::Csv => csv::render(&hunt.counted(), true)?,
            picture => picture.draw(&Profile::of_hunt(hunt))?,
        };
        self.out.write_all(&bytes)?;
        self.flush()
    }

    /// Makes what has been added take the place of an earlier file.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Writes one report of several that are of use only together.
    pub fn add(&mut self, report: &Report) -> io::Result<()> {
        let mut report = std::borrow::Cow::Borrowed(report);
        // What has been measured is written even if it cannot be divided.
        if let Some(per) = &self.per
            && let Err(why) = report.to_mut().divide_by(per)
            && self.first
        {
            tracing::warn!("{why}");
        }
        let report = &*report;
        let bytes = match self.format {
            Format::Table => {
                self.recent.remember(report);
                summary::render(report, self).into_bytes()
            }
            Format::Json => json(report, !self.streaming)?.into_bytes(),
            Format::Csv => csv::render(report, self.first)?,
            picture => picture.draw(&Profile::of(report))?,
        };
        self.first = false;
        self.out.write_all(&bytes)
    }
}

/// Serialises `value`, with a newline. Controls that JSON allows raw but a terminal obeys are
/// escaped.
pub fn json(value: &impl serde::Serialize, pretty: bool) -> serde_json::Result<String> {
    let plain = match pretty {
        true => serde_json::to_string_pretty(value)?,
        false => serde_json::to_string(value)?,
    };
    let mut escaped = String::with_capacity(plain.len() + 1);
    for c in plain.chars() {
        // Such characters can occur only inside strings, and all fit in one escape.
        if c > '~' && text::is_active(c) {
            escaped.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            escaped.push(c);
        }
    }
    escaped.push('\n');
    Ok(escaped)
}
