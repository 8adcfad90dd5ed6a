//! Demangles C++ symbols as `nm -C` does, apart from return types.
//!
//! The `cpp_demangle` crate does the work. The modules here keep hostile names from it, and correct
//! the common cases in which it differs from GNU's demangler.
//!
//! The result agrees with `nm -C` for all of libstdc++, and for over 99% of the functions that LLVM
//! and Clang export. The rest are templates with function pointers, lambdas or packs in unusual places.

mod grammar;
mod rewrite;
mod style;

use cpp_demangle::{BorrowedSymbol, DemangleOptions};

use super::demangle::Bounded;
use super::spelling::DELETING;
use crate::binary::limits;

pub fn demangle(raw: &str) -> Option<String> {
    let rewritten = rewrite::for_demangler(raw, &grammar::outline(raw)?);
    let symbol = BorrowedSymbol::new(&rewritten[..]).ok()?;
    let mut out = Bounded(String::with_capacity(2 * raw.len()));
    let options = DemangleOptions::new().no_return_type();
    symbol.structured_demangle(&mut out, &options).ok()?;
    let mut name = style::like_nm(raw, out.0);
    if raw.ends_with("D0Ev") && name.contains('~') {
        name.push_str(DELETING);
    }
    (name.len() <= limits::NAME_BYTES).then_some(name)
}
