//! Matches Rust names so that a pattern selects the same under legacy and v0 mangling.
//!
//! | Function | Legacy | v0 |
//! |---|---|---|
//! | Generic | `a::Cache<K>::get` | `a::Cache<u8>::get::<u32>` |
//! | A trait's default method | `a::Weigh::label` | `<a::Shelf as a::Weigh>::label` |
//! | In an `impl` away from its type | `b::<impl a::Weigh for u8>::weigh` | `<u8 as a::Weigh>::weigh` |
//! | Closure | `a::f::{{closure}}` | `a::f::{closure#0}` |

use super::glob::Glob;
use super::spelling::{Detail, is_word, qualified_path, reduce, without_trait};

/// A pattern with its type parameters left out, for names with their type arguments left out.
#[derive(Clone, Debug)]
pub struct RustPattern {
    /// The pattern, less the parts that a matching symbol need not hold.
    pub text: String,
    globs: Vec<Glob>,
}

impl RustPattern {
    /// Returns `None` for a pattern that asks for one instance, such as `a::Cache<u8>::get`.
    pub fn new(pattern: &str) -> Option<Self> {
        let (text, lists) = split_arguments(pattern);
        if !lists.iter().all(|list| has_type_parameter(list)) {
            return None;
        }
        // A default method is one of the implementations that `<* as Trait>::method` asks for.
        let default = qualified_path(&text)
            .filter(|path| path.self_type.trim() == "*")
            .and_then(|path| Some([path.of_trait.filter(|it| !it.ends_with('*'))?, path.rest]));
        let spellings = [Some(text.clone()), default.map(|parts| parts.concat())];
        let glob = |spelling: String| Glob::parse(&reduce(&spelling, Detail::ALL));
        let globs = spellings.into_iter().flatten().map(glob).collect();
        Some(Self { text, globs })
    }

    /// Matches the function whose symbol is `raw`, and whose demangled name is `name`.
    pub fn matches(&self, raw: &str, name: &str) -> bool {
        let (bare, _) = split_arguments(name);
        let path = with_leading_impl(&bare).unwrap_or(bare);
        let default = qualified_path(&path)
            .filter(|_| is_default_method(raw))
            .and_then(|path| Some([path.of_trait?, path.rest].concat()));
        let spellings = [without_trait(&path), default, Some(path)];
        spellings.into_iter().flatten().any(|spelling| {
            let numbered = reduce(&spelling, Detail::ALL);
            let unnumbered = with_legacy_closures(&numbered);
            let mut globs = self.globs.iter();
            globs.any(|glob| glob.matches(&numbered) || glob.matches(&unnumbered))
        })
    }
}

/// Returns `name` without its lists of type arguments, and those lists.
fn split_arguments(name: &str) -> (String, Vec<&str>) {
    let (mut bare, mut lists) = (String::new(), Vec::new());
    let mut rest = name;
    while let Some(at) = rest.find('<') {
        bare.push_str(&rest[..at]);
        rest = &rest[at..];
        let follows_name = bare.ends_with(|c| is_word(c) || c == ':');
        if !follows_name || rest.starts_with("<impl ") {
            bare.push('<');
            rest = &rest[1..];
            continue;
        }
        let Some(end) = closing_bracket(rest) else {
            break;
        };
        bare.truncate(bare.trim_end_matches("::").len());
        lists.push(&rest[1..end]);
        rest = &rest[end + 1..];
    }
    (bare + rest, lists)
}

/// Finds the `>` that closes the `<` at the start of `text`.
fn closing_bracket(text: &str) -> Option<usize> {
    let mut depth = 0usize;
    let mut brackets = text.match_indices(['<', '>']);
    let closes = |&(at, bracket): &(usize, &str)| {
        match bracket {
            "<" => depth += 1,
            _ if text[..at].ends_with('-') => {}
            _ => depth -= 1,
        }
        depth == 0
    };
    brackets.find(closes).map(|(at, _)| at)
}

/// A type in a symbol is a primitive or has a path, so a lone `K` can only be a type parameter.
/// Legacy mangling writes `_` for a constant parameter.
fn has_type_parameter(list: &str) -> bool {
    let mut paths = list.split(|c| !is_word(c) && c != ':');
    paths.any(|it| it == "_" || it.starts_with(char::is_uppercase) && !it.contains(':'))
}

/// Turns `b::<impl Trait for T>::f` into `<T as Trait>::f`, and `b::<impl T>::f` into `T::f`.
fn with_leading_impl(name: &str) -> Option<String> {
    let block = &name[name.find("<impl ")?..];
    let end = closing_bracket(block)?;
    let (header, rest) = (&block["<impl ".len()..end], &block[end + 1..]);
    Some(match header.split_once(" for ") {
        Some((of_trait, self_type)) => format!("<{self_type} as {of_trait}>{rest}"),
        None => [header, rest].concat(),
    })
}

/// Turns each `{closure#0}` into `{{closure}}`.
fn with_legacy_closures(name: &str) -> String {
    let mut parts = name.split("{closure#");
    let mut out = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let after = part.split_once('}').map_or(part, |(_, after)| after);
        out.extend(["{{closure}}", after]);
    }
    out
}

/// Whether a v0 symbol's path is rooted in a trait's definition, `Y`, rather than in an `impl`.
/// Before the root come only `I` for each list of type arguments, and `N` with a letter for each name.
fn is_default_method(raw: &str) -> bool {
    let mut rest = raw.strip_prefix("_R").unwrap_or_default().as_bytes();
    loop {
        match rest {
            [b'I', after @ ..] | [b'N', _, after @ ..] => rest = after,
            _ => return rest.starts_with(b"Y"),
        }
    }
}
