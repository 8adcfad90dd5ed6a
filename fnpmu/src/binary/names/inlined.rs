//! Finds the selected functions that were inlined, whose calls no entry probe sees.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use itertools::Itertools;

use super::demangle::Demangler;
use super::matcher::RawName;
use super::pattern::Pattern;
use super::shortlist::Shortlist;
use crate::binary::debug::{EntryKey, InlinedFunction};
use crate::binary::{LinkAddress, Match, Object, Search, Unusable};

/// A function that was inlined somewhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inlined {
    /// The function's label, which is also that of its matches if it has any.
    pub label: String,
    /// The number of places in the code where it was inlined.
    pub sites: u64,
    /// The function has no out-of-line copy, so none of its calls can be measured.
    pub is_always_inlined: bool,
    pub(in crate::binary) origin: EntryKey,
}

impl Object {
    /// Returns the inlined functions that `patterns` select, by label, or none without DWARF. The
    /// first call reads all of the DWARF, and later calls reuse the result.
    pub fn inlined_sites(&self, patterns: &[&Pattern]) -> Result<Vec<Inlined>, Unusable> {
        let functions = self.inlined_functions()?;
        if functions.is_empty() {
            return Ok(Vec::new());
        }
        let search = Search::new(self, patterns.iter().copied());
        let matchers = patterns.iter().filter_map(|it| it.matcher());
        let by_name = Shortlist::new(matchers, functions.iter().map(|it| it.name.as_str()));
        let by_address = (functions.iter().enumerate())
            .flat_map(|(index, it)| self.addresses_of(it).map(move |address| (address, index)))
            .into_group_map();
        let mut all = BTreeMap::new();
        for pattern in patterns {
            let matches = search.find(pattern);
            let at_matches = matches.iter().filter_map(|it| by_address.get(&it.address));
            let mut candidates = BTreeSet::from_iter(at_matches.flatten().copied());
            candidates.extend(pattern.matcher().iter().flat_map(|it| by_name.of(it)));
            let candidates = candidates.into_iter().map(|index| &functions[index]);
            all.extend(self.select_inlined(candidates, pattern, &matches));
        }
        Ok(all.into_values().collect())
    }

    fn select_inlined<'a>(
        &self,
        functions: impl Iterator<Item = &'a InlinedFunction>,
        pattern: &Pattern,
        matches: &[Match],
    ) -> BTreeMap<String, Inlined> {
        let mut demangler = Demangler::new();
        let probed: HashSet<&str> = matches.iter().map(|found| found.label.as_str()).collect();
        let mut by_label = BTreeMap::new();
        for function in functions {
            let label = match self.match_for(function, matches) {
                Some(found) => Some(found.label.clone()),
                None => self.select_by_name(function, pattern, &mut demangler),
            };
            if let Some(label) = label {
                let inlined = by_label.entry(label).or_insert_with_key(|label| Inlined {
                    label: label.clone(),
                    sites: 0,
                    is_always_inlined: !probed.contains(label.as_str()),
                    origin: function.origin,
                });
                inlined.sites += function.sites;
            }
        }
        by_label
    }

    /// Where the function's out-of-line copies may be.
    fn addresses_of(&self, function: &InlinedFunction) -> impl Iterator<Item = LinkAddress> {
        let named = self.table.named(&function.name).take(4);
        let named = named.map(|symbol| symbol.address);
        function.bodies.iter().copied().chain(named)
    }

    /// Finds the function's match by address, since the pattern may have named an alias.
    fn match_for<'m>(&self, function: &InlinedFunction, matches: &'m [Match]) -> Option<&'m Match> {
        self.addresses_of(function).find_map(|address| {
            let at = matches.binary_search_by_key(&address, |found| found.address);
            matches.get(at.ok()?)
        })
    }

    fn select_by_name(
        &self,
        function: &InlinedFunction,
        pattern: &Pattern,
        demangler: &mut Demangler,
    ) -> Option<String> {
        let matcher = pattern.matcher().filter(|it| it.version.is_none())?;
        let name = &function.name;
        if name.contains("::") {
            return matcher.matches_demangled(name).then(|| name.clone());
        }
        let raw = match self.go() {
            Some(_) => RawName::Go(name),
            None => RawName::Other(name),
        };
        Some(matcher.select(raw, demangler)?.label)
    }
}
