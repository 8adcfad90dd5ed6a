//! What names mean on each design of core, and the presets that ask for a meaning.

use super::event;
use super::fixtures::*;
use crate::event::{Event, Machine, describe};

fn preset(name: &str, machine: &Machine) -> Vec<Event> {
    describe(&[], &[name.to_owned()], machine).unwrap()
}

#[test]
fn memory_and_page_walks_get_each_cpus_own_event() {
    const DTLB_LOAD_MISSES: u64 = 0x1_0003;
    let codes = |name, machine: &Machine| {
        let [event] = &preset(name, machine)[..] else {
            panic!("one event")
        };
        assert!(event.absence.is_none() && event.meaning.is_some());
        Vec::from_iter(event.encodings.iter().map(|it| (it.r#type, it.config)))
    };
    let walks = [(3, DTLB_LOAD_MISSES)];
    let hybrid_walks = [10, 4].map(|pmu| (3, DTLB_LOAD_MISSES | pmu << 32));
    for (pmus, cpu, memory, walks) in [
        (SKYLAKE, INTEL_CPU, &[(4, 0x20d1)][..], &walks[..]),
        (SAPPHIRE_RAPIDS, VIRTUAL_INTEL_CPU, &[(4, 0x20d1)], &walks),
        (
            INTEL_HYBRID,
            INTEL_CPU,
            &[(10, 0x80d1), (4, 0x20d1)],
            &hybrid_walks,
        ),
        (AMD, ZEN_4, &[(4, 0x4843)], &walks),
        (NEOVERSE, "", &[(8, 0x37)], &[(8, 0x34)]),
    ] {
        let machine = Fixture::of_cpu(pmus, cpu);
        assert_eq!(codes("memory", &machine), memory, "{pmus}");
        assert_eq!(codes("page-walks", &machine), walks, "{pmus}");
    }
}

#[test]
fn a_cpu_without_such_an_event_says_so() {
    for (pmus, cpu) in [(AMD, ZEN_1), (ARM, ""), (GUEST, "")] {
        let event = event("DRAM-loads:uk", &Fixture::of_cpu(pmus, cpu));
        assert_eq!(event.name, "dram-loads:uk");
        assert!(event.absence.unwrap().contains("no event of this CPU"));
    }
}

#[test]
fn one_name_has_a_meaning_for_each_cpu() {
    for (pmus, cpu, misses, code) in [
        (SKYLAKE, INTEL_CPU, "last-level", "since Skylake"),
        (AMD, ZEN_4, "L2 cache", "Zen 2 and later"),
        (NEOVERSE, "", "L1 data cache", "Arm"),
    ] {
        let machine = Fixture::of_cpu(pmus, cpu);
        let meaning = |name| event(name, &machine).meaning;
        assert!(meaning("cache-misses:k").unwrap().contains(misses));
        assert!(meaning("r4843").unwrap().contains(code));
        assert_eq!([meaning("instructions"), meaning("cs")], [None, None]);
    }
}

#[test]
fn a_preset_counts_no_event_twice() {
    let names = |pmus, cpu| {
        let events = preset("cache", &Fixture::of_cpu(pmus, cpu));
        Vec::from_iter(events.into_iter().map(|it| it.name)).join(" ")
    };
    let once = "L1-dcache-loads:u L1-dcache-load-misses:u LLC-loads:u LLC-load-misses:u";
    assert_eq!(names(NEOVERSE, ""), once);
    let all = format!("cache-references:u cache-misses:u {once}");
    assert_eq!([names(AMD, ZEN_4), names(SKYLAKE, INTEL_CPU)], [&*all; 2]);
}
