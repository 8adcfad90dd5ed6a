//! Selects processes by their control group: a path, a systemd unit or a container.

use std::fmt;
use std::path::Path;

use procfs::ProcessCGroups;

use crate::binary::Glob;
use crate::error::Usage;

/// Fewer digits than this would match other containers by chance.
const SHORTEST_CONTAINER_ID: usize = 4;
/// The types of unit that have a cgroup.
const UNIT_TYPES: [&str; 6] = ["service", "scope", "slice", "socket", "mount", "swap"];
/// Where systemd looks for units, in its order (systemd.unit(5)).
const UNIT_FOLDERS: [&str; 6] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CgroupRule {
    /// The components of a path, each a glob. Groups below it match too.
    Path(Vec<String>),
    Unit {
        name: String,
        /// The unit for which `name` is an alias. Its cgroup has this name.
        aliased: Option<String>,
    },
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
            Some((_, suffix)) if UNIT_TYPES.contains(&suffix) => "",
            _ => ".service",
        };
        let name = format!("{name}{suffix}");
        let aliased = aliased_unit(&name, &UNIT_FOLDERS.map(Path::new));
        Self::Unit { name, aliased }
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
        // systemd's escapes, such as `\x2d`, are part of a group's name.
        let fits = |glob: &str, part: &str| Glob::parse(&glob.replace(r"\x", r"\\x")).matches(part);
        groups.into_iter().any(|group| {
            let mut parts = components(&group.pathname);
            match self {
                Self::Path(globs) => globs
                    .iter()
                    .all(|glob| parts.next().is_some_and(|part| fits(glob, part))),
                Self::Unit { name, aliased } => parts.any(|part| {
                    // systemd puts `_` before a name such as `cpu.service`, which could be a controller's file.
                    let part = part.strip_prefix('_').unwrap_or(part);
                    fits(name, part) || aliased.as_ref().is_some_and(|it| fits(it, part))
                }),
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
            Self::Unit { name, .. } | Self::Container(name) => f.write_str(name),
        }
    }
}

/// An alias is a symbolic link to a unit of the same type, or from one template to another.
fn aliased_unit(name: &str, folders: &[&Path]) -> Option<String> {
    let (stem, suffix) = name.rsplit_once('.')?;
    let (prefix, instance) = stem.split_once('@').unwrap_or((stem, ""));
    let files = [name.to_owned(), format!("{prefix}@.{suffix}")];
    let mut paths = files
        .iter()
        .flat_map(|file| folders.iter().map(move |it| it.join(file)));
    let real = paths.find_map(|path| path.canonicalize().ok())?;
    let real = real
        .file_name()?
        .to_str()?
        .replace("@.", &format!("@{instance}."));
    (real.ends_with(suffix) && real != name).then_some(real)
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
    fn names_match_as_systemd_prints_them() {
        let groups = &parse(r"0::/my\x2dapps.slice/my\x2dapp.service");
        assert!(CgroupRule::unit(r"my\x2dapp").matches(groups));
        assert!(CgroupRule::path(r"/my\x2dapps.slice/my\x2d*").matches(groups));
        assert!(CgroupRule::unit("cpu").matches(&parse("0::/system.slice/_cpu.service")));
        assert!(CgroupRule::unit("a.socket").matches(&parse("0::/system.slice/a.socket")));
    }

    #[test]
    fn an_alias_leads_to_its_unit_and_a_mask_to_none() {
        let folder = tempfile::tempdir().unwrap();
        for (alias, unit) in [("sshd", "ssh"), ("autovt@", "getty@")] {
            let [alias, unit] = [alias, unit].map(|it| folder.path().join(format!("{it}.service")));
            std::fs::write(&unit, "").unwrap();
            std::os::unix::fs::symlink(unit, alias).unwrap();
        }
        std::os::unix::fs::symlink("/dev/null", folder.path().join("masked.service")).unwrap();
        let aliased = |name| super::aliased_unit(&format!("{name}.service"), &[folder.path()]);
        assert_eq!(aliased("sshd").unwrap(), "ssh.service");
        assert_eq!(aliased("autovt@tty1").unwrap(), "getty@tty1.service");
        assert_eq!(["ssh", "masked", "absent"].map(aliased), [None, None, None]);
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
