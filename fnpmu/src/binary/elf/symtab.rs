//! Reads `.symtab` and `.dynsym`, with symbol versions.

use std::collections::HashMap;

use object::LittleEndian as LE;
use object::elf::{self, Sym64, Versym};
use object::read::elf::{SectionHeader as _, Sym as _, VersionIndex};

use super::Elf;
use super::reader::{entries, name_at, string_at};
use crate::binary::symbols::{NameRef, Symbol, SymbolKind, SymbolTable, Variable, Visibility};
use crate::binary::unusable::Flaw;
use crate::binary::{LinkAddress, limits};

/// One symbol table with its strings. `object`'s `SymbolTable` reads no compressed table, and
/// does not bound the search for a name's end.
#[derive(Default)]
pub struct RawTable {
    entries: Vec<u8>,
    strings: Vec<u8>,
}

impl RawTable {
    /// Reads the section of type `kind`. The table is empty if the file has none.
    pub fn read(file: &Elf, kind: u32) -> Result<RawTable, Flaw> {
        let Some(section) = file.section_of_kind(kind) else {
            return Ok(RawTable::default());
        };
        let strings = file.sections.get(section.link(LE).0);
        let strings = strings.ok_or(Flaw::Malformed("a string table is missing"))?;
        let limit = limits::ENTRIES * size_of::<Sym64<LE>>() as u64;
        let table = RawTable {
            entries: file.data("symbol table", section, limit)?,
            strings: file.data("string table", strings, limits::TABLE_BYTES)?,
        };
        // Names may share their ends, so a small file could spell out gigabytes.
        let mut budget = name_budget(table.strings.len() + table.entries.len());
        for entry in table.entries() {
            let cost = name_at(&table.strings, entry.st_name(LE) as usize);
            budget = budget
                .checked_sub(cost.map_or(limits::NAME_BYTES, <[u8]>::len))
                .ok_or(Flaw::Malformed("its symbol names overlap or never end"))?;
        }
        Ok(table)
    }

    pub fn entries(&self) -> &[Sym64<LE>] {
        entries(&self.entries)
    }

    pub fn name(&self, entry: &Sym64<LE>) -> Option<&[u8]> {
        name_at(&self.strings, entry.st_name(LE) as usize).filter(|name| !name.is_empty())
    }
}

/// Returns the most bytes of names that a real table of this size refers to.
pub fn name_budget(table_bytes: usize) -> usize {
    8 * table_bytes + (1 << 20)
}

/// Adds the `.dynsym` of `image`.
pub fn add_dynamic(table: &mut SymbolTable, image: &Elf) -> Result<(), Flaw> {
    let raw = RawTable::read(image, elf::SHT_DYNSYM)?;
    let versions = version_names(table, image, &raw.strings)?;
    let indexes = match image.section_of_kind(elf::SHT_GNU_VERSYM) {
        Some(section) => image.data("version table", section, 2 * limits::ENTRIES)?,
        None => Vec::new(),
    };
    let mut indexes = entries::<Versym<LE>>(&indexes).iter();
    for entry in raw.entries() {
        let index = VersionIndex(indexes.next().map_or(0, |index| index.0.get(LE)));
        let Some(name) = raw.name(entry) else {
            continue;
        };
        if entry.is_undefined(LE) {
            table.imports.push(String::from_utf8_lossy(name).into());
            continue;
        }
        let visibility = match entry.is_local() {
            true => Visibility::Local,
            false if index.is_hidden() => Visibility::OldVersion,
            false => Visibility::Exported,
        };
        let version = versions.get(&index.index()).copied().unwrap_or_default();
        add(table, image, image, entry, name, version, visibility)?;
    }
    Ok(())
}

/// Adds the `.symtab` of `file`, which is `image` or a debug file of it.
pub fn add_static(table: &mut SymbolTable, image: &Elf, file: &Elf) -> Result<(), Flaw> {
    let raw = RawTable::read(file, elf::SHT_SYMTAB)?;
    let version = NameRef::default();
    for entry in raw.entries() {
        // This drops `@VERSION`, since `.dynsym` has the same symbol with its version.
        let name = raw.name(entry).unwrap_or_default();
        let name = &name[..memchr::memchr(b'@', name).unwrap_or(name.len())];
        let visibility = match entry.is_local() {
            true => Visibility::Local,
            false => Visibility::Global,
        };
        add(table, image, file, entry, name, version, visibility)?;
    }
    Ok(())
}

/// Adds an entry of `file`'s symbol table, if it defines code or a variable of `image`.
fn add(
    table: &mut SymbolTable,
    image: &Elf,
    file: &Elf,
    entry: &Sym64<LE>,
    name: &[u8],
    version: NameRef,
    visibility: Visibility,
) -> Result<(), Flaw> {
    // mold names each PLT entry. It is no function, and tail calls are followed through it.
    let is_stub = name.ends_with(b"$plt") || name.ends_with(b"$pltgot");
    if name.is_empty() || entry.is_undefined(LE) || entry.is_absolute(LE) || is_stub {
        return Ok(());
    }
    let (address, size) = (LinkAddress(entry.st_value(LE)), entry.st_size(LE));
    let section = file.sections.get(usize::from(entry.st_shndx(LE)));
    let is_in_code = section.is_some_and(|section| {
        section.sh_flags(LE) & u64::from(elf::SHF_EXECINSTR) != 0
            && address.0.wrapping_sub(section.sh_addr(LE)) < section.sh_size(LE)
    });
    let kind = match entry.st_type() {
        elf::STT_FUNC => SymbolKind::Function,
        elf::STT_GNU_IFUNC => SymbolKind::Ifunc,
        // Hand-written assembly often leaves out `.type`. But local labels are no entry points,
        // and neither are the linker's symbols for the start and end of a section.
        elf::STT_NOTYPE if is_in_code && !entry.is_local() && !name.starts_with(b"__start_") => {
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
        let size = address.0.checked_add(size).map_or(0, |_| size);
        table.code.push(Symbol {
            address,
            size,
            kind,
            name,
            version,
            visibility,
        });
    }
    Ok(())
}

/// Stores the names of the versions that `image` defines, and returns them by version index.
fn version_names(
    table: &mut SymbolTable,
    image: &Elf,
    strings: &[u8],
) -> Result<HashMap<u16, NameRef>, Flaw> {
    let mut names = HashMap::new();
    let Some(section) = image.section_of_kind(elf::SHT_GNU_VERDEF) else {
        return Ok(names);
    };
    let limit = limits::SMALL_TABLE_BYTES;
    image.contents.parse("list of versions", limit, |reader| {
        let versions = section.gnu_verdef(LE, reader)?.into_iter();
        let versions = versions.flat_map(|(all, _)| all.map_while(Result::ok));
        for (version, mut auxiliaries) in versions.take(elf::VERSYM_VERSION.into()) {
            if version.vd_flags.get(LE) & elf::VER_FLG_BASE == 0
                && let Ok(Some(first)) = auxiliaries.next()
                && let Some(name) = string_at(strings, first.vda_name.get(LE) as usize, 256)
            {
                names.insert(version.vd_ndx.get(LE), table.store(name)?);
            }
        }
        Ok(names)
    })
}
