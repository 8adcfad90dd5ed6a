//! The shapes of a log line.

use std::time::SystemTime;

use serde_json::Value;
use tracing::Level;

use crate::text::printable;
use crate::text::time::format_timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Logfmt,
    Json,
}

pub struct Entry {
    pub level: Level,
    pub message: String,
    /// The message says the same in words, so plain text leaves them out.
    pub fields: Vec<(&'static str, String)>,
}

impl Format {
    /// Only plain text can take more than one line.
    pub fn line(self, entry: &Entry, time: SystemTime) -> String {
        let lines = entry
            .message
            .lines()
            .map(|line| printable(line.trim_start()));
        let lines = Vec::from_iter(lines);
        let level = entry.level.as_str().to_lowercase();
        let time = format_timestamp(time, 3);
        let fields = entry
            .fields
            .iter()
            .map(|(name, text)| (*name, printable(text).into()));
        let pairs = [("time", time), ("level", level), ("msg", lines.join("\n"))];
        let pairs = pairs.into_iter().chain(fields);
        match self {
            Self::Text => {
                let kind = match entry.level {
                    Level::ERROR => "error",
                    Level::WARN => "warning",
                    Level::INFO => "note",
                    _ => "debug",
                };
                format!("{kind}: {}", lines.join("\n  "))
            }
            Self::Logfmt => {
                let is_bare = |text: &str| {
                    !text.is_empty()
                        && text
                            .bytes()
                            .all(|byte| byte.is_ascii_graphic() && !b"\"=\\".contains(&byte))
                };
                let pairs = pairs.map(|(name, text)| match is_bare(&text) {
                    true => format!("{name}={text}"),
                    false => format!("{name}={}", Value::from(text)),
                });
                Vec::from_iter(pairs).join(" ")
            }
            Self::Json => {
                let pairs = pairs
                    .map(|(name, text)| format!("{}:{}", Value::from(name), Value::from(text)));
                format!("{{{}}}", Vec::from_iter(pairs).join(","))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_text_cannot_add_a_field_or_a_line() {
        let entry = Entry {
            level: Level::WARN,
            message: "no \"f\" level=error\n  \u{1b}[2J".into(),
            fields: vec![("target", "a b".into())],
        };
        let line = |format: Format| format.line(&entry, SystemTime::UNIX_EPOCH);
        assert_eq!(
            line(Format::Logfmt),
            r#"time=1970-01-01T00:00:00.000Z level=warn msg="no \"f\" level=error\n\\u{1b}[2J" target="a b""#
        );
        let json: Value = serde_json::from_str(&line(Format::Json)).unwrap();
        assert_eq!(json["msg"], "no \"f\" level=error\n\\u{1b}[2J");
        assert_eq!(
            (&json["level"], &json["target"]),
            (&"warn".into(), &"a b".into())
        );
    }
}
