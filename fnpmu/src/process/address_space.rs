//! What a process has mapped, as `/proc/PID/maps` lists it.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::binary::{FileOffset, RuntimeAddress};

/// A part of a file that is mapped.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub range: Range<RuntimeAddress>,
    pub offset: FileOffset,
    pub inode: u64,
    pub is_executable: bool,
    /// The path as the process sees it. The file may have been deleted or replaced since.
    pub path: PathBuf,
}

/// One line of the list. Anonymous memory has inode 0.
struct Area {
    mapping: Mapping,
    is_writable: bool,
    is_private: bool,
}

#[derive(Default)]
pub struct AddressSpace {
    /// The areas by address.
    areas: Vec<Area>,
    /// The inode of the program.
    executable: Option<u64>,
}

/// What a process runs at an address where it has loaded a file's code. The kernel puts probes
/// only into private mappings of the file that are not writable, and reports no error for the rest
/// (`valid_vma` in kernel/events/uprobes.c).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeAt {
    /// The file's code, or nothing yet.
    File,
    WritableFile,
    /// Other memory, such as a copy in huge pages.
    Copy,
}

impl AddressSpace {
    pub(super) fn parse(maps: &[u8], executable: Option<u64>) -> Self {
        let lines = maps.split(|byte| *byte == b'\n');
        let areas = lines.filter_map(parse_area).collect();
        Self { areas, executable }
    }

    /// Returns the mappings of files with code, the program's first. A file whose code has all been
    /// replaced by a copy is listed by the mapping of its headers.
    pub fn code(&self) -> Vec<Mapping> {
        let is_file = |area: &Area| area.mapping.inode != 0 && area.is_private;
        let code = self
            .areas
            .iter()
            .filter(|it| is_file(it) && it.mapping.is_executable);
        let mut found: Vec<_> = code.map(|area| area.mapping.clone()).collect();
        for [before, between, after] in self.areas.array_windows() {
            let Mapping { inode, offset, .. } = before.mapping;
            if (is_file(before) && offset.0 == 0 && after.mapping.inode == inode)
                && (between.mapping.is_executable && between.mapping.inode != inode)
                && !found.iter().any(|mapping| mapping.inode == inode)
            {
                found.push(before.mapping.clone());
            }
        }
        found.sort_by_key(|mapping| Some(mapping.inode) != self.executable);
        found
    }

    fn area_at(&self, address: RuntimeAddress) -> Option<&Area> {
        let next = (self.areas).partition_point(|area| area.mapping.range.end <= address);
        let area = self.areas.get(next)?;
        area.mapping.range.contains(&address).then_some(area)
    }

    /// Tells what is at `address`, where code of the file `inode` has been loaded.
    pub fn code_at(&self, address: RuntimeAddress, inode: u64) -> CodeAt {
        match self
            .area_at(address)
            .filter(|area| area.mapping.is_executable)
        {
            Some(area) if area.mapping.inode != inode || !area.is_private => CodeAt::Copy,
            Some(area) if area.is_writable => CodeAt::WritableFile,
            _ => CodeAt::File,
        }
    }

    /// Whether all code in `range` is that of the file `inode`, and can take probes.
    pub fn is_plain(&self, range: &Range<RuntimeAddress>, inode: u64) -> bool {
        let areas = self.areas.iter().map(|area| &area.mapping.range);
        let mut within = areas.filter(|area| area.start < range.end && range.start < area.end);
        within.all(|area| self.code_at(area.start, inode) == CodeAt::File)
    }

    /// Whether the byte at `offset` of the file `inode` is mapped at `address`, as writable data.
    pub fn has_data(&self, address: RuntimeAddress, inode: u64, offset: FileOffset) -> bool {
        self.area_at(address).is_some_and(|area| {
            let mapping = &area.mapping;
            let found = mapping.offset.0 + (address.0 - mapping.range.start.0);
            area.is_writable && area.is_private && (mapping.inode, found) == (inode, offset.0)
        })
    }
}

/// Removes the suffix by which `/proc` marks the path of a deleted file.
pub(super) fn without_deleted_suffix(path: &[u8]) -> PathBuf {
    OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into()
}

/// Parses one line. procfs cannot keep a path that is not UTF-8.
fn parse_area(line: &[u8]) -> Option<Area> {
    let mut fields = line.splitn(6, |byte| *byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let (range, access, offset, _device, inode) = (text()?, text()?, text()?, text()?, text()?);
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = range.split_once('-')?;
    let path = fields.next().unwrap_or_default();
    Some(Area {
        mapping: Mapping {
            range: RuntimeAddress(hex(start)?)..RuntimeAddress(hex(end)?),
            offset: FileOffset(hex(offset)?),
            inode: inode.parse().ok()?,
            is_executable: access.contains('x'),
            path: without_deleted_suffix(path.trim_ascii_start()),
        },
        is_writable: access.contains('w'),
        is_private: access.ends_with('p'),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_bytes_and_loses_the_deleted_mark() {
        let maps = b"55c0-55d0 r--p 00000000 fe:00 78 /srv/data
55d0-55e0 r-xp 00002000 fe:00 77          /srv/my app\xff (deleted)
55e0-55f0 r-xp 00000000 00:00 0  [vdso]
55f0-5600 r-xs 00000000 00:01 9  /memfd:jit";
        let [mapping] = &AddressSpace::parse(maps, None).code()[..] else {
            panic!("not one mapping of code");
        };
        assert_eq!(mapping.path.as_os_str().as_bytes(), b"/srv/my app\xff");
        assert_eq!((mapping.inode, mapping.offset), (77, FileOffset(0x2000)));
    }

    #[test]
    fn code_that_is_copied_or_writable_is_told_from_the_files_own() {
        let maps = b"1000-2000 r--p 00000000 fe:00 7 /app
2000-3000 r-xp 00001000 fe:00 7 /app
3000-4000 rwxp 00002000 fe:00 7 /app
4000-5000 r-xp 00000000 00:00 0
5000-6000 rw-p 00004000 fe:00 7 /app";
        let space = AddressSpace::parse(maps, Some(7));
        let at = |address| space.code_at(RuntimeAddress(address), 7);
        assert_eq!(
            [0x2fff, 0x3000, 0x4000, 0x9000].map(at),
            [
                CodeAt::File,
                CodeAt::WritableFile,
                CodeAt::Copy,
                CodeAt::File
            ]
        );
        let is_plain = |end| space.is_plain(&(RuntimeAddress(0x1000)..RuntimeAddress(end)), 7);
        assert_eq!([0x3000, 0x3001].map(is_plain), [true, false]);
        let has_data = |offset| space.has_data(RuntimeAddress(0x5010), 7, FileOffset(offset));
        assert_eq!([0x4010, 0x3010].map(has_data), [true, false]);
    }

    #[test]
    fn a_file_whose_code_has_all_been_copied_is_still_listed() {
        let maps = b"1000-2000 r--p 00000000 fe:00 7 /app
2000-3000 r-xp 00000000 00:00 0
3000-4000 r--p 00002000 fe:00 7 /app
4000-5000 rwxp 00000000 00:00 0";
        let code = AddressSpace::parse(maps, Some(7)).code();
        assert_eq!(Vec::from_iter(code.iter().map(|it| it.inode)), [7]);
    }
}
