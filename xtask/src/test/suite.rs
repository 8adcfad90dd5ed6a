//! Builds the test executables, and reads what each of their ignored tests needs.

use anyhow::Result;

use super::needs::{self, Need, Resource};
use super::placement::{self, Placement};
use super::{Tally, libtest};
use crate::builds::{Artifacts, Builds};

/// The tests that match the command line's filters.
pub struct Suite {
    pub built: Artifacts,
    pub tests: Vec<Test>,
}

pub struct Test {
    pub name: String,
    /// The index of its executable in `Suite::built`.
    pub executable: usize,
    /// Empty for a test that is not ignored, and so runs in plain `cargo test`.
    pub needs: Vec<Need>,
    pub placement: Placement,
}

impl Suite {
    /// A test whose needs are unknown, or can be met nowhere, is left out and fails in `tally`.
    pub fn build(builds: &Builds, filters: &[String], tally: &mut Tally) -> Result<Self> {
        let built = Artifacts::of(builds.cargo().args(["test", "--locked", "--no-run"]))?;
        let mut tests = Vec::new();
        for (index, executable) in built.executables.iter().enumerate() {
            if !executable.is_test {
                continue;
            }
            let is_in_guests = executable.path == built.probes()?.path;
            for listed in libtest::list(&executable.path, filters)? {
                match Test::of(&listed, index, is_in_guests) {
                    Ok(test) => tests.push(test),
                    Err(error) => tally.fail(format!("{}: {error}", listed.name)),
                }
            }
        }
        Ok(Self { built, tests })
    }
}

impl Test {
    fn of(listed: &libtest::Listed, executable: usize, is_in_guests: bool) -> Result<Self> {
        let needs = match listed.ignore {
            true => needs::parse(&listed.ignore_message)?,
            false => Vec::new(),
        };
        Ok(Self {
            name: listed.name.clone(),
            executable,
            placement: placement::place(&needs, is_in_guests)?,
            needs,
        })
    }

    pub fn uses(&self, resource: Resource) -> bool {
        self.needs.contains(&Need::Resource(resource))
    }
}
