//! Finds the function that holds an address, also in a stripped file.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use super::{Conditions, ObjectIndex, Planner, UnwindIndex};
use crate::binary::{LinkAddress, Object, Symbol, SymbolKind};

pub struct Symbolizer {
    pub object: Arc<Object>,
    /// These two are read only once an address has no symbol.
    unwind: OnceCell<UnwindIndex>,
    ifuncs: OnceCell<HashMap<LinkAddress, Symbol>>,
}

impl Symbolizer {
    pub fn new(object: Arc<Object>) -> Self {
        Self {
            object,
            unwind: OnceCell::new(),
            ifuncs: OnceCell::new(),
        }
    }

    /// Returns the function at `address`. In a stripped library, the code that an IFUNC such as
    /// `memset` picks gets the IFUNC's symbol.
    pub fn symbol_at(&self, address: LinkAddress) -> Option<Symbol> {
        if let Some(symbol) = self.object.symbol_at(address) {
            return Some(*symbol);
        }
        let ifuncs = self.ifuncs.get_or_init(|| self.read_ifuncs());
        let start = self.start_of(address)?;
        // A symbol of unknown size covers only its own address.
        let named = self.object.symbol_at(start);
        let named = named.filter(|it| it.address == start);
        named.or(ifuncs.get(&start)).copied()
    }

    /// Returns the start of the function at `address`, as its unwind data has it.
    pub fn start_of(&self, address: LinkAddress) -> Option<LinkAddress> {
        let unwind = self.unwind.get_or_init(|| UnwindIndex::read(&self.object));
        Some(LinkAddress(unwind.bounds(address.0)?.start))
    }

    /// Maps each implementation to its IFUNC, or to the one with the plainest name among several.
    fn read_ifuncs(&self) -> HashMap<LinkAddress, Symbol> {
        let symbols = self.object.symbols().iter();
        let mut ifuncs: Vec<_> = symbols.filter(|it| it.kind == SymbolKind::Ifunc).collect();
        ifuncs.dedup_by_key(|symbol| symbol.address);
        ifuncs.sort_by_key(|symbol| {
            let name = self.object.raw_name(symbol);
            (name.starts_with('_'), name.len())
        });
        let mut planner = Planner::new(vec![Arc::clone(&self.object)], Conditions::default());
        let mut found = HashMap::new();
        for symbol in ifuncs {
            for code in planner.ifunc_candidates(ObjectIndex(0), symbol.address) {
                found.entry(code).or_insert(*symbol);
            }
        }
        found
    }
}
