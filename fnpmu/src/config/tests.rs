use proptest::prelude::*;

use super::*;
use crate::model::{OptIn, SplitBy};
use crate::process::Selector;

const SAMPLE: &str = "\
# Two services.
events: [page-faults, context-switches]
max_overhead: 2%
labels: {site: a}
targets:
  - &cache
    name: cache
    comm: memcached
    functions: [assoc_find, \"do_item_*\"]
    labels: {tier: cache}
    split_by: [thread_name, build_id]
  - <<: *cache
    name: other
    functions: libc:malloc
    events: cpu-clock,page-faults
    max_overhead: off
    metrics: fnpmu_call_events
";

fn read(bytes: impl AsRef<[u8]>) -> Result<Job, String> {
    let mut builder = JobBuilder {
        machine: &Machine::discover(),
        folder: Path::new("/etc"),
        warnings: Vec::new(),
    };
    let overrides = Overrides {
        budget: None,
        host_budget: None,
        threads: Threads::None,
    };
    let root = yaml::parse(bytes.as_ref());
    let job = root.and_then(|root| builder.job(&root, &overrides));
    job.map_err(|it| {
        format!(
            "{}:{}: {}",
            it.position.line, it.position.column, it.message
        )
    })
}

#[test]
fn targets_inherit_from_the_top_and_share_the_counters() {
    let job = read(SAMPLE).unwrap();
    let names: Vec<_> = job.events.events.iter().map(|event| &event.name).collect();
    assert_eq!(names, ["page-faults", "context-switches", "cpu-clock"]);
    let [cache, other] = &job.targets[..] else {
        panic!("{job:?}")
    };
    assert_eq!(
        (cache.budget, other.budget, job.host_budget),
        (Some(0.02), None, Some(0.02))
    );
    assert_eq!(
        other.events.as_deref().unwrap(),
        ["cpu-clock", "page-faults"]
    );
    assert_eq!(other.selector, Selector::Comm("memcached".into()));
    assert_eq!(
        cache.export.labels.keys().collect::<Vec<_>>(),
        ["site", "tier"]
    );
    assert_eq!(
        cache.export.split_by,
        [SplitBy::BuildId, SplitBy::ThreadName]
    );
    assert!(other.event_histograms && other.export.metrics.contains(&OptIn::CallEvents));
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let utf16 = format!("\u{feff}{SAMPLE}");
    for variant in [
        format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n")).into_bytes(),
        format!("---\n{}...\n---\n", SAMPLE.replace("2%", "2 %  # less")).into_bytes(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [b"# caf\xe9\n", SAMPLE.trim_end().as_bytes()].concat(),
    ] {
        assert_eq!(
            format!("{:?}", read(variant)),
            format!("{:?}", read(SAMPLE))
        );
    }
}

#[test]
fn errors_give_the_place_the_cause_and_the_fix() {
    for (from, to, expected) in [
        (
            "    comm:",
            "    com:",
            "8:5: unknown key `com`: did you mean `comm`?",
        ),
        (
            "2%",
            "0.02",
            "3:15: `0.02` is not a budget: without the % sign this is ambiguous",
        ),
        ("2%", "200%", "3:15: `200%` is not a budget"),
        ("name: other", "name: cache", "13:11: the target on line"),
        ("name: other", "unit: other", "already chosen by"),
        (
            "thread_name",
            "threadname",
            "11:16: `threadname` is not known here: did you mean `thread_name`?",
        ),
        ("\"do_item_*\"", "*_find", "put quotes around"),
        (
            "\"do_item_*\"",
            "“do_item_*”",
            "9:29: these are typographic quotes",
        ),
        ("libc:malloc", "\u{a0}malloc", "14:16: this has a no-break"),
        (
            "libc:malloc",
            "mal\u{200b}loc",
            "14:16: this holds an invisible",
        ),
        ("memcached", "null", "8:11: a value is missing"),
        (
            "labels: {site: a}",
            "expire_after: 30ms",
            "4:15: `30ms` is not a time",
        ),
        (
            "name: other",
            "debug_dirs: a",
            "13:5: `debug_dirs` belongs at the top",
        ),
        ("labels: {site: a}", "---", "5:1: a second document"),
        ("libc:malloc", "malloc, free", "write [malloc, free]"),
        (
            "site",
            "function",
            "4:10: fnpmu sets the label `function` itself",
        ),
        (
            "max_overhead: 2",
            "max_overhead:\u{a0}2",
            r#"3:1: this is not valid YAML (simple key expected ':'): "max_overhead:\u{a0}2%""#,
        ),
        ("    comm", "\tcomm", "found a tab"),
        (
            "labels: {site: a}",
            "events: cs",
            "4:1: the key `events` is already set above",
        ),
        (
            "labels: {site: a}",
            "comm: x",
            "4:1: `comm` belongs in a target",
        ),
        (
            "cpu-clock,",
            "r1,r2,r3,r4,r5,r6,r7,",
            "15:13: 9 different events",
        ),
        (
            "context-switches",
            "cpu/event=1,umask=2/",
            "put quotes around an event",
        ),
    ] {
        let error = read(SAMPLE.replace(from, to)).unwrap_err();
        assert!(error.contains(expected), "{to}: {error}");
    }
}

#[test]
fn a_file_that_cannot_be_decoded_is_told_so() {
    let unmarked = Vec::from_iter(SAMPLE.encode_utf16().flat_map(u16::to_le_bytes));
    assert!(read(unmarked).unwrap_err().contains("byte order mark"));
    let error = read(b"targets:\n- comm: caf\xe9").unwrap_err();
    assert!(error.starts_with("2:9: this is not UTF-8"), "{error}");
}

#[test]
fn a_scalar_keeps_its_spelling_alone_in_a_list_and_through_an_alias() {
    for word in [
        "no", "1e3", "007", "1_0", "+1", "1.50", ".inf", "NULL", "True",
    ] {
        let job = |text: &str| {
            let file = format!(
                "# é\ntargets:\n- &a {{comm: &w {text}, functions: *w}}\n\
                 - {{<<: *a, name: b, functions: [{text}], labels: {{no: {text}}}}}"
            );
            read(file).unwrap()
        };
        let (plain, quoted) = (job(word), job(&format!("'{word}'")));
        assert_eq!(plain.targets[1].selector, Selector::Comm(word.into()));
        assert_eq!(plain.targets[1].export.labels["no"], word);
        assert_eq!(format!("{plain:?}"), format!("{quoted:?}"));
    }
    for (written, text) in [("0x10", "0x10"), ("'null'", "null"), ("|\n    a\n", "a\n")] {
        let job = read(format!("targets:\n  functions: f\n  comm: {written}")).unwrap();
        assert_eq!(job.targets[0].selector, Selector::Comm(text.into()));
    }
}

#[test]
fn an_empty_list_replaces_the_inherited_one() {
    let job = read(format!("{SAMPLE}    split_by:\n    labels:\n")).unwrap();
    let export = &job.targets[1].export;
    assert!(export.split_by.is_empty());
    assert_eq!(export.labels.keys().collect::<Vec<_>>(), ["site"]);
}

#[test]
fn every_target_can_merge_the_one_before_it() {
    let rest = (1..64).map(|n| format!("- &t{n} {{<<: [*t{}], name: n{n}}}\n", n - 1));
    let first = "targets:\n- &t0 {comm: a, functions: f}\n";
    let job = read(format!("{first}{}", String::from_iter(rest))).unwrap();
    assert_eq!(job.targets[63].selector, Selector::Comm("a".into()));
}

#[test]
fn an_event_that_is_unknown_here_is_kept_as_a_status() {
    let job = read(SAMPLE.replace("context-switches", "no.such_event")).unwrap();
    assert_eq!(job.unknown_events[0].name, "no.such_event");
    assert_eq!(job.targets[0].events.as_deref().unwrap(), ["page-faults"]);
}

#[test]
fn aliases_and_nesting_are_bounded() {
    let levels = (1..9).map(|n| format!("k{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)));
    let error = read(format!("k0: &a0 x\n{}", String::from_iter(levels))).unwrap_err();
    assert!(error.contains("more than 200000 values"), "{error}");
    assert!(read("- ".repeat(100_000)).unwrap_err().contains("nest"));
}

proptest! {
    #![proptest_config(crate::seeded::config(256))]

    #[test]
    fn a_damaged_file_is_read_or_refused_at_a_line_of_it(
        edits in prop::collection::vec((0..SAMPLE.len(), any::<u8>()), 1..4)
    ) {
        let mut bytes = SAMPLE.as_bytes().to_vec();
        edits.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        if let Err(error) = read(bytes) {
            let line: usize = error.split(':').next().unwrap().parse().unwrap();
            prop_assert!((1..=22).contains(&line), "{error}");
        }
    }
}
