//! Compares a program under probes with the same program left alone.

use std::process::Command;

use crate::rig::{Finished, Process, Program, Report, Row, Stat};

/// How often a program built on `hazard.h` runs its round.
pub const ROUNDS: u64 = 200;

/// The first hits of a probe can fault on the page in which the kernel single-steps the replaced
/// instruction (the XOL area of `kernel/events/uprobes.c`).
const STRAY_FAULTS: u64 = 4;

pub struct Hazard {
    program: Program,
    command_line: Vec<String>,
    unprobed: Finished,
}

/// One run of the program under probes.
struct Measured {
    probed: Finished,
    report: Report,
}

impl Hazard {
    /// Runs the program once without probes.
    #[track_caller]
    pub fn new(program: &Program, args: &[&str]) -> Self {
        Self::of(program, &[&[program.text()], args].concat())
    }

    /// The same, with addresses that are not randomised, so that page faults repeat exactly.
    #[track_caller]
    pub fn with_fixed_addresses(program: &Program, args: &[&str]) -> Self {
        Self::of(
            program,
            &[&["setarch", "-R", program.text()], args].concat(),
        )
    }

    #[track_caller]
    fn of(program: &Program, command_line: &[&str]) -> Self {
        let command_line = Vec::from_iter(command_line.iter().map(|&word| word.to_owned()));
        Self {
            unprobed: ready(program, &command_line).finish().success(),
            program: program.clone(),
            command_line,
        }
    }

    /// Measures page faults in these functions, which must change neither output nor status.
    #[track_caller]
    pub fn measure(&self, exit_probe: &str, functions: &[&str]) -> Report {
        let Measured { probed, report } = self.run(exit_probe, functions);
        assert_eq!(probed.status, self.unprobed.status, "{probed}");
        assert_eq!(probed.stdout, self.unprobed.stdout, "{probed}");
        assert_eq!(probed.stderr, self.unprobed.stderr, "{probed}");
        report
    }

    /// Shows that the hazard is real: replacing this function's return address ends the program.
    #[track_caller]
    pub fn assert_uretprobe_kills(&self, function: &str) {
        let Measured { probed, .. } = self.run("uretprobe", &[function]);
        assert!(!probed.status.success(), "it survived: {probed}");
    }

    #[track_caller]
    pub fn assert_uretprobe_misleads(&self, function: &str) {
        let Measured { probed, .. } = self.run("uretprobe", &[function]);
        assert_ne!(probed.stdout, self.unprobed.stdout, "{probed}");
    }

    #[track_caller]
    fn run(&self, exit_probe: &str, functions: &[&str]) -> Measured {
        let target = ready(&self.program, &self.command_line);
        let stat = Stat::new(&["-e", "page-faults", "--no-children"]);
        let stat = stat.args(&["--exit-probe", exit_probe]);
        let stat = functions
            .iter()
            .fold(stat, |stat, function| stat.args(&["-f", function]));
        let measuring = stat.attach(&target);
        Measured {
            probed: target.finish(),
            report: measuring.finish().report,
        }
    }
}

/// Starts the program and waits for its first pause. It runs in its own folder, where a core dump
/// does no harm.
#[track_caller]
fn ready(program: &Program, command_line: &[String]) -> Process {
    let mut command = Command::new(&command_line[0]);
    command.args(&command_line[1..]);
    let mut process = Process::spawn(command.current_dir(program.scratch.path()));
    process.stdout_line("ready");
    process
}

/// Asserts that every call either completed or was unwound, in these numbers.
#[track_caller]
pub fn assert_calls(row: Row, completed: u64, unwound: u64) {
    let found = (row.calls(), row.dropped("unwound"), row.number("in_flight"));
    assert_eq!(found, (completed, unwound, 0), "{row}");
    for reason in ["no_entry", "too_deep", "detached", "map_full"] {
        assert_eq!(row.dropped(reason), 0, "{reason} in {row}");
    }
}

/// Asserts the page faults of all calls together.
#[track_caller]
pub fn assert_faults(row: Row, total: u64, own: u64) {
    // A call that spans a context switch which fnpmu did not see is counted without its events.
    let lost = row.dropped("missed_switch");
    let count = row.event("page-faults");
    assert_eq!(count.calls + lost, row.calls(), "{row}");
    for (found, expected) in [(count.total, total), (count.own, own)] {
        let slack = 2 * lost * total.div_ceil(row.calls());
        let range = expected.saturating_sub(slack)..=expected + slack + STRAY_FAULTS;
        assert!(range.contains(&found), "{found} is not {expected}: {row}");
    }
}
