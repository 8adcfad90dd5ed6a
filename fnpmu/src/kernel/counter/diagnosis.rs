//! Why an event does not count, and the smallest fix.

use std::fs;
use std::os::unix::fs::MetadataExt;

use perf_event_open_sys::bindings::{self as sys, HW_BREAKPOINT_R, HW_BREAKPOINT_X};
use rustix::io::Errno;

use super::per_cpu::is_unsupported;
use crate::event::{Encoding, Event, Machine, Source};
use crate::kernel::privilege::Capability;
use crate::kernel::seccomp;
use crate::model::EventStatus;

/// `PROC_USER_INIT_INO` in include/linux/proc_ns.h.
const INITIAL_USER_NAMESPACE: u64 = 0xEFFF_FFFD;

pub const NO_PMU: &str = "this machine has no hardware counters (PMU), like most virtual machines: \
                          turn on the hypervisor's virtual PMU, or use --preset software";

/// Why an event will never count.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub status: EventStatus,
    pub reason: String,
}

impl Fault {
    pub fn unsupported(reason: impl Into<String>) -> Self {
        Self {
            status: EventStatus::Unsupported,
            reason: reason.into(),
        }
    }

    pub fn dead(reason: impl Into<String>) -> Self {
        Self {
            status: EventStatus::Dead,
            reason: reason.into(),
        }
    }
}

/// What decides whether `perf_event_open` succeeds for this process.
#[derive(Clone, Copy, Debug)]
pub struct PerfAccess {
    pub has_pmu: bool,
    /// `kernel.perf_event_paranoid`, which a kernel without perf events lacks.
    pub paranoid: Option<i32>,
    pub cap_perfmon: bool,
    pub cap_sys_admin: bool,
    pub in_user_namespace: bool,
    pub under_seccomp: bool,
}

impl PerfAccess {
    pub fn observe() -> Self {
        let paranoid = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid");
        let user = fs::metadata("/proc/self/ns/user");
        Self {
            has_pmu: Machine::discover().has_pmu(),
            paranoid: paranoid.ok().and_then(|level| level.trim().parse().ok()),
            cap_perfmon: Capability::Perfmon.is_held(),
            cap_sys_admin: Capability::SysAdmin.is_held(),
            in_user_namespace: user.is_ok_and(|user| user.ino() != INITIAL_USER_NAMESPACE),
            under_seccomp: seccomp::is_filtered(),
        }
    }

    /// Explains the error with which `event` failed to open.
    pub fn explain(&self, event: &Event, errno: Errno) -> Fault {
        let encoding = &event.encodings[0];
        Fault::unsupported(match (&event.source, errno) {
            // This comes before the privileges, since gaining them would not help.
            (Source::Hardware, _) if !self.has_pmu => NO_PMU.into(),
            (_, Errno::NOSYS) if self.paranoid.is_none() => {
                "this kernel was built without CONFIG_PERF_EVENTS".into()
            }
            (_, Errno::ACCESS | Errno::PERM | Errno::NOSYS) => {
                return Fault {
                    status: EventStatus::Denied,
                    reason: self.denial(encoding),
                };
            }
            (Source::Watchpoint { .. }, Errno::NOSPC) => {
                "no debug register is free. Most CPUs have 4, shared with debuggers: watch fewer \
                 addresses in one run"
                    .into()
            }
            (Source::Watchpoint { .. }, _) if is_unsupported(errno) => bad_watchpoint(encoding),
            (Source::Software, Errno::INVAL)
                if encoding.exclude_hv || encoding.exclude_kernel || encoding.exclude_user =>
            {
                "its PMU cannot tell user mode from kernel mode: leave the modifiers out".into()
            }
            // `x86_pmu_extra_regs` in arch/x86/events/core.c.
            (Source::Hardware, Errno::NXIO) => {
                "it needs a register of the CPU (MSR) that the hypervisor hides".into()
            }
            (Source::Hardware, Errno::INVAL) if is_topdown_metric(encoding) => {
                "the CPU keeps it only as a share of `slots`, which cannot be read for one call: use \
                 `perf stat --topdown`, or count `slots` and r02a4, the slots bound by the back end"
                    .into()
            }
            (_, Errno::NOENT) => {
                "this CPU or kernel does not have it: `fnpmu events` lists those that count".into()
            }
            _ if is_unsupported(errno) => format!(
                "the kernel does not accept this event or its modifiers on this CPU ({errno}): \
                 `fnpmu events` lists those that count"
            ),
            (_, Errno::BUSY) => "another tool has the PMU to itself: stop that tool".into(),
            (_, Errno::NODEV) => "no online CPU can count it".into(),
            (_, Errno::TOOBIG) => "it uses config3, which this kernel is too old to know".into(),
            _ => format!("perf_event_open failed: {errno}"),
        })
    }

    fn denial(&self, encoding: &Encoding) -> String {
        let paranoid = self.paranoid.unwrap_or(2);
        let kernel_address =
            encoding.r#type == sys::PERF_TYPE_BREAKPOINT && encoding.config1 >> 63 == 1;
        if self.in_user_namespace && paranoid > 0 {
            format!(
                "capabilities inside a user namespace do not reach counters, and \
                 kernel.perf_event_paranoid is {paranoid}: run fnpmu as the host's root"
            )
        } else if !self.cap_sys_admin && paranoid > 2 && self.cap_perfmon {
            format!(
                "kernel.perf_event_paranoid is {paranoid}, at which CAP_PERFMON is not enough: add \
                 CAP_SYS_ADMIN, or run `sysctl kernel.perf_event_paranoid=2`"
            )
        } else if !self.cap_sys_admin && !self.cap_perfmon && paranoid > 0 {
            let capability = if paranoid > 2 {
                "CAP_SYS_ADMIN"
            } else {
                "CAP_PERFMON"
            };
            format!(
                "counting on every CPU needs {capability} while kernel.perf_event_paranoid is \
                 {paranoid}: run fnpmu with sudo, or grant it that capability"
            )
        } else if !self.cap_sys_admin && kernel_address {
            "a watchpoint on a kernel address needs CAP_SYS_ADMIN: run fnpmu with sudo".into()
        } else if self.under_seccomp {
            "the privileges suffice, but a seccomp filter is in force: allow perf_event_open in \
             the container's profile or the unit's SystemCallFilter"
                .into()
        } else {
            "the privileges suffice, so a security module or the PMU's driver refused: look for \
             an SELinux, AppArmor or lockdown message in the kernel log"
                .into()
        }
    }
}

/// Intel's `topdown-*` since Ice Lake, which open only in a group that `slots` leads
/// (`intel_pmu_hw_config` in arch/x86/events/intel/core.c).
fn is_topdown_metric(encoding: &Encoding) -> bool {
    encoding.r#type == sys::PERF_TYPE_RAW && encoding.config & !0x0700 == 0x8000
}

fn bad_watchpoint(encoding: &Encoding) -> String {
    let (address, length) = (encoding.config1, encoding.config2);
    if encoding.bp_type == HW_BREAKPOINT_R && cfg!(target_arch = "x86_64") {
        "x86 cannot watch for reads alone: use :rw, and subtract a second watchpoint with :w".into()
    } else if encoding.bp_type == HW_BREAKPOINT_X {
        format!(
            "the kernel cannot break at {address:#x} with length {length}: leave the length out"
        )
    } else if !length.is_power_of_two() || !address.is_multiple_of(length) {
        format!(
            "a watchpoint covers 1, 2, 4 or 8 bytes at a multiple of its length, not {length} at \
             {address:#x}: choose a shorter length"
        )
    } else {
        format!("the kernel cannot watch {address:#x} on this machine")
    }
}

/// The fault of an event that the kernel would open and never count.
pub fn never_counts(encoding: &Encoding) -> Option<Fault> {
    let is_software = encoding.r#type == sys::PERF_TYPE_SOFTWARE;
    let software = u32::try_from(encoding.config).ok().filter(|_| is_software);
    let reason = match software {
        Some(sys::PERF_COUNT_SW_DUMMY | sys::PERF_COUNT_SW_BPF_OUTPUT) => {
            "it is a placeholder that counts nothing"
        }
        Some(
            sys::PERF_COUNT_SW_CONTEXT_SWITCHES
            | sys::PERF_COUNT_SW_CPU_MIGRATIONS
            | sys::PERF_COUNT_SW_CGROUP_SWITCHES,
        ) if encoding.exclude_kernel => {
            "it happens only in kernel mode, so it would always read 0: leave the modifier out"
        }
        _ if encoding.exclude_user && encoding.exclude_kernel => {
            "it leaves out both user and kernel mode, so it would always read 0: add u or k"
        }
        _ => return None,
    };
    Some(Fault::dead(reason))
}
