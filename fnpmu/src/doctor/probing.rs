//! The checks that try the kernel: they load the programs and probe fnpmu's own code.

use anyhow::{Result, ensure};

use super::check::Check;
use super::settings::Settings;
use crate::kernel::privilege::Capability;
use crate::kernel::sideband::SidebandEvents;
use crate::kernel::{Instance, Needs, seccomp};
use crate::selftest::Trial;
use crate::selftest::workload::Workload;

const CALLS: u64 = 100;

pub fn checks(settings: &Settings) -> Vec<Check> {
    let untested = |names: &[&'static str], why| {
        Vec::from_iter(names.iter().map(|name| Check::untested(name, why)))
    };
    let dependent = ["uprobe_multi", "counter_helper", "probe"];
    let mut checks = Vec::new();
    if !settings.may_load_programs() {
        checks.extend(untested(&["perf_events", "programs"], "needs privileges"));
        checks.extend(untested(&dependent, "needs privileges"));
    } else {
        checks.push(perf_events(settings));
        match Instance::load(1, false, Needs::default()) {
            Ok(instance) => checks.extend([
                Check::ok("programs", "loaded"),
                uprobe_multi(&instance),
                counter_helper(&instance),
                probe(&instance, settings),
            ]),
            Err(error) => {
                let fix = "boot Linux 6.1 or later with CONFIG_BPF_EVENTS, or look for an SELinux \
                           or AppArmor denial in the kernel log";
                let fix = settings.fix_for_refusal("bpf", fix);
                let refused = Check::ok("programs", "refused");
                checks.push(refused.failed(kernel_error(&error), fix_for(&error, fix)));
                checks.extend(untested(&dependent, "needs the programs"));
            }
        }
    }
    checks.push(uretprobes());
    checks
}

/// Returns the first line of the root cause. A verifier's log is long, so `--verbose` has the rest.
fn kernel_error(error: &anyhow::Error) -> String {
    tracing::debug!("{error:#}");
    let root = error.root_cause().to_string();
    format!("{}.", root.lines().next().unwrap_or_default())
}

/// Returns the fix for `error`. No setting helps against the verifier, whose log is known by its
/// count of instructions (`print_verification_stats` in kernel/bpf/verifier.c).
fn fix_for(error: &anyhow::Error, otherwise: String) -> String {
    if format!("{error:#}").contains(" insns (limit ") {
        "the verifier rejects the code. On Linux 6.1 or later that is a bug in fnpmu: report it, \
         with the output of `fnpmu doctor --verbose`"
            .to_owned()
    } else {
        otherwise
    }
}

fn perf_events(settings: &Settings) -> Check {
    let Err(error) = SidebandEvents::open() else {
        return Check::ok("perf_events", "open");
    };
    let fix = if settings.paranoid > Some(2) && !settings.has(Capability::SysAdmin) {
        "run `sysctl kernel.perf_event_paranoid=2`, or grant CAP_SYS_ADMIN".to_owned()
    } else {
        let fix = "raise `ulimit -l`, or look for an SELinux or AppArmor denial in the kernel log";
        settings.fix_for_refusal("perf_event_open", fix)
    };
    Check::ok("perf_events", "refused").failed(kernel_error(&error), fix)
}

fn uprobe_multi(instance: &Instance) -> Check {
    if instance.has_uprobe_multi() {
        return Check::ok("uprobe_multi", "available");
    }
    Check::ok("uprobe_multi", "absent").limited(
        "Perf-event uprobes stand in. Each takes up to 100 ms to remove, so a hot function is \
         probed in rarer windows under a budget.",
        "boot Linux 6.10 or later",
    )
}

fn counter_helper(instance: &Instance) -> Check {
    match instance.uses_old_read_helper() {
        false => Check::ok("counter_helper", "bpf_perf_event_read_value"),
        true => Check::ok("counter_helper", "bpf_perf_event_read")
            .noting("The kernel withholds the newer helper. This one gives the same counts."),
    }
}

fn probe(instance: &Instance, settings: &Settings) -> Check {
    let Err(error) = count_own_calls() else {
        return Check::ok("probe", format!("counted {CALLS} of {CALLS} calls"));
    };
    // `perf_uprobe_event_init` in kernel/events/core.c requires the capability.
    let fix = if !instance.has_uprobe_multi() && !settings.has(Capability::SysAdmin) {
        "grant CAP_SYS_ADMIN, which perf-event uprobes need".to_owned()
    } else {
        let fix = "boot a kernel with CONFIG_UPROBE_EVENTS, and run fnpmu from a local file system";
        settings.fix_for_refusal("bpf and perf_event_open", fix)
    };
    Check::ok("probe", "did not count").failed(kernel_error(&error), fix_for(&error, fix))
}

fn count_own_calls() -> Result<()> {
    let outcome = Trial::run(Workload::Empty, 1, CALLS, &["cpu-clock"])?;
    let function = Workload::Empty.functions()[0];
    let calls = outcome.calls(function).measured.unwrap_or(0.0);
    ensure!(calls == CALLS as f64, "It saw {calls} of {CALLS} calls");
    ensure!(
        outcome
            .totals(function, "cpu-clock")
            .is_some_and(|it| it.total > 0),
        "It saw the calls, but could not read a counter"
    );
    Ok(())
}

fn uretprobes() -> Check {
    const NAME: &str = "seccomp_uretprobe";
    if !seccomp::sees_uretprobe() {
        return Check::ok(NAME, "exempt");
    }
    Check::ok(NAME, "filtered").noting(
        "A seccomp filter could kill a process for a uretprobe, so `--exit-probe uretprobe` is \
         refused for processes with a filter, and for probes on a whole file. The default is not \
         affected.",
    )
}
