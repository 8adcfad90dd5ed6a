//! A function's first instruction, and its tail calls through each linker's PLT.

use super::hazard::{Hazard, ROUNDS, assert_calls, assert_faults};
use crate::rig::{Process, Report, Stat, compile, fnpmu, run};

fn check_plt(linker: &str) {
    let with_ibt: &[&str] = match linker {
        "-fuse-ld=bfd" => &["-fcf-protection", "-Wl,-z,ibtplt"],
        "-fuse-ld=lld" => &["-fcf-protection", "-Wl,-z,force-ibt"],
        "-fuse-ld=mold" => &["-fcf-protection", "-Wl,-z,ibt"],
        // gold cannot be forced: it uses IBT if every input does, and Debian's start-up files do not.
        _ => &["-fcf-protection", "-nostartfiles", "-DOWN_START"],
    };
    for extra in [&[][..], &["-Wl,-z,now"], &["-no-pie"], with_ibt] {
        let flags = [&["-B/usr/lib/llvm-22/bin", linker], extra].concat();
        let program = compile("safety/libc_tails.c", &flags);
        let report = Hazard::new(&program, &[]).measure("auto", &["clear", "nap"]);
        let (clear, nap) = (report.function("clear"), report.function("nap"));
        for row in [clear, nap] {
            assert_calls(row, ROUNDS, 0);
            assert_eq!(row.number("cut_calls"), 0, "{flags:?}: {row}");
        }
        assert_faults(clear, 4 * ROUNDS, 4 * ROUNDS);
        let slept = nap.number("wall_ns");
        assert!(slept >= ROUNDS * 1_000_000, "{flags:?}: {nap}");

        let list = ["list", "--json", program.text(), "-f", "libc_tails:*"];
        let listing = run(&mut fnpmu(&list)).success().stdout;
        for function in Report::parse(&listing).json.as_array().unwrap() {
            let name = function["function"].as_str().unwrap();
            assert!(!name.contains("usleep") && !name.contains("plt"), "{name}");
        }
    }
}

#[test]
#[ignore = "needs root and x86: run cargo xtask test"]
fn tail_calls_are_followed_through_the_plt_of_gnu_ld_and_gold() {
    check_plt("-fuse-ld=bfd");
    check_plt("-fuse-ld=gold");
}

#[test]
#[ignore = "needs root, x86 and lld: run cargo xtask test"]
fn tail_calls_are_followed_through_the_plt_of_lld() {
    check_plt("-fuse-ld=lld");
}

#[test]
#[ignore = "needs root, x86 and mold: run cargo xtask test"]
fn tail_calls_are_followed_through_the_plt_of_mold() {
    check_plt("-fuse-ld=mold");
}

#[test]
#[ignore = "needs root, all-platforms and x86: run cargo xtask test"]
fn a_function_that_starts_with_a_call_is_probed() {
    let builds: [&[&str]; 3] = [
        &[],
        &["-pg", "-mfentry"],
        &["-pg", "-mfentry", "-fno-pie", "-no-pie"],
    ];
    for program in builds.map(|flags| compile("safety/call_first.c", flags)) {
        let report = Hazard::new(&program, &[]).measure("auto", &["starts_with_call", "callee"]);
        for (name, own) in [("starts_with_call", 0), ("callee", ROUNDS)] {
            assert_calls(report.function(name), ROUNDS, 0);
            assert_faults(report.function(name), ROUNDS, own);
        }
    }
}

#[test]
#[ignore = "needs root, all-platforms and x86: run cargo xtask test"]
fn a_region_that_starts_with_a_call_is_probed() {
    let program = compile("safety/call_first.c", &[]);
    let region = "call=starts_with_call+0..starts_with_call+5";
    let stat = Stat::new(&["--region", region, "-e", "page-faults"]);
    let report = stat.until_exit(Process::ready(&program, &[]));
    assert_calls(report.function("call"), ROUNDS, 0);
    assert_faults(report.function("call"), ROUNDS, ROUNDS);
}

#[test]
#[ignore = "needs root and all-platforms: run cargo xtask test"]
fn an_entry_that_a_signal_handler_restarts_counts_once() {
    let hazard = Hazard::new(&compile("safety/barrier.c", &[]), &[]);
    for exit in ["auto", "ret", "uretprobe"] {
        for functions in [&["load"][..], &["load", "unprotect"]] {
            let report = hazard.measure(exit, functions);
            for function in functions {
                assert_calls(report.function(function), ROUNDS, 0);
            }
        }
    }
}
