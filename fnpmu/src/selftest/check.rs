//! Compares what fnpmu has measured with what is known.

use serde::Serialize;

use super::workload::{BATCH, INSTRUCTIONS, TURNS, Tally, Workload};
use crate::model::{Function, Scope, Snapshot, Totals};
use crate::text::units::DASH;
use crate::text::{Align, Table};

/// The share by which page faults may differ, since a thread's first calls fault in code and stack.
const FIRST_CALLS: f64 = 0.01;
/// What x86 may add to the instructions or branches of a call: one for each interrupt, fault and
/// system call. Less than one for a short call without a system call still shows an error of one.
const X86_EXTRA: [f64; 2] = if cfg!(target_arch = "x86_64") {
    [0.5, 2.5]
} else {
    [0.0; 2]
};
/// How many times as many misses the hostile function of a pair must have.
const WIDE: f64 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Status {
    Passed,
    Failed,
    NotRun,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: String,
    /// perf's generic name. Checks of calls and of time have none.
    pub event: Option<&'static str>,
    pub status: Status,
    pub expected: Option<f64>,
    pub measured: Option<f64>,
    /// The least and the most that pass.
    pub least: Option<f64>,
    pub most: Option<f64>,
    /// Why it was not run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Default)]
pub struct Outcome {
    pub threads: u64,
    pub tally: Tally,
    pub snapshot: Snapshot,
}

impl Check {
    /// Passes if `measured` lies from `below` under `expected` to `above` over it.
    fn new(
        name: &str,
        event: Option<&'static str>,
        (expected, below, above): (f64, f64, f64),
        measured: Option<f64>,
    ) -> Self {
        let (least, most) = (expected - below, expected + above);
        let passes = measured.is_some_and(|value| (least..=most).contains(&value));
        Self {
            name: name.to_owned(),
            event,
            status: if passes {
                Status::Passed
            } else {
                Status::Failed
            },
            expected: Some(expected),
            measured,
            least: Some(least),
            most: Some(most).filter(|most| most.is_finite()),
            reason: None,
        }
    }

    pub fn not_run(self, reason: &str) -> Self {
        Self {
            status: Status::NotRun,
            measured: None,
            reason: Some(reason.to_owned()),
            ..self
        }
    }
}

impl Outcome {
    fn function(&self, name: &str) -> Option<&Function> {
        let mut functions = self.snapshot.functions.iter();
        functions.find(|it| it.function == name)
    }

    pub fn totals(&self, function: &str, event: &str) -> Option<&Totals> {
        let events = &self.function(function)?.events;
        events.get(event).or(events.get(&format!("{event}:u")))
    }

    fn per_call(&self, function: &str, event: &str, scope: Scope) -> Option<f64> {
        self.totals(function, event)?.per_call(scope)
    }

    pub fn calls(&self, function: &str) -> Check {
        let calls = self.function(function).map(|it| it.calls as f64);
        let known = (self.tally.rounds as f64, 0.0, 0.0);
        Check::new(&format!("calls of {function}"), None, known, calls)
    }

    fn faults(&self, name: &str, function: &str, scope: Scope, known: f64) -> Check {
        let measured = self.per_call(function, "page-faults", scope);
        let slack = FIRST_CALLS * known.max(10.0);
        Check::new(name, Some("page-faults"), (known, slack, slack), measured)
    }

    /// The known answers of [`Workload::Requests`].
    pub fn of_requests(&self) -> Vec<Check> {
        let functions = Workload::Requests.functions();
        let mut checks = Vec::new();
        for (function, known) in functions.iter().zip([21.0, 16.0, 4.0]) {
            checks.push(self.calls(function));
            checks.push(self.faults(
                &format!("page faults per call of {function}"),
                function,
                Scope::Total,
                known,
            ));
        }
        let own = format!("page faults per call of {} itself", functions[0]);
        checks.push(self.faults(&own, functions[0], Scope::Own, 1.0));
        // A sleep that is over before it has begun makes no switch, and preemption makes more.
        let switches = self.per_call(functions[2], "context-switches", Scope::Total);
        let known = (1.0, 0.1, f64::INFINITY);
        checks.push(Check::new(
            "in a call that sleeps",
            Some("context-switches"),
            known,
            switches,
        ));
        checks
    }

    pub fn of_moves(&self) -> Vec<Check> {
        let (name, function) = (
            "in a call that changes CPUs",
            Workload::Moves.functions()[0],
        );
        let migrations = self.per_call(function, "cpu-migrations", Scope::Total);
        vec![
            self.faults(name, function, Scope::Total, 4.0),
            Check::new(name, Some("cpu-migrations"), (1.0, 0.0, 0.0), migrations),
        ]
    }

    /// `moves` says whether the workload had a second CPU to move to.
    pub fn of_loops(&self, moves: bool) -> Vec<Check> {
        let (inner, outer) = (
            Workload::Loops.functions()[0],
            Workload::Loops.functions()[1],
        );
        let [of_inner, of_outer] = INSTRUCTIONS;
        let caller = if moves {
            "in a caller that changes CPUs"
        } else {
            "in its caller"
        };
        let check = |name, event, function, scope, known: u64| {
            let known = (known as f64, 0.0, X86_EXTRA[usize::from(function == outer)]);
            Check::new(
                name,
                Some(event),
                known,
                self.per_call(function, event, scope),
            )
        };
        vec![
            check("in a loop", "instructions", inner, Scope::Total, of_inner),
            check(
                caller,
                "instructions",
                outer,
                Scope::Total,
                of_inner + of_outer,
            ),
            check(
                "in that caller itself",
                "instructions",
                outer,
                Scope::Own,
                of_outer,
            ),
            check("in a loop", "branches", inner, Scope::Total, TURNS),
        ]
    }

    pub fn of_misses(&self, event: &'static str) -> Check {
        let of =
            |index: usize| self.per_call(Workload::Misses.functions()[index], event, Scope::Total);
        let factor = of(0).zip(of(1)).map(|(few, many)| many / few.max(1.0));
        Check::new(
            "hostile over friendly code",
            Some(event),
            (WIDE, 0.0, f64::INFINITY),
            factor,
        )
    }

    /// A machine's speed can halve between the calibration and the calls, hence the wide bound.
    pub fn of_empty(&self) -> Check {
        let time = self
            .function(Workload::Empty.functions()[0])
            .map(|it| it.cpu_ns);
        let left = time.and_then(|it| Some(it.corrected? as f64 / it.total as f64));
        Check::new(
            "share of an empty call's time left",
            None,
            (0.0, 0.0, 0.75),
            left,
        )
    }

    /// Compares the raw sum over the threads' whole work with their own counters, which also see a
    /// little between the batches. A kernel that hides a switch leaves a batch out, and the others
    /// then stand for it.
    pub fn against_plain_counter(&self, event: &'static str) -> Check {
        let plain = self.tally.events.get(event).copied().flatten();
        let known = plain.unwrap_or(0) as f64;
        let batches = self.function(BATCH).map_or(0, |it| it.calls) as f64;
        let totals = self.totals(BATCH, event);
        let scale = totals.map_or(1.0, |it| batches / it.calls as f64);
        let slack = (0.01 + (1.0 - 1.0 / scale) / 2.0) * known + 4.0 * self.threads as f64;
        let measured = totals.map(|it| it.total as f64 * scale);
        let check = Check::new(
            "against a plain counter",
            Some(event),
            (known, slack, slack),
            measured,
        );
        match plain {
            Some(_) => check,
            None => Check {
                expected: None,
                least: None,
                most: None,
                ..check
            }
            .not_run("no counter was free for the thread's own use"),
        }
    }
}

pub fn table(checks: &[Check]) -> Table {
    let left = ["status", "event", "check"].map(|heading| (heading, Align::Left));
    let right = ["expected", "measured"].map(|heading| (heading, Align::Right));
    let mut table = Table::new(left.into_iter().chain(right));
    let number =
        |value: Option<f64>| value.map_or(DASH.into(), |it| ((it * 1e3).round() / 1e3).to_string());
    for check in checks {
        let expected = match (check.least, check.expected, check.most) {
            (Some(_), _, None) => format!("≥{}", number(check.least)),
            (_, Some(0.0), Some(0.1..)) => format!("≤{}", number(check.most)),
            _ => number(check.expected),
        };
        table.row([
            &check.status.to_string(),
            check.event.unwrap_or(DASH),
            &check.name,
            &expected,
            &number(check.measured),
        ]);
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a sound fnpmu measures in 100 rounds of the loops, whose probes add 3 to each reading.
    fn loops() -> Outcome {
        let [inner, outer] = INSTRUCTIONS.map(|count| 100 * count);
        let function = |name: &str, total: u64, own: u64| {
            let totals = Totals {
                calls: 100,
                total: total + 300,
                own: own + 300,
                corrected: Some(total),
                corrected_self: Some(own),
                estimated: total,
                estimated_self: own,
                ..Totals::default()
            };
            Function {
                function: name.into(),
                calls: 100,
                events: [("instructions:u".into(), totals)].into(),
                ..Function::default()
            }
        };
        let mut outcome = Outcome::default();
        outcome.snapshot.functions = vec![
            function("selftest_loop", inner, inner),
            function("selftest_move_and_loop", inner + outer, outer),
        ];
        outcome
    }

    fn statuses(outcome: &Outcome) -> Vec<Status> {
        let checks = outcome.of_loops(true).into_iter();
        checks.take(3).map(|check| check.status).collect()
    }

    #[test]
    fn one_instruction_too_few_or_a_missing_calibration_fails() {
        let broken = |damage: fn(&mut Totals)| {
            let mut outcome = loops();
            let functions = outcome.snapshot.functions.iter_mut();
            functions
                .flat_map(|it| it.events.values_mut())
                .for_each(damage);
            statuses(&outcome)
        };
        assert_eq!(statuses(&loops()), [Status::Passed; 3]);
        let uncorrected = broken(|it| (it.corrected, it.corrected_self) = (None, None));
        assert_eq!(uncorrected, [Status::Failed; 3]);
        let short = broken(|it| it.corrected = it.corrected.map(|sum| sum - 100));
        assert_eq!(short[..2], [Status::Failed; 2]);
    }

    #[test]
    fn nothing_that_was_not_measured_passes() {
        let nothing = Outcome::default();
        let mut checks = [
            nothing.of_requests(),
            nothing.of_moves(),
            nothing.of_loops(true),
        ]
        .concat();
        checks.extend([nothing.of_empty(), nothing.of_misses("cache-misses")]);
        checks.push(nothing.against_plain_counter("page-faults"));
        assert!(checks.iter().all(|it| it.status != Status::Passed));
    }
}
