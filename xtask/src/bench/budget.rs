//! Whether the default budget holds, and how good its estimates are.

use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use super::child::Child;
use super::cost::{EVENTS, bpftrace};
use super::{Programs, median, verdict};
use crate::shell::Run as _;

fn stat(programs: &Programs, pid: &str, pattern: &str) -> Result<Child> {
    Child::fnpmu(
        &programs.fnpmu,
        &["stat", "-p", pid, "-f", pattern, "-e", EVENTS, "--json"],
    )
}

pub fn loss(programs: &Programs) -> Result<()> {
    println!("A hot function at a 1% budget, against its unprobed twin in the same thread");
    let mut target = Child::workload(&programs.calls, &[])?;
    let turn = |target: &mut Child, function| {
        target.ask(&format!("loss 10 budget_{function} none_{function}"))
    };
    // Where each twin lies in memory makes one a little slower than the other.
    let [push, endbr] = [
        turn(&mut target, "push")?[0],
        turn(&mut target, "endbr")?[0],
    ];
    let _fnpmu = stat(programs, &target.pid(), "budget_*")?;
    for (what, function, unprobed) in [
        ("first 10 s", "push", push),
        ("next 10 s", "push", push),
        ("a quiet function turning hot", "endbr", endbr),
    ] {
        let answer = turn(&mut target, function)?;
        verdict(
            &format!("{what}, {:.1} million calls a second", answer[1] / 1e6),
            (answer[0] - unprobed) * 100.0,
            "%",
            1.5,
        );
    }
    let _bpftrace = bpftrace(programs, &mut target)?;
    let lost = target.ask("loss 3 bpftrace_push none_push")?[0];
    println!(
        "  bpftrace on the same function: {:.0}% lost, or {:.1} times as slow",
        lost * 100.0,
        1.0 / (1.0 - lost)
    );
    Ok(())
}

/// The least and the greatest of some values.
struct Span {
    least: f64,
    most: f64,
}

fn span(values: &[f64]) -> Span {
    let fold = |pick: fn(f64, f64) -> f64| values.iter().copied().reduce(pick).unwrap_or(f64::NAN);
    Span {
        least: fold(f64::min),
        most: fold(f64::max),
    }
}

/// The results of one run. The first three are multiples of the workload's own count, so 1 is
/// exact.
struct Run {
    calls: f64,
    range: [f64; 2],
    faults_per_call: f64,
    coverage: f64,
    apart_us: f64,
}

fn measure(programs: &Programs, mode: &str, apart_ns: &str, seconds: u32) -> Result<Run> {
    let mut target = Child::workload(&programs.load, &[mode, &seconds.to_string(), apart_ns])?;
    let fnpmu = stat(programs, &target.pid(), function_of(mode))?;
    let truth = target.ask("")?;
    let report: Value = serde_json::from_str(&fnpmu.interrupt()?)?;
    let row = &report["functions"][0];
    let number = |value: &Value| {
        value
            .as_f64()
            .with_context(|| format!("a number is missing in {row}"))
    };
    let (calls, faults) = (
        number(&row["estimated_calls"])?,
        &row["events"]["page-faults"],
    );
    Ok(Run {
        calls: calls / truth[0],
        range: [0, 1]
            .map(|end| row["estimated_calls_range"][end].as_f64().unwrap_or(calls) / truth[0]),
        faults_per_call: number(&faults["corrected"])?
            / number(&faults["calls"])?
            / (truth[1] / truth[0]),
        coverage: number(&row["coverage"])?,
        apart_us: truth[2] * 1e6 / truth[0],
    })
}

/// The function of `load.c` that a mode calls.
fn function_of(mode: &str) -> &'static str {
    if mode == "mixed" { "mixed" } else { "work" }
}

/// Returns what a probed call of `function` costs on this machine.
fn probe_cost_ns(programs: &Programs, function: &str) -> Result<f64> {
    let answer = Command::new(&programs.fnpmu)
        .args(["list", "--json", "-f", function])
        .arg(&programs.load)
        .read()?;
    let answer: Value = serde_json::from_str(&answer)?;
    let cost_ns = answer[0]["expected_cost_ns"].as_f64();
    cost_ns.with_context(|| format!("list gave no cost: {answer}"))
}

pub fn accuracy(programs: &Programs, runs: usize, seconds: u32) -> Result<()> {
    println!(
        "Estimates at a 1% budget, against each workload's own count: {runs} runs of {seconds} s"
    );
    for mode in ["busy", "paced", "periodic", "mixed"] {
        let cost_ns = probe_cost_ns(programs, function_of(mode))?;
        let apart_ns = &format!("{:.0}", 10.0 * cost_ns);
        let runs: Vec<Run> = (0..runs)
            .map(|_| measure(programs, mode, apart_ns, seconds))
            .collect::<Result<_>>()?;
        let all = |pick: fn(&Run) -> f64| runs.iter().map(pick).collect::<Vec<_>>();
        let worst = |pick| {
            span(
                &all(pick)
                    .iter()
                    .map(|ratio| (ratio - 1.0).abs() * 100.0)
                    .collect::<Vec<_>>(),
            )
            .most
        };
        let Span { least, most } = span(&all(|run| run.calls));
        println!(
            " {mode}: calls {:.0} us apart, coverage {:.1}%, estimates from {least:.3} to {most:.3}",
            median(all(|run| run.apart_us)),
            median(all(|run| run.coverage)) * 100.0,
        );
        verdict(
            "worst error in page faults per call",
            worst(|run| run.faults_per_call),
            "%",
            2.0,
        );
        verdict(
            "worst error in the call rate",
            worst(|run| run.calls),
            "%",
            10.0,
        );
        verdict(
            "highest run above the lowest",
            (most / least - 1.0) * 100.0,
            "%",
            10.0,
        );
    }
    for apart_ns in ["2000", "300", "0"] {
        let run = measure(programs, "busy", apart_ns, seconds)?;
        let holds = if run.range[0] <= 1.0 && 1.0 <= run.range[1] {
            "met"
        } else {
            "MISSED"
        };
        println!(
            " hotter: calls {:.3} us apart, estimate {:.2}, range {:.3} to {:.2} holds the truth: {holds}",
            run.apart_us, run.calls, run.range[0], run.range[1],
        );
    }
    Ok(())
}
