//! The report that `hunt` prints: `stat`'s report, with what sampling found beside each count.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{FunctionReport, Report, file_name};

/// The object of a function that a JIT compiler has made.
pub const JIT: &str = "(JIT)";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hunt {
    /// The report of the counting phase. The function with the largest share comes first.
    #[serde(flatten)]
    pub report: Report<SampledFunction>,
    pub sampling: Sampling,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conclusion: Option<Conclusion>,
    /// A command line for a shell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_command: Option<String>,
}

/// The function to look at. It is one of the report's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conclusion {
    pub function: String,
    pub object: String,
    /// The share of all events that it has in its own code, or else in `through`.
    pub share: f64,
    /// The first of the leaders, if that is a library's or a runtime's function below this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub through: Option<String>,
}

/// One of the functions with the largest shares of the sampled event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SampledFunction {
    #[serde(flatten)]
    pub row: Row,
    /// The function's share of the sampled event, in its own code and not that of its callees.
    pub share: f64,
    pub sampled: Sampled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Row {
    Counted(Box<FunctionReport>),
    Uncounted {
        function: String,
        /// The path of the function's file.
        object: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        build_id: Option<String>,
        /// Why the function was not counted, as a clause.
        not_counted: String,
    },
}

/// Where one function's samples fell. These shares are of that function, not of the target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sampled {
    pub samples: u64,
    /// The share that fell in the kernel, after the function had entered it.
    pub in_kernel: f64,
    pub lines: Vec<Line>,
    /// The largest comes first.
    #[serde(default)]
    pub callers: Vec<Caller>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    pub function: String,
    pub share: f64,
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
    /// How many events there were in all, which is the divisor of the shares.
    pub total: u64,
    /// The shares of no ranked function. With those of the functions they add up to 1.
    pub remainder: Vec<Remainder>,
    pub notes: Vec<String>,
    /// The names by which programs were started, by path, where a link gives them another.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub started_as: BTreeMap<String, String>,
    /// The events of each stack: its frames from the outermost on, with `;` between them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stacks: BTreeMap<String, u64>,
}

impl Sampling {
    /// The name that tables give to the file at `path`.
    pub fn shown_object<'a>(&'a self, path: &'a str) -> &'a str {
        self.started_as
            .get(path)
            .map_or(file_name(path), String::as_str)
    }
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
    /// Functions that ranked too low to be listed.
    OtherFunctions,
    /// Code of a file that no symbol covers.
    Nameless,
    /// Code that no file backs, and no perf map names, such as the vDSO.
    NoFile,
    /// Kernel code that was not entered from any file's code, as in an exec.
    Kernel,
    /// Samples that found perf's ring buffer full.
    Lost,
    /// Events after a thread's last sample.
    Unsampled,
}

impl Row {
    /// The function's name, and the path of its file.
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
            attach_ns: self.attach_ns,
            budget: self.budget,
            budget_for_exact: self.budget_for_exact,
            still_running: self.still_running,
            per: self.per,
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
