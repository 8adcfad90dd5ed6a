//! What a target really pays under the default budget, against what fnpmu reports.
//!
//! A machine's speed drifts by more than the budget. So each load is measured against work that
//! fnpmu does not touch, and in turns with and without fnpmu.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use super::child::Child;
use super::{Programs, median, verdict};

const SECONDS: f64 = 10.0;

/// Starts `stat` with default flags.
fn stat(programs: &Programs, target: &Child, function: &str) -> Result<Child> {
    Child::fnpmu(
        &programs.fnpmu,
        &["stat", "--json", "-p", &target.pid(), "-f", function],
    )
}

/// What a JSON report says that the target has paid.
fn reported_ns(report: &str) -> Result<f64> {
    let report: Value = serde_json::from_str(report)?;
    let overhead_ns = report["overhead_ns"].as_f64();
    // A report leaves `attach_ns` out when it is 0.
    let attach_ns = report["attach_ns"].as_f64().unwrap_or(0.0);
    Ok(overhead_ns.context("the report has no overhead_ns")? - attach_ns)
}

fn judge_report(reported: f64, measured: f64, unit: &str) {
    println!("  reported {reported:.2}{unit}, measured {measured:.2}{unit}");
    let factor = (reported / measured).max(measured / reported).abs();
    verdict("factor between the two", factor, "x", 1.5);
}

/// Takes turns without and with fnpmu, and judges the median loss. Each `turn` returns the target's
/// CPU time over that of the reference work, and then the CPU time itself.
fn judge_turns(
    runs: usize,
    mut start: impl FnMut() -> Result<Child>,
    mut turn: impl FnMut() -> Result<[f64; 2]>,
) -> Result<()> {
    let (mut losses, mut reports) = (Vec::new(), Vec::new());
    let mut before = turn()?[0];
    for _ in 0..runs {
        let fnpmu = start()?;
        let [with, cpu_ns] = turn()?;
        reports.push(100.0 * reported_ns(&fnpmu.interrupt()?)? / cpu_ns);
        let after = turn()?[0];
        let without = f64::midpoint(std::mem::replace(&mut before, after), after);
        losses.push(100.0 * (1.0 - without / with));
    }
    println!("  the turns lost {losses:.1?}%");
    let loss = median(losses);
    verdict("CPU time lost", loss, "%", 1.5);
    judge_report(median(reports), loss, "%");
    Ok(())
}

pub fn run(programs: &Programs, runs: usize) -> Result<()> {
    let target = &mut Child::workload(&programs.calls, &[])?;
    println!("Four calls every millisecond, against their unprobed twins");
    let fnpmu = stat(programs, target, "budget_push")?;
    let lost_ns = target.ask(&format!("paced {SECONDS} budget_push none_push"))?[0];
    let percent = |ns: f64| ns / 1e7 / SECONDS;
    judge_report(
        percent(reported_ns(&fnpmu.interrupt()?)?),
        percent(lost_ns),
        "%",
    );

    let (pid, mut rate) = (target.pid(), 0.0);
    for (what, function) in [("a blocking", "await_byte"), ("a hot", "budget_push")] {
        println!("Two threads that pass a byte to and fro, with {what} function probed");
        let flags = ["stat", "--json", "-p", &pid, "-f", function];
        let turn = || {
            let answer = target.ask(&format!("passing {SECONDS} budget_push"))?;
            rate = answer[1];
            Ok([answer[0], SECONDS * 1e9])
        };
        judge_turns(runs, || Child::fnpmu(&programs.fnpmu, &flags), turn)?;
        println!("  that was at {rate:.0} switches a second");
    }
    goroutines(programs, runs)
}

fn goroutines(programs: &Programs, runs: usize) -> Result<()> {
    println!("A rare function in a Go program whose goroutines pass messages");
    let (mut losses, mut reports) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        let without_ns = Child::workload(&programs.messages, &[])?.ask("")?[0];
        let mut target = Child::workload(&programs.messages, &[])?;
        let fnpmu = stat(programs, &target, "main.seldom")?;
        losses.push((target.ask("")?[0] - without_ns) / 1e6);
        reports.push(reported_ns(&fnpmu.interrupt()?)? / 1e6);
    }
    judge_report(median(reports), median(losses), " ms");
    Ok(())
}

pub fn memcached(programs: &Programs, server: &Path, runs: usize) -> Result<()> {
    println!("Saturated memcached with every function selected, against its clients' CPU time");
    let port = super::stock::free_port()?.to_string();
    let mut command = Command::new(server);
    command.args([
        "-u",
        "nobody",
        "-t",
        "4",
        "-l",
        "127.0.0.1",
        "-U",
        "0",
        "-p",
        &port,
    ]);
    let memcached = Child::spawn(&mut command)?;
    std::thread::sleep(std::time::Duration::from_secs(1));
    let mut client = Child::workload(&programs.calls, &[])?;
    // fnpmu starts on a server that is saturated already.
    let load = |seconds: f64| format!("client {port} {seconds} {}", memcached.pid());
    let mut other_client = Child::workload(&programs.calls, &[])?;
    let start = || {
        other_client.tell(&load(1.5))?;
        let fnpmu = stat(programs, &memcached, "memcached:*")?;
        other_client.answer().and(Ok(fnpmu))
    };
    client.ask(&load(1.0))?;
    let mut turns = Vec::new();
    let turn = || {
        let answer = client.ask(&load(SECONDS))?;
        turns.push([answer[0], answer[1]]);
        Ok([answer[2] / answer[3], answer[2]])
    };
    judge_turns(runs, start, turn)?;
    for (index, what) in ["requests a second", "p99 in microseconds"]
        .into_iter()
        .enumerate()
    {
        let of = |first| {
            median(
                turns
                    .iter()
                    .skip(first)
                    .step_by(2)
                    .map(|it| it[index])
                    .collect(),
            )
        };
        println!("  {what}: {:.0} without, {:.0} with", of(0), of(1));
    }
    Ok(())
}
