//! The other functions that a match has to do with: those that were moved out of it, and those that
//! share its code.

use std::collections::BTreeSet;

use super::demangle::Demangler;
use super::find::{Match, MatchKind, Search};
use super::moved::{self, Relation};
use super::pattern::Pattern;
use super::suffix::{self, Fragment};
use crate::binary::{Object, SymbolKind};

impl Search<'_> {
    /// Finds the code that was moved out of the functions that `pattern` selects. Each match has
    /// the label of that function.
    pub fn moved(&self, pattern: &Pattern) -> Vec<(Match, Relation)> {
        let object = self.object;
        let Some(matcher) = pattern.matcher().filter(|it| it.version.is_none()) else {
            return Vec::new();
        };
        let mut demangler = Demangler::new();
        let symbols = self.symbols.of(matcher).map(|at| &object.symbols()[at]);
        let found = symbols.filter_map(|symbol| {
            let origin = moved::origin(object.raw_name(symbol), matcher, &mut demangler)?;
            let found = Match {
                label: origin.label,
                address: symbol.address,
                size: symbol.size,
                kind: MatchKind::Function,
            };
            Some((found, origin.relation))
        });
        found.collect()
    }
}

impl Match {
    /// Whether its label is that of a Rust closure, which an `async` block is too.
    pub fn is_closure(&self) -> bool {
        moved::around_closure(&self.label).is_some()
    }
}

impl Object {
    /// Returns the labels of the other functions that have their code where `found` has.
    pub fn sharers(&self, found: &Match) -> BTreeSet<String> {
        let symbols = self.table.starting_at(found.address);
        if symbols.len() < 2 || found.kind == MatchKind::Ifunc {
            return BTreeSet::new();
        }
        let functions = symbols.iter().filter(|it| it.kind == SymbolKind::Function);
        let labels = functions.map(|symbol| self.display_name(symbol));
        labels
            .filter(|label| !is_one_function(label, &found.label))
            .collect()
    }
}

/// Whether a symbol's label and a match's, which have one address, are names of one function. A
/// match can have a version or a suffix, and libraries add reserved names such as `__libc_malloc`.
pub(super) fn is_one_function(a: &str, b: &str) -> bool {
    let b = b.split('@').next().unwrap_or_default();
    let (b, _) = if a == b {
        (b, Fragment::Whole)
    } else {
        suffix::split(b)
    };
    let is_reserved_for = |a: &str, b: &str| {
        a.starts_with('_') && !a.contains("::") && a.contains(b.trim_start_matches('_'))
    };
    let is_body_of = |a, b| moved::around_closure(a) == Some(b);
    a == b
        || [(a, b), (b, a)]
            .iter()
            .any(|(a, b)| is_reserved_for(a, b) || is_body_of(a, b))
}
