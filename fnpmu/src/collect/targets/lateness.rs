//! Finds out whether a process, even an ended one, ran selected code before it was probed.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Target;
use crate::kernel::monotonic_ns;
use crate::kernel::sideband::{ProcessEvent, ProcessEventKind};
use crate::process::{Objects, Selector};

/// How many mappings of one process, and how many transient files, are remembered.
const MAX_FILES: usize = 1024;

/// The code that a process has mapped since it was last inspected.
#[derive(Default)]
pub struct RecentMappings {
    /// Whether the process may run other code too: its parent's, or more than `mapped` holds.
    pub unknown: bool,
    mapped: Vec<Mapped>,
}

struct Mapped {
    inode: u64,
    path: PathBuf,
    time_ns: u64,
}

impl RecentMappings {
    pub fn add(&mut self, event: &ProcessEvent) {
        match &event.kind {
            ProcessEventKind::MappedCode { inode, path, .. } if self.mapped.len() < MAX_FILES => {
                self.mapped.push(Mapped {
                    inode: *inode,
                    path: path.clone(),
                    time_ns: event.time_ns,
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
    /// Returns the longest time for which a file in `mappings` lacked its probes. The inodes in
    /// `inspected` have just been seen in the running process.
    pub(super) fn delay_on(
        &mut self,
        mappings: &RecentMappings,
        inspected: &[u64],
        objects: &mut Objects,
    ) -> Result<Option<u64>> {
        let mut longest = None;
        for mapped in &mappings.mapped {
            let mut files = self.files.values_mut();
            let delay_ns = match files.find(|file| file.inode == mapped.inode) {
                Some(file) => {
                    file.used_ns = monotonic_ns();
                    let has_probes = !file.object_set.placements.is_empty();
                    let delay_ns = file.probed_ns.checked_sub(mapped.time_ns);
                    delay_ns.filter(|_| has_probes)
                }
                None if inspected.contains(&mapped.inode) => None,
                None => (self.may_hold_functions(mapped.inode, &mapped.path, objects)?)
                    .then(|| monotonic_ns().saturating_sub(mapped.time_ns)),
            };
            longest = longest.max(delay_ns);
        }
        Ok(longest)
    }

    /// Whether a file that nothing selected maps any more may hold selected functions.
    fn may_hold_functions(
        &mut self,
        inode: u64,
        path: &Path,
        objects: &mut Objects,
    ) -> Result<bool> {
        let key = (inode, path.to_owned());
        if let Some(known) = self.history.transient_files.get(&key) {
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
                    self.history.missed_in.insert(index, path.to_owned());
                    held = true;
                }
            }
            let is_library = !object.is_executable();
            if held && (self.spec.selector == Selector::All || self.spec.file_wide && is_library) {
                // Probe the file now, so that the next process has its probes from the start.
                self.probe_file(&object, false)?;
                return Ok(true);
            }
            held
        } else {
            false
        };
        if self.history.transient_files.len() >= MAX_FILES {
            self.history.transient_files.clear();
        }
        self.history.transient_files.insert(key, held);
        Ok(held)
    }
}
