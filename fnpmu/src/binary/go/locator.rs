//! Finds a Go program's version, its function table and the code that the table describes.

use std::ops::Range;

use memchr::memmem;

use super::pclntab::{HEADER_BYTES, Table};
use crate::binary::elf::relocations::{self, Relocation, RelocationTarget};
use crate::binary::elf::{Elf, Segment};
use crate::binary::{LinkAddress, limits};

const BUILD_INFO_MAGIC: &[u8] = b"\xff Go buildinf:";

/// Indexes of 8-byte words in the runtime's `moduledata`, unchanged since Go 1.16.
const MODULE_NAMES: u64 = 1;
const MODULE_FUNCTIONS: u64 = 13;
const MODULE_FUNCTIONS_LEN: u64 = 14;
const MODULE_MIN_PC: u64 = 20;
const MODULE_MAX_PC: u64 = 21;

/// The most addresses that are tried as the start of `moduledata`.
const MAX_CANDIDATES: usize = 64;

pub struct Locator<'a> {
    image: &'a Elf,
    build_info: Option<LinkAddress>,
    relocations: Vec<Relocation>,
}

impl Locator<'_> {
    /// Returns `None` if the file holds no Go code.
    pub fn of(image: &Elf) -> Option<Locator<'_>> {
        let build_info = match image.section_bounds(".go.buildinfo") {
            Some(section) => Some(section.address),
            None if image.section(".text").is_some() => None,
            None => search(image, |load| load.writable, BUILD_INFO_MAGIC).next(),
        };
        let marks = [".gopclntab", ".data.rel.ro.gopclntab", ".note.go.buildid"];
        let marked = marks.iter().any(|name| image.section(name).is_some());
        (marked || build_info.is_some()).then(|| Locator {
            image,
            build_info,
            relocations: relocations::read(image).unwrap_or_default(),
        })
    }

    pub fn minor_version(&self) -> Option<u32> {
        let start = self.build_info?;
        let info = self.image.read_up_to(start, 96)?;
        // From Go 1.18 the version follows the header. Before, the header points to a Go string.
        let text = if info.get(15)? & 2 == 0 {
            let string = self.pointer(start, 2)?;
            let (data, length) = (self.pointer(string, 0)?, self.pointer(string, 1)?.0);
            self.image.read_up_to(data, length.min(64))?
        } else {
            let (&length, data) = info.get(32..)?.split_first()?;
            data[..data.len().min(length.into())].to_vec()
        };
        let minor = &text[memmem::find(&text, b"go1.")? + 4..];
        let digits = minor.iter().take_while(|b| b.is_ascii_digit()).count();
        str::from_utf8(&minor[..digits]).ok()?.parse().ok()
    }

    /// Returns the function table, and the range of addresses that its functions cover.
    ///
    /// The table's own text start is absent from Go 1.26 and unrelocated in some PIEs, and `.text`
    /// begins with C in a cgo program. So the addresses come from `moduledata`, as they do for the
    /// runtime.
    pub fn function_table(&self) -> Result<(Vec<u8>, Range<LinkAddress>), &'static str> {
        let sections = [".gopclntab", ".data.rel.ro.gopclntab"].into_iter();
        let named = sections.filter_map(|name| Some(self.image.section_bounds(name)?.address));
        // An external linker may merge the table into another section. This is the part of its
        // magic number and padding that all versions share.
        let found = search(self.image, |_| true, b"\xff\xff\xff\0\0");
        let found = found.map(|at| LinkAddress(at.0.wrapping_sub(1)));
        let mut problem = "its Go function table is missing, or older than Go 1.16";
        let headers = named.chain(found).filter_map(|address| {
            let header = self.image.read(address, HEADER_BYTES).ok()?;
            Some((address, Table::parse(&header).ok()?.names_offset()))
        });
        for (address, names_offset) in headers.take(4) {
            problem = "nothing confirms where its Go code starts";
            if let Some(found) = self.confirm(address, names_offset) {
                return Ok(found);
            }
        }
        Err(problem)
    }

    /// Looks for the `moduledata` that points to both the table's header and its names.
    fn confirm(&self, table: LinkAddress, names: u64) -> Option<(Vec<u8>, Range<LinkAddress>)> {
        let slots = self.relocations.iter();
        let relocated = slots
            .filter(|slot| slot.target == RelocationTarget::Relative(table))
            .map(|slot| slot.address);
        let pointer = table.0.to_le_bytes();
        let unrelocated = search(self.image, |load| load.writable, &pointer);
        let module = relocated
            .chain(unrelocated)
            .take(MAX_CANDIDATES)
            .find(|&module| {
                self.pointer(module, MODULE_NAMES).map(|at| at.0) == table.0.checked_add(names)
            })?;
        let word = |index| self.pointer(module, index);
        let end = u64::checked_add(word(MODULE_FUNCTIONS)?.0, word(MODULE_FUNCTIONS_LEN)?.0)?;
        let text = word(MODULE_MIN_PC)?..word(MODULE_MAX_PC)?;
        let length = text.end.0.checked_sub(text.start.0)?;
        if !self.image.is_code(text.start) || length > self.image.bytes_from(text.start) {
            return None;
        }
        let bytes = self.image.read_up_to(table, end.checked_sub(table.0)?)?;
        Some((bytes, text))
    }

    /// Reads word `index` of the structure at `start`, relocated as for a load bias of 0.
    fn pointer(&self, start: LinkAddress, index: u64) -> Option<LinkAddress> {
        let address = LinkAddress(start.0.checked_add(8 * index)?);
        let slots = &self.relocations;
        if let Ok(at) = slots.binary_search_by_key(&address, |slot| slot.address)
            && let RelocationTarget::Relative(target) = slots[at].target
        {
            return Some(target);
        }
        let bytes = self.image.read(address, 8).ok()?;
        Some(LinkAddress(u64::from_le_bytes(bytes.try_into().ok()?)))
    }
}

/// Yields the addresses of `needle` in the chosen segments, which are read a piece at a time.
fn search<'a>(
    image: &'a Elf,
    choose: fn(&Segment) -> bool,
    needle: &'a [u8],
) -> impl Iterator<Item = LinkAddress> + 'a {
    const STEP: u64 = 1 << 20;
    let loads = image.loads.iter().filter(move |load| choose(load));
    let starts =
        loads.flat_map(|load| (load.address..load.address + load.size).step_by(STEP as usize));
    let pieces = starts.take((limits::TABLE_BYTES / STEP) as usize);
    let found = pieces.flat_map(move |start| {
        let piece = image.read_up_to(LinkAddress(start), STEP + needle.len() as u64 - 1);
        let piece = piece.unwrap_or_default();
        let found = memmem::find_iter(&piece, needle).map(|at| LinkAddress(start + at as u64));
        found.collect::<Vec<_>>()
    });
    found.take(1 << 20)
}
