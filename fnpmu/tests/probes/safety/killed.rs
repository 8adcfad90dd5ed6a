//! fnpmu dies without a chance to clean up.

use std::thread::sleep;
use std::time::{Duration, Instant};

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::Signal;

use crate::rig::{Process, Stat, compile, wait_until};

fn stat(target: &Process) -> Stat {
    let functions = ["-f", "sum_to", "-f", "thrower", "-f", "catcher"];
    Stat::new(&functions).args(&["-e", "page-faults", "-p", &target.pid().to_string()])
}

/// Asks the target whether its code is `probed` or `intact`. It answers only after it has computed
/// a few more results and found them right.
fn code_of(target: &mut Process) -> String {
    target.go();
    target.stdout_line("code")
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn sigkill_at_any_moment_leaves_the_target_unharmed() {
    let program = compile("safety/survivor.cc", &[]);
    let mut target = Process::ready(&program, &[]);

    let started = Instant::now();
    let measuring = stat(&target).start();
    let startup = started.elapsed();
    assert_eq!(code_of(&mut target), "probed");
    let report = measuring.interrupt();
    assert!(report.function("catcher").calls() > 0, "{report}");

    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    for round in 0..12 {
        let mut measuring = stat(&target).spawn();
        let process = &mut measuring.process;
        // The rounds take turns to kill fnpmu while it starts, while it measures and while it
        // detaches.
        let mut span = startup;
        if round % 3 > 0 {
            process.stderr_line("measuring");
            span = Duration::from_millis(20);
        }
        if round % 3 > 1 {
            process.signal(Signal::INT);
        }
        sleep(span.mul_f64(random.random()));
        process.signal(Signal::KILL);
        measuring.process.finish();
        wait_until("the breakpoints to go", || {
            (code_of(&mut target) == "intact").then_some(())
        });
    }
    target.finish().success();
}
