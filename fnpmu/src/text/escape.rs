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
