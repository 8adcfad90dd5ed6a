//! The `NAME=FROM..TO` of the `--region` flag.

use std::fmt;
use std::path::PathBuf;

use crate::binary::{Glob, Marker, Pattern};
use crate::error::Usage;

const MAX_BYTES: usize = 4096;
const FORMS: &str = "FILE:LINE, FUNCTION+OFFSET or usdt:PROVIDER:NAME";

/// A stretch of code, as the user has written it.
#[derive(Clone, Debug)]
pub struct Region {
    typed: String,
    pub name: String,
    pub(super) span: Span,
}

#[derive(Clone, Debug)]
pub(super) enum Span {
    Between(Box<[End; 2]>),
    /// From each of these markers to whichever comes next.
    Markers(MarkerPattern),
}

#[derive(Clone, Debug)]
pub(super) enum End {
    Line {
        file: PathBuf,
        line: u32,
    },
    Offset {
        function: Pattern,
        offset: u64,
    },
    Marker(MarkerPattern),
    /// `end`: where the function that holds FROM's line ends, inlined or not.
    Last,
}

#[derive(Clone, Debug)]
pub(super) struct MarkerPattern {
    typed: String,
    provider: Glob,
    name: Glob,
}

impl Region {
    pub fn parse(typed: &str) -> Result<Region, Usage> {
        if typed.len() > MAX_BYTES {
            return Err(Usage(format!(
                "a region is longer than the limit of {MAX_BYTES} bytes"
            )));
        }
        let (name, span) = typed.split_once('=').unwrap_or((typed, typed));
        let span = match name.trim() {
            "" => Err("has no name: write NAME=FROM..TO".into()),
            _ => Span::parse(span.trim()),
        };
        Ok(Region {
            typed: typed.to_owned(),
            name: name.trim().to_owned(),
            span: span
                .map_err(|why| Usage(format!("the region `{}` {why}", typed.escape_debug())))?,
        })
    }

    /// Adds the region to `regions`, unless it is there. Two regions of one name would share a row.
    pub fn add_to(self, regions: &mut Vec<Region>) -> Result<(), Usage> {
        match regions.iter().find(|other| other.name == self.name) {
            None => regions.push(self),
            Some(other) if *other == self => {}
            Some(_) => {
                let name = self.name.escape_debug();
                return Err(Usage(format!(
                    "two regions are called `{name}`: give each its own name"
                )));
            }
        }
        Ok(())
    }

    /// The functions that its ends count their offsets from.
    pub fn functions(&self) -> impl Iterator<Item = &Pattern> {
        let ends = match &self.span {
            Span::Between(ends) => &ends[..],
            Span::Markers(_) => &[],
        };
        ends.iter().filter_map(|end| match end {
            End::Offset { function, .. } => Some(function),
            _ => None,
        })
    }
}

impl Span {
    fn parse(text: &str) -> Result<Span, String> {
        // A path can hold `..` too, so the first that follows a whole end is the one.
        let cuts = (0..text.len()).filter(|&at| text.as_bytes()[at..].starts_with(b".."));
        let halves: Vec<_> = cuts.map(|at| (&text[..at], &text[at + 2..])).collect();
        let whole = halves.iter().find(|(from, _)| End::parse(from).is_ok());
        let Some((from, to)) = whole.or(halves.first()) else {
            return match End::parse(text) {
                Ok(End::Marker(markers)) if text.contains(['*', '?']) => Ok(Span::Markers(markers)),
                _ => Err(format!(
                    "needs two ends: write NAME=FROM..TO, each {FORMS}, or usdt:PROVIDER:* for \
                     all pairs of markers"
                )),
            };
        };
        let from = End::parse(from)?;
        let to = match (&from, to.trim()) {
            (End::Line { .. }, "end") => End::Last,
            (End::Line { file, .. }, line) if is_number(line) => End::Line {
                file: file.clone(),
                line: line_number(line)?,
            },
            (_, to) => End::parse(to)?,
        };
        Ok(Span::Between(Box::new([from, to])))
    }
}

impl End {
    fn parse(text: &str) -> Result<End, String> {
        let text = text.trim();
        let bad = |advice: &str| format!("has the end `{}`: {advice}", text.escape_debug());
        if let Some(rest) = text.strip_prefix("usdt:") {
            let parts = rest.split_once(':');
            let (provider, name) = parts
                .filter(|(a, b)| !a.is_empty() && !b.is_empty())
                .ok_or_else(|| bad("write a marker as usdt:PROVIDER:NAME"))?;
            return Ok(End::Marker(MarkerPattern {
                typed: text.to_owned(),
                provider: Glob::parse(provider),
                name: Glob::parse(name),
            }));
        }
        if let Some((file, line)) = text.rsplit_once(':')
            && !file.is_empty()
            && is_number(line)
        {
            let (file, line) = (file.into(), line_number(line)?);
            return Ok(End::Line { file, line });
        }
        let (function, offset) = text
            .rsplit_once('+')
            .ok_or_else(|| bad(&format!("write {FORMS}")))?;
        let offset = match offset.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => offset.parse(),
        };
        Ok(End::Offset {
            offset: offset.map_err(|_| bad("write the offset in bytes, as 18 or 0x12"))?,
            function: Pattern::parse(function).map_err(|error| bad(&error.0))?,
        })
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn line_number(digits: &str) -> Result<u32, String> {
    let line = digits.parse().ok().filter(|line| *line > 0);
    line.ok_or_else(|| format!("has the line {digits}: lines go from 1 to {}", u32::MAX))
}

impl MarkerPattern {
    pub fn selects(&self, marker: &Marker) -> bool {
        self.provider.matches(&marker.provider) && self.name.matches(&marker.name)
    }
}

impl PartialEq for Region {
    fn eq(&self, other: &Region) -> bool {
        self.typed == other.typed
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.typed)
    }
}

impl fmt::Display for MarkerPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.typed)
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            End::Line { file, line } => write!(f, "{}:{line}", file.display()),
            End::Offset { function, offset } => write!(f, "{function}+{offset}"),
            End::Marker(markers) => markers.fmt(f),
            End::Last => f.write_str("end"),
        }
    }
}
