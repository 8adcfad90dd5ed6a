//! The `stat` command line that is suggested when a launched command ended too soon to be counted.

use super::config::selector_key;
use crate::logging;
use crate::process::Selector;
use crate::session::Options;
use crate::text::printable;

const MAX_FUNCTIONS: usize = 3;

/// Prints the command line. Running a command twice may do harm, so that is left to the user.
pub fn suggest_stat(options: &Options, patterns: &[String]) {
    logging::say(
        "the command ended before any call was counted. This runs it again and counts the leaders:",
    );
    logging::say(&format!("  {}", printable(&stat_line(options, patterns))));
}

fn stat_line(options: &Options, patterns: &[String]) -> String {
    let mut line = String::from("fnpmu stat");
    match &options.selector {
        Some(Selector::Pids { pids, .. }) => line.extend(pids.iter().map(|it| format!(" -p {it}"))),
        Some(Selector::All) => line += " --all",
        _ => {}
    }
    if let Some((key, value)) = options.selector.as_ref().and_then(selector_key) {
        line += &format!(" --{key} {}", quoted(&value));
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
        line += &format!(" {}", quoted(&word.to_string_lossy()));
    }
    line
}

/// Quotes `word` for a POSIX shell, if it needs that.
fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+=:,./@%".contains(c);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::session::{Mode, request};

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
