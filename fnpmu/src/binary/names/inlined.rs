//! Finds the selected functions that were inlined, whose calls no entry probe sees.

use std::collections::{BTreeMap, HashSet};

use super::demangle::Demangler;
use super::matcher::RawName;
use super::pattern::{Criterion, Pattern};
use crate::binary::debug::{EntryKey, InlinedFunction};
use crate::binary::{Match, Object, Unusable};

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
    /// Returns the inlined functions that `pattern` selects, by label, or none without DWARF. The
    /// first call reads all of the DWARF, and later calls reuse the result.
    pub fn inlined_sites(&self, pattern: &Pattern) -> Result<Vec<Inlined>, Unusable> {
        let functions = self.inlined_functions()?;
        if functions.is_empty() {
            return Ok(Vec::new());
        }
        let matches = pattern.find(self);
        let mut demangler = Demangler::new();
        let probed: HashSet<&str> = matches.iter().map(|found| found.label.as_str()).collect();
        let mut by_label = BTreeMap::new();
        for function in functions {
            let label = match self.match_for(function, &matches) {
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
        Ok(by_label.into_values().collect())
    }

    /// Finds the function's match by address, since the pattern may have named an alias.
    fn match_for<'m>(&self, function: &InlinedFunction, matches: &'m [Match]) -> Option<&'m Match> {
        let named = self.table.named(&function.name).take(4);
        let named = named.map(|symbol| symbol.address);
        let mut addresses = function.bodies.iter().copied().chain(named);
        addresses.find_map(|address| {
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
        let matcher = match &pattern.criterion {
            Criterion::Name(matcher) if matcher.version.is_none() => matcher,
            _ => return None,
        };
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
