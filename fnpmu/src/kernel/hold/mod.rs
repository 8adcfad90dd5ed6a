//! Starts a command, and holds each process that it forks or execs before that runs any code.
//!
//! One thread is the tracer. When it ends, or fnpmu is killed, the kernel lets every tracee run on
//! (`exit_ptrace` in kernel/ptrace.c). That is also how fnpmu lets go of processes that are running,
//! since to stop and detach them would interrupt their system calls.

#![expect(
    unsafe_code,
    reason = "code between fork and exec, and a signal to one thread"
)]

mod privileged;
mod ptrace;
mod tracer;

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::os::unix::thread::JoinHandleExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::process::{DumpableBehavior, Resource, Rlimit, set_dumpable_behavior, setrlimit};

use self::ptrace::Tracee;
pub use self::ptrace::{as_tracer, is_forbidden as is_ptrace_forbidden};
use self::tracer::Tracer;
use super::signals;

/// What becomes of a held process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub enum Release {
    /// It is traced no longer, and nor is what it starts.
    Detach,
    /// It is held again at its next exec, and so are its children.
    Follow,
    /// It is followed, but all tracing ends as soon as it calls `ptrace` itself.
    FollowUntilPtrace,
}

/// A child, and the tracing of it and its descendants. One process is held at a time.
pub struct Traced {
    child: Child,
    /// `None` once tracing is over.
    tracing: Option<Tracing>,
    /// The child's exit status, if the tracer has reaped it.
    reaped: Option<ExitStatus>,
}

struct Tracing {
    thread: JoinHandle<Option<ExitStatus>>,
    /// The tracer writes the PID of each process that it holds, and reads a [`Release`].
    socket: UnixStream,
    is_over: Arc<AtomicBool>,
}

impl Traced {
    /// Starts `command` with the signal settings that fnpmu was started with, and with `files` as
    /// its limit on open files. The calling thread is its parent, so that a parent-death signal
    /// does not fire when tracing ends.
    pub fn start(command: &mut Command, files: Rlimit) -> io::Result<Self> {
        signals::keep_child_statuses();
        let (child_end, tracer_end) = UnixStream::pair()?;
        let (child_end, tracer_fd) = (Arc::new(child_end), tracer_end.as_raw_fd());
        let tracing = Tracing::start(tracer_end)?;
        let handshake = Arc::clone(&child_end);
        // SAFETY: the closure makes only system calls. It closes the child's copy of a descriptor
        // that stays open in fnpmu until the handshake, and that the child does not use.
        unsafe {
            command.pre_exec(move || {
                libc::close(tracer_fd);
                signals::restore_inherited();
                setrlimit(Resource::Nofile, files)?;
                // File capabilities have made fnpmu, and so this copy of it, untraceable.
                set_dumpable_behavior(DumpableBehavior::Dumpable)?;
                await_tracer(&handshake)
            });
        }
        let spawned = command.spawn();
        // If the child has failed before the handshake, the tracer still waits for it.
        let _ = child_end.shutdown(std::net::Shutdown::Both);
        match spawned {
            Ok(child) => Ok(Self {
                child,
                tracing: Some(tracing),
                reaped: None,
            }),
            Err(error) => {
                tracing.end();
                Err(error)
            }
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Returns a descriptor that is readable when [`Self::next_held`] would not block.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.tracing.as_ref()?.socket.as_fd())
    }

    /// Waits until a process is held, and returns its PID, or `None` if tracing is over.
    pub fn next_held(&mut self) -> Option<u32> {
        let pid = read_number(&self.tracing.as_ref()?.socket);
        pid.inspect_err(|_| self.let_go()).ok()
    }

    /// Lets the held process go on.
    pub fn release(&mut self, release: Release) {
        if let Some(tracing) = &self.tracing {
            // This fails only if the tracer has ended, and then nothing is held.
            let _ = (&tracing.socket).write_all(&[release as u8]);
        }
    }

    /// Ends all tracing. A process that is held goes on.
    pub fn let_go(&mut self) {
        if let Some(tracing) = self.tracing.take() {
            self.reaped = tracing.end();
        }
    }

    /// Returns the exit status of the child, which must have ended.
    pub fn status(&mut self) -> io::Result<ExitStatus> {
        self.let_go();
        self.reaped.map_or_else(|| self.child.wait(), Ok)
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        self.let_go();
    }
}

impl Tracing {
    fn start(handshake: UnixStream) -> io::Result<Self> {
        let (socket, holds) = UnixStream::pair()?;
        let is_over = Arc::new(AtomicBool::new(false));
        let should_end = Arc::clone(&is_over);
        let trace = move || {
            signals::allow_wake_up();
            let command = seize_child(handshake).ok()?;
            Tracer::new(command, holds).run(&should_end)
        };
        let thread = thread::Builder::new().name("fnpmu-tracer".into());
        Ok(Self {
            thread: thread.spawn(trace)?,
            socket,
            is_over,
        })
    }

    /// Ends the tracer, and returns the command's exit status if the tracer has reaped it.
    fn end(self) -> Option<ExitStatus> {
        self.is_over.store(true, Ordering::SeqCst);
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        // The signal is repeated, since it may come just before the thread begins to wait.
        while !self.thread.is_finished() {
            // SAFETY: the thread has not been joined, so its handle is valid.
            unsafe { libc::pthread_kill(self.thread.as_pthread_t() as _, signals::WAKE_UP) };
            thread::sleep(Duration::from_micros(200));
        }
        self.thread.join().ok().flatten()
    }
}

/// The child's half of the handshake: it sends its PID, and gets 0 or the tracer's `errno`.
fn await_tracer(mut socket: &UnixStream) -> io::Result<()> {
    socket.write_all(&std::process::id().to_ne_bytes())?;
    match read_number(socket)? {
        0 => Ok(()),
        errno => Err(io::Error::from_raw_os_error(errno as i32)),
    }
}

/// The tracer's half of the handshake.
fn seize_child(mut socket: UnixStream) -> io::Result<Tracee> {
    let seized = Tracee::seize(read_number(&socket)?);
    let errno = seized.as_ref().err().and_then(io::Error::raw_os_error);
    socket.write_all(&errno.unwrap_or(0).to_ne_bytes())?;
    seized
}

fn read_number(mut socket: &UnixStream) -> io::Result<u32> {
    let mut bytes = [0; 4];
    socket.read_exact(&mut bytes)?;
    Ok(u32::from_ne_bytes(bytes))
}

/// Whether fnpmu traces `pid`, and so holds it after a fork or exec, before it runs any code.
pub fn is_followed(pid: u32) -> bool {
    let tracer = super::status(pid).map_or(0, |status| status.tracerpid);
    tracer != 0 && std::fs::exists(format!("/proc/self/task/{tracer}")).unwrap_or(false)
}
