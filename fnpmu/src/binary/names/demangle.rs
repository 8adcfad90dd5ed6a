//! C++ and Rust symbols as their source spells them, at a bounded cost.

use std::fmt::{self, Write};

use cpp_demangle::{BorrowedSymbol, DemangleOptions};

use super::spelling::{DELETING, without_inherent_brackets};
use crate::binary::limits;

/// Demangles the names of one search, within one budget.
pub struct Demangler {
    bytes_left: usize,
}

pub fn is_mangled(raw: &str) -> bool {
    raw.starts_with("_Z") || raw.starts_with("_R")
}

impl Demangler {
    pub fn new() -> Demangler {
        Demangler {
            bytes_left: limits::DEMANGLED_BYTES,
        }
    }

    /// With parameters but no return type, and without the hashes that a rebuild changes.
    /// `None` for a name that is not mangled, or that would cost too much.
    pub fn demangle(&mut self, raw: &str) -> Option<String> {
        if !is_mangled(raw) || self.bytes_left == 0 {
            return None;
        }
        let mut out = Bounded(String::with_capacity(2 * raw.len()));
        let is_rust = raw.starts_with("_R") || has_rust_hash(raw);
        let written = if is_rust {
            write!(out, "{:#}", rustc_demangle::try_demangle(raw).ok()?)
        } else {
            let options = DemangleOptions::new().no_return_type();
            (BorrowedSymbol::new(raw.as_bytes()).ok()?).structured_demangle(&mut out, &options)
        };
        self.bytes_left = self.bytes_left.saturating_sub(out.0.len());
        if self.bytes_left == 0 {
            tracing::warn!("a file has too many long names; the rest of them stay mangled");
        }
        written.ok()?;
        let mut name = out.0;
        if is_rust {
            name = without_inherent_brackets(&name).into_owned();
        } else if raw.ends_with("D0Ev") && name.contains('~') {
            name.push_str(DELETING);
        }
        Some(name)
    }
}

/// Rust's legacy mangling is C++'s, with `17h` and 16 hexadecimal digits as the last name.
fn has_rust_hash(raw: &str) -> bool {
    let last = raw.as_bytes().last_chunk::<20>();
    matches!(last, Some([b'1', b'7', b'h', hash @ .., b'E']) if hash.iter().all(u8::is_ascii_hexdigit))
}

/// Back-references let a name of 200 bytes stand for terabytes. Failing a write stops that.
struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > limits::NAME_BYTES {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}
