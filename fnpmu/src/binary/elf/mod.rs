//! The skeleton of an ELF image: its header, segments and sections.

pub mod compressed;
pub mod dynamic;
mod headers;
pub mod reader;
pub mod relocations;
pub mod symtab;

use object::elf::{self, FileHeader64};
use object::read::elf::NoteIterator;
use object::{LittleEndian, LittleEndian as LE};

use self::headers::{identify, read_sections, read_segments};
use self::reader::Contents;
use super::unusable::Flaw;
use super::{FileOffset, LinkAddress, limits};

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

#[derive(Clone, Copy)]
pub struct Segment {
    pub kind: u32,
    pub executable: bool,
    pub writable: bool,
    pub address: u64,
    pub offset: u64,
    /// Bytes that come from the file.
    pub size: u64,
    align: u64,
}

#[derive(Clone, Copy, Default)]
pub struct SectionHeader {
    pub name: u32,
    pub kind: u32,
    pub flags: u64,
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub link: u32,
}

impl SectionHeader {
    pub fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }
}

pub struct Elf {
    pub contents: Contents,
    pub arch: Arch,
    /// `ET_EXEC` rather than `ET_DYN`.
    pub fixed_address: bool,
    pub segments: Vec<Segment>,
    pub sections: Vec<SectionHeader>,
    section_names: Vec<u8>,
}

impl Elf {
    pub fn parse(contents: Contents) -> Result<Elf, Flaw> {
        let start = contents.read("header", 0, contents.size().min(256))?;
        let (header, arch) = identify(&start)?;
        let segments = read_segments(&contents, header)?;
        let sections = read_sections(&contents, header)?;
        let names_index = match header.e_shstrndx.get(LE) {
            elf::SHN_XINDEX => sections.first().map_or(0, |first| first.link as usize),
            index => index.into(),
        };
        let mut elf = Elf {
            contents,
            arch,
            fixed_address: header.e_type.get(LE) == elf::ET_EXEC,
            segments,
            sections,
            section_names: Vec::new(),
        };
        if let Some(names) = elf.sections.get(names_index) {
            elf.section_names = elf.small_data("list of section names", names)?;
        }
        Ok(elf)
    }

    /// Fails unless the file holds all that the loader maps from it.
    pub fn check_loadable(&self) -> Result<(), Flaw> {
        if self.loads().next().is_none() {
            return Err(Flaw::Unsupported(
                "an object file that has not been linked".into(),
            ));
        }
        if (self.section(".text")).is_some_and(|text| text.kind == elf::SHT_NOBITS) {
            return Err(Flaw::OnlyDebugInfo);
        }
        match self.loads().all(|s| self.contents.holds(s.offset, s.size)) {
            true => Ok(()),
            false => Err(Flaw::Truncated("code or data")),
        }
    }

    pub fn loads(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|s| s.kind == elf::PT_LOAD)
    }

    pub fn segment(&self, kind: u32) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.kind == kind)
    }

    /// The loaded segment whose file contents hold `address`.
    pub fn load_at(&self, address: LinkAddress) -> Option<&Segment> {
        self.loads()
            .find(|load| address.0 >= load.address && address.0 - load.address < load.size)
    }

    /// How much of its segment lies at and after `address`.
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
        self.loads()
            .find(|load| offset.0 >= load.offset && offset.0 - load.offset < load.size)
            .map(|load| LinkAddress(load.address + (offset.0 - load.offset)))
    }

    /// Exactly `size` bytes, all from one segment.
    pub fn read(&self, address: LinkAddress, size: u64) -> Result<Vec<u8>, Flaw> {
        let offset = self
            .file_offset(address)
            .filter(|_| size <= self.bytes_from(address))
            .ok_or(Flaw::Malformed("an address lies outside its segments"))?;
        self.contents.read("segment", offset.0, size)
    }

    pub fn section(&self, name: &str) -> Option<&SectionHeader> {
        self.sections.iter().find(|section| {
            self.section_names
                .get(section.name as usize..)
                .and_then(|rest| rest.strip_prefix(name.as_bytes()))
                .is_some_and(|rest| rest.first() == Some(&0))
        })
    }

    pub fn section_of_kind(&self, kind: u32) -> Option<&SectionHeader> {
        self.sections.iter().find(|section| section.kind == kind)
    }

    /// The string table that `section` refers to.
    pub fn strings_of(&self, section: &SectionHeader) -> Result<Vec<u8>, Flaw> {
        let strings = self
            .sections
            .get(section.link as usize)
            .ok_or(Flaw::Malformed("a string table is missing"))?;
        self.data("string table", strings)
    }

    /// A section's contents, unpacked if they are compressed.
    pub fn data(&self, what: &'static str, section: &SectionHeader) -> Result<Vec<u8>, Flaw> {
        self.data_within(what, section, limits::TABLE_BYTES)
    }

    pub fn small_data(&self, what: &'static str, section: &SectionHeader) -> Result<Vec<u8>, Flaw> {
        self.data_within(what, section, limits::SMALL_TABLE_BYTES)
    }

    pub fn data_within(
        &self,
        what: &'static str,
        section: &SectionHeader,
        limit: u64,
    ) -> Result<Vec<u8>, Flaw> {
        if matches!(section.kind, elf::SHT_NOBITS | elf::SHT_NULL) {
            return Ok(Vec::new());
        }
        if !self.contents.holds(section.offset, section.size) {
            return Err(Flaw::Truncated(what));
        }
        Flaw::check_size(what, section.size, limit)?;
        let bytes = self.contents.read(what, section.offset, section.size)?;
        if section.has(elf::SHF_COMPRESSED) {
            return compressed::section(what, &bytes, limit);
        }
        Ok(bytes)
    }

    pub fn has_symtab(&self) -> bool {
        self.section_of_kind(elf::SHT_SYMTAB).is_some()
    }

    pub fn has_dwarf(&self) -> bool {
        let info = self.section(".debug_info").or(self.section(".zdebug_info"));
        info.is_some_and(|info| info.kind != elf::SHT_NOBITS)
    }

    /// The GNU build-id in hexadecimal.
    pub fn build_id(&self) -> Option<String> {
        // A debug file's program headers are copies, whose offsets may point anywhere.
        let section = self.section(".note.gnu.build-id");
        let section = section.map(|section| (section.offset, section.size, 4));
        let segments = self.segments.iter().filter(|s| s.kind == elf::PT_NOTE);
        let segments = segments.map(|segment| (segment.offset, segment.size, segment.align));
        section.into_iter().chain(segments).find_map(|place| {
            let (offset, size, align) = place;
            let bytes = self.contents.read("note", offset, size.min(1 << 16)).ok()?;
            let id = NoteIterator::<FileHeader64<LittleEndian>>::new(LE, align, &bytes)
                .ok()?
                .map_while(Result::ok)
                .find(|note| note.name() == b"GNU" && note.n_type(LE) == elf::NT_GNU_BUILD_ID)?
                .desc();
            build_id_text(id)
        })
    }
}

/// In hexadecimal, if it has a length that a build-id can have.
pub fn build_id_text(id: &[u8]) -> Option<String> {
    let digits = id.iter().map(|byte| format!("{byte:02x}"));
    (2..=64).contains(&id.len()).then(|| digits.collect())
}
