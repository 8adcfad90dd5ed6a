//! Decides whether one symbol's name is what a pattern asks for.

use memchr::memmem::Finder;

use super::demangle::{Demangler, is_mangled, is_rust};
use super::glob::Glob;
use super::rust::RustPattern;
use super::spelling::{self, Detail, reduce, without_type_arguments};
use super::suffix::{self, Fragment};

/// The name part of a pattern, prepared for every spelling that a symbol can have.
#[derive(Clone, Debug)]
pub struct NameMatcher {
    pub text: String,
    /// The glob after `@`, for the symbol's version.
    pub version: Option<Glob>,
    /// The glob for names that are not demangled.
    verbatim: Glob,
    /// The glob for demangled names, once they are reduced to `detail`.
    reduced: Glob,
    detail: Detail,
    rust: Option<RustPattern>,
    /// Words that a matching name holds even while it is mangled. Most names lack one, which
    /// saves demangling them.
    words: Vec<Finder<'static>>,
}

/// A name that the pattern selects.
pub struct NameMatch {
    pub label: String,
    pub fragment: Fragment,
    /// The name matches only without its `const` or the like, so an exact match goes first.
    pub loose: bool,
}

/// A symbol's name, with the language whose rules it follows.
#[derive(Clone, Copy)]
pub enum RawName<'a> {
    /// Dots separate packages, types and closures here, so `pkg.cold` is a function.
    Go(&'a str),
    Other(&'a str),
}

impl<'a> RawName<'a> {
    /// Returns the name without clone suffixes, and the fragment that they indicate.
    pub fn split(self) -> (&'a str, Fragment) {
        match self {
            RawName::Go(raw) => (raw, Fragment::Whole),
            RawName::Other(raw) => suffix::split(raw),
        }
    }
}

/// Text that demanglers print and mangled names abbreviate.
const ABBREVIATED: &str = "std allocator basic_string basic_istream basic_ostream basic_iostream \
    char_traits operator new delete co_await unsigned signed char8_t char16_t char32_t wchar_t \
    short long __int128 __float128 _Float _BitInt bfloat16_t decimal half double bool void auto \
    const volatile restrict complex imaginary __vector noexcept decltype nullptr_t sizeof \
    alignof typeid throw this parm true false static_cast dynamic_cast const_cast \
    reinterpret_cast anonymous namespace lambda unnamed type default arg string literal abi \
    clone deleting non-virtual override thunk offset covariant return transaction TLS init \
    initialization wrapper function for closure shim vtable dyn mut unsafe extern str usize \
    isize u128 i128 u16 u32 u64 i16 i32 i64 f16 f32 f64 f128 ull";

impl NameMatcher {
    pub fn new(name: &str, version: Option<&str>) -> NameMatcher {
        let usual = spelling::with_trailing_const(name.strip_prefix("::").unwrap_or(name));
        let usual = spelling::without_inherent_brackets(&usual);
        let rust = RustPattern::new(&usual);
        let words = (rust.as_ref().map_or(name, |rust| &rust.text))
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .filter(|word| word.len() >= 3 && !word.starts_with(|c: char| c.is_ascii_digit()))
            .filter(|word| !ABBREVIATED.contains(word));
        NameMatcher {
            text: name.to_owned(),
            version: version.map(Glob::parse),
            verbatim: Glob::parse(name),
            reduced: Glob::parse(&reduce(&usual, Detail::ALL)),
            detail: Detail::of(&usual),
            words: words.take(4).map(|w| Finder::new(w).into_owned()).collect(),
            rust,
        }
    }

    /// Words that a matching name holds, if it is not a C++ or Rust name.
    pub fn plain_words(&self) -> impl Iterator<Item = &[u8]> {
        let words = self.text.split(|c| !spelling::is_word(c));
        words.filter(|it| !it.is_empty()).take(8).map(str::as_bytes)
    }

    /// Words that a matching C++ or Rust name holds, mangled or not.
    pub fn scoped_words(&self) -> impl Iterator<Item = &[u8]> {
        self.words.iter().map(Finder::needle)
    }

    pub fn select(&self, name: RawName<'_>, demangler: &mut Demangler) -> Option<NameMatch> {
        let (RawName::Go(raw) | RawName::Other(raw)) = name;
        let is_missing = |word: &Finder| word.find(raw.as_bytes()).is_none();
        if self.words.iter().any(is_missing) {
            return None;
        }
        let (base, fragment) = name.split();
        if fragment == Fragment::Cold {
            return None;
        }
        let hit = |label, loose| {
            Some(NameMatch {
                label,
                fragment,
                loose,
            })
        };
        let demangled = demangler.demangle(base);
        // `*find*` must not select `_Z1f6finder`, which is `f(finder)`.
        if demangled.is_none() || is_mangled(&self.text) {
            let is_match = match name {
                RawName::Go(_) => self.matches_go(raw),
                RawName::Other(_) => self.verbatim.matches(base),
            };
            if is_match {
                return hit(demangled.unwrap_or_else(|| base.to_owned()), false);
            }
            // The pattern may spell out a suffix such as `.isra.0`.
            if self.text.contains('.') && self.verbatim.matches(raw) {
                let label = [demangled.as_deref().unwrap_or(base), &raw[base.len()..]].concat();
                return hit(label, false);
            }
        }
        let label = demangled?;
        let rust = self.rust.as_ref().filter(|_| is_rust(base));
        if self.matches_demangled(&label) || rust.is_some_and(|it| it.matches(base, &label)) {
            return hit(label, false);
        }
        let unqualified = &label[..=label.rfind(')').filter(|_| self.detail.parameters)?];
        let is_match = self.matches_demangled(unqualified);
        hit(label, true).filter(|_| is_match)
    }

    /// Matches a Go name, with or without its type arguments.
    pub fn matches_go(&self, name: &str) -> bool {
        self.verbatim.matches(name)
            || (name.contains('[') && self.verbatim.matches(&without_type_arguments(name)))
    }

    /// Matches a C++ or Rust name as it is written in source.
    pub fn matches_demangled(&self, name: &str) -> bool {
        if let Some(method) = spelling::without_trait(name) {
            return self.reduced.matches(&reduce(name, Detail::ALL))
                || self.reduced.matches(&reduce(&method, self.detail));
        }
        let reduced = reduce(name, self.detail);
        self.reduced.matches(&reduced)
            || (self.detail.templates
                && spelling::without_last_arguments(&reduced)
                    .is_some_and(|shorter| self.reduced.matches(shorter)))
    }
}
