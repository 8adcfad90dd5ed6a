//! The scalars of a file as they are written.
//!
//! Where a value may be a scalar or a list, serde-saphyr turns `no` into `false` and `0x10` into
//! 16, and never says whether a string was in quotes. Its parser's events still have both.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use serde_saphyr::Location;
use serde_saphyr::granit_parser::{Event, Parser};

use super::{Position, Problem};

/// The deepest nesting as written, without expanding aliases.
const MAX_DEPTH: usize = 16;

thread_local! {
    /// The text of each scalar that is not null, by its range of characters in the file that was
    /// read last. A derived `Deserialize` cannot pass it down as an argument.
    static SCALARS: RefCell<HashMap<Range<usize>, String>> = RefCell::default();
}

/// Checks and remembers the scalars of `source`, up to any syntax error.
pub fn read(source: &str) -> Result<(), Problem> {
    let (mut scalars, mut depth) = (HashMap::new(), 0);
    for (event, span) in Parser::new_from_str(source).map_while(Result::ok) {
        let position = Position {
            line: span.start.line() as u64,
            column: span.start.col() as u64 + 1,
        };
        match event {
            Event::SequenceStart { .. } | Event::MappingStart { .. } if depth == MAX_DEPTH => {
                return Err(position.problem(format!("values nest more than {MAX_DEPTH} deep")));
            }
            Event::SequenceStart { .. } | Event::MappingStart { .. } => depth += 1,
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => depth -= 1,
            Event::Scalar { value, style, .. } => {
                let is_plain = style.is_plain();
                check(&value, is_plain).map_err(|why| position.problem(why))?;
                if !(is_plain && matches!(&*value, "" | "~" | "null")) {
                    scalars.insert(span.start.index()..span.end.index(), value.into_owned());
                }
            }
            _ => {}
        }
    }
    SCALARS.set(scalars);
    Ok(())
}

/// Returns the text of the scalar at `location`, or `None` if that scalar is null.
pub fn text_at(location: Location) -> Option<String> {
    let (start, length) = (location.span().offset(), location.span().len());
    let range = start as usize..(start + length) as usize;
    SCALARS.with_borrow(|scalars| scalars.get(&range).cloned())
}

/// Refuses what a word processor puts in, which would make a name that silently matches nothing.
fn check(text: &str, is_plain: bool) -> Result<(), &'static str> {
    if text.contains('\u{fffd}') {
        Err("this is not UTF-8: save the file in that encoding")
    } else if !is_plain {
        Ok(())
    } else if text.starts_with(['“', '”', '„', '‘', '’']) {
        Err("these are typographic quotes: use \" or '")
    } else if text.contains(['\u{200b}', '\u{feff}']) {
        Err("this holds an invisible character: type it again")
    } else if text.trim() != text {
        Err("this has a no-break space at one end: use a plain space")
    } else {
        Ok(())
    }
}
