//! The ptrace requests with which a launched command is followed. None writes to a tracee.

#![expect(
    unsafe_code,
    reason = "ptrace has no safe wrapper in the crates at hand"
)]

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// A thread that the calling thread traces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tracee(pub u32);

/// What has happened to a tracee. It is stopped in every case but the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Ended,
    Exec,
    /// It is at the entry or the exit of a system call.
    Syscall,
    /// It is about to get this signal.
    Signal(i32),
    /// A signal has stopped its whole process, as Ctrl-Z does.
    GroupStop,
    /// It is new, has made a child or a thread, or has been continued.
    Other,
}

/// `struct ptrace_syscall_info` (include/uapi/linux/ptrace.h), at the entry of a system call.
#[repr(C)]
#[derive(Default)]
pub struct Syscall {
    op: u8,
    arch: u32,
    pub instruction_pointer: u64,
    stack_pointer: u64,
    number: u64,
    pub arguments: [u64; 6],
}

impl Syscall {
    pub fn enters(&self, number: libc::c_long) -> bool {
        self.op == libc::PTRACE_SYSCALL_INFO_ENTRY && self.number == number as u64
    }
}

/// Waits for an event of one of this thread's tracees. The event stays queued until the tracee is
/// resumed or reaped, so the kernel still delivers its signal if fnpmu is killed meanwhile.
pub fn next_event() -> io::Result<(Tracee, Event)> {
    let flags = libc::WEXITED | libc::WSTOPPED | libc::WNOWAIT | libc::__WALL | libc::__WNOTHREAD;
    // SAFETY: zeroes are a valid `siginfo_t`, and `waitid` fills in the fields that are read.
    let (tid, code, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        check(libc::waitid(libc::P_ALL, 0, &raw mut info, flags).into())?;
        (info.si_pid(), info.si_code, info.si_status())
    };
    let event = match (status >> 8, status & 0xff) {
        _ if code != libc::CLD_TRAPPED => Event::Ended,
        (0, signal) if signal == libc::SIGTRAP | 0x80 => Event::Syscall,
        (0, signal) => Event::Signal(signal),
        (libc::PTRACE_EVENT_EXEC, _) => Event::Exec,
        (libc::PTRACE_EVENT_STOP, signal) if signal != libc::SIGTRAP => Event::GroupStop,
        _ => Event::Other,
    };
    Ok((Tracee(tid as u32), event))
}

impl Tracee {
    /// Traces the process `pid` and all that it starts, and makes it stop once. Unlike the older
    /// ways to attach, this sends no SIGSTOP or SIGTRAP that a dead tracer would leave behind.
    pub fn seize(pid: u32) -> io::Result<Self> {
        let options = libc::PTRACE_O_TRACESYSGOOD
            | libc::PTRACE_O_TRACEEXEC
            | libc::PTRACE_O_TRACEFORK
            | libc::PTRACE_O_TRACEVFORK
            | libc::PTRACE_O_TRACECLONE;
        let tracee = Self(pid);
        tracee.request(libc::PTRACE_SEIZE as _, options)?;
        tracee.request(libc::PTRACE_INTERRUPT as _, 0)?;
        Ok(tracee)
    }

    /// Resumes it with `signal`, or with none if that is 0.
    pub fn resume(self, signal: i32, stop_at_syscalls: bool) -> io::Result<()> {
        match stop_at_syscalls {
            true => self.request(libc::PTRACE_SYSCALL as _, signal),
            false => self.request(libc::PTRACE_CONT as _, signal),
        }
    }

    /// Leaves it in its group stop, which SIGCONT ends as usual.
    pub fn listen(self) -> io::Result<()> {
        self.request(libc::PTRACE_LISTEN as _, 0)
    }

    pub fn detach(self) -> io::Result<()> {
        self.request(libc::PTRACE_DETACH as _, 0)
    }

    /// Collects the status of a tracee that has ended. Its real parent can wait for it only then.
    pub fn reap(self) -> io::Result<ExitStatus> {
        let mut status = 0;
        // SAFETY: `status` is a valid place for the result.
        check(unsafe { libc::waitpid(self.0 as i32, &raw mut status, libc::__WALL) }.into())?;
        Ok(ExitStatus::from_raw(status))
    }

    pub fn syscall(self) -> io::Result<Syscall> {
        let mut info = Syscall::default();
        let (request, size) = (libc::PTRACE_GET_SYSCALL_INFO, size_of::<Syscall>());
        // SAFETY: the kernel writes at most `size` bytes, and any bytes are a valid value.
        check(unsafe { libc::ptrace(request, self.0, size, &raw mut info) })?;
        Ok(info)
    }

    fn request(self, request: i64, number: i32) -> io::Result<()> {
        // SAFETY: the requests made here take a number and no pointer.
        check(unsafe { libc::ptrace(request as _, self.0, 0usize, number as usize) })
    }
}

/// Runs `work` as the tracer of `thread`, which is not made to stop. The tracer is a thread of its
/// own, whose end lets go of the tracee and leaves it any signal that has come meanwhile.
pub fn as_tracer<T: Send>(
    thread: u32,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let trace = || {
        let seize = || Tracee(thread).request(libc::PTRACE_SEIZE as _, 0);
        // The last tracer lets go a moment after it has been joined.
        let mut seized = seize();
        for _ in 0..100 {
            if seized.is_err() {
                std::thread::sleep(std::time::Duration::from_millis(1));
                seized = seize();
            }
        }
        seized.and_then(|()| work())
    };
    std::thread::scope(|scope| {
        let tracer = std::thread::Builder::new().spawn_scoped(scope, trace)?;
        tracer.join().unwrap_or(Err(io::ErrorKind::Other.into()))
    })
}

/// Whether a seccomp filter forbids ptrace. Otherwise a request about no process fails with ESRCH.
pub fn is_forbidden() -> bool {
    let refusal = Tracee(0).request(libc::PTRACE_CONT.into(), 0).err();
    refusal.and_then(|error| error.raw_os_error()) != Some(libc::ESRCH)
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}
