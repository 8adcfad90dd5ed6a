//! Finds the debug files of an object, and refuses those of any other build.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::frames::InlinedCalls;
use super::inlines::InlineIndex;
use super::lines::Lines;
use super::search::Candidate;
use super::source::Searches;
use super::{DebugSearch, Debuginfod};
use crate::binary::elf::reader::{Contents, name_at};
use crate::binary::elf::{Elf, build_id_text, compressed, symtab};
use crate::binary::limits;
use crate::binary::symbols::SymbolTable;
use crate::binary::unusable::{Flaw, Unusable};

/// An object's debug files, and the cached results of reading its DWARF.
#[derive(Default)]
pub struct DebugFiles {
    pub(super) separate: Option<(PathBuf, Elf)>,
    /// The DWARF that `dwz` moved out of several debug files.
    pub(super) shared: Option<Elf>,
    /// Where that file should be, if it was not found.
    pub(super) missing_shared: Option<PathBuf>,
    /// Where to look for split DWARF, which is opened only when it is read.
    pub(super) search: DebugSearch,
    /// Debug files that were found but cannot be used, for the hint about stripped files.
    pub(super) rejected: Vec<Unusable>,
    pub(super) sources: Mutex<Searches>,
    pub(super) lines: OnceLock<Option<Lines>>,
    pub(super) calls: OnceLock<InlinedCalls>,
    pub(super) inlined: OnceLock<Result<InlineIndex, Unusable>>,
}

/// The contents of `.gnu_debuglink`: the name and checksum of the separate debug file.
pub struct DebugLink {
    pub name: OsString,
    crc: u32,
}

impl DebugLink {
    pub fn read(image: &Elf) -> Option<DebugLink> {
        let bytes = link_section(image, ".gnu_debuglink")?;
        let name = name_at(&bytes, 0).filter(|name| !name.is_empty() && !name.contains(&b'/'))?;
        let crc_at = usize::next_multiple_of(name.len() + 1, 4);
        let crc = bytes.get(crc_at..)?.first_chunk()?;
        Some(DebugLink {
            name: OsStr::from_bytes(name).to_owned(),
            crc: u32::from_le_bytes(*crc),
        })
    }
}

impl DebugFiles {
    pub fn find(image: &Elf, path: &Path, search: &DebugSearch, debuginfod: &Debuginfod) -> Self {
        let mut files = DebugFiles::default();
        if !(image.has_symtab() && image.has_dwarf()) {
            let link = DebugLink::read(image);
            let id = image.build_id();
            let by_id = id.map(|id| search.by_build_id(&id, debuginfod));
            let by_name = search.by_name(path, link.as_ref().map(|link| &*link.name));
            let candidates = by_id.into_iter().flatten().chain(by_name);
            files.separate = files.first_of(candidates, search, |debug_file| {
                let adds =
                    debug_file.has_dwarf() || (debug_file.has_symtab() && !image.has_symtab());
                Ok(adds && check_same_build(image, debug_file).map(|()| true)?)
            });
        }
        if let Some((id, link)) = shared_link(files.dwarf_file(image)) {
            let referrer = files.separate.as_ref().map_or(path, |(path, _)| path);
            let mut candidates = search.by_build_id(&id, debuginfod);
            candidates.extend(search.shared(referrer, &link));
            let same = |file: &Elf| {
                Ok(file.build_id().or(sup_link(file).map(|it| it.0)) == Some(id.clone()))
            };
            files.shared = files.first_of(candidates, search, same).map(|(_, elf)| elf);
            files.missing_shared = files.shared.is_none().then_some(link);
        }
        if files.dwarf_file(image).has_dwarf() {
            files.search = search.clone();
        }
        files
    }

    fn first_of(
        &mut self,
        candidates: impl IntoIterator<Item = Candidate>,
        search: &DebugSearch,
        accept: impl Fn(&Elf) -> Result<bool, Flaw>,
    ) -> Option<(PathBuf, Elf)> {
        let mut tried = Vec::new();
        for candidate in candidates {
            if tried.contains(&candidate) {
                continue;
            }
            let debug_file = match candidate.open(search) {
                Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    continue;
                }
                // debuginfod's cache records a miss as an empty file.
                Ok(file) if file.metadata().is_ok_and(|m| m.len() == 0) => continue,
                opened => opened.map_err(Flaw::from).and_then(parse),
            };
            match debug_file.and_then(|elf| Ok(accept(&elf)?.then_some(elf))) {
                Ok(Some(elf)) => return Some((candidate.path().to_owned(), elf)),
                Ok(None) => {}
                Err(flaw) => self.reject(flaw.of(candidate.path())),
            }
            tried.push(candidate);
        }
        None
    }

    fn reject(&mut self, file: Unusable) {
        tracing::debug!("ignoring debug information: {file}");
        self.rejected.push(file);
    }

    /// Adds the separate file's symbols, or else those of MiniDebugInfo. If either is damaged, only
    /// its own names are lost.
    pub fn add_names(&mut self, table: &mut SymbolTable, image: &Elf) {
        if let Some((path, names)) = &self.separate {
            let (code, variables) = (table.code.len(), table.variables.len());
            let added = symtab::add_static(table, image, names);
            if let Err(flaw) = added.and_then(|()| names.contents.check_unchanged()) {
                table.code.truncate(code);
                table.variables.truncate(variables);
                self.reject(flaw.of(path));
                self.separate = None;
            }
        }
        if !self.has_all_names(image)
            && let Err(flaw) = add_mini_debug_info(table, image)
        {
            self.reject(flaw.of(Path::new("its MiniDebugInfo")));
        }
    }

    /// Returns whether a `.symtab` has been found, which names the local functions too.
    pub fn has_all_names(&self, image: &Elf) -> bool {
        let separate = self.separate.as_ref();
        image.has_symtab() || separate.is_some_and(|(_, elf)| elf.has_symtab())
    }

    pub fn dwarf_file<'a>(&'a self, image: &'a Elf) -> &'a Elf {
        match &self.separate {
            Some((_, separate)) if separate.has_dwarf() => separate,
            _ => image,
        }
    }
}

pub fn parse(file: File) -> Result<Elf, Flaw> {
    Elf::parse(Contents::file(Arc::new(file))?)
}

/// Fails if `debug_file` is of another build, whose addresses could lie inside instructions.
pub fn check_same_build(image: &Elf, debug_file: &Elf) -> Result<(), Flaw> {
    let differs = |what| Err(Flaw::OtherBuild(what));
    let link = DebugLink::read(image);
    match (image.build_id(), debug_file.build_id(), link) {
        (Some(own), Some(other), _) if own == other => {}
        (_, None, Some(link)) if link.crc == checksum(&debug_file.contents)? => {}
        (_, None, Some(_)) => return differs("checksum"),
        _ => return differs("build-id"),
    }
    // A build-id can be set by hand, and then stay the same from build to build.
    let text = |elf: &Elf| elf.section_bounds(".text");
    if text(image).is_some_and(|own| Some(own) != text(debug_file)) {
        return differs("layout");
    }
    Ok(())
}

fn checksum(contents: &Contents) -> Result<u32, Flaw> {
    const STEP: u64 = 1 << 20;
    let mut crc = crc32fast::Hasher::new();
    for offset in (0..contents.size()).step_by(STEP as usize) {
        crc.update(&contents.read("contents", offset, STEP.min(contents.size() - offset))?);
    }
    Ok(crc.finalize())
}

fn link_section(file: &Elf, name: &str) -> Option<Vec<u8>> {
    let limit = limits::SMALL_TABLE_BYTES;
    file.data("debug link", file.section(name)?, limit).ok()
}

/// Returns the checksum and the path in `.debug_sup`, which is DWARF 5's link to a shared file. That
/// file has the section too, with the same checksum and no path.
fn sup_link(file: &Elf) -> Option<(String, PathBuf)> {
    // A version and a flag come first, and the checksum follows its length.
    let bytes = link_section(file, ".debug_sup")?;
    let path = name_at(&bytes, 3)?;
    let id = build_id_text(bytes.get(path.len() + 5..)?)?;
    Some((id, OsStr::from_bytes(path).into()))
}

/// Returns the id and the path of the file that `dwz` shares.
fn shared_link(file: &Elf) -> Option<(String, PathBuf)> {
    let Some(bytes) = link_section(file, ".gnu_debugaltlink") else {
        return sup_link(file);
    };
    let path = name_at(&bytes, 0)?;
    let id = build_id_text(&bytes[path.len() + 1..])?;
    Some((id, OsStr::from_bytes(path).into()))
}

/// Adds MiniDebugInfo: an ELF file of local symbols that Fedora puts in `.gnu_debugdata`.
fn add_mini_debug_info(table: &mut SymbolTable, image: &Elf) -> Result<(), Flaw> {
    let Some(section) = image.section(".gnu_debugdata") else {
        return Ok(());
    };
    let packed = image.data("size", section, limits::MINI_DEBUG_BYTES)?;
    let bytes = compressed::xz("unpacked size", &packed, limits::MINI_DEBUG_BYTES)?;
    symtab::add_static(table, image, &Elf::parse(Contents::Memory(bytes))?)
}
