//! Selects Go functions by a name that leaves out the start of its import path.

use std::collections::BTreeMap;

use super::find::{Match, matched};
use super::matcher::{NameMatcher, RawName};
use super::pattern::Pattern;
use super::shortlist::Shortlist;
use super::spelling::without_type_arguments;
use super::suffix::Fragment;
use crate::binary::{Object, Symbol};

/// The functions that a shortened name fits, by the part of the import path that it leaves out.
pub(super) struct Completions<'a>(BTreeMap<&'a str, Vec<Match>>);

impl<'a> Completions<'a> {
    pub fn among(
        object: &'a Object,
        matcher: &NameMatcher,
        symbols: impl Iterator<Item = &'a Symbol>,
    ) -> Self {
        let mut by_start = BTreeMap::<_, Vec<_>>::new();
        let Some(go) = object.go().filter(|_| names_package(matcher)) else {
            return Self(by_start);
        };
        for symbol in symbols.filter(|symbol| !go.forwards(symbol.address)) {
            let RawName::Go(name) = object.name_of(symbol) else {
                continue;
            };
            // Type arguments hold import paths of their own.
            let path = name.split('[').next().unwrap_or(name);
            let mut cuts = path.match_indices('/').map(|(at, _)| name.split_at(at + 1));
            if let Some((start, _)) = cuts.rfind(|(_, rest)| matcher.matches_go(rest)) {
                let found = matched(symbol, name.to_owned(), Fragment::Whole);
                by_start.entry(start).or_default().push(found);
            }
        }
        Self(by_start)
    }

    /// Returns the functions, or none if they are in several packages.
    pub fn unambiguous(self) -> Vec<Match> {
        let only = <[_; 1]>::try_from(Vec::from_iter(self.0.into_values()));
        let [mut matches] = only.unwrap_or_default();
        matches.dedup_by_key(|found| found.address);
        matches
    }
}

/// Whether the pattern spells out a package's name. `parse*` must not select the package `parser`.
fn names_package(matcher: &NameMatcher) -> bool {
    let package = matcher.text.split_once('.').map(|(package, _)| package);
    matcher.version.is_none() && package.is_some_and(|it| !it.contains(['*', '?']))
}

impl Pattern {
    /// Returns one function of each Go package that the pattern could be short for.
    pub fn go_completions(&self, object: &Object) -> Vec<String> {
        let Some(matcher) = self.matcher().filter(|_| object.go().is_some()) else {
            return Vec::new();
        };
        let names = object.symbols().iter().map(|it| object.raw_name(it));
        let shortlist = Shortlist::new([matcher].into_iter(), names);
        let symbols = shortlist.of(matcher).map(|at| &object.symbols()[at]);
        let packages = Completions::among(object, matcher, symbols).0.into_values();
        let first = |matches: Vec<Match>| without_type_arguments(&matches[0].label).into_owned();
        packages.map(first).collect()
    }
}
