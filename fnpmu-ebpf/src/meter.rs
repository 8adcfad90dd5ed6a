//! Adds up what the probes cost, and wakes the daemon when the budget runs low.

use aya_ebpf::helpers::generated::bpf_get_prandom_u32;
use fnpmu_common::{Cookie, Kernel, Meter};

use crate::bpf::{Bpf, fetch_add};
use crate::maps;

/// Counts a hit, in whichever process. A sample is enough, and keeps threads off shared words.
#[inline(always)]
pub fn charge(cookie: Cookie) {
    let Some(meter) = maps::METER.0.get(0) else {
        return;
    };
    // SAFETY: the helper takes no arguments.
    let is_sampled = || unsafe { bpf_get_prandom_u32() }.is_multiple_of(Meter::SAMPLING);
    if meter.weights_ns[0].get() == 0 || !is_sampled() {
        return;
    }
    let [emulated, stepped, uretprobe] = &meter.weights_ns;
    let weight = if cookie.has(Cookie::RETURNED) {
        uretprobe.get()
    } else if cookie.has(Cookie::STEPPED) {
        stepped.get()
    } else {
        emulated.get()
    };
    if let Some(gate) = Bpf.gate(cookie.function()) {
        fetch_add(&gate.spent_ns, weight);
    }
    if fetch_add(&meter.spent_ns, weight) >= meter.alarm_ns.get() {
        meter.alarm_ns.set(u64::MAX);
        // If the ring is full, the daemon has been woken already.
        let _ = maps::ALARMS.output::<u64>(0u64, 0);
    }
}
