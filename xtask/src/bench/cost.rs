//! Measures what a probed call costs, beside bpftrace and beside the floor: probes whose BPF
//! programs are empty.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::child::Child;
use super::{Programs, median, verdict};

pub const EVENTS: &str = "page-faults,context-switches";
const ROUNDS: u32 = 1000;
/// The suffix of each kind of function in `calls.c`, and how it begins and ends.
const KINDS: [(&str, &str); 3] = [
    ("push", "push ... jne"),
    ("endbr", "endbr64 ... jne"),
    ("ret", "push ... ret"),
];
const TOOLS: [&str; 4] = ["none", "floor", "fnpmu", "bpftrace"];

fn stat(programs: &Programs, pid: &str, pattern: &str) -> Result<Child> {
    let args = [
        "stat",
        "-p",
        pid,
        "-f",
        pattern,
        "-e",
        EVENTS,
        "--max-overhead",
        "off",
        "--json",
    ];
    Child::fnpmu(&programs.fnpmu, &args)
}

/// Starts bpftrace, timing calls as its own tools do, and returns once its probes are attached.
pub fn bpftrace(programs: &Programs, target: &mut Child) -> Result<Child> {
    let file = programs.calls.display();
    let script = format!(
        "uprobe:{file}:bpftrace_* {{ @start[tid] = nsecs; }}
         uretprobe:{file}:bpftrace_* /@start[tid]/ {{ @ns = hist(nsecs - @start[tid]); delete(@start[tid]); }}"
    );
    let child = Child::spawn(Command::new("bpftrace").args(["-p", &target.pid(), "-e", &script]))?;
    wait_for_probes(target, "bpftrace_push bpftrace_endbr bpftrace_ret")?;
    Ok(child)
}

/// Waits until each of `functions` is as slow as a probe makes it.
pub fn wait_for_probes(target: &mut Child, functions: &str) -> Result<()> {
    for _ in 0..300 {
        std::thread::sleep(Duration::from_millis(200));
        let times = target.ask(&format!("rounds 3 1 {functions}"))?;
        if times.iter().all(|ns| *ns > 100.0) {
            std::thread::sleep(Duration::from_secs(1));
            return Ok(());
        }
    }
    bail!("bpftrace did not attach")
}

pub fn run(programs: &Programs) -> Result<()> {
    let mut target = Child::workload(&programs.calls, &[])?;
    let pid = target.pid();
    let switch_ns = switch_cost(programs, &pid, "page-faults,minor-faults")?;
    let counted_switch_ns = switch_cost(programs, &pid, EVENTS)?;

    let _floor = Child::fnpmu(&programs.fnpmu, &["overhead", "--floor", &pid, "floor_*"])?;
    let _fnpmu = stat(programs, &pid, "fnpmu_*")?;
    let _bpftrace = bpftrace(programs, &mut target)?;
    let start = Instant::now();
    let many = stat(programs, &pid, "many_*")?;
    let attach = start.elapsed();

    let names = KINDS.map(|(kind, _)| TOOLS.map(|tool| format!("{tool}_{kind}")).join(" "));
    let times = target.ask(&format!("rounds {ROUNDS} 1 {} many_500", names.join(" ")))?;
    let paired = target.ask(&format!("rounds {ROUNDS} 2 floor_push fnpmu_push"))?;
    let start = Instant::now();
    many.interrupt()?;
    let exit = start.elapsed();

    println!(
        "Nanoseconds per call, with 2 software events\n  {:<16}{}",
        "",
        TOOLS.map(|tool| format!("{tool:>10}")).concat()
    );
    for ((_, name), row) in KINDS.iter().zip(times.chunks(TOOLS.len())) {
        println!(
            "  {name:<16}{}",
            row.iter()
                .map(|ns| format!("{ns:>10.0}"))
                .collect::<String>()
        );
    }
    let [
        _,
        floor,
        push,
        theirs,
        _,
        endbr_floor,
        endbr,
        endbr_theirs,
        ..,
        among_many,
    ] = times[..]
    else {
        bail!("the workload gave {times:?}");
    };
    for (what, ratio, at_most) in [
        ("push, against bpftrace", push / theirs, 1.0),
        ("endbr64, against bpftrace", endbr / endbr_theirs, 1.0),
        ("push, against the floor", push / floor, 1.3),
        ("endbr64, against the floor", endbr / endbr_floor, 1.3),
    ] {
        verdict(what, ratio, "x", at_most);
    }
    let threads = format!("2 threads against 1 (the floor: {:.2}x)", paired[0] / floor);
    verdict(&threads, paired[1] / push, "x", 1.1);
    verdict(
        "1,000 functions attached against 2",
        among_many / push,
        "x",
        1.1,
    );
    verdict(
        "added to an unrelated context switch",
        switch_ns,
        " ns",
        100.0,
    );
    println!("  the same while perf counts context-switches: {counted_switch_ns:.0} ns");
    verdict(
        "start, with 1,000 functions",
        attach.as_secs_f64(),
        " s",
        1.0,
    );
    verdict("exit, with 1,000 functions", exit.as_secs_f64(), " s", 1.0);
    Ok(())
}

/// Returns the nanoseconds that fnpmu adds to a context switch of a process that it does not
/// measure. Runs with and without fnpmu alternate.
fn switch_cost(programs: &Programs, measured: &str, events: &str) -> Result<f64> {
    let mut unrelated = Child::workload(&programs.calls, &[])?;
    let mut added = Vec::new();
    for _ in 0..9 {
        let without = unrelated.ask("switches")?[0];
        let fnpmu = Child::fnpmu(
            &programs.fnpmu,
            &["stat", "-p", measured, "-f", "fnpmu_push", "-e", events],
        )?;
        added.push(unrelated.ask("switches")?[0] - without);
        fnpmu.interrupt()?;
    }
    Ok(median(added))
}
