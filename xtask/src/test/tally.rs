//! What has passed, failed and been skipped so far.

use std::fmt::{self, Display};

use anyhow::Result;

#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub passed: usize,
    pub failed: Vec<String>,
    skipped: Vec<Skipped>,
}

#[derive(Debug, PartialEq)]
struct Skipped {
    name: String,
    lack: Lack,
}

/// Why this machine cannot run a test.
#[derive(Clone, Debug, PartialEq)]
pub enum Lack {
    Hardware(String),
    /// A tool, a download or a setting, which the machine's owner could supply.
    Software(String),
}

impl Lack {
    pub fn software(error: &anyhow::Error) -> Self {
        Self::Software(error.to_string())
    }
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed.extend(other.failed);
        self.skipped.extend(other.skipped);
    }

    pub fn fail(&mut self, what: String) {
        self.failed.push(what);
    }

    pub fn skip(&mut self, name: &str, lack: Lack) {
        let name = name.to_owned();
        self.skipped.push(Skipped { name, lack });
    }

    /// Counts a check, such as a lint, as one test.
    pub fn check(&mut self, name: &str, result: Result<()>) {
        match result {
            Ok(()) => self.passed += 1,
            Err(error) => {
                eprintln!("{error:#}");
                self.fail(name.to_owned());
            }
        }
    }

    /// Turns each test that was skipped for lack of software into a failure.
    pub fn forbid_lack_of_software(&mut self) {
        let lacks_software = |test: &mut Skipped| matches!(test.lack, Lack::Software(_));
        let refused = self.skipped.extract_if(.., lacks_software);
        self.failed.extend(refused.map(|test| test.to_string()));
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn has_failures(&self) -> bool {
        !self.failed.is_empty()
    }
}

impl Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Lack::Hardware(reason) | Lack::Software(reason)) = &self.lack;
        write!(f, "{} ({reason})", self.name)
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for test in &self.skipped {
            writeln!(f, "not run: {test}")?;
        }
        for test in &self.failed {
            writeln!(f, "FAILED: {test}")?;
        }
        let (passed, failed, skipped) = (self.passed, self.failed.len(), self.skipped.len());
        write!(f, "{passed} passed, {failed} failed, {skipped} skipped")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skipped_test_is_named_and_a_strict_run_excuses_only_hardware() {
        let mut tally = Tally::default();
        tally.skip("a", Lack::Hardware("no PMU".into()));
        tally.skip("b", Lack::Software("no Go".into()));
        let lenient = "not run: a (no PMU)\nnot run: b (no Go)\n0 passed, 0 failed, 2 skipped";
        assert_eq!(tally.to_string(), lenient);
        tally.forbid_lack_of_software();
        let strict = "not run: a (no PMU)\nFAILED: b (no Go)\n0 passed, 1 failed, 1 skipped";
        assert_eq!(tally.to_string(), strict);
    }
}
