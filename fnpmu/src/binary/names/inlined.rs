//! The calls that no probe sees, because the compiler put the function's body in their place.

use std::collections::BTreeMap;

use super::demangle::Demangler;
use super::matcher::RawName;
use super::pattern::{Criterion, Pattern};
use crate::binary::debug::{EntryKey, InlinedFunction};
use crate::binary::{Match, Object, Unusable};

/// A function that was inlined somewhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inlined {
    /// The label of its matches, if it has any.
    pub label: String,
    /// Places in the code, not calls made.
    pub sites: u64,
    /// It has no body of its own, so no call of it can be measured.
    pub everywhere: bool,
    pub(in crate::binary) origin: EntryKey,
}

impl Object {
    /// The inlined functions that `pattern` selects, by label. Empty without DWARF. The first call
    /// reads all of the DWARF, and later ones reuse what it found.
    pub fn inlined_sites(&self, pattern: &Pattern) -> Result<Vec<Inlined>, Unusable> {
        let functions = self.inlined_functions()?;
        if functions.is_empty() {
            return Ok(Vec::new());
        }
        let matches = pattern.find(self);
        let mut demangler = Demangler::new();
        let mut by_label = BTreeMap::new();
        for function in functions {
            let label = match self.match_for(function, &matches) {
                Some(found) => Some(found.label.clone()),
                None => self.select_by_name(function, pattern, &mut demangler),
            };
            if let Some(label) = label {
                by_label.entry(label).or_insert((0, function.origin)).0 += function.sites;
            }
        }
        let mut probed: Vec<&str> = matches.iter().map(|found| found.label.as_str()).collect();
        probed.sort_unstable();
        let inlined = by_label
            .into_iter()
            .map(|(label, (sites, origin))| Inlined {
                origin,
                everywhere: probed.binary_search(&label.as_str()).is_err(),
                label,
                sites,
            });
        Ok(inlined.collect())
    }

    /// Going by address finds a function that was asked for under an alias.
    fn match_for<'m>(&self, function: &InlinedFunction, matches: &'m [Match]) -> Option<&'m Match> {
        let named = self.table.named(&function.name).take(4);
        let addresses = function.bodies.iter().copied();
        (addresses.chain(named.map(|symbol| symbol.address))).find_map(|address| {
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
        let Criterion::Name {
            matcher,
            version: None,
            ..
        } = &pattern.criterion
        else {
            return None;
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
