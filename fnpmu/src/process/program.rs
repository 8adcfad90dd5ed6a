//! What the program of a launched process means for following it with ptrace.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::identity::device_and_inode;
use crate::binary::{DebugSearch, Object, open_regular};

/// The shells, and the standard tools whose job is to start another program.
const WRAPPERS: &str = "ash bash busybox chroot chrt dash doas env fish flock ionice ksh nice \
    nohup nsenter numactl prlimit runuser setarch setpriv setsid sh stdbuf su sudo taskset time \
    timeout unshare xargs zsh";

const SYSTEM_DIRECTORIES: [&str; 4] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"];

/// A program that has one of these runs LeakSanitizer at its exit.
const SANITIZER_SYMBOLS: [&str; 3] = ["__asan_init", "__hwasan_init", "__lsan_init"];
const SANITIZER_LIBRARIES: [&str; 4] = ["libasan.", "libhwasan.", "liblsan.", "libclang_rt."];

/// The executable that a process runs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Program {
    path: PathBuf,
    file: (u64, u64),
}

/// How a program uses ptrace itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PtraceUse {
    None,
    /// It may call `ptrace`, as debuggers do.
    Possible,
    /// LeakSanitizer will attach to it, from a thread that no tracer gets to see.
    Sanitizer,
}

/// What is known of the programs that have been seen, so that each file is read once.
#[derive(Default)]
pub struct PtraceUses(HashMap<Program, PtraceUse>);

impl Program {
    /// Returns `None` if the process has ended, or fnpmu may not look at it.
    pub fn of(pid: u32) -> Option<Self> {
        let link = format!("/proc/{pid}/exe");
        Some(Self {
            path: fs::read_link(&link).ok()?,
            file: device_and_inode(&link)?,
        })
    }

    pub fn is_wrapper(&self) -> bool {
        let name = self.path.file_name().unwrap_or_default();
        WRAPPERS.split_whitespace().any(|wrapper| name == wrapper)
    }

    /// Whether it may be one of the tools that a script runs on the way, such as `mkdir`.
    pub fn is_system_tool(&self) -> bool {
        let directory = self.path.parent().and_then(Path::to_str);
        directory.is_some_and(|it| SYSTEM_DIRECTORIES.contains(&it))
    }
}

impl PtraceUses {
    /// Looks at `program`, and at the libraries that it has mapped in the process `pid`.
    pub fn of(&mut self, program: &Program, pid: u32) -> PtraceUse {
        if maps_sanitizer(pid) {
            return PtraceUse::Sanitizer;
        }
        let read = || read_use(pid, &program.path).unwrap_or(PtraceUse::Possible);
        *self.0.entry(program.clone()).or_insert_with(read)
    }
}

fn maps_sanitizer(pid: u32) -> bool {
    let mappings = super::Process::open(pid).map(|process| process.mappings());
    mappings.into_iter().flatten().flatten().any(|mapping| {
        let name = mapping.path.file_name().unwrap_or_default();
        let name = name.to_string_lossy();
        SANITIZER_LIBRARIES.iter().any(|it| name.starts_with(it))
    })
}

fn read_use(pid: u32, path: &Path) -> Option<PtraceUse> {
    let file = open_regular(None, Path::new(&format!("/proc/{pid}/exe"))).ok()?;
    let object = Object::open(file, path, &DebugSearch::default()).ok()?;
    let has = |name: &str| {
        object.imports().iter().any(|it| it == name) || !object.symbols_named(name).is_empty()
    };
    Some(if SANITIZER_SYMBOLS.into_iter().any(has) {
        PtraceUse::Sanitizer
    } else if has("ptrace") || has("syscall.ptrace") {
        PtraceUse::Possible
    } else {
        PtraceUse::None
    })
}
