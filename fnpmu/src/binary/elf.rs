//! The skeleton of an ELF image: its header, segments and sections.

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::NoteIterator;
use object::{CompressedData, CompressionFormat, LittleEndian, LittleEndian as LE};

use super::source::{Source, record, records};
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
pub(super) struct Segment {
    pub kind: u32,
    pub executable: bool,
    pub address: u64,
    pub offset: u64,
    /// Bytes that come from the file.
    pub size: u64,
    align: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct SectionHeader {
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

pub(super) struct Elf {
    pub source: Source,
    pub arch: Arch,
    /// `ET_EXEC` rather than `ET_DYN`.
    pub fixed_address: bool,
    pub segments: Vec<Segment>,
    pub sections: Vec<SectionHeader>,
    section_names: Vec<u8>,
}

/// Real files have about a dozen. Every address look-up walks them.
const MAX_SEGMENTS: u64 = 256;

impl Elf {
    pub fn parse(source: Source) -> Result<Elf, Flaw> {
        let start = source.read("header", 0, source.size().min(256))?;
        let (header, arch) = identify(&start)?;
        let segments = read_segments(&source, header)?;
        let sections = read_sections(&source, header)?;
        let names_index = match header.e_shstrndx.get(LE) {
            elf::SHN_XINDEX => sections.first().map_or(0, |first| first.link as usize),
            index => index.into(),
        };
        let mut elf = Elf {
            source,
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
        let load = self
            .load_at(address)
            .filter(|load| size <= load.size - (address.0 - load.address))
            .ok_or(Flaw::Malformed("an address lies outside its segments"))?;
        let offset = load.offset + (address.0 - load.address);
        self.source.read("segment", offset, size)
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
        if !self.source.holds(section.offset, section.size) {
            return Err(Flaw::Truncated(what));
        }
        Flaw::check_size(what, section.size, limit)?;
        let bytes = self.source.read(what, section.offset, section.size)?;
        if section.has(elf::SHF_COMPRESSED) {
            return decompress(what, &bytes, limit);
        }
        Ok(bytes)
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
            let bytes = self.source.read("note", offset, size.min(1 << 16)).ok()?;
            let id = NoteIterator::<FileHeader64<LittleEndian>>::new(LE, align, &bytes)
                .ok()?
                .map_while(Result::ok)
                .find(|note| note.name() == b"GNU" && note.n_type(LE) == elf::NT_GNU_BUILD_ID)?
                .desc();
            (2..=64)
                .contains(&id.len())
                .then(|| id.iter().map(|byte| format!("{byte:02x}")).collect())
        })
    }
}

fn identify(start: &[u8]) -> Result<(&FileHeader64<LittleEndian>, Arch), Flaw> {
    if !start.starts_with(&elf::ELFMAG) {
        return Err(Flaw::NotElf(describe_other(start)));
    }
    let unsupported = |what: &str| Err(Flaw::Unsupported(what.to_owned()));
    match start[4..] {
        [elf::ELFCLASS32, ..] => return unsupported("a 32-bit ELF file"),
        [_, elf::ELFDATA2MSB, ..] => return unsupported("a big-endian ELF file"),
        [elf::ELFCLASS64, elf::ELFDATA2LSB, ..] | [] | [_] => {}
        _ => return Err(Flaw::Malformed("its class or byte order is unknown")),
    }
    let header: &FileHeader64<LittleEndian> = record(start, 0).ok_or(Flaw::Truncated("header"))?;
    match header.e_type.get(LE) {
        elf::ET_EXEC | elf::ET_DYN => {}
        elf::ET_REL => return unsupported("an object file that has not been linked"),
        elf::ET_CORE => return unsupported("a core dump"),
        _ => return Err(Flaw::Malformed("its file type is unknown")),
    }
    match header.e_machine.get(LE) {
        elf::EM_X86_64 => Ok((header, Arch::X86_64)),
        elf::EM_AARCH64 => Ok((header, Arch::Aarch64)),
        other => unsupported(&format!("for another processor (ELF machine {other})")),
    }
}

fn describe_other(start: &[u8]) -> String {
    if let Some(line) = start.strip_prefix(b"#!") {
        let line = line.split(|&byte| byte == b'\n').next().unwrap_or_default();
        return format!(
            "a script run by `{}`, not machine code; name the interpreter or the program that the script starts",
            line.trim_ascii().escape_ascii()
        );
    }
    match start {
        [] => "empty",
        [b'!', b'<', b'a', b'r', b'c', b'h', ..] => {
            "a static library; name the program that it is linked into"
        }
        _ => "not an ELF program or library",
    }
    .to_owned()
}

fn read_segments(
    source: &Source,
    header: &FileHeader64<LittleEndian>,
) -> Result<Vec<Segment>, Flaw> {
    type Raw = ProgramHeader64<LittleEndian>;
    const WHAT: &str = "list of segments";
    let count = u64::from(header.e_phnum.get(LE));
    Flaw::check_count(WHAT, count, MAX_SEGMENTS)?;
    if count > 0 && usize::from(header.e_phentsize.get(LE)) != size_of::<Raw>() {
        return Err(Flaw::Malformed("its program headers have the wrong size"));
    }
    let size = count * size_of::<Raw>() as u64;
    let bytes = source.read(WHAT, header.e_phoff.get(LE), size)?;
    records::<Raw>(&bytes)
        .iter()
        .map(|raw| {
            let segment = Segment {
                kind: raw.p_type.get(LE),
                executable: raw.p_flags.get(LE) & elf::PF_X != 0,
                address: raw.p_vaddr.get(LE),
                offset: raw.p_offset.get(LE),
                size: raw.p_filesz.get(LE),
                align: raw.p_align.get(LE),
            };
            let end = segment
                .address
                .max(segment.offset)
                .checked_add(segment.size);
            end.map(|_| segment)
                .ok_or(Flaw::Malformed("a segment wraps around"))
        })
        .collect()
}

fn read_sections(
    source: &Source,
    header: &FileHeader64<LittleEndian>,
) -> Result<Vec<SectionHeader>, Flaw> {
    type Raw = SectionHeader64<LittleEndian>;
    const WHAT: &str = "list of sections";
    let (offset, count) = (header.e_shoff.get(LE), u64::from(header.e_shnum.get(LE)));
    if offset == 0 || count == 0 {
        return Ok(Vec::new());
    }
    if usize::from(header.e_shentsize.get(LE)) != size_of::<Raw>() {
        return Err(Flaw::Malformed("its section headers have the wrong size"));
    }
    let bytes = source.read(WHAT, offset, count * size_of::<Raw>() as u64)?;
    let headers = records::<Raw>(&bytes).iter().map(|raw| SectionHeader {
        name: raw.sh_name.get(LE),
        kind: raw.sh_type.get(LE),
        flags: raw.sh_flags.get(LE),
        address: raw.sh_addr.get(LE),
        offset: raw.sh_offset.get(LE),
        size: raw.sh_size.get(LE),
        link: raw.sh_link.get(LE),
    });
    Ok(headers.collect())
}

fn decompress(what: &'static str, bytes: &[u8], limit: u64) -> Result<Vec<u8>, Flaw> {
    const DAMAGED: Flaw = Flaw::Malformed("a compressed section cannot be unpacked");
    let (header, data) =
        object::from_bytes::<elf::CompressionHeader64<LittleEndian>>(bytes).or(Err(DAMAGED))?;
    let uncompressed_size = header.ch_size.get(LE);
    Flaw::check_size(what, uncompressed_size, limit)?;
    let format = match header.ch_type.get(LE) {
        elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
        elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
        _ => return Err(DAMAGED),
    };
    let packed = CompressedData {
        format,
        data,
        uncompressed_size,
    };
    Ok(packed.decompress().or(Err(DAMAGED))?.into_owned())
}
