//! Loads DWARF for one pass over it. Only the results of the pass stay in memory.

use std::cell::{Cell, OnceCell};
use std::path::PathBuf;
use std::time::Instant;

use gimli::{Dwarf, DwarfPackage, DwarfSections, EndianSlice, LittleEndian, SectionId};

use super::split;
use crate::binary::elf::{Elf, compressed};
use crate::binary::unusable::{Flaw, Unusable};
use crate::binary::{LinkAddress, Object, limits};

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// One pass over an object's DWARF, or over one split unit of it. It fails if it takes too long.
pub struct Pass<'a> {
    pub dwarf: Dwarf<Slice<'a>>,
    pub object: &'a Object,
    pub package: Option<&'a DwarfPackage<Slice<'a>>>,
    /// For a split unit, its skeleton.
    pub skeleton: Option<&'a gimli::Unit<Slice<'a>>>,
    /// The first file of split DWARF that was not found.
    missing: OnceCell<PathBuf>,
    /// Whether a name could not be read.
    pub has_bad_text: Cell<bool>,
    deadline: Instant,
    work: Cell<usize>,
}

/// Runs `pass` over the object's DWARF, which is empty if it has none.
pub fn read<T>(
    object: &Object,
    pass: impl for<'a> FnOnce(&'a Pass<'a>) -> Result<T, Flaw>,
) -> Result<T, Unusable> {
    let run = || {
        let mut sections = Sections::new();
        let mut load = |elf| DwarfSections::load(|id| sections.load(elf, id, id.name()));
        let own = load(object.debug.dwarf_file(&object.image))?;
        let shared = object.debug.shared.as_ref().map(load).transpose()?;
        let package = match object.has_line_tables() {
            true => split::load_package(object)?,
            false => None,
        };
        let empty = Slice::new(&[], LittleEndian);
        let package = (package.as_ref())
            .map(|it| it.borrow(|bytes| Slice::new(bytes, LittleEndian), empty))
            .transpose()?;
        pass(&Pass {
            dwarf: own.borrow_with_sup(shared.as_ref(), |bytes| Slice::new(bytes, LittleEndian)),
            object,
            package: package.as_ref(),
            skeleton: None,
            missing: OnceCell::new(),
            has_bad_text: Cell::new(false),
            deadline: Instant::now() + limits::DWARF_TIME,
            work: Cell::new(0),
        })
    };
    run().map_err(|flaw| flaw.of(object.path()))
}

/// Loads the sections that fnpmu uses, up to a limit on their sum.
pub struct Sections {
    bytes_left: u64,
}

impl Sections {
    pub fn new() -> Self {
        let bytes_left = limits::TABLE_BYTES;
        Self { bytes_left }
    }

    pub fn load_split(&mut self, elf: &Elf, id: SectionId) -> Result<Vec<u8>, Flaw> {
        (id.dwo_name()).map_or(Ok(Vec::new()), |name| self.load(elf, id, name))
    }

    fn load(&mut self, elf: &Elf, id: SectionId, name: &str) -> Result<Vec<u8>, Flaw> {
        use SectionId::*;
        const WHAT: &str = "DWARF";
        let needed = matches!(
            id,
            DebugAbbrev
                | DebugAddr
                | DebugCuIndex
                | DebugInfo
                | DebugLine
                | DebugLineStr
                | DebugRanges
                | DebugRngLists
                | DebugStr
                | DebugStrOffsets
        );
        // A package's index points into these too.
        let is_indexed = name.ends_with(".dwo");
        let old_name = name.replace(".debug", ".zdebug");
        let bytes = match (elf.section(name), elf.section(&old_name)) {
            (Some(section), _) if needed || is_indexed => elf.data(WHAT, section, self.bytes_left),
            (_, Some(old)) if needed => {
                let packed = elf.data(WHAT, old, limits::TABLE_BYTES)?;
                compressed::zdebug(WHAT, &packed, self.bytes_left)
            }
            _ => return Ok(Vec::new()),
        };
        let bytes = bytes.map_err(|flaw| match flaw {
            Flaw::TooLarge { what, .. } => Flaw::TooLarge {
                what,
                limit: limits::show(limits::TABLE_BYTES),
            },
            other => other,
        })?;
        self.bytes_left -= bytes.len() as u64;
        elf.contents.check_unchanged()?;
        Ok(bytes)
    }
}

impl Pass<'_> {
    pub fn of_split<'b>(
        &'b self,
        dwarf: Dwarf<Slice<'b>>,
        skeleton: &'b gimli::Unit<Slice<'b>>,
    ) -> Pass<'b> {
        Pass {
            dwarf,
            object: self.object,
            package: None,
            skeleton: Some(skeleton),
            missing: OnceCell::new(),
            has_bad_text: Cell::new(false),
            deadline: self.deadline,
            work: Cell::new(0),
        }
    }

    pub fn note_missing(&self, path: PathBuf) {
        self.missing.get_or_init(|| path);
    }

    pub fn missing(&self) -> Option<PathBuf> {
        self.missing.get().cloned()
    }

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
        address != 0 && self.object.image.is_code(LinkAddress(address))
    }
}
