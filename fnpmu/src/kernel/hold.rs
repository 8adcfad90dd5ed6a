//! Starts a command and holds it once its libraries are mapped, before any of its code has run.
//!
//! The command is traced from one system call of the dynamic loader to the next. Its memory is not
//! touched, so it simply runs on if fnpmu dies.

#![expect(
    unsafe_code,
    reason = "ptrace has no safe wrapper in the crates at hand"
)]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use anyhow::{Context, Result, bail};
use procfs::process::{MMapPath, Process};
use rustix::process::{Resource, Rlimit, setrlimit};

/// A stopped child. Only the thread that started it can release it. Dropping it kills it.
pub struct Held(Option<Child>);

/// `struct ptrace_syscall_info` (include/uapi/linux/ptrace.h), at the entry of a system call.
#[repr(C)]
#[derive(Default)]
struct SyscallInfo {
    op: u8,
    arch: u32,
    instruction_pointer: u64,
    stack_pointer: u64,
    number: u64,
    arguments: [u64; 6],
}

const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;

impl Held {
    /// Starts `command` traced, with `files` as its limit on open files. fnpmu's own may be higher.
    pub fn start(command: &mut Command, files: Rlimit) -> io::Result<Self> {
        // SAFETY: the closure makes only system calls.
        unsafe {
            command.pre_exec(move || {
                setrlimit(Resource::Nofile, files)?;
                check(libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize))
            });
        }
        Ok(Self(Some(command.spawn()?)))
    }

    pub fn pid(&self) -> u32 {
        self.0.as_ref().map_or(0, Child::id)
    }

    /// Lets the dynamic loader map the libraries.
    pub fn load_libraries(&mut self) -> Result<()> {
        while let signal = self.wait()?
            && signal != libc::SIGTRAP
        {
            self.request(libc::PTRACE_CONT, signal as usize)?;
        }
        let options = libc::PTRACE_O_TRACESYSGOOD as usize;
        self.request(libc::PTRACE_SETOPTIONS, options)?;
        let Some(loader) = self.loader()? else {
            return Ok(());
        };
        let mut signal = 0;
        loop {
            self.request(libc::PTRACE_SYSCALL, signal as usize)?;
            signal = self.wait()?;
            if signal == SYSCALL_STOP {
                signal = 0;
                let call = self.syscall()?;
                // Loaders make relocated data read-only after mapping every library, and before
                // running any constructor.
                let relocated = call.op == libc::PTRACE_SYSCALL_INFO_ENTRY
                    && call.number == libc::SYS_mprotect as u64
                    && call.arguments[2] == libc::PROT_READ as u64;
                if relocated || !loader.contains(&call.instruction_pointer) {
                    return Ok(());
                }
            }
        }
    }

    /// Lets the loader go on, one system call at a time, for as long as it is `unfinished`.
    pub fn load_further(&mut self, unfinished: impl Fn() -> bool) -> Result<()> {
        let Some(loader) = self.loader()? else {
            return Ok(());
        };
        let mut signal = 0;
        while unfinished() && loader.contains(&self.syscall()?.instruction_pointer) {
            self.request(libc::PTRACE_SYSCALL, signal as usize)?;
            signal = Some(self.wait()?)
                .filter(|it| *it != SYSCALL_STOP)
                .unwrap_or(0);
        }
        Ok(())
    }

    pub fn release(mut self) -> Result<Child> {
        self.request(libc::PTRACE_DETACH, 0)
            .context("cannot let the command go on")?;
        self.0.take().context("the command has ended")
    }

    /// Where the dynamic loader is mapped. A static program has none.
    fn loader(&self) -> Result<Option<std::ops::Range<u64>>> {
        let process = Process::new(self.pid() as i32)?;
        let base = process.auxv()?.get(&libc::AT_BASE).copied().unwrap_or(0);
        let maps = super::memory_map(self.pid())?;
        let first = maps.iter().find(|map| map.address.0 == base);
        let file = first.map(|map| &map.pathname);
        let file = file.filter(|file| matches!(file, MMapPath::Path(_)));
        let parts = maps.iter().filter(|map| Some(&map.pathname) == file);
        let end = parts.map(|map| map.address.1).max();
        Ok(end.map(|end| base..end))
    }

    /// Waits until the command stops, and returns the signal that stopped it.
    fn wait(&mut self) -> Result<i32> {
        let mut status = 0;
        // SAFETY: `status` is a valid place for the result.
        while unsafe { libc::waitpid(self.pid() as i32, &raw mut status, 0) } < 0 {
            let error = io::Error::last_os_error();
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error).context("cannot wait for the command");
            }
        }
        if !libc::WIFSTOPPED(status) {
            self.0 = None;
            bail!("the command ended before its libraries were loaded");
        }
        Ok(libc::WSTOPSIG(status))
    }

    fn request(&self, request: libc::c_uint, number: usize) -> io::Result<()> {
        // SAFETY: the requests made here take a number and no pointer.
        check(unsafe { libc::ptrace(request, self.pid(), 0usize, number) })
    }

    fn syscall(&self) -> io::Result<SyscallInfo> {
        let mut info = SyscallInfo::default();
        let (request, size) = (libc::PTRACE_GET_SYSCALL_INFO, size_of::<SyscallInfo>());
        // SAFETY: the kernel writes at most `size` bytes, and any bytes are a valid value.
        check(unsafe { libc::ptrace(request, self.pid(), size, &raw mut info) })?;
        Ok(info)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// Whether fnpmu traces `pid`, and so holds it after a fork or exec, before it runs any code.
pub fn is_followed(pid: u32) -> bool {
    let tracer = super::status(pid).map_or(0, |status| status.tracerpid);
    tracer != 0 && std::fs::exists(format!("/proc/self/task/{tracer}")).unwrap_or(false)
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}
