//! Reads from the meters what each function would cost at each level.

use fnpmu_common::{FunctionId, OverheadMeter};

use super::Governor;
use super::sampling::Edge;
use crate::budget::levels::{Demand, rare_load};
use crate::budget::load::Load;
use crate::budget::{Machine, SECOND_NS, crowding};
use crate::model::Level;

/// With less than this part of ten seconds' budget spent in an excess, and fewer calls than this, a function is taken
/// to have been called by chance.
const BYSTANDER: f64 = 0.002;
const BYSTANDER_CALLS: u64 = 10;
/// A rate that is this many times the usual one is a new load.
const RISEN: f64 = 1.5;
/// Fewer calls a second than this are seldom.
const SELDOM: f64 = 50.0;

/// What every function, in the order of their ids, and the hooks would cost.
pub struct Demands {
    pub functions: Vec<Demand>,
    pub hooks: f64,
}

/// What counting a function's calls would cost without the other probes, whose hits keep the
/// kernel's code warm. Calls that are seldom made come in bunches more often than not.
fn cost_alone(counted: f64, calls_per_ns: f64, machine: &dyn Machine) -> f64 {
    let cold_hits = calls_per_ns.min(1.0 / OverheadMeter::COLD_AFTER_NS as f64);
    match calls_per_ns * SECOND_NS as f64 >= SELDOM {
        true => counted.max(cold_hits * machine.cold_hit_ns() as f64),
        false => counted,
    }
}

impl Governor {
    /// Has the loads of all that is always on take in their meters.
    pub(super) fn read_loads(&mut self, machine: &mut dyn Machine) {
        let now_ns = machine.now_ns();
        let elapsed_ns = (now_ns - std::mem::replace(&mut self.review.read_ns, now_ns)) as f64;
        let mut paid_ns = 0;
        let mut add = |load: &mut Load, read_ns: &mut u64, meter_ns: u64| {
            let cost_ns = meter_ns - std::mem::replace(read_ns, meter_ns);
            load.add(cost_ns as f64, elapsed_ns, now_ns);
            paid_ns += cost_ns;
        };
        for (id, function) in &mut self.functions {
            let (meter, read) = (machine.meter(*id), &mut function.read);
            if function.level != Level::Sampled {
                let calls =
                    meter.calls() - std::mem::replace(&mut function.read_calls, meter.calls());
                function.calls.add(calls as f64, elapsed_ns, now_ns);
                add(
                    &mut function.entries,
                    &mut read.entries_ns,
                    meter.entries_ns,
                );
            }
            if function.level == Level::Full {
                add(&mut function.others, &mut read.others_ns, meter.others_ns);
            }
        }
        if self.hooks.is_steady {
            let meter_ns = machine.meter(FunctionId::NONE).paid_ns();
            add(&mut self.hooks.load, &mut self.hooks.read_ns, meter_ns);
        }
        let hooks = machine.meter(FunctionId::NONE);
        self.hooks.share_of_switches = hooks.entries_ns as f64 / hooks.paid_ns().max(1) as f64;
        self.review.is_idle = paid_ns == 0 && !self.needs_windows();
        self.accounts.read_usage(machine);
        if !self.review.is_idle {
            self.accounts.queueing = machine.queueing();
        }
        let demands = self.demands(machine);
        self.review.steady_load = self.choice().cost(&demands.functions, demands.hooks);
        self.review.rare_load =
            rare_load(&demands.functions, self.accounts.budget().unwrap_or(0.0));
    }

    pub(super) fn demands(&self, machine: &dyn Machine) -> Demands {
        // A sampled function's hits would be dearer with links in all processes than in a window's.
        let crowded = match self.schedule.class.divisor as usize {
            1 => 1.0,
            divisor => {
                let processes = machine.linked_processes().len();
                crowding(processes) / crowding(processes / divisor)
            }
        };
        let demand = |function: &super::Function| {
            let mut demand = function.demand();
            if function.level != Level::Counted {
                demand.alone = cost_alone(demand.counted, function.calls.cpus(), machine);
            }
            if function.level == Level::Sampled {
                (demand.counted, demand.full) = (crowded * demand.counted, crowded * demand.full);
            }
            demand
        };
        Demands {
            functions: self.functions.values().map(demand).collect(),
            hooks: self.hooks.load.cpus() + self.accounts.hook_for_strangers(),
        }
    }

    /// The demands, raised to what has been spent since `start`.
    pub(super) fn demands_in_excess(&self, start: &Edge, machine: &dyn Machine) -> Demands {
        let elapsed_ns = (machine.now_ns() - start.now_ns).max(1) as f64;
        let least_ns = BYSTANDER * self.accounts.cap_ns();
        let mut demands = self.demands(machine);
        let functions = self.functions.iter().zip(&mut demands.functions);
        for ((id, function), demand) in functions.filter(|((_, it), _)| it.level != Level::Sampled)
        {
            let (now, then) = (
                machine.meter(*id),
                start.meter(*id).unwrap_or(function.read),
            );
            let calls = now.calls() - then.calls();
            let entries_ns = (now.entries_ns - then.entries_ns) as f64;
            let others_ns = match function.level {
                Level::Full => (now.others_ns - then.others_ns) as f64,
                _ => calls as f64 * function.others_per_call_ns,
            };
            if entries_ns + others_ns >= least_ns || calls >= BYSTANDER_CALLS {
                demand.has_risen = calls as f64 / elapsed_ns > RISEN * demand.rate;
                demand.rate = calls as f64 / elapsed_ns;
                demand.counted = entries_ns / elapsed_ns;
                demand.alone = cost_alone(demand.counted, demand.rate, machine);
                demand.full = (entries_ns + others_ns) / elapsed_ns;
            }
        }
        let elapsed_ns = (machine.now_ns() - self.review.read_ns).max(1) as f64;
        let hooks_ns = (machine.meter(FunctionId::NONE).paid_ns() - self.hooks.read_ns) as f64;
        if self.hooks.is_steady && hooks_ns >= least_ns {
            demands.hooks = demands.hooks.max(hooks_ns / elapsed_ns);
        }
        demands
    }
}
