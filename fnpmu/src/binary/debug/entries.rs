//! Walks DWARF's units and entries (DIEs), and reads their attributes.

use std::ops::Range;

use gimli::AttributeValue;

use super::dwarf::{Deadline, Dwarf, Slice, Unit};
use crate::binary::elf::Elf;
use crate::binary::unusable::Flaw;
use crate::binary::{LinkAddress, limits};

pub type Entry<'a> = gimli::DebuggingInformationEntry<Slice<'a>>;

/// The most references or scopes that are followed from one entry, since they may form a loop.
pub const LONGEST_CHAIN: usize = 32;

/// Identifies an entry by its offset in `.debug_info`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryKey {
    /// The entry is in the file that `dwz` shares between objects.
    pub(super) shared: bool,
    pub(super) offset: usize,
}

impl EntryKey {
    pub(super) fn within(unit: Unit<'_, '_>, shared: bool, offset: gimli::UnitOffset) -> EntryKey {
        let offset = offset.0.saturating_add(unit.header.offset().0);
        EntryKey { shared, offset }
    }
}

/// Visits the units that have code of their own.
pub fn for_each_unit<'a>(
    dwarf: &Dwarf<'a>,
    deadline: &mut Deadline,
    mut visit: impl FnMut(Unit<'a, '_>, &mut Deadline) -> Result<(), Flaw>,
) -> Result<(), Flaw> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        deadline.check()?;
        // `dwz` and `-fdebug-types-section` make units that only borrow another's line table.
        let unit = dwarf.unit(header)?;
        let tag = unit.entries().next_dfs()?.map(|root| root.tag());
        if let Some(gimli::DW_TAG_compile_unit | gimli::DW_TAG_skeleton_unit) = tag {
            visit(unit.unit_ref(dwarf), deadline)?;
        }
    }
    Ok(())
}

/// Visits a unit's entries depth first. `visit` is given what it returned for each ancestor.
pub fn for_each_entry<'a, C>(
    unit: Unit<'a, '_>,
    deadline: &mut Deadline,
    mut visit: impl FnMut(&Entry<'a>, &[C], &mut Deadline) -> Result<C, Flaw>,
) -> Result<(), Flaw> {
    let (mut entries, mut entry) = (unit.entries_raw(None)?, Entry::null());
    let mut ancestors = Vec::new();
    while !entries.is_empty() {
        deadline.tick(1 + entry.attrs().len())?;
        if !entries.read_entry(&mut entry)? {
            ancestors.pop();
            continue;
        }
        let context = visit(&entry, &ancestors, deadline)?;
        ancestors.extend(entry.has_children().then_some(context));
        Flaw::check_count("DWARF", ancestors.len(), limits::ENTRIES)?;
    }
    Ok(())
}

/// Returns the entry that the attribute `name` refers to. `shared` says which file `unit` is in.
pub fn reference(
    unit: Unit<'_, '_>,
    shared: bool,
    entry: &Entry<'_>,
    name: gimli::DwAt,
) -> Option<EntryKey> {
    let (shared, offset) = match entry.attr_value(name)? {
        AttributeValue::UnitRef(offset) => return Some(EntryKey::within(unit, shared, offset)),
        AttributeValue::DebugInfoRef(at) => (shared, at.0),
        AttributeValue::DebugInfoRefSup(at) => (true, at.0),
        _ => return None,
    };
    Some(EntryKey { shared, offset })
}

pub fn u32_attribute(entry: &Entry<'_>, name: gimli::DwAt) -> Option<u32> {
    entry.attr_value(name)?.udata_value()?.try_into().ok()
}

/// Returns an entry's address ranges, sorted, without those that the linker discarded.
pub fn code_of<'a>(
    image: &Elf,
    unit: Unit<'a, '_>,
    entry: &Entry<'a>,
    deadline: &mut Deadline,
) -> Result<Vec<Range<u64>>, Flaw> {
    let mut code = Vec::new();
    let Ok(mut ranges) = unit.die_ranges(entry) else {
        return Ok(code);
    };
    while let Ok(Some(range)) = ranges.next() {
        deadline.tick(1)?;
        if (1..range.end).contains(&range.begin) && image.is_code(LinkAddress(range.begin)) {
            code.push(range.begin..range.end);
            super::source::charge(&mut 0, size_of_val(&code[..]))?;
        }
    }
    code.sort_unstable_by_key(|code| code.start);
    Ok(code)
}
