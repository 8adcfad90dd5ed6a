//! Measures what each kind of key adds to a probed call, beside what `ustack` adds in bpftrace.

use std::process::Command;

use anyhow::{Result, bail};

use super::child::Child;
use super::cost::{EVENTS, wait_for_probes};
use super::{Programs, verdict};

/// Each key, with the function of `calls.c` that it is timed on, and what it may add.
const KEYS: [(&str, &str, f64); 4] = [
    ("caller", "keyed_caller", 15.0),
    ("arg0", "keyed_number", 15.0),
    ("stack", "keyed_stack", 100.0),
    ("str(arg0)", "keyed_text", 100.0),
];
/// With the frames below `main`, this makes a stack of 20.
const DEPTH: u32 = 14;

pub fn run(programs: &Programs) -> Result<()> {
    let mut target = Child::workload(&programs.calls, &[])?;
    let pid = target.pid();
    let stat = |function: &str, keys: &[&str]| {
        let args = [
            "stat",
            "-p",
            &pid,
            "-f",
            function,
            "-e",
            EVENTS,
            "--max-overhead",
            "off",
            "--json",
        ];
        Child::fnpmu(&programs.fnpmu, &[&args, keys].concat())
    };
    let _plain = stat("fnpmu_push", &[])?;
    let keyed = KEYS
        .iter()
        .map(|(key, function, _)| stat(function, &["--by", key]));
    let _keyed = keyed.collect::<Result<Vec<_>>>()?;
    let file = programs.calls.display();
    let script = format!(
        "uprobe:{file}:bpftrace_push {{ @calls = count(); }} uprobe:{file}:keyed_ustack {{ @[ustack] = count(); }}"
    );
    let _bpftrace = Child::spawn(Command::new("bpftrace").args(["-p", &pid, "-e", &script]))?;
    wait_for_probes(&mut target, "bpftrace_push keyed_ustack")?;

    let functions = KEYS.map(|(_, function, _)| function).join(" ");
    let times = target.ask(&format!(
        "deep {DEPTH} 1000 1 fnpmu_push bpftrace_push keyed_ustack {functions}"
    ))?;
    let [plain, counted, ustack, ref keyed @ ..] = times[..] else {
        bail!("the workload gave {times:?}");
    };
    println!("What a key adds to a probed call of {plain:.0} ns");
    for ((key, _, at_most), ns) in KEYS.iter().zip(keyed) {
        verdict(
            &format!("--by {key}, {:.0} ns", ns - plain),
            100.0 * (ns / plain - 1.0),
            "%",
            *at_most,
        );
    }
    println!(
        "  ustack in bpftrace, which needs frame pointers: {:.0} ns",
        ustack - counted
    );
    many_keys(programs)
}

fn many_keys(programs: &Programs) -> Result<()> {
    let mut target = Child::workload(&programs.calls, &[])?;
    let flags = [
        "-f",
        "keyed_number",
        "--by",
        "arg0",
        "--max-overhead",
        "off",
        "--json",
    ];
    let stat = Child::fnpmu(
        &programs.fnpmu,
        &[&["stat", "-p", &target.pid()], &flags[..]].concat(),
    )?;
    let mut mib_after = |keys: &str| -> Result<f64> {
        target.ask(&format!("distinct {keys} keyed_number"))?;
        std::thread::sleep(std::time::Duration::from_secs(2));
        let memory = super::daemon::memory_of(&stat.pid())?;
        Ok(memory.resident + memory.maps)
    };
    let (early, late) = (mib_after("0 100000")?, mib_after("100000 1000000")?);
    let report: serde_json::Value = serde_json::from_str(&stat.interrupt()?)?;
    println!(
        "A million keys, of which {} calls were counted",
        report["functions"][0]["calls"]
    );
    verdict(
        &format!("memory, against {early:.0} MiB after a tenth of them"),
        late / early,
        " times",
        1.1,
    );
    Ok(())
}
