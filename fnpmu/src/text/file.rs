//! Reads the small files that people write or save: configurations, certificates and reports.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// The limit of [`read_small_file`]. A system's whole bundle of CA certificates is a quarter of it.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Reads a file of at most 1 MiB. The limit holds for a pipe or a device too.
pub fn read_small_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {path:?}"))?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "{path:?} is over the limit of 1 MiB"
    );
    Ok(bytes)
}

/// Decodes UTF-8, or the UTF-16 that a byte order mark announces. Invalid bytes become U+FFFD, so
/// that a comment in another encoding does no harm.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    ensure!(
        !text.contains('\0'),
        "this is not a text file, or is UTF-16 without a byte order mark: save it as UTF-8"
    );
    // Converting a file can double its byte order mark, and DOS tools end a file with Ctrl-Z.
    Ok(text.trim_matches(['\u{feff}', '\u{1a}']).to_owned())
}
