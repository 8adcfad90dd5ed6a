//! What a target really pays under the default budget, against what fnpmu reports.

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

/// Ends `stat`, and returns what it says that the target has paid.
fn reported_ns(stat: Child) -> Result<f64> {
    let report: Value = serde_json::from_str(&stat.interrupt()?)?;
    let overhead_ns = report["overhead_ns"].as_f64();
    // A report leaves `attach_ns` out when it is 0.
    let attach_ns = report["attach_ns"].as_f64().unwrap_or(0.0);
    Ok(overhead_ns.context("the report has no overhead_ns")? - attach_ns)
}

fn judge_report(reported: f64, measured: f64) {
    println!(
        "  reported {:.2}%, measured {:.2}%",
        reported * 100.0,
        measured * 100.0
    );
    let factor = (reported / measured).max(measured / reported);
    verdict("factor between the two", factor, "x", 1.5);
}

pub fn run(programs: &Programs, runs: usize) -> Result<()> {
    let mut target = Child::workload(&programs.calls, &[])?;
    println!("Four calls every millisecond, against their unprobed twins");
    let fnpmu = stat(programs, &target, "budget_push")?;
    let lost_ns = target.ask(&format!("paced {SECONDS} budget_push none_push"))?[0];
    judge_report(reported_ns(fnpmu)? / 1e9 / SECONDS, lost_ns / 1e9 / SECONDS);

    for (what, function) in [("a blocking", "await_byte"), ("a hot", "budget_push")] {
        println!("Two threads that pass a byte to and fro, with {what} function probed");
        let (mut losses, mut reports, mut rate) = (Vec::new(), Vec::new(), 0.0);
        let turn = format!("passing {SECONDS} budget_push");
        for _ in 0..runs {
            let without = target.ask(&turn)?;
            let fnpmu = stat(programs, &target, function)?;
            let with = target.ask(&turn)?;
            reports.push(reported_ns(fnpmu)? / 1e9 / SECONDS);
            losses.push(1.0 - without[0] / with[0]);
            rate = without[1];
        }
        let loss = median(losses);
        verdict(
            &format!("CPU time lost at {rate:.0} switches a second"),
            loss * 100.0,
            "%",
            1.5,
        );
        judge_report(median(reports), loss);
    }
    Ok(())
}
