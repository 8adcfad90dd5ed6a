//! Turns the spellings of `cpp_demangle` into those of `nm -C`, which perf prints too.

use crate::binary::names::spelling::is_word;

/// The classes that mangled names abbreviate, and that `nm` spells out only in the names of their
/// constructors and destructors. The crate never spells out the first two, and always the others.
const STRING: &str = "std::basic_string<char, std::char_traits<char>, std::allocator<char> >";
const OSTREAM: &str = "std::basic_ostream<char, std::char_traits<char> >";
const ISTREAM: &str = "std::basic_istream<char, std::char_traits<char> >";
const IOSTREAM: &str = "std::basic_iostream<char, std::char_traits<char> >";

/// The casts that `nm` writes as a suffix of the number.
const SUFFIXES: [(&str, &str); 5] = [
    ("(unsigned int)", "u"),
    ("(long)", "l"),
    ("(unsigned long)", "ul"),
    ("(long long)", "ll"),
    ("(unsigned long long)", "ull"),
];

/// Respells `name`, which the crate has made of the symbol `raw`.
pub fn like_nm(raw: &str, mut name: String) -> String {
    if name.contains("&::") || name.contains("*::") || name.contains(" const::") {
        name = with_qualifiers_last(&name);
    }
    for (class, long) in [("string", STRING), ("ostream", OSTREAM)] {
        if name.contains(class) {
            name = with_long_constructors(&name, class, long);
        }
    }
    for (class, long) in [("istream", ISTREAM), ("iostream", IOSTREAM)] {
        // A symbol that spells the class out, as those of templates do, is not abbreviated.
        if name.contains(class) && !raw.contains(&format!("basic_{class}")) {
            name = abbreviated(&name, class, long);
        }
    }
    if name.contains('<') {
        // An empty pack leaves its comma behind.
        name = with_spaced_function_types(&with_number_suffixes(&name.replace(", >", ">")));
    }
    name.replace("std::nullptr_t", "decltype(nullptr)")
}

fn with_long_constructors(name: &str, class: &str, long: &str) -> String {
    ["", "~"].iter().fold(name.to_owned(), |name, tilde| {
        let short = format!("std::{class}::{tilde}{class}");
        name.replace(&short, &format!("{long}::{tilde}basic_{class}"))
    })
}

fn abbreviated(name: &str, class: &str, long: &str) -> String {
    let mut parts = name.split(long);
    let mut out = parts.next().unwrap_or_default().to_owned();
    for after in parts {
        match after.starts_with("::basic_") || after.starts_with("::~") {
            true => out.extend([long, after]),
            false if after.starts_with(" >") => out.extend(["std::", class, &after[1..]]),
            false => out.extend(["std::", class, after]),
        }
    }
    out
}

/// Turns `Map const&::Entry` into `Map::Entry const&`. The crate prints the former where the symbol
/// refers back to `Map`.
fn with_qualifiers_last(name: &str) -> String {
    let mut out = String::with_capacity(name.len());
    // The qualifiers that wait for the end of their type, each with its depth in angle brackets.
    let (mut waiting, mut depth) = (Vec::<(usize, String)>::new(), 0usize);
    for (at, c) in name.char_indices() {
        let member = name[at..].strip_prefix("::");
        if member.is_some_and(|it| it.starts_with(is_word)) {
            let class = without_qualifiers(&out);
            if class.len() < out.len() && class.ends_with(|c| is_word(c) || c == '>') {
                waiting.push((depth, out.split_off(class.len())));
            }
        }
        if matches!(c, ',' | ')' | '>' | ' ' | '*' | '&')
            && let Some((_, qualifiers)) = waiting.pop_if(|(own, _)| *own == depth)
        {
            out.push_str(&qualifiers);
        }
        match c {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            _ => {}
        }
        out.push(c);
    }
    out.extend(waiting.into_iter().map(|(_, qualifiers)| qualifiers));
    out
}

fn without_qualifiers(mut text: &str) -> &str {
    let qualifiers = ["&", "*", " const", " volatile"];
    while let Some(shorter) = qualifiers.iter().find_map(|it| text.strip_suffix(it)) {
        text = shorter;
    }
    text
}

/// Turns `(unsigned int)3` into `3u`.
fn with_number_suffixes(name: &str) -> String {
    let mut out = String::with_capacity(name.len());
    let mut rest = name;
    while let Some(at) = rest.find('(') {
        out.push_str(&rest[..at]);
        rest = &rest[at..];
        let literal = SUFFIXES.iter().find_map(|(cast, suffix)| {
            let number = rest.strip_prefix(cast)?;
            let digits = number.strip_prefix('-').unwrap_or(number);
            let after = digits.trim_start_matches(|c: char| c.is_ascii_digit());
            let number = &number[..number.len() - after.len()];
            (after.len() < digits.len()).then_some((number, *suffix, after))
        });
        let (text, suffix, after) = literal.unwrap_or(("(", "", &rest[1..]));
        out.extend([text, suffix]);
        rest = after;
    }
    out + rest
}

/// Turns `function<void(int)>` into `function<void (int)>`.
fn with_spaced_function_types(name: &str) -> String {
    let (mut open, mut spaces) = (Vec::new(), Vec::new());
    for (at, parenthesis) in name.match_indices(['(', ')']) {
        if parenthesis == "(" {
            open.push(at);
        } else if let Some(start) = open.pop()
            && name[at + 1..].starts_with(['>', ','])
            && name[..start].ends_with(|c| is_word(c) || matches!(c, '>' | '*' | '&'))
            && !name[..start].ends_with("decltype")
        {
            spaces.push(start);
        }
    }
    spaces.sort_unstable();
    let (mut out, mut done) = (String::with_capacity(name.len() + spaces.len()), 0);
    for at in spaces {
        out.extend([&name[done..at], " "]);
        done = at;
    }
    out + &name[done..]
}
