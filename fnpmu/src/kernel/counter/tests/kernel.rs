//! Counters on the running kernel, with the events that need no PMU.

use std::hint::black_box;
use std::os::fd::BorrowedFd;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use fnpmu_common::EventIndex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use super::events;
use crate::event::{Bias, Source};
use crate::kernel::counter::per_cpu::{PerCpuCounters, online_cpus};
use crate::kernel::counter::{CounterListener, Counters, WatchTarget, limit};
use crate::model::EventStatus::{self, Counting, Dead, Denied, Unsupported};

#[derive(Default)]
struct Log(Vec<String>);

impl CounterListener for Log {
    fn stop(&mut self, mask: u8) -> Result<()> {
        self.0.push(format!("stop {mask:b}"));
        Ok(())
    }

    fn start(&mut self, mask: u8) -> Result<()> {
        self.0.push(format!("start {mask:b}"));
        Ok(())
    }

    fn install(&mut self, index: EventIndex, cpu: u32, _: BorrowedFd<'_>) -> Result<()> {
        self.0.push(format!("install {} on {cpu}", index.0));
        Ok(())
    }
}

fn total(counters: &Counters, index: usize) -> u64 {
    let cells = counters.per_cpu.counters(EventIndex(index).bit());
    cells
        .map(|(.., counter)| counter.read().unwrap().unwrap().count)
        .sum()
}

fn statuses(counters: &Counters) -> Vec<EventStatus> {
    counters.states().iter().map(|state| state.status).collect()
}

fn reason(counters: &Counters, index: usize) -> String {
    counters.states().remove(index).reason.unwrap()
}

fn debug_registers() -> MutexGuard<'static, ()> {
    static REGISTERS: Mutex<()> = Mutex::new(());
    REGISTERS.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn software_events_count_on_every_cpu_and_need_no_upkeep() {
    let mut counters = Counters::open(&events("faults,cs:u,cs,cpu-clock"), None).unwrap();
    assert_eq!(statuses(&counters), [Counting, Dead, Counting, Counting]);
    assert_eq!(counters.running(), 0b1101);
    let cpus = online_cpus().unwrap();
    let expected: Vec<_> = cpus
        .iter()
        .flat_map(|&cpu| [(0, cpu), (2, cpu), (3, cpu)])
        .collect();
    assert!(
        counters
            .descriptors()
            .map(|(index, cpu, _)| (index.0, cpu))
            .eq(expected)
    );

    let before = [0, 3].map(|index| total(&counters, index));
    black_box(vec![1u8; 64 << 20]);
    (0..10).for_each(|_| thread::sleep(Duration::from_millis(1)));
    // Other processes add to these, and huge pages make few faults.
    assert!(total(&counters, 0) > before[0]);
    assert!(total(&counters, 3) >= before[1] + 10_000_000);
    // Context switches are left to the hook, so that no perf counter slows them down.
    assert_eq!(
        (counters.of_scheduler.switches, total(&counters, 2)),
        (0b100, 0)
    );

    let (mut log, now) = (Log::default(), Instant::now() + Duration::from_secs(5));
    assert_eq!(
        counters.maintain(now, &mut log).unwrap(),
        now + Duration::from_secs(2)
    );
    assert_eq!(log.0, [""; 0]);
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs root: run cargo xtask test"]
fn msr_counts_without_the_filters_that_it_refuses() {
    let counters = Counters::open(&events("msr/tsc/,msr/tsc/u"), None).unwrap();
    assert_eq!(statuses(&counters), [Counting, Unsupported]);
    assert!(reason(&counters, 1).contains("leave the modifiers out"));
    assert!(total(&counters, 0) < total(&counters, 0));
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_watchpoint_on_a_symbol_counts_each_store() {
    let _registers = debug_registers();
    let cells = Box::new([AtomicU64::new(0), AtomicU64::new(0)]);
    let resolve = |_: &str| Ok((cells.as_ptr() as u64, 16));
    let target = WatchTarget {
        pid: std::process::id(),
        resolve: &resolve,
    };
    let counters = Counters::open(&events("mem:cells+8/8:w"), Some(&target)).unwrap();
    assert_eq!(statuses(&counters), [Counting]);
    for value in 0..1000 {
        for cell in black_box(&*cells) {
            cell.store(value, Ordering::SeqCst);
        }
    }
    assert_eq!(total(&counters, 0), 1000);
}

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs root: run cargo xtask test"]
fn a_fifth_watchpoint_is_refused() {
    let _registers = debug_registers();
    let cells = Box::new([0u64; 5]);
    let list: Vec<_> = cells
        .iter()
        .map(|cell| format!("mem:{cell:p}/8:w"))
        .collect();
    let counters = Counters::open(&events(&list.join(",")), None).unwrap();
    assert_eq!(statuses(&counters)[4], Unsupported);
    assert!(reason(&counters, 4).contains("no debug register is free"));
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn the_self_test_catches_a_counter_that_stands_still() {
    // The kernel opens this one and never counts it, as a bad hypervisor does with instructions.
    let mut events = events("emulation-faults,cpu-clock,alignment-faults");
    events[0].source = Source::Hardware;
    events[0].bias = Bias::Instructions;
    let counters = Counters::open(&events, None).unwrap();
    assert_eq!(statuses(&counters), [Dead, Counting, Counting]);
    assert!(
        counters
            .descriptors()
            .all(|(index, ..)| index != EventIndex(0))
    );
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_new_cpu_gets_its_counters_between_a_stop_and_a_start() {
    let mut counters = Counters::open(&events("cpu-clock,dummy"), None).unwrap();
    counters.per_cpu = PerCpuCounters::new(&[]);
    let mut log = Log::default();
    counters
        .maintain(Instant::now() + Duration::from_secs(5), &mut log)
        .unwrap();

    let installs = online_cpus()
        .unwrap()
        .into_iter()
        .map(|cpu| format!("install 0 on {cpu}"));
    assert_eq!(
        log.0,
        [
            vec!["stop 1".into()],
            installs.collect(),
            vec!["start 1".into()]
        ]
        .concat()
    );
    assert!(total(&counters, 0) < total(&counters, 0));
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn an_event_of_one_kind_of_core_opens_only_there() {
    let cpus = online_cpus().unwrap();
    let mut events = events("cpu-clock");
    events[0].encodings[0].cpus = Some(vec![cpus[0]]);
    let counters = Counters::open(&events, None).unwrap();
    assert!(counters.descriptors().map(|(_, cpu, _)| cpu).eq([cpus[0]]));
    assert_eq!(counters.states()[0].reason.is_some(), cpus.len() > 1);
}

#[test]
#[ignore = "needs root and perf_event_paranoid>0: run cargo xtask test"]
fn without_capabilities_events_are_denied() {
    // Capabilities belong to a thread, so other tests keep theirs.
    let unprivileged = thread::spawn(|| {
        let mut sets = capabilities(None).unwrap();
        sets.effective = CapabilitySet::empty();
        set_capabilities(None, sets).unwrap();
        Counters::open(&events("faults"), None).unwrap()
    });
    let counters = unprivileged.join().unwrap();
    assert_eq!((statuses(&counters), counters.running()), (vec![Denied], 0));
    assert!(reason(&counters, 0).contains("perf_event_paranoid is"));
}

/// Limits belong to a process, so this runs itself again.
#[test]
fn the_descriptor_limit_is_raised_or_named() {
    if std::env::var_os("FNPMU_TEST_ALONE").is_none() {
        let output = Command::new(std::env::current_exe().unwrap())
            .arg("the_descriptor_limit_is_raised_or_named")
            .env("FNPMU_TEST_ALONE", "1")
            .output()
            .unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    let mut sets = capabilities(None).unwrap();
    sets.effective.remove(CapabilitySet::SYS_RESOURCE);
    set_capabilities(None, sets).unwrap();
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(1024),
            maximum: Some(4096),
        },
    )
    .unwrap();
    let soft = || getrlimit(Resource::Nofile).current.unwrap();

    limit::reserve(8, 8).unwrap();
    assert_eq!(soft(), 1024);
    limit::reserve(256, 8).unwrap();
    assert!((2560..4096).contains(&soft()));
    let message = limit::reserve(512, 8).unwrap_err().to_string();
    assert!(message.contains("RLIMIT_NOFILE is 4096"), "{message}");
}
