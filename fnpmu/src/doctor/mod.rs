//! The checks of `fnpmu doctor`: what works on this machine, what does not, and the fix.

mod check;
mod counters;
mod probing;
mod sandbox;
mod settings;

use serde::Serialize;

use self::check::{Check, Status};
use self::settings::Settings;
use crate::text::{printable, wrap};

const WIDTH: usize = 100;

#[derive(Serialize)]
pub struct Findings {
    format: u32,
    /// A probe on fnpmu's own code has counted its calls, and processes can be followed.
    pub can_measure: bool,
    checks: Vec<Check>,
}

impl Findings {
    pub fn gather() -> Self {
        let settings = Settings::read();
        let mut checks = settings.checks();
        checks.extend(sandbox::checks());
        checks.extend(probing::checks(&settings));
        checks.extend(counters::checks(&settings));
        Self {
            format: 1,
            can_measure: checks.iter().all(|check| check.status != Status::Failed),
            checks,
        }
    }

    pub fn table(&self) -> String {
        let names = self.checks.iter().map(|check| check.name.len());
        let width = names.max().unwrap_or(0);
        let indent = " ".repeat(width + 12);
        let mut lines = Vec::new();
        for check in &self.checks {
            let (status, name) = (check.status, check.name);
            let value = printable(&check.value);
            lines.push(format!("{status:8}  {name:width$}  {value}"));
            let fix = check.fix.as_ref().map(|fix| format!("Fix: {fix}"));
            for text in check.detail.iter().chain(&fix) {
                let wrapped = wrap(&printable(text), WIDTH - indent.len());
                lines.extend(wrapped.iter().map(|line| format!("{indent}{line}")));
            }
        }
        format!("{}\n\n{}\n", lines.join("\n"), self.verdict())
    }

    fn verdict(&self) -> String {
        let named = |status| {
            let checks = self.checks.iter().filter(|check| check.status == status);
            Vec::from_iter(checks.map(|check| check.name)).join(", ")
        };
        let mut verdict = match (self.can_measure, named(Status::Limited)) {
            (true, limits) if limits.is_empty() => "fnpmu can measure here.".to_owned(),
            (true, limits) => format!("fnpmu can measure here, with limits: {limits}."),
            (false, _) => format!(
                "fnpmu cannot measure, because of: {}.",
                named(Status::Failed)
            ),
        };
        let untested = named(Status::Untested);
        if !untested.is_empty() {
            verdict += &format!(" Not tested: {untested}.");
        }
        if self.can_measure {
            verdict += " `fnpmu validate` checks its counts against known answers.";
        }
        wrap(&verdict, WIDTH).join("\n")
    }
}
