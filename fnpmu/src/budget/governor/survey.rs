//! Gives the hottest of many functions no steady probes to begin with.
//!
//! A hot function traps for as long as it takes to notice that and to detach its probes. With many
//! functions, some would do so all through the start. A survey puts one short-lived link on all the
//! entries first, whose hits are only charged.

use itertools::Itertools;

use super::Governor;
use super::tail_calls::TailCallees;
use crate::budget::Machine;
use crate::budget::levels::Demand;
use crate::model::Level;

/// The entries of the functions that begin at the full level may take this many CPUs together. The
/// governor can lower those in good time.
const MANAGEABLE: f64 = 0.02;

impl Governor {
    /// Takes in the hits of a survey that has lasted `elapsed_ns`, before any other probe is attached.
    pub fn take_survey(&mut self, elapsed_ns: u64, machine: &mut dyn Machine) {
        let (mut demands, mut choice) = (self.demands(machine), self.choice());
        let mut loads = Vec::new();
        for (id, function) in &mut self.functions {
            let meter = machine.meter(*id);
            loads.push((meter.entries_ns - function.read.entries_ns) as f64 / elapsed_ns as f64);
            function.start_reading(meter);
        }
        // A server that traps all the time makes far fewer calls than it otherwise would.
        let all: f64 = loads.iter().sum();
        let slowdown = 1.0 / (1.0 - all).max(MANAGEABLE);
        let mut kept = 0.0;
        for (index, load) in loads
            .into_iter()
            .enumerate()
            .sorted_by(|a, b| a.1.total_cmp(&b.1))
        {
            kept += slowdown * load;
            if kept > MANAGEABLE {
                choice.levels[index] = Level::Sampled;
                demands.functions[index] = Demand {
                    counted: load,
                    alone: load,
                    full: 2.0 * load,
                    ..demands.functions[index]
                };
            }
        }
        choice.make_consistent(&demands.functions);
        if choice != self.choice() {
            // The returns of a cold function's tail callees, such as `free`, may be as hot as any.
            for function in self.functions.values_mut() {
                if let TailCallees::Probed(meter) = function.tail_callees {
                    function.tail_callees = TailCallees::Spared(meter);
                }
            }
            self.apply(&choice, &demands, None, machine);
            self.note_budget_for_exact(&demands);
        }
        // What the survey has cost is no excess.
        self.hasten_windows(machine);
    }
}
