//! The files that a target probes in every process, and files that change under their probes.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::{Member, ObjectSet, Target};
use crate::collect::placement::File;
use crate::kernel::monotonic_ns;
use crate::process::{CgroupRule, Objects, Selector, libraries_of};

/// Files and object sets outlast their processes by this long, to be ready for the next process.
pub const LINGER: Duration = Duration::from_secs(60);
const MAX_LINGERING: usize = 64;

/// Device, inode and time of the last change of any kind.
pub type Stamp = Option<(u64, u64, i64, i64)>;

impl Target {
    /// Probes the executable of `--exe`, and with `--file-wide` the files in patterns, before any
    /// process runs them.
    pub(super) fn probe_named_files(&mut self, objects: &mut Objects) -> Result<()> {
        let paths = self.named_paths();
        let stamps = paths.iter().map(|(path, _)| {
            let about = path.metadata().ok()?;
            Some((about.dev(), about.ino(), about.ctime(), about.ctime_nsec()))
        });
        let stamps: Vec<Stamp> = stamps.collect();
        if stamps == self.named_stamps {
            return Ok(());
        }
        self.named_stamps = stamps;
        self.drop_rewritten();
        self.await_detaching();

        let mut current = Vec::new();
        for (path, is_executable) in paths.iter().filter(|(path, _)| path.exists()) {
            let mut files = match objects.at_path(path) {
                Ok(object) => vec![object],
                Err(skipped) => {
                    self.history.add_unusable(skipped);
                    continue;
                }
            };
            self.history.forget_unusable(files[0].path());
            if *is_executable {
                let inode = files[0].file().metadata()?.ino();
                self.members.add_executable(inode);
            }
            if *is_executable && self.spec.file_wide {
                files.extend(libraries_of(&files[0], objects));
            }
            if !self.history.is_measuring {
                objects.download_names(&mut files, self.history.waiting(&self.spec.request));
            }
            for object in files {
                self.probe_file(&object, true)?;
                current.push(File(object));
            }
        }
        for (file, probes) in &mut self.files {
            probes.named = current.contains(file);
        }
        Ok(())
    }

    /// Returns the paths that the user named, each with whether it is the executable of `--exe`.
    fn named_paths(&self) -> Vec<(PathBuf, bool)> {
        let mut paths = match &self.spec.selector {
            Selector::Exe(path) => vec![(path.clone(), true)],
            // A path names a file in the container, which is found only through its processes.
            Selector::Cgroup(CgroupRule::Container(_)) => return Vec::new(),
            _ => Vec::new(),
        };
        if self.spec.fires_in_other_processes() {
            let patterns = self.spec.request.queries().flat_map(|it| it.patterns());
            let named = patterns.filter_map(|pattern| pattern.object_path());
            paths.extend(named.map(|path| (path.to_owned(), false)));
        }
        paths
    }

    /// Begins to detach from rewritten files. Call [`Self::await_detaching`] before probing again.
    pub fn handle_rewrites(&mut self) {
        if self.rewrites.happened() {
            self.drop_rewritten();
            self.files_touched = true;
        }
    }

    /// Detaches the probes in files that now hold other code, and leaves all others in place.
    fn drop_rewritten(&mut self) {
        let object_sets = self.processes.values().flat_map(Member::object_sets);
        let object_sets = object_sets.chain(self.lingering.iter().map(|(set, _)| set));
        let mut seen = HashSet::new();
        let object_sets = object_sets.filter(|set| seen.insert(Arc::as_ptr(set)));
        // Files without probes are checked too: one that changes while it is planned gets none.
        let files = object_sets.flat_map(|set| set.objects.iter().cloned().map(File));
        let mut stale: HashSet<File> = files.chain(self.files.keys().cloned()).collect();
        stale.retain(|file| file.0.has_changed());
        if stale.is_empty() {
            return;
        }
        self.detaching.extend(self.probes.detach_from(&stale));
        self.drop_files(|file, _| stale.contains(file));
        let is_stale = |set: &ObjectSet| {
            let mut objects = set.objects.iter();
            objects.any(|object| stale.contains(&File(Arc::clone(object))))
        };
        self.lingering.retain(|(set, _)| !is_stale(set));
        let now_ns = monotonic_ns();
        for (pid, member) in &mut self.processes {
            if member.object_sets().any(|set| is_stale(set)) {
                (member.object_set, member.unloaded) = Default::default();
                member.detached_ns = Some(now_ns);
                self.pending.entry(*pid).or_insert(Some(now_ns));
            }
        }
    }

    /// Waits for the old probes of rewritten files to go. A new probe at an old one's offset would
    /// share its copy of the old instruction (`prepare_uprobe` in kernel/events/uprobes.c).
    pub fn await_detaching(&mut self) {
        if !self.detaching.is_empty() {
            self.probes.await_removals();
            self.probes.discard_open_calls(self.detaching.drain(..));
            tracing::debug!("a rewritten file has lost its probes");
        }
    }

    pub(super) fn linger(&mut self, set: &Arc<ObjectSet>) {
        self.lingering.retain(|(old, _)| !Arc::ptr_eq(old, set));
        if self.lingering.len() >= MAX_LINGERING {
            self.lingering.remove(0);
        }
        self.lingering.push((Arc::clone(set), monotonic_ns()));
    }

    /// Lets go of what no selected process has mapped for a while.
    pub(super) fn drop_unused(&mut self) {
        let expire_after = self.spec.expire_after;
        let linger = expire_after.map_or(LINGER, |after| LINGER.min(after / 4));
        let recent_ns = monotonic_ns().saturating_sub(linger.as_nanos() as u64);
        self.lingering.retain(|(_, used_ns)| *used_ns >= recent_ns);
        let members = self.processes.values();
        let object_sets = members.filter_map(|member| member.object_set.as_ref());
        let objects = object_sets.flat_map(|set| &set.objects);
        let mapped: HashSet<File> = objects.cloned().map(File).collect();
        self.drop_files(|file, probes| {
            !probes.named && probes.used_ns < recent_ns && !mapped.contains(file)
        });
    }

    pub(super) fn drop_files(&mut self, unwanted: impl Fn(&File, &super::FileWideProbes) -> bool) {
        for (file, probes) in self.files.extract_if(|file, probes| unwanted(file, probes)) {
            probes.attachment.close(&mut self.probes);
            // The cached object sets leave out a file-wide file's functions, so they are now wrong.
            let address = Arc::as_ptr(&file.0) as usize;
            self.object_sets
                .retain(|(objects, _), _| !objects.contains(&address));
        }
    }
}
