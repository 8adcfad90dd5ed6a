//! A daemon still serves every released series, with its type and its labels.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use super::read;
use crate::config_rig::{Daemon, stop};
use crate::rig::{Process, Scratch, get};

/// The values of these labels depend on the machine, the compiler or the release.
const VARYING_LABELS: [&str; 6] = [
    "build_id",
    "cgroup",
    "cpu_model",
    "kernel",
    "unit",
    "version",
];
/// The PID in `daemon.yml`, which no process can have.
const PLACEHOLDER_PID: &str = "4194304";

/// What a scrape declares, without its values and in no particular order.
#[derive(Default)]
struct Scrape<'a> {
    /// The `# TYPE` lines.
    types: BTreeSet<&'a str>,
    series: BTreeSet<Series<'a>>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Series<'a> {
    name: &'a str,
    /// Each value is as it was written, with its quotes and escapes.
    labels: BTreeMap<&'a str, &'a str>,
}

impl<'a> Scrape<'a> {
    fn parse(text: &'a str) -> Self {
        let mut scrape = Self::default();
        for line in text.lines() {
            if line.starts_with("# TYPE ") {
                assert!(scrape.types.insert(line), "{line} comes twice");
            } else if !line.starts_with('#') {
                assert!(
                    scrape.series.insert(Series::parse(line)),
                    "{line} comes twice"
                );
            }
        }
        scrape
    }
}

impl<'a> Series<'a> {
    fn parse(line: &'a str) -> Self {
        let (series, _value) = line.rsplit_once(' ').unwrap();
        let (name, mut rest) = series.split_once('{').unwrap_or((series, ""));
        let mut labels = BTreeMap::new();
        while let Some((label, after)) = rest.split_once('=') {
            // No label in this test has a quote before a comma in its value.
            let closing_quote = after.find("\",").or(after.rfind('"')).unwrap();
            let value = &after[..=closing_quote];
            let varies = VARYING_LABELS.contains(&label);
            labels.insert(label, if varies { "any" } else { value });
            rest = &after[value.len() + 1..];
        }
        Self { name, labels }
    }
}

/// On x86-64, libc's `time` is in the vDSO. It cannot be probed, which gives
/// `fnpmu_skipped_functions` a series.
#[test]
#[ignore = "needs root and x86: run cargo xtask test"]
fn each_series_is_still_served_with_its_type_and_labels() {
    let scratch = Scratch::new();
    let program = scratch.compile("config/worker.c", &[]);
    // The daemon sees this exec only afterwards, which gives the late attaches their series.
    let script = r#"echo ready; read line; exec "$0" 1"#;
    let mut worker = Process::spawn(Command::new("sh").args(["-c", script, program.text()]));
    worker.stdout_line("ready");
    let config = read("configurations/daemon.yml");
    let config = config.replace(PLACEHOLDER_PID, &worker.pid().to_string());
    let daemon = Daemon::start(&scratch, &config, "50ms");
    worker.go();
    worker.stdout_line("ready");
    daemon.until("both targets to have their probes", |metrics| {
        let matches = |pattern| metrics.sum("pattern_matches", pattern) == Some(1.0);
        matches("pattern=first") && matches("pattern=second")
    });
    worker.go();
    let rounds = stop(&mut worker);
    let metrics = daemon.fresh();
    metrics.expect("calls_total", "target=whole function=first", rounds);
    metrics.expect("calls_total", "target=split function=second", rounds);

    let current_text = get(daemon.port, "/metrics", &[]).unwrap();
    let released_text = read("metrics.txt");
    let (current, released) = (Scrape::parse(&current_text), Scrape::parse(&released_text));
    let types = Vec::from_iter(released.types.difference(&current.types));
    let series = Vec::from_iter(released.series.difference(&current.series));
    assert!(
        types.is_empty() && series.is_empty(),
        "these are no longer served: {types:#?} {series:#?}\nin\n{current_text}"
    );
}
