//! Adds up what the target pays, and wakes the daemon when the budget runs low.

use fnpmu_common::{
    CpuMeter, FunctionId, FunctionState, Hit, Kernel, OverheadMeter, Probe, Settings, SwitchWork,
};

use crate::bpf::{Bpf, fetch_add};
use crate::maps;

/// Whether a hit would remain at the counted level, which keeps only the entry probes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Charged {
    Entry,
    Other,
}

/// Charges a hit, in any process.
#[inline(always)]
pub fn charge(probe: Probe, hit: Charged) {
    let Some((meter, cpu)) = meters() else {
        return;
    };
    let warm_ns = if probe.has(Probe::RETURNED) {
        meter.uretprobe_ns.get()
    } else if probe.has(Probe::STEPPED) {
        meter.stepped_ns.get()
    } else {
        meter.emulated_ns.get()
    };
    let now_ns = Bpf.now_ns();
    let idle_ns = now_ns.wrapping_sub(cpu.last_hit_ns.get());
    cpu.last_hit_ns.set(now_ns);
    let cold_ns = meter.cold_ns.get() * idle_ns.min(OverheadMeter::COLD_AFTER_NS);
    let price_ns = warm_ns + cold_ns / OverheadMeter::COLD_AFTER_NS;
    pay(meter, cpu, probe.function(), hit, price_ns);
}

/// Charges work that has been timed.
#[inline(always)]
pub fn charge_time(function: FunctionId, hit: Charged, spent_ns: u64) {
    if let Some((meter, cpu)) = meters() {
        pay(meter, cpu, function, hit, spent_ns);
    }
}

/// Notes what tells the budget whether to probe the returns of a function's tail callees.
#[inline(always)]
pub fn note_tail_exit(hit: impl Hit) {
    let probe = hit.probe();
    if !probe.has(Probe::BORROWED | Probe::CUT) {
        return;
    }
    let state = Bpf.function_state(probe.function());
    let Some(state) = state.filter(|state| state.flags.get() & FunctionState::TALLIED != 0) else {
        return;
    };
    if probe.has(Probe::BORROWED) {
        fetch_add(&state.shared_hits, 1);
    } else if hit.epilogue().remaining(hit.rflags()).is_some() {
        fetch_add(&state.cut, 1);
    }
}

/// Charges a context switch. Like a hit on Go's scheduler it belongs to no function, and it counts
/// as an entry only to be told from those hits.
#[inline(always)]
pub fn charge_switch(work: SwitchWork) {
    let Some((meter, cpu)) = meters() else {
        return;
    };
    let price_ns = match work {
        SwitchWork::None => return,
        SwitchWork::Noted => meter.switch_ns.get(),
        SwitchWork::Read => meter.switch_in_call_ns.get(),
    };
    pay(meter, cpu, FunctionId::NONE, Charged::Entry, price_ns);
}

/// Charges the switches that one sample stands for.
#[inline(always)]
pub fn charge_passed_switches() {
    if let Some((meter, cpu)) = meters() {
        let price_ns = meter.passed_switch_ns.get() * u64::from(Settings::PASSED_PER_SAMPLE);
        pay(meter, cpu, FunctionId::NONE, Charged::Entry, price_ns);
    }
}

#[inline(always)]
fn meters() -> Option<(&'static OverheadMeter, &'static CpuMeter)> {
    let cpu = maps::CPU_METERS.0.get(Bpf.cpu() as u32 % CpuMeter::CPUS)?;
    Some((maps::OVERHEAD.0.get(0)?, cpu))
}

/// Without a budget, hits can be so many that threads would queue for a shared word. With one, the
/// budget itself keeps them few.
#[inline(always)]
fn pay(meter: &OverheadMeter, cpu: &CpuMeter, function: FunctionId, hit: Charged, price_ns: u64) {
    // A probe can be preempted by another on the same CPU, so even this word needs an atomic.
    fetch_add(&cpu.spent_ns, price_ns);
    if meter.is_budgeted.get() == 0 {
        return;
    }
    if let Some(state) = Bpf.function_state(function) {
        let spent = match hit {
            Charged::Entry => &state.entries_ns,
            Charged::Other => &state.others_ns,
        };
        fetch_add(spent, price_ns);
    }
    if fetch_add(&meter.spent_ns, price_ns) >= meter.alarm_ns.get() {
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
