//! Reads a JSON report as shells and editors may have saved it.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::de::{DeserializeOwned, IgnoredAny};

use super::recording::is_recording;
use crate::model::comparison::Side;
use crate::model::hunt::Hunt;
use crate::model::{FORMAT, Report, Snapshot, Versioned};
use crate::text::decode;

const MAX_BYTES: u64 = 256 << 20;
const NOT_A_REPORT: &str =
    "it is neither a recording nor a whole report of `fnpmu stat --json -o FILE`";

/// The JSON that fnpmu has written.
pub enum Saved {
    /// There are several if they were written with `-I`.
    Reports(Vec<Report>),
    Hunt(Box<Hunt>),
    /// The output of another command, which measures no functions.
    Other(serde_json::Value),
}

/// Returns the bytes of the file at `path`, or `None` if it is a recording.
pub fn read_json(path: &Path) -> Result<Option<Vec<u8>>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.by_ref().take(32).read_to_end(&mut bytes)?;
    if is_recording(&bytes) {
        return Ok(None);
    }
    let mut rest = file.take(MAX_BYTES);
    rest.read_to_end(&mut bytes)?;
    ensure!(
        rest.limit() > 0,
        "a report may have {} MiB at most",
        MAX_BYTES >> 20
    );
    Ok(Some(bytes))
}

/// Returns the text, once it is known to be in no later format.
fn checked(bytes: &[u8]) -> Result<String> {
    ensure!(
        !bytes.starts_with(b"\x1f\x8b"),
        "it is compressed: run gunzip on it first"
    );
    let text = decode(bytes)?.trim_end().to_owned();
    ensure!(!text.is_empty(), "it is empty: did `fnpmu stat` fail?");
    // The version comes first, since a newer format may have any shape.
    if let Some(Ok(Versioned { format })) = documents(&text).next()
        && format > FORMAT
    {
        bail!("it is in format {format}, and this fnpmu knows only format {FORMAT}: upgrade fnpmu");
    }
    Ok(text)
}

fn documents<T: DeserializeOwned>(text: &str) -> impl Iterator<Item = serde_json::Result<T>> {
    serde_json::Deserializer::from_str(text).into_iter()
}

/// Parses the output of `fnpmu stat --json` into one side of a comparison.
pub fn parse_report(bytes: &[u8]) -> Result<Side> {
    let text = checked(bytes)?;
    let mut versions = documents::<Versioned>(&text);
    versions
        .next()
        .context(NOT_A_REPORT)?
        .context(NOT_A_REPORT)?;
    if let Some(Ok(_)) = versions.next() {
        bail!("it holds several reports: use `stat` without -I, or `fnpmu record`");
    }
    serde_json::from_str(&text).context(NOT_A_REPORT)
}

/// Parses the output of any command's `--json`, or a daemon's snapshot.
pub fn parse_saved(bytes: &[u8]) -> Result<Saved> {
    let text = checked(bytes)?;
    let fields = documents::<std::collections::HashMap<String, IgnoredAny>>(&text).next();
    let fields = fields.and_then(Result::ok).unwrap_or_default();
    let has = |field: &str| fields.contains_key(field);
    let saved = if has("sampling") {
        serde_json::from_str(&text).map(Saved::Hunt)
    } else if has("functions") && has("targets") {
        let report = |it: Snapshot| Saved::Reports(vec![Report::of_interval(None, &it)]);
        serde_json::from_str(&text).map(report)
    } else if has("functions") {
        documents(&text)
            .collect::<Result<_, _>>()
            .map(Saved::Reports)
    } else {
        serde_json::from_str(&text).map(Saved::Other)
    };
    saved.context(NOT_A_REPORT)
}
