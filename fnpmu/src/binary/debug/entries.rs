//! Walks DWARF's units and entries (DIEs), and reads their attributes.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gimli::{AttributeValue, DwAt, UnitHeader, UnitOffset};

use super::dwarf::{Pass, Slice};
use super::lines::normalize;
use crate::binary::limits;
use crate::binary::unusable::Flaw;

pub type Entry<'a> = gimli::DebuggingInformationEntry<Slice<'a>>;
type LineHeader<'a> = gimli::LineProgramHeader<Slice<'a>>;

/// The most references or scopes that are followed from one entry, since they may form a loop.
pub const LONGEST_CHAIN: usize = 32;

/// Identifies an entry by its offset in `.debug_info`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryKey {
    /// The entry is in the file that `dwz` shares between objects.
    pub(super) shared: bool,
    pub(super) offset: usize,
}

impl<'a> Pass<'a> {
    /// Yields each unit's header with the key of its first byte, in the order of those keys.
    pub fn headers(&self) -> impl Iterator<Item = Result<(EntryKey, UnitHeader<Slice<'a>>), Flaw>> {
        let own = self.dwarf.units().map(|header| (false, header));
        let shared = self.dwarf.sup().map(gimli::Dwarf::units).into_iter();
        let all = own.chain(shared.flatten().map(|header| (true, header)));
        all.map(|(shared, header)| {
            let offset = header?.offset().0;
            Ok((EntryKey { shared, offset }, header?))
        })
    }

    pub fn unit(&'a self, header: UnitHeader<Slice<'a>>, shared: bool) -> Result<Unit<'a>, Flaw> {
        self.check_deadline()?;
        let file = self.dwarf.sup().filter(|_| shared).unwrap_or(&self.dwarf);
        Ok(Unit {
            pass: self,
            file,
            parsed: file.unit(header)?,
            shared,
        })
    }

    /// Visits the units that have code of their own.
    pub fn for_each_unit(
        &'a self,
        mut visit: impl FnMut(&Unit<'a>) -> Result<(), Flaw>,
    ) -> Result<(), Flaw> {
        for header in self.dwarf.units() {
            // `dwz` and `-fdebug-types-section` make units that only borrow another's line table.
            let unit = self.unit(header?, false)?;
            let tag = unit.parsed.entries().next_dfs()?.map(|root| root.tag());
            if let Some(gimli::DW_TAG_compile_unit | gimli::DW_TAG_skeleton_unit) = tag {
                visit(&unit)?;
            }
        }
        Ok(())
    }
}

/// A unit, whose reading counts against the deadline of its pass.
pub struct Unit<'a> {
    pub pass: &'a Pass<'a>,
    pub file: &'a gimli::Dwarf<Slice<'a>>,
    pub parsed: gimli::Unit<Slice<'a>>,
    shared: bool,
}

impl<'a> Unit<'a> {
    pub fn key(&self, offset: UnitOffset) -> EntryKey {
        EntryKey {
            shared: self.shared,
            offset: offset.0.saturating_add(self.parsed.header.offset().0),
        }
    }

    /// Visits the entries depth first. `visit` is given what it returned for each ancestor.
    pub fn for_each_entry<C>(
        &self,
        mut visit: impl FnMut(&Entry<'a>, &[C]) -> Result<C, Flaw>,
    ) -> Result<(), Flaw> {
        let (mut entries, mut entry) = (self.parsed.entries_raw(None)?, Entry::null());
        let mut ancestors = Vec::new();
        while !entries.is_empty() {
            self.pass.tick(1 + entry.attrs().len())?;
            if !entries.read_entry(&mut entry)? {
                ancestors.pop();
                continue;
            }
            let context = visit(&entry, &ancestors)?;
            ancestors.extend(entry.has_children().then_some(context));
            Flaw::check_count("DWARF", ancestors.len(), limits::ENTRIES)?;
        }
        Ok(())
    }

    /// Returns the entry that the attribute `name` refers to.
    pub fn reference(&self, entry: &Entry<'_>, name: DwAt) -> Option<EntryKey> {
        let (shared, offset) = match entry.attr_value(name)? {
            AttributeValue::UnitRef(offset) => return Some(self.key(offset)),
            AttributeValue::DebugInfoRef(at) => (self.shared, at.0),
            AttributeValue::DebugInfoRefSup(at) => (true, at.0),
            _ => return None,
        };
        Some(EntryKey { shared, offset })
    }

    /// Returns an entry's address ranges, sorted, without those that the linker discarded.
    pub fn code_of(&self, entry: &Entry<'a>) -> Result<Vec<Range<u64>>, Flaw> {
        let mut code = Vec::new();
        let ranges = self.file.die_ranges(&self.parsed, entry).into_iter();
        for range in ranges.flatten().map_while(Result::ok) {
            self.pass.tick(1)?;
            if range.begin < range.end && self.pass.is_live(range.begin) {
                code.push(range.begin..range.end);
                super::source::charge(&mut 0, size_of_val(&code[..]))?;
            }
        }
        code.sort_unstable_by_key(|code| code.start);
        Ok(code)
    }

    pub fn address(&self, value: AttributeValue<Slice<'a>>) -> Option<u64> {
        self.file.attr_address(&self.parsed, value).ok()?
    }

    /// Returns the value of a string attribute, unless it is unreadable or too long for a name.
    pub fn text(&self, value: AttributeValue<Slice<'a>>) -> Result<Option<&'a [u8]>, Flaw> {
        let Ok(text) = self.file.attr_string(&self.parsed, value) else {
            // The search for the string's end may have covered a whole section.
            return self.pass.check_deadline().map(|()| None);
        };
        self.pass.tick(text.len() / 16)?;
        Ok((text.len() <= limits::NAME_BYTES).then(|| text.slice()))
    }

    /// Returns the path of the source file that the attribute `name` refers to.
    pub fn source_file(&self, entry: &Entry<'a>, name: DwAt) -> Result<Option<PathBuf>, Flaw> {
        match (&self.parsed.line_program, entry.attr_value(name)) {
            (Some(program), Some(AttributeValue::FileIndex(index))) => {
                self.file_path(program.header(), index).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Returns the path of the file at `index` in a line table.
    pub fn file_path(&self, header: &LineHeader<'a>, index: u64) -> Result<PathBuf, Flaw> {
        let Some(file) = header.file(index) else {
            return Ok("?".into());
        };
        // Directory 0 is the unit's own, and the others are relative to it.
        let own_dir = self.parsed.comp_dir.map(AttributeValue::String);
        let has_dir = file.directory_index() != 0;
        let dir = file.directory(header).filter(|_| has_dir);
        let mut path = PathBuf::new();
        for part in [own_dir, dir, Some(file.path_name())].into_iter().flatten() {
            path.extend(self.text(part)?.map(OsStr::from_bytes));
        }
        Ok(normalize(&path))
    }
}

pub fn u32_attribute(entry: &Entry<'_>, name: DwAt) -> Option<u32> {
    entry.attr_value(name)?.udata_value()?.try_into().ok()
}
