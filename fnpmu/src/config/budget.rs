//! An overhead budget, as flags and the configuration file spell it.

use std::str::FromStr;

use crate::text::parse;

/// A share of CPU time, where 0.01 is 1%. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Budget(pub Option<f64>);

impl Budget {
    pub const OFF: Self = Self(None);
}

impl FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("off") {
            return Ok(Self::OFF);
        }
        match parse::percentage(text)? {
            share @ 0.000_01..=1.0 => Ok(Self(Some(share))),
            _ => Err("give a share from 0.001% to 100%, such as 1% or 0.5%, or off".into()),
        }
    }
}
