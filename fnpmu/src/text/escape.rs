//! Keeps users' text, such as symbols and thread names, from acting on a terminal or a layout.

use std::borrow::Cow;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Whether `c` is a control character, or one that reorders or breaks a line.
pub fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes control and bidirectional characters, as in `\n` and `\u{1b}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, is_active)
}

/// Works like `printable` but keeps newlines, for formats that have their own way to carry them.
pub fn printable_lines(text: &str) -> Cow<'_, str> {
    escape(text, |c| c != '\n' && is_active(c))
}

fn escape(text: &str, wanted: impl Fn(char) -> bool) -> Cow<'_, str> {
    // This fold has no branch, so the compiler can vectorize the check for plain ASCII.
    let bytes = text.bytes();
    let is_plain = bytes.fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
    if is_plain || !text.chars().any(&wanted) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if wanted(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// Returns a printable form of `name` that is at most `width` columns wide.
///
/// It elides template arguments, then parameters, then the middle, since names differ at both ends.
pub fn shorten(name: &str, width: usize) -> String {
    let mut name = printable(name).into_owned();
    for (open, close) in [('<', '>'), ('(', ')')] {
        if name.width() > width {
            name = collapse(&name, open, close).unwrap_or(name);
        }
    }
    if name.width() <= width {
        return name;
    }
    let Some(room) = width.checked_sub(1) else {
        return String::new();
    };
    let head: String = take_columns(name.chars(), room / 3).collect();
    let mut tail: Vec<char> = take_columns(name.chars().rev(), room - room / 3).collect();
    tail.reverse();
    format!("{head}…{}", String::from_iter(tail))
}

fn take_columns(chars: impl Iterator<Item = char>, mut room: usize) -> impl Iterator<Item = char> {
    chars.map_while(move |c| {
        room = room.checked_sub(c.width().unwrap_or(0))?;
        Some(c)
    })
}

/// Replaces what is between brackets with an ellipsis, unless they do not pair (`operator<`).
fn collapse(name: &str, open: char, close: char) -> Option<String> {
    let mut short = String::new();
    let mut depth = 0_usize;
    for c in name.chars() {
        if c == close {
            depth = depth.checked_sub(1)?;
        }
        // A bracket that opens a name holds its type, as in Rust's `<T as Trait>::f`.
        if depth == 0 || name.starts_with(open) {
            short.push(c);
        } else if !short.ends_with('…') {
            short.push('…');
        }
        if c == open {
            depth += 1;
        }
    }
    (depth == 0).then_some(short)
}

/// Makes `text` printable and wraps it to `width`, with `indent` before each line but the first.
pub fn paragraph(text: &str, width: usize, indent: &str) -> String {
    let lines = wrap(&printable(text), width.saturating_sub(indent.len()));
    lines.join(&format!("\n{indent}")) + "\n"
}

/// Breaks `text` at spaces into lines of at most `width` columns. A longer word is broken too.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut line = String::new();
    for word in text.split(' ') {
        if line.width() + 1 + word.width() > width && !line.is_empty() {
            lines.push(std::mem::take(&mut line));
        } else if !line.is_empty() {
            line.push(' ');
        }
        let mut used = line.width();
        for c in word.chars() {
            let columns = c.width().unwrap_or(0);
            if used + columns > width && used > 0 {
                lines.push(std::mem::take(&mut line));
                used = 0;
            }
            line.push(c);
            used += columns;
        }
    }
    lines.push(line);
    lines
}
