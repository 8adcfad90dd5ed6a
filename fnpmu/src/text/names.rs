//! Shortens the names of functions, which in C++, Rust and Go can take hundreds of columns.

use itertools::Itertools;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::escape::printable;

/// Returns a printable form of `name` that is at most `width` columns wide.
///
/// It elides a Go import path, template arguments, parameters, a Java method's type and package, and
/// then the middle, since names differ at both ends.
pub fn shorten(name: &str, width: usize) -> String {
    let mut name = printable(name).into_owned();
    // In Go, parentheses hold a method's receiver.
    let is_method = name.contains(".(*");
    if name.width() > width
        && let Some((path, _)) = name
            .split(['[', '('])
            .next()
            .and_then(|it| it.rsplit_once('/'))
        && path
            .split('/')
            .next()
            .is_some_and(|host| host.contains('.') && !host.contains(' '))
    {
        name = format!("…{}", &name[path.len()..]);
    }
    for (open, close) in [('<', '>'), ('(', ')')] {
        if name.width() > width && !is_method {
            name = collapse(&name, open, close).unwrap_or(name);
        }
    }
    if name.width() > width
        && let Some(method) = java_method(&name)
    {
        name = format!("…{method}");
    }
    if name.width() <= width {
        return name;
    }
    let Some(room) = width.checked_sub(1) else {
        return String::new();
    };
    let head: String = take_columns(name.chars(), room / 3).collect();
    let mut tail: Vec<char> = take_columns(name.chars().rev(), room - room / 3).collect();
    tail.reverse();
    format!("{head}…{}", String::from_iter(tail))
}

/// What follows the package in a name such as `long com.shop.Cart.price(int)`.
fn java_method(name: &str) -> Option<&str> {
    let (qualified, _) = name.strip_suffix(')')?.split_once('(')?;
    let (start, _) = qualified.rmatch_indices('.').nth(1)?;
    qualified[..start].contains(' ').then(|| &name[start + 1..])
}

fn take_columns(chars: impl Iterator<Item = char>, mut room: usize) -> impl Iterator<Item = char> {
    chars.map_while(move |c| {
        room = room.checked_sub(c.width().unwrap_or(0))?;
        Some(c)
    })
}

/// Replaces what is between brackets with an ellipsis, unless they do not pair (`operator<`).
fn collapse(name: &str, open: char, close: char) -> Option<String> {
    let mut short = String::new();
    let mut depth = 0_usize;
    for c in name.chars() {
        if c == close {
            depth = depth.checked_sub(1)?;
        }
        // A bracket that opens a name holds its type, as in Rust's `<T as Trait>::f`.
        if depth == 0 || name.starts_with(open) {
            short.push(c);
        } else if !short.ends_with('…') {
            short.push('…');
        }
        if c == open {
            depth += 1;
        }
    }
    (depth == 0).then_some(short)
}

/// Shortens each of `names`. Those that would then look alike also get the part in which they differ.
pub fn shorten_apart<S: AsRef<str>>(names: &[S], width: usize) -> Vec<String> {
    let name = |index: usize| names[index].as_ref();
    let mut short = Vec::from_iter((0..names.len()).map(|it| shorten(name(it), width)));
    let alike = (0..names.len()).into_group_map_by(|index| short[*index].clone());
    for group in alike.into_values() {
        let distinct = Vec::from_iter(group.iter().map(|it| name(*it)).sorted().dedup());
        let parts = Vec::from_iter(
            (0..distinct.len()).map(|it| shorten(difference(&distinct, it), width / 3)),
        );
        let counts = parts.iter().counts();
        for index in group.into_iter().filter(|_| distinct.len() > 1) {
            let rank = distinct.partition_point(|it| *it < name(index));
            let part = match counts[&parts[rank]] {
                1 if !parts[rank].is_empty() => parts[rank].clone(),
                _ => format!("{}#{}", parts[rank], rank + 1),
            };
            let room = width.saturating_sub(part.width() + 3);
            short[index] = format!("{} ‹{part}›", shorten(name(index), room));
        }
    }
    short
}

/// The word at which one of some sorted names departs from those that are most like it. If a list
/// of arguments ends there, it is the word before.
fn difference<'a>(names: &[&'a str], index: usize) -> &'a str {
    let own = names[index];
    let neighbours = [index.wrapping_sub(1), index + 1]
        .into_iter()
        .filter_map(|it| names.get(it));
    let shared = neighbours.map(|other| {
        own.bytes()
            .zip(other.bytes())
            .take_while(|(a, b)| a == b)
            .count()
    });
    let (before, after) = own.split_at(own.floor_char_boundary(shared.max().unwrap_or(0)));
    let is_in_word = |c: char| c.is_alphanumeric() || c == '_';
    let start = before.trim_end_matches(is_in_word).len();
    let word = own[start..].trim_start_matches(|c| !is_in_word(c));
    let word = match after.starts_with(',') {
        true => after.trim_start_matches(|c| !is_in_word(c)),
        false => word,
    };
    word.split(|c| !is_in_word(c)).next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_only_in_what_is_elided_can_still_be_told_apart() {
        let names = ["int", "Order", "Order, Arena", "int"]
            .map(|it| format!("store::Table<std::allocator<char>, {it}>::insert(long, long)"));
        let short = shorten_apart(&names, 40);
        assert_eq!(short[0], "store::Table<…>::insert(…) ‹int›");
        assert_eq!(short[2], "store::Table<…>::insert(…) ‹Arena›");
        assert!(
            short[..3].iter().all_unique() && short[0] == short[3],
            "{short:?}"
        );
    }

    #[test]
    fn a_java_method_loses_its_type_and_package_and_keeps_its_class() {
        let name = "java.util.List com.shop.orders.Cart.price(com.shop.Item, int)";
        assert_eq!(shorten(name, 24), "…Cart.price(…)");
    }

    #[test]
    fn a_go_method_loses_its_import_path_and_keeps_its_receiver() {
        let name = "github.com/prometheus/prometheus/tsdb.(*headAppender).Commit";
        assert_eq!(shorten(name, 32), "…/tsdb.(*headAppender).Commit");
    }
}
