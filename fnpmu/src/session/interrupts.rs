//! Makes SIGINT, SIGTERM and SIGHUP reach a launched command exactly once.
//!
//! Ctrl-C goes to a whole process group, so the command gets it by itself. A signal that was sent
//! to fnpmu alone is passed on.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, Signal, getpgid, getpgrp, kill_process_group, pidfd_send_signal};
use signal_hook::consts::{SIGHUP, SIGINT};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::{Mode, signals};
use crate::kernel::signals::{is_in, was_ignored};
use crate::kernel::{GroupWitness, status};
use crate::process::Process;

/// A request to end.
#[derive(Clone, Copy)]
pub struct Interrupt {
    signal: i32,
    /// Whether it was sent to fnpmu's whole process group.
    to_group: bool,
}

pub struct Interrupts {
    delivery: SignalDelivery<UnixStream, WithRawSiginfo>,
    witness: GroupWitness,
    first: Option<Interrupt>,
    is_repeated: bool,
}

impl Interrupt {
    /// Whether the process `pid` has had the signal through the process group, and heeds it.
    pub fn has_reached(self, pid: u32) -> bool {
        self.to_group
            && group_of(pid) == Some(getpgrp())
            && status(pid).is_some_and(|it| !is_in(it.sigign, self.signal))
    }

    /// Returns the status that a shell gives a command that this signal has ended.
    pub fn exit_status(self) -> u8 {
        128 + self.signal as u8
    }

    /// Sends the signal to `command`, unless it has had it already.
    fn pass_on_to(self, command: &Process) {
        let Some(signal) = Signal::from_named_raw(self.signal) else {
            return;
        };
        // These fail only if the command has ended, or belongs to another user by now.
        let _ = match group_of(command.pid).filter(|_| self.to_group && !command.has_ended()) {
            Some(group) if group == getpgrp() => Ok(()),
            // Alone, the group that it has made for itself would be the one that was signalled.
            Some(group) if group.as_raw_pid() as u32 == command.pid => {
                kill_process_group(group, signal)
            }
            _ => pidfd_send_signal(command, signal),
        };
    }
}

impl Interrupts {
    pub fn catch(mode: Mode) -> io::Result<Self> {
        let witness = GroupWitness::start()?;
        // Under `serve`, SIGHUP asks for a reload.
        let caught = signals::interrupting().filter(|it| *it != SIGHUP || mode != Mode::Serve);
        let (readable, writable) = UnixStream::pair()?;
        Ok(Self {
            delivery: SignalDelivery::with_pipe(readable, writable, WithRawSiginfo, caught)?,
            witness,
            first: None,
            is_repeated: false,
        })
    }

    pub fn first(&self) -> Option<Interrupt> {
        self.first
    }

    /// Whether there has been a second request to end.
    pub fn is_repeated(&self) -> bool {
        self.is_repeated
    }

    /// Handles the signals that have come since the last call.
    pub fn pass_on_to(&mut self, command: &Process) {
        let mut arrived = Vec::from_iter(self.delivery.pending());
        while let Some(signal) = arrived.first().map(|info| info.si_signo) {
            let to_group = self.witness.has_seen(signal);
            // `timeout` signals its child and then the group, which is one request. Each Ctrl-C
            // from a terminal is a request of its own.
            arrived.extend(self.delivery.pending());
            let same = arrived.extract_if(.., |info| info.si_signo == signal);
            let keys = same.filter(|it| signal == SIGINT && it.si_code == libc::SI_KERNEL);
            let keys = keys.count();
            let to_group = to_group || keys > 0;
            // A script's background jobs ignore the Ctrl-C that is meant for the script.
            if to_group && was_ignored(signal) {
                continue;
            }
            let interrupt = Interrupt { signal, to_group };
            interrupt.pass_on_to(command);
            self.is_repeated |= self.first.is_some() || keys > 1;
            self.first.get_or_insert(interrupt);
        }
    }
}

impl AsFd for Interrupts {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.delivery.get_read().as_fd()
    }
}

fn group_of(pid: u32) -> Option<Pid> {
    getpgid(Some(Pid::from_raw(pid as i32)?)).ok()
}
