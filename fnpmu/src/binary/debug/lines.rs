//! Finds the source file and line of an address.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use super::dwarf::{self, Pass};
use super::entries::Unit;
use crate::binary::unusable::Flaw;
use crate::binary::{LinkAddress, Object, limits};

/// The line tables of all units, merged.
#[derive(Default)]
pub struct Lines {
    /// Sorted by address. A row applies up to the next row's address.
    rows: Vec<Row>,
    files: Vec<PathBuf>,
    path_bytes: u64,
}

#[derive(Clone, Copy)]
struct Row {
    address: u64,
    /// The first of the lines that begin at this address. At a function's entry it is the
    /// function's own, rather than that of a call inlined there.
    first: FileLine,
    /// The last of those lines, to which the instructions belong.
    last: FileLine,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct FileLine {
    file: u32,
    /// 0 where the code ends or has no line.
    line: u32,
}

impl Object {
    /// Returns the `file:line` of a function that starts at `address`. The first call reads all
    /// line tables, and later calls reuse them.
    pub fn source_location(&self, address: LinkAddress) -> Option<String> {
        self.location(address, |row| row.first)
    }

    /// Returns the `file:line` that the instruction at `address` belongs to.
    pub fn instruction_location(&self, address: LinkAddress) -> Option<String> {
        self.location(address, |row| row.last)
    }

    fn location(&self, address: LinkAddress, pick: fn(&Row) -> FileLine) -> Option<String> {
        if let Some(location) = self.go().and_then(|go| go.location_of_entry(address)) {
            return Some(location);
        }
        let lines = self.debug.lines.get_or_init(|| {
            let read = dwarf::read(self, Lines::read);
            let warn = |error| tracing::warn!("no source lines: {error}");
            read.map_err(warn).ok()
        });
        let Lines { rows, files, .. } = lines.as_ref()?;
        let row = pick(rows[..rows.partition_point(|row| row.address <= address.0)].last()?);
        let file = files.get(row.file as usize).filter(|_| row.line != 0)?;
        Some(format!("{}:{}", file.display(), row.line))
    }
}

impl Lines {
    fn read<'a>(pass: &'a Pass<'a>) -> Result<Lines, Flaw> {
        let mut lines = Lines::default();
        pass.for_each_unit(|unit| lines.add_unit(unit))?;
        let rows = &mut lines.rows;
        rows.sort_by_key(|row| (row.address, row.first.line == 0));
        rows.dedup_by(|next, kept| {
            if next.address == kept.address && next.last.line != 0 {
                kept.last = next.last;
            }
            next.address == kept.address
        });
        rows.dedup_by_key(|row| (row.first, row.last));
        rows.shrink_to_fit();
        Ok(lines)
    }

    fn add_unit(&mut self, unit: &Unit<'_>) -> Result<(), Flaw> {
        let Some(program) = unit.parsed.line_program.clone() else {
            return Ok(());
        };
        let mut known_files = HashMap::new();
        let mut rows = program.rows();
        let mut sequence_is_live = None;
        while let Some((header, row)) = rows.next_row()? {
            unit.pass.tick(1)?;
            let address = row.address();
            let live = *sequence_is_live.get_or_insert_with(|| unit.pass.is_live(address));
            if row.end_sequence() {
                sequence_is_live = None;
                // A row that starts where its sequence ends covers nothing.
                while live && self.rows.pop_if(|last| last.address == address).is_some() {}
            }
            if !live {
                continue;
            }
            let file = match known_files.get(&row.file_index()) {
                Some(&file) => file,
                None => {
                    let file = self.add_file(unit.file_path(header, row.file_index())?)?;
                    known_files.insert(row.file_index(), file);
                    file
                }
            };
            let line = row.line().filter(|_| !row.end_sequence());
            let line = line.map_or(0, |line| line.get().try_into().unwrap_or(0));
            let position = FileLine { file, line };
            self.rows.push(Row {
                address,
                first: position,
                last: position,
            });
            Flaw::check_count("line table", self.rows.len(), limits::LINE_ROWS)?;
        }
        Ok(())
    }

    fn add_file(&mut self, path: PathBuf) -> Result<u32, Flaw> {
        self.path_bytes += (size_of::<PathBuf>() + path.as_os_str().len()) as u64;
        Flaw::check_size("list of source files", self.path_bytes, limits::TABLE_BYTES)?;
        self.files.push(path);
        Ok(self.files.len() as u32 - 1)
    }
}

/// Removes `.` and `..`, since units reach one header by different paths, such as `src/../a.h`.
pub fn normalize(path: &Path) -> PathBuf {
    let mut parts = Vec::new();
    for part in path.components() {
        match (part, parts.last()) {
            (Component::CurDir, _) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.into_iter().collect()
}
