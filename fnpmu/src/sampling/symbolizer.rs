//! Finds the function that holds an address, and a pattern that selects that function.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use crate::binary::{LinkAddress, Object, Pattern, Symbol, SymbolKind};
use crate::code::{Conditions, ObjectIndex, Planner, UnwindIndex};

pub struct Symbolizer {
    pub object: Arc<Object>,
    /// These two are read only once an address has no symbol.
    unwind: OnceCell<UnwindIndex>,
    ifuncs: OnceCell<HashMap<LinkAddress, Symbol>>,
}

impl Symbolizer {
    pub fn new(object: Object) -> Self {
        Self {
            object: Arc::new(object),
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
        let unwind = self.unwind.get_or_init(|| UnwindIndex::read(&self.object));
        let ifuncs = self.ifuncs.get_or_init(|| self.read_ifuncs());
        let start = LinkAddress(unwind.bounds(address.0)?.start);
        // A symbol of unknown size covers only its own address.
        let named = self.object.symbol_at(start);
        let named = named.filter(|it| it.address == start);
        named.or(ifuncs.get(&start)).copied()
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

/// Returns the most readable pattern that selects the function called `name`, and no other.
pub fn pattern(object: &Object, name: &str, symbol: &Symbol) -> Option<String> {
    let raw = object.raw_name(symbol);
    let spellings = [
        name.to_owned(),
        escaped(name),
        raw.split('.').next().unwrap_or(raw).to_owned(),
        symbol.address.to_string(),
    ];
    let path = object.path().to_string_lossy();
    let prefixes = [
        format!("{}:", object.label()),
        format!("{path}:"),
        String::new(),
    ];
    let with_prefix = |prefix: String| spellings.iter().map(move |it| prefix.clone() + it);
    let texts = prefixes.into_iter().flat_map(with_prefix);
    // U+FFFD stands for a byte that was not UTF-8, which a configuration file cannot name.
    texts
        .filter(|text| !text.contains('\u{fffd}'))
        .find(|text| {
            let pattern = Pattern::parse(text).ok().filter(|it| it.applies_to(object));
            let found = pattern.map_or(Vec::new(), |pattern| pattern.find(object));
            !found.is_empty() && found.iter().all(|one| one.label == name)
        })
}

/// Escapes the characters that are syntax in a pattern. Those that have no escape become `?`.
fn escaped(name: &str) -> String {
    let mut text = String::new();
    for c in name.chars() {
        match c {
            '*' | '?' | '\\' => text.extend(['\\', c]),
            ':' | '@' | '\u{fffd}' => text.push('?'),
            _ => text.push(c),
        }
    }
    text
}
