//! Which event each quantity of a row holds, and what the probes add to each quantity.

use std::collections::BTreeMap;

use fnpmu_common::{CPU, EventIndex, EventMask, MEASURED, Quantity, WALL};

use super::bias::ProbeCosts;

use super::sums::{Remapping, Sums};
use crate::kernel::Prices;

#[derive(Clone, Default)]
pub struct EventLayout {
    /// The name of each event that is counted.
    pub events: BTreeMap<EventIndex, String>,
    pub costs: [Option<ProbeCosts>; MEASURED],
    pub prices: Prices,
}

impl EventLayout {
    /// The layout of a target, which counts only some of the events.
    pub fn narrowed(&self, spec: &super::TargetSpec) -> Self {
        let mut layout = self.clone();
        layout.events.retain(|_, name| spec.counts(name));
        layout
    }

    pub fn quantities(&self) -> impl Iterator<Item = Quantity> {
        let events = self.events.keys().map(|event| event.quantity());
        [WALL, CPU].into_iter().chain(events)
    }

    /// The events that are counted.
    pub fn counters(&self) -> EventMask {
        EventIndex::mask(self.events.keys().copied())
    }

    pub fn remapping_from(&self, old: &Self) -> Remapping {
        let mut remapping = Remapping::default();
        (remapping[WALL], remapping[CPU]) = (Some(WALL), Some(CPU));
        for (event, name) in &self.events {
            let before = old.events.iter().find(|(_, old)| *old == name);
            remapping[event.quantity()] = before.map(|(event, _)| event.quantity());
        }
        remapping
    }

    pub fn correct(&self, sums: &Sums, quantity: Quantity) -> [f64; 2] {
        let raw = [sums.total[quantity], sums.own[quantity]].map(|sum| sum as f64);
        self.costs[quantity].map_or(raw, |costs| costs.correct(sums, quantity))
    }
}
