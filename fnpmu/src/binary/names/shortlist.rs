//! Narrows many names down for many patterns at once, so that the two numbers do not multiply.

use std::collections::HashMap;

use aho_corasick::AhoCorasick;
use itertools::Itertools;

use super::demangle::is_mangled;
use super::matcher::NameMatcher;

/// The indexes of some names, in order.
#[derive(Clone, Default)]
struct Names {
    /// Names that a pattern must match as they are.
    plain: Vec<u32>,
    /// C++ and Rust names, which can be spelt in several ways.
    scoped: Vec<u32>,
}

impl Names {
    fn add(&mut self, index: u32, is_scoped: bool) {
        let list = match is_scoped {
            true => &mut self.scoped,
            false => &mut self.plain,
        };
        if list.last() != Some(&index) {
            list.push(index);
        }
    }
}

/// For each word of some patterns, the names that hold it.
pub struct Shortlist<'a> {
    by_word: HashMap<&'a [u8], Names>,
    all: Names,
}

impl<'a> Shortlist<'a> {
    pub fn new<'n>(
        matchers: impl Iterator<Item = &'a NameMatcher>,
        names: impl Iterator<Item = &'n str>,
    ) -> Self {
        let words = matchers.flat_map(|it| it.plain_words().chain(it.scoped_words()));
        let mut words = Vec::from_iter(words.unique().map(|it| (it, Names::default())));
        // Words that are too many for an automaton narrow nothing down.
        let finder = AhoCorasick::new(words.iter().map(|(word, _)| word)).ok();
        let mut all = Names::default();
        for (name, index) in names.zip(0..) {
            let is_scoped = is_mangled(name) || name.contains("::");
            all.add(index, is_scoped);
            for found in finder.iter().flat_map(|it| it.find_overlapping_iter(name)) {
                words[found.pattern().as_usize()].1.add(index, is_scoped);
            }
        }
        let by_word = words.into_iter().filter(|_| finder.is_some()).collect();
        Self { by_word, all }
    }

    /// Returns the indexes of the names that `matcher` may select, in order.
    pub fn of(&self, matcher: &NameMatcher) -> impl Iterator<Item = usize> {
        let holders = |word| self.by_word.get(word);
        let plain = matcher.plain_words().filter_map(holders);
        let plain = plain.min_by_key(|it| it.plain.len()).unwrap_or(&self.all);
        let scoped = matcher.scoped_words().filter_map(holders);
        let scoped = scoped.min_by_key(|it| it.scoped.len()).unwrap_or(&self.all);
        let both = plain.plain.iter().merge(&scoped.scoped);
        both.map(|index| *index as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_glob_gets_only_the_names_with_its_rarest_word() {
        let globs = ["job*17", "shop::*::weigh*", "*"].map(|it| NameMatcher::new(it, None));
        let names = ["job_16", "job_17", "_ZN4shop3Box5weighEv", "_ZN4shop3addEi"];
        let shortlist = Shortlist::new(globs.iter(), names.into_iter());
        let lists = globs.each_ref().map(|it| Vec::from_iter(shortlist.of(it)));
        assert_eq!(lists, [vec![1], vec![2], vec![0, 1, 2, 3]]);
    }
}
