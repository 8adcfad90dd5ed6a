//! Every metric's name, type and help.

use super::page::Kind::{Counter, Gauge, Histogram, Peak};
use super::page::Metric;
use crate::model::OptIn;

macro_rules! metrics {
    ($($constant:ident: $kind:ident $name:expr, $help:literal;)*) => {$(
        pub const $constant: Metric = Metric { name: $name, kind: $kind, help: $help };
    )*};
}

metrics! {
    CALLS: Counter "fnpmu_calls_total",
        "Completed calls: the best estimate, which is exact while fully probed.";
    WALL: Counter "fnpmu_wall_seconds_total",
        "Wall time in the function and its callees, less the probes' share.";
    CPU: Counter "fnpmu_cpu_seconds_total",
        "Time on a CPU in the function and its callees, less the probes' share.";
    EVENTS: Counter "fnpmu_events_total",
        "Events in the function and its callees: the best estimate over all calls.";
    SELF_EVENTS: Counter "fnpmu_self_events_total",
        "Events in the function without its probed callees: the best estimate over all calls.";
    PROBED_CALLS: Counter "fnpmu_probed_calls_total", "Completed calls that the probes saw.";
    PROBED_TIME: Counter "fnpmu_probed_seconds_total",
        "Time for which the function's probes have been in place.";
    IN_FLIGHT: Gauge "fnpmu_calls_in_flight", "Calls that are open now.";
    DROPPED: Counter "fnpmu_dropped_calls_total", "Calls that were left out, wholly or in part.";
    CUT: Counter "fnpmu_cut_calls_total",
        "Calls whose measurement ended at a tail call to unknown code.";

    PROBED_EVENTS: Counter OptIn::ProbedEvents.metric(),
        "Events as the probes read them: neither corrected nor scaled.";
    BIAS: Peak OptIn::EventBias.metric(), "What an empty function reads for each call.";
    CALL_EVENTS: Histogram OptIn::CallEvents.metric(), "Raw events of each probed call.";
    CALL_DURATION: Histogram OptIn::CallDuration.metric(), "Raw wall time of each probed call.";

    PROCESSES: Gauge "fnpmu_target_processes", "Live processes that the target selects.";
    OVERHEAD: Counter "fnpmu_overhead_seconds_total", "CPU time that the probes have cost the target.";
    ALLOWANCE: Counter "fnpmu_overhead_allowance_seconds_total",
        "CPU time that the budget has allowed the probes.";
    MATCHES: Peak "fnpmu_pattern_matches", "Functions that a pattern selects.";
    SKIPPED: Gauge "fnpmu_skipped_functions", "Selected functions that are not measured.";
    LATE: Counter "fnpmu_late_attaches_total",
        "New processes and libraries that ran before their probes were in place.";
    DELAY: Peak "fnpmu_max_attach_delay_seconds", "The longest delay of a late attach.";
    OBJECT: Peak "fnpmu_object_info", "1 for each build of each measured object.";
    LEFT_OUT: Gauge "fnpmu_dropped_series", "Series that max_series has no room for.";
    OVERFLOW: Counter "fnpmu_split_overflow_calls_total",
        "Probed calls that were counted under (other), for lack of room for their own labels.";

    EVENT_STATUS: Peak "fnpmu_event_status", "1 for the present status of each event.";
    HOST: Peak "fnpmu_host_info", "1, with the host's CPU and kernel.";
    BUILD: Peak "fnpmu_build_info", "1, with fnpmu's version.";
    LAST_DRAIN: Peak "fnpmu_last_drain_timestamp_seconds",
        "When the totals were last read from the kernel.";
    RELOADED: Peak "fnpmu_config_last_reload_successful",
        "0 if the last reload was refused, so that an older configuration is running.";
}
