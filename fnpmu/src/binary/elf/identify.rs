//! Tells from its first bytes whether fnpmu can use a file, and if not, what the file is.

use object::elf::{self, FileHeader64};
use object::read::elf::FileHeader as _;
use object::{LittleEndian as LE, ReadRef};

use super::Arch;
use crate::binary::unusable::Flaw;

pub fn identify(start: &[u8]) -> Result<(&FileHeader64<LE>, Arch), Flaw> {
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
    let header: &FileHeader64<LE> = start.read_at(0).or(Err(Flaw::Truncated("header")))?;
    match header.e_type(LE) {
        // The files that `dwz` shares between debug files call themselves relocatable.
        elf::ET_EXEC | elf::ET_DYN | elf::ET_REL => {}
        elf::ET_CORE => return unsupported("a core dump"),
        _ => return Err(Flaw::Malformed("its file type is unknown")),
    }
    match header.e_machine(LE) {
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
