//! From an address to the function that the user knows it by, and from that to a pattern.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use crate::binary::{LinkAddress, Object, Pattern, Symbol, SymbolKind};
use crate::code::{Conditions, ObjectIndex, Planner, UnwindIndex};

pub struct Namer {
    pub object: Arc<Object>,
    /// Only for code that no symbol covers.
    nameless: OnceCell<(UnwindIndex, HashMap<LinkAddress, Symbol>)>,
}

impl Namer {
    pub fn new(object: Object) -> Self {
        Self {
            object: Arc::new(object),
            nameless: OnceCell::new(),
        }
    }

    /// In a stripped library, the code that an IFUNC such as `memset` picks goes by the IFUNC.
    pub fn symbol_at(&self, address: LinkAddress) -> Option<Symbol> {
        if let Some(symbol) = self.object.symbol_at(address) {
            return Some(*symbol);
        }
        let (unwind, ifuncs) = (self.nameless)
            .get_or_init(|| (UnwindIndex::read(&self.object), self.implementations()));
        let start = LinkAddress(unwind.bounds(address.0)?.start);
        // A symbol of unknown size covers only its own address.
        let named = self
            .object
            .symbol_at(start)
            .filter(|it| it.address == start);
        named.or(ifuncs.get(&start)).copied()
    }

    /// Code that several IFUNCs can pick goes to the plainest name.
    fn implementations(&self) -> HashMap<LinkAddress, Symbol> {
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

/// The most readable pattern that selects the function called `name`, and no other.
pub fn pattern(object: &Object, name: &str, symbol: &Symbol) -> Option<String> {
    let raw = object.raw_name(symbol);
    let spellings = [
        name.to_owned(),
        escaped(name),
        raw.split('.').next().unwrap_or(raw).to_owned(),
        symbol.address.to_string(),
    ];
    let path = object.path().to_string_lossy();
    let places = [
        format!("{}:", object.label()),
        format!("{path}:"),
        String::new(),
    ];
    let texts =
        (places.iter()).flat_map(|place| spellings.iter().map(move |it| place.clone() + it));
    // A configuration cannot hold the mark of a byte that was not UTF-8.
    texts
        .filter(|text| !text.contains('\u{fffd}'))
        .find(|text| {
            let pattern = Pattern::parse(text).ok().filter(|it| it.applies_to(object));
            let found = pattern.map_or(Vec::new(), |pattern| pattern.find(object));
            !found.is_empty() && found.iter().all(|one| one.label == name)
        })
}

/// What a pattern would take for syntax becomes literal, or else matches any one character.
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
