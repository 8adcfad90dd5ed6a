//! The tracer's thread: it passes signals on, and holds a process after each fork and exec.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::ops::{ControlFlow, Range};
use std::os::unix::net::UnixStream;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};

use procfs::process::{MMapPath, Process};

use super::ptrace::{self, Event, Syscall, Tracee};
use super::{Release, privileged};
use crate::kernel::signals::is_in;
use crate::kernel::{memory_map, status};

/// How far a traced thread has come since its last exec.
#[derive(Clone)]
enum Stage {
    /// The dynamic loader, whose code is at `loader`, is running. No constructor has run.
    Loading {
        loader: Range<u64>,
    },
    Running {
        may_call_ptrace: bool,
    },
}

const RUNNING: Stage = Stage::Running {
    may_call_ptrace: false,
};

pub struct Tracer {
    command: Tracee,
    command_has_execed: bool,
    command_status: Option<ExitStatus>,
    stages: HashMap<Tracee, Stage>,
    holds: UnixStream,
    /// Whether each exec must be seen before it happens: see [`privileged`].
    checks_execs: bool,
}

impl Tracer {
    pub fn new(command: Tracee, holds: UnixStream) -> Self {
        Self {
            command,
            command_has_execed: false,
            command_status: None,
            stages: HashMap::from([(command, RUNNING)]),
            holds,
            checks_execs: privileged::tracing_denies_privileges(),
        }
    }

    /// Traces until no tracee is left, or it `should_end`. Returns the command's exit status if the
    /// command has ended as a tracee.
    pub fn run(mut self, should_end: &AtomicBool) -> Option<ExitStatus> {
        while !should_end.load(Ordering::SeqCst) {
            let (tracee, event) = match ptrace::next_event() {
                Ok(next) => next,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(_) => break,
            };
            // A request fails if its tracee has been killed, which is then the next event.
            match self.handle(tracee, event) {
                Ok(ControlFlow::Continue(())) => {}
                Err(error) if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::EINTR)) => {}
                Ok(ControlFlow::Break(())) | Err(_) => break,
            }
        }
        self.command_status
    }

    fn handle(&mut self, tracee: Tracee, event: Event) -> io::Result<ControlFlow<()>> {
        match event {
            // `Command::spawn` itself reaps a child whose exec has failed.
            Event::Ended if !self.command_has_execed => return Ok(ControlFlow::Break(())),
            Event::Ended => {
                self.stages.remove(&tracee);
                let status = tracee.reap()?;
                if tracee == self.command {
                    self.command_status.get_or_insert(status);
                }
            }
            Event::Exec => {
                self.command_has_execed = true;
                match loader_of(tracee.0) {
                    Some(loader) => self.go_on(tracee, Stage::Loading { loader })?,
                    None => self.hold(tracee)?,
                }
            }
            Event::Syscall => return self.at_syscall(tracee, &tracee.syscall()?),
            Event::Signal(signal) if is_cancelled_stop(tracee, signal) => self.resume(tracee, 0)?,
            Event::Signal(signal) => self.resume(tracee, signal)?,
            Event::GroupStop => tracee.listen()?,
            Event::Other if self.stages.contains_key(&tracee) => self.resume(tracee, 0)?,
            Event::Other => match status(tracee.0).map(|it| Tracee(it.tgid as u32)) {
                Some(leader) if leader != tracee => {
                    let stage = self.stages.get(&leader).cloned();
                    self.go_on(tracee, stage.unwrap_or(RUNNING))?;
                }
                _ => self.hold(tracee)?,
            },
        }
        Ok(ControlFlow::Continue(()))
    }

    fn at_syscall(&mut self, tracee: Tracee, call: &Syscall) -> io::Result<ControlFlow<()>> {
        if let Some(Stage::Loading { loader }) = self.stages.get(&tracee) {
            // Loaders make relocated data read-only after mapping every library, and before
            // running any constructor.
            let has_mapped_all =
                call.enters(libc::SYS_mprotect) && call.arguments[2] == libc::PROT_READ as u64;
            let has_left_loader = !loader.contains(&call.instruction_pointer);
            match has_left_loader || has_mapped_all {
                true => self.hold(tracee)?,
                false => self.resume(tracee, 0)?,
            }
        } else if call.enters(libc::SYS_ptrace) {
            // A process can have only one tracer.
            return Ok(ControlFlow::Break(()));
        } else if self.checks_execs && privileged::may_gain_privileges(tracee.0, call) {
            self.detach(tracee)?;
        } else {
            self.resume(tracee, 0)?;
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Reports a stopped process, and waits to hear what becomes of it.
    fn hold(&mut self, tracee: Tracee) -> io::Result<()> {
        let mut answer = [0];
        self.holds.write_all(&tracee.0.to_ne_bytes())?;
        self.holds.read_exact(&mut answer)?;
        let may_call_ptrace = match Release::from_repr(answer[0]) {
            Some(Release::Follow) => false,
            Some(Release::FollowUntilPtrace) => true,
            Some(Release::Detach) | None => return self.detach(tracee),
        };
        self.go_on(tracee, Stage::Running { may_call_ptrace })
    }

    fn go_on(&mut self, tracee: Tracee, stage: Stage) -> io::Result<()> {
        self.stages.insert(tracee, stage);
        self.resume(tracee, 0)
    }

    fn resume(&self, tracee: Tracee, signal: i32) -> io::Result<()> {
        let stop_at_syscalls = match self.stages.get(&tracee) {
            Some(Stage::Running { may_call_ptrace }) => *may_call_ptrace || self.checks_execs,
            Some(Stage::Loading { .. }) => true,
            None => self.checks_execs,
        };
        tracee.resume(signal, stop_at_syscalls)
    }

    fn detach(&mut self, tracee: Tracee) -> io::Result<()> {
        self.stages.remove(&tracee);
        tracee.detach()
    }
}

/// Whether `signal` asks for a stop, and SIGCONT has come since. That happens when Ctrl-Z stops
/// fnpmu before it has passed the signal on. The kernel discards a pending one in the same way.
fn is_cancelled_stop(tracee: Tracee, signal: i32) -> bool {
    matches!(signal, libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU)
        && status(tracee.0).is_some_and(|it| is_in(it.shdpnd | it.sigpnd, libc::SIGCONT))
}

/// Returns where the dynamic loader is mapped. A static program has none.
fn loader_of(pid: u32) -> Option<Range<u64>> {
    let auxv = Process::new(pid as i32).ok()?.auxv().ok()?;
    let base = *auxv.get(&libc::AT_BASE)?;
    let maps = memory_map(pid).ok()?;
    let file = &maps.iter().find(|map| map.address.0 == base)?.pathname;
    let parts = maps.iter().filter(|map| map.pathname == *file);
    let end = parts.map(|map| map.address.1).max()?;
    matches!(file, MMapPath::Path(_)).then_some(base..end)
}
