//! Verdicts and packing on simulated PMUs, which are written from the kernel's drivers.

use std::convert::Infallible;

use fnpmu_common::{EventIndex, EventMask};
use rustix::io::Errno;

use crate::event::tests::fixtures::*;
use crate::event::{Encoding, Event, describe};
use crate::kernel::counter::diagnosis::PerfAccess;
use crate::kernel::counter::packing::pack;
use crate::kernel::counter::verdict::{Health, Judge, Trials, Verdict};
use crate::model::EventStatus::{self, Dead, Unsupported};

/// An event's type and code, without the PMU that a hybrid CPU adds.
type Code = (u32, u32);

const CYCLES: Code = (0, 0);
const INSTRUCTIONS: Code = (0, 1);
const LLC: [Code; 2] = [(3, 2), (3, 0x1_0002)];
const STALLS: [Code; 2] = [(0, 7), (0, 8)];
/// A raw code that the CPU does not define.
const UNDEFINED: Code = (4, 0xfe);

struct Pmu {
    machine: Fixture,
    refuses: fn(Code, &Encoding) -> Option<Errno>,
    counts: fn(Code) -> bool,
    /// The general counters that are free.
    counters: usize,
    fixed: &'static [Code],
    /// Whether events of memory fit only the first four counters.
    has_few_for_memory: bool,
}

fn code(encoding: &Encoding) -> Code {
    (encoding.r#type, encoding.config as u32)
}

fn skylake() -> Pmu {
    Pmu {
        machine: Fixture::of_cpu(SKYLAKE, INTEL_CPU),
        refuses: |code, _| STALLS.contains(&code).then_some(Errno::NOENT),
        counts: |code| code != UNDEFINED,
        counters: 4,
        fixed: &[CYCLES, INSTRUCTIONS],
        has_few_for_memory: false,
    }
}

fn sapphire_rapids() -> Pmu {
    Pmu {
        machine: Fixture::of_cpu(SAPPHIRE_RAPIDS, INTEL_CPU),
        refuses: |code, _| (code == (4, 0x8300)).then_some(Errno::INVAL),
        counters: 8,
        has_few_for_memory: true,
        ..skylake()
    }
}

/// KVM with an event filter, which lets cycles, instructions, branches and retired loads through.
fn filtered_sapphire_rapids() -> Pmu {
    Pmu {
        machine: Fixture::of_cpu(SAPPHIRE_RAPIDS, VIRTUAL_INTEL_CPU),
        refuses: |code, _| LLC.contains(&code).then_some(Errno::NXIO),
        counts: |code| matches!(code, (0, 0 | 1 | 4 | 5) | (4, 0x20d1)),
        ..sapphire_rapids()
    }
}

fn alder_lake() -> Pmu {
    Pmu {
        machine: Fixture::of_cpu(INTEL_HYBRID, INTEL_CPU),
        refuses: |code, encoding| {
            (code == (3, 0x1_0000) && encoding.config >> 32 == 10).then_some(Errno::NOENT)
        },
        counters: 6,
        ..skylake()
    }
}

/// The NMI watchdog holds one of its six counters.
fn zen_4() -> Pmu {
    Pmu {
        machine: Fixture::of_cpu(AMD, ZEN_4),
        refuses: |code, _| LLC.contains(&code).then_some(Errno::NOENT),
        // Linux 6.1 gives the stalls codes that Zen 4 does not define.
        counts: |code| code != UNDEFINED && !STALLS.contains(&code),
        counters: 5,
        fixed: &[],
        has_few_for_memory: false,
    }
}

fn neoverse() -> Pmu {
    Pmu {
        machine: Fixture::of_cpu(NEOVERSE, ""),
        refuses: |_, _| None,
        counters: 6,
        fixed: &[CYCLES],
        ..skylake()
    }
}

impl Trials for &Pmu {
    fn open(&self, encoding: &Encoding) -> Result<(), Errno> {
        (self.refuses)(code(encoding), encoding).map_or(Ok(()), Err)
    }

    fn provoke(&self, encoding: &Encoding) -> Health {
        match (self.counts)(code(encoding)) {
            _ if self.counters == 0 && encoding.r#type != 1 => Health::Crowded,
            counts if counts || encoding.r#type == 1 => Health::Moved,
            _ => Health::StoodStill,
        }
    }
}

impl Pmu {
    fn verdict(&self, name: &str) -> Verdict {
        let access = PerfAccess {
            has_pmu: true,
            ..PerfAccess::observe()
        };
        let judge = Judge {
            machine: &self.machine,
            access,
            trials: self,
        };
        judge.verdict(&describe(&[name.into()], &[], &self.machine).unwrap()[0])
    }

    #[track_caller]
    fn assert_fault(&self, name: &str, status: EventStatus, cause: &str, nearest: &str) {
        let Verdict::Faulty(fault) = self.verdict(name) else {
            panic!("{name} is trusted");
        };
        assert_eq!(fault.status, status, "{fault:?}");
        assert!(fault.reason.contains(cause), "{fault:?}");
        let substitute = format!("that works here is {nearest}");
        assert!(fault.reason.contains(&substitute), "{fault:?}");
    }

    fn turns(&self, preset: &str) -> Vec<EventMask> {
        let events = describe(&[], &[preset.into()], &self.machine).unwrap();
        let mut sets = vec![0; events.len()];
        for (index, Event { set, .. }) in EventIndex::all().zip(&events) {
            sets[*set] |= index.bit();
        }
        sets.retain(|set| *set != 0);
        let fits = |mask| {
            let codes = EventIndex::in_mask(mask).map(|it| code(&events[it.0].encodings[0]));
            let general = Vec::from_iter(codes.filter(|it| !self.fixed.contains(it)));
            let of_memory = general.iter().filter(|it| it.0 == 3).count();
            let fits =
                general.len() <= self.counters && (of_memory <= 4 || !self.has_few_for_memory);
            Ok::<_, Infallible>(fits)
        };
        pack(&sets, fits).unwrap()
    }
}

#[test]
fn the_defaults_and_the_two_questions_work_on_every_bare_cpu() {
    for pmu in [
        skylake(),
        sapphire_rapids(),
        alder_lake(),
        zen_4(),
        neoverse(),
    ] {
        for name in
            "cycles instructions cache-misses branch-misses dram-loads page-walks".split(' ')
        {
            assert_eq!(pmu.verdict(name), Verdict::Sound, "{name}");
        }
    }
}

#[test]
fn a_filtered_event_is_absent_and_not_zero() {
    let pmu = filtered_sapphire_rapids();
    assert_eq!(pmu.verdict("cycles"), Verdict::Sound);
    pmu.assert_fault(
        "cache-misses",
        Dead,
        "the hypervisor hides it",
        "dram-loads:u",
    );
    pmu.assert_fault("page-walks", Dead, "the hypervisor hides it", "cycles:u");
    pmu.assert_fault(
        "LLC-load-misses",
        Unsupported,
        "the hypervisor hides",
        "dram-loads:u",
    );
}

#[test]
fn an_event_that_the_cpu_lacks_has_a_cause_and_a_substitute() {
    zen_4().assert_fault(
        "LLC-load-misses",
        Unsupported,
        "does not have it",
        "dram-loads:u, which",
    );
    zen_4().assert_fault("stalled-cycles-backend", Dead, "this CPU", "cycles:u");
    skylake().assert_fault(
        "stalled-cycles-backend",
        Unsupported,
        "does not have it",
        "cycles:u",
    );
    sapphire_rapids().assert_fault("topdown-be-bound", Unsupported, "`slots`", "cycles:u");
}

#[test]
fn a_code_that_stands_still_is_unverified_unless_the_whole_pmu_does() {
    assert_eq!(skylake().verdict("rfe"), Verdict::Unverified);
    assert_eq!(skylake().verdict("r20d1"), Verdict::Sound);
    assert_eq!(
        filtered_sapphire_rapids().verdict("cache-misses:k"),
        Verdict::Unverified
    );
    let unbacked = Pmu {
        counts: |_| false,
        ..skylake()
    };
    unbacked.assert_fault("rfe", Dead, "so do cycles and instructions", "cpu-clock");
}

#[test]
fn one_kind_of_core_is_enough_and_a_busy_pmu_condemns_nothing() {
    assert_eq!(
        alder_lake().verdict("L1-dcache-load-misses"),
        Verdict::Sound
    );
    let busy = Pmu {
        counters: 0,
        ..zen_4()
    };
    assert_eq!(busy.verdict("cache-misses"), Verdict::Crowded);
}

#[test]
fn both_parts_of_a_ratio_share_their_turns() {
    assert_eq!(skylake().turns("basic"), [0b11_1111]);
    assert_eq!(zen_4().turns("basic"), [0b00_1111, 0b11_0011]);
    assert_eq!(skylake().turns("cache"), [0b00_1111, 0b11_0011]);
    assert_eq!(sapphire_rapids().turns("cache"), [0b11_1111]);
    assert_eq!(neoverse().turns("cache"), [0b1111]);
}
