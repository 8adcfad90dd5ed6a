//! Finds the selected functions that were inlined, whose calls no entry probe sees.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;

use super::demangle::Demangler;
use super::matcher::RawName;
use super::moved::{self, Relation};
use super::pattern::Pattern;
use super::related::is_one_function;
use super::shortlist::Shortlist;
use crate::binary::debug::{FunctionKind, InlineIndex, InlinedCopies, InlinedFunction};
use crate::binary::{LinkAddress, Match, Object, Unusable};

/// A function that was inlined somewhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inlined {
    /// The function's label, which is also that of its matches if it has any.
    pub label: String,
    /// The number of places in the code where it was inlined.
    pub sites: u64,
    /// What was inlined is the body of a Rust future.
    pub is_polled: bool,
    /// Its places in the object's index.
    pub entries: BTreeSet<usize>,
}

/// A search of one object's inlined functions for many patterns.
pub struct InlinedSearch<'a> {
    object: &'a Object,
    index: &'a InlineIndex,
    by_name: Shortlist<'a>,
    by_address: HashMap<LinkAddress, Vec<usize>>,
}

impl<'a> InlinedSearch<'a> {
    /// The first search of an object reads all of its DWARF, and later ones reuse the result.
    pub fn new(
        object: &'a Object,
        patterns: impl Iterator<Item = &'a Pattern>,
    ) -> Result<Self, Unusable> {
        let index = object.inline_index()?;
        let names = index.functions.iter().map(|it| &*it.name);
        let by_address = (index.functions.iter().enumerate())
            .flat_map(|(entry, it)| addresses_of(object, it).map(move |address| (address, entry)));
        Ok(Self {
            object,
            index,
            by_name: Shortlist::new(patterns.filter_map(Pattern::matcher), names),
            by_address: by_address.into_group_map(),
        })
    }

    /// Why some inlined functions may be unknown.
    pub fn gap(&self) -> Option<&'a str> {
        self.index.gap.as_deref()
    }

    /// What the DWARF says the code at `address` is. `None` unless it is a Rust future's body.
    pub fn future_at(&self, address: LinkAddress) -> Option<FunctionKind> {
        let entries = self.by_address.get(&address)?.iter();
        let mut kinds = entries.map(|entry| self.index.functions[*entry].kind);
        kinds.find(|kind| *kind != FunctionKind::Plain)
    }

    /// Returns what `pattern` selects, by label. `matches` are the symbols that it selects, in the
    /// order of their addresses.
    pub fn find(&self, pattern: &Pattern, matches: &[Match]) -> Vec<Inlined> {
        let at_matches = matches
            .iter()
            .filter_map(|it| self.by_address.get(&it.address));
        let mut candidates = BTreeSet::from_iter(at_matches.flatten().copied());
        candidates.extend(pattern.matcher().iter().flat_map(|it| self.by_name.of(it)));
        let mut demangler = Demangler::new();
        let mut by_label = BTreeMap::<String, Vec<usize>>::new();
        for entry in candidates {
            let function = &self.index.functions[entry];
            let label = match self.match_for(function, matches) {
                Some(found) => Some(found.label.clone()),
                None => self.select_by_name(function, pattern, &mut demangler),
            };
            if let Some(label) = label {
                by_label.entry(label).or_default().push(entry);
            }
        }
        let function = |entry: &usize| &self.index.functions[*entry];
        let is_future = |entry: &usize| function(entry).kind != FunctionKind::Plain;
        let inlined = by_label.into_iter().map(|(label, mut entries)| {
            // Beside its body, an `async fn` has a function that only makes the future.
            let is_polled = entries.iter().any(is_future);
            entries.retain(|entry| is_future(entry) == is_polled);
            Inlined {
                label,
                sites: entries.iter().map(|entry| function(entry).sites).sum(),
                is_polled,
                entries: entries.into_iter().collect(),
            }
        });
        inlined.filter(|it| it.sites > 0).collect()
    }

    /// Reads where the copies of each of `functions` are. This loads the DWARF anew.
    pub fn copies(&self, functions: &[&Inlined]) -> Result<Vec<InlinedCopies>, Unusable> {
        let group = |it: &&Inlined| {
            let entries = it.entries.iter();
            Vec::from_iter(entries.map(|entry| &self.index.functions[*entry]))
        };
        self.object
            .read_copies(&Vec::from_iter(functions.iter().map(group)))
    }

    /// Finds the function's match by address, since the pattern may have named an alias. Code that
    /// a linker has folded is another function's too, whose symbol tells it from an alias.
    fn match_for<'m>(&self, function: &InlinedFunction, matches: &'m [Match]) -> Option<&'m Match> {
        addresses_of(self.object, function).find_map(|address| {
            let at = matches.binary_search_by_key(&address, |found| found.address);
            let found = matches.get(at.ok()?)?;
            let mut symbols = self.object.table.named(&function.name);
            let own = symbols.find(|symbol| symbol.address == address);
            let is_it = |own| is_one_function(&self.object.display_name(own), &found.label);
            own.is_none_or(is_it).then_some(found)
        })
    }

    fn select_by_name(
        &self,
        function: &InlinedFunction,
        pattern: &Pattern,
        demangler: &mut Demangler,
    ) -> Option<String> {
        let matcher = pattern.matcher().filter(|it| it.version.is_none())?;
        let name = &*function.name;
        let origin = moved::origin(name, matcher, demangler).filter(|it| match it.relation {
            Relation::Closure => function.kind == FunctionKind::AsyncFn,
            Relation::Actor | Relation::Resume => true,
            Relation::Outlined => false,
        });
        if let Some(origin) = origin {
            return Some(origin.label);
        } else if name.contains("::") {
            return matcher.matches_demangled(name).then(|| name.to_owned());
        }
        let raw = match self.object.go() {
            Some(_) => RawName::Go(name),
            None => RawName::Other(name),
        };
        Some(matcher.select(raw, demangler)?.label)
    }
}

/// Where the function's out-of-line copies may be.
fn addresses_of<'a>(
    object: &'a Object,
    function: &'a InlinedFunction,
) -> impl Iterator<Item = LinkAddress> + 'a {
    let named = object.table.named(&function.name).take(4);
    let named = named.map(|symbol| symbol.address);
    function.bodies.iter().copied().chain(named)
}
