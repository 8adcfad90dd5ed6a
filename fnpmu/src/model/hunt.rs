//! The report that `hunt` prints: that of `stat`, with what sampling found beside what was counted.

use serde::{Deserialize, Serialize};

use super::{FunctionReport, Report};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hunt {
    /// Its times are those of the counting. The largest share comes first.
    #[serde(flatten)]
    pub report: Report<Leader>,
    pub sampling: Sampling,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leader {
    #[serde(flatten)]
    pub row: Row,
    /// Of the sampled event, in its own code and not in that of its callees.
    pub share: f64,
    pub sampled: Sampled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Row {
    Counted(Box<FunctionReport>),
    Uncounted {
        function: String,
        /// A path.
        object: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        build_id: Option<String>,
        /// Why, as a clause.
        not_counted: String,
    },
}

/// Its shares are of the function's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampled {
    pub samples: u64,
    /// What happened in the kernel, which the function had entered.
    pub in_kernel: f64,
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Line {
    /// `FILE:LINE`, or without a line table `SYMBOL+OFFSET` or `OBJECT:ADDRESS`.
    pub location: String,
    /// For inlined code, the `FILE:LINE` in the function itself that leads to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inlined_from: Option<String>,
    pub share: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampling {
    pub event: String,
    /// Why the clock was sampled in another event's place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
    pub duration_seconds: f64,
    pub samples: u64,
    /// The events that the shares are of.
    pub total: u64,
    /// With the functions' shares it adds up to 1.
    pub remainder: Vec<Remainder>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remainder {
    pub kind: RemainderKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub functions: Option<u64>,
    pub share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RemainderKind {
    /// Those below the leaders.
    OtherFunctions,
    /// Code of a file that no symbol covers.
    Nameless,
    /// Such as a JIT compiler's code, and the vDSO.
    NoFile,
    /// Entered from no file's code, as in an exec.
    Kernel,
    /// Samples that found a ring full.
    Lost,
    /// Events after a thread's last sample.
    Unsampled,
}

impl Row {
    /// Its name, and its object's path.
    pub fn name(&self) -> (&str, &str) {
        match self {
            Self::Counted(row) => (&row.function, &row.object),
            Self::Uncounted {
                function, object, ..
            } => (function, object),
        }
    }

    pub fn counted(&self) -> Option<&FunctionReport> {
        match self {
            Self::Counted(row) => Some(row),
            Self::Uncounted { .. } => None,
        }
    }
}

impl<Old> Report<Old> {
    pub fn with_functions<New>(self, functions: Vec<New>) -> Report<New> {
        Report {
            format: self.format,
            started: self.started,
            duration_seconds: self.duration_seconds,
            elapsed_seconds: self.elapsed_seconds,
            runs: self.runs,
            host: self.host,
            events: self.events,
            functions,
            skipped: self.skipped,
            unmatched_patterns: self.unmatched_patterns,
            late_attaches: self.late_attaches,
            max_attach_delay_ns: self.max_attach_delay_ns,
            overhead_ns: self.overhead_ns,
        }
    }
}

impl Hunt {
    /// What `stat` would report of the functions that were counted.
    pub fn counted(&self) -> Report {
        let leaders = self.report.functions.iter();
        let rows = leaders.filter_map(|leader| leader.row.counted().cloned());
        self.report.clone().with_functions(rows.collect())
    }
}
