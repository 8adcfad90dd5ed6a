//! Walks DWARF's units and entries (DIEs), and reads their attributes.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gimli::{AttributeValue, DwAt, DwLang, DwTag, UnitHeader, UnitOffset};

use super::dwarf::{Pass, Slice};
use super::lines::normalize;
use crate::binary::limits;
use crate::binary::unusable::Flaw;

pub type Entry<'a> = gimli::DebuggingInformationEntry<Slice<'a>>;
type LineHeader<'a> = gimli::LineProgramHeader<Slice<'a>>;

/// The most references or scopes that are followed from one entry, since they may form a loop.
pub const LONGEST_CHAIN: usize = 32;

/// The most zeros that a linker puts after a unit's last entry.
const MOST_PADDING: isize = 32;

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
        let mut parsed = file.unit(header)?;
        if let Some(skeleton) = self.skeleton {
            parsed.copy_relocated_attributes(skeleton);
            parsed.line_program.clone_from(&skeleton.line_program);
            parsed.comp_dir = skeleton.comp_dir;
        }
        Ok(Unit {
            pass: self,
            file,
            parsed,
            shared,
            scopes: OnceCell::new(),
        })
    }

    /// Visits the units that have code of their own.
    pub fn for_each_unit(
        &'a self,
        mut visit: impl FnMut(&Unit<'a>) -> Result<(), Flaw>,
    ) -> Result<(), Flaw> {
        self.for_units(|_| true, |_, unit| visit(unit))
    }

    /// Visits those of them whose number `is_wanted`.
    pub fn for_units(
        &'a self,
        is_wanted: impl Fn(u32) -> bool,
        mut visit: impl FnMut(u32, &Unit<'a>) -> Result<(), Flaw>,
    ) -> Result<(), Flaw> {
        for (header, number) in self.dwarf.units().zip(0..) {
            let header = header?;
            self.tick(1)?;
            if !is_wanted(number) {
                continue;
            }
            // `dwz` and `-fdebug-types-section` make units that only borrow another's line table.
            let unit = self.unit(header, false)?;
            let tag = unit.parsed.entries().next_dfs()?.map(|root| root.tag());
            if let Some(gimli::DW_TAG_compile_unit | gimli::DW_TAG_skeleton_unit) = tag {
                visit(number, &unit)?;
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
    /// Each function, namespace or class that lies in another, with that one. It is sorted.
    scopes: OnceCell<Vec<[EntryKey; 2]>>,
}

impl<'a> Unit<'a> {
    pub fn language(&self) -> Result<Option<DwLang>, Flaw> {
        let mut entries = self.parsed.entries();
        let root = entries.next_dfs()?;
        Ok(
            match root.and_then(|it| it.attr_value(gimli::DW_AT_language)) {
                Some(AttributeValue::Language(language)) => Some(language),
                _ => None,
            },
        )
    }

    /// Returns the function, namespace or class that holds another.
    pub fn scope_of(&self, key: EntryKey) -> Result<Option<EntryKey>, Flaw> {
        use gimli::{
            DW_TAG_class_type, DW_TAG_namespace, DW_TAG_structure_type, DW_TAG_subprogram,
        };
        if self.scopes.get().is_none() {
            let tags = [
                DW_TAG_subprogram,
                DW_TAG_namespace,
                DW_TAG_class_type,
                DW_TAG_structure_type,
            ];
            let mut scopes = Vec::new();
            self.for_each_entry(&tags, |entry, ancestors| {
                let key = self.key(entry.offset());
                scopes.extend(ancestors.last().map(|scope| [key, *scope]));
                Flaw::check_count("DWARF", scopes.len(), limits::ENTRIES)?;
                Ok(key)
            })?;
            self.scopes.get_or_init(|| scopes);
        }
        let scopes = self.scopes.get().map_or(&[][..], Vec::as_slice);
        let found = scopes.binary_search_by_key(&key, |[inner, _]| *inner);
        Ok(found.ok().map(|at| scopes[at][1]))
    }

    pub fn key(&self, offset: UnitOffset) -> EntryKey {
        EntryKey {
            shared: self.shared,
            offset: offset.0.saturating_add(self.parsed.header.offset().0),
        }
    }

    /// Visits the entries of functions and of inlined calls.
    pub fn for_each_function<C>(
        &self,
        visit: impl FnMut(&Entry<'a>, &[C]) -> Result<C, Flaw>,
    ) -> Result<(), Flaw> {
        let tags = [gimli::DW_TAG_subprogram, gimli::DW_TAG_inlined_subroutine];
        self.for_each_entry(&tags, visit)
    }

    /// Visits the entries that have one of `tags`, depth first. `visit` is given what it returned for
    /// each ancestor.
    fn for_each_entry<C>(
        &self,
        tags: &[DwTag],
        mut visit: impl FnMut(&Entry<'a>, &[C]) -> Result<C, Flaw>,
    ) -> Result<(), Flaw> {
        let (mut entries, mut entry) = (self.parsed.entries_raw(None)?, Entry::null());
        let (mut ancestors, mut depths) = (Vec::new(), Vec::new());
        while !entries.is_empty() {
            (entry.depth, entry.offset) = (entries.next_depth(), entries.next_offset());
            let abbreviation = entries.read_abbreviation()?;
            self.pass
                .tick(1 + abbreviation.map_or(0, |it| it.attributes().len()))?;
            match abbreviation {
                None if depths.last() == Some(&entries.next_depth()) => {
                    depths.pop();
                    ancestors.pop();
                }
                None if entries.next_depth() < -MOST_PADDING => {
                    return Err(Flaw::Dwarf("a unit ends in a run of zeros".into()));
                }
                None => {}
                Some(other) if !tags.contains(&other.tag()) => {
                    entries.skip_attributes(other.attributes())?;
                }
                Some(wanted) => {
                    (entry.tag, entry.has_children) = (wanted.tag(), wanted.has_children());
                    entries.read_attributes(wanted.attributes(), &mut entry.attrs)?;
                    let context = visit(&entry, &ancestors)?;
                    if entry.has_children {
                        depths.push(entry.depth);
                        ancestors.push(context);
                        Flaw::check_count("DWARF", ancestors.len(), limits::ENTRIES)?;
                    }
                }
            }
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
            self.pass.has_bad_text.set(true);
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

    /// Returns the base name of the file at `index` in the unit's line table.
    pub fn file_name(&self, index: u64) -> Result<Option<&'a [u8]>, Flaw> {
        let program = self.parsed.line_program.as_ref();
        let Some(file) = program.and_then(|it| it.header().file(index)) else {
            return Ok(None);
        };
        let path = self.text(file.path_name())?;
        Ok(path.and_then(|path| path.rsplit(|byte| *byte == b'/').next()))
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
