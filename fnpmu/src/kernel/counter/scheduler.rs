//! The events that the switch hook counts itself.
//!
//! perf's own counters of them add to every context switch on the host for as long as they are open,
//! enabled or not (`perf_swevent_enabled` in kernel/events/core.c).

use fnpmu_common::{EventIndex, EventMask};
use perf_event_open_sys::bindings as sys;

use crate::event::{Encoding, Event};
use crate::text::units::{BLOCKED, RUNNABLE};

#[derive(Clone, Copy, Debug, Default)]
pub struct SchedulerEvents {
    pub switches: EventMask,
    pub migrations: EventMask,
    pub blocked: EventMask,
    pub runnable: EventMask,
}

impl SchedulerEvents {
    /// Whether `event` is a time off the CPU, for which perf has no counter.
    pub(super) fn is_wait(event: &Event) -> bool {
        let is_idle = |it: &Encoding| {
            (it.r#type, it.config) == (sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_DUMMY.into())
        };
        [BLOCKED, RUNNABLE].contains(&event.name.as_str()) && event.encodings.iter().all(is_idle)
    }

    /// If `event` is one of these, gives it a counter that stays at 0 for the hook to add to.
    pub(super) fn take_over(&mut self, index: EventIndex, event: &mut Event) {
        let encodings = event.encodings.iter_mut();
        for encoding in encodings.filter(|it| it.r#type == sys::PERF_TYPE_SOFTWARE) {
            match u32::try_from(encoding.config) {
                Ok(sys::PERF_COUNT_SW_CONTEXT_SWITCHES) => self.switches |= index.bit(),
                Ok(sys::PERF_COUNT_SW_CPU_MIGRATIONS) => self.migrations |= index.bit(),
                Ok(sys::PERF_COUNT_SW_DUMMY) if event.name == BLOCKED => {
                    self.blocked |= index.bit()
                }
                Ok(sys::PERF_COUNT_SW_DUMMY) if event.name == RUNNABLE => {
                    self.runnable |= index.bit()
                }
                _ => continue,
            }
            encoding.config = sys::PERF_COUNT_SW_DUMMY.into();
        }
    }
}
