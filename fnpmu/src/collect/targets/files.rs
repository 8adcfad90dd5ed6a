//! The files that a target probes in every process.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

use super::{Shared, Target};
use crate::binary::{Inode, Object};
use crate::collect::placement::File;
use crate::collect::world::{Event, FileProbes};
use crate::plan::conditions_anywhere;
use crate::process::{CgroupRule, Selector, libraries_of, typed_name};

/// An inode, and the time of its last change of any kind.
type Stamp = Option<(Inode, i64, i64)>;

/// What was last seen at the paths that the user has named.
#[derive(Default)]
pub struct NamedFiles {
    stamps: Vec<Stamp>,
    /// Whether to look at the paths again.
    pub is_due: bool,
    /// The program of `--exe`, or else that of the process which was inspected last.
    pub program: Option<Arc<Object>>,
}

impl NamedFiles {
    /// Has the files planned again, even if they seem unchanged.
    pub fn forget(&mut self) {
        (self.stamps, self.is_due) = (Vec::new(), true);
    }
}

impl Target {
    /// Probes the executable of `--exe`, and with `--file-wide` the files in patterns, before any
    /// process runs them.
    pub fn probe_named_files(&mut self, shared: &mut Shared) -> Result<()> {
        if !std::mem::take(&mut self.named.is_due) {
            return Ok(());
        }
        let paths = self.named_paths();
        let stamps = paths.iter().map(|(path, _)| {
            let about = path.metadata().ok()?;
            Some((Inode::of(&about), about.ctime(), about.ctime_nsec()))
        });
        let stamps: Vec<Stamp> = stamps.collect();
        if stamps == self.named.stamps && !paths.is_empty() {
            return Ok(());
        }
        let mut named = Vec::new();
        for ((path, is_executable), stamp) in paths.iter().zip(&stamps) {
            let Some((inode, ..)) = *stamp else { continue };
            if *is_executable {
                self.members.add_executable(inode.number);
            }
            if self.world.is_being_written(inode) {
                continue;
            }
            let mut objects = match shared.objects.at_path(path) {
                Ok(object) => vec![object],
                Err(skipped) => {
                    self.history.add_unusable(skipped);
                    continue;
                }
            };
            self.history.forget_unusable(objects[0].path());
            if let Some(name) = typed_name(path, &objects[0]).filter(|_| *is_executable) {
                self.history.typed.note(objects[0].label(), name);
                let patterns = self.spec.request.patterns.iter_mut();
                patterns.for_each(|pattern| pattern.add_link(path, &objects[0]));
            }
            if *is_executable && self.spec.file_wide {
                self.named.program = Some(Arc::clone(&objects[0]));
                objects.extend(libraries_of(&objects[0], &mut shared.objects));
            }
            if !self.history.is_measuring {
                let waiting = self.history.waiting(&self.spec.request);
                shared.objects.download_names(&mut objects, waiting);
            }
            named.extend(objects.into_iter().map(File));
        }
        self.named.stamps = stamps;
        for file in &named {
            self.probe_new_file(file, shared)?;
        }
        self.apply(Event::Named(named));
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

    /// Whether the selector asks for a process's program, or else its libraries, to be probed in
    /// every process.
    pub(super) fn wants_file_wide(&self, is_program: bool) -> bool {
        match self.spec.selector {
            Selector::All => true,
            Selector::Exe(_) => is_program || self.spec.file_wide,
            _ => !is_program && self.spec.file_wide,
        }
    }

    /// Probes a file in every process, unless that has been decided already. Returns whether any
    /// probe is new.
    pub(super) fn probe_new_file(&mut self, file: &File, shared: &mut Shared) -> Result<bool> {
        self.apply(Event::FileUsed(file.inode().number));
        if self.world.is_planned(file) || self.world.is_being_written(file.inode()) {
            return Ok(false);
        }
        self.probe_file(file, shared)
    }

    /// Probes a file in every process where that is safe. Returns whether any probe is new.
    pub(super) fn probe_file(&mut self, file: &File, shared: &mut Shared) -> Result<bool> {
        let objects = std::slice::from_ref(&file.0);
        let set = self.plan(objects, &[true], conditions_anywhere(), None, shared);
        let probes = match self.whole_file(file, set, shared) {
            Ok(whole) => FileProbes::Whole(whole),
            Err(why) => {
                let (name, path) = (&self.spec.name, file.0.path());
                tracing::info!(
                    "target {name}: {path:?} is probed in each process only once that has started, since {why}"
                );
                FileProbes::ForEachProcess
            }
        };
        self.apply(Event::FilePlanned(file.clone(), probes));
        let is_new = self.flush(shared)?;
        if is_new {
            tracing::debug!("file {:?} has new probes", file.0.path());
        }
        Ok(is_new)
    }
}
