//! The files that a target probes in every process, and files that change under their probes.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::{Layout, Member, Target};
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
        self.await_stripping();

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
            let patterns = self.spec.request.queries().flat_map(|it| it.patterns());
            let named = patterns.filter_map(|pattern| pattern.object_path());
            paths.extend(named.map(|path| (path.to_owned(), false)));
        }
        paths
    }

    /// Must be followed by [`Self::await_stripping`].
    pub fn heed_rewrites(&mut self) {
        if self.rewrites.happened() {
            self.drop_rewritten();
            self.files_touched = true;
        }
    }

    /// Takes the probes out of files that now hold other code, and leaves all others in place.
    fn drop_rewritten(&mut self) {
        let layouts = self.processes.values().flat_map(Member::layouts);
        let layouts = layouts.chain(self.lingering.iter().map(|(layout, _)| layout));
        let mut seen = HashSet::new();
        let layouts = layouts.filter(|layout| seen.insert(Arc::as_ptr(layout)));
        // Not only those with probes: a file that changes while it is planned gets none.
        let files = layouts.flat_map(|layout| layout.objects.iter().cloned().map(File));
        let mut stale: HashSet<File> = files.chain(self.files.keys().cloned()).collect();
        stale.retain(|file| file.0.has_changed());
        if stale.is_empty() {
            return;
        }
        self.stripped.extend(self.rigger.strip(&stale));
        self.drop_files(|file, _| stale.contains(file));
        let is_stale = |layout: &Layout| {
            (layout.objects.iter()).any(|object| stale.contains(&File(Arc::clone(object))))
        };
        self.lingering.retain(|(layout, _)| !is_stale(layout));
        let now_ns = monotonic_ns();
        for (pid, member) in &mut self.processes {
            if member.layouts().any(|layout| is_stale(layout)) {
                (member.layout, member.unloaded) = Default::default();
                member.stripped_ns = Some(now_ns);
                self.pending.entry(*pid).or_insert(Some(now_ns));
            }
        }
    }

    /// The kernel keeps a copy of the instruction under a probe. A new probe that meets an old one
    /// at its offset shares that copy, and does not work on the new code.
    pub fn await_stripping(&mut self) {
        if !self.stripped.is_empty() {
            self.rigger.await_removals();
            self.rigger.discard_open_calls(self.stripped.drain(..));
            tracing::debug!("a rewritten file has lost its probes");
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
