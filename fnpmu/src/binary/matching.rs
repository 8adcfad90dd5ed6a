//! Which functions of an object a pattern selects, and what they are called.

use std::sync::Arc;

use super::{LinkAddress, Object, Pattern, SymbolKind, glob};

/// One address to probe. Matches with the same label are one function to the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match {
    pub label: String,
    pub address: LinkAddress,
    /// 0 if unknown.
    pub size: u64,
    pub kind: MatchKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatchKind {
    Function,
    /// `f.part.N`: entered from `f`, it is no second call.
    Part,
    /// The address is the resolver's, which must not be probed in the function's place.
    Ifunc,
}

impl Pattern {
    /// One match for each distinct address, in order. It does not ask [`Pattern::applies_to`].
    pub fn find(&self, object: &Object) -> Vec<Match> {
        let mut found: Vec<Match> = Vec::new();
        for symbol in object.symbols() {
            let name = object.raw_name(symbol);
            if !name.contains(".cold") && glob::matches(&self.name, name) {
                found.push(Match {
                    label: name.to_owned(),
                    address: symbol.address,
                    size: symbol.size,
                    kind: match symbol.kind {
                        SymbolKind::Ifunc => MatchKind::Ifunc,
                        SymbolKind::Function if name.contains(".part.") => MatchKind::Part,
                        SymbolKind::Function => MatchKind::Function,
                    },
                });
            }
        }
        found.dedup_by_key(|found| found.address);
        found
    }
}

/// What a pattern that matched nothing may have meant.
pub fn nearest_names(pattern: &Pattern, objects: &[Arc<Object>]) -> Vec<String> {
    let names = (objects.iter().filter(|object| pattern.applies_to(object)))
        .flat_map(|object| object.symbols().iter().map(|s| object.raw_name(s)));
    let nearest = crate::suggest::nearest(&pattern.name, names);
    nearest.into_iter().map(str::to_owned).collect()
}
