//! Loads DWARF for one pass over it. Only the results of the pass stay in memory.

use std::time::Instant;

use gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId};

use crate::binary::elf::{Elf, compressed};
use crate::binary::unusable::Flaw;
use crate::binary::{Object, limits};

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;
pub type Dwarf<'a> = gimli::Dwarf<Slice<'a>>;
pub type Unit<'a, 'u> = gimli::UnitRef<'u, Slice<'a>>;

/// Runs `pass` over the object's DWARF, which is empty if it has none.
pub fn read<T>(
    object: &Object,
    pass: impl FnOnce(&Dwarf<'_>, &mut Deadline) -> Result<T, Flaw>,
) -> Result<T, Flaw> {
    let mut bytes_left = limits::TABLE_BYTES;
    let own = load(object.debug.dwarf_file(&object.image), &mut bytes_left)?;
    let shared = object.debug.shared.as_ref();
    let shared = shared.map(|elf| load(elf, &mut bytes_left)).transpose()?;
    let dwarf = own.borrow_with_sup(shared.as_ref(), |bytes| Slice::new(bytes, LittleEndian));
    let mut deadline = Deadline {
        at: Instant::now() + limits::DWARF_TIME,
        work: 0,
    };
    pass(&dwarf, &mut deadline)
}

fn load(elf: &Elf, bytes_left: &mut u64) -> Result<DwarfSections<Vec<u8>>, Flaw> {
    use SectionId::*;
    const WHAT: &str = "DWARF";
    let sections = DwarfSections::load(|id| {
        let needed = matches!(
            id,
            DebugAbbrev
                | DebugAddr
                | DebugInfo
                | DebugLine
                | DebugLineStr
                | DebugRanges
                | DebugRngLists
                | DebugStr
                | DebugStrOffsets
        );
        let old_name = id.name().replace(".debug", ".zdebug");
        let bytes = match (elf.section(id.name()), elf.section(&old_name)) {
            (Some(section), _) if needed => elf.data(WHAT, section, *bytes_left),
            (_, Some(old)) if needed => compressed::zdebug(
                WHAT,
                &elf.data(WHAT, old, limits::TABLE_BYTES)?,
                *bytes_left,
            ),
            _ => Ok(Vec::new()),
        };
        let bytes = bytes.map_err(|flaw| match flaw {
            Flaw::TooLarge { what, .. } => Flaw::TooLarge {
                what,
                limit: limits::show(limits::TABLE_BYTES),
            },
            other => other,
        })?;
        *bytes_left -= bytes.len() as u64;
        Ok::<_, Flaw>(bytes)
    })?;
    elf.contents.check_unchanged()?;
    Ok(sections)
}

/// Ends a pass that takes too long.
pub struct Deadline {
    at: Instant,
    work: usize,
}

impl Deadline {
    /// Counts small steps of work, and reads the clock only after many of them.
    pub fn tick(&mut self, steps: usize) -> Result<(), Flaw> {
        self.work += steps;
        match self.work < 1 << 14 {
            true => Ok(()),
            false => self.check(),
        }
    }

    pub fn check(&mut self) -> Result<(), Flaw> {
        self.work = 0;
        if Instant::now() < self.at {
            return Ok(());
        }
        let seconds = limits::DWARF_TIME.as_secs();
        Err(Flaw::Dwarf(format!("reading it takes over {seconds} s")))
    }
}

/// Returns the value of a string attribute, unless it is unreadable or too long for a name.
pub fn text<'a>(
    unit: Unit<'a, '_>,
    value: gimli::AttributeValue<Slice<'a>>,
    deadline: &mut Deadline,
) -> Result<Option<&'a [u8]>, Flaw> {
    let text = unit.attr_string(value).ok().map(|text| text.slice());
    match text {
        Some(text) => deadline.tick(text.len() / 16)?,
        // The search for the string's end may have covered a whole section.
        None => deadline.check()?,
    }
    Ok(text.filter(|text| text.len() <= limits::NAME_BYTES))
}
