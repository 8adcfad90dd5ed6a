//! Tells a signal that was sent to fnpmu's whole process group from one sent to fnpmu alone.
//!
//! The two look the same to their receiver. So a child waits in the group with all signals blocked,
//! and is asked whether it has got the signal too.

#![expect(unsafe_code, reason = "the child is forked, and never execs")]

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::signals;

/// How long a signal may take to follow. `timeout` and systemd signal the main process first.
const PATIENCE: libc::timespec = libc::timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};

pub struct GroupWitness {
    pid: Pid,
    socket: UnixStream,
}

impl GroupWitness {
    pub fn start() -> io::Result<Self> {
        let (socket, child_end) = UnixStream::pair()?;
        // No answer comes if someone has stopped the child.
        socket.set_read_timeout(Some(Duration::from_secs(2)))?;
        // SAFETY: the child makes only system calls, and uses no descriptor that it has closed.
        let pid = signals::blocked_during(|| unsafe {
            let pid = libc::fork();
            if pid == 0 {
                let kept = child_end.as_raw_fd();
                libc::close(socket.as_raw_fd());
                libc::syscall(libc::SYS_close_range, 0, kept - 1, 0);
                libc::syscall(libc::SYS_close_range, kept + 1, u32::MAX, 0);
                let _ = answer(&child_end);
                libc::_exit(0);
            }
            pid
        });
        let pid = Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { pid, socket })
    }

    /// Whether the group has been sent `signal` since this was last asked.
    pub fn has_seen(&mut self, signal: i32) -> bool {
        let mut seen = [0];
        let asked = self.socket.write_all(&[signal as u8]);
        asked.is_ok() && self.socket.read_exact(&mut seen).is_ok() && seen == [1]
    }
}

impl Drop for GroupWitness {
    fn drop(&mut self) {
        let _ = kill_process(self.pid, Signal::KILL);
        let _ = waitpid(Some(self.pid), WaitOptions::empty());
    }
}

/// Answers until fnpmu has ended.
fn answer(mut socket: &UnixStream) -> io::Result<()> {
    // Under fnpmu's name, `pkill fnpmu` would look like a signal to the group.
    rustix::thread::set_name(c"signal-witness")?;
    loop {
        let mut signal = [0];
        socket.read_exact(&mut signal)?;
        let set = signals::set_of([signal[0].into()]);
        // SAFETY: the set and the time are valid, and no details are asked for.
        let taken = unsafe { libc::sigtimedwait(&raw const set, std::ptr::null_mut(), &PATIENCE) };
        socket.write_all(&[u8::from(taken > 0)])?;
    }
}
