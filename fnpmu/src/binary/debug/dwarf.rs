//! Loads DWARF for one pass over it. Only the results of the pass stay in memory.

use std::cell::Cell;
use std::time::Instant;

use gimli::{Dwarf, DwarfSections, EndianSlice, LittleEndian, SectionId};

use crate::binary::elf::{Elf, compressed};
use crate::binary::unusable::{Flaw, Unusable};
use crate::binary::{LinkAddress, Object, limits};

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// One pass over an object's DWARF, which fails if it takes too long.
pub struct Pass<'a> {
    pub dwarf: Dwarf<Slice<'a>>,
    image: &'a Elf,
    deadline: Instant,
    work: Cell<usize>,
}

/// Runs `pass` over the object's DWARF, which is empty if it has none.
pub fn read<T>(
    object: &Object,
    pass: impl for<'a> FnOnce(&'a Pass<'a>) -> Result<T, Flaw>,
) -> Result<T, Unusable> {
    let unusable = |flaw: Flaw| flaw.of(object.path());
    let mut bytes_left = limits::TABLE_BYTES;
    let mut load = |elf| load(elf, &mut bytes_left).map_err(unusable);
    let own = load(object.debug.dwarf_file(&object.image))?;
    let shared = object.debug.shared.as_ref().map(load).transpose()?;
    let state = Pass {
        dwarf: own.borrow_with_sup(shared.as_ref(), |bytes| Slice::new(bytes, LittleEndian)),
        image: &object.image,
        deadline: Instant::now() + limits::DWARF_TIME,
        work: Cell::new(0),
    };
    pass(&state).map_err(unusable)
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
            (_, Some(old)) if needed => {
                let packed = elf.data(WHAT, old, limits::TABLE_BYTES)?;
                compressed::zdebug(WHAT, &packed, *bytes_left)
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
        *bytes_left -= bytes.len() as u64;
        Ok::<_, Flaw>(bytes)
    })?;
    elf.contents.check_unchanged()?;
    Ok(sections)
}

impl Pass<'_> {
    /// Counts small steps of work, and reads the clock only after many of them.
    pub fn tick(&self, steps: usize) -> Result<(), Flaw> {
        self.work.update(|work| work + steps);
        match self.work.get() < 1 << 14 {
            true => Ok(()),
            false => self.check_deadline(),
        }
    }

    pub fn check_deadline(&self) -> Result<(), Flaw> {
        self.work.set(0);
        if Instant::now() < self.deadline {
            return Ok(());
        }
        let seconds = limits::DWARF_TIME.as_secs();
        Err(Flaw::Dwarf(format!("reading it takes over {seconds} s")))
    }

    /// Returns whether the linker kept the code at `address`. Code that it discarded keeps its
    /// entries and rows, counted from address 0.
    pub fn is_live(&self, address: u64) -> bool {
        address != 0 && self.image.is_code(LinkAddress(address))
    }
}
