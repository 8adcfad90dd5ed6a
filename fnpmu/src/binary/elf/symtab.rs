//! Reads `.symtab` and `.dynsym`, with symbol versions.

use std::collections::HashMap;

use object::elf::{self, Sym64, Verdaux, Verdef};
use object::{LittleEndian as LE, U16};

use super::reader::{name_at, record, records};
use super::{Elf, SectionHeader};
use crate::binary::symbols::{NameRef, Symbol, SymbolKind, SymbolTable, Variable, Visibility};
use crate::binary::unusable::Flaw;
use crate::binary::{LinkAddress, limits};

/// One symbol table with its strings.
pub struct RawTable {
    entries: Vec<u8>,
    strings: Vec<u8>,
}

impl RawTable {
    pub fn read(image: &Elf, section: &SectionHeader) -> Result<RawTable, Flaw> {
        const WHAT: &str = "symbol table";
        let limit = limits::ENTRIES * size_of::<Sym64<LE>>() as u64;
        let table = RawTable {
            entries: image.data_within(WHAT, section, limit)?,
            strings: image.strings_of(section)?,
        };
        // Names may share their ends, so a small file could spell out gigabytes.
        let mut budget = name_budget(table.strings.len() + table.entries.len());
        for entry in table.entries() {
            let cost = name_at(&table.strings, entry.st_name.get(LE) as usize);
            budget = budget
                .checked_sub(cost.map_or(limits::NAME_BYTES, <[u8]>::len))
                .ok_or(Flaw::Malformed("its symbol names overlap or never end"))?;
        }
        Ok(table)
    }

    pub fn entries(&self) -> &[Sym64<LE>] {
        records(&self.entries)
    }

    pub fn name(&self, entry: &Sym64<LE>) -> Option<&[u8]> {
        name_at(&self.strings, entry.st_name.get(LE) as usize).filter(|name| !name.is_empty())
    }
}

/// How many bytes of names a table of this size can honestly refer to.
pub fn name_budget(table_bytes: usize) -> usize {
    8 * table_bytes + (1 << 20)
}

/// Adds the `.dynsym` of `image`.
pub fn add_dynamic(table: &mut SymbolTable, image: &Elf) -> Result<(), Flaw> {
    let Some(section) = image.section_of_kind(elf::SHT_DYNSYM) else {
        return Ok(());
    };
    let raw = RawTable::read(image, section)?;
    let versions = version_names(table, image, &raw.strings)?;
    let version_of = match image.section_of_kind(elf::SHT_GNU_VERSYM) {
        Some(section) => image.data_within("version table", section, 2 * limits::ENTRIES)?,
        None => Vec::new(),
    };
    let version_of = records::<U16<LE>>(&version_of);
    for (index, entry) in raw.entries().iter().enumerate() {
        let Some(name) = raw.name(entry) else {
            continue;
        };
        if entry.st_shndx.get(LE) == elf::SHN_UNDEF {
            table.imports.push(String::from_utf8_lossy(name).into());
            continue;
        }
        let version = version_of.get(index).map_or(0, |version| version.get(LE));
        let visibility = match entry.st_bind() {
            elf::STB_LOCAL => Visibility::Local,
            _ if version & elf::VERSYM_HIDDEN != 0 => Visibility::OldVersion,
            _ => Visibility::Exported,
        };
        let version = versions.get(&(version & elf::VERSYM_VERSION));
        let version = version.copied().unwrap_or_default();
        add(table, image, image, entry, name, version, visibility)?;
    }
    Ok(())
}

/// Adds the `.symtab` of `names`, which is `image` or a debug file of it.
pub fn add_static(table: &mut SymbolTable, image: &Elf, names: &Elf) -> Result<(), Flaw> {
    let Some(section) = names.section_of_kind(elf::SHT_SYMTAB) else {
        return Ok(());
    };
    let raw = RawTable::read(names, section)?;
    for entry in raw.entries() {
        let Some(name) = raw.name(entry) else {
            continue;
        };
        // `.dynsym` has the same versions, in a table of their own.
        let name = &name[..memchr::memchr(b'@', name).unwrap_or(name.len())];
        let visibility = match entry.st_bind() {
            elf::STB_LOCAL => Visibility::Local,
            _ => Visibility::Global,
        };
        add(
            table,
            image,
            names,
            entry,
            name,
            NameRef::default(),
            visibility,
        )?;
    }
    Ok(())
}

fn add(
    table: &mut SymbolTable,
    image: &Elf,
    names: &Elf,
    entry: &Sym64<LE>,
    name: &[u8],
    version: NameRef,
    visibility: Visibility,
) -> Result<(), Flaw> {
    let section = entry.st_shndx.get(LE);
    if name.is_empty() || matches!(section, elf::SHN_UNDEF | elf::SHN_ABS) {
        return Ok(());
    }
    let (address, size) = (LinkAddress(entry.st_value.get(LE)), entry.st_size.get(LE));
    let kind = match entry.st_type() {
        elf::STT_FUNC => SymbolKind::Function,
        elf::STT_GNU_IFUNC => SymbolKind::Ifunc,
        // Hand-written assembly often leaves out `.type`. Local labels are no entry points,
        // and the linker's markers lie at the ends of sections.
        elf::STT_NOTYPE
            if visibility != Visibility::Local
                && !name.starts_with(b"__start_")
                && (names.sections.get(usize::from(section))).is_some_and(|section| {
                    section.has(elf::SHF_EXECINSTR)
                        && address.0.wrapping_sub(section.address) < section.size
                }) =>
        {
            SymbolKind::Function
        }
        elf::STT_OBJECT => {
            let name = table.store(name)?;
            table.variables.push(Variable {
                name,
                address,
                size,
                visibility,
            });
            return Ok(());
        }
        _ => return Ok(()),
    };
    if image.is_code(address) {
        let name = table.store(name)?;
        table.code.push(Symbol {
            address,
            size: if address.0.checked_add(size).is_some() {
                size
            } else {
                0
            },
            kind,
            name,
            version,
            visibility,
        });
    }
    Ok(())
}

fn version_names(
    table: &mut SymbolTable,
    image: &Elf,
    strings: &[u8],
) -> Result<HashMap<u16, NameRef>, Flaw> {
    let mut names = HashMap::new();
    let Some(section) = image.section_of_kind(elf::SHT_GNU_VERDEF) else {
        return Ok(names);
    };
    let bytes = image.small_data("list of versions", section)?;
    let mut offset = 0;
    for _ in 0..elf::VERSYM_VERSION {
        let Some(version) = record::<Verdef<LE>>(&bytes, offset) else {
            break;
        };
        let name = record::<Verdaux<LE>>(&bytes, offset + version.vd_aux.get(LE) as usize)
            .and_then(|aux| name_at(strings, aux.vda_name.get(LE) as usize))
            .filter(|name| name.len() <= 256);
        if let Some(name) = name
            && version.vd_flags.get(LE) & elf::VER_FLG_BASE == 0
        {
            names.insert(version.vd_ndx.get(LE), table.store(name)?);
        }
        match version.vd_next.get(LE) {
            0 => break,
            next => offset += next as usize,
        }
    }
    Ok(names)
}
