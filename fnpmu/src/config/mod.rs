//! The daemon's configuration file, and the values that it shares with flags.

mod budget;
mod events;
mod forecast;
mod job;
mod schema;
mod values;

use std::path::Path;

use self::job::JobBuilder;
use crate::collect::{Job, Threads};
use crate::error::Usage;
use crate::event::Machine;
use crate::text::read_small_file;
use crate::yaml;
pub use budget::Budget;
pub use events::{EventRequest, merge_events};
pub use forecast::forecast;

/// The flags that may be given together with the file. They override its top-level keys.
#[derive(Clone, Copy, Debug)]
pub struct Overrides {
    pub budget: Option<Budget>,
    pub host_budget: Option<Budget>,
    pub threads: Threads,
}

/// Reads a configuration file into a job, and logs its warnings.
pub fn load(path: &Path, overrides: &Overrides) -> Result<Job, Usage> {
    let bytes = read_small_file(path).map_err(|error| Usage(format!("{error:#}")))?;
    let absolute = std::path::absolute(path)
        .map_err(|error| Usage(format!("cannot read {path:?}: {error}")))?;
    let mut builder = JobBuilder {
        machine: &Machine::discover(),
        folder: absolute.parent().unwrap_or(&absolute),
        warnings: Vec::new(),
    };
    let job = yaml::parse(&bytes).and_then(|root| builder.job(&root, overrides));
    for warning in builder.warnings {
        tracing::warn!("{}", warning.in_file(path));
    }
    job.map_err(|problem| Usage(problem.in_file(path)))
}

#[cfg(test)]
mod tests;
