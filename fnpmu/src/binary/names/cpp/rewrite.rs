//! Rewrites the parts of a mangled name that `cpp_demangle` misreads into forms that it reads well.

use std::ops::Range;

use super::grammar::{Outline, Variadic};

/// The longest pack that is expanded, which bounds how much a name can grow.
const MAX_PACK: usize = 64;

/// Bytes that take the place of a part of the name.
struct Edit {
    part: Range<usize>,
    text: String,
}

pub fn for_demangler(raw: &str, outline: &Outline) -> Vec<u8> {
    // The crate takes the first parameter of any template for its return type, which a constructor
    // lacks. `void` can stand in, since a substitution never refers to a built-in type.
    let return_types = outline.template_constructors.iter().map(|&at| Edit {
        part: at..at,
        text: "v".into(),
    });
    let mut edits = Vec::from_iter(return_types);
    let expansion = outline.variadic.as_ref().and_then(|it| expand(raw, it));
    edits.extend(expansion.into_iter().flatten());
    edits.sort_by_key(|edit| (edit.part.start, edit.part.end));

    let (raw, mut done) = (raw.as_bytes(), 0);
    let mut out = Vec::with_capacity(raw.len() + edits.len());
    for Edit { part, text } in edits {
        out.extend(&raw[done..part.start]);
        out.extend(text.bytes());
        done = part.end;
    }
    out.extend(&raw[done..]);
    out
}

/// Turns `template <class... T> f(T&&...)` into `template <class A, class B> f(A&&, B&&)`, because
/// the crate gives the `&&` or `const&` to only one of the types.
///
/// This adds types that substitutions could refer to, so it is done only for the last parameter.
fn expand(raw: &str, function: &Variadic) -> Option<Vec<Edit>> {
    let (pack, parameter) = (&function.pack, function.last_parameter.clone());
    let expanded = raw.get(parameter.clone())?.strip_prefix("Dp")?;
    let qualifiers = expanded.strip_suffix(&template_parameter(pack.index))?;
    let is_plain = qualifiers.len() <= 4 && qualifiers.bytes().all(|b| b"ROPKV".contains(&b));
    if !is_plain || pack.len > MAX_PACK {
        return None;
    }
    let replace = |part, text| Edit { part, text };
    if pack.len == 0 {
        let none = if function.is_only_parameter { "v" } else { "" };
        return Some(vec![replace(parameter, none.into())]);
    }
    let indexes = pack.index..pack.index + pack.len;
    let each = indexes.map(|index| format!("{qualifiers}{}", template_parameter(index)));
    let Range { start, end } = pack.arguments;
    Some(vec![
        replace(start..start + 1, String::new()),
        replace(end - 1..end, String::new()),
        replace(parameter, each.collect()),
    ])
}

/// Mangles a reference to the function's template argument at `index`.
fn template_parameter(index: usize) -> String {
    match index.checked_sub(1) {
        Some(number) => format!("T{number}_"),
        None => "T_".into(),
    }
}
