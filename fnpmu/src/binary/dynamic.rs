//! The dynamic section: what a file tells the loader about itself.

use object::LittleEndian as LE;
use object::elf::{self, Dyn64};

use super::elf::Elf;
use super::source::{name_at, records};
use super::unusable::Flaw;
use super::{LinkAddress, limits};

pub(super) struct Dynamic(Vec<(i64, u64)>);

impl Dynamic {
    pub fn read(image: &Elf) -> Result<Dynamic, Flaw> {
        const WHAT: &str = "dynamic section";
        let Some(segment) = image.segment(elf::PT_DYNAMIC) else {
            return Ok(Dynamic(Vec::new()));
        };
        Flaw::check_size(WHAT, segment.size, limits::SMALL_TABLE_BYTES)?;
        let bytes = image.source.read(WHAT, segment.offset, segment.size)?;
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

    /// An interpreter alone does not tell: glibc has one, and a static PIE has none.
    pub fn is_program(&self, image: &Elf) -> bool {
        let flags = self.value(elf::DT_FLAGS_1).unwrap_or(0);
        image.fixed_address
            || flags & u64::from(elf::DF_1_PIE) != 0
            || (image.segment(elf::PT_INTERP).is_some() && self.value(elf::DT_SONAME).is_none())
    }
}
