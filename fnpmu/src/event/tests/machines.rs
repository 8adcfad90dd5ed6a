//! Events on Intel hybrid, AMD and Arm machines.

use super::fixtures::{AMD, ARM, ARM_BIG_LITTLE, Fixture, GUEST, INTEL_HYBRID};
use super::{assert_refused, event, events};
use crate::event::{Bias, Machine, Source, catalogue, format_cpus};

/// Each encoding as `TYPE/CONFIG@CPUS`.
fn codes(text: &str, machine: &Machine) -> String {
    let codes = event(text, machine).encodings.into_iter().map(|encoding| {
        let cpus = encoding
            .cpus
            .map_or("all".into(), |cpus| format_cpus(&cpus));
        format!("{}/{:x}@{cpus}", encoding.r#type, encoding.config)
    });
    codes.collect::<Vec<_>>().join(" ")
}

#[test]
fn each_kind_of_intel_core_gets_its_own_encoding() {
    let machine = Fixture::new(INTEL_HYBRID);
    for (text, expected) in [
        ("instructions", "0/a00000001@12-15 0/400000001@0-3,8-9"),
        ("LLC-load-misses", "3/a00010002@12-15 3/400010002@0-3,8-9"),
        ("r841", "10/841@12-15 4/841@0-3,8-9"),
        ("cpu/event=0x3c/", "10/3c@12-15 4/3c@0-3,8-9"),
        ("mem-loads", "10/5d0@12-15 4/1cd@0-3,8-9"),
        ("slots", "4/400@0-3,8-9"),
        ("cpu_atom/event=0xc0/", "10/c0@12-15"),
        ("cpu_atom/cycles/", "0/a00000000@12-15"),
        ("page-faults", "1/2@all"),
    ] {
        assert_eq!(codes(text, &machine), expected, "{text}");
    }
}

#[test]
fn own_terms_override_those_of_a_named_event() {
    let machine = Fixture::new(INTEL_HYBRID);
    let latency = |text| event(text, &machine).encodings[0].config1;
    assert_eq!(latency("cpu_core/mem-loads/"), 3);
    assert_eq!(latency("cpu_core/ldlat=128,mem-loads/"), 128);
    assert_eq!(latency("mem-loads/ldlat=64/"), 64);
}

#[test]
fn amd_splits_the_event_field() {
    let machine = Fixture::new(AMD);
    assert_eq!(
        codes("cpu/event=0x28f,umask=3/", &machine),
        "4/20000038f@all"
    );
    assert_eq!(codes("op-cache", &machine), "4/20000078f@all");
    assert_eq!(codes("cpu/by-port,umask=2/", &machine), "4/210@all");
    assert_refused("cpu/by-port/", &machine, "needs a value for `umask`");
    assert_refused("cpu/event=0x1000/", &machine, "at most 0xfff");
    assert_refused("cpu/op-cache,instructions/", &machine, "two events");
}

#[test]
fn arm_pmus_are_found_with_or_without_their_number() {
    let machine = Fixture::new(ARM);
    assert_eq!(codes("cycles", &machine), "0/0@all");
    assert_eq!(codes("INST_RETIRED", &machine), "8/8@all");
    assert_eq!(codes("armv8_pmuv3/event=0x11/", &machine), "8/11@all");
    assert_eq!(
        event("armv8_pmuv3_0/cpu_cycles,long/", &machine).encodings[0].config1,
        1
    );
    assert_refused("cpu/event=0x3c/", &machine, "no PMU `cpu`");

    let twins = events(
        "armv8_pmuv3/event=0x8,name=a/u,armv8_pmuv3/event=0x8,name=b/u",
        &machine,
    );
    assert_eq!([&twins[0].name, &twins[1].name], ["a", "b"]);
    assert_ne!(twins[0].set, twins[1].set);
}

#[test]
fn arm_tells_which_common_codes_it_lacks() {
    let lacks = |text, table| -> Vec<bool> {
        let machine = Fixture::new(table);
        let encodings = event(text, &machine).encodings;
        encodings
            .iter()
            .map(|encoding| machine.lacks(encoding))
            .collect()
    };
    for text in ["r3", "armv8_pmuv3/event=3/"] {
        assert_eq!(lacks(text, ARM), [true], "{text}");
    }
    for text in ["r4", "r8", "r40", "cache-misses"] {
        assert_eq!(lacks(text, ARM), [false], "{text}");
    }
    assert_eq!(lacks("r1b", ARM_BIG_LITTLE), [true, false]);
    assert_eq!(lacks("r3", AMD), [false]);
}

#[test]
fn big_little_keeps_generic_codes_plain() {
    let machine = Fixture::new(ARM_BIG_LITTLE);
    assert_eq!(codes("instructions", &machine), "0/1@0-3 0/1@4-5");
    assert_eq!(codes("inst_retired", &machine), "8/8@0-3 9/8@4-5");
    assert_eq!(codes("inst_spec", &machine), "9/1b@4-5");
}

#[test]
fn bias_follows_the_meaning_of_a_code() {
    use Bias::{Instructions, Noisy, Repeatable};
    let cases: [(&str, &[(&str, Bias)]); 3] = [
        (
            INTEL_HYBRID,
            &[
                ("rc0", Instructions),
                ("cpu_core/event=0,umask=1/", Instructions),
                ("r3c", Repeatable),
                ("r8", Noisy),
            ],
        ),
        (
            AMD,
            &[
                ("cpu/instructions/", Instructions),
                ("instructions:k", Repeatable),
                ("r76", Repeatable),
                ("rc2", Repeatable),
                ("r100", Noisy),
                ("LLC-loads", Noisy),
            ],
        ),
        (
            ARM,
            &[
                ("r8", Instructions),
                ("armv8_pmuv3/event=0x8,name=a/u", Instructions),
                ("inst_retired", Instructions),
                ("r11", Repeatable),
                ("rc0", Noisy),
            ],
        ),
    ];
    for (table, expected) in cases {
        let machine = Fixture::new(table);
        for &(text, bias) in expected {
            assert_eq!(event(text, &machine).bias, bias, "{text}");
        }
    }
}

#[test]
fn shared_and_sampling_pmus_are_refused_with_the_reason() {
    let intel = Fixture::new(INTEL_HYBRID);
    for text in [
        "uncore_imc_0/event=4/",
        "imc/event=4/",
        "power/energy-pkg/",
        "energy-pkg",
    ] {
        assert_refused(text, &intel, "uncore PMU");
    }
    assert_refused("intel_pt//", &intel, "keeps no count");
    assert_refused("amd_l3/event=4/", &Fixture::new(AMD), "uncore PMU");
    assert_refused("ibs_op//", &Fixture::new(AMD), "keeps no count");
    assert_refused("arm_spe//", &Fixture::new(ARM), "keeps no count");
}

#[test]
fn the_catalogue_has_only_events_that_a_function_can_own() {
    let names = |table| -> Vec<String> {
        let all = catalogue(&Fixture::new(table))
            .into_iter()
            .map(|event| event.name);
        all.filter(|name| name.contains('/')).collect()
    };
    assert_eq!(names(AMD), ["cpu/op-cache/u"]);
    assert_eq!(
        names(INTEL_HYBRID),
        [
            "cpu_atom/mem-loads/u",
            "cpu_core/mem-loads/u",
            "cpu_core/slots/u"
        ]
    );
}

#[test]
fn tracepoints_come_from_tracefs() {
    let machine = Fixture::new(GUEST);
    assert_refused("sched:sched_wakeup", &machine, "mount -t tracefs");

    let machine = machine.with_tracepoints("sched/sched_wakeup id=316");
    assert_eq!(codes("sched:sched_wakeup:k", &machine), "2/13c@all");
    assert_eq!(
        event("sched:sched_wakeup", &machine).source,
        Source::Software
    );
    assert_refused(
        "sched:sched_wakup",
        &machine,
        "Did you mean sched:sched_wakeup?",
    );
    assert_refused("sched:*", &machine, "name each one");
}

/// libpfm4 reads the CPU model to pretend from the environment, so this runs itself again.
#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs libpfm4: run cargo xtask test"]
fn vendor_names_come_from_libpfm() {
    if std::env::var_os("LIBPFM_FORCE_PMU").is_none() {
        return run_again_as("skl", "vendor_names_come_from_libpfm");
    }
    let machine = Machine::discover();
    for (text, name, config) in [
        (
            "mem_load_retired.l3_miss",
            "mem_load_retired.l3_miss:u",
            0x20d1,
        ),
        (
            "MEM_LOAD_RETIRED:L3_MISS:k",
            "mem_load_retired.l3_miss:k",
            0x20d1,
        ),
        (
            "skl::uops_issued:any:c=2",
            "skl::uops_issued.any:c=2:u",
            0x0200_010e,
        ),
    ] {
        let event = event(text, &machine);
        assert_eq!(
            (event.name.as_str(), event.encodings[0].config),
            (name, config)
        );
    }
    assert_refused("mem_load_retired.l9_miss", &machine, "libpfm4 says");
    assert_refused("uops_issued:any:k:c=2", &machine, "put u and k last");
    let unknown = crate::event::vendor::look_up("no_such.event");
    assert!(matches!(unknown, crate::event::vendor::Lookup::Unknown));
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs libpfm4: run cargo xtask test"]
fn a_libpfm_that_does_not_know_the_cpu_is_too_old() {
    if std::env::var_os("LIBPFM_FORCE_PMU").is_none() {
        return run_again_as("ix86arch", "a_libpfm_that_does_not_know");
    }
    let mut machine = Fixture::new(super::fixtures::SAPPHIRE_RAPIDS).clone();
    machine.is_local = true;
    assert_refused("mem_load_retired.l3_miss", &machine, "libpfm4 is too old");
}

/// libpfm4 reads the variable once, so the test needs a process of its own.
#[cfg(target_arch = "x86_64")]
fn run_again_as(pmu: &str, test: &str) {
    let output = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--ignored", test])
        .env("LIBPFM_FORCE_PMU", pmu)
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}
