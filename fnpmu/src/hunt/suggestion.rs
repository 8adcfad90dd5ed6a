//! The `stat` command line that is suggested when a launched command ended too soon to be counted.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::config::selector_key;
use crate::logging;
use crate::process::Selector;
use crate::session::Options;
use crate::text::is_active;

const MAX_FUNCTIONS: usize = 3;

/// Prints the command line. Running a command twice may do harm, so that is left to the user.
pub fn suggest_stat(options: &Options, patterns: &[String]) {
    logging::say(
        "the command ended before any call was counted. This runs it again and counts the leaders:",
    );
    logging::say(&format!("  {}", stat_line(options, patterns)));
}

fn stat_line(options: &Options, patterns: &[String]) -> String {
    let mut line = String::from("fnpmu stat");
    match &options.selector {
        Some(Selector::Pids { pids, .. }) => line.extend(pids.iter().map(|it| format!(" -p {it}"))),
        Some(Selector::All) => line += " --all",
        Some(Selector::Exe(path)) => line += &format!(" --exe {}", quoted(path)),
        other => {
            let flag = other.as_ref().and_then(selector_key);
            line.extend(flag.map(|(key, value)| format!(" --{key} {}", quoted(value))));
        }
    }
    for (flag, values) in [
        ("-e", &options.events.lists[..]),
        ("--preset", &options.events.presets),
        ("-f", &patterns[..patterns.len().min(MAX_FUNCTIONS)]),
    ] {
        line.extend(values.iter().map(|it| format!(" {flag} {}", quoted(it))));
    }
    line += " --";
    for word in &options.command {
        line += &format!(" {}", quoted(word));
    }
    line
}

/// Quotes `word` for a POSIX shell, if it needs that. What a terminal cannot show is left to `printf`.
fn quoted(word: impl AsRef<OsStr>) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-+=:,./@".contains(&byte);
    let bytes = word.as_ref().as_bytes();
    match str::from_utf8(bytes) {
        Ok(word) if !word.is_empty() && word.bytes().all(is_plain) => word.to_owned(),
        Ok(word) if !word.contains(is_active) => format!("'{}'", word.replace('\'', r"'\''")),
        _ => {
            let spelt = |&byte: &u8| match is_plain(byte) {
                true => char::from(byte).to_string(),
                false => format!("\\{byte:03o}"),
            };
            // A command's output loses its last newlines.
            let newlines = bytes.iter().rev().take_while(|it| **it == b'\n').count();
            let format = String::from_iter(bytes[..bytes.len() - newlines].iter().map(spelt));
            format!("\"$(printf -- '{format}')\"{}", r"$'\n'".repeat(newlines))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::session::{Mode, request};

    #[test]
    fn a_shell_reads_back_any_word_and_none_acts_on_a_terminal() {
        let words: [(&str, &[u8]); 4] = [
            ("sh", b"-/tmp/a\x1b[2J\nb%s'\\1"),
            ("sh", b"caf\xe9"),
            ("sh", "a\u{202e}é $b".as_bytes()),
            ("bash", b"a\n\n"),
        ];
        for (shell, word) in words {
            let line = format!("printf %s {}", quoted(OsStr::from_bytes(word)));
            assert!(!line.contains(is_active), "{line:?}");
            let echoed = std::process::Command::new(shell)
                .args(["-c", &line])
                .output();
            assert_eq!(echoed.unwrap().stdout, word, "{line}");
        }
    }

    #[test]
    fn the_line_repeats_the_selector_events_and_command_in_shell_quotes() {
        let mut options = Options::new(Mode::Hunt, request(&[]).unwrap());
        options.command = ["./run", "it's", ""].map(Into::into).to_vec();
        options.events.lists = vec!["cycles:u,faults".into()];
        let patterns = ["a:f", "a:g*", "a:h", "a:i"].map(String::from);
        let rest = r"-e cycles:u,faults -f a:f -f 'a:g*' -f a:h -- ./run 'it'\''s' ''";
        assert_eq!(stat_line(&options, &patterns), format!("fnpmu stat {rest}"));
        let pids = Selector::Pids {
            pids: vec![1, 2],
            children: true,
        };
        for (selector, flags) in [
            (pids, "-p 1 -p 2"),
            (Selector::All, "--all"),
            (Selector::Comm("a b".into()), "--comm 'a b'"),
        ] {
            options.selector = Some(selector);
            assert_eq!(
                stat_line(&options, &patterns),
                format!("fnpmu stat {flags} {rest}")
            );
        }
    }
}
