//! What the governor knows about each function, and about the hooks.

use super::schedule::Purpose;
use super::tail_calls::TailCallees;
use crate::budget::estimate::Estimate;
use crate::budget::levels::Demand;
use crate::budget::load::Load;
use crate::budget::ties::Tie;
use crate::budget::{FunctionMeter, Kind, SECOND_NS};
use crate::model::Level;

/// How long something that was lowered stays so, at first and at most.
const REST_NS: [u64; 2] = [2 * SECOND_NS, 32 * SECOND_NS];

/// Keeps a load that comes and goes from being raised and lowered all the time, which costs too.
#[derive(Clone, Copy, Default)]
pub struct Rest {
    length_ns: u64,
    until_ns: u64,
    raised_ns: Option<u64>,
}

impl Rest {
    /// Begins a rest, twice as long as the last if raising has turned out to be a mistake.
    pub fn lower(&mut self, now_ns: u64) {
        let [least_ns, most_ns] = REST_NS;
        self.length_ns = match self.raised_ns.take() {
            Some(raised_ns) if now_ns < raised_ns + most_ns => 2 * self.length_ns,
            Some(_) => least_ns,
            None => self.length_ns,
        };
        self.length_ns = self.length_ns.clamp(least_ns, most_ns);
        self.until_ns = now_ns + self.length_ns;
    }

    pub fn raise(&mut self, now_ns: u64) {
        self.raised_ns = Some(now_ns);
    }

    pub fn is_over(&self, now_ns: u64) -> bool {
        now_ns >= self.until_ns
    }
}

/// The switch hook and Go's scheduler hooks, which are on and off together.
pub struct Hooks {
    /// Whether they stay on between windows.
    pub is_steady: bool,
    pub load: Load,
    /// Their meter when `load` last took it in.
    pub read_ns: u64,
    /// The part of what they have cost that was the switch hook's.
    pub share_of_switches: f64,
    pub rest: Rest,
}

impl Hooks {
    pub fn new(now_ns: u64) -> Self {
        Self {
            is_steady: true,
            load: Load::settled(0.0, now_ns),
            read_ns: 0,
            share_of_switches: 0.0,
            rest: Rest::default(),
        }
    }
}

/// When a function left the full level, and how long windows had been open by then.
#[derive(Clone, Copy)]
struct WindowedSince {
    now_ns: u64,
    watched_ns: u64,
}

pub struct Function {
    pub kind: Kind,
    pub level: Level,
    /// What its entry probes cost while they are on, and its others.
    pub entries: Load,
    pub others: Load,
    /// Its calls in each nanosecond, and how many it had made when that last took them in.
    pub calls: Load,
    pub read_calls: u64,
    /// What the others had cost for each call, when the level last changed.
    pub others_per_call_ns: f64,
    /// Its meter when the loads last took it in.
    pub read: FunctionMeter,
    pub rest: Rest,
    pub tail_callees: TailCallees,
    /// Calls that were open when their exit probes came off. They are in no row.
    pub cut_off: u64,
    /// The unfinished calls that came before, such as those of an earlier function with this id.
    pub unfinished_before: u64,
    pub estimate: Option<Box<Estimate>>,
    /// Whether it was starved when the latest window was planned.
    pub is_starved: bool,
    /// The function that stood for it then, in counting windows.
    pub tie: Option<Tie>,
    /// How long it has been measured in windows that were not for all functions.
    pub fed_ns: u64,
    windowed_since: Option<WindowedSince>,
    /// The time without measuring before `windowed_since`, or `None` if it has always been full.
    off_ns: Option<u64>,
}

impl Function {
    pub fn new(kind: Kind, has_own_exits: bool, read: FunctionMeter, now_ns: u64) -> Self {
        Self {
            kind,
            level: Level::Full,
            entries: Load::settled(0.0, now_ns),
            others: Load::settled(0.0, now_ns),
            calls: Load::settled(0.0, now_ns),
            read_calls: read.calls(),
            others_per_call_ns: 0.0,
            read,
            rest: Rest::default(),
            tail_callees: match has_own_exits {
                true => TailCallees::Probed(read),
                false => TailCallees::Needed,
            },
            cut_off: 0,
            unfinished_before: read.unfinished(),
            estimate: None,
            is_starved: false,
            tie: None,
            fed_ns: 0,
            windowed_since: None,
            off_ns: None,
        }
    }

    /// Puts a new function at the counted level, from which it can be raised at once.
    pub fn begin_counted(&mut self, exit_ns: u64, now_ns: u64, watched_ns: u64) {
        self.move_to(Level::Counted, self.demand(), now_ns, watched_ns);
        (self.rest, self.others_per_call_ns) = (Rest::default(), exit_ns as f64);
    }

    pub fn is_windowed(&self) -> bool {
        self.level != Level::Full
    }

    /// The level whose probes it has in a window.
    pub fn level_in(&self, purpose: Purpose) -> Level {
        match (purpose, self.kind) {
            (Purpose::Measuring, _) => Level::Full,
            (Purpose::Counting, Kind::Countable) if self.tie.is_none() => {
                self.level.min(Level::Counted)
            }
            (Purpose::Feeding, Kind::Countable | Kind::Uncountable) if self.is_starved => {
                Level::Full
            }
            (Purpose::Counting | Purpose::Feeding, _) => self.level,
        }
    }

    pub fn demand(&self) -> Demand {
        let counted = self.entries.cpus();
        // The count shows bursts that no window may have seen.
        let least = match self.level {
            Level::Counted => self.calls.cpus() * self.others_per_call_ns,
            Level::Full | Level::Sampled => 0.0,
        };
        Demand {
            kind: self.kind,
            best: Level::Full,
            rate: self.calls.cpus(),
            has_risen: false,
            counted,
            alone: counted,
            full: counted + self.others.cpus().max(least),
        }
    }

    /// Changes the level. `demand` is the load that has led to this.
    pub fn move_to(&mut self, level: Level, demand: Demand, now_ns: u64, watched_ns: u64) {
        match level > self.level {
            true => self.rest.lower(now_ns),
            false => self.rest.raise(now_ns),
        }
        let load = |cpus, is_steady| match is_steady {
            true => Load::settled(cpus, now_ns),
            false => Load::guessed(cpus, now_ns),
        };
        let others = demand.full - demand.counted;
        self.others_per_call_ns = if demand.rate > 0.0 {
            others / demand.rate
        } else {
            0.0
        };
        self.calls = load(demand.rate, level != Level::Sampled);
        let entries = if level == Level::Counted {
            demand.alone
        } else {
            demand.counted
        };
        self.entries = load(entries, level != Level::Sampled);
        self.others = load(others, level == Level::Full);
        self.off_ns = Some(self.off_ns(now_ns, watched_ns).unwrap_or(0));
        (self.level, self.fed_ns) = (level, 0);
        self.windowed_since = self
            .is_windowed()
            .then_some(WindowedSince { now_ns, watched_ns });
    }

    /// Has the loads go on from `meter`.
    pub fn start_reading(&mut self, meter: FunctionMeter) {
        (self.read, self.read_calls) = (meter, meter.calls());
    }

    /// Notes that its exits will cost only a `share` of what they have so far.
    pub fn scale_exits(&mut self, share: f64, meter: FunctionMeter, now_ns: u64) {
        self.others = Load::settled(share * self.others.cpus(), now_ns);
        self.others_per_call_ns *= share;
        self.read.others_ns = meter.others_ns;
    }

    /// The time for which its calls were not measured, given how long windows have been open.
    pub fn off_ns(&self, now_ns: u64, watched_ns: u64) -> Option<u64> {
        let lately_ns = self.windowed_since.map_or(0, |since| {
            (now_ns - since.now_ns).saturating_sub(watched_ns - since.watched_ns + self.fed_ns)
        });
        Some(self.off_ns? + lately_ns)
    }

    /// How many of its measured calls are open.
    pub fn open_calls(&self, meter: FunctionMeter) -> u64 {
        (meter.unfinished()).saturating_sub(self.unfinished_before + self.cut_off)
    }
}
