//! Parses `mem:ADDRESS[/LENGTH][:ACCESS]`, where the address may be `SYMBOL[+OFFSET]`.

use std::fmt;

use perf_event_open_sys::bindings::{
    HW_BREAKPOINT_R, HW_BREAKPOINT_RW, HW_BREAKPOINT_W, HW_BREAKPOINT_X, PERF_TYPE_BREAKPOINT,
};

use super::Encoding;
use super::syntax::number;

const ACCESSES: [(&str, u32); 5] = [
    ("r", HW_BREAKPOINT_R),
    ("w", HW_BREAKPOINT_W),
    ("rw", HW_BREAKPOINT_RW),
    ("wr", HW_BREAKPOINT_RW),
    ("x", HW_BREAKPOINT_X),
];

#[derive(Debug)]
pub struct Watchpoint<'a> {
    pub symbol: Option<&'a str>,
    /// The offset from the symbol, or the address if there is no symbol.
    offset: Option<u64>,
    length: Option<u64>,
    access: Option<u32>,
}

impl<'a> Watchpoint<'a> {
    /// Parses the text after `mem:`, without any modifiers.
    pub fn parse(text: &'a str) -> Result<Self, String> {
        let (text, access) = match text.rsplit_once(':') {
            // Two colons are part of a C++ or Rust name.
            Some((rest, letters)) if !rest.ends_with(':') => {
                let access = ACCESSES.iter().find(|(name, _)| *name == letters);
                let (_, bits) = access.ok_or("the access must be r, w, rw or x")?;
                (rest, Some(*bits))
            }
            _ => (text, None),
        };
        let (address, length) = match text.split_once('/') {
            Some((address, length)) => {
                let length = number(length).filter(|length| (1..=8).contains(length));
                let length = length.ok_or("the length must be 1 to 8 bytes")?;
                (address, Some(length))
            }
            None => (text, None),
        };
        let numeric = |text| number(text).ok_or_else(|| format!("`{text}` is not a 64-bit number"));
        let (symbol, offset) = if address.starts_with(|first: char| first.is_ascii_digit()) {
            (None, Some(numeric(address)?))
        } else if let Some((symbol, offset)) = address.rsplit_once('+') {
            (Some(symbol), Some(numeric(offset)?))
        } else {
            (Some(address), None)
        };
        if symbol == Some("") {
            return Err("write mem:ADDRESS[/LENGTH][:ACCESS], or a symbol for the address".into());
        }
        Ok(Self {
            symbol,
            offset,
            length,
            access,
        })
    }

    /// Encodes the watchpoint. A length of 0 stands for the symbol's size, which is not known yet.
    pub fn encoding(&self) -> Encoding {
        let bp_type = self.access.unwrap_or(HW_BREAKPOINT_RW);
        let implied = match (bp_type, self.offset) {
            (HW_BREAKPOINT_X, _) if cfg!(target_arch = "x86_64") => 8,
            (HW_BREAKPOINT_X, _) | (_, Some(_)) => 4,
            (_, None) => 0,
        };
        Encoding {
            r#type: PERF_TYPE_BREAKPOINT,
            config1: self.offset.unwrap_or(0),
            config2: self.length.unwrap_or(implied),
            bp_type,
            ..Encoding::default()
        }
    }
}

impl fmt::Display for Watchpoint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.symbol, self.offset) {
            (Some(symbol), None) => write!(f, "mem:{symbol}")?,
            (Some(symbol), Some(offset)) => write!(f, "mem:{symbol}+{offset}")?,
            (None, address) => write!(f, "mem:{:#x}", address.unwrap_or(0))?,
        }
        if let Some(length) = self.length {
            write!(f, "/{length}")?;
        }
        match ACCESSES.iter().find(|(_, bits)| Some(*bits) == self.access) {
            Some((name, _)) => write!(f, ":{name}"),
            None => Ok(()),
        }
    }
}
