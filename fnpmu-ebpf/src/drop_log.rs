//! Logs the first drop of each kind through aya-log. Only a dropped call gets here.
//!
//! The messages have no arguments, which would take BPF stack that the exit program has not left.

use aya_log_ebpf::{debug, warn};
use fnpmu_common::DropReason::{self, *};

use crate::maps::LOGGED_DROPS;

/// `reason` is a [`DropReason`]. Drops are part of normal work, so they are logged as debug.
#[inline(always)]
pub fn log_if_first(reason: u64) {
    let index = reason as u32;
    // The plain read keeps later drops from writing to a word that all CPUs share.
    let is_new = LOGGED_DROPS.0.get(index).is_some_and(|it| it.get() == 0);
    if !is_new || LOGGED_DROPS.increment(index) != Some(0) {
        return;
    }
    let is = |known: DropReason| reason == known as u64;
    match () {
        () if is(NoEntry) => debug!(&(), "first no_entry drop: an exit had no entry"),
        () if is(Unwound) => debug!(&(), "first unwound drop: a call never returned"),
        () if is(TooDeep) => debug!(&(), "first too_deep drop: too many calls were open"),
        () if is(Detached) => debug!(&(), "first detached drop: an open call lost its probes"),
        () if is(MapFull) => debug!(&(), "first map_full drop: a BPF map had no room"),
        () if is(MissedSwitch) => debug!(&(), "first missed_switch drop: a switch went unseen"),
        () if is(CounterRead) => debug!(&(), "first counter_read drop: a counter was unreadable"),
        () if is(Migrated) => debug!(&(), "first migrated drop: a fiber changed threads"),
        () if is(OtherStack) => debug!(&(), "first other_stack drop: a thread changed stacks"),
        () => {}
    }
}

/// Warns of a call that had no row in which to count even its drop.
#[inline(always)]
pub fn warn_of_lost_call() {
    warn!(
        &(),
        "a BPF map is full: calls are being dropped as map_full"
    );
}
