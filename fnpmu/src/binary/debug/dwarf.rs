//! Loads DWARF for one pass. Only what the pass found stays in memory.

use std::time::Instant;

use gimli::{DwarfSections, EndianSlice, LittleEndian, SectionId};

use crate::binary::elf::{Elf, compressed};
use crate::binary::unusable::Flaw;
use crate::binary::{Object, limits};

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;
pub type Dwarf<'a> = gimli::Dwarf<Slice<'a>>;
pub type Unit<'a> = gimli::Unit<Slice<'a>>;

/// Runs `pass` over the object's DWARF, which is empty if it has none.
pub fn read<T>(
    object: &Object,
    pass: impl FnOnce(&Dwarf<'_>, &mut Deadline) -> Result<T, Flaw>,
) -> Result<T, Flaw> {
    let mut room = limits::TABLE_BYTES;
    let own = load(object.debug.dwarf_file(&object.image), &mut room)?;
    let shared = object.debug.shared.as_ref();
    let shared = shared.map(|elf| load(elf, &mut room)).transpose()?;
    let dwarf = own.borrow_with_sup(shared.as_ref(), |bytes| Slice::new(bytes, LittleEndian));
    let mut deadline = Deadline {
        deadline: Instant::now() + limits::DWARF_TIME,
        work: 0,
    };
    pass(&dwarf, &mut deadline)
}

fn load(elf: &Elf, room: &mut u64) -> Result<DwarfSections<Vec<u8>>, Flaw> {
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
            (Some(section), _) if needed => elf.data(WHAT, section, *room),
            (_, Some(old)) if needed => {
                compressed::zdebug(WHAT, &elf.data(WHAT, old, limits::TABLE_BYTES)?, *room)
            }
            _ => Ok(Vec::new()),
        };
        let bytes = bytes.map_err(|flaw| match flaw {
            Flaw::TooLarge { what, .. } => Flaw::TooLarge {
                what,
                limit: limits::show(limits::TABLE_BYTES),
            },
            other => other,
        })?;
        *room -= bytes.len() as u64;
        Ok::<_, Flaw>(bytes)
    })?;
    elf.contents.check_unchanged()?;
    Ok(sections)
}

/// Ends a pass that takes too long.
pub struct Deadline {
    deadline: Instant,
    work: usize,
}

impl Deadline {
    /// Notes some small steps of work, and looks at the time after many.
    pub fn tick(&mut self, steps: usize) -> Result<(), Flaw> {
        self.work += steps;
        if self.work < 1 << 14 {
            Ok(())
        } else {
            self.check()
        }
    }

    pub fn check(&mut self) -> Result<(), Flaw> {
        self.work = 0;
        if Instant::now() < self.deadline {
            return Ok(());
        }
        let seconds = limits::DWARF_TIME.as_secs();
        Err(Flaw::Dwarf(format!("reading it takes over {seconds} s")))
    }
}

/// A string attribute, unless it is unreadable or too long for a name.
pub fn text<'a>(
    dwarf: &Dwarf<'a>,
    unit: &Unit<'a>,
    value: gimli::AttributeValue<Slice<'a>>,
    deadline: &mut Deadline,
) -> Result<Option<&'a [u8]>, Flaw> {
    let text = dwarf.attr_string(unit, value).ok().map(|text| text.slice());
    match text {
        Some(text) => deadline.tick(text.len() / 16)?,
        // The search for its end may have covered a whole section.
        None => deadline.check()?,
    }
    Ok(text.filter(|text| text.len() <= limits::NAME_BYTES))
}
