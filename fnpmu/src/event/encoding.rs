//! An event as the kernel is asked for it.

/// The fields of `perf_event_attr` that name an event, on one PMU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Encoding {
    pub r#type: u32,
    pub config: u64,
    /// A watchpoint's address.
    pub config1: u64,
    /// A watchpoint's length.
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// Needs one of the core PMU's few counters.
    Hardware,
    /// Always fits: software events, tracepoints, `msr`.
    Software,
    /// Needs a debug register. With a symbol, its address in the target is added to `config1`.
    Watchpoint { symbol: Option<String> },
}

/// What the probes themselves add to an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bias {
    /// Instructions: the same at every probe, and those before a moved entry probe are missed.
    Instructions,
    /// The same at every probe, or nearly: cycles, clocks, branches, faults.
    Repeatable,
    /// Depends on what the caches and predictors hold, so nothing may be subtracted.
    Noisy,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// The canonical name, used in every output.
    pub name: String,
    /// One for each kind of core that can count it. Never empty.
    pub encodings: Vec<Encoding>,
    pub source: Source,
    pub bias: Bias,
    /// Events with the same number count at the same time: a `{group}`, or the parts of a ratio.
    pub set: usize,
    /// The user named it, so failing to count it is an error.
    pub required: bool,
}
