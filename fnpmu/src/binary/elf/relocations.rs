//! The pointers that the loader fills in.

use object::elf::{self, Rela64};
use object::read::elf::{Rela as _, SectionHeader as _};
use object::{LittleEndian as LE, ReadRef, U64};

use super::symtab::{RawTable, name_budget};
use super::{Arch, Elf};
use crate::binary::unusable::Flaw;
use crate::binary::{LinkAddress, limits};

/// A pointer-sized slot that is written at load time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relocation {
    pub address: LinkAddress,
    pub target: RelocationTarget,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RelocationTarget {
    /// The address of this symbol, in whichever object defines it first.
    Symbol(String),
    /// An address in the same object.
    Relative(LinkAddress),
    /// What the IFUNC resolver at this address returns.
    Irelative(LinkAddress),
}

const WHAT: &str = "relocation table";

/// Reads the relocations that store a plain address, sorted by the address of their slot.
pub fn read(image: &Elf) -> Result<Vec<Relocation>, Flaw> {
    let symbols = RawTable::read(image, elf::SHT_DYNSYM)?;
    let mut all = Vec::new();
    let mut bytes_left = limits::ENTRIES * size_of::<Rela64<LE>>() as u64;
    let mut names_left = name_budget(image.contents.size().min(limits::TABLE_BYTES / 8) as usize);
    let sections = image.sections.iter().filter(|section| {
        matches!(section.sh_type(LE), elf::SHT_RELA | elf::SHT_RELR)
            && section.sh_flags(LE) & u64::from(elf::SHF_ALLOC) != 0
    });
    for section in sections {
        image.contents.parse(WHAT, bytes_left, |reader| {
            if let Some(slots) = section.relr(LE, reader)? {
                return add_relr(&mut all, image, slots);
            }
            for entry in section.rela(LE, reader)?.map_or(&[][..], |(all, _)| all) {
                let Some(target) = target(image.arch, entry, &symbols) else {
                    continue;
                };
                if let RelocationTarget::Symbol(name) = &target {
                    let left = names_left.checked_sub(name.len());
                    names_left =
                        left.ok_or(Flaw::Malformed("its relocations repeat long names"))?;
                }
                let address = LinkAddress(entry.r_offset(LE));
                all.push(Relocation { address, target });
            }
            Ok(())
        })?;
        bytes_left -= section.sh_size(LE);
    }
    image.contents.check_unchanged()?;
    all.sort_by_key(|relocation| relocation.address);
    Ok(all)
}

fn target(arch: Arch, entry: &Rela64<LE>, symbols: &RawTable) -> Option<RelocationTarget> {
    use Arch::{Aarch64, X86_64};
    let addend = LinkAddress(entry.r_addend(LE) as u64);
    match (arch, entry.r_type(LE, false)) {
        (X86_64, elf::R_X86_64_RELATIVE) | (Aarch64, elf::R_AARCH64_RELATIVE) => {
            Some(RelocationTarget::Relative(addend))
        }
        (X86_64, elf::R_X86_64_IRELATIVE) | (Aarch64, elf::R_AARCH64_IRELATIVE) => {
            Some(RelocationTarget::Irelative(addend))
        }
        (X86_64, elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT | elf::R_X86_64_64)
        | (Aarch64, elf::R_AARCH64_JUMP_SLOT | elf::R_AARCH64_GLOB_DAT | elf::R_AARCH64_ABS64)
            if addend.0 == 0 =>
        {
            let symbol = symbols.entries().get(entry.r_sym(LE, false) as usize)?;
            let name = String::from_utf8_lossy(symbols.name(symbol)?);
            Some(RelocationTarget::Symbol(name.into_owned()))
        }
        _ => None,
    }
}

/// Adds the slots of an `SHT_RELR` section. Each slot holds its own target in the file.
fn add_relr(
    all: &mut Vec<Relocation>,
    image: &Elf,
    slots: impl Iterator<Item = u64>,
) -> Result<(), Flaw> {
    // Slots lie close together, so one read serves many.
    let (mut start, mut buffer) = (0, Vec::new());
    for address in slots.map(LinkAddress) {
        let slot = |start, buffer: &[u8]| {
            let value = buffer.read_at::<U64<LE>>(address.0.wrapping_sub(start));
            value.ok().map(|value| LinkAddress(value.get(LE)))
        };
        if slot(start, &buffer).is_none() {
            start = address.0;
            buffer = image.read_up_to(address, 512).unwrap_or_default();
        }
        // `object` would overflow while it counts on from a slot near `u64::MAX`.
        let value = slot(start, &buffer).filter(|_| address.0 < 1 << 63);
        let value = value.ok_or(Flaw::Malformed("an address lies outside its segments"))?;
        let target = RelocationTarget::Relative(value);
        all.push(Relocation { address, target });
        Flaw::check_count(WHAT, all.len(), limits::ENTRIES)?;
    }
    Ok(())
}
