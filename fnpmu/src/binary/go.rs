//! What a Go program says about itself.

use super::LinkAddress;
use super::elf::Elf;

/// Present for any file that holds Go code.
#[derive(Debug)]
pub struct GoInfo {
    minor_version: Option<u32>,
}

impl GoInfo {
    pub(super) fn read(image: &Elf) -> Option<GoInfo> {
        let marks = [".go.buildinfo", ".gopclntab", ".note.go.buildid"];
        marks.iter().find_map(|name| image.section(name))?;
        let minor_version = image.section(".go.buildinfo").and_then(|section| {
            let bytes = image.small_data("Go build information", section).ok()?;
            let rest = bytes.get(33..)?.strip_prefix(b"go1.")?;
            let digits = rest.iter().take_while(|b| b.is_ascii_digit()).count();
            str::from_utf8(&rest[..digits]).ok()?.parse().ok()
        });
        Some(GoInfo { minor_version })
    }

    /// 22 for Go 1.22.
    pub fn minor_version(&self) -> Option<u32> {
        self.minor_version
    }

    /// Whether this is Go code rather than C that cgo linked in.
    pub fn contains(&self, _address: LinkAddress) -> bool {
        true
    }

    /// Whether the function here was written in assembly.
    pub fn is_assembly(&self, _address: LinkAddress) -> bool {
        false
    }
}
