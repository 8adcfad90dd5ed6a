//! The software counters that the scheduler itself raises. Each adds to every context switch on the
//! host, so they rest while no switch hook is on and no call could use them.

use anyhow::{Context, Result};
use fnpmu_common::EventIndex;
use perf_event_open_sys::bindings as sys;

use super::Counters;
use super::descriptor::Counter;
use crate::event::Encoding;

/// Second descriptors of those counters, for the thread that owns the hooks.
#[derive(Default)]
pub struct SwitchCounters {
    counters: Vec<Counter>,
    is_paused: bool,
}

impl SwitchCounters {
    pub fn set_paused(&mut self, is_paused: bool) -> Result<()> {
        if self.is_paused != is_paused {
            let mut counters = self.counters.iter();
            let switched = counters.try_for_each(|it| it.set_enabled(!is_paused));
            switched.context("cannot switch the counters of context switches")?;
            self.is_paused = is_paused;
        }
        Ok(())
    }
}

impl Counters {
    /// Returns those of the counters that the scheduler raises. They are running.
    pub fn of_switches(&self) -> Result<SwitchCounters> {
        let is_raised = |it: &Encoding| {
            let configs = [
                sys::PERF_COUNT_SW_CONTEXT_SWITCHES,
                sys::PERF_COUNT_SW_CPU_MIGRATIONS,
            ];
            it.r#type == sys::PERF_TYPE_SOFTWARE && configs.map(u64::from).contains(&it.config)
        };
        let raised = self
            .indexes()
            .filter(|it| self.events[it.0].encodings.iter().all(is_raised));
        let counters = self.per_cpu.counters(EventIndex::mask(raised));
        let counters = counters.map(|(.., counter)| counter.duplicate());
        Ok(SwitchCounters {
            counters: counters.collect::<Result<_, _>>()?,
            is_paused: false,
        })
    }
}
