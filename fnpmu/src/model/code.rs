//! What a row's code is, where that is more than one function that is called and returns.

use serde::{Deserialize, Serialize};

use super::Quality;
use super::snapshot::is_default;

/// What one call of a row is.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CallKind {
    #[default]
    Calls,
    /// Each is one poll of a Rust future.
    Polls,
    /// Each is a C++ coroutine's start, or lasts from where it is resumed until it is suspended.
    Resumptions,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Code {
    #[serde(skip_serializing_if = "is_default")]
    pub calls_are: CallKind,
    /// The inlined copies that are counted in the row, and those that have no probes.
    #[serde(skip_serializing_if = "is_default")]
    pub inlined_copies: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub unprobed_copies: u64,
    /// Some copies are unprobed or unknown, so the calls are a lower bound.
    #[serde(skip_serializing_if = "is_default")]
    pub lacks_calls: bool,
    /// The compiler has mixed a copy with its caller's code, so times and events are approximate.
    #[serde(skip_serializing_if = "is_default")]
    pub mixed: bool,
    /// Where a copy's calls begin is inferred from its code, so their number is approximate.
    #[serde(skip_serializing_if = "is_default")]
    pub inferred_calls: bool,
    /// The other functions that have this very code, and whose calls are counted too.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shared_with: Vec<String>,
    /// For an OpenMP body, the function that it was outlined from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub part_of: Option<String>,
}

impl Code {
    /// The best that a count of its calls can be.
    pub fn quality(&self) -> Quality {
        match (self.inferred_calls, self.lacks_calls) {
            (true, _) => Quality::Estimate,
            (false, true) => Quality::AtLeast,
            (false, false) => Quality::Exact,
        }
    }

    pub fn is_approximate(&self) -> bool {
        self.mixed || self.inferred_calls
    }

    pub fn is_plain(&self) -> bool {
        is_default(self)
    }

    /// Makes this describe a row that also counts `other`, such as another build.
    pub fn merge(&mut self, other: &Self) {
        self.calls_are = self.calls_are.max(other.calls_are);
        self.inlined_copies = self.inlined_copies.max(other.inlined_copies);
        self.unprobed_copies = self.unprobed_copies.max(other.unprobed_copies);
        self.lacks_calls |= other.lacks_calls;
        self.mixed |= other.mixed;
        self.inferred_calls |= other.inferred_calls;
        self.shared_with.extend(other.shared_with.iter().cloned());
        self.shared_with.sort();
        self.shared_with.dedup();
        self.part_of = self.part_of.take().or(other.part_of.clone());
    }
}
