//! What `fnpmu list` says about each function, region and marker.

use serde::Serialize;

use super::{ExitProbe, SkipKind};

/// Longer names are shortened in tables.
pub const NAME_COLUMNS: usize = 60;

#[derive(Default, Serialize)]
pub struct ListedFunction {
    pub function: String,
    pub object: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<ListedSite>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_probe: Option<ExitProbe>,
    pub returns: Vec<ListedSite>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_cost_ns: Option<u64>,
    /// The kind of reason, if it cannot be probed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<SkipKind>,
    /// Why this kind of exit, or why none.
    pub reason: String,
    /// Places where its body stands in for a call, unseen by any probe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inlined_sites: Option<u64>,
    /// A value for `--region` that measures those too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    #[serde(skip)]
    pub advice: Option<String>,
    #[serde(skip)]
    pub label: String,
}

#[derive(Serialize)]
pub struct ListedSite {
    pub address: String,
    pub instruction: String,
    pub emulated: bool,
    /// A tail call to unknown code, where the call is cut short.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
    /// Where it is: `+N` in the function, else its address.
    #[serde(skip)]
    pub place: String,
}

/// One region. In JSON it shares an array with the functions, so it has their keys where they apply.
#[derive(Serialize)]
pub struct ListedRegion {
    pub function: String,
    pub object: String,
    pub sites: Vec<ListedEnd>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_cost_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<SkipKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub label: String,
}

#[derive(Serialize)]
pub struct ListedEnd {
    /// `from`, `to` or a marker's name.
    pub end: String,
    pub address: String,
    pub place: String,
    pub instruction: String,
    pub semaphore: bool,
}

#[derive(Serialize)]
pub struct ListedMarker {
    pub marker: String,
    pub object: String,
    pub address: String,
    pub place: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    pub semaphore: bool,
    /// Why it cannot be probed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip)]
    pub label: String,
}
