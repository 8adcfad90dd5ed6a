//! Unwind data: the bounds of functions, where their frames start, and their landing pads.

mod rules;

use std::collections::HashMap;
use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EhFrameOffset, EndianSlice, LittleEndian, Pointer,
    Reader, RegisterRule, UnwindContext, UnwindSection,
};

use super::decode::Register;
use crate::binary::{Arch, LinkAddress, Object};
pub use rules::unwind_rules;

/// The most that is read of one function's table of call sites.
const MAX_CALL_SITE_BYTES: u64 = 1 << 20;

/// The most unwind data that one function may have, with the part that functions share.
const MAX_ENTRY_BYTES: usize = 1 << 20;
const MAX_SHARED_BYTES: usize = 1 << 10;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// The `.eh_frame` section, indexed by address.
pub struct UnwindIndex {
    arch: Arch,
    data: Vec<u8>,
    bases: BaseAddresses,
    entries: Vec<(Range<u64>, usize)>,
}

/// The caller's stack pointer, as a register plus an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameBase {
    pub register: Register,
    pub offset: i64,
}

/// The unwind data of one piece of code.
#[derive(Default)]
pub struct Frames {
    rows: Vec<(Range<u64>, Option<FrameBase>)>,
    /// Stretches of code, sorted, each with the place where an exception in it lands.
    pub landing_pads: Vec<(Range<u64>, u64)>,
    /// The function has no caller, like `_start`.
    pub outermost: bool,
    pub signal_trampoline: bool,
}

impl Frames {
    pub fn base_at(&self, address: u64) -> Option<FrameBase> {
        covering(&self.rows, address)?.1
    }

    pub fn landing_pad(&self, address: u64) -> Option<u64> {
        covering(&self.landing_pads, address).map(|site| site.1)
    }
}

fn covering<T>(sorted: &[(Range<u64>, T)], address: u64) -> Option<&(Range<u64>, T)> {
    let after = sorted.partition_point(|entry| entry.0.start <= address);
    Some(&sorted[after.checked_sub(1)?]).filter(|entry| entry.0.contains(&address))
}

impl UnwindIndex {
    pub fn read(object: &Object) -> UnwindIndex {
        let start = object.section(".eh_frame").map_or(0, |s| s.address.0);
        let mut index = UnwindIndex {
            arch: object.arch(),
            data: object.section_data(".eh_frame").unwrap_or_default(),
            bases: BaseAddresses::default().set_eh_frame(start),
            entries: Vec::new(),
        };
        index.entries = index.list_entries();
        index
    }

    /// Returns the code and the offset of each function's entry, by address.
    fn list_entries(&self) -> Vec<(Range<u64>, usize)> {
        let (mut entries, mut shared) = (Vec::new(), HashMap::new());
        for entry in self.section().entries(&self.bases).map_while(Result::ok) {
            match entry {
                CieOrFde::Cie(cie) if cie.entry_len() <= MAX_SHARED_BYTES => {
                    shared.insert(cie.offset(), cie);
                }
                CieOrFde::Fde(partial) if partial.entry_len() <= MAX_ENTRY_BYTES => {
                    if let Some(cie) = shared.get(&partial.cie_offset().0)
                        && let Ok(fde) = partial.parse(|_, _, _| Ok(cie.clone()))
                    {
                        entries.push((fde.initial_address()..fde.end_address(), fde.offset()));
                    }
                }
                _ => {}
            }
        }
        entries.retain(|entry| !entry.0.is_empty());
        entries.sort_unstable_by_key(|entry| entry.0.start);
        entries
    }

    fn section(&self) -> EhFrame<Bytes<'_>> {
        let mut section = EhFrame::new(&self.data, LittleEndian);
        section.set_address_size(8);
        if self.arch == Arch::Aarch64 {
            section.set_vendor(gimli::Vendor::AArch64);
        }
        section
    }

    pub fn bounds(&self, address: u64) -> Option<Range<u64>> {
        covering(&self.entries, address).map(|entry| entry.0.clone())
    }

    /// The unwind data of `code`. `None` if the landing pads cannot be read, since then some
    /// returns may be out of sight.
    pub fn frames(&self, object: &Object, code: &Range<u64>) -> Option<Frames> {
        let section = self.section();
        let mut frames = Frames::default();
        let mut context = UnwindContext::new();
        let first = self.entries.partition_point(|it| it.0.end <= code.start);
        let overlapping = self.entries[first..].iter().take(16);
        for (range, offset) in overlapping.take_while(|entry| entry.0.start < code.end) {
            let at = EhFrameOffset(*offset);
            let fde = section
                .fde_from_offset(&self.bases, at, EhFrame::cie_from_offset)
                .ok()?;
            let holds_start = range.contains(&code.start);
            frames.signal_trampoline |= holds_start && fde.is_signal_trampoline();
            if let Ok(mut table) = fde.rows(&section, &self.bases, &mut context) {
                while let Ok(Some(row)) = table.next_row() {
                    let rows = row.start_address()..row.end_address();
                    let caller = row.register(fde.cie().return_address_register());
                    frames.outermost |= holds_start && caller == Some(RegisterRule::Undefined);
                    frames.rows.push((rows, self.frame_base(row.cfa())));
                }
            }
            match fde.lsda() {
                None | Some(Pointer::Direct(0)) => {}
                Some(Pointer::Direct(table)) => {
                    let pads = landing_pads(object, table, range.start)?;
                    frames.landing_pads.extend(pads);
                }
                Some(Pointer::Indirect(_)) => return None,
            }
        }
        frames.landing_pads.sort_by_key(|site| site.0.start);
        Some(frames)
    }

    fn frame_base(&self, rule: &CfaRule<usize>) -> Option<FrameBase> {
        let &CfaRule::RegisterAndOffset { register, offset } = rule else {
            return None;
        };
        let register = match (self.arch, register.0) {
            (Arch::X86_64, n @ 0..8) => [0, 2, 1, 3, 6, 7, 5, 4][usize::from(n)],
            (Arch::X86_64, n @ 8..16) | (Arch::Aarch64, n @ 0..32) => n as Register,
            _ => return None,
        };
        Some(FrameBase { register, offset })
    }
}

/// Reads the call sites of a language-specific data area, in the format of GCC and LLVM.
fn landing_pads(object: &Object, table: u64, function: u64) -> Option<Vec<(Range<u64>, u64)>> {
    const OMITTED: u8 = 0xff;
    let header = (4..=32)
        .rev()
        .find_map(|len| object.read(LinkAddress(table), len).ok())?;
    let mut input = Bytes::new(&header, LittleEndian);
    let origin = match input.read_u8().ok()? {
        OMITTED => function,
        encoding @ 0x00..0x10 => number(&mut input, encoding)?,
        encoding @ 0x10..0x20 => {
            let offset = number(&mut input, encoding & 0x0f)?;
            table.checked_add(1)?.wrapping_add(offset)
        }
        _ => return None,
    };
    if input.read_u8().ok()? != OMITTED {
        input.read_uleb128().ok()?;
    }
    let encoding = input.read_u8().ok()?;
    let length = match input.read_uleb128().ok()? {
        0 => return Some(Vec::new()),
        length @ ..=MAX_CALL_SITE_BYTES => length,
        _ => return None,
    };
    let start = table.checked_add((header.len() - input.len()) as u64)?;
    let sites = object.read(LinkAddress(start), length as usize).ok()?;
    let mut input = Bytes::new(&sites, LittleEndian);
    let mut pads = Vec::new();
    while !input.is_empty() {
        let from = function.checked_add(number(&mut input, encoding)?)?;
        let to = from.checked_add(number(&mut input, encoding)?)?;
        let pad = number(&mut input, encoding)?;
        input.read_uleb128().ok()?;
        if pad != 0 {
            pads.push((from..to, origin.checked_add(pad)?));
        }
    }
    Some(pads)
}

fn number(input: &mut Bytes, encoding: u8) -> Option<u64> {
    match encoding {
        0x00 | 0x04 | 0x0c => input.read_u64().ok(),
        0x01 => input.read_uleb128().ok(),
        0x02 => input.read_u16().ok().map(u64::from),
        0x03 => input.read_u32().ok().map(u64::from),
        0x0b => input.read_i32().ok().map(|n| n as u64),
        _ => None,
    }
}
