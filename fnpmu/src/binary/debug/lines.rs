//! From an address to a file and line.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::dwarf::{self, Deadline, Dwarf, Slice, Unit};
use crate::binary::elf::Elf;
use crate::binary::unusable::Flaw;
use crate::binary::{LinkAddress, Object, limits};

/// The line tables of all units, as one.
#[derive(Default)]
pub struct Lines {
    /// Sorted by address. Each holds until the next.
    rows: Vec<Row>,
    files: Vec<PathBuf>,
    path_bytes: u64,
}

#[derive(Clone, Copy)]
struct Row {
    address: u64,
    /// Several lines can begin at one address. At an entry, the first is the function's own rather
    /// than that of something inlined there.
    first: Position,
    /// The one that the instructions belong to.
    last: Position,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Position {
    file: u32,
    /// 0 where the code ends or has no line.
    line: u32,
}

impl Object {
    /// `file:line`. The first call reads all line tables, and later ones reuse them.
    pub fn source_location(&self, address: LinkAddress) -> Option<String> {
        self.location(address, |row| row.first)
    }

    /// Likewise for the instruction there, and not for what begins with it.
    pub fn instruction_location(&self, address: LinkAddress) -> Option<String> {
        self.location(address, |row| row.last)
    }

    fn location(&self, address: LinkAddress, pick: fn(&Row) -> Position) -> Option<String> {
        if let Some(location) = self.go().and_then(|go| go.location_of_entry(address)) {
            return Some(location);
        }
        let lines = self.debug.lines.get_or_init(|| {
            dwarf::read(self, |dwarf, deadline| {
                Lines::read(&self.image, dwarf, deadline)
            })
            .map_err(|flaw| tracing::warn!("no source lines: {}", flaw.of(self.path())))
            .ok()
        });
        let Lines { rows, files, .. } = lines.as_ref()?;
        let row = pick(rows[..rows.partition_point(|row| row.address <= address.0)].last()?);
        let file = files.get(row.file as usize).filter(|_| row.line != 0)?;
        Some(format!("{}:{}", file.display(), row.line))
    }
}

impl Lines {
    fn read(image: &Elf, dwarf: &Dwarf<'_>, deadline: &mut Deadline) -> Result<Lines, Flaw> {
        let mut lines = Lines::default();
        for_each_unit(dwarf, deadline, |unit, deadline| {
            lines.add_unit(image, dwarf, unit, deadline)
        })?;
        lines
            .rows
            .sort_by_key(|row| (row.address, row.first.line == 0));
        lines.rows.dedup_by(|next, kept| {
            if next.address == kept.address && next.last.line != 0 {
                kept.last = next.last;
            }
            next.address == kept.address
        });
        lines.rows.dedup_by_key(|row| (row.first, row.last));
        lines.rows.shrink_to_fit();
        Ok(lines)
    }

    fn add_unit<'a>(
        &mut self,
        image: &Elf,
        dwarf: &Dwarf<'a>,
        unit: &Unit<'a>,
        deadline: &mut Deadline,
    ) -> Result<(), Flaw> {
        let Some(program) = unit.line_program.clone() else {
            return Ok(());
        };
        let mut known_files = HashMap::new();
        let mut rows = program.rows();
        // Code that the linker discarded keeps its rows, counted from address 0.
        let mut sequence_is_live = None;
        while let Some((header, row)) = rows.next_row()? {
            deadline.tick(1)?;
            let address = row.address();
            let live = *sequence_is_live
                .get_or_insert_with(|| address != 0 && image.is_code(LinkAddress(address)));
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
                    let path = file_path(dwarf, unit, header, row.file_index(), deadline)?;
                    let file = self.add_file(path)?;
                    known_files.insert(row.file_index(), file);
                    file
                }
            };
            let line = row.line().filter(|_| !row.end_sequence());
            let line = line
                .and_then(|line| line.get().try_into().ok())
                .unwrap_or(0);
            let position = Position { file, line };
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

/// Visits the units that have code of their own.
pub fn for_each_unit<'a>(
    dwarf: &Dwarf<'a>,
    deadline: &mut Deadline,
    mut visit: impl FnMut(&Unit<'a>, &mut Deadline) -> Result<(), Flaw>,
) -> Result<(), Flaw> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        deadline.check()?;
        // `dwz` and `-fdebug-types-section` make units that only borrow another's table.
        let unit = dwarf.unit(header)?;
        let tag = unit.entries().next_dfs()?.map(|root| root.tag());
        if matches!(
            tag,
            Some(gimli::DW_TAG_compile_unit | gimli::DW_TAG_skeleton_unit)
        ) {
            visit(&unit, deadline)?;
        }
    }
    Ok(())
}

pub fn file_path<'a>(
    dwarf: &Dwarf<'a>,
    unit: &Unit<'a>,
    header: &gimli::LineProgramHeader<Slice<'a>>,
    index: u64,
    deadline: &mut Deadline,
) -> Result<PathBuf, Flaw> {
    let Some(file) = header.file(index) else {
        return Ok("?".into());
    };
    // Directory 0 is the unit's own, and the others are relative to it.
    let own_dir = unit.comp_dir.map(gimli::AttributeValue::String);
    let dir = file
        .directory(header)
        .filter(|_| file.directory_index() != 0);
    let mut path = PathBuf::new();
    for part in [own_dir, dir, Some(file.path_name())].into_iter().flatten() {
        path.extend(dwarf::text(dwarf, unit, part, deadline)?.map(OsStr::from_bytes));
    }
    Ok(normalize(&path))
}

/// Units reach one header by different ways, such as `src/../include/a.h`.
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
