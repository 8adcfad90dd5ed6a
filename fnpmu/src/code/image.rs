//! One object as the analysis sees it: pieces of code, and where its calls lead.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use super::decode::{self, Convention, Instruction};
use super::unwind::{Frames, UnwindIndex};
use super::{Skip, critical};
use crate::binary::{LinkAddress, Object, RelocationTarget};
use crate::model::SkipKind;

/// The longest piece of code that is decoded.
pub const MAX_CODE_BYTES: u64 = 1 << 20;

/// What a call or tail call goes to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Callee {
    Local(u64),
    /// Whatever the loader binds to this name.
    Import(String),
    /// Whatever the IFUNC resolver at this address returns.
    Resolved(u64),
    Unknown,
}

pub struct Image {
    pub object: Arc<Object>,
    pub convention: &'static Convention,
    unwind: OnceCell<UnwindIndex>,
    restartable: OnceCell<Vec<Range<u64>>>,
    offset_tables: Vec<Range<u64>>,
}

impl Image {
    pub fn new(object: Arc<Object>) -> Image {
        let offset_tables = [".got", ".got.plt"]
            .iter()
            .filter_map(|name| object.section(name));
        Image {
            convention: decode::convention(object.arch()),
            unwind: OnceCell::new(),
            restartable: OnceCell::new(),
            offset_tables: offset_tables
                .map(|table| table.address.0..table.address.0.saturating_add(table.size))
                .collect(),
            object,
        }
    }

    fn unwind(&self) -> &UnwindIndex {
        self.unwind.get_or_init(|| UnwindIndex::read(&self.object))
    }

    pub fn frames(&self, code: &Range<u64>) -> Result<Frames, Skip> {
        self.unwind()
            .frames(&self.object, code)
            .ok_or_else(|| SkipKind::Undecodable.because("its exception tables cannot be read"))
    }

    /// The function, or split-off part of one, that holds `address`.
    pub fn bounds(&self, address: u64) -> Option<Range<u64>> {
        let symbol = self.object.symbol_at(LinkAddress(address));
        match symbol.filter(|symbol| symbol.size > 0) {
            Some(symbol) => Some(symbol.address.0..symbol.address.0.checked_add(symbol.size)?),
            None => self
                .unwind()
                .bounds(address)
                .or_else(|| self.start_up_bounds(address)),
        }
    }

    pub fn function_around(&self, address: u64) -> Result<Range<u64>, Skip> {
        self.bounds(address).ok_or_else(|| {
            SkipKind::NoBounds.because("it is in no function that has a size or unwind data")
        })
    }

    /// The bounds of the C runtime's start-up code, which has neither sizes nor unwind data, but
    /// holds no data either.
    fn start_up_bounds(&self, address: u64) -> Option<Range<u64>> {
        const MAX_BYTES: u64 = 256;
        let section = match self.name(address)? {
            "_init" => ".init",
            "_fini" => ".fini",
            "deregister_tm_clones"
            | "register_tm_clones"
            | "__do_global_dtors_aux"
            | "frame_dummy" => ".text",
            _ => return None,
        };
        let section = self.object.section(section)?;
        let symbols = self.object.symbols();
        let next = symbols.get(symbols.partition_point(|symbol| symbol.address.0 <= address));
        let end = section
            .address
            .0
            .checked_add(section.size)?
            .min(next.map_or(u64::MAX, |next| next.address.0));
        (1..=MAX_BYTES)
            .contains(&end.checked_sub(address)?)
            .then_some(address..end)
    }

    /// The raw name of the symbol that starts at `address`.
    pub fn name(&self, address: u64) -> Option<&str> {
        let symbol = self.object.symbol_at(LinkAddress(address))?;
        (symbol.address.0 == address).then(|| self.object.raw_name(symbol))
    }

    pub fn callee_name<'a>(&'a self, callee: &'a Callee) -> Option<&'a str> {
        match callee {
            Callee::Local(address) => self.name(*address),
            Callee::Import(name) => Some(name),
            Callee::Resolved(_) | Callee::Unknown => None,
        }
    }

    pub fn is_cold_part(&self, address: u64) -> bool {
        let name = self.name(address).unwrap_or_default();
        !self.is_go(address) && name.split('.').skip(1).any(|suffix| suffix == "cold")
    }

    /// Whether a function may start here. Without a symbol, a cold part looks the same.
    pub fn starts_function(&self, address: u64) -> bool {
        !self.is_cold_part(address) && self.bounds(address).is_some_and(|b| b.start == address)
    }

    pub fn is_go(&self, address: u64) -> bool {
        self.object
            .go()
            .is_some_and(|go| go.contains(LinkAddress(address)))
    }

    pub fn sweep(&self, code: &Range<u64>) -> Result<Vec<Instruction>, Skip> {
        let length = code.end.saturating_sub(code.start);
        if length > MAX_CODE_BYTES {
            return Err(too_large());
        }
        let bytes = self
            .object
            .read(LinkAddress(code.start), length as usize)
            .map_err(|_| SkipKind::Undecodable.because("its code is not in the file"))?;
        Ok(decode::sweep(self.object.arch(), code.start, &bytes))
    }

    /// Reads up to `length` bytes, and fewer where the segment ends before that.
    pub fn read_some(&self, address: u64, length: usize) -> Vec<u8> {
        let read = |length| self.object.read(LinkAddress(address), length).ok();
        read(length).unwrap_or_else(|| {
            let (mut best, mut beyond) = (Vec::new(), length);
            while best.len() + 1 < beyond {
                let middle = best.len().midpoint(beyond);
                match read(middle) {
                    Some(bytes) => best = bytes,
                    None => beyond = middle,
                }
            }
            best
        })
    }

    /// The first few instructions at an address that is known to start one.
    pub fn peek(&self, address: u64) -> Vec<Instruction> {
        decode::sweep(self.object.arch(), address, &self.read_some(address, 64))
    }

    pub fn relocation(&self, slot: u64) -> Option<&RelocationTarget> {
        let relocations = self.object.relocations();
        let found = relocations.binary_search_by_key(&slot, |relocation| relocation.address.0);
        Some(&relocations[found.ok()?].target)
    }

    /// Whether the loader may patch the instruction here. A probe would run the unpatched bytes,
    /// which the kernel copies from the file (`copy_insn` in kernel/events/uprobes.c).
    pub fn is_relocated(&self, address: u64) -> bool {
        let relocations = self.object.relocations();
        let next = relocations.partition_point(|relocation| relocation.address.0 <= address);
        relocations
            .get(next)
            .is_some_and(|relocation| relocation.address.0 - address < 8)
    }

    pub fn is_restartable(&self, address: u64) -> bool {
        let ranges = self.restartable.get_or_init(|| critical::restartable(self));
        let next = ranges.partition_point(|range| range.start <= address);
        ranges[..next]
            .last()
            .is_some_and(|range| range.contains(&address))
    }

    pub fn is_loader_slot(&self, slot: u64) -> bool {
        self.offset_tables.iter().any(|table| table.contains(&slot))
    }

    /// Where a call through `slot` goes. Only the loader's own tables are trusted not to change.
    pub fn through_slot(&self, slot: u64) -> Callee {
        if !self.is_loader_slot(slot) {
            return Callee::Unknown;
        }
        match self.relocation(slot) {
            Some(RelocationTarget::Symbol(name)) => Callee::Import(name.clone()),
            Some(RelocationTarget::Relative(address)) => Callee::Local(address.0),
            Some(RelocationTarget::Irelative(resolver)) => Callee::Resolved(resolver.0),
            None => Callee::Unknown,
        }
    }

    /// The code of this object that `slot` points to, unless another object takes the name.
    pub fn own_definition(&self, slot: u64) -> Option<u64> {
        match self.through_slot(slot) {
            Callee::Local(address) => Some(address),
            Callee::Import(name) => Some(self.object.exported(&name).first()?.address.0),
            Callee::Resolved(_) | Callee::Unknown => None,
        }
    }
}

pub fn too_large() -> Skip {
    SkipKind::TooLarge.because("it is too large or too tangled to analyse")
}
