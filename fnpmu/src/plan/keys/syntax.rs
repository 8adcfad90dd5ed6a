//! The keys of `--by` and `--show`, as the user writes them.

use std::sync::Arc;

use fnpmu_common::{GROUP_KEYS, KEYS, MAX_TEXT_BYTES};
use itertools::Itertools;

use crate::binary::Pattern;
use crate::error::Usage;
use crate::model::label_name;
use crate::plan::Region;

const MAX_BYTES: usize = 4096;
const DEFAULT_TEXT_BYTES: u16 = 64;
/// A function has this many arguments in registers, and a marker up to this many anywhere.
const ARGUMENTS: u8 = 6;
const MARKER_ARGUMENTS: u8 = 12;

const FORMS: &str = "a key is caller, site or stack, or a value: arg0 to arg5, ret, FUNCTION.arg0 or \
    usdt:PROVIDER:NAME.arg0. A value can stand in int(VALUE), log2(VALUE), str(VALUE) or str(VALUE,LENGTH)";

#[derive(Clone, Debug)]
pub struct Key {
    pub typed: Arc<str>,
    pub kind: KeyKind,
}

#[derive(Clone, Debug)]
pub enum KeyKind {
    Caller,
    Site,
    Stack,
    Value(Origin, Shape),
}

#[derive(Clone, Debug)]
pub enum Origin {
    Argument(u8),
    Result,
    /// The latest value that the thread had in another function, or at a marker.
    Function(Box<Pattern>, u8),
    /// The region leads from the marker to its next hit.
    Marker(Box<Region>, u8),
}

/// How a value is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Number { is_int: bool, in_buckets: bool },
    Text { bytes: u16 },
}

/// A target's keys.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Keys {
    pub by: Vec<Key>,
    pub show: Vec<Key>,
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.typed == other.typed
    }
}

impl Key {
    pub fn parse(typed: &str) -> Result<Self, Usage> {
        if typed.len() > MAX_BYTES {
            return Err(Usage(format!(
                "a key is longer than the limit of {MAX_BYTES} bytes"
            )));
        }
        let typed = typed.trim();
        let kind = match typed {
            "caller" => Ok(KeyKind::Caller),
            "site" => Ok(KeyKind::Site),
            "stack" => Ok(KeyKind::Stack),
            "thread" | "tid" => Err("use --per-thread for a row for each thread".into()),
            _ => value(typed),
        };
        let refusal = |why| Usage(format!("`{}` is not a key: {why}", typed.escape_debug()));
        Ok(Self {
            typed: typed.into(),
            kind: kind.map_err(refusal)?,
        })
    }

    pub fn origin(&self) -> Option<&Origin> {
        match &self.kind {
            KeyKind::Value(origin, _) => Some(origin),
            _ => None,
        }
    }

    /// Whether its value comes from another function or from a marker.
    pub fn has_source(&self) -> bool {
        matches!(
            self.origin(),
            Some(Origin::Function(..) | Origin::Marker(..))
        )
    }

    pub fn is_result(&self) -> bool {
        matches!(self.origin(), Some(Origin::Result))
    }

    pub fn names_frames(&self) -> bool {
        self.origin().is_none()
    }
}

/// The text between `function(` and `)`.
fn inside<'a>(text: &'a str, function: &str) -> Option<&'a str> {
    let rest = text.strip_prefix(function)?.strip_prefix('(')?;
    rest.strip_suffix(')').map(str::trim)
}

fn value(text: &str) -> Result<KeyKind, String> {
    if let Some(inner) = inside(text, "str") {
        // A C++ name has commas too, but never after its argument.
        let with_length = inner
            .rsplit_once(',')
            .filter(|(_, rest)| !rest.contains(".arg"));
        let (inner, bytes) = match with_length {
            Some((inner, length)) => (inner.trim(), text_bytes(length.trim())?),
            None => (inner, DEFAULT_TEXT_BYTES),
        };
        return Ok(KeyKind::Value(origin(inner)?, Shape::Text { bytes }));
    }
    let bucketed = inside(text, "log2");
    let int = inside(bucketed.unwrap_or(text), "int");
    let shape = Shape::Number {
        is_int: int.is_some(),
        in_buckets: bucketed.is_some(),
    };
    Ok(KeyKind::Value(
        origin(int.or(bucketed).unwrap_or(text))?,
        shape,
    ))
}

fn text_bytes(digits: &str) -> Result<u16, String> {
    let bytes = digits.parse().ok();
    let bytes = bytes.filter(|it| (1..=MAX_TEXT_BYTES as u16).contains(it));
    bytes.ok_or_else(|| format!("a string's LENGTH is 1 to {MAX_TEXT_BYTES} bytes"))
}

fn origin(text: &str) -> Result<Origin, String> {
    if text == "ret" {
        return Ok(Origin::Result);
    }
    let (source, last) = text
        .rsplit_once('.')
        .map_or((None, text), |(a, b)| (Some(a), b));
    let digits = last
        .strip_prefix("arg")
        .filter(|it| it.bytes().all(|byte| byte.is_ascii_digit()));
    let number: u8 = digits.and_then(|it| it.parse().ok()).ok_or(FORMS)?;
    match source {
        Some(marker) if marker.starts_with("usdt:") => {
            let region = Region::parse(&format!("{marker}={marker}..{marker}")).or(Err(FORMS))?;
            match number < MARKER_ARGUMENTS {
                true => Ok(Origin::Marker(region.into(), number)),
                false => Err(format!("a marker has at most {MARKER_ARGUMENTS} arguments")),
            }
        }
        _ if number >= ARGUMENTS => Err("only arg0 to arg5 are in registers".into()),
        None => Ok(Origin::Argument(number)),
        Some("") => Err(FORMS.into()),
        Some(function) => Ok(Origin::Function(
            Pattern::parse(function).map_err(|it| it.0)?.into(),
            number,
        )),
    }
}

impl Keys {
    /// Parses the keys of one flag or setting, which is called `name`.
    pub fn list<'a>(
        name: &str,
        typed: impl IntoIterator<Item = &'a str>,
    ) -> Result<Vec<Key>, Usage> {
        let keys = typed.into_iter().map(Key::parse);
        let keys: Vec<_> =
            keys.process_results(|keys| keys.unique_by(|it| it.typed.clone()).collect())?;
        const { assert!(KEYS == 2 * GROUP_KEYS) };
        match &keys[..] {
            [_, _, _, ..] => Err(Usage(format!("{name} takes at most {GROUP_KEYS} keys"))),
            [a, b] if label_name(&a.typed) == label_name(&b.typed) => Err(Usage(format!(
                "the two keys of {name} would have the same label in metrics: leave one out"
            ))),
            _ => Ok(keys),
        }
    }

    /// Each key, with its index in the BPF programs.
    pub fn numbered(&self) -> impl Iterator<Item = (usize, &Key)> + Clone {
        let shown = (GROUP_KEYS..).zip(&self.show);
        self.by.iter().enumerate().chain(shown)
    }

    pub fn any(&self, test: impl Fn(&Key) -> bool) -> bool {
        self.numbered().any(|(_, key)| test(key))
    }

    pub fn is_empty(&self) -> bool {
        self.by.is_empty() && self.show.is_empty()
    }

    pub fn has_stack(&self) -> bool {
        self.any(|key| matches!(key.kind, KeyKind::Stack))
    }

    pub fn has_strings(&self) -> bool {
        self.any(|key| matches!(key.kind, KeyKind::Value(_, Shape::Text { .. })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> String {
        match Key::parse(text).map(|it| it.kind) {
            Ok(KeyKind::Value(Origin::Function(pattern, number), shape)) => {
                format!("{pattern} {number} {shape:?}")
            }
            Ok(KeyKind::Value(Origin::Marker(region, number), _)) => {
                format!("{} {number}", region.name)
            }
            Ok(kind) => format!("{kind:?}"),
            Err(error) => error.0,
        }
    }

    #[test]
    fn every_form_is_taken() {
        for (text, expected) in [
            ("stack", "Stack"),
            ("str(ret)", "Value(Result, Text { bytes: 64 })"),
            (
                "log2(int(arg5))",
                "Value(Argument(5), Number { is_int: true, in_buckets: true })",
            ),
            ("str(libc:open.arg0, 24)", "libc:open 0 Text { bytes: 24 }"),
            (
                "str(f(int, char*).arg1)",
                "f(int, char*) 1 Text { bytes: 64 }",
            ),
            (
                "main.(*T).Get.arg1",
                "main.(*T).Get 1 Number { is_int: false, in_buckets: false }",
            ),
            ("usdt:pg:query__start.arg7", "usdt:pg:query__start 7"),
        ] {
            assert_eq!(parsed(text), expected);
        }
    }

    #[test]
    fn a_mistake_is_named_with_the_right_forms() {
        for text in [
            "callers",
            "",
            "str(arg0",
            "arg",
            "arg+1",
            ".arg0",
            "f.ret",
            "usdt:x.arg0",
            "log2(stack)",
        ] {
            assert!(parsed(text).contains(FORMS), "{text}: {}", parsed(text));
        }
        assert!(parsed("arg6").contains("in registers"));
        assert!(parsed("str(arg0,257)").contains("1 to 256 bytes"));
        let three = Keys::list("--by", ["arg0", "arg1", "arg0", "arg2"]);
        assert_eq!(three.unwrap_err().0, "--by takes at most 2 keys");
    }
}
