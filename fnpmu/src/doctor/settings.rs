//! The checks that only read: capabilities, sysctls and namespaces.

use std::fs;
use std::os::unix::fs::MetadataExt;

use procfs::process::Process;

use super::check::Check;
use crate::kernel::counter::PerfAccess;
use crate::kernel::privilege::Capability;

/// The inode number of the initial PID namespace, from include/linux/proc_ns.h.
const PROC_PID_INIT_INO: u64 = 0xEFFF_FFFC;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub kernel: String,
    pub capabilities: Vec<Capability>,
    pub in_user_namespace: bool,
    pub in_pid_namespace: bool,
    /// Whether `/proc` is mounted for fnpmu's own PID namespace.
    pub proc_is_own: bool,
    pub under_seccomp: bool,
    /// The value of `kernel.perf_event_paranoid`, which a kernel without perf events lacks.
    pub paranoid: Option<i32>,
    /// The lockdown mode. `None` without that security module, or without securityfs.
    pub lockdown: Option<String>,
    pub nmi_watchdog: Option<i32>,
}

impl Settings {
    pub fn read() -> Self {
        let text = |path: &str| fs::read_to_string(path).unwrap_or_default();
        let system = rustix::system::uname();
        let access = PerfAccess::observe();
        let pid_namespace = fs::metadata("/proc/self/ns/pid");
        // The lockdown mode in force is the one in brackets.
        let modes = text("/sys/kernel/security/lockdown");
        Self {
            kernel: [system.release(), system.machine()]
                .map(|part| part.to_string_lossy())
                .join(" "),
            capabilities: Vec::from_iter(Capability::ALL.into_iter().filter(|it| it.is_held())),
            in_user_namespace: access.in_user_namespace,
            in_pid_namespace: pid_namespace.is_ok_and(|it| it.ino() != PROC_PID_INIT_INO),
            proc_is_own: Process::myself().is_ok_and(|it| it.pid as u32 == std::process::id()),
            under_seccomp: access.under_seccomp,
            paranoid: access.paranoid,
            lockdown: modes.split(['[', ']']).nth(1).map(str::to_owned),
            nmi_watchdog: text("/proc/sys/kernel/nmi_watchdog").trim().parse().ok(),
        }
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    pub fn may_load_programs(&self) -> bool {
        self.has(Capability::Bpf) && self.has(Capability::Perfmon) && !self.in_user_namespace
    }

    /// Returns the likeliest fix for a refusal that privileges do not explain.
    pub fn fix_for_refusal(&self, system_call: &str, otherwise: &str) -> String {
        if self.under_seccomp {
            format!(
                "a seccomp filter is in force: have it allow {system_call}. If it does, {otherwise}"
            )
        } else {
            otherwise.to_owned()
        }
    }

    pub fn checks(&self) -> Vec<Check> {
        vec![
            Check::ok("kernel", &self.kernel),
            self.capabilities(),
            self.other_users(),
            self.protections(),
            self.resources(),
            self.perf_event_paranoid(),
            self.lockdown(),
            self.pid_namespace(),
        ]
    }

    fn names(&self, among: &[Capability], held: bool) -> Vec<&'static str> {
        let chosen = among.iter().filter(|it| self.has(**it) == held);
        chosen.map(|it| it.name()).collect()
    }

    fn held(&self, name: &'static str, among: &[Capability]) -> Check {
        match &self.names(among, true)[..] {
            [] => Check::ok(name, "none"),
            names => Check::ok(name, names.join(" ")),
        }
    }

    fn capabilities(&self) -> Check {
        let needed = [Capability::Bpf, Capability::Perfmon, Capability::SysAdmin];
        let check = self.held("capabilities", &needed);
        let missing = self.names(&needed[..2], false).join(" and ");
        if self.in_user_namespace {
            check.failed(
                "Capabilities inside a user namespace reach neither BPF nor the counters.",
                "run fnpmu as the host's root, or in a container without a user namespace",
            )
        } else if !missing.is_empty() {
            check.failed(
                "This process may not load BPF programs.",
                format!("run it with sudo, or grant it {missing}"),
            )
        } else {
            check
        }
    }

    fn other_users(&self) -> Check {
        let wanted = [
            Capability::SysPtrace,
            Capability::DacReadSearch,
            Capability::CheckpointRestore,
        ];
        let check = self.held("other_processes", &wanted);
        let detail = match wanted.iter().find(|it| !self.has(**it)) {
            None => return check,
            Some(Capability::SysPtrace) => "Other users' processes cannot be inspected.",
            Some(Capability::DacReadSearch) => {
                "Files that only another user may read cannot be probed."
            }
            Some(_) => "A library that was replaced on disk after it was loaded cannot be probed.",
        };
        let missing = self.names(&wanted, false).join(", ");
        check.limited(detail, format!("run it with sudo, or grant it {missing}"))
    }

    fn protections(&self) -> Check {
        let wanted = [Capability::Kill, Capability::DacOverride, Capability::Lease];
        let check = self.held("protections", &wanted);
        let detail = match wanted.iter().find(|it| !self.has(**it)) {
            None => return check,
            Some(Capability::Lease) => {
                "Probes cannot be taken off another user's file before it is overwritten."
            }
            Some(_) => "Another user's process cannot be repaired when it copies its code.",
        };
        let missing = self.names(&wanted, false).join(", ");
        check.limited(detail, format!("run it with sudo, or grant it {missing}"))
    }

    fn resources(&self) -> Check {
        let wanted = [Capability::SysNice, Capability::IpcLock];
        let check = self.held("resources", &wanted);
        let detail = match wanted.iter().find(|it| !self.has(**it)) {
            None => return check,
            Some(Capability::SysNice) => {
                "The budget's thread cannot raise its priority, so it acts late on a busy host."
            }
            Some(_) => "fnpmu may not start while this user's other perf tools hold locked memory.",
        };
        let missing = self.names(&wanted, false).join(", ");
        check.limited(detail, format!("run it with sudo, or grant it {missing}"))
    }

    fn perf_event_paranoid(&self) -> Check {
        const NAME: &str = "perf_event_paranoid";
        let Some(level) = self.paranoid else {
            return Check::ok(NAME, "absent").failed(
                "The kernel has no perf events, or /proc/sys is hidden.",
                "boot a kernel with CONFIG_PERF_EVENTS, and mount /proc",
            );
        };
        let check = Check::ok(NAME, level);
        // Only some distributions' kernels know levels above 2, so `perf_events` has the verdict.
        if level > 2 && !self.has(Capability::SysAdmin) {
            check.limited(
                "Above 2, Debian's and Ubuntu's kernels may open counters only for CAP_SYS_ADMIN.",
                "run `sysctl kernel.perf_event_paranoid=2`, or grant CAP_SYS_ADMIN",
            )
        } else {
            check
        }
    }

    fn lockdown(&self) -> Check {
        match self.lockdown.as_deref() {
            None => Check::ok("lockdown", "not reported"),
            Some(mode @ "confidentiality") => Check::ok("lockdown", mode).limited(
                "This mode closes tracefs, so tracepoints cannot be named as events.",
                "boot with lockdown=integrity",
            ),
            Some(mode) => Check::ok("lockdown", mode),
        }
    }

    fn pid_namespace(&self) -> Check {
        let check = match self.in_pid_namespace {
            true => Check::ok("pid_namespace", "nested"),
            false => Check::ok("pid_namespace", "host"),
        };
        if !self.proc_is_own {
            check.failed(
                "/proc is missing, or belongs to another PID namespace.",
                "mount -t proc proc /proc",
            )
        } else if self.in_pid_namespace {
            check.limited(
                "Processes outside this PID namespace cannot be seen.",
                "to measure them, use `docker run --pid=host` or `hostPID: true`",
            )
        } else {
            check
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::check::Status;
    use super::*;

    #[test]
    fn each_setting_gets_its_own_verdict_and_fix() {
        let healthy = Settings {
            capabilities: Capability::ALL.to_vec(),
            proc_is_own: true,
            paranoid: Some(3),
            lockdown: Some("integrity".into()),
            ..Settings::default()
        };
        let faults = |change: fn(&mut Settings)| {
            let mut settings = healthy.clone();
            change(&mut settings);
            let checks = settings.checks().into_iter();
            Vec::from_iter(checks.filter_map(|it| Some((it.name, it.status, it.fix?))))
        };
        let expect = |change, name, status, fix| {
            let found = faults(change);
            assert!(
                matches!(&found[..], [only] if (only.0, only.1) == (name, status) && only.2.contains(fix)),
                "{found:?}"
            );
        };
        assert_eq!(faults(|_| ()), []);
        let (failed, limited) = (Status::Failed, Status::Limited);
        expect(
            |it| it.capabilities.retain(|it| *it != Capability::Bpf),
            "capabilities",
            failed,
            "grant it CAP_BPF",
        );
        expect(
            |it| it.capabilities.retain(|it| *it != Capability::SysAdmin),
            "perf_event_paranoid",
            limited,
            "paranoid=2",
        );
        expect(
            |it| it.capabilities.retain(|it| *it != Capability::Kill),
            "protections",
            limited,
            "grant it CAP_KILL",
        );
        expect(
            |it| it.in_user_namespace = true,
            "capabilities",
            failed,
            "host's root",
        );
        expect(
            |it| it.lockdown = Some("confidentiality".into()),
            "lockdown",
            limited,
            "integrity",
        );
        expect(
            |it| it.in_pid_namespace = true,
            "pid_namespace",
            limited,
            "hostPID",
        );
        expect(
            |it| it.proc_is_own = false,
            "pid_namespace",
            failed,
            "mount",
        );
    }
}
