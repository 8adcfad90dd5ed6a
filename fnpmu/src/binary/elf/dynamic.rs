//! The dynamic section: what a file tells the loader about itself.

use object::elf::{self, Dyn64, FileHeader64, HashHeader, Sym64};
use object::read::elf::{Dyn as _, GnuHashTable, ProgramHeader as _};
use object::{LittleEndian as LE, ReadRef};

use super::reader::name_at;
use super::{Elf, SectionHeader};
use crate::binary::unusable::Flaw;
use crate::binary::{LinkAddress, limits};

/// The entries of `PT_DYNAMIC`, which a file has even without section headers.
#[derive(Default)]
pub struct Dynamic(Vec<Dyn64<LE>>);

impl Dynamic {
    pub fn read(image: &Elf) -> Result<Dynamic, Flaw> {
        let Some(mut segment) = image.segments_of_kind(elf::PT_DYNAMIC).next().copied() else {
            return Ok(Dynamic::default());
        };
        // The loader ignores a partial entry at the end, which `object` would refuse.
        let (size, limit) = (segment.p_filesz(LE), limits::SMALL_TABLE_BYTES);
        segment.p_filesz = (size - size % size_of::<Dyn64<LE>>() as u64).into();
        image.contents.parse("dynamic section", limit, |reader| {
            let entries = segment.dynamic(LE, reader)?.unwrap_or_default().iter();
            let entries = entries.take_while(|entry| entry.d_tag(LE) != elf::DT_NULL);
            Ok(Dynamic(entries.copied().collect()))
        })
    }

    fn value(&self, tag: i64) -> Option<u64> {
        Some(self.0.iter().find(|it| it.d_tag(LE) == tag)?.d_val(LE))
    }

    /// Returns the strings of the entries with one of `tags`, if they are shorter than `limit`.
    pub fn strings(&self, image: &Elf, tags: &[i64], limit: u64) -> Vec<Vec<u8>> {
        let table = self.value(elf::DT_STRTAB).zip(self.value(elf::DT_STRSZ));
        let string = |entry: &Dyn64<LE>| {
            let ((start, size), offset) = (table?, entry.d_val(LE));
            let address = LinkAddress(start.checked_add(offset)?);
            let bytes = image.read_up_to(address, size.checked_sub(offset)?.min(limit))?;
            name_at(&bytes, 0).map(<[u8]>::to_vec)
        };
        let entries = self.0.iter().filter(|it| tags.contains(&it.d_tag(LE)));
        entries.take(limits::LIBRARIES).filter_map(string).collect()
    }

    pub fn soname(&self, image: &Elf) -> Option<String> {
        let names = self.strings(image, &[elf::DT_SONAME], 256);
        let name = names.first().filter(|name| !name.is_empty())?;
        Some(String::from_utf8_lossy(name).into_owned())
    }

    /// Gives a file without section headers those that the dynamic section implies.
    pub fn recover_sections(&self, image: &mut Elf) {
        if !image.sections.is_empty() {
            return;
        }
        let symbols = self.symbol_count(image).map(u64::from);
        let symbol_bytes = symbols.map(|count| count * size_of::<Sym64<LE>>() as u64);
        let tables = [
            // The string table goes first, since every `sh_link` below is 0.
            (elf::SHT_STRTAB, elf::DT_STRTAB, self.value(elf::DT_STRSZ)),
            (elf::SHT_DYNSYM, elf::DT_SYMTAB, symbol_bytes),
            (elf::SHT_GNU_VERSYM, elf::DT_VERSYM, symbols.map(|n| 2 * n)),
            // Version definitions are a linked list, whose size is stated nowhere.
            (elf::SHT_GNU_VERDEF, elf::DT_VERDEF, Some(1 << 16)),
            (elf::SHT_RELA, elf::DT_RELA, self.value(elf::DT_RELASZ)),
            (elf::SHT_RELA, elf::DT_JMPREL, self.value(elf::DT_PLTRELSZ)),
            (elf::SHT_RELR, elf::DT_RELR, self.value(elf::DT_RELRSZ)),
        ];
        let sections = tables.map(|(kind, tag, size)| {
            let address = self.value(tag).map(LinkAddress);
            let range = address
                .and_then(|at| Some((image.file_offset(at)?.0, size?.min(image.bytes_from(at)))));
            let (offset, size) = range.unwrap_or_default();
            SectionHeader {
                sh_name: 0.into(),
                sh_type: range.map_or(elf::SHT_NULL, |_| kind).into(),
                sh_flags: u64::from(elf::SHF_ALLOC).into(),
                sh_addr: address.map_or(0, |at| at.0).into(),
                sh_offset: offset.into(),
                sh_size: size.into(),
                sh_link: 0.into(),
                sh_info: 0.into(),
                sh_addralign: 0.into(),
                sh_entsize: 0.into(),
            }
        });
        image.sections = sections.into();
    }

    /// Returns the number of dynamic symbols, which only the hash tables tell.
    fn symbol_count(&self, image: &Elf) -> Option<u32> {
        let read = |tag, size| image.read_up_to(LinkAddress(self.value(tag)?), size);
        if let Some(bytes) = read(elf::DT_HASH, size_of::<HashHeader<LE>>() as u64) {
            return Some(bytes.read_at::<HashHeader<LE>>(0).ok()?.chain_count.get(LE));
        }
        let bytes = read(elf::DT_GNU_HASH, 8 * limits::ENTRIES)?;
        let table = GnuHashTable::<FileHeader64<LE>>::parse(LE, &bytes).ok()?;
        // Symbols before the base are not hashed. A base near `u32::MAX` would overflow `object`.
        let base = table.symbol_base();
        if u64::from(base) > limits::ENTRIES {
            return Some(base);
        }
        Some(table.symbol_table_length(LE).unwrap_or(base))
    }

    /// Tells a program from a library. `PT_INTERP` cannot: glibc has one, and a static PIE none.
    pub fn is_program(&self, image: &Elf) -> bool {
        let flags = self.value(elf::DT_FLAGS_1).unwrap_or(0);
        let has_interpreter = image.segments_of_kind(elf::PT_INTERP).next().is_some();
        image.fixed_address
            || flags & u64::from(elf::DF_1_PIE) != 0
            || (has_interpreter && self.value(elf::DT_SONAME).is_none())
    }
}
