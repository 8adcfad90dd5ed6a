//! One running process, as `/proc` shows it.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use procfs::{FromRead, ProcessCGroups};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::address_space::{AddressSpace, Mapping, without_deleted_suffix};
use crate::binary::{RuntimeAddress, open_regular};
use crate::kernel::status;

/// A process, held by a pidfd. The descriptor becomes readable once all its threads have ended.
pub struct Process {
    pub pid: u32,
    pidfd: OwnedFd,
}

impl Mapping {
    /// Returns whether `file` may be the mapped file. The name suffices, since a mapping and its
    /// file can differ in inode on a stacked file system (`ovl_mmap` in fs/overlayfs/file.c).
    fn may_be(&self, file: &File) -> bool {
        let has_name = || {
            let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
            let name = |path: &Path| {
                without_deleted_suffix(path.file_name().unwrap_or_default().as_bytes())
            };
            path.is_ok_and(|path| name(&path) == name(&self.path))
        };
        file.metadata().is_ok_and(|it| it.ino() == self.inode) || has_name()
    }
}

impl Process {
    pub fn open(pid: u32) -> Result<Self> {
        let id = i32::try_from(pid).ok().and_then(Pid::from_raw);
        let opened = id.map_or(Err(rustix::io::Errno::SRCH), |id| {
            pidfd_open(id, PidfdFlags::empty())
        });
        match (opened, status(pid).map(|status| status.tgid as u32)) {
            (Ok(pidfd), _) => Ok(Self { pid, pidfd }),
            (Err(_), Some(group)) if group != pid => {
                bail!("{pid} is a thread of process {group}: use -p {group}, with --per-thread")
            }
            (Err(_), None) => bail!("there is no process {pid}: find its PID with `pgrep -a NAME`"),
            (Err(error), _) => Err(error).with_context(|| format!("cannot open process {pid}")),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.ends_within(Duration::ZERO)
    }

    pub fn ends_within(&self, time: Duration) -> bool {
        let mut fds = [PollFd::new(&self.pidfd, PollFlags::IN)];
        poll(&mut fds, Timespec::try_from(time).ok().as_ref()) == Ok(1)
    }

    /// Returns a thread through which to inspect the process: the main one, unless it has ended.
    pub fn live_thread(&self) -> Option<u32> {
        // `/proc` denies access to a task that is reaped while it is looked up
        // (`proc_fd_access_allowed` in fs/proc/base.c).
        live_thread(self.pid).filter(|_| !self.has_ended())
    }

    pub fn threads(&self) -> impl Iterator<Item = u32> + use<> {
        ids_in(&format!("/proc/{}/task", self.pid))
    }

    pub fn parent(&self) -> Option<u32> {
        Some(status(self.pid)?.ppid as u32)
    }

    /// Returns the code mapped from files, the executable's first, or none if the process ended.
    pub fn mappings(&self) -> io::Result<Vec<Mapping>> {
        Ok(self.address_space()?.code())
    }

    /// Returns what the process has mapped, which is nothing if it has ended.
    pub fn address_space(&self) -> io::Result<AddressSpace> {
        let Some(thread) = self.live_thread() else {
            return Ok(AddressSpace::default());
        };
        let maps = fs::read(format!("/proc/{thread}/maps"))?;
        // Not even root may look at a file on another user's FUSE mount.
        let executable = match fs::metadata(format!("/proc/{thread}/exe")) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
            metadata => Some(metadata?.ino()),
        };
        Ok(AddressSpace::parse(&maps, executable))
    }

    pub fn arguments(&self) -> Vec<OsString> {
        self.strings("cmdline")
    }

    /// The environment that the process was started with, as entries of the form `NAME=value`.
    pub fn environment(&self) -> Vec<OsString> {
        self.strings("environ")
    }

    fn strings(&self, file: &str) -> Vec<OsString> {
        let thread = self.live_thread().unwrap_or(self.pid);
        let bytes = fs::read(format!("/proc/{thread}/{file}")).unwrap_or_default();
        let strings = bytes.split(|byte| *byte == 0).filter(|it| !it.is_empty());
        strings.map(|it| OsStr::from_bytes(it).into()).collect()
    }

    /// Returns the name of the program that traces this process, unless that is fnpmu.
    pub fn tracer(&self) -> Option<String> {
        let tracer = status(status(self.pid).filter(|it| it.tracerpid != 0)?.tracerpid)?;
        (tracer.tgid as u32 != std::process::id()).then_some(tracer.name)
    }

    pub fn root(&self) -> io::Result<OwnedFd> {
        let path = format!("/proc/{}/root", self.live_thread().unwrap_or(self.pid));
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(rustix::fs::open(path, flags, Mode::empty())?)
    }

    /// Opens the very file that is mapped.
    pub fn open_mapped(&self, mapping: &Mapping) -> io::Result<File> {
        let thread = self.live_thread().unwrap_or(self.pid);
        let Range { start, end } = mapping.range;
        let link = format!("/proc/{thread}/map_files/{:x}-{:x}", start.0, end.0);
        // `map_files` needs CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE (`proc_map_files_get_link` in
        // fs/proc/base.c). Without either, the file is opened by name.
        let linked = open_regular(None, Path::new(&link)).and_then(|file| {
            // Another library may have been loaded in its place.
            let same = mapping.may_be(&file).then_some(file);
            same.ok_or(io::ErrorKind::NotFound.into())
        });
        linked.or_else(|error| {
            let by_name = open_regular(Some(self.root()?.as_fd()), &mapping.path);
            let executable = open_regular(None, Path::new(&format!("/proc/{thread}/exe")));
            let is_mapped = |file: &File| file.metadata().is_ok_and(|it| it.ino() == mapping.inode);
            let mut candidates = by_name.into_iter().chain(executable);
            candidates.find(is_mapped).ok_or(error)
        })
    }

    pub fn read_word(&self, address: RuntimeAddress) -> Option<u64> {
        let mut word = [0; 8];
        let memory = File::open(format!("/proc/{}/mem", self.live_thread()?)).ok()?;
        memory.read_exact_at(&mut word, address.0).ok()?;
        Some(u64::from_ne_bytes(word))
    }

    /// Returns whether any thread has a seccomp filter, since each thread has its own.
    pub fn has_seccomp_filter(&self) -> bool {
        let mut modes = self.threads().filter_map(|tid| status(tid)?.seccomp);
        modes.any(|mode| mode != 0)
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

/// Returns a live thread of `pid`, or `None` for a kernel thread and a process that has ended.
pub(super) fn live_thread(pid: u32) -> Option<u32> {
    // A thread that fnpmu may not look at is still a live one.
    let lives = |tid: &u32| {
        !fs::read_link(format!("/proc/{tid}/exe"))
            .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    };
    Some(pid)
        .filter(lives)
        .or_else(|| ids_in(&format!("/proc/{pid}/task")).find(lives))
}

/// Yields the PIDs or TIDs that a directory of `/proc` lists.
pub(super) fn ids_in(directory: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub(super) fn cgroups(tid: u32) -> Option<ProcessCGroups> {
    let bytes = fs::read(format!("/proc/{tid}/cgroup")).ok()?;
    ProcessCGroups::from_read(String::from_utf8_lossy(&bytes).as_bytes()).ok()
}
