//! All that the budget may ask about a target, and do to its probes.

use fnpmu_common::FunctionId;

use crate::model::Level;

/// One target's probes and meters, and the clock.
pub trait Machine {
    fn now_ns(&self) -> u64;
    fn spent(&self) -> Spent;
    /// The meter of [`FunctionId::NONE`] has what the hooks have cost the target: the switch hook
    /// under `entries_ns`, and Go's under `others_ns`.
    fn meter(&self, function: FunctionId) -> FunctionMeter;
    /// Reads the clocks of the target's processes, which takes a system call for each.
    fn usage(&mut self) -> Usage;
    /// How long its threads would wait for a CPU, for each further nanosecond that they ran.
    fn queueing(&mut self) -> f64;
    /// Its share of what the switch hook would have added to all switches, had it always been on.
    fn host_switches_ns(&mut self) -> u64;
    /// What keeping the switch hook on would cost other targets, as a multiple of what they can bear.
    fn hook_burden(&self) -> f64;
    /// What a hit costs more when the CPU has had none for a while.
    fn cold_hit_ns(&self) -> u64;
    /// What a hit costs if its instruction has to be single-stepped.
    fn stepped_hit_ns(&self) -> u64;
    /// How many processes the target has.
    fn processes(&self) -> usize;
    /// About how much CPU time it takes to detach all the probes that the target began with.
    fn detach_ns(&self) -> f64;
    /// The processes that have links of their own.
    fn linked_processes(&self) -> Vec<u32>;
    /// Whether perf-event uprobes are still being detached. A global mutex lets only one go at a
    /// time (`perf_uprobe_destroy` in kernel/trace/trace_event_perf.c).
    fn is_congested(&self) -> bool;

    /// Has the governor woken when [`Spent::metered_ns`] reaches `metered_ns`.
    fn set_alarm(&mut self, metered_ns: u64);
    /// Tells the programs which calls of `function` to measure or count. It moves no probe.
    fn set_level(&mut self, function: FunctionId, level: Level);
    /// Tells the programs where the windowed functions are measured from now on.
    fn admit(&mut self, processes: Option<PidClass>);
    /// Discards the calls of `function` that are open now.
    fn discard_open_calls(&mut self, function: FunctionId);
    /// Attaches and detaches probes after a change of levels.
    fn rearrange(&mut self, probing: &Probing) -> Rearranged;
    /// Does the same more cheaply, when only the window or the hooks have changed.
    fn toggle_window(&mut self, probing: &Probing) -> Rearranged;
}

/// Which probes the budget wants attached.
#[derive(Clone, Copy)]
pub struct Probing<'a> {
    pub level: &'a dyn Fn(FunctionId) -> Level,
    /// Whether a function's exit probes are to stay out of its tail callees.
    pub spares_callees: &'a dyn Fn(FunctionId) -> bool,
    /// The processes in which a window is attached.
    pub window: Option<PidClass>,
    /// The level whose probes a function has in those processes.
    pub level_in_window: &'a dyn Fn(FunctionId) -> Level,
    /// Whether the switch hook and Go's scheduler hooks stay on between windows.
    pub has_steady_hooks: bool,
    /// Whether a window needs them now.
    pub has_window_hooks: bool,
}

#[derive(Default)]
pub struct Rearranged {
    /// How many perf-event uprobes have begun to be detached.
    pub slow_detaches: usize,
    /// The functions whose probes the kernel has refused.
    pub refused: Vec<FunctionId>,
}

/// The processes whose PID leaves `remainder` when divided by `divisor`, which is odd.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PidClass {
    pub divisor: u32,
    pub remainder: u32,
}

impl PidClass {
    pub const ALL: Self = Self {
        divisor: 1,
        remainder: 0,
    };

    pub fn contains(self, pid: u32) -> bool {
        pid % self.divisor == self.remainder
    }
}

/// By what factor a hit is dearer when `processes` each have a link on its instruction. Every hit
/// walks past them all (`handler_chain` in kernel/events/uprobes.c), and forty take as long as the
/// rest of the hit.
pub fn crowding(processes: usize) -> f64 {
    1.0 + processes.saturating_sub(1) as f64 / 40.0
}

/// Running totals of CPU time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spent {
    /// What the target has paid for hits and context switches, under a budget.
    pub metered_ns: u64,
    /// What fnpmu's threads have spent on the target's probes.
    pub attach_ns: u64,
}

/// The CPU time that a target's processes have used.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub cpu_ns: u64,
    /// False if processes have ended lately. The last of their CPU time could not be read.
    pub is_whole: bool,
}

/// One function's running totals.
#[derive(Clone, Copy, Debug, Default)]
pub struct FunctionMeter {
    /// How many measured calls have begun, and how many of those have ended.
    pub begun: u64,
    pub ended: u64,
    /// How many calls were counted and not measured.
    pub counted: u64,
    /// What the hits on its entry probes have cost, and those on its others.
    pub entries_ns: u64,
    pub others_ns: u64,
    /// The hits on exit probes that other calls pass too.
    pub shared_hits: u64,
    /// How many calls have ended at a tail call, whose callee is then left out.
    pub cut: u64,
}

impl FunctionMeter {
    pub fn calls(&self) -> u64 {
        self.begun + self.counted
    }

    pub fn paid_ns(&self) -> u64 {
        self.entries_ns + self.others_ns
    }

    /// The measured calls that are open, or were discarded while they were.
    pub fn unfinished(&self) -> u64 {
        self.begun.saturating_sub(self.ended)
    }
}
