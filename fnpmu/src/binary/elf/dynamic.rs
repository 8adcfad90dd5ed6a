//! The dynamic section: what a file tells the loader about itself.

use object::elf::{self, Dyn64, Sym64};
use object::{LittleEndian as LE, U32};

use super::reader::{name_at, records};
use super::{Elf, SectionHeader};
use crate::binary::unusable::Flaw;
use crate::binary::{LinkAddress, limits};

const DT_RELRSZ: i64 = 35;
const DT_RELR: i64 = 36;

pub struct Dynamic(Vec<(i64, u64)>);

impl Dynamic {
    pub fn read(image: &Elf) -> Result<Dynamic, Flaw> {
        const WHAT: &str = "dynamic section";
        let Some(segment) = image.segment(elf::PT_DYNAMIC) else {
            return Ok(Dynamic(Vec::new()));
        };
        Flaw::check_size(WHAT, segment.size, limits::SMALL_TABLE_BYTES)?;
        let bytes = image.contents.read(WHAT, segment.offset, segment.size)?;
        let entries = records::<Dyn64<LE>>(&bytes)
            .iter()
            .map(|entry| (entry.d_tag.get(LE), entry.d_val.get(LE)))
            .take_while(|&(tag, _)| tag != elf::DT_NULL);
        Ok(Dynamic(entries.collect()))
    }

    fn value(&self, tag: i64) -> Option<u64> {
        self.0.iter().find(|entry| entry.0 == tag).map(|e| e.1)
    }

    pub fn soname(&self, image: &Elf) -> Option<String> {
        let offset = self.value(elf::DT_SONAME)?;
        let size = self.value(elf::DT_STRSZ)?.checked_sub(offset)?;
        let address = self.value(elf::DT_STRTAB)?.checked_add(offset)?;
        let bytes = image.read(LinkAddress(address), size.min(256)).ok()?;
        let name = name_at(&bytes, 0).filter(|name| !name.is_empty())?;
        Some(String::from_utf8_lossy(name).into_owned())
    }

    /// Gives a file without section headers those that the dynamic section implies.
    pub fn recover_sections(&self, image: &mut Elf) {
        if !image.sections.is_empty() {
            return;
        }
        let symbols = self.symbol_count(image);
        let symbol_bytes = symbols.map(|count| count * size_of::<Sym64<LE>>() as u64);
        let tables = [
            (elf::SHT_STRTAB, elf::DT_STRTAB, self.value(elf::DT_STRSZ)),
            (elf::SHT_DYNSYM, elf::DT_SYMTAB, symbol_bytes),
            (elf::SHT_GNU_VERSYM, elf::DT_VERSYM, symbols.map(|n| 2 * n)),
            // Its entries are chained, and nothing states its size.
            (elf::SHT_GNU_VERDEF, elf::DT_VERDEF, Some(1 << 16)),
            (elf::SHT_RELA, elf::DT_RELA, self.value(elf::DT_RELASZ)),
            (elf::SHT_RELA, elf::DT_JMPREL, self.value(elf::DT_PLTRELSZ)),
            (elf::SHT_RELR, DT_RELR, self.value(DT_RELRSZ)),
        ];
        let sections = tables.map(|(kind, tag, size)| {
            let address = LinkAddress(self.value(tag)?);
            Some(SectionHeader {
                name: 0,
                kind,
                flags: elf::SHF_ALLOC.into(),
                address: address.0,
                offset: image.file_offset(address)?.0,
                size: size?.min(image.bytes_from(address)),
                link: 0,
            })
        });
        image.sections = sections.map(Option::unwrap_or_default).into();
    }

    /// Only the hash tables tell where the symbol table ends.
    fn symbol_count(&self, image: &Elf) -> Option<u64> {
        let words = |address: u64, most: u64| {
            let address = LinkAddress(address);
            let size = image.bytes_from(address).min(4 * most.min(limits::ENTRIES));
            let bytes = image.read(address, size).ok()?;
            let words = records::<U32<LE>>(&bytes).iter();
            Some(words.map(|w| u64::from(w.get(LE))).collect::<Vec<_>>())
        };
        if let Some(table) = self.value(elf::DT_HASH) {
            return words(table, 2)?.get(1).copied();
        }
        let table = self.value(elf::DT_GNU_HASH)?;
        let [buckets, first_hashed, filter_words] = words(table, 3)?[..] else {
            return None;
        };
        let buckets_at = table.checked_add(16 + 8 * filter_words)?;
        let last_chain = words(buckets_at, buckets)?.into_iter().max()?;
        let Some(index) = last_chain.checked_sub(first_hashed) else {
            return Some(first_hashed);
        };
        let chain = words(buckets_at.checked_add(4 * (buckets + index))?, 1 << 12)?;
        Some(last_chain + 1 + chain.iter().position(|hash| hash & 1 == 1)? as u64)
    }

    /// An interpreter alone does not tell: glibc has one, and a static PIE has none.
    pub fn is_program(&self, image: &Elf) -> bool {
        let flags = self.value(elf::DT_FLAGS_1).unwrap_or(0);
        image.fixed_address
            || flags & u64::from(elf::DF_1_PIE) != 0
            || (image.segment(elf::PT_INTERP).is_some() && self.value(elf::DT_SONAME).is_none())
    }
}
