//! The daemon's configuration file, and the values that it shares with flags.

mod budget;
mod events;
mod forecast;
mod schema;
mod values;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use self::schema::Reader;
use crate::collect::{Job, Threads};
use crate::error::Usage;
use crate::event::Machine;
use crate::yaml::{self, Problem};
pub use budget::Budget;
pub use events::{Wish, unite};
pub use forecast::forecast;
pub use values::{boolean, choices, one_of};

/// How long a daemon keeps the series of code that no process runs.
pub const DEFAULT_EXPIRY: Duration = Duration::from_hours(1);
const MAX_BYTES: u64 = 1 << 20;

/// What flags say beside the file. They win over its top-level keys.
#[derive(Clone, Copy, Debug)]
pub struct Overrides {
    pub budget: Option<Budget>,
    pub host_budget: Option<Budget>,
    pub threads: Threads,
}

/// Reads the file, and logs what is wrong in it without being an error.
pub fn load(path: &Path, overrides: &Overrides) -> Result<Job, Usage> {
    let mut bytes = Vec::new();
    let absolute = File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .and_then(|_| std::path::absolute(path))
        .map_err(|error| Usage(format!("cannot read {}: {error}", path.display())))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Usage(format!(
            "{} is larger than the limit of 1 MiB",
            path.display()
        )));
    }
    let mut reader = Reader {
        machine: &Machine::discover(),
        folder: absolute.parent().unwrap_or(&absolute),
        warnings: Vec::new(),
    };
    let locate = |Problem { place, message }| {
        format!(
            "{}:{}:{}: {message}",
            path.display(),
            place.line,
            place.column
        )
    };
    let job = yaml::parse(&yaml::decode(&bytes)).and_then(|root| reader.job(&root, overrides));
    for warning in reader.warnings {
        tracing::warn!("{}", locate(warning));
    }
    job.map_err(|problem| Usage(locate(problem)))
}

#[cfg(test)]
mod tests;
