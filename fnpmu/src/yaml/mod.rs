//! Reads a YAML file into serde structs, with errors that give the line, the column and the fix.

mod scalars;
mod value;

use std::fmt::Display;
use std::path::Path;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{
    Error, Location, MessageFormatter, NonFiniteFloatPolicy, Spanned, UserMessageFormatter,
};

pub use self::value::{Pairs, Value, boolean};
use crate::suggest::suggestion;
use crate::text::{self, printable, shorten};

/// The deepest nesting with aliases expanded. It lets each of 64 targets merge the one before it.
const MAX_EXPANDED_DEPTH: usize = 144;
/// The most keys and values, with aliases expanded, so that a small file cannot grow without end.
const MAX_NODES: usize = 200_000;

/// The struct at the top of one kind of file.
pub trait Schema: DeserializeOwned {
    /// Whether the file may hold passwords or private keys. The parser's errors then quote nothing
    /// from it, not even a key: a missing space makes a value part of its key.
    const HAS_SECRETS: bool;

    /// Returns the error for a key that is known, but is not allowed where it was found.
    fn refuse_key(key: &str) -> Option<String>;
}

/// A position in a file. Lines and columns count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub line: u64,
    pub column: u64,
}

/// An error or a warning about one position.
#[derive(Debug)]
pub struct Problem {
    pub position: Position,
    pub message: String,
}

impl Position {
    const START: Self = Self { line: 1, column: 1 };

    fn of(location: Location) -> Self {
        Self {
            line: location.line().max(1),
            column: location.column().max(1),
        }
    }

    pub fn problem(self, message: impl Display) -> Problem {
        Problem {
            position: self,
            message: message.to_string(),
        }
    }
}

impl Problem {
    /// Formats the problem as `FILE:LINE:COLUMN: MESSAGE`.
    pub fn in_file(&self, path: &Path) -> String {
        let Position { line, column } = self.position;
        format!("{}:{line}:{column}: {}", path.display(), self.message)
    }
}

/// Parses a file of one document. A file with none gives an absent value.
pub fn parse<S: Schema>(bytes: &[u8]) -> Result<Value<S>, Problem> {
    let source = text::decode(bytes).map_err(|error| Position::START.problem(error))?;
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    scalars::read(&source)?;
    let explain = |error| explain::<S>(&error, &source);
    // A pass without the schema comes first, since bad syntax could otherwise pass for a bad key.
    let documents = parse_documents::<Spanned<IgnoredAny>>(&source).map_err(explain)?;
    if let Some(second) = documents.get(1) {
        let position = Position::of(second.defined);
        return Err(position.problem("a second document begins: put everything in one"));
    }
    let root = parse_documents(&source).map_err(explain)?.pop();
    Ok(root.unwrap_or_default())
}

fn parse_documents<T: DeserializeOwned>(source: &str) -> Result<Vec<T>, Error> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_EXPANDED_DEPTH,
            max_nodes: MAX_NODES,
            max_aliases: MAX_NODES,
            max_anchors: MAX_NODES,
            max_documents: MAX_NODES,
            max_merge_keys: MAX_NODES,
            enforce_alias_anchor_ratio: false,
        },
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        reject_tagged_field_names: false,
        with_snippet: false,
    };
    serde_saphyr::from_str_multiple_with_options(source, options)
}

fn explain<S: Schema>(error: &Error, source: &str) -> Problem {
    let location = error.locations().map(|it| it.defined_location);
    let position = location.map_or(Position::START, Position::of);
    let name = |key: &str| match S::HAS_SECRETS {
        true => "in this line".to_owned(),
        false => format!("`{}`", key.escape_debug()),
    };
    position.problem(match error.original_error() {
        Error::SerdeUnknownField {
            field, expected, ..
        } => S::refuse_key(field).unwrap_or_else(|| {
            let (key, fix) = (name(field), suggestion(field, expected));
            format!("unknown key {key}: {fix}")
        }),
        Error::DuplicateMappingKey { key, .. } => {
            let key = name(key.as_deref().unwrap_or_default());
            format!("the key {key} is already set above")
        }
        Error::UnknownAnchor { .. } => {
            "no anchor has this name: put quotes around a value that starts with `*`".into()
        }
        Error::Budget {
            breach: BudgetBreach::Nodes { .. },
            ..
        } => format!("this has more than {MAX_NODES} values"),
        error => {
            let cause = UserMessageFormatter.format_message(error);
            let mut message = format!("this is not valid YAML ({})", printable(&cause));
            let line = source.lines().nth(position.line as usize - 1);
            if let Some(line) = line.filter(|_| !S::HAS_SECRETS) {
                // The debug format makes tabs and no-break spaces visible.
                message += &format!(": {}", shorten(&format!("{line:?}"), 120));
            }
            message
        }
    })
}
