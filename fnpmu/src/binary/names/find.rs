//! Finds the functions of an object that a pattern selects, and labels them.

use itertools::Itertools;

use super::demangle::Demangler;
use super::import_path::Completions;
use super::matcher::{NameMatcher, RawName};
use super::pattern::{Criterion, Pattern};
use super::shortlist::Shortlist;
use super::suffix::Fragment;
use crate::binary::{LinkAddress, Object, Symbol, SymbolKind};

/// One address to probe. Matches with the same label are one function to the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Match {
    pub label: String,
    pub address: LinkAddress,
    /// 0 if unknown. Nothing has then shown that an instruction starts at the address.
    pub size: u64,
    pub kind: MatchKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatchKind {
    Function,
    /// A piece `f.part.N` that GCC split off. Entering it from `f` is not a second call.
    Part,
    /// An address at which no named function starts. It may lie inside a function.
    Nameless,
    /// An IFUNC. The address is its resolver's, which must not be probed in the function's place.
    Ifunc,
}

/// A search of one object for many patterns, which goes through its names only once.
pub struct Search<'a> {
    pub(super) object: &'a Object,
    pub(super) symbols: Shortlist<'a>,
}

impl<'a> Search<'a> {
    pub fn new(object: &'a Object, patterns: impl Iterator<Item = &'a Pattern>) -> Self {
        let names = object.symbols().iter().map(|it| object.raw_name(it));
        let symbols = Shortlist::new(patterns.filter_map(Pattern::matcher), names);
        Self { object, symbols }
    }

    /// Like [`Pattern::find`].
    pub fn find(&self, pattern: &Pattern) -> Vec<Match> {
        let object = self.object;
        match &pattern.criterion {
            Criterion::Address(address) => at_address(object, *address).into_iter().collect(),
            Criterion::Name(matcher) => {
                let symbols = || self.symbols.of(matcher).map(|at| &object.symbols()[at]);
                let found = by_name(object, matcher, symbols().map(|it| it.address).dedup());
                match found.is_empty() {
                    true => Completions::among(object, matcher, symbols()).unambiguous(),
                    false => found,
                }
            }
        }
    }
}

impl Pattern {
    /// Returns one match for each address, in order. The caller checks [`Pattern::applies_to`].
    pub fn find(&self, object: &Object) -> Vec<Match> {
        Search::new(object, [self].into_iter()).find(self)
    }
}

impl Object {
    pub(super) fn name_of(&self, symbol: &Symbol) -> RawName<'_> {
        let raw = self.raw_name(symbol);
        match self.go().is_some_and(|go| go.names(symbol.address)) {
            true => RawName::Go(raw),
            false => RawName::Other(raw),
        }
    }

    /// Returns the symbol's name as a user reads it: demangled, and without clone suffixes.
    pub fn display_name(&self, symbol: &Symbol) -> String {
        let (base, _) = self.name_of(symbol).split();
        readable(base)
    }

    pub fn is_rust_function(&self, address: LinkAddress) -> bool {
        let symbol = self.symbol_at(address);
        symbol.is_some_and(|it| super::demangle::is_rust(self.name_of(it).split().0))
    }

    /// The name of the code at `address`, if that is a clone which may take other parameters.
    pub fn clone_with_other_parameters(&self, address: LinkAddress) -> Option<&str> {
        let symbol = self.symbol_at(address)?;
        let (raw, (base, _)) = (self.raw_name(symbol), self.name_of(symbol).split());
        super::suffix::changes_parameters(raw.get(base.len()..)?).then_some(raw)
    }
}

/// Demangles `name`, if it is mangled.
pub fn readable(name: &str) -> String {
    let demangled = Demangler::new().demangle(name);
    demangled.unwrap_or_else(|| name.to_owned())
}

fn by_name(
    object: &Object,
    matcher: &NameMatcher,
    addresses: impl Iterator<Item = LinkAddress>,
) -> Vec<Match> {
    let version = matcher.version.as_ref();
    let mut demangler = Demangler::new();
    let (mut exact, mut loose) = (Vec::new(), Vec::new());
    for aliases in addresses.map(|address| object.table.starting_at(address)) {
        if matches!(object.go(), Some(go) if go.forwards(aliases[0].address)) {
            continue;
        }
        // A resolver often has a plain name too, which a glob must not prefer.
        let of_kind = |kind| aliases.iter().filter(move |alias| alias.kind == kind);
        let selected = of_kind(SymbolKind::Ifunc)
            .chain(of_kind(SymbolKind::Function))
            .filter(|alias| {
                let own = object.table.text(alias.version);
                version.is_none_or(|version| !own.is_empty() && version.matches(own))
            })
            .find_map(|alias| {
                let hit = matcher.select(object.name_of(alias), &mut demangler)?;
                Some((alias, hit))
            });
        let Some((symbol, hit)) = selected else {
            continue;
        };
        let label = match version {
            Some(_) => format!("{}@{}", hit.label, object.table.text(symbol.version)),
            None => hit.label,
        };
        let list = if hit.loose { &mut loose } else { &mut exact };
        list.push(matched(symbol, label, hit.fragment));
    }
    if exact.is_empty() { loose } else { exact }
}

/// Matches an address in code. The planner refuses a nameless one that starts no function.
fn at_address(object: &Object, address: LinkAddress) -> Option<Match> {
    let fragment = |symbol: &Symbol| object.name_of(symbol).split().1;
    let starts_function = |it: &&Symbol| it.address == address && fragment(it) != Fragment::Cold;
    let Some(symbol) = object.symbol_at(address).filter(starts_function) else {
        return object.image.is_code(address).then(|| Match {
            label: address.to_string(),
            address,
            size: 0,
            kind: MatchKind::Nameless,
        });
    };
    Some(matched(
        symbol,
        object.display_name(symbol),
        fragment(symbol),
    ))
}

pub(super) fn matched(symbol: &Symbol, label: String, fragment: Fragment) -> Match {
    Match {
        label,
        address: symbol.address,
        size: symbol.size,
        kind: match (symbol.kind, fragment) {
            (SymbolKind::Ifunc, _) => MatchKind::Ifunc,
            (_, Fragment::Part) => MatchKind::Part,
            _ => MatchKind::Function,
        },
    }
}

#[cfg(any(test, fuzzing))]
impl Pattern {
    /// Returns the label of a function with the symbol `raw`, if the pattern selects it.
    pub(in crate::binary) fn label_for(&self, raw: &str) -> Option<String> {
        let matcher = self.matcher()?;
        let shortlist = Shortlist::new([matcher].into_iter(), [raw].into_iter());
        shortlist.of(matcher).next()?;
        let hit = matcher.select(RawName::Other(raw), &mut Demangler::new())?;
        Some(hit.label)
    }
}
