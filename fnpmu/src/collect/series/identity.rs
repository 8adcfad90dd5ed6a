//! The values of a process's split labels, which are read while the process still exists.

use std::fs;
use std::sync::Arc;

use procfs::FromRead;
use procfs::process::{Stat, StatFlags};

use crate::binary::Object;

const NONE: &str = "(none)";

#[derive(Default)]
pub struct Identity {
    pub comm: Option<String>,
    pub cgroup: Option<String>,
    /// Each object's label and build-id.
    builds: Vec<(String, Option<String>)>,
}

impl Identity {
    /// Reads the name and cgroup again, as both can change. What cannot be read stays as it was.
    pub fn refresh(&mut self, pid: u32) {
        let read = |file| {
            let bytes = fs::read(format!("/proc/{pid}/{file}")).ok()?;
            Some(String::from_utf8_lossy(bytes.strip_suffix(b"\n")?).into_owned())
        };
        self.comm = read("comm").or(self.comm.take());
        let cgroup = read("cgroup").and_then(|groups| group_of(&groups));
        // In cgroup v1, a process that is ending shows as in the root (`proc_cgroup_show` in
        // kernel/cgroup/cgroup.c).
        let cgroup = cgroup.filter(|_| !is_ending(pid));
        self.cgroup = cgroup.or(self.cgroup.take());
    }

    pub fn set_objects(&mut self, objects: &[Arc<Object>]) {
        let build =
            |object: &Arc<Object>| (object.label().into(), object.build_id().map(Into::into));
        self.builds = objects.iter().map(build).collect();
    }

    pub fn build_id(&self, object: &str) -> Option<&str> {
        let (_, build_id) = self.builds.iter().find(|(label, _)| label == object)?;
        Some(build_id.as_deref().unwrap_or(NONE))
    }

    /// The innermost systemd unit that its cgroup is in.
    pub fn unit(&self) -> Option<&str> {
        let mut parts = self.cgroup.as_ref()?.rsplit('/');
        let unit = parts.find(|part| part.ends_with(".service") || part.ends_with(".scope"));
        Some(unit.unwrap_or(NONE))
    }
}

fn is_ending(pid: u32) -> bool {
    let stat = Stat::from_file(format!("/proc/{pid}/stat"));
    stat.map_or(true, |it| it.flags & StatFlags::PF_EXITING.bits() != 0)
}

/// The path in the unified hierarchy, or, where that is not in use, in the first that is.
fn group_of(groups: &str) -> Option<String> {
    let mut lines: Vec<&str> = groups.lines().collect();
    lines.sort_by_key(|line| (line.ends_with(":/"), !line.starts_with("0::")));
    let path = lines.first()?.splitn(3, ':').nth(2)?;
    Some(path.strip_suffix(" (deleted)").unwrap_or(path).to_owned())
}

#[cfg(test)]
mod tests {
    use super::{Identity, group_of};

    #[test]
    fn a_process_that_has_ended_keeps_its_last_cgroup() {
        use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
        let mut child = std::process::Command::new("true").spawn().unwrap();
        let unreaped = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&child)), unreaped).unwrap();
        let mut identity = Identity {
            cgroup: Some("/last".into()),
            ..Identity::default()
        };
        identity.refresh(child.id());
        child.wait().unwrap();
        assert_eq!(identity.cgroup.as_deref(), Some("/last"));
    }

    #[test]
    fn the_unit_is_the_innermost_of_the_hierarchy_in_use() {
        for (groups, unit) in [
            (
                "1:cpu:/x\n0::/user@1.service/a.slice/web.service/in",
                "web.service",
            ),
            (
                "1:name=systemd:/system.slice/db.service\n0::/",
                "db.service",
            ),
            ("0::/docker/4f1c", "(none)"),
        ] {
            let identity = Identity {
                cgroup: group_of(groups),
                ..Identity::default()
            };
            assert_eq!(identity.unit(), Some(unit));
        }
    }
}
