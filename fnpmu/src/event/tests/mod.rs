//! Tests of events' spellings and encodings. None runs on a physical PMU.
//!
//! | What | Checked against |
//! |---|---|
//! | Encodings | `perf stat -vv` of perf 6.1 |
//! | Intel hybrid, AMD, Arm and big.LITTLE encodings | Sysfs trees that the tests write |
//! | Vendor names | libpfm4 4.13, set to Skylake |
//!
//! The tests of `kernel::counter` check verdicts and packing on simulated PMUs. Software events, `msr`
//! and watchpoints have run in an x86-64 KVM guest with Linux 7.3. Rotation, lost counters and CPU
//! hotplug have run on QEMU's emulated Cortex-A72 PMU, with Linux 6.1, 6.12 and 7.3.

mod against_perf;
pub mod fixtures;
mod machines;
mod meanings;
mod properties;
mod spelling;

use super::{Event, Machine, describe};

fn events(list: &str, machine: &Machine) -> Vec<Event> {
    describe(&[list.to_owned()], &[], machine).unwrap_or_else(|error| panic!("{error}"))
}

fn event(text: &str, machine: &Machine) -> Event {
    let [event] = events(text, machine).try_into().expect("one event");
    event
}

#[track_caller]
fn assert_refused(list: &str, machine: &Machine, expected: &str) {
    let message = describe(&[list.to_owned()], &[], machine)
        .expect_err(list)
        .0;
    assert!(message.contains(expected), "{list}: {message}");
}
