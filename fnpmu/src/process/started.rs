//! The name by which a program was started, which differs from its file's when that was a link.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::Process;
use super::identity::is_same_file;
use crate::binary::{Object, open_regular};

/// The names by which programs were started, under a key for each program.
#[derive(Default)]
pub struct StartedNames(HashMap<String, Option<String>>);

impl StartedNames {
    /// Notes one start. A program that is started by several names has none of them.
    pub fn note(&mut self, program: &str, name: &str) {
        let known = self.0.entry(program.to_owned());
        let known = known.or_insert_with(|| Some(name.to_owned()));
        known.take_if(|known| known != name);
    }

    pub fn knows(&self, program: &str) -> bool {
        self.0.contains_key(program)
    }

    /// Returns the program's name, unless that is the end of its key anyway.
    pub fn other_name(&self, program: &str) -> Option<String> {
        let name = self.0.get(program)?.clone();
        name.filter(|name| !Path::new(program).ends_with(name))
    }
}

/// Returns the name in a path that the user has given for `program`. That of a link in `/proc` or
/// `/dev`, such as `exe`, names nothing.
pub fn typed_name<'a>(path: &'a Path, program: &Object) -> Option<&'a str> {
    let is_named =
        program.is_executable() && !path.starts_with("/proc") && !path.starts_with("/dev");
    path.file_name()?.to_str().filter(|_| is_named)
}

impl Process {
    /// Returns the name by which this process was started, if that leads to `file`, which it maps
    /// from `path`. The name of a script does not lead to its interpreter.
    pub fn started_as(&self, file: &File, path: &Path) -> Option<String> {
        let thread = self.live_thread()?;
        let given = exec_path(thread).or_else(|| {
            let line = fs::read(format!("/proc/{}/comm", self.pid)).ok()?;
            Some(OsStr::from_bytes(line.strip_suffix(b"\n")?).into())
        })?;
        let name = given.file_name()?.to_str()?;
        // A server may have left the folder in which it was started, so its own is tried too.
        let from_folder = || {
            Some(
                fs::read_link(format!("/proc/{thread}/cwd"))
                    .ok()?
                    .join(&given),
            )
        };
        let is_its_name = path.ends_with(name)
            || self.finds_at(&path.with_file_name(name), file)
            || from_folder().is_some_and(|it| self.finds_at(&it, file));
        is_its_name.then(|| name.to_owned())
    }

    /// Whether `path` leads to `file` in this process's root.
    pub(super) fn finds_at(&self, path: &Path, file: &File) -> bool {
        let found = self
            .root()
            .and_then(|root| open_regular(Some(root.as_fd()), path));
        found.is_ok_and(|found| is_same_file(&found, file))
    }
}

/// Reads the path that was given to `execve`. The kernel copies it to the top of the stack, where
/// it outlasts a change of the process's title (`create_elf_tables` in fs/binfmt_elf.c).
fn exec_path(thread: u32) -> Option<PathBuf> {
    let vector = fs::read(format!("/proc/{thread}/auxv")).ok()?;
    let words = Vec::from_iter(
        vector
            .as_chunks()
            .0
            .iter()
            .map(|it| u64::from_ne_bytes(*it)),
    );
    let [_, address] = words
        .as_chunks()
        .0
        .iter()
        .find(|[key, _]| *key == libc::AT_EXECFN)?;
    let mut bytes = [0; libc::PATH_MAX as usize];
    let memory = File::open(format!("/proc/{thread}/mem")).ok()?;
    let length = memory.read_at(&mut bytes, *address).ok()?;
    let path = CStr::from_bytes_until_nul(&bytes[..length]).ok()?;
    Some(OsStr::from_bytes(path.to_bytes()).into())
}
