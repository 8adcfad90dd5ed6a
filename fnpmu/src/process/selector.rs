//! The user's choice of the processes to measure.

use std::fs;
use std::path::PathBuf;

use super::CgroupRule;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    Pids {
        pids: Vec<u32>,
        children: bool,
    },
    /// An absolute path. Its symlinks are followed anew each time, as an upgrade may move them.
    Exe(PathBuf),
    Comm(String),
    Cgroup(CgroupRule),
    All,
}

impl Selector {
    /// Returns the default `target` label. It holds no PID, so it survives a restart.
    pub fn name(&self) -> String {
        match self {
            Self::Pids { pids, .. } => {
                let comm = |pid| fs::read(format!("/proc/{pid}/comm")).ok();
                let name = pids.first().and_then(comm).unwrap_or(b"process".into());
                String::from_utf8_lossy(&name).trim_end().to_owned()
            }
            Self::Exe(path) => path.file_name().unwrap_or_default().display().to_string(),
            Self::Comm(name) => name.clone(),
            Self::Cgroup(rule) => rule.to_string(),
            Self::All => "all".into(),
        }
    }

    /// Returns the words that complete "no process …" in a message.
    pub fn describe(&self) -> String {
        match self {
            Self::Pids { .. } => "has that PID".into(),
            Self::Exe(path) => format!("runs {path:?}"),
            Self::Comm(name) => format!("is named {name:?}"),
            Self::Cgroup(CgroupRule::Path(_)) => format!("is in the cgroup {:?}", self.name()),
            Self::Cgroup(CgroupRule::Unit { name, .. }) => format!("is in the unit {name:?}"),
            Self::Cgroup(CgroupRule::Container(id)) => format!("is in the container {id}"),
            Self::All => "can be seen".into(),
        }
    }
}
