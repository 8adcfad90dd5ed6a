//! The pointers that the loader fills in.

use object::elf::{self, Rela64};
use object::{LittleEndian as LE, U64};

use super::reader::{record, records};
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
    /// Exactly the address of this symbol, in whichever object defines it first.
    Symbol(String),
    /// An address in the same object.
    Relative(LinkAddress),
    /// What the IFUNC resolver at this address returns.
    Irelative(LinkAddress),
}

const WHAT: &str = "relocation table";

/// Sorted by address. Slots that hold anything but a plain address are left out.
pub fn read(image: &Elf) -> Result<Vec<Relocation>, Flaw> {
    let symbols = (image.section_of_kind(elf::SHT_DYNSYM))
        .map(|section| RawTable::read(image, section))
        .transpose()?;
    let mut all = Vec::new();
    let mut bytes_left = limits::ENTRIES * size_of::<Rela64<LE>>() as u64;
    let mut names_left = name_budget(image.contents.size().min(limits::TABLE_BYTES / 8) as usize);
    for section in image.sections.iter().filter(|s| s.has(elf::SHF_ALLOC)) {
        if !matches!(section.kind, elf::SHT_RELA | elf::SHT_RELR) {
            continue;
        }
        let bytes = image.data_within(WHAT, section, bytes_left)?;
        bytes_left -= bytes.len() as u64;
        if section.kind == elf::SHT_RELR {
            add_packed(&mut all, image, &bytes)?;
            continue;
        }
        for entry in records::<Rela64<LE>>(&bytes) {
            let Some(target) = target(image.arch, entry, symbols.as_ref()) else {
                continue;
            };
            if let RelocationTarget::Symbol(name) = &target {
                names_left = (names_left.checked_sub(name.len()))
                    .ok_or(Flaw::Malformed("its relocations repeat long names"))?;
            }
            let address = LinkAddress(entry.r_offset.get(LE));
            all.push(Relocation { address, target });
        }
    }
    image.contents.check_unchanged()?;
    all.sort_by_key(|relocation| relocation.address);
    Ok(all)
}

fn target(arch: Arch, entry: &Rela64<LE>, symbols: Option<&RawTable>) -> Option<RelocationTarget> {
    use Arch::{Aarch64, X86_64};
    let addend = LinkAddress(entry.r_addend.get(LE) as u64);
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
            let symbols = symbols?;
            let symbol = symbols.entries().get(entry.r_sym(LE, false) as usize)?;
            let name = String::from_utf8_lossy(symbols.name(symbol)?);
            Some(RelocationTarget::Symbol(name.into_owned()))
        }
        _ => None,
    }
}

/// `SHT_RELR`: an even word is a slot's address, an odd one a bitmap of the 63 slots that follow.
/// Each slot holds its own target.
fn add_packed(all: &mut Vec<Relocation>, image: &Elf, bytes: &[u8]) -> Result<(), Flaw> {
    let mut next = 0u64;
    for word in records::<U64<LE>>(bytes).iter().map(|word| word.get(LE)) {
        let (start, bitmap, slots) = match word & 1 {
            0 => (word, 1, 1),
            _ => (next, word >> 1, 63),
        };
        next = start.wrapping_add(8 * slots);
        if bitmap == 0 {
            continue;
        }
        let used = u64::from(bitmap.ilog2()) + 1;
        let values = image.read(LinkAddress(start), 8 * used)?;
        for slot in (0..used).filter(|slot| bitmap >> slot & 1 == 1) {
            if let Some(value) = record::<U64<LE>>(&values, 8 * slot as usize) {
                all.push(Relocation {
                    address: LinkAddress(start + 8 * slot),
                    target: RelocationTarget::Relative(LinkAddress(value.get(LE))),
                });
            }
        }
        Flaw::check_count(WHAT, all.len() as u64, limits::ENTRIES)?;
    }
    Ok(())
}
