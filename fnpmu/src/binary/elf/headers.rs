//! Tells what a file is, and reads its lists of segments and sections.

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::{LittleEndian, LittleEndian as LE};

use super::reader::{Contents, record, records};
use super::{Arch, SectionHeader, Segment};
use crate::binary::unusable::Flaw;

/// Real files have about a dozen. Every address look-up walks them.
const MAX_SEGMENTS: u64 = 256;

pub fn identify(start: &[u8]) -> Result<(&FileHeader64<LittleEndian>, Arch), Flaw> {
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
        // The files that `dwz` shares between debug files call themselves relocatable.
        elf::ET_EXEC | elf::ET_DYN | elf::ET_REL => {}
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

pub fn read_segments(
    contents: &Contents,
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
    let bytes = contents.read(WHAT, header.e_phoff.get(LE), size)?;
    records::<Raw>(&bytes)
        .iter()
        .map(|raw| {
            let segment = Segment {
                kind: raw.p_type.get(LE),
                executable: raw.p_flags.get(LE) & elf::PF_X != 0,
                writable: raw.p_flags.get(LE) & elf::PF_W != 0,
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

pub fn read_sections(
    contents: &Contents,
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
    let bytes = contents.read(WHAT, offset, count * size_of::<Raw>() as u64)?;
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
