//! A resolved event, with its encodings for `perf_event_open`.

/// The fields of `perf_event_attr` that name an event, on one PMU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Encoding {
    pub r#type: u32,
    pub config: u64,
    /// For a watchpoint, the address.
    pub config1: u64,
    /// For a watchpoint, the length.
    pub config2: u64,
    pub config3: u64,
    pub bp_type: u32,
    pub exclude_user: bool,
    pub exclude_kernel: bool,
    pub exclude_hv: bool,
    pub exclude_host: bool,
    pub exclude_guest: bool,
    pub exclude_idle: bool,
    /// The CPUs that this PMU covers, where it does not cover all.
    pub cpus: Option<Vec<u32>>,
}

impl Encoding {
    pub fn new(r#type: u32, config: u64) -> Self {
        Self {
            r#type,
            config,
            ..Self::default()
        }
    }
}

/// The resource that counting an event needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// Needs one of the core PMU's few counters.
    Hardware,
    /// Needs no counter, so it always fits: software events, tracepoints and `msr`.
    Software,
    /// Needs a debug register. With a symbol, its address in the target is added to `config1`.
    Watchpoint { symbol: Option<String> },
}

/// What the probes themselves add to an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bias {
    /// Each probe adds the same count, and instructions before a moved entry probe are missed.
    Instructions,
    /// Each probe adds nearly the same count: cycles, clocks, branches and faults.
    Repeatable,
    /// The count depends on the state of caches and predictors, so only a typical share is known.
    Noisy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// The canonical name, used in every output.
    pub name: String,
    /// One encoding for each kind of core that can count the event. Never empty.
    pub encodings: Vec<Encoding>,
    pub source: Source,
    pub bias: Bias,
    /// Events of one set are scheduled together: a `{group}`, or the two parts of a ratio.
    pub set: usize,
    /// The user named the event, so failing to count it is an error.
    pub required: bool,
    /// What the name counts on this CPU, if CPUs differ in that.
    pub meaning: Option<String>,
    /// Why this CPU has no such event, if that is known without trying. The encoding is then void.
    pub absence: Option<String>,
}
