//! The programs that fnpmu measures to test itself. Each runs in a child process.

#![expect(
    unsafe_code,
    reason = "it needs symbols with plain names, and counted instructions"
)]

use std::arch::naked_asm;
use std::collections::BTreeMap;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde::{Deserialize, Serialize};

use crate::event;
use crate::kernel::counter::ThreadCounter;
use crate::kernel::workload::{Pages, branch};

/// The function in which a thread does a part of its rounds, and how many parts there are.
pub const BATCH: &str = "selftest_batch";
const BATCHES: u64 = 5;
/// The turns of the loop in `selftest_loop`, each of which has one branch.
pub const TURNS: u64 = 1000;
/// The instructions of `selftest_loop`, and those of `selftest_move_and_loop` without that.
pub const INSTRUCTIONS: [u64; 2] = match cfg!(target_arch = "x86_64") {
    true => [2 * TURNS + 5, 7],
    false => [2 * TURNS + 2, 6],
};
/// More pages than any TLB has entries. They are only read, so all share one page of zeros.
const SCATTERED_PAGES: usize = 16_384;

static STOP: AtomicBool = AtomicBool::new(false);

/// A round calls each of a workload's functions once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Workload {
    Empty,
    /// Known numbers of page faults, in nested calls that sleep.
    Requests,
    /// Page faults on either side of a move to another CPU.
    Moves,
    /// Known numbers of instructions, in nested calls that move to another CPU.
    Loops,
    /// Two functions, of which one misses the caches, the TLB and the branch predictor.
    Misses,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Order {
    pub workload: Workload,
    pub threads: u64,
    /// The most rounds of each thread. They also end with standard input.
    pub rounds: u64,
    /// The events that each thread counts for itself.
    pub plain_events: Vec<String>,
}

/// What the threads have counted for themselves.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub rounds: u64,
    /// `None` if a counter was not running all the time.
    pub events: BTreeMap<String, Option<u64>>,
}

impl Workload {
    pub fn functions(self) -> &'static [&'static str] {
        match self {
            Self::Empty => &["selftest_empty"],
            Self::Requests => &[
                "demo_request_21_pages",
                "demo_touch_16_pages",
                "demo_nap_and_4_pages",
            ],
            Self::Moves => &["selftest_move_and_4_pages"],
            Self::Loops => &["selftest_loop", "selftest_move_and_loop"],
            Self::Misses => &["selftest_hit", "selftest_miss"],
        }
    }
}

/// The first and the last CPU that this thread may use, each as a set of its own. On a hybrid CPU
/// they are of different kinds.
pub fn two_cpus() -> io::Result<Vec<CpuSet>> {
    let allowed = sched_getaffinity(None)?;
    let only = |cpu| {
        let mut set = CpuSet::new();
        set.set(cpu);
        set
    };
    let mut cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    Ok([cpus.next(), cpus.next_back()]
        .into_iter()
        .flatten()
        .map(only)
        .collect())
}

#[unsafe(no_mangle)]
#[inline(never)]
fn demo_touch_16_pages(pages: &Pages) {
    pages.write(0..16);
}

/// Sleeps in the middle, so that other threads' faults on this CPU would show if they were counted.
#[unsafe(no_mangle)]
#[inline(never)]
fn demo_nap_and_4_pages(pages: &Pages) {
    pages.write(16..18);
    thread::sleep(Duration::from_micros(500));
    pages.write(18..20);
}

#[unsafe(no_mangle)]
#[inline(never)]
fn demo_request_21_pages(pages: &Pages) {
    black_box(demo_touch_16_pages as fn(&Pages))(pages);
    black_box(demo_nap_and_4_pages as fn(&Pages))(pages);
    pages.write(20..21);
}

#[unsafe(no_mangle)]
#[inline(never)]
fn selftest_move_and_4_pages(pages: &Pages, to: &CpuSet) -> rustix::io::Result<()> {
    pages.write(0..2);
    sched_setaffinity(None, to)?;
    pages.write(2..4);
    Ok(())
}

#[unsafe(no_mangle)]
#[inline(never)]
fn selftest_hit(pages: &Pages) {
    (0..SCATTERED_PAGES).for_each(|_| pages.read(0));
    branch(0, SCATTERED_PAGES);
}

#[unsafe(no_mangle)]
#[inline(never)]
fn selftest_miss(pages: &Pages, seed: u64) {
    for step in 0..SCATTERED_PAGES {
        // An odd stride visits every page, in an order that no prefetcher follows.
        pages.flush(0);
        pages.read(step * 7919);
    }
    branch(2 * seed + 1, SCATTERED_PAGES);
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn selftest_empty() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rbp", "pop rbp", "nop", "ret");
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x10, x10", "ret");
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn selftest_loop() {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("push rbx", "mov ecx, {}", "2: dec ecx", "jnz 2b", "nop", "pop rbx", "ret", const TURNS);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x9, #{}", "2: subs x9, x9, #1", "b.ne 2b", "ret", const TURNS);
}

/// Passes its arguments to `sched_setaffinity`, and then calls [`selftest_loop`].
#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn selftest_move_and_loop(_thread: usize, _bytes: usize, _to: &CpuSet) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "push rbx", "mov eax, {}", "syscall", "call {}", "nop", "pop rbx", "ret",
        const libc::SYS_sched_setaffinity, sym selftest_loop
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x29, x30, [sp, #-16]!", "mov x8, #{}", "svc #0", "bl {}", "ldp x29, x30, [sp], #16", "ret",
        const libc::SYS_sched_setaffinity, sym selftest_loop
    );
}

#[unsafe(no_mangle)]
#[inline(never)]
fn selftest_batch(order: &Order, pages: &Pages, cpus: &[CpuSet], done: u64) -> io::Result<u64> {
    let mut round = done;
    while round < done + order.rounds / BATCHES && !STOP.load(Ordering::Relaxed) {
        round += 1;
        let next_cpu = &cpus[round as usize % cpus.len()];
        match order.workload {
            Workload::Empty => selftest_empty(),
            Workload::Requests => black_box(demo_request_21_pages as fn(_))(pages),
            Workload::Moves => {
                black_box(selftest_move_and_4_pages as fn(_, _) -> _)(pages, next_cpu)?
            }
            Workload::Loops => selftest_move_and_loop(0, size_of::<CpuSet>(), next_cpu),
            Workload::Misses => {
                black_box(selftest_hit as fn(_))(pages);
                black_box(selftest_miss as fn(_, _))(pages, round);
            }
        }
        if matches!(order.workload, Workload::Requests | Workload::Moves) {
            pages.discard()?;
        }
    }
    Ok(round)
}

fn work(order: &Order) -> Result<Tally> {
    let cpus = two_cpus()?;
    let pages = Pages::new(match order.workload {
        Workload::Misses => SCATTERED_PAGES,
        _ => 21,
    })?;
    match order.workload {
        Workload::Moves | Workload::Loops => sched_setaffinity(None, &cpus[0])?,
        Workload::Misses => {
            // Another kind of core may lack the event.
            sched_setaffinity(None, &cpus[0])?;
            (0..SCATTERED_PAGES).for_each(|page| pages.read(page));
        }
        Workload::Empty | Workload::Requests => {}
    }
    let events = order.plain_events.iter().map(|name| event::named(name));
    let events = events.collect::<Result<Vec<_>, _>>()?;
    let counters = Vec::from_iter(events.iter().map(|event| ThreadCounter::start(event).ok()));
    let read = || Vec::from_iter(counters.iter().map(|counter| counter.as_ref()?.count()));
    let (mut rounds, before) = (0, read());
    for _ in 0..BATCHES {
        rounds =
            black_box(selftest_batch as fn(_, _, _, _) -> _)(order, &pages, &cpus[..], rounds)?;
    }
    let counts = read()
        .into_iter()
        .zip(before)
        .map(|(after, before)| Some(after? - before?));
    let events = order.plain_events.iter().cloned().zip(counts).collect();
    Ok(Tally { rounds, events })
}

/// Works from the first byte of standard input, and then prints the [`Tally`] of all threads.
pub fn run(order: &str) -> Result<()> {
    let order: Order = serde_json::from_str(order)?;
    if io::stdin().read(&mut [0])? == 0 {
        return Ok(());
    }
    thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        STOP.store(true, Ordering::Relaxed);
    });
    let mut all = Tally::default();
    thread::scope(|scope| {
        let spawn = |number| {
            let thread = thread::Builder::new().name(format!("worker-{number}"));
            thread.spawn_scoped(scope, || work(&order))
        };
        for worker in Vec::from_iter((1..=order.threads).map(spawn)) {
            let tally = worker?
                .join()
                .map_err(|_| anyhow!("a worker has crashed"))??;
            all.rounds += tally.rounds;
            for (event, count) in tally.events {
                let sum = all.events.entry(event).or_insert(Some(0));
                *sum = sum.zip(count).map(|(sum, count)| sum + count);
            }
        }
        anyhow::Ok(())
    })?;
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string(&all)?)?)
}
