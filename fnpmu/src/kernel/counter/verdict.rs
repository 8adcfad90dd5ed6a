//! Whether an event can be trusted on this machine. Nothing here calls the kernel.

use perf_event_open_sys::bindings as sys;
use rustix::io::Errno;

use super::diagnosis::{Fault, NO_PMU, PerfAccess, never_counts};
use super::per_cpu::is_unsupported;
use crate::event::{self, Bias, DRAM_LOADS, Encoding, Event, Machine, PAGE_WALKS, Source};

pub const NOT_IMPLEMENTED: &str =
    "this CPU does not implement that code, so it would always read 0";

/// What a counter did under work that causes every common event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Moved,
    /// It was on the PMU, and stayed at 0.
    StoodStill,
    /// It was not on the PMU, so its count says nothing.
    Crowded,
    /// fnpmu may not run on that kind of core.
    Untried,
}

/// What only a trial can tell. Neither trial may take a counter from another tool.
pub trait Trials {
    /// Opens the event on a CPU of its kind, and closes it again.
    fn open(&self, encoding: &Encoding) -> Result<(), Errno>;
    fn provoke(&self, encoding: &Encoding) -> Health;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Sound,
    /// It has not moved, which proves nothing, since fnpmu does not know what causes it.
    Unverified,
    /// No counter was free to try it on.
    Crowded,
    Faulty(Fault),
}

pub struct Judge<'a, T> {
    pub machine: &'a Machine,
    pub access: PerfAccess,
    pub trials: T,
}

impl<T: Trials> Judge<'_, T> {
    /// The reason of a fault ends with the nearest event that works.
    pub fn verdict(&self, event: &Event) -> Verdict {
        let mut verdict = self.try_out(event);
        if let Verdict::Faulty(fault) = &mut verdict
            && event.source == Source::Hardware
            && self.machine.has_pmu()
            && let Some(other) = self.substitute(event)
        {
            fault.reason += &format!(". The nearest event that works here is {}", other.name);
            let meaning = other.meaning.map(|it| format!(", which counts {it}"));
            fault.reason.extend(meaning);
        }
        verdict
    }

    fn substitute(&self, event: &Event) -> Option<Event> {
        let resolve = |name: &str| {
            event::describe(&[name.into()], &[], self.machine)
                .ok()?
                .pop()
        };
        let mut others = event::substitutes(&event.name).filter_map(resolve);
        others.find(|other| self.try_out(other) == Verdict::Sound)
    }

    fn try_out(&self, event: &Event) -> Verdict {
        if let Some(fault) = event.encodings.iter().find_map(never_counts) {
            return Verdict::Faulty(fault);
        }
        if let Some(absence) = &event.absence {
            let reason = if self.machine.has_pmu() {
                absence
            } else {
                NO_PMU
            };
            return Verdict::Faulty(Fault::unsupported(reason));
        }
        // The rest are tried by opening them for good.
        if event.source != Source::Hardware && !must_move(event, &event.encodings[0]) {
            return Verdict::Sound;
        }
        let (mut verdicts, mut refusal) = (Vec::new(), None);
        for encoding in event.encodings.iter().filter(|it| !self.machine.lacks(it)) {
            match self.trials.open(encoding) {
                Ok(()) => verdicts.push(self.on_one_kind(event, encoding)),
                // Another kind of core may have it.
                Err(errno) if is_unsupported(errno) || errno == Errno::NODEV => {
                    refusal = Some(errno)
                }
                Err(errno) => return Verdict::Faulty(self.access.explain(event, errno)),
            }
        }
        let badness = |verdict: &Verdict| match verdict {
            Verdict::Sound => 0,
            Verdict::Unverified => 1,
            Verdict::Crowded => 2,
            Verdict::Faulty(_) => 3,
        };
        verdicts.into_iter().max_by_key(badness).unwrap_or_else(|| {
            let explained = refusal.map(|errno| self.access.explain(event, errno));
            Verdict::Faulty(explained.unwrap_or(Fault::unsupported(NOT_IMPLEMENTED)))
        })
    }

    fn on_one_kind(&self, event: &Event, encoding: &Encoding) -> Verdict {
        let reason = match self.trials.provoke(encoding) {
            Health::Moved => return Verdict::Sound,
            Health::Crowded => return Verdict::Crowded,
            Health::Untried => return Verdict::Unverified,
            Health::StoodStill if self.pmu_is_dead(encoding) => {
                "it opens, but stays at 0, and so do cycles and instructions. A hypervisor that \
                 shows a PMU without backing it does that: turn on its virtual PMU, or use \
                 --preset software"
            }
            Health::StoodStill if !must_move(event, encoding) => return Verdict::Unverified,
            Health::StoodStill if self.machine.is_virtual() => {
                "it opens, but stays at 0 under work that must move it, so the hypervisor hides it"
            }
            Health::StoodStill => {
                "it opens, but stays at 0 under work that must move it, so this CPU, its firmware \
                 or a hypervisor does not count it"
            }
        };
        Verdict::Faulty(Fault::dead(reason))
    }

    fn pmu_is_dead(&self, like: &Encoding) -> bool {
        // The high half can name a PMU (`perf_init_event` in kernel/events/core.c).
        let pmu = match like.r#type {
            sys::PERF_TYPE_HARDWARE | sys::PERF_TYPE_HW_CACHE => {
                like.config >> sys::PERF_PMU_TYPE_SHIFT
            }
            own if like.cpus.is_some() => own.into(),
            _ => 0,
        };
        let references = [
            sys::PERF_COUNT_HW_CPU_CYCLES,
            sys::PERF_COUNT_HW_INSTRUCTIONS,
        ];
        references.into_iter().all(|id| {
            let config = u64::from(id) | pmu << sys::PERF_PMU_TYPE_SHIFT;
            let reference = Encoding {
                exclude_kernel: true,
                exclude_guest: true,
                cpus: like.cpus.clone(),
                ..Encoding::new(sys::PERF_TYPE_HARDWARE, config)
            };
            self.trials.provoke(&reference) == Health::StoodStill
        })
    }
}

/// Whether the work of [`Trials::provoke`] is certain to cause the event.
fn must_move(event: &Event, encoding: &Encoding) -> bool {
    const OF_DATA: [u32; 3] = [
        sys::PERF_COUNT_HW_CACHE_L1D,
        sys::PERF_COUNT_HW_CACHE_LL,
        sys::PERF_COUNT_HW_CACHE_DTLB,
    ];
    let (id, in_user_mode) = (encoding.config as u32, !encoding.exclude_user);
    let base = event.name.split(':').next().unwrap_or_default();
    match (encoding.r#type, id) {
        _ if encoding.exclude_host => false,
        (sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_CPU_CLOCK | sys::PERF_COUNT_SW_TASK_CLOCK)
        | (
            sys::PERF_TYPE_HARDWARE,
            sys::PERF_COUNT_HW_CPU_CYCLES
            | sys::PERF_COUNT_HW_REF_CPU_CYCLES
            | sys::PERF_COUNT_HW_BUS_CYCLES
            | sys::PERF_COUNT_HW_INSTRUCTIONS
            | sys::PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
        ) => true,
        (sys::PERF_TYPE_HARDWARE, _) => in_user_mode,
        (sys::PERF_TYPE_HW_CACHE, _) => {
            let (cache, operation) = (id & 0xff, id >> 8 & 0xff);
            in_user_mode
                && OF_DATA.contains(&cache)
                && operation != sys::PERF_COUNT_HW_CACHE_OP_PREFETCH
        }
        _ if [DRAM_LOADS, PAGE_WALKS].contains(&base) => in_user_mode,
        _ => event.bias == Bias::Instructions,
    }
}
