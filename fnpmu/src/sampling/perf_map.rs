//! The names that a JIT compiler gives its code in `/tmp/perf-PID.map`.
//!
//! Each line is `START SIZE NAME`, with the numbers in hexadecimal
//! (tools/perf/Documentation/jit-interface.txt).

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use crate::binary::{RuntimeAddress, open_regular};
use crate::kernel::status;
use crate::process::Process;

const MAX_BYTES: u64 = 256 << 20;

/// Where one process's map is, as that process sees it.
pub struct MapSource {
    path: PathBuf,
    owner: u32,
    is_in_container: bool,
    file: Option<File>,
}

impl MapSource {
    pub fn of(process: &Process) -> Option<Self> {
        let status = status(process.pid)?;
        let own_pid = status.nspid.and_then(|pids| pids.last().copied());
        let own_pid = own_pid.map_or(process.pid, i32::cast_unsigned);
        let mut source = Self {
            path: format!("/tmp/perf-{own_pid}.map").into(),
            owner: status.euid,
            is_in_container: own_pid != process.pid,
            file: None,
        };
        source.file = source.open(Some(process));
        Some(source)
    }

    /// Anyone can write in `/tmp`, so only a file of the process's user or of root is believed.
    fn open(&self, process: Option<&Process>) -> Option<File> {
        let root = process.and_then(|it| it.root().ok());
        (root.is_some() || !self.is_in_container).then_some(())?;
        let file = open_regular(root.as_ref().map(AsFd::as_fd), &self.path).ok()?;
        [0, self.owner]
            .contains(&file.metadata().ok()?.uid())
            .then_some(file)
    }

    /// Reads the map as it is now. `process` is `None` once that has ended.
    pub fn read(&self, process: Option<&Process>) -> Result<Option<PerfMap>, String> {
        let newest = self.open(process);
        let Some(file) = newest.as_ref().or(self.file.as_ref()) else {
            return Ok(None);
        };
        let (mut bytes, mut reader) = (Vec::new(), file.take(MAX_BYTES));
        let path = self.path.display();
        reader
            .read_to_end(&mut bytes)
            .map_err(|error| format!("cannot read {path}: {error}"))?;
        match reader.limit() {
            0 => Err(format!("{path} has over {} MiB", MAX_BYTES >> 20)),
            _ => Ok(Some(PerfMap::parse(&String::from_utf8_lossy(&bytes)))),
        }
    }
}

/// The end and the name of each piece of code, by its start.
pub struct PerfMap(BTreeMap<u64, (u64, Arc<str>)>);

impl PerfMap {
    /// A later line replaces those that it overlaps, since a compiler uses its memory again.
    fn parse(text: &str) -> Self {
        let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
        let entries = text.lines().filter_map(|line| {
            let (start, rest) = line.split_once(' ')?;
            let (size, name) = rest.split_once(' ')?;
            Some((hex(start)?, hex(start)?.checked_add(hex(size)?)?, name))
        });
        let mut map = BTreeMap::<u64, (u64, Arc<str>)>::new();
        for (start, end, name) in entries.filter(|(start, end, _)| start < end) {
            while let Some((old, _)) = map.range(..end).next_back().filter(|(_, it)| it.0 > start) {
                map.remove(&{ *old });
            }
            map.insert(start, (end, without_tier(name).into()));
        }
        Self(map)
    }

    pub fn name_at(&self, address: RuntimeAddress) -> Option<&Arc<str>> {
        let (_, (end, name)) = self.0.range(..=address.0).next_back()?;
        (address.0 < *end).then_some(name)
    }
}

/// V8 compiles a function several times, and marks each copy with its tier.
fn without_tier(name: &str) -> &str {
    match name.split_once(':') {
        Some(("JS" | "LazyCompile" | "Function" | "Script" | "Eval", rest)) => rest
            .trim_start_matches(['~', '^', '+', '*', '\''])
            .trim_start(),
        _ => name.trim(),
    }
}

/// Whether the code of this name is the runtime's, and not compiled from the program.
pub fn is_runtime_code(name: &str) -> bool {
    let kinds = [
        "Builtin:",
        "BytecodeHandler:",
        "Handler:",
        "Stub:",
        "RegExp:",
        "StubRoutines",
    ];
    kinds.iter().any(|kind| name.starts_with(kind))
        || name == "Interpreter"
        || name.contains("node:internal")
        || name.ends_with("stub")
        || name.ends_with("adapters")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_line_names_an_address_whatever_the_tier() {
        let map = PerfMap::parse(
            "1000 100 JS:~old a.js:1:2\r\n0x0000000000002000 0x10 int A.f(int)\nnonsense\n\
             ffffffffffffffff 10 past the end\n1080 100 JS:*new a.js:5:1\n2010",
        );
        let names = [0x1000, 0x1080, 0x200f, 0x2010].map(|it| map.name_at(RuntimeAddress(it)));
        assert_eq!(
            names.map(|it| it.map(|it| &**it)),
            [None, Some("new a.js:5:1"), Some("int A.f(int)"), None]
        );
    }
}
