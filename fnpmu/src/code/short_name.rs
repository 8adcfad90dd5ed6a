//! Names of functions for the phrases that explain a choice.

use std::fmt::{self, Write};

use cpp_demangle::{BorrowedSymbol, DemangleOptions};

const MAX_BYTES: usize = 60;

/// Demangled, without parameters, and short enough for a table.
pub fn readable(raw: &str) -> String {
    let mut name = Clipped(String::new());
    let cpp = || BorrowedSymbol::new(raw.as_bytes()).ok();
    let written = if let Ok(rust) = rustc_demangle::try_demangle(raw) {
        write!(name, "{rust:#}")
    } else if let Some(cpp) = raw.starts_with("_Z").then(cpp).flatten() {
        cpp.structured_demangle(
            &mut name,
            &DemangleOptions::new().no_params().no_return_type(),
        )
    } else {
        name.write_str(raw)
    };
    name.0 + if written.is_err() { "..." } else { "" }
}

/// Fails once it is full, which stops the demangling of a name that would expand without end.
struct Clipped(String);

impl Write for Clipped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fits = text.floor_char_boundary(MAX_BYTES - self.0.len());
        self.0.push_str(&text[..fits]);
        (fits == text.len()).then_some(()).ok_or(fmt::Error)
    }
}

#[cfg(test)]
mod tests {
    use super::readable;

    #[test]
    fn names_are_demangled_and_clipped() {
        assert_eq!(readable("f"), "f");
        assert_eq!(readable("_ZN4json5parseEPKc"), "json::parse");
        assert_eq!(
            readable("_ZN4core5panic17h0123456789abcdefE"),
            "core::panic"
        );
        assert_eq!(readable(&"é".repeat(99)), "é".repeat(30) + "...");
    }
}
