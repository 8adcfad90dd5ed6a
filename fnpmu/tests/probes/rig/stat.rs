//! Runs `fnpmu`, above all `fnpmu stat --json`.

use std::ffi::OsStr;
use std::process::Command;
use std::{env, fs};

use super::{Finished, Process, Report, Scratch};

/// Returns a command that runs the binary under test with these arguments.
pub fn fnpmu(args: &[&str]) -> Command {
    let binary = env::var_os("FNPMU_TEST_BINARY");
    let mut command = Command::new(binary.unwrap_or(env!("CARGO_BIN_EXE_fnpmu").into()));
    command.args(args);
    command
}

/// `fnpmu stat` with no budget, writing JSON to a file so that a command's output stays apart.
pub struct Stat {
    command: Command,
    scratch: Scratch,
}

/// A `stat` that is running.
pub struct Measuring {
    pub process: Process,
    scratch: Scratch,
}

/// A report, with what `stat` and any command that it launched printed.
pub struct Outcome {
    pub report: Report,
    pub output: Finished,
}

const REPORT: &str = "report.json";

impl Stat {
    /// For example `Stat::new(&["-f", "touch", "-e", "page-faults"])`.
    pub fn new(args: &[&str]) -> Self {
        let scratch = Scratch::new();
        let mut command = fnpmu(&["stat", "--json", "--max-overhead", "off", "-o"]);
        command.arg(scratch.file(REPORT)).args(args);
        Self { command, scratch }
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Launches a program under `stat`, which must succeed. Its standard input is closed, so it
    /// does not stop at its pauses.
    #[track_caller]
    pub fn launch(mut self, program: impl AsRef<OsStr>, args: &[&str]) -> Outcome {
        self.command.arg("--").arg(&program).args(args);
        self.spawn().finish()
    }

    /// Attaches to a paused process, lets it go, and measures it until it ends, successfully.
    #[track_caller]
    pub fn until_exit(self, target: Process) -> Report {
        let measuring = self.attach(&target);
        target.finish().success();
        measuring.finish().report
    }

    /// Starts `stat` on this process, and returns once the probes are attached.
    #[track_caller]
    pub fn attach(self, target: &Process) -> Measuring {
        self.args(&["-p", &target.pid().to_string()]).start()
    }

    /// Starts `stat` on what its arguments select, and returns once the probes are attached.
    #[track_caller]
    pub fn start(self) -> Measuring {
        let mut measuring = self.spawn();
        measuring.process.stderr_line("measuring");
        measuring
    }

    /// Starts `stat`, and returns at once.
    pub fn spawn(mut self) -> Measuring {
        Measuring {
            process: Process::spawn(&mut self.command),
            scratch: self.scratch,
        }
    }
}

impl Measuring {
    /// Waits for `stat` to end by itself, successfully.
    #[track_caller]
    pub fn finish(self) -> Outcome {
        self.finish_with(0)
    }

    #[track_caller]
    pub fn finish_with(self, status: i32) -> Outcome {
        let output = self.process.finish().exited_with(status);
        let text = fs::read_to_string(self.scratch.file(REPORT));
        let text = text.unwrap_or_else(|error| panic!("no report ({error}) from {output}"));
        // The test harness shows this when a test fails.
        eprint!("{}", output.stderr);
        let report = Report::parse(&text);
        Outcome { report, output }
    }

    /// Ends `stat` as Ctrl-C does.
    #[track_caller]
    pub fn interrupt(self) -> Report {
        self.process.signal(rustix::process::Signal::INT);
        self.finish().report
    }
}
