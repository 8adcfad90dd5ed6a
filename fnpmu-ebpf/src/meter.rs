//! Adds up what the probes cost, and wakes the daemon when the budget runs low.

use aya_ebpf::helpers::generated::bpf_get_prandom_u32;
use fnpmu_common::{Kernel, OverheadMeter, Probe};

use crate::bpf::{Bpf, fetch_add};
use crate::maps;

/// Charges a random sample of hits, in any process. Sampling keeps threads off the shared words.
#[inline(always)]
pub fn charge(probe: Probe) {
    let Some(meter) = maps::OVERHEAD.0.get(0) else {
        return;
    };
    // SAFETY: the helper takes no arguments.
    let is_sampled = || unsafe { bpf_get_prandom_u32() }.is_multiple_of(OverheadMeter::SAMPLING);
    if meter.emulated_ns.get() == 0 || !is_sampled() {
        return;
    }

    let weight = if probe.has(Probe::RETURNED) {
        meter.uretprobe_ns.get()
    } else if probe.has(Probe::STEPPED) {
        meter.stepped_ns.get()
    } else {
        meter.emulated_ns.get()
    };
    if let Some(function_state) = Bpf.function_state(probe.function()) {
        fetch_add(&function_state.spent_ns, weight);
    }
    if fetch_add(&meter.spent_ns, weight) >= meter.alarm_ns.get() {
        meter.alarm_ns.set(u64::MAX);
        // If the ring is full, the daemon has been woken already.
        let _ = maps::ALARMS.output::<u64>(0u64, 0);
    }
}

/// Tells the daemon that the maps are worth reading. The word is written only once for each drain.
#[inline(always)]
pub fn note_activity() {
    if let Some(meter) = maps::OVERHEAD.0.get(0)
        && meter.was_active.get() == 0
    {
        meter.was_active.set(1);
    }
}
