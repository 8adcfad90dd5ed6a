//! The command line with which a hunt ends.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::config::selector_key;
use crate::process::Selector;
use crate::session::Options;
use crate::text::is_active;

/// `pattern` selects the function of the conclusion, if that can be probed. One that has been
/// counted is next split by its stacks.
pub fn next_command(options: &Options, pattern: Option<&str>, is_counted: bool) -> String {
    let sudo = std::env::var_os("SUDO_USER").map_or("", |_| "sudo ");
    format!("{sudo}{}", line(options, pattern, is_counted))
}

fn line(options: &Options, pattern: Option<&str>, is_counted: bool) -> String {
    let mut line = String::from(if pattern.is_some() {
        "fnpmu stat"
    } else {
        "fnpmu hunt"
    });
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
    ] {
        line.extend(values.iter().map(|it| format!(" {flag} {}", quoted(it))));
    }
    line.extend(
        options
            .debug_dirs
            .iter()
            .map(|it| format!(" --debug-dir {}", quoted(it))),
    );
    line.extend((!options.children).then_some(" --no-children"));
    match pattern {
        Some(pattern) => {
            line += &format!(" -f {}", quoted(pattern));
            line.extend(is_counted.then_some(" --by stack"));
            line.extend(options.command.is_empty().then_some(" --duration 5s"));
        }
        None => line += " --flamegraph -o hunt.svg",
    }
    line.extend((!options.command.is_empty()).then_some(" --"));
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
        let rest = r"-e cycles:u,faults -f 'a:g*' -- ./run 'it'\''s' ''";
        assert_eq!(
            line(&options, Some("a:g*"), false),
            format!("fnpmu stat {rest}")
        );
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
                line(&options, Some("a:g*"), false),
                format!("fnpmu stat {flags} {rest}")
            );
        }
    }
}
