//! The formats of a log line.

use std::time::SystemTime;

use itertools::Itertools;
use serde_json::Value;
use tracing::Level;

use crate::text::printable;
use crate::text::time::format_timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Logfmt,
    Json,
}

pub struct Entry {
    pub level: Level,
    pub message: String,
    /// Values that the message also gives in words, so the text format leaves them out.
    pub fields: Vec<(&'static str, String)>,
}

impl LogFormat {
    /// Formats `entry`. Only the text format can take more than one line.
    pub fn line(self, entry: &Entry, time: SystemTime) -> String {
        let lines = Vec::from_iter(entry.message.lines().map(|it| printable(it.trim_start())));
        let level = entry.level.as_str().to_lowercase();
        let time = format_timestamp(time, 3);
        let fields = entry.fields.iter();
        let fields = fields.map(|(name, text)| (*name, printable(text).into()));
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
                let is_plain = |c: char| c.is_ascii_graphic() && !"\"=\\".contains(c);
                let is_bare = |text: &str| !text.is_empty() && text.chars().all(is_plain);
                let mut pairs = pairs.map(|(name, text)| match is_bare(&text) {
                    true => format!("{name}={text}"),
                    false => format!("{name}={}", Value::from(text)),
                });
                pairs.join(" ")
            }
            Self::Json => {
                let pair = |(name, text)| format!("{}:{}", Value::from(name), Value::from(text));
                format!("{{{}}}", pairs.map(pair).join(","))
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
        let line = |format: LogFormat| format.line(&entry, SystemTime::UNIX_EPOCH);
        assert_eq!(
            line(LogFormat::Logfmt),
            r#"time=1970-01-01T00:00:00.000Z level=warn msg="no \"f\" level=error\n\\u{1b}[2J" target="a b""#
        );
        let json: Value = serde_json::from_str(&line(LogFormat::Json)).unwrap();
        assert_eq!(json["msg"], "no \"f\" level=error\n\\u{1b}[2J");
        assert_eq!(
            (&json["level"], &json["target"]),
            (&"warn".into(), &"a b".into())
        );
    }
}
