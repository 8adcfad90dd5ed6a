//! Child processes: every wait has a time limit, and none outlives its test.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, Once};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::place::stop_if_preparing;

/// The time limit of a wait. Only a hang should reach it, however busy the machine is.
const LIMIT: Duration = Duration::from_secs(180);
const POLL: Duration = Duration::from_millis(20);

/// A shell has its background jobs ignore SIGINT, which children would inherit. A handler they do not.
fn heed_interrupts() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        signal_hook::flag::register_conditional_default(libc::SIGINT, Arc::new(true.into()))
            .unwrap();
    });
}

/// Runs a command to its end, with nothing on its standard input.
pub fn run(command: &mut Command) -> Finished {
    Process::spawn(command).finish()
}

/// Polls until `ready` gives a value.
#[track_caller]
pub fn wait_until<T>(what: &str, mut ready: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + LIMIT / 3;
    loop {
        if let Some(value) = ready() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(POLL);
    }
}

/// A running child with pipes for its three streams. Dropping it kills it and its descendants.
pub struct Process {
    command: String,
    child: Child,
    stdout: Stream,
    stderr: Stream,
}

pub struct Finished {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        stop_if_preparing();
        heed_interrupts();
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self {
            command: format!("{command:?}"),
            stdout: Stream::of(child.stdout.take().unwrap()),
            stderr: Stream::of(child.stderr.take().unwrap()),
            child,
        }
    }

    /// Starts a program, and waits until it reaches `pause_at("ready")` of `rig.h`.
    #[track_caller]
    pub fn ready(program: impl AsRef<OsStr>, args: &[&str]) -> Self {
        let mut process = Self::spawn(Command::new(program).args(args));
        process.stdout_line("ready");
        process
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Lets the program past its `pause_at`, with a line on its standard input.
    pub fn go(&mut self) {
        self.send("");
    }

    pub fn send(&mut self, line: &str) {
        let stdin = self.child.stdin.as_mut().unwrap();
        if stdin.write_all(format!("{line}\n").as_bytes()).is_err() {
            panic!("it has ended:\n{}", self.transcript());
        }
    }

    /// Waits until every thread sleeps, as a server's do once it has dealt with all requests.
    pub fn wait_until_asleep(&self) {
        let process = procfs::process::Process::new(self.pid() as i32).unwrap();
        wait_until("the process to sleep", || {
            let mut threads = process.tasks().unwrap().flatten();
            let is_asleep = |stat: procfs::process::Stat| stat.state == 'S';
            let all = threads.all(|thread| thread.stat().is_ok_and(is_asleep));
            all.then_some(())
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits for the next line of standard output that starts with `prefix`, and returns its rest.
    #[track_caller]
    pub fn stdout_line(&mut self, prefix: &str) -> String {
        match self.stdout.find(prefix, LIMIT) {
            Some(rest) => rest,
            None => panic!("no line starts with {prefix:?}:\n{}", self.transcript()),
        }
    }

    /// Waits for the next line of standard error that starts with `prefix`, and returns its rest.
    #[track_caller]
    pub fn stderr_line(&mut self, prefix: &str) -> String {
        match self.stderr.find(prefix, LIMIT) {
            Some(rest) => rest,
            None => panic!("no notice starts with {prefix:?}:\n{}", self.transcript()),
        }
    }

    /// Closes its standard input, which lets it past every pause, and waits for its end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        let deadline = Instant::now() + LIMIT;
        let closed = self.stdout.read_until(deadline) && self.stderr.read_until(deadline);
        let status = loop {
            match self.child.try_wait().unwrap() {
                Some(status) if closed => break status,
                _ if Instant::now() < deadline => thread::sleep(POLL / 10),
                _ => panic!("it did not end in time:\n{}", self.transcript()),
            }
        };
        Finished {
            command: self.command.clone(),
            status,
            stdout: self.stdout.text.clone(),
            stderr: self.stderr.text.clone(),
        }
    }

    /// Sends SIGINT and waits for its end.
    #[track_caller]
    pub fn interrupt(self) -> Finished {
        self.signal(Signal::INT);
        self.finish()
    }

    fn transcript(&mut self) -> String {
        let soon = Instant::now() + POLL * 10;
        self.stdout.read_until(soon);
        self.stderr.read_until(soon);
        let (command, status) = (&self.command, self.child.try_wait());
        let (stdout, stderr) = (&self.stdout.text, &self.stderr.text);
        format!("{command}: {status:?}\n--- stdout\n{stdout}--- stderr\n{stderr}")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A child that has been reaped must not be killed, because its PID may have been reused.
        if let Ok(None) = self.child.try_wait() {
            for pid in family(self.pid() as i32) {
                let _ = Pid::from_raw(pid).map(|pid| kill_process(pid, Signal::KILL));
            }
            let _ = self.child.wait();
        }
    }
}

/// Returns the PIDs of a process and all its descendants.
fn family(root: i32) -> Vec<i32> {
    let all = procfs::process::all_processes().into_iter().flatten();
    let all: Vec<_> = all.filter_map(|each| each.ok()?.stat().ok()).collect();
    let mut family = vec![root];
    let mut next = 0;
    while let Some(&parent) = family.get(next) {
        let children = all.iter().filter(|stat| stat.ppid == parent);
        family.extend(children.map(|stat| stat.pid));
        next += 1;
    }
    family
}

impl Finished {
    #[track_caller]
    pub fn success(self) -> Self {
        self.exited_with(0)
    }

    #[track_caller]
    pub fn exited_with(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self}");
        self
    }

    /// Asserts that its standard error contains `text`.
    #[track_caller]
    pub fn said(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} from {self}");
        self
    }
}

impl Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}: {}", self.command, self.status)?;
        write!(f, "--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr)
    }
}

/// An output pipe. A thread keeps it empty, so that the child never blocks on it.
struct Stream {
    lines: Receiver<String>,
    text: String,
}

impl Stream {
    fn of(pipe: impl Read + Send + 'static) -> Self {
        let (sender, lines) = channel();
        thread::spawn(move || {
            let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
            while pipe.read_until(b'\n', &mut line).is_ok_and(|size| size > 0) {
                let _ = sender.send(String::from_utf8_lossy(&line).into_owned());
                line.clear();
            }
        });
        let text = String::new();
        Self { lines, text }
    }

    fn next(&mut self, deadline: Instant) -> Result<String, RecvTimeoutError> {
        let left = deadline.checked_duration_since(Instant::now());
        let left = left.ok_or(RecvTimeoutError::Timeout)?;
        let line = self.lines.recv_timeout(left)?;
        self.text.push_str(&line);
        Ok(line)
    }

    fn find(&mut self, prefix: &str, limit: Duration) -> Option<String> {
        let deadline = Instant::now() + limit;
        loop {
            if let Some(rest) = self.next(deadline).ok()?.strip_prefix(prefix) {
                return Some(rest.trim().to_owned());
            }
        }
    }

    /// Reads until the pipe closes, and returns whether that happened before the deadline.
    fn read_until(&mut self, deadline: Instant) -> bool {
        loop {
            if let Err(error) = self.next(deadline) {
                return error == RecvTimeoutError::Disconnected;
            }
        }
    }
}
