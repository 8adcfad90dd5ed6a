//! Measures what `--off-cpu` adds to a context switch inside a probed call.

use anyhow::Result;

use super::child::Child;
use super::{Programs, median, verdict};

/// Two threads pass a byte to and fro, so each switch comes with one probed call. That call's two
/// readings of the further times are in the figure too.
pub fn run(programs: &Programs) -> Result<()> {
    let mut target = Child::workload(&programs.calls, &[])?;
    let pid = target.pid();
    let mut switch_ns = |flags: &[&str]| -> Result<f64> {
        let stat = [
            "stat",
            "-p",
            &pid,
            "-f",
            "await_byte",
            "--max-overhead",
            "off",
        ];
        let fnpmu = Child::fnpmu(&programs.fnpmu, &[&stat, flags].concat())?;
        let ns = target.ask("switches")?[0];
        fnpmu.interrupt()?;
        Ok(ns)
    };
    let (mut times, mut stacks) = (Vec::new(), Vec::new());
    // A virtual machine's speed changes from one run to the next by more than the figure.
    for _ in 0..21 {
        let plain = switch_ns(&[])?;
        times.push(switch_ns(&["--off-cpu"])? - plain);
        stacks.push(switch_ns(&["--off-cpu", "--slowest"])? - plain);
    }
    println!("What is added to a context switch inside a probed call");
    verdict("--off-cpu", median(times), " ns", 1000.0);
    println!(
        "  with --slowest, which takes a stack: {:.0} ns",
        median(stacks)
    );
    Ok(())
}
