//! A simulated target with its probes, which a governor steers as it would a real one.

use std::collections::BTreeMap;

use fnpmu_common::{FunctionId, OverheadMeter};

use crate::budget::{
    FunctionMeter, Machine, PidClass, Probing, Rearranged, Spent, Usage, crowding,
};
use crate::model::Level;

/// Spending is recorded in slots of this length.
pub const SLOT_NS: u64 = 10_000_000;
/// How long a perf-event uprobe takes to come off. They go one at a time.
const SLOW_DETACH_NS: u64 = 50_000_000;

/// What things cost, in nanoseconds.
#[derive(Clone, Copy)]
pub struct Costs {
    pub entry: f64,
    pub exit: f64,
    /// What a call costs more after a pause.
    pub cold: f64,
    pub switch: f64,
    /// Attaching one probe in one process. Detaching it costs twice as much.
    pub attach: f64,
    pub has_slow_detach: bool,
}

impl Costs {
    pub const X86: Self = Self {
        entry: 1600.0,
        exit: 2400.0,
        cold: 2000.0,
        switch: 250.0,
        attach: 25e3,
        has_slow_detach: false,
    };
    /// Most entries are single-stepped there.
    pub const ARM64: Self = Self {
        entry: 5000.0,
        exit: 1500.0,
        ..Self::X86
    };
    /// A virtual machine whose single steps leave the guest, and whose idle CPUs lose their caches.
    pub const GUEST: Self = Self {
        entry: 1000.0,
        exit: 10e3,
        cold: 8000.0,
        ..Self::X86
    };
    pub const LINUX_6_1: Self = Self {
        has_slow_detach: true,
        ..Self::X86
    };
}

#[derive(Default)]
pub struct Function {
    pub meter: FunctionMeter,
    /// How many calls the target has really made.
    pub truth: u64,
    /// What the programs have been told, and which probes are on all the time.
    told: Level,
    attached: Level,
    in_window: Level,
    /// Until when its entry and its exit probe go on trapping while they wait to be detached.
    lingering_ns: [u64; 2],
}

pub struct Simulated {
    pub now_ns: u64,
    pub costs: Costs,
    /// The processes that have links, each of which may stand for many.
    pub pids: Vec<u32>,
    processes: usize,
    pub functions: BTreeMap<FunctionId, Function>,
    pub alarm_ns: u64,
    pub cpu_ns: f64,
    pub without_cpu_time: [u64; 2],
    /// All that the target and fnpmu have really spent, by slot.
    pub slots: Vec<f64>,
    /// The time of each change of links.
    pub changes: Vec<u64>,
    pub hook_burden: f64,
    pub queueing: f64,
    pub hooks_ns: f64,
    metered_ns: f64,
    attach_ns: f64,
    admitted: Option<PidClass>,
    window: Option<PidClass>,
    has_hooks: bool,
    congested_until_ns: u64,
    last_hit_ns: u64,
}

impl Simulated {
    pub fn new(costs: Costs, functions: usize, processes: u32) -> Self {
        let ids = (1..=functions as u32).map(FunctionId);
        Self {
            now_ns: 0,
            costs,
            pids: (1000..1000 + processes).collect(),
            processes: processes as usize,
            functions: ids.map(|id| (id, Function::default())).collect(),
            alarm_ns: 0,
            cpu_ns: 0.0,
            without_cpu_time: [0, 0],
            slots: Vec::new(),
            changes: Vec::new(),
            metered_ns: 0.0,
            hook_burden: 0.0,
            queueing: 0.0,
            hooks_ns: 0.0,
            attach_ns: 0.0,
            admitted: Some(PidClass::ALL),
            window: None,
            has_hooks: true,
            congested_until_ns: 0,
            last_hit_ns: 0,
        }
    }

    fn record(&mut self, cost_ns: f64) {
        let slot = (self.now_ns / SLOT_NS) as usize;
        self.slots.resize(self.slots.len().max(slot + 1), 0.0);
        self.slots[slot] += cost_ns;
    }

    /// Whether the entry and the exit probe of a function are on in process `pid`.
    fn probes(&self, function: &Function, pid: u32) -> [bool; 2] {
        let is_in_window = self.window.is_some_and(|class| class.contains(pid));
        let level = if is_in_window {
            function.in_window
        } else {
            function.attached
        };
        [Level::Counted, Level::Full].map(|least| level <= least)
    }

    /// What one call pays at its entry and its exit, and what it pays that no meter sees.
    pub fn prices(&self, id: FunctionId, pid: u32) -> [f64; 3] {
        let function = &self.functions[&id];
        let divisor = self.window.map_or(1, |class| class.divisor as usize);
        let more = self.costs.entry * (crowding(self.pids.len() / divisor) - 1.0);
        let mut prices = [0.0; 3];
        for (end, is_on) in self.probes(function, pid).into_iter().enumerate() {
            let price = [self.costs.entry, self.costs.exit][end] + more;
            if is_on {
                prices[end] = price;
            } else if self.now_ns < function.lingering_ns[end] {
                prices[2] += price;
            }
        }
        prices
    }

    /// Makes calls that take `each_ns` without probes, and returns what they pay.
    pub fn call(&mut self, id: FunctionId, pid: u32, calls: u64, each_ns: f64) -> f64 {
        let [mut entries_ns, others_ns, unmetered_ns] =
            self.prices(id, pid).map(|it| it * calls as f64);
        let [has_entry, has_exit] = self.probes(&self.functions[&id], pid);
        if has_entry {
            let idle_ns = self.now_ns.saturating_sub(self.last_hit_ns) as f64;
            let coldness = idle_ns / OverheadMeter::COLD_AFTER_NS as f64;
            entries_ns += self.costs.cold * coldness.min(1.0);
            self.last_hit_ns =
                self.now_ns + (entries_ns + others_ns + calls as f64 * each_ns) as u64;
        }
        let is_admitted = self.admitted.is_some_and(|class| class.contains(pid));
        self.metered_ns += entries_ns + others_ns;
        self.record(entries_ns + others_ns + unmetered_ns);
        let function = self.functions.get_mut(&id).unwrap();
        let meter = &mut function.meter;
        function.truth += calls;
        meter.entries_ns += entries_ns as u64;
        meter.others_ns += others_ns as u64;
        if has_entry && (function.told == Level::Full || is_admitted) {
            assert!(has_exit, "a call was measured without an exit probe");
            (meter.begun, meter.ended) = (meter.begun + calls, meter.ended + calls);
        } else if has_entry && function.told == Level::Counted {
            meter.counted += calls;
        }
        entries_ns + others_ns + unmetered_ns
    }

    /// Makes `count` context switches, and returns what the target pays for them.
    pub fn switch(&mut self, count: u64) -> f64 {
        let cost_ns = self.costs.switch * (count * u64::from(self.has_hooks)) as f64;
        self.metered_ns += cost_ns;
        self.hooks_ns += cost_ns;
        self.record(cost_ns);
        cost_ns
    }

    fn all_probes(&self) -> Vec<[usize; 2]> {
        let count = |function, end: usize| {
            let pids = self.pids.iter();
            pids.filter(|pid| self.probes(function, **pid)[end]).count()
        };
        let functions = self.functions.values();
        functions.map(|it| [count(it, 0), count(it, 1)]).collect()
    }
}

impl Machine for Simulated {
    fn now_ns(&self) -> u64 {
        self.now_ns
    }

    fn spent(&self) -> Spent {
        Spent {
            metered_ns: self.metered_ns as u64,
            attach_ns: self.attach_ns as u64,
        }
    }

    fn meter(&self, function: FunctionId) -> FunctionMeter {
        let hooks = FunctionMeter {
            entries_ns: self.hooks_ns as u64,
            ..FunctionMeter::default()
        };
        self.functions.get(&function).map_or(hooks, |it| it.meter)
    }

    fn usage(&mut self) -> Usage {
        let [from, to] = self.without_cpu_time;
        Usage {
            cpu_ns: self.cpu_ns as u64,
            is_whole: !(from..to).contains(&(self.now_ns / crate::budget::SECOND_NS)),
        }
    }

    fn queueing(&mut self) -> f64 {
        self.queueing
    }

    fn host_switches_ns(&mut self) -> u64 {
        0
    }

    fn hook_burden(&self) -> f64 {
        self.hook_burden
    }

    fn cold_hit_ns(&self) -> u64 {
        self.costs.cold as u64
    }

    fn stepped_hit_ns(&self) -> u64 {
        self.costs.exit as u64
    }

    fn processes(&self) -> usize {
        self.processes
    }

    fn detach_ns(&self) -> f64 {
        let probes = if self.processes > 64 { 1.0 } else { 4.0 };
        probes * self.costs.attach * (self.functions.len() * self.pids.len()) as f64
    }

    fn linked_processes(&self) -> Vec<u32> {
        self.pids.clone()
    }

    fn is_congested(&self) -> bool {
        self.now_ns < self.congested_until_ns
    }

    fn set_alarm(&mut self, metered_ns: u64) {
        self.alarm_ns = metered_ns;
    }

    fn set_level(&mut self, function: FunctionId, level: Level) {
        let function = self.functions.get_mut(&function).unwrap();
        function.told = level;
        // The first probes are attached for nothing, as those of a real target are.
        if self.now_ns == 0 {
            function.attached = level;
        }
    }

    fn admit(&mut self, processes: Option<PidClass>) {
        self.admitted = processes;
    }

    fn discard_open_calls(&mut self, _: FunctionId) {}

    fn rearrange(&mut self, probing: &Probing) -> Rearranged {
        let before = self.all_probes();
        for (id, function) in &mut self.functions {
            function.attached = (probing.level)(*id);
            function.in_window = (probing.level_in_window)(*id);
        }
        self.window = probing.window;
        self.has_hooks = probing.has_steady_hooks || probing.has_window_hooks;
        let (after, mut rearranged, mut cost_ns) = (self.all_probes(), Rearranged::default(), 0.0);
        for (function, (before, after)) in self.functions.values_mut().zip(before.iter().zip(after))
        {
            for end in 0..2 {
                let detached = before[end].saturating_sub(after[end]);
                let attached = after[end].saturating_sub(before[end]);
                cost_ns += self.costs.attach * (attached + 2 * detached) as f64;
                if self.costs.has_slow_detach && detached > 0 {
                    rearranged.slow_detaches += detached;
                    let start_ns = self.congested_until_ns.max(self.now_ns);
                    self.congested_until_ns = start_ns + detached as u64 * SLOW_DETACH_NS;
                    function.lingering_ns[end] = self.congested_until_ns - SLOW_DETACH_NS / 2;
                }
            }
        }
        self.attach_ns += cost_ns;
        self.record(cost_ns);
        self.changes.push(self.now_ns);
        rearranged
    }

    fn toggle_window(&mut self, probing: &Probing) -> Rearranged {
        self.rearrange(probing)
    }
}
