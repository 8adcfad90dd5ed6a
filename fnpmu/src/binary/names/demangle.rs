//! Demangles C++ and Rust symbols, at a bounded cost.

use std::fmt::{self, Write};
use std::time::{Duration, Instant};

use super::cpp;
use super::spelling::without_inherent_brackets;
use crate::binary::limits;

/// Demangles the names of one search, within one budget.
pub struct Demangler {
    bytes_left: usize,
    time_left: Duration,
}

pub fn is_mangled(raw: &str) -> bool {
    raw.starts_with("_Z") || raw.starts_with("_R")
}

pub fn is_rust(raw: &str) -> bool {
    raw.starts_with("_R") || has_rust_hash(raw)
}

impl Demangler {
    pub fn new() -> Demangler {
        Demangler {
            bytes_left: limits::DEMANGLED_BYTES,
            time_left: limits::DEMANGLING_TIME,
        }
    }

    /// Returns the name with parameters, but without a return type or the hashes that a rebuild
    /// changes. Returns `None` for a name that is not mangled, or that would cost too much.
    pub fn demangle(&mut self, raw: &str) -> Option<String> {
        if !is_mangled(raw) || self.is_spent() {
            return None;
        }
        let started = Instant::now();
        let name = if is_rust(raw) {
            rust(raw)
        } else {
            cpp::demangle(raw)
        };
        self.time_left = self.time_left.saturating_sub(started.elapsed());
        let bytes = name.as_ref().map_or(0, String::len);
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
        if self.is_spent() {
            tracing::warn!("a file's names cost too much to demangle; the rest stay mangled");
        }
        name
    }

    fn is_spent(&self) -> bool {
        self.bytes_left == 0 || self.time_left.is_zero()
    }
}

fn rust(raw: &str) -> Option<String> {
    let mut out = Bounded(String::new());
    write!(out, "{:#}", rustc_demangle::try_demangle(raw).ok()?).ok()?;
    Some(without_inherent_brackets(&out.0).into_owned())
}

/// Rust's legacy mangling is C++'s, with `17h` and 16 hexadecimal digits as the last name.
fn has_rust_hash(raw: &str) -> bool {
    let last = raw.as_bytes().last_chunk::<20>();
    matches!(last, Some([b'1', b'7', b'h', hash @ .., b'E']) if hash.iter().all(u8::is_ascii_hexdigit))
}

/// A string that refuses to grow past the limit, since 200 mangled bytes can stand for terabytes.
pub struct Bounded(pub String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > limits::NAME_BYTES {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}
