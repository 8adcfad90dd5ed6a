//! The files that a target probes in every process, and files that change under their probes.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::{Layout, Target};
use crate::collect::placement::File;
use crate::kernel::monotonic_ns;
use crate::process::{CgroupRule, Objects, Selector, libraries_of};

/// Files and layouts outlast their processes by this long, so that the next one finds them ready.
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

        let mut current = Vec::new();
        for (path, is_executable) in paths.iter().filter(|(path, _)| path.exists()) {
            let mut files = match objects.at_path(path) {
                Ok(object) => vec![object],
                Err(skipped) => {
                    self.record.add_unusable(skipped);
                    continue;
                }
            };
            self.record.forget_unusable(files[0].path());
            if *is_executable {
                (self.members).add_executable(files[0].file().metadata()?.ino());
            }
            if *is_executable && self.spec.file_wide {
                files.extend(libraries_of(&files[0], objects));
            }
            if !self.record.is_measuring {
                objects.download_names(&mut files, self.record.waiting(&self.spec.request));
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

    /// Each with whether it is the executable of `--exe`.
    fn named_paths(&self) -> Vec<(PathBuf, bool)> {
        let mut paths = match &self.spec.selector {
            Selector::Exe(path) => vec![(path.clone(), true)],
            // A path means the container's file, which only its processes lead to.
            Selector::Cgroup(CgroupRule::Container(_)) => return Vec::new(),
            _ => Vec::new(),
        };
        if self.spec.catches_strangers() {
            let patterns = self.spec.request.sought().flat_map(|it| it.patterns());
            let named = patterns.filter_map(|pattern| pattern.object_path());
            paths.extend(named.map(|path| (path.to_owned(), false)));
        }
        paths
    }

    /// Takes the probes out of files that now hold other code.
    pub(super) fn drop_rewritten(&mut self) {
        self.drop_files(|file, _| file.0.has_changed());
        let is_stale = |layout: &Layout| layout.homes().any(|object| object.has_changed());
        self.lingering.retain(|(layout, _)| !is_stale(layout));
        for (pid, member) in &mut self.processes {
            if member.layouts().any(|layout| is_stale(layout)) {
                (member.layout, member.unloaded) = Default::default();
                std::mem::take(&mut member.attachment).close(&mut self.rigger);
                self.pending.entry(*pid).or_insert(Some(monotonic_ns()));
            }
        }
    }

    pub(super) fn linger(&mut self, layout: &Arc<Layout>) {
        self.lingering.retain(|(old, _)| !Arc::ptr_eq(old, layout));
        if self.lingering.len() >= MAX_LINGERING {
            self.lingering.remove(0);
        }
        self.lingering.push((Arc::clone(layout), monotonic_ns()));
    }

    /// Lets go of what no selected process has mapped for a while.
    pub(super) fn drop_unused(&mut self) {
        let linger = (self.spec.expire_after).map_or(LINGER, |after| LINGER.min(after / 4));
        let recent_ns = monotonic_ns().saturating_sub(linger.as_nanos() as u64);
        self.lingering.retain(|(_, used_ns)| *used_ns >= recent_ns);
        let layouts = (self.processes.values()).filter_map(|member| member.layout.as_ref());
        let objects = layouts.flat_map(|layout| &layout.objects);
        let mapped: HashSet<File> = objects.cloned().map(File).collect();
        self.drop_files(|file, probes| {
            !probes.named && probes.used_ns < recent_ns && !mapped.contains(file)
        });
    }

    pub(super) fn drop_files(&mut self, unwanted: impl Fn(&File, &super::Everywhere) -> bool) {
        for (file, probes) in self.files.extract_if(|file, probes| unwanted(file, probes)) {
            probes.attachment.close(&mut self.rigger);
            // A layout leaves out the functions of such a file.
            let address = Arc::as_ptr(&file.0) as usize;
            (self.layouts).retain(|(objects, _), _| !objects.contains(&address));
        }
    }
}
