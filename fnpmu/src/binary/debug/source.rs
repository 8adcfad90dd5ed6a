//! Finds a source file's code: where its statements begin, and the copies of its functions.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, PoisonError};

use super::declared::Declarations;
use super::dwarf::{self, Pass};
use super::entries::Unit;
use super::instances::{self, Instance};
use super::lines::normalize;
use crate::binary::unusable::{Flaw, Unusable};
use crate::binary::{Object, limits};

/// The most searches whose results are kept for one object.
const MAX_KEPT: usize = 64;

#[derive(Default)]
pub struct SourceFile {
    pub path: PathBuf,
    /// Sorted by address. Rows of one address keep the order of the line table.
    pub rows: Vec<SourceRow>,
    /// An instance comes before those that were inlined into it.
    pub instances: Vec<Instance>,
}

/// A row of a line table.
#[derive(Clone, Debug)]
pub struct SourceRow {
    /// The row's addresses. Empty if the next row starts at the same address.
    pub code: Range<u64>,
    pub line: u32,
    pub column: u32,
    /// DWARF's `is_stmt`: a statement begins here. Other rows only give instructions a line.
    pub is_statement: bool,
    /// Another statement begins at the same address, after this one.
    pub is_overtaken: bool,
}

#[derive(Default)]
pub struct SourceSearch {
    /// The files that the path can mean.
    pub files: Vec<Arc<SourceFile>>,
    /// The base names of all source files if `files` is empty, for suggestions.
    pub names: Vec<String>,
}

pub type Searches = HashMap<PathBuf, Result<Arc<SourceSearch>, Unusable>>;

impl Object {
    pub fn has_line_tables(&self) -> bool {
        self.debug.dwarf_file(&self.image).has_dwarf()
    }

    /// Returns the source files whose paths end in `path`. A new path loads the DWARF anew.
    pub fn source_files(&self, path: &Path) -> Result<Arc<SourceSearch>, Unusable> {
        let kept = self.debug.sources.lock();
        let mut kept = kept.unwrap_or_else(PoisonError::into_inner);
        if kept.len() >= MAX_KEPT && !kept.contains_key(path) {
            kept.clear();
        }
        let read = || dwarf::read(self, |pass| search(pass, path)).map(Arc::new);
        kept.entry(path.to_owned()).or_insert_with(read).clone()
    }
}

fn search<'a>(pass: &'a Pass<'a>, typed: &Path) -> Result<SourceSearch, Flaw> {
    let typed = normalize(typed);
    let parts = typed.components();
    let typed: PathBuf = parts.skip_while(|it| *it == Component::ParentDir).collect();
    let base_name = typed.file_name().unwrap_or_default().as_bytes();
    let mut files = BTreeMap::<PathBuf, SourceFile>::new();
    let mut names = BTreeSet::new();
    let mut declarations = Declarations::new(pass)?;
    let mut size = 0;
    pass.for_each_unit(|unit| {
        let Some(header) = unit.parsed.line_program.as_ref().map(|it| it.header()) else {
            return Ok(());
        };
        let mut own = HashMap::new();
        // File indexes count from 1 before DWARF 5, and from 0 since.
        for index in 0..=header.file_names().len() as u64 {
            let Some(file) = header.file(index) else {
                continue;
            };
            unit.pass.tick(1)?;
            let name = unit.text(file.path_name())?.unwrap_or_default();
            let name = name.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            if names.len() < limits::SOURCE_NAMES {
                names.insert(name);
            }
            if name == base_name {
                let path = unit.file_path(header, index)?;
                // A recorded path may be relative to the build directory, and so shorter.
                if path.ends_with(&typed) || path.is_relative() && typed.ends_with(&path) {
                    charge(&mut size, path.as_os_str().len())?;
                    own.insert(index, path);
                }
            }
        }
        if own.is_empty() {
            return Ok(());
        }
        for (index, row) in rows(unit, &own)? {
            charge(&mut size, size_of::<SourceRow>())?;
            match files.get_mut(&own[&index]) {
                Some(file) => file.rows.push(row),
                None => files.entry(own[&index].clone()).or_default().rows.push(row),
            }
        }
        unit.with_entries(&mut declarations, |unit, declarations| {
            instances::read(unit, declarations, &mut files, &mut size)
        })
    })?;
    names.retain(|_| files.is_empty());
    let files = files.into_iter().map(|(path, mut file)| {
        file.rows.sort_by_key(|row| row.code.start);
        Arc::new(SourceFile { path, ..file })
    });
    let shown = |name: &[u8]| String::from_utf8_lossy(&name[..name.len().min(255)]).into();
    Ok(SourceSearch {
        files: files.collect(),
        names: names.into_iter().map(shown).collect(),
    })
}

/// Adds `bytes` to the memory that a search has used, and fails past the limit.
pub fn charge(size: &mut u64, bytes: usize) -> Result<(), Flaw> {
    *size += bytes as u64;
    Flaw::check_size(
        "description of the selected code",
        *size,
        limits::SOURCE_BYTES,
    )
}

/// Returns the unit's rows for the file indexes in `own`, each with its index.
fn rows(unit: &Unit<'_>, own: &HashMap<u64, PathBuf>) -> Result<Vec<(u64, SourceRow)>, Flaw> {
    let mut found: Vec<(u64, SourceRow)> = Vec::new();
    let Some(program) = unit.parsed.line_program.clone() else {
        return Ok(found);
    };
    let mut rows = program.rows();
    let mut is_live = None;
    // `found[here..]` are the rows of the latest address, and `found[last..]` those that no later
    // statement shares an address with. `is_open` says that the last row still lacks its end.
    let (mut here, mut last, mut is_open) = (0, 0, false);
    while let Some((_, row)) = rows.next_row()? {
        unit.pass.tick(1)?;
        let address = row.address();
        if let Some((_, previous)) = found.last_mut().filter(|_| is_open) {
            previous.code.end = address.max(previous.code.start);
        }
        let first = found.get(here);
        if first.is_some_and(|(_, first)| first.code.start != address) {
            (here, last) = (found.len(), found.len());
        }
        is_open = false;
        if row.end_sequence() {
            // Rows that start where their sequence ends cover nothing.
            found.truncate(here);
            (last, is_live) = (here, None);
            continue;
        }
        if !*is_live.get_or_insert_with(|| unit.pass.is_live(address)) {
            continue;
        }
        if row.is_stmt() {
            for (_, earlier) in &mut found[last..] {
                earlier.is_overtaken = true;
            }
            last = found.len();
        }
        let line = row.line().and_then(|line| line.get().try_into().ok());
        if let Some(line) = line.filter(|_| own.contains_key(&row.file_index())) {
            let column = match row.column() {
                gimli::ColumnType::Column(column) => column.get() as u32,
                gimli::ColumnType::LeftEdge => 0,
            };
            let kept = SourceRow {
                code: address..address,
                line,
                column,
                is_statement: row.is_stmt(),
                is_overtaken: false,
            };
            found.push((row.file_index(), kept));
            is_open = true;
            charge(&mut 0, found.len() * size_of::<SourceRow>())?;
        }
    }
    Ok(found)
}
