//! Selects processes by their control group: a path, a systemd unit or a container.

use std::fmt;
use std::path::Path;

use procfs::ProcessCGroups;

use crate::binary::Glob;
use crate::error::Usage;

/// Fewer digits than this would match other containers by chance.
const SHORTEST_CONTAINER_ID: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CgroupRule {
    /// The components of a path, each a glob. Groups below it match too.
    Path(Vec<String>),
    Unit(String),
    /// The start of a container's ID.
    Container(String),
}

impl CgroupRule {
    /// Takes a path as `/proc/PID/cgroup` gives it, or one below a mounted hierarchy.
    pub fn path(path: &str) -> Self {
        let mounts = procfs::mounts().unwrap_or_default().into_iter();
        let roots = mounts.filter(|mount| mount.fs_vfstype.starts_with("cgroup"));
        let below = |root| Path::new(path).strip_prefix(root).ok()?.to_str();
        let inside = roots.filter_map(|root| below(root.fs_file));
        let inside = inside.min_by_key(|inside| inside.len()).unwrap_or(path);
        Self::Path(components(inside).map(str::to_owned).collect())
    }

    pub fn unit(name: &str) -> Self {
        let suffix = match name.rsplit_once('.') {
            Some((_, "service" | "scope" | "slice")) => "",
            _ => ".service",
        };
        Self::Unit(format!("{name}{suffix}"))
    }

    /// Takes the start of an ID, alone or as Kubernetes shows it, such as `containerd://ID`.
    pub fn container(id: &str) -> Result<Self, Usage> {
        let digits = id.rsplit("://").next().unwrap_or(id).to_lowercase();
        if digits.len() < SHORTEST_CONTAINER_ID || !is_hex(&digits) {
            return Err(Usage(format!(
                "{id:?} is not a container ID: give at least {SHORTEST_CONTAINER_ID} of its hex digits, \
                 as `docker ps` or `crictl ps` shows them"
            )));
        }
        Ok(Self::Container(digits))
    }

    /// Returns whether a process's group in any hierarchy matches.
    pub fn matches(&self, groups: &ProcessCGroups) -> bool {
        let fits = |glob: &str, part: &str| Glob::parse(glob).matches(part);
        groups.into_iter().any(|group| {
            let mut parts = components(&group.pathname);
            match self {
                Self::Path(globs) => globs
                    .iter()
                    .all(|glob| parts.next().is_some_and(|part| fits(glob, part))),
                Self::Unit(name) => parts.any(|part| fits(name, part)),
                Self::Container(id) => parts
                    .filter_map(container_id)
                    .any(|full| full.starts_with(id)),
            }
        })
    }
}

impl fmt::Display for CgroupRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(parts) => write!(f, "/{}", parts.join("/")),
            Self::Unit(name) | Self::Container(name) => f.write_str(name),
        }
    }
}

fn components(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|part| !part.is_empty())
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Finds the ID in `ID`, `docker-ID.scope`, `cri-containerd-ID.scope` or `…:cri-containerd:ID`.
fn container_id(component: &str) -> Option<&str> {
    let name = component.strip_suffix(".scope").unwrap_or(component);
    let id = name.rsplit(['-', ':']).next()?;
    // conmon watches a container from outside, in a group named after it.
    (id.len() == 64 && is_hex(id) && !name.contains("conmon")).then_some(id)
}

#[cfg(test)]
mod tests {
    use procfs::{FromRead, ProcessCGroups};

    use super::CgroupRule;

    fn parse(text: &str) -> ProcessCGroups {
        ProcessCGroups::from_read(text.as_bytes()).unwrap()
    }

    #[test]
    fn containers_are_found_under_each_runtimes_names() {
        let id = "4f1c".repeat(16);
        let rule = CgroupRule::container("containerd://4F1C4f1c4f1c").unwrap();
        for path in [
            format!("0::/docker/{id}"),
            format!("0::/system.slice/docker-{id}.scope/inner"),
            format!("0::/\n3:cpu:/kubepods/burstable/pod12/{id}"),
            format!("0::/kubepods.slice/cri-containerd-{id}.scope"),
            format!("0::/system.slice/containerd.service/kubepods-pod12.slice:cri-containerd:{id}"),
            format!("0::/kubepods.slice/crio-{id}.scope/container"),
        ] {
            assert!(rule.matches(&parse(&path)), "{path}");
        }
        assert!(!rule.matches(&parse(&format!(
            "0::/kubepods.slice/crio-conmon-{id}.scope"
        ))));
        assert!(!rule.matches(&parse(&format!("0::/docker/{}", "04f1".repeat(16)))));
        assert!(CgroupRule::container("my-app").is_err());
    }

    #[test]
    fn paths_and_units_match_whole_components() {
        let groups = &parse("0::/system.slice/web@1.service/worker");
        assert!(CgroupRule::path("/system.slice/web@*").matches(groups));
        assert!(!CgroupRule::path("/system.slice/web").matches(groups));
        assert!(!CgroupRule::path("/web@1.service").matches(groups));
        assert!(CgroupRule::unit("web@1").matches(groups));
        assert!(!CgroupRule::unit("web").matches(groups));
    }
}
