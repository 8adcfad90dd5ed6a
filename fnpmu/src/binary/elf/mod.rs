//! An ELF file's segments and sections, parsed by the `object` crate.
//!
//! Only the headers and the sections' names stay in memory. Other tables are read when needed.

pub mod compressed;
pub mod dynamic;
mod identify;
pub mod reader;
pub mod relocations;
pub mod symtab;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{FileHeader as _, NoteIterator, ProgramHeader as _, SectionHeader as _};

use self::identify::identify;
use self::reader::{Contents, string_at};
use super::unusable::Flaw;
use super::{FileOffset, LinkAddress, limits};

pub type SectionHeader = SectionHeader64<LE>;
pub type Notes<'a> = NoteIterator<'a, FileHeader64<LE>>;

/// The instruction set of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arch {
    X86_64,
    Aarch64,
}

/// Where a section is loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Section {
    pub address: LinkAddress,
    pub size: u64,
}

/// A `PT_LOAD` segment.
pub struct Segment {
    pub executable: bool,
    pub writable: bool,
    pub address: u64,
    pub offset: u64,
    /// The size in the file, which leaves out `.bss`.
    pub size: u64,
}

impl Segment {
    fn new(header: &ProgramHeader64<LE>) -> Result<Segment, Flaw> {
        let (address, (offset, size)) = (header.p_vaddr(LE), header.file_range(LE));
        if address.max(offset).checked_add(size).is_none() {
            return Err(Flaw::Malformed("a segment wraps around"));
        }
        Ok(Segment {
            executable: header.p_flags(LE) & elf::PF_X != 0,
            writable: header.p_flags(LE) & elf::PF_W != 0,
            address,
            offset,
            size,
        })
    }
}

/// An open program, library or debug file.
pub struct Elf {
    pub contents: Contents,
    pub arch: Arch,
    /// The file is `ET_EXEC` rather than `ET_DYN`.
    pub fixed_address: bool,
    pub loads: Vec<Segment>,
    program_headers: Vec<ProgramHeader64<LE>>,
    sections: Vec<SectionHeader>,
    section_names: Vec<u8>,
}

impl Elf {
    pub fn parse(contents: Contents) -> Result<Elf, Flaw> {
        const SEGMENTS: &str = "list of segments";
        const SECTIONS: &str = "list of sections";
        let start = contents.read("header", 0, contents.size().min(256))?;
        let (header, arch) = identify(&start)?;
        let limit = limits::SMALL_TABLE_BYTES;
        let program_headers = contents.parse(SEGMENTS, limit, |reader| {
            Flaw::check_count(SEGMENTS, header.phnum(LE, reader)?, limits::SEGMENTS)?;
            Ok(header.program_headers(LE, reader)?.to_vec())
        })?;
        let sections = contents.parse(SECTIONS, limit, |reader| {
            match header.section_headers(LE, reader) {
                // A count of 0 refers to a count in section 0, which a stripper may have cut off.
                Err(_) if header.e_shnum(LE) == 0 => Ok(Vec::new()),
                sections => Ok(sections?.to_vec()),
            }
        })?;
        let names = contents.parse(SECTIONS, limit, |reader| Ok(header.shstrndx(LE, reader)?));
        let loads = program_headers
            .iter()
            .filter(|it| it.p_type(LE) == elf::PT_LOAD);
        let mut elf = Elf {
            contents,
            arch,
            fixed_address: header.e_type(LE) == elf::ET_EXEC,
            loads: loads.map(Segment::new).collect::<Result<_, _>>()?,
            program_headers,
            sections,
            section_names: Vec::new(),
        };
        if let Some(names) = names.ok().and_then(|at| elf.sections.get(at as usize)) {
            elf.section_names = elf.data("list of section names", names, limit)?;
        }
        Ok(elf)
    }

    /// Fails unless the file holds all that the loader maps from it.
    pub fn check_loadable(&self) -> Result<(), Flaw> {
        if self.loads.is_empty() {
            let what = "an object file that has not been linked";
            return Err(Flaw::Unsupported(what.into()));
        }
        let text = self.section(".text");
        if text.is_some_and(|text| text.sh_type(LE) == elf::SHT_NOBITS) {
            return Err(Flaw::OnlyDebugInfo);
        }
        for &Segment { offset, size, .. } in &self.loads {
            self.contents
                .check("code or data", offset, size, u64::MAX)?;
        }
        Ok(())
    }

    fn segments_of_kind(&self, kind: u32) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        let headers = self.program_headers.iter();
        headers.filter(move |header| header.p_type(LE) == kind)
    }

    /// Returns the segment whose contents in the file hold `address`.
    pub fn load_at(&self, address: LinkAddress) -> Option<&Segment> {
        let mut loads = self.loads.iter();
        loads.find(|load| address.0 >= load.address && address.0 - load.address < load.size)
    }

    /// Returns the number of bytes from `address` to the end of its segment.
    pub fn bytes_from(&self, address: LinkAddress) -> u64 {
        self.load_at(address)
            .map_or(0, |load| load.size - (address.0 - load.address))
    }

    pub fn is_code(&self, address: LinkAddress) -> bool {
        self.load_at(address).is_some_and(|load| load.executable)
    }

    pub fn file_offset(&self, address: LinkAddress) -> Option<FileOffset> {
        let load = self.load_at(address)?;
        Some(FileOffset(load.offset + (address.0 - load.address)))
    }

    pub fn link_address(&self, offset: FileOffset) -> Option<LinkAddress> {
        let mut loads = self.loads.iter();
        let load = loads.find(|it| offset.0 >= it.offset && offset.0 - it.offset < it.size)?;
        Some(LinkAddress(load.address + (offset.0 - load.offset)))
    }

    /// Reads exactly `size` bytes, which must lie in one segment.
    pub fn read(&self, address: LinkAddress, size: u64) -> Result<Vec<u8>, Flaw> {
        let offset = self
            .file_offset(address)
            .filter(|_| size <= self.bytes_from(address))
            .ok_or(Flaw::Malformed("an address lies outside its segments"))?;
        self.contents.read("segment", offset.0, size)
    }

    /// Reads `size` bytes, or fewer if the segment ends first.
    pub fn read_up_to(&self, address: LinkAddress, size: u64) -> Option<Vec<u8>> {
        self.read(address, size.min(self.bytes_from(address))).ok()
    }

    pub fn section(&self, name: &str) -> Option<&SectionHeader> {
        self.sections.iter().find(|section| {
            let offset = section.sh_name(LE) as usize;
            string_at(&self.section_names, offset, name.len()) == Some(name.as_bytes())
        })
    }

    pub fn section_bounds(&self, name: &str) -> Option<Section> {
        self.section(name).map(|header| Section {
            address: LinkAddress(header.sh_addr(LE)),
            size: header.sh_size(LE),
        })
    }

    fn section_of_kind(&self, kind: u32) -> Option<&SectionHeader> {
        self.sections.iter().find(|it| it.sh_type(LE) == kind)
    }

    /// Reads a section, and decompresses it if need be. `limit` bounds both sizes.
    pub fn data(
        &self,
        what: &'static str,
        section: &SectionHeader,
        limit: u64,
    ) -> Result<Vec<u8>, Flaw> {
        let range = section.file_range(LE);
        let Some((offset, size)) = range.filter(|_| section.sh_type(LE) != elf::SHT_NULL) else {
            return Ok(Vec::new());
        };
        self.contents.check(what, offset, size, limit)?;
        self.contents.parse(what, limit, |reader| {
            let Some((header, offset, size)) = section.compression(LE, reader)? else {
                return self.contents.read(what, offset, size);
            };
            let packed = self.contents.read(what, offset, size)?;
            compressed::section(what, header, &packed, limit)
        })
    }

    pub fn has_symtab(&self) -> bool {
        self.section_of_kind(elf::SHT_SYMTAB).is_some()
    }

    pub fn has_dwarf(&self) -> bool {
        let info = self.section(".debug_info").or(self.section(".zdebug_info"));
        info.is_some_and(|info| info.sh_type(LE) != elf::SHT_NOBITS)
    }

    /// Returns the GNU build-id in hexadecimal.
    pub fn build_id(&self) -> Option<String> {
        let in_notes = |(offset, size): (u64, u64), align| {
            let bytes = self.contents.read("note", offset, size.min(1 << 16)).ok()?;
            let mut notes = Notes::new(LE, align, &bytes).ok()?.map_while(Result::ok);
            let note =
                notes.find(|it| it.name() == b"GNU" && it.n_type(LE) == elf::NT_GNU_BUILD_ID)?;
            build_id_text(note.desc())
        };
        // The section goes first: a debug file's program headers are copies, with stale offsets.
        let section = self.section(".note.gnu.build-id");
        let mut segments = self.segments_of_kind(elf::PT_NOTE);
        section
            .and_then(|it| in_notes(it.file_range(LE)?, 4))
            .or_else(|| segments.find_map(|it| in_notes(it.file_range(LE), it.p_align(LE))))
    }
}

/// Formats a build-id in hexadecimal. Returns `None` if it has an implausible length.
pub fn build_id_text(id: &[u8]) -> Option<String> {
    let digits = id.iter().map(|byte| format!("{byte:02x}"));
    (2..=64).contains(&id.len()).then(|| digits.collect())
}
