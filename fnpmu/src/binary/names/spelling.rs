//! Shorter spellings of a C++, Rust or Go name, so that a user can leave details out.

use std::borrow::Cow;

/// Ends the label of a deleting destructor, to tell it from the plain destructor that it calls.
pub const DELETING: &str = " [deleting]";

/// Separates a Rust type from its trait.
const AS: &str = " as ";

/// Which parts of a demangled name are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Detail {
    pub templates: bool,
    pub parameters: bool,
}

impl Detail {
    pub const NONE: Detail = Detail {
        templates: false,
        parameters: false,
    };
    pub const ALL: Detail = Detail {
        templates: true,
        parameters: true,
    };

    /// Returns the parts that `name` spells out.
    pub fn of(name: &str) -> Detail {
        let all = reduce(name, Detail::ALL);
        let differs = |templates, parameters| {
            let keep = Detail {
                templates,
                parameters,
            };
            all != reduce(name, keep)
        };
        Detail {
            templates: differs(false, true),
            parameters: differs(true, false),
        }
    }
}

pub fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Returns `name` with only the details in `keep`, and no spaces, ABI tags or anonymous namespaces.
pub fn reduce(name: &str, keep: Detail) -> String {
    let mut out = String::with_capacity(name.len());
    // Angle brackets are not counted inside parentheses, where they can be comparisons.
    let (mut angles, mut parens) = (0usize, 0usize);
    let mut rest = name;
    while let Some(c) = rest.chars().next() {
        if let Some(after) = skip_decoration(rest) {
            rest = after;
            continue;
        }
        let token;
        (token, rest) = rest.split_at(token_len(rest, c));
        match token {
            "(" => parens += 1,
            "<" if parens == 0 => {
                if angles == 0 && !keep.templates && out.ends_with("::") {
                    out.truncate(out.len() - 2);
                }
                angles += 1;
            }
            _ => {}
        }
        let shown = match (angles, parens) {
            (0, 0) => true,
            (0, _) => keep.parameters,
            _ => keep.templates,
        };
        match token {
            _ if !shown => {}
            AS => out.push_str(AS),
            _ => out.extend(token.split(' ')),
        }
        match token {
            ")" => {
                parens = parens.saturating_sub(1);
                if !shown {
                    rest = skip_qualifiers(rest);
                }
            }
            ">" if parens == 0 => angles = angles.saturating_sub(1),
            _ => {}
        }
    }
    out
}

fn skip_decoration(text: &str) -> Option<&str> {
    match text.strip_prefix("[abi:") {
        Some(tag) => Some(tag.split_once(']').map_or("", |(_, after)| after)),
        None => text.strip_prefix("(anonymous namespace)::"),
    }
}

fn skip_qualifiers(mut text: &str) -> &str {
    for qualifier in [" const", " volatile", " &&", " &", DELETING] {
        text = text.strip_prefix(qualifier).unwrap_or(text);
    }
    text
}

/// Returns the length of the first token: a word, an arrow, an operator's name or one character.
fn token_len(text: &str, first: char) -> usize {
    if text.starts_with(AS) {
        return AS.len();
    }
    if text.starts_with("->") {
        return 2;
    }
    if !is_word(first) {
        return first.len_utf8();
    }
    let word = text.find(|c| !is_word(c)).unwrap_or(text.len());
    if &text[..word] != "operator" {
        return word;
    }
    let symbol = text[word..].trim_start_matches(' ');
    let mut bracketed = ["()", "<=>", "<<", ">>", "<", ">"].iter();
    let after = bracketed.find_map(|name| symbol.strip_prefix(name));
    after.map_or(word, |after| text.len() - after.len())
}

/// Drops a function's own template arguments: `Box<int>::map<char>` becomes `Box<int>::map`.
pub fn without_last_arguments(reduced: &str) -> Option<&str> {
    let mut depth = 0usize;
    reduced.ends_with('>').then_some(())?;
    for (at, byte) in reduced.bytes().enumerate().rev() {
        match byte {
            b'>' => depth += 1,
            b'<' if depth == 1 => return Some(reduced[..at].trim_end_matches("::")),
            b'<' => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Rewrites `const T&` in a parameter list as `T const&`, which is how demanglers print it.
pub fn with_trailing_const(name: &str) -> String {
    let mut out = String::with_capacity(name.len());
    let (mut depth, mut pending) = (0usize, Vec::new());
    let mut rest = name;
    while let Some(c) = rest.chars().next() {
        if let Some(after) = rest.strip_prefix("const ")
            && out.trim_end().ends_with(['(', ',', '<'])
        {
            pending.push(depth);
            rest = after;
            continue;
        }
        if "*&,)>".contains(c) && pending.pop_if(|at| *at == depth).is_some() {
            out.push_str(" const");
        }
        match c {
            '(' | '<' => depth += 1,
            ')' | '>' => depth = depth.saturating_sub(1),
            _ => {}
        }
        out.push(c);
        rest = &rest[c.len_utf8()..];
    }
    out
}

/// A Rust path that starts `<Type as Trait>` or `<Type>`, taken apart.
pub struct QualifiedPath<'a> {
    pub self_type: &'a str,
    pub of_trait: Option<&'a str>,
    pub rest: &'a str,
}

pub fn qualified_path(name: &str) -> Option<QualifiedPath<'_>> {
    let inner = name.strip_prefix('<')?;
    let (mut depth, mut trait_at) = (0usize, None);
    for (at, c) in inner.char_indices() {
        match c {
            '<' => depth += 1,
            '>' if inner[..at].ends_with('-') => {}
            '>' if depth > 0 => depth -= 1,
            '>' => {
                return Some(QualifiedPath {
                    self_type: &inner[..trait_at.unwrap_or(at)],
                    of_trait: trait_at.and_then(|start| inner.get(start + AS.len()..at)),
                    rest: &inner[at + 1..],
                });
            }
            ' ' if depth == 0 && inner[at..].starts_with(AS) => trait_at = Some(at),
            _ => {}
        }
    }
    None
}

/// Turns `<Type>::method` into `Type::method`, so that both Rust manglings give one label.
pub fn without_inherent_brackets(name: &str) -> Cow<'_, str> {
    match qualified_path(name) {
        Some(path) if path.of_trait.is_none() && path.self_type.starts_with(is_word) => {
            [path.self_type, path.rest].concat().into()
        }
        _ => name.into(),
    }
}

/// Turns `<Type as Trait>::method` into `Type::method`.
pub fn without_trait(name: &str) -> Option<String> {
    qualified_path(name).map(|path| [path.self_type, path.rest].concat())
}

/// Turns Go's `pkg.(*List[go.shape.int]).Push` into `pkg.(*List).Push`.
pub fn without_type_arguments(name: &str) -> Cow<'_, str> {
    match (name.split_once('['), name.rsplit_once(']')) {
        (Some((before, _)), Some((_, after))) => [before, after].concat().into(),
        _ => name.into(),
    }
}
