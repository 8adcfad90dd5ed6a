//! What can happen on the simulated machine. A step that makes no sense at its moment does nothing.

use proptest::collection::vec;
use proptest::prelude::*;

pub const CPUS: usize = 2;
pub const THREADS: usize = 3;
pub const GOROUTINES: usize = 3;
pub const FUNCTIONS: u32 = 4;
/// The function that `--inside` names. It makes tail calls, and is reached by them.
pub const ENCLOSING: u32 = 3;
/// After the functions come two regions, a set of markers, and the pairs of that set.
pub const MARKER_SET: u32 = FUNCTIONS + 3;
pub const MARKERS: u32 = 2;
pub const IDS: u32 = MARKER_SET + 1 + MARKERS * MARKERS;

pub fn pair(from: u32, to: u32) -> u32 {
    MARKER_SET + 1 + from * MARKERS + to
}

#[derive(Clone, Debug)]
pub struct Script {
    pub events: usize,
    /// Whether functions other than Go's end in uretprobes. Nothing unwinds those.
    pub uretprobes: bool,
    pub inside: bool,
    pub slowest: bool,
    pub room: Room,
    pub steps: Vec<Step>,
}

/// How many values each map can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub threads: usize,
    pub goroutines: usize,
    pub deep_frames: usize,
    pub suspended: usize,
    pub rows: usize,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub cpu: usize,
    pub action: Action,
    /// One for each time that the step's program calls a helper or passes a barrier.
    pub troubles: Vec<Trouble>,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Work(u64),
    /// `gap` is the stack that the caller and unprobed functions use above it.
    Call {
        function: u32,
        gap: u64,
    },
    TailCall {
        function: u32,
    },
    Return,
    /// Calls in a row that take these times, to compete for the slots of the slowest.
    Burst {
        function: u32,
        times: [u64; 4],
    },
    /// An unprobed function returns by an instruction that this one has borrowed.
    PassBy {
        function: u32,
        gap: u64,
    },
    /// A region's probe, `gap` below the innermost call.
    Cross {
        site: Site,
        gap: u64,
    },
    Unwind {
        frames: usize,
    },
    /// To a task that is never probed, unless `thread` is waiting.
    Switch {
        thread: usize,
        lost: bool,
    },
    /// The running goroutine pauses. `goroutine` is resumed if it is waiting.
    Schedule {
        goroutine: usize,
        lost: bool,
    },
    /// A new thread takes over the task pointer.
    EndThread,
    ToggleEvent(usize),
    /// Only calls that begin in a window are measured, until the probes are toggled.
    Lower {
        function: u32,
        is_counted: bool,
    },
    ToggleWindow,
    ToggleProbes {
        function: u32,
    },
    /// The daemon takes the slowest calls.
    EndInterval,
}

#[derive(Clone, Copy, Debug)]
pub enum Site {
    From(u32),
    To(u32),
    /// Both ends of the region are in this place.
    Both(u32),
    Marker(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    None,
    FailedRead,
    Preempted { lost_out: bool, lost_in: bool },
}

/// What a property adds to calls, recursion, tail calls and switches.
#[derive(Clone, Copy, Default)]
pub struct Mix {
    pub lost_exits: bool,
    pub lost_switches: bool,
    pub preemption: bool,
    pub counter_faults: bool,
    pub detaching: bool,
    pub windows: bool,
    pub goroutines: bool,
    pub full_maps: bool,
    /// Neither of these two goes with `detaching`, `windows` or `full_maps`.
    pub regions: bool,
    pub inside: bool,
    /// Not with `full_maps`.
    pub slowest: bool,
}

impl Room {
    pub const AMPLE: Self = Self {
        threads: usize::MAX,
        goroutines: usize::MAX,
        deep_frames: usize::MAX,
        suspended: usize::MAX,
        rows: usize::MAX,
    };
}

impl Mix {
    pub fn scripts(self) -> impl Strategy<Value = Script> {
        let step = (0..CPUS, self.actions(), self.troubles());
        let step = step.prop_map(|(cpu, action, troubles)| Step {
            cpu,
            action,
            troubles,
        });
        let events = prop_oneof![4 => 1..4usize, 1 => 0..=crate::MAX_EVENTS];
        (events, any::<bool>(), self.room(), vec(step, 0..300)).prop_map(
            move |(events, uretprobes, room, steps)| Script {
                events,
                uretprobes,
                inside: self.inside,
                slowest: self.slowest,
                room,
                steps,
            },
        )
    }

    fn lost(self) -> impl Strategy<Value = bool> {
        prop::bool::weighted(if self.lost_switches { 0.15 } else { 0.0 })
    }

    fn actions(self) -> impl Strategy<Value = Action> {
        let weight = |on: bool, weight: u32| u32::from(on) * weight;
        let function = || 1..=FUNCTIONS;
        let region = || FUNCTIONS + 1..MARKER_SET;
        let site = prop_oneof![
            4 => region().prop_map(Site::From),
            4 => region().prop_map(Site::To),
            1 => region().prop_map(Site::Both),
            2 => (0..MARKERS).prop_map(Site::Marker),
        ];
        // Past a page, a frame could as well be on another stack.
        let gap = || prop_oneof![6 => Just(32), 2 => Just(64), 1 => Just(8192)];
        let choices = vec![
            (20, (1..1000u64).prop_map(Action::Work).boxed()),
            (
                22,
                (function(), gap())
                    .prop_map(|(function, gap)| Action::Call { function, gap })
                    .boxed(),
            ),
            (
                8,
                function()
                    .prop_map(|function| Action::TailCall { function })
                    .boxed(),
            ),
            (20, Just(Action::Return).boxed()),
            (
                3,
                (function(), gap())
                    .prop_map(|(function, gap)| Action::PassBy { function, gap })
                    .boxed(),
            ),
            (
                10,
                (0..THREADS, self.lost())
                    .prop_map(|(thread, lost)| Action::Switch { thread, lost })
                    .boxed(),
            ),
            (1, Just(Action::EndThread).boxed()),
            (weight(self.slowest, 1), Just(Action::EndInterval).boxed()),
            (
                weight(self.slowest, 10),
                (function(), prop::array::uniform(1..1000u64))
                    .prop_map(|(function, times)| Action::Burst { function, times })
                    .boxed(),
            ),
            (
                weight(self.regions, 40),
                // In the function's own body, or in one that it calls and that is not probed.
                (site, prop_oneof![3 => Just(16), 1 => Just(48)])
                    .prop_map(|(site, gap)| Action::Cross { site, gap })
                    .boxed(),
            ),
            (
                weight(self.lost_exits, 4),
                (1..4usize)
                    .prop_map(|frames| Action::Unwind { frames })
                    .boxed(),
            ),
            (
                weight(self.goroutines, 12),
                (0..GOROUTINES, self.lost())
                    .prop_map(|(goroutine, lost)| Action::Schedule { goroutine, lost })
                    .boxed(),
            ),
            (
                weight(self.counter_faults, 2),
                (0..3usize).prop_map(Action::ToggleEvent).boxed(),
            ),
            (
                weight(self.detaching, 4),
                function()
                    .prop_map(|function| Action::ToggleProbes { function })
                    .boxed(),
            ),
            (
                weight(self.windows, 4),
                (function(), any::<bool>())
                    .prop_map(|(function, is_counted)| Action::Lower {
                        function,
                        is_counted,
                    })
                    .boxed(),
            ),
            (weight(self.windows, 6), Just(Action::ToggleWindow).boxed()),
        ];
        prop::strategy::Union::new_weighted(choices.into_iter().filter(|c| c.0 > 0).collect())
    }

    fn troubles(self) -> impl Strategy<Value = Vec<Trouble>> {
        let trouble = (0..10, self.lost(), self.lost());
        let trouble = trouble.prop_map(move |(kind, lost_out, lost_in)| match kind {
            0..3 if self.preemption => Trouble::Preempted { lost_out, lost_in },
            3 if self.counter_faults => Trouble::FailedRead,
            _ => Trouble::None,
        });
        prop_oneof![4 => Just(Vec::new()), 1 => vec(trouble, 0..24)]
    }

    fn room(self) -> BoxedStrategy<Room> {
        if !self.full_maps {
            return Just(Room::AMPLE).boxed();
        }
        // A thread without state would miss both switches of a goroutine, which nothing can show.
        let threads = if self.goroutines { THREADS } else { 1 }..=THREADS;
        (threads, 0..=GOROUTINES, 0..6usize, 0..3usize, 0..20usize)
            .prop_map(|(threads, goroutines, deep_frames, suspended, rows)| Room {
                threads,
                goroutines,
                deep_frames,
                suspended,
                rows,
            })
            .boxed()
    }
}
