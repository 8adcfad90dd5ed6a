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
