mod decisions;
mod kernel;
mod sharing;
mod simulated;

use crate::event::{Event, Machine, describe};

fn events(list: &str) -> Vec<Event> {
    describe(&[list.to_owned()], &[], &Machine::discover()).unwrap()
}
