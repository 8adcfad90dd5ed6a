//! Searches an object's code for the bytes that may refer to a slot of the GOT.

use std::ops::Range;

use memchr::memmem;

use crate::binary::{Arch, LinkAddress};
use crate::code::image::Image;

/// How many bytes are searched at once. No more than two values of a displacement's upper half
/// can then lead to one slot.
const CHUNK: u64 = 1 << 16;
/// How far before an arm64 load the `adrp` that finds its page may be.
const PAGE_REACH: u64 = 4096;

/// The sections that hold the linker's stubs.
pub fn stub_sections(image: &Image) -> Vec<Range<u64>> {
    let sections = [".plt", ".plt.sec", ".plt.got"].into_iter();
    let sections = sections.filter_map(|name| image.object.section(name));
    Vec::from_iter(sections.map(|it| it.address.0..it.address.0.saturating_add(it.size)))
}

/// Returns an address within each instruction that may refer to `slot`. Only decoding can tell
/// whether it does. Returns `None` if the code cannot be read.
pub fn candidates(image: &Image, slot: u64) -> Option<Vec<u64>> {
    let mut code = stub_sections(image);
    if code.is_empty() || !is_only_for_stub(image, slot) {
        let segments = image.object.code_segments();
        code = Vec::from_iter(segments.map(|it| it.start.0..it.end.0));
    }
    let mut found = Vec::new();
    for code in code {
        for start in code.clone().step_by(CHUNK as usize) {
            let read = |from: u64, to: u64| {
                let length = to.min(code.end) - from;
                image.object.read(LinkAddress(from), length as usize).ok()
            };
            match image.object.arch() {
                Arch::X86_64 => {
                    let bytes = read(start, start.saturating_add(CHUNK + 3))?;
                    found.extend(displacements(start, &bytes, slot));
                }
                Arch::Aarch64 => {
                    let from = start.saturating_sub(PAGE_REACH).max(code.start);
                    let bytes = read(from, start.saturating_add(CHUNK))?;
                    found.extend(loads(from, &bytes, slot).filter(|at| *at >= start));
                }
            }
        }
    }
    Some(found)
}

/// Whether the slot has a `JUMP_SLOT` relocation, which a linker makes only for its own stub.
fn is_only_for_stub(image: &Image, slot: u64) -> bool {
    let table = image.object.section_data(".rela.plt").unwrap_or_default();
    let mut entries = table.as_chunks::<24>().0.iter();
    entries.any(|entry| entry.starts_with(&slot.to_le_bytes()))
}

/// The x86-64 displacements that lead to `slot`, if they end their instruction.
fn displacements(start: u64, bytes: &[u8], slot: u64) -> Vec<u64> {
    let distance = |at: usize| slot.wrapping_sub(start).wrapping_sub(at as u64 + 4) as u32;
    let upper = |at| ((distance(at) >> 16) as u16).to_le_bytes();
    let mut found = Vec::new();
    for half in [upper(0), upper(CHUNK as usize - 1)] {
        // Matches may overlap, which `find_iter` would skip.
        let (finder, mut at) = (memmem::Finder::new(&half), 0);
        while let Some(further) = bytes.get(at + 2..).and_then(|rest| finder.find(rest)) {
            at += further;
            if bytes[at..].starts_with(&distance(at).to_le_bytes()) {
                found.push(start + at as u64);
            }
            at += 1;
        }
    }
    found.sort_unstable();
    found.dedup();
    found
}

/// The arm64 loads from the slot's offset in a page, whose base an `adrp` of that page has set.
fn loads(start: u64, bytes: &[u8], slot: u64) -> impl Iterator<Item = u64> {
    let words = bytes.as_chunks::<4>().0;
    let word = |index: usize| u32::from_le_bytes(words[index]);
    let address = move |index: usize| start + 4 * index as u64;
    let load = 0xf940_0000 | (slot as u32 & 0xfff) >> 3 << 10;
    let has_page = move |index: &usize| {
        let adrp = 0x9000_0000 | word(*index) >> 5 & 31;
        let mut earlier = (0..*index).rev().take(PAGE_REACH as usize / 4);
        let nearest = earlier.find(|at| word(*at) & 0x9f00_001f == adrp);
        nearest.is_some_and(|at| {
            let pages = (word(at) << 8) as i32 >> 13 << 2 | (word(at) >> 29 & 3) as i32;
            (address(at) >> 12).wrapping_add_signed(pages.into()) == slot >> 12
        })
    };
    (0..words.len())
        .filter(move |index| word(*index) & 0xffff_fc00 == load)
        .filter(has_page)
        .map(address)
}
