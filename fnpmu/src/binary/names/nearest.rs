//! Suggests names for a pattern that matched nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::demangle::Demangler;
use super::matcher::RawName;
use super::pattern::Pattern;
use super::spelling::{self, Detail, reduce, without_trait};
use crate::binary::{Object, Symbol};
use crate::suggest::nearest;

/// The longest name that is compared by edit distance, which takes quadratic time.
const LONGEST_TYPED: usize = 256;
const SHOWN: usize = 3;

/// Returns a few names that do exist, the likeliest first.
pub fn nearest_names(pattern: &Pattern, objects: &[Arc<Object>]) -> Vec<String> {
    let objects = objects.iter().map(Arc::as_ref);
    let (searched, others): (Vec<_>, Vec<_>) = objects.partition(|it| pattern.applies_to(it));
    let Some(matcher) = pattern.matcher() else {
        return Vec::new();
    };
    let (text, versioned) = (&matcher.text, matcher.version.is_some());
    let mut elsewhere = BTreeSet::new();
    for object in others {
        let found = pattern.find(object).into_iter().take(SHOWN);
        elsewhere.extend(found.map(|found| format!("{}:{}", object.label(), found.label)));
    }
    if !elsewhere.is_empty() {
        return elsewhere.into_iter().take(SHOWN).collect();
    }

    // The parentheses of a Go receiver are no parameter list.
    let typed = match text.contains(".(") {
        true => text.clone(),
        false => reduce(text, Detail::NONE),
    };
    let mut demangler = Demangler::new();
    let (mut same_name, mut qualified, mut all) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    for object in searched {
        for symbol in object.symbols() {
            let name = short_name(object.name_of(symbol), &mut demangler);
            let scope = name.strip_suffix(&typed);
            if scope == Some("") {
                same_name.insert(full_name(object, symbol, versioned));
            } else if scope.is_some_and(|scope| scope.ends_with([':', '.', '/'])) {
                qualified.insert((name.len(), name));
            } else if name.len() <= LONGEST_TYPED {
                all.push(name);
            }
        }
    }
    same_name.remove(text);
    if !same_name.is_empty() {
        return same_name.into_iter().take(SHOWN).collect();
    }
    let similar = nearest(typed.trim_matches('*'), all.iter().map(String::as_str));
    let similar = similar.into_iter().map(str::to_owned);
    let qualified = qualified.into_iter().map(|(_, name)| name);
    qualified.chain(similar).take(SHOWN).collect()
}

/// Returns the shortest spelling that selects the function.
fn short_name(name: RawName<'_>, demangler: &mut Demangler) -> String {
    let (base, _) = name.split();
    match (name, demangler.demangle(base)) {
        (RawName::Go(_), _) => spelling::without_type_arguments(base).into_owned(),
        (_, Some(full)) => reduce(&without_trait(&full).unwrap_or(full), Detail::NONE),
        (_, None) => base.to_owned(),
    }
}

/// Returns the whole name, to suggest when only the signature or version was wrong.
fn full_name(object: &Object, symbol: &Symbol, versioned: bool) -> String {
    let name = object.display_name(symbol);
    match object.table.text(symbol.version) {
        version if versioned && !version.is_empty() => format!("{name}@{version}"),
        _ => name,
    }
}
