//! Whether a process ran selected code before its probes were in place, even one that has gone.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Target;
use crate::kernel::monotonic_ns;
use crate::kernel::sideband::{ProcessEvent, ProcessEventKind};
use crate::process::{Objects, Selector};

/// Past this many, the files of one process are not told apart, and old findings are forgotten.
const MAX_FILES: usize = 1024;

/// What a process has done since it was last inspected.
#[derive(Default)]
pub struct Trail {
    /// It may run whatever its parent had mapped, or news of it was lost.
    pub unknown: bool,
    mapped: Vec<Mapped>,
}

struct Mapped {
    inode: u64,
    path: PathBuf,
    time_ns: u64,
}

impl Trail {
    pub fn add(&mut self, item: &ProcessEvent) {
        match &item.kind {
            ProcessEventKind::MappedCode { inode, path, .. } if self.mapped.len() < MAX_FILES => {
                self.mapped.push(Mapped {
                    inode: *inode,
                    path: path.clone(),
                    time_ns: item.time_ns,
                });
            }
            ProcessEventKind::Forked { .. } | ProcessEventKind::MappedCode { .. } => {
                self.unknown = true
            }
            _ => {}
        }
    }
}

impl Target {
    /// For how long probes were missing from the files on `trail`. The inodes in `inspected` have
    /// just been seen in the running process.
    pub(super) fn delay_on(
        &mut self,
        trail: &Trail,
        inspected: &[u64],
        objects: &mut Objects,
    ) -> Result<Option<u64>> {
        let mut longest = None;
        for mapped in &trail.mapped {
            let mut files = self.files.values_mut();
            let delay_ns = match files.find(|file| file.inode == mapped.inode) {
                Some(file) => {
                    file.used_ns = monotonic_ns();
                    let has_probes = !file.layout.placements.is_empty();
                    (file.probed_ns.checked_sub(mapped.time_ns)).filter(|_| has_probes)
                }
                None if inspected.contains(&mapped.inode) => None,
                None => (self.held_functions(mapped.inode, &mapped.path, objects)?)
                    .then(|| monotonic_ns().saturating_sub(mapped.time_ns)),
            };
            longest = longest.max(delay_ns);
        }
        Ok(longest)
    }

    /// Whether a file that nothing selected maps any more may hold selected functions.
    fn held_functions(&mut self, inode: u64, path: &Path, objects: &mut Objects) -> Result<bool> {
        let key = (inode, path.to_owned());
        if let Some(known) = self.record.passing_files.get(&key) {
            return Ok(*known);
        }
        let is_ours = path.metadata().is_ok_and(|about| about.ino() == inode);
        let queries: Vec<_> = self.spec.request.queries().collect();
        let held = if !is_ours {
            queries.iter().any(|it| it.may_apply_to(path))
        } else if let Ok(object) = objects.at_path(path) {
            let mut held = false;
            for (index, query) in queries.iter().enumerate() {
                if query.is_in(&object) {
                    self.record.escaped.insert(index, path.to_owned());
                    held = true;
                }
            }
            let is_library = !object.is_executable();
            if held && (self.spec.selector == Selector::All || self.spec.file_wide && is_library) {
                // The next process is then in time.
                self.probe_file(&object, false)?;
                return Ok(true);
            }
            held
        } else {
            false
        };
        if self.record.passing_files.len() >= MAX_FILES {
            self.record.passing_files.clear();
        }
        self.record.passing_files.insert(key, held);
        Ok(held)
    }
}
