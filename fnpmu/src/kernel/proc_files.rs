//! Reads files of `/proc` with procfs, having removed what its parsers fail on.

use std::fmt::Display;
use std::fs;

use procfs::process::{MemoryMaps, Status};
use procfs::{FromBufRead, FromRead, ProcResult};

pub fn memory_map(thread: u32) -> ProcResult<MemoryMaps> {
    parse_memory_map(&fs::read(format!("/proc/{thread}/maps"))?)
}

/// procfs refuses a path that is not UTF-8, and panics on a short one that starts with `/SYSV`.
fn parse_memory_map(bytes: &[u8]) -> ProcResult<MemoryMaps> {
    let text = String::from_utf8_lossy(bytes).replace("/SYSV", "/sysv");
    MemoryMaps::from_buf_read(text.as_bytes())
}

/// The status of a thread or process, by its id or as `self`.
pub fn status(task: impl Display) -> Option<Status> {
    parse_status(&fs::read(format!("/proc/{task}/status")).ok()?)
}

/// Parses all but the groups. procfs refuses the whole file if the thread's name is not UTF-8,
/// or if a group's ID exceeds `i32::MAX`.
fn parse_status(bytes: &[u8]) -> Option<Status> {
    let text = String::from_utf8_lossy(bytes);
    let lines = text.lines().filter(|line| !line.starts_with("Groups:"));
    let lines: Vec<_> = lines.chain(["Groups:"]).collect();
    Status::from_read(lines.join("\n").as_bytes()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_whose_name_is_not_utf8_has_a_status() {
        let named = std::thread::spawn(|| {
            rustix::thread::set_name(c"a:\xff\n").unwrap();
            status(rustix::thread::gettid().as_raw_nonzero())
                .unwrap()
                .tgid as u32
        });
        assert_eq!(named.join().unwrap(), std::process::id());
    }

    #[test]
    fn a_process_in_a_group_with_a_large_id_has_a_status() {
        let own = fs::read_to_string("/proc/self/status").unwrap();
        let edited = own.replace("\nGroups:", "\nGroups:\t4294967294 ");
        assert_ne!(edited, own);
        let status = parse_status(edited.as_bytes()).unwrap();
        assert_eq!(status.tgid as u32, std::process::id());
    }

    #[test]
    fn a_file_may_be_named_like_shared_memory() {
        let maps = parse_memory_map(b"55d0-55e0 r--p 00000000 fe:00 77 /SYSV1\n").unwrap();
        assert_eq!(maps.0[0].inode, 77);
    }
}
