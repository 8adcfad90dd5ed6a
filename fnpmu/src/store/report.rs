//! Reads a JSON report as shells and editors may have saved it.

use anyhow::{Context, Result, bail, ensure};

use crate::model::comparison::Side;
use crate::model::{FORMAT, Versioned};
use crate::text::decode;

const NOT_A_REPORT: &str =
    "it is neither a recording nor a whole report of `fnpmu stat --json -o FILE`";

/// Parses the output of `fnpmu stat --json` into one side of a comparison.
pub fn parse_report(bytes: &[u8]) -> Result<Side> {
    ensure!(
        !bytes.starts_with(b"\x1f\x8b"),
        "it is compressed: run gunzip on it first"
    );
    let text = decode(bytes)?;
    let text = text.trim_end();
    ensure!(!text.is_empty(), "it is empty: did `fnpmu stat` fail?");
    let mut documents = serde_json::Deserializer::from_str(text).into_iter::<Versioned>();
    // The version comes first, since a newer format may have any shape.
    let first = documents.next().context(NOT_A_REPORT)?;
    let Versioned { format } = first.context(NOT_A_REPORT)?;
    if format > FORMAT {
        bail!("it is in format {format}, and this fnpmu knows only format {FORMAT}: upgrade fnpmu");
    }
    if let Some(Ok(_)) = documents.next() {
        bail!("it holds several reports: use `stat` without -I, or `fnpmu record`");
    }
    serde_json::from_str(text).context(NOT_A_REPORT)
}
