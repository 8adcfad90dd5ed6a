//! Many starts of programs that probes could harm. `cargo xtask soak` runs the full numbers.

use std::env;
use std::process::Command;
use std::sync::mpsc::{TryRecvError, channel};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::Signal;

use crate::names::stat;
use crate::rig::{Finished, Process, Program, Scratch, compile, fnpmu, run};
use crate::safety::copying::{NODE_SCRIPT, SUM, own_node};

const LARGE_PAGES: [&str; 3] = ["--use-largepages=on", "-e", NODE_SCRIPT];

/// The number of rounds: `short` in the suite, and `full` in a soak.
fn rounds(short: usize, full: usize) -> usize {
    env::var_os("FNPMU_SOAK_SECONDS").map_or(short, |_| full)
}

fn random() -> TestRng {
    TestRng::deterministic_rng(RngAlgorithm::ChaCha)
}

fn serve(program: &str, pattern: &str) -> Process {
    let mut command = fnpmu(&["serve", "--exe", program, "-f", pattern]);
    command.args(["-e", "page-faults", "--web.listen-address", "127.0.0.1:0"]);
    Process::spawn(&mut command)
}

#[track_caller]
fn assert_prints(output: Finished, expected: &str) {
    let output = output.success();
    assert!(
        output.stdout == expected && output.stderr.is_empty(),
        "{output}"
    );
}

/// Runs `round` `count` times under a daemon that `start` gives. Then runs it on and on under
/// `endings` further daemons, each of which gets SIGTERM at a random moment. A process that was
/// left stopped fails its round, since every wait has a time limit.
fn soak(start: impl Fn() -> Process, round: impl Fn(usize) + Sync, count: usize, endings: usize) {
    let (mut daemon, began) = (start(), Instant::now());
    daemon.stderr_line("serving");
    let start_up = began.elapsed();
    (0..count).for_each(&round);
    daemon.signal(Signal::TERM);
    daemon.finish().success();

    let mut random = random();
    thread::scope(|scope| {
        // Dropping the sender ends the rounds, after a failure too.
        let (_alive, ended) = channel::<()>();
        let round = &round;
        scope.spawn(move || {
            let goes_on = |_: &usize| ended.try_recv() == Err(TryRecvError::Empty);
            (0..).take_while(goes_on).for_each(round);
        });
        for ending in 0..endings {
            // They take turns to end while they measure and while they start.
            let mut daemon = start();
            if ending % 2 == 0 {
                daemon.stderr_line("serving");
            }
            sleep(
                start_up
                    .min(Duration::from_secs(1))
                    .mul_f64(random.random()),
            );
            daemon.signal(Signal::TERM);
            daemon.finish();
        }
    });
}

#[test]
#[ignore = "needs root and node: run cargo xtask test"]
fn node_with_large_pages_survives_every_launch() {
    let scratch = Scratch::new();
    let (node, mut random) = (own_node(&scratch), random());
    let mut longest = Duration::ZERO;
    for _ in 0..rounds(1, 200) {
        let began = Instant::now();
        let output = stat(&["uv_*time"]).launch(&node, &LARGE_PAGES).output;
        assert_eq!(output.stdout, "true\n", "{output}");
        longest = longest.max(began.elapsed());
    }
    for _ in 0..rounds(1, 30) {
        let command = stat(&["uv_*time"]).args(&["--", &node]).args(&LARGE_PAGES);
        let process = command.spawn().process;
        sleep(longest.mul_f64(random.random()));
        process.signal(Signal::TERM);
        // Node holds the pipes, so this also waits for it.
        let output = process.finish();
        assert!(!output.stderr.contains("SIGTRAP"), "{output}");
    }
}

#[test]
#[ignore = "needs root and node: run cargo xtask test"]
fn node_with_large_pages_survives_every_start_under_a_daemon() {
    let scratch = Scratch::new();
    let node = own_node(&scratch);
    let round = |_| assert_prints(run(Command::new(&node).args(LARGE_PAGES)), "true\n");
    let start = || serve(&node, "uv_*time");
    soak(start, round, rounds(5, 200), rounds(0, 30));
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_guarded_program_survives_every_start_and_is_never_left_stopped() {
    let program = compile("safety/copying.c", &[]);
    let round = |index: usize| {
        let how = ["mremap", "mprotect"][index % 2];
        assert_prints(run(Command::new(&program).arg(how)), SUM);
    };
    let start = || serve(program.text(), "work");
    soak(start, round, rounds(50, 1000), rounds(3, 100));
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_program_that_is_started_just_after_cp_prints_its_own_result() {
    let scratch = Scratch::new();
    let builds = [("plain", &[][..]), ("padded", &["-DPADDED"])]
        .map(|(name, flags)| scratch.compile_as(name, "safety/two_builds.c", flags));
    let result = |build: &Program| run(&mut Command::new(build)).success().stdout;
    let (expected, installed) = (builds.each_ref().map(result), scratch.file("installed"));
    let round = |index: usize| {
        let mut command = Command::new("sh");
        command.args(["-c", r#"cp "$0" "$1" && exec "$1""#]);
        command.args([builds[index % 2].text(), &installed]);
        assert_prints(run(&mut command), &expected[index % 2]);
        // The next copy comes before, while or after the probes go back in.
        sleep(Duration::from_millis(index as u64 * 37 % 120));
    };
    round(1);
    let start = || serve(&installed, "step*");
    soak(start, round, rounds(30, 1000), rounds(1, 50));
}
