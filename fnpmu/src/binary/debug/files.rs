//! Finds the debug files of an object, and refuses those of any other build.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::inlines::InlinedFunction;
use super::lines::Lines;
use super::places::Place;
use super::source::Searches;
use super::{DebugSearch, Debuginfod};
use crate::binary::elf::source::{Source, name_at};
use crate::binary::elf::{Elf, build_id_text, compressed, symtab};
use crate::binary::limits;
use crate::binary::symbols::SymbolTable;
use crate::binary::unusable::{Flaw, Unusable};

/// What is known about an object beyond its own symbol tables.
#[derive(Default)]
pub struct DebugFiles {
    pub(super) separate: Option<(PathBuf, Elf)>,
    /// The DWARF that `dwz` moved out of several debug files.
    pub(super) shared: Option<Elf>,
    /// Files that were found and are of no use.
    pub(super) rejected: Vec<Unusable>,
    pub(super) sources: Mutex<Searches>,
    pub(super) lines: OnceLock<Option<Lines>>,
    pub(super) inlined: OnceLock<Result<Vec<InlinedFunction>, Unusable>>,
}

/// `.gnu_debuglink`
pub struct Link {
    pub name: OsString,
    crc: u32,
}

impl Link {
    pub fn read(image: &Elf) -> Option<Link> {
        let section = image.section(".gnu_debuglink")?;
        let bytes = image.small_data("debug link", section).ok()?;
        let name = name_at(&bytes, 0).filter(|name| !name.is_empty() && !name.contains(&b'/'))?;
        let crc = bytes
            .get((name.len() + 1).next_multiple_of(4)..)?
            .first_chunk()?;
        Some(Link {
            name: OsStr::from_bytes(name).to_owned(),
            crc: u32::from_le_bytes(*crc),
        })
    }
}

impl DebugFiles {
    pub fn find(image: &Elf, path: &Path, search: &DebugSearch, debuginfod: &Debuginfod) -> Self {
        let mut files = DebugFiles::default();
        if !(image.has_symtab() && image.has_dwarf()) {
            let link = Link::read(image);
            let by_id = image
                .build_id()
                .map(|id| search.by_build_id(&id, debuginfod));
            let by_name = search.by_name(path, link.as_ref().map(|link| &*link.name));
            let places = by_id.into_iter().flatten().chain(by_name);
            files.separate = files.first_of(places, search, |candidate| {
                let adds = candidate.has_dwarf() || (candidate.has_symtab() && !image.has_symtab());
                Ok(adds && check_same_build(image, candidate).map(|()| true)?)
            });
        }
        if let Some((id, link)) = shared_link(files.dwarf_holder(image)) {
            let holder = files.separate.as_ref().map_or(path, |(path, _)| path);
            let mut places = search.by_build_id(&id, debuginfod);
            places.push(Place::Target(holder.with_file_name("").join(link)));
            let same = |candidate: &Elf| Ok(candidate.build_id().as_ref() == Some(&id));
            files.shared = files.first_of(places, search, same).map(|(_, elf)| elf);
        }
        files
    }

    fn first_of(
        &mut self,
        places: impl IntoIterator<Item = Place>,
        search: &DebugSearch,
        accept: impl Fn(&Elf) -> Result<bool, Flaw>,
    ) -> Option<(PathBuf, Elf)> {
        let mut tried = Vec::new();
        for place in places {
            if tried.contains(&place) {
                continue;
            }
            let candidate = match place.open(search) {
                Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    continue;
                }
                // That is how debuginfod's cache remembers a miss.
                Ok(file) if file.metadata().is_ok_and(|m| m.len() == 0) => continue,
                opened => opened.map_err(Flaw::from).and_then(parse),
            };
            match candidate.and_then(|elf| Ok(accept(&elf)?.then_some(elf))) {
                Ok(Some(elf)) => return Some((place.path().to_owned(), elf)),
                Ok(None) => {}
                Err(flaw) => self.reject(flaw.of(place.path())),
            }
            tried.push(place);
        }
        None
    }

    pub fn reject(&mut self, file: Unusable) {
        tracing::debug!("ignoring debug information: {file}");
        self.rejected.push(file);
    }

    /// Adds the separate file's symbols. A damaged one costs its names, not the whole object.
    pub fn add_names(&mut self, table: &mut SymbolTable, image: &Elf) {
        let Some((path, names)) = &self.separate else {
            return;
        };
        let before = (table.code.len(), table.variables.len());
        let added = symtab::add_static(table, image, names);
        if let Err(flaw) = added.and_then(|()| names.source.check_unchanged()) {
            table.code.truncate(before.0);
            table.variables.truncate(before.1);
            self.reject(flaw.of(path));
            self.separate = None;
        }
    }

    /// Whether some symbol table has the local functions too.
    pub fn has_all_names(&self, image: &Elf) -> bool {
        image.has_symtab() || (self.separate.as_ref()).is_some_and(|(_, elf)| elf.has_symtab())
    }

    pub fn dwarf_holder<'a>(&'a self, image: &'a Elf) -> &'a Elf {
        match &self.separate {
            Some((_, separate)) if separate.has_dwarf() => separate,
            _ => image,
        }
    }
}

pub fn parse(file: File) -> Result<Elf, Flaw> {
    Elf::parse(Source::file(Arc::new(file))?)
}

/// Another build's addresses would put probes in the middle of instructions.
pub fn check_same_build(image: &Elf, candidate: &Elf) -> Result<(), Flaw> {
    let differs = |what| Err(Flaw::OtherBuild(what));
    match (image.build_id(), candidate.build_id(), Link::read(image)) {
        (Some(own), Some(other), _) if own == other => {}
        (_, None, Some(link)) if link.crc == checksum(&candidate.source)? => {}
        (_, None, Some(_)) => return differs("checksum"),
        _ => return differs("build-id"),
    }
    // A build-id can be set by hand, and then stay the same from build to build.
    let text = |elf: &Elf| elf.section(".text").map(|text| (text.address, text.size));
    if text(image).is_some_and(|own| Some(own) != text(candidate)) {
        return differs("layout");
    }
    Ok(())
}

fn checksum(source: &Source) -> Result<u32, Flaw> {
    const STEP: u64 = 1 << 20;
    let mut crc = crc32fast::Hasher::new();
    for offset in (0..source.size()).step_by(STEP as usize) {
        crc.update(&source.read("contents", offset, STEP.min(source.size() - offset))?);
    }
    Ok(crc.finalize())
}

/// The build-id and path in `.gnu_debugaltlink`.
fn shared_link(holder: &Elf) -> Option<(String, PathBuf)> {
    let section = holder.section(".gnu_debugaltlink")?;
    let bytes = holder.small_data("debug link", section).ok()?;
    let path = name_at(&bytes, 0)?;
    let id = build_id_text(&bytes[path.len() + 1..])?;
    Some((id, OsStr::from_bytes(path).into()))
}

/// The small ELF file of local symbols that Fedora packs into `.gnu_debugdata`.
pub fn mini_debug_info(image: &Elf) -> Result<Option<Elf>, Flaw> {
    let Some(section) = image.section(".gnu_debugdata") else {
        return Ok(None);
    };
    let packed = image.data_within("size", section, limits::MINI_DEBUG_BYTES)?;
    let bytes = compressed::xz("unpacked size", &packed, limits::MINI_DEBUG_BYTES)?;
    Elf::parse(Source::Memory(bytes)).map(Some)
}
