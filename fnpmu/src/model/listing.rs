//! What `fnpmu list` says about each function, region and marker.

use serde::Serialize;

use super::{Code, ExitProbe, SkipKind};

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
    /// The kind of reason, if the function cannot be probed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped: Option<SkipKind>,
    /// Why the function has this kind of exit probe, or why it is skipped.
    pub reason: String,
    /// How many call sites have the function inlined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inlined_sites: Option<u64>,
    /// Where its inlined copies begin and end.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<ListedEnd>,
    #[serde(skip_serializing_if = "Code::is_plain")]
    pub code: Code,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(skip)]
    pub label: String,
}

impl ListedFunction {
    pub fn exit_kind(&self) -> ExitKind {
        let emulated = self.returns.iter().filter(|exit| exit.emulated).count();
        match self.exit_probe {
            None => ExitKind::Skipped,
            Some(ExitProbe::Uretprobe) => ExitKind::Uretprobe,
            Some(ExitProbe::Inlined) => ExitKind::Inlined,
            _ if self.returns.is_empty() => ExitKind::None,
            _ if emulated == self.returns.len() => ExitKind::Emulated,
            _ if emulated == 0 => ExitKind::Stepped,
            _ => ExitKind::Mixed,
        }
    }
}

/// How the kernel handles a function's exit probes.
#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum ExitKind {
    Emulated,
    Stepped,
    /// Some of each.
    Mixed,
    Uretprobe,
    /// The function has only inlined copies.
    Inlined,
    /// The function never returns.
    None,
    Skipped,
}

/// Where the costs in a listing come from.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CostSource {
    /// They have just been measured on this machine.
    Calibrated,
    Typical,
}

#[derive(Serialize)]
pub struct ListedSite {
    pub address: String,
    pub instruction: String,
    pub emulated: bool,
    /// Whether this is a tail call to unknown code, where the measurement is cut short.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
    /// The file that the address is in, where that is a tail callee's and not the function's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    /// `+N` for an offset in the function, or else the address, after the name of any other file.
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
    /// Why the marker cannot be probed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip)]
    pub label: String,
}
