//! Names, lists, presets and refusals.

use super::fixtures::{AMD, Fixture, GUEST};
use super::{assert_refused, event, events};
use crate::event::{
    Event, Source, format_cpus, parse_cpus, preset_names, select, software_fallback,
};

fn names(events: &[Event]) -> String {
    let names: Vec<&str> = events.iter().map(|event| event.name.as_str()).collect();
    names.join(" ")
}

fn sets(events: &[Event]) -> Vec<usize> {
    events.iter().map(|event| event.set).collect()
}

#[test]
fn spellings_share_a_canonical_name() {
    let machine = Fixture::new(&format!("{AMD}{GUEST}"));
    for (list, name) in [
        (
            "cycles, cpu-cycles,cycles:u,cycles:uD,{cycles}:u",
            "cycles:u",
        ),
        ("cycles:ku,{cycles:k}:u", "cycles:uk"),
        ("cycles:H", "cycles:uH"),
        ("cs,context-switches", "context-switches"),
        ("faults:u", "page-faults:u"),
        ("branch-instructions", "branches:u"),
        ("d-tlb-read-miss,dTLB-misses", "dTLB-load-misses:u"),
        ("r003c:u,r3C,r0x3c", "r3c:u"),
        (
            "cpu/event=0x3c,umask=0x0/,cpu/event=60, umask=0/u",
            "cpu/event=0x3c,umask=0x0/u",
        ),
        ("cpu/event=0x3c,name='a,b/{c}'/", "a,b/{c}"),
        ("tsc,msr/tsc/", "msr/tsc/"),
        ("mem:4096/8:wr,mem:0x1000/8:rw", "mem:0x1000/8:rw"),
        ("mem:ns::table+0x10/8:w:u", "mem:ns::table+16/8:w:u"),
        ("mem:hits/8:w/name=stores/", "stores"),
    ] {
        assert_eq!(names(&events(list, &machine)), name, "{list}");
    }
}

#[test]
fn a_symbol_is_left_for_the_target_to_resolve() {
    let machine = Fixture::new(GUEST);
    for (text, symbol, offset, length) in [
        ("mem:hits:w", "hits", 0, 0),
        ("mem:u", "u", 0, 0),
        ("mem:a::k", "a::k", 0, 0),
        ("mem:table+24", "table", 24, 4),
        ("mem:a::b+8/2:w", "a::b", 8, 2),
    ] {
        let event = event(text, &machine);
        assert_eq!(
            event.source,
            Source::Watchpoint {
                symbol: Some(symbol.into())
            }
        );
        let encoding = &event.encodings[0];
        assert_eq!(
            (encoding.config1, encoding.config2),
            (offset, length),
            "{text}"
        );
    }
}

#[test]
fn groups_and_the_parts_of_a_ratio_share_a_set() {
    let machine = Fixture::new(AMD);
    for (list, expected) in [
        ("{r1,r2},r3,{r4,r5}", &[0, 0, 2, 3, 3][..]),
        ("{r1,r2},{r3,r2}", &[0, 0, 0]),
        ("instructions,r1,cycles,instructions:k", &[0, 1, 0, 3]),
        (
            "dTLB-load-misses,branches,dTLB-loads,branch-misses,dTLB-stores",
            &[0, 1, 0, 1, 4],
        ),
        ("{mem:0x10/8,mem:0x20/8},cs", &[0, 0, 2]),
    ] {
        assert_eq!(sets(&events(list, &machine)), expected, "{list}");
    }
}

#[test]
fn presets_are_optional_and_pair_their_ratios() {
    let machine = Fixture::new(AMD);
    let expected: [&[usize]; 8] = [
        &[0, 0, 2, 2, 4, 4],
        &[0, 0, 2, 2, 4, 4],
        &[0, 0, 2, 2],
        &[0],
        &[0],
        &[0, 0],
        &[0, 0, 0, 0],
        &[0, 1, 2],
    ];
    for (preset, expected) in preset_names().into_iter().zip(expected) {
        let events = select(&[], &[preset.into()], &machine).unwrap().events;
        assert_eq!(sets(&events), expected, "{preset}");
        assert!(events.iter().all(|event| !event.required));
    }

    let mixed = select(&["branch-misses".into()], &["branch".into()], &machine)
        .unwrap()
        .events;
    assert_eq!(names(&mixed), "branch-misses:u branches:u");
    assert_eq!([mixed[0].required, mixed[1].required], [true, false]);
    assert!(
        select(&[], &["tbl".into()], &machine)
            .unwrap_err()
            .0
            .contains("tlb")
    );
}

#[test]
fn the_default_set_depends_on_having_a_pmu() {
    let with = select(&[], &[], &Fixture::new(AMD)).unwrap();
    assert_eq!(
        names(&with.events),
        "cycles:u instructions:u cache-misses:u branch-misses:u"
    );
    assert!(with.notices.is_empty());

    let guest = Fixture::new(GUEST);
    let without = select(&[], &[], &guest).unwrap();
    assert_eq!(without, software_fallback());
    assert_eq!(
        without.events,
        select(&[], &["software".into()], &guest).unwrap().events
    );
    assert!(without.notices[0].contains("software events"));

    let named = select(&["cycles".into()], &[], &guest).unwrap();
    assert_eq!(names(&named.events), "cycles:u");
}

#[test]
fn a_ninth_event_is_refused_but_a_duplicate_is_not() {
    let machine = Fixture::new(AMD);
    let with = |last: &str| {
        select(
            &["r1,r2,r3,r4,r5,r6,r7,r8".into(), last.into()],
            &[],
            &machine,
        )
    };
    assert_eq!(with("r01").unwrap().events.len(), 8);
    let message = with("r9").unwrap_err().0;
    assert!(
        message.contains("at most 8") && message.contains("r9:u"),
        "{message}"
    );
}

#[test]
fn a_refusal_says_what_is_wrong() {
    let machine = Fixture::new(AMD);
    for (list, expected) in [
        ("cyles", "Did you mean cycles?"),
        ("dtlb-load-mises", "Did you mean dTLB-load-misses"),
        ("cyles:u", "Did you mean cycles?"),
        ("cpu/evnt=1/", "Did you mean event?"),
        ("cpo/event=1/", "Did you mean cpu?"),
        ("iTLB-stores", "no such event"),
        ("r1ffffffffffffffff", "no such event"),
        ("cycles:ppp", "for sampling"),
        ("{cycles,instructions}:S", "for sampling"),
        ("cpu/event=1,period=1000/", "for sampling"),
        ("cycles/period=1000/", "takes only name="),
        ("cycles:z", "`z` is not a modifier"),
        ("cycles:", "modifiers are missing"),
        ("duration_time", "wall and CPU time"),
        ("", "a name is missing"),
        ("cs,,faults", "a name is missing"),
        ("{}", "a name is missing"),
        ("{cs", "closing `}`"),
        ("{cs,{faults}}", "cannot nest"),
        ("{cs}u", "only modifiers"),
        ("cpu/event=1", "closing `/`"),
        ("cpu/event=x/", "not a 64-bit number"),
        ("cpu/../", "no term or event"),
        ("mem:", "write mem:ADDRESS"),
        ("mem:0x10/16", "1 to 8 bytes"),
        ("mem:0x10:q", "r, w, rw or x"),
        ("r1/name=a/,r2/name=a/", "already called `a`"),
        (
            "cs/name=\x1b[2J/",
            "\\u{1b}[2J/`: it holds a control character",
        ),
        (&"cs,".repeat(10_000), "at most 16384 bytes"),
    ] {
        assert_refused(list, &machine, expected);
    }
}

#[test]
fn cpu_lists_may_have_gaps() {
    assert_eq!(parse_cpus("0-2,7,9-10\n").unwrap(), [0, 1, 2, 7, 9, 10]);
    assert_eq!(format_cpus(&[0, 1, 2, 7, 9, 10]), "0-2,7,9-10");
    assert_eq!(parse_cpus("\n").unwrap(), [0; 0]);
    for bad in ["3-1", "0-4294967295", "a"] {
        assert_eq!(parse_cpus(bad), None);
    }
}
