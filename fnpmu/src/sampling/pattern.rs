//! Spells a pattern that selects a sampled function.

use crate::binary::{Object, Pattern, Symbol};

/// Returns the most readable pattern that selects the function called `name`, and no other.
pub fn pattern(object: &Object, name: &str, symbol: &Symbol) -> Option<String> {
    let raw = object.raw_name(symbol);
    let spellings = [
        name.to_owned(),
        escaped(name),
        raw.split('.').next().unwrap_or(raw).to_owned(),
        symbol.address.to_string(),
    ];
    let path = object.path().to_string_lossy();
    let prefixes = [
        format!("{}:", object.label()),
        format!("{path}:"),
        String::new(),
    ];
    let with_prefix = |prefix: String| spellings.iter().map(move |it| prefix.clone() + it);
    let texts = prefixes.into_iter().flat_map(with_prefix);
    // U+FFFD stands for a byte that was not UTF-8, which a configuration file cannot name.
    texts
        .filter(|text| !text.contains('\u{fffd}'))
        .find(|text| {
            let pattern = Pattern::parse(text).ok().filter(|it| it.applies_to(object));
            let found = pattern.map_or(Vec::new(), |pattern| pattern.find(object));
            !found.is_empty() && found.iter().all(|one| one.label == name)
        })
}

/// Escapes the characters that are syntax in a pattern. Those that have no escape become `?`.
fn escaped(name: &str) -> String {
    let mut text = String::new();
    for c in name.chars() {
        match c {
            '*' | '?' | '\\' => text.extend(['\\', c]),
            ':' | '@' | '\u{fffd}' => text.push('?'),
            _ => text.push(c),
        }
    }
    text
}
