//! The ELF files that processes map, each parsed once.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use super::identity::{Fingerprint, device_and_inode, is_same_file};
use super::{AddressSpace, Mapping, Process};
use crate::binary::{
    DebugSearch, Inode, LinkAddress, Object, Pattern, RuntimeAddress, open_regular,
};
use crate::model::{SkipKind, Skipped};

/// The most unusable files that are remembered, so that each new process does not cost a parse.
const MAX_REFUSED: usize = 1024;

/// A cache of parsed files. An object stays in it, with its file open, while anything holds it.
pub struct Objects {
    debug_dirs: Vec<PathBuf>,
    download: bool,
    parsed: HashMap<Fingerprint, Vec<Weak<Object>>>,
    /// The unusable files, by fingerprint and device.
    refused: HashMap<(Fingerprint, u64), Skipped>,
    /// The build-ids that debuginfod servers have been asked for.
    asked: HashSet<String>,
}

/// The objects that one process maps.
#[derive(Default)]
pub struct Loaded {
    /// The executable comes first.
    pub objects: Vec<Arc<Object>>,
    /// The first code mapping of each object.
    mappings: Vec<Mapping>,
    pub unusable: Vec<Skipped>,
    pub space: AddressSpace,
    /// The name by which the executable was started.
    pub started_as: Option<String>,
}

impl Loaded {
    /// Whether a library that the program needs is not mapped, as while the loader is at work.
    pub fn lacks_a_library(&self) -> bool {
        let is_mapped = |name: &Path| self.objects.iter().any(|it| name.ends_with(it.label()));
        let needs = |it: &Arc<Object>| it.dynamic_paths(&[object::elf::DT_NEEDED]);
        let mut needed = self.objects.iter().flat_map(needs);
        needed.any(|name| !is_mapped(&name))
    }

    /// Translates `address`, of the object at `index`, to its address in the process.
    pub fn runtime_address(&self, index: usize, address: LinkAddress) -> Option<RuntimeAddress> {
        let (mapping, object) = (&self.mappings[index], &self.objects[index]);
        let length = mapping.range.end.0 - mapping.range.start.0;
        // Small segments share a page of the file, so the offset alone does not tell which it is.
        let mapped_code = object.code_segments().find_map(|code| {
            let offset = object.file_offset(code.start)?;
            let overlaps = offset.0 < mapping.offset.0 + length
                && mapping.offset.0 < offset.0 + (code.end.0 - code.start.0);
            (overlaps && mapping.is_executable).then_some((offset, code.start))
        });
        let (offset, linked) =
            mapped_code.or_else(|| Some((mapping.offset, object.link_address(mapping.offset)?)))?;
        let at_offset = (mapping.range.start.0 + offset.0).wrapping_sub(mapping.offset.0);
        let bias = at_offset.wrapping_sub(linked.0);
        Some(RuntimeAddress(address.0.wrapping_add(bias)))
    }

    /// Returns the inode number that the mappings of the object at `index` show.
    pub fn mapped_inode(&self, index: usize) -> u64 {
        self.mappings[index].inode
    }

    /// Adds to each pattern the file that its absolute path means in the process's root, or the
    /// executable if the pattern has another name for that.
    pub fn resolve_pattern_paths(&self, process: &Process, patterns: &mut [Pattern]) {
        for pattern in patterns {
            if let (Some(name), Some(program)) = (pattern.object_name(), self.objects.first())
                && !self.objects.iter().any(|it| pattern.applies_to(it))
                && (self.started_as.as_deref() == Some(name)
                    || process
                        .finds_at(&self.mappings[0].path.with_file_name(name), program.file()))
            {
                pattern.add_path(program.path());
            }
            let Some(path) = pattern.object_path().filter(|path| path.is_absolute()) else {
                continue;
            };
            let root = process.root();
            let file = root.and_then(|root| open_regular(Some(root.as_fd()), path));
            for (object, mapping) in self.objects.iter().zip(&self.mappings) {
                if pattern.object_path() == Some(&mapping.path)
                    || matches!(&file, Ok(file) if is_same_file(file, object.file()))
                {
                    pattern.add_path(object.path());
                }
            }
        }
    }

    /// Returns a variable's address and size, from the first object that defines it.
    pub fn variable(&self, name: &str) -> Option<(RuntimeAddress, u64)> {
        self.objects.iter().enumerate().find_map(|(index, object)| {
            let (address, size) = object.variable(name)?;
            Some((self.runtime_address(index, address)?, size))
        })
    }
}

impl Objects {
    pub fn new(debug_dirs: Vec<PathBuf>, download: bool) -> Self {
        Self {
            debug_dirs,
            download,
            parsed: HashMap::new(),
            refused: HashMap::new(),
            asked: HashSet::new(),
        }
    }

    pub fn of_process(&mut self, process: &Process) -> io::Result<Loaded> {
        let space = process.address_space()?;
        let mappings = space.code();
        let mut loaded = Loaded {
            space,
            ..Loaded::default()
        };
        if mappings.is_empty() {
            return Ok(loaded);
        }
        let search = self.search(Some(process.root()?));
        for mapping in mappings {
            let same = |other: &Mapping| other.inode == mapping.inode && other.path == mapping.path;
            if loaded.mappings.iter().any(same) {
                continue;
            }
            let file = process.open_mapped(&mapping);
            // The file has been unmapped since the maps were read, which is no error.
            if matches!(&file, Err(error) if error.kind() == io::ErrorKind::NotFound) {
                continue;
            }
            // Nor is it one that the process is ending, which `/proc` reports in several ways.
            if file.is_err() && process.live_thread().is_none() {
                return Ok(Loaded::default());
            }
            match self.parse(file, &mapping.path, &search) {
                Ok(object) => {
                    loaded.objects.push(object);
                    loaded.mappings.push(mapping);
                }
                Err(skipped) => loaded.unusable.push(skipped),
            }
        }
        if let (Some(program), Some(mapping)) = (loaded.objects.first(), loaded.mappings.first()) {
            loaded.started_as = process.started_as(program.file(), &mapping.path);
        }
        Ok(loaded)
    }

    /// Parses a file that the user has named, in fnpmu's own file system.
    pub fn at_path(&mut self, path: &Path) -> Result<Arc<Object>, Skipped> {
        let file = open_regular(None, path);
        self.parse(file, &real_path(path), &self.search(None))
    }

    /// Has `inode` parsed anew, since it may have been written to within one tick of its clock.
    pub fn forget(&mut self, inode: Inode) {
        for alike in self.parsed.values_mut() {
            alike.retain(|object| object.upgrade().is_some_and(|it| it.inode() != inode));
        }
    }

    /// Asks debuginfod servers about one object after another, while a pattern matches in none.
    pub fn download_names<'a>(
        &mut self,
        objects: &mut [Arc<Object>],
        patterns: impl IntoIterator<Item = &'a Pattern>,
    ) {
        if !self.download || std::env::var_os("DEBUGINFOD_URLS").is_none() {
            return;
        }
        for pattern in patterns {
            let holds =
                |object: &Object| pattern.applies_to(object) && !pattern.find(object).is_empty();
            if objects.iter().any(|object| holds(object)) {
                continue;
            }
            for object in objects.iter_mut().filter(|it| pattern.applies_to(it)) {
                if self.download_for(object) && holds(object) {
                    break;
                }
            }
        }
    }

    /// Returns whether `object` has been replaced by one with more names.
    fn download_for(&mut self, object: &mut Arc<Object>) -> bool {
        let id = object.build_id();
        if id.is_none_or(|id| !self.asked.insert(id.to_owned())) {
            return false;
        }
        let named = object.with_downloaded_names(&self.search(None));
        let Ok(Some(named)) = named.inspect_err(|error| tracing::warn!("{error:#}")) else {
            return false;
        };
        let old = Arc::downgrade(&std::mem::replace(object, Arc::new(named)));
        let entries = self.parsed.values_mut().flatten();
        for entry in entries.filter(|entry| entry.ptr_eq(&old)) {
            *entry = Arc::downgrade(object);
        }
        true
    }

    fn search(&self, root: Option<OwnedFd>) -> DebugSearch {
        DebugSearch {
            root: root.map(Arc::new),
            debug_dirs: self.debug_dirs.clone(),
            download: self.download,
        }
    }

    fn parse(
        &mut self,
        file: io::Result<File>,
        path: &Path,
        search: &DebugSearch,
    ) -> Result<Arc<Object>, Skipped> {
        let skipped = |kind, reason| Skipped::whole_file(path.to_string_lossy(), kind, reason);
        let opened = file.and_then(|file| Ok((file.metadata()?, file)));
        let (metadata, file) = opened.map_err(|error| {
            let is_root = rustix::process::geteuid().is_root();
            let hint = match error.kind() == io::ErrorKind::PermissionDenied && is_root {
                true => ". Its file system shuts out root, as a user's FUSE mount does without allow_other, and NFS with root_squash: run a copy from another place",
                false => "",
            };
            let reason = format!("cannot open {}: {error}{hint}", path.display());
            skipped(SkipKind::Unreadable, reason)
        })?;
        let fingerprint = Fingerprint::of(&metadata);
        let alike = self.parsed.get(&fingerprint).into_iter().flatten();
        let mut alike = alike.filter_map(Weak::upgrade);
        if let Some(object) = alike.find(|it| !it.has_changed() && is_same_file(it.file(), &file)) {
            return Ok(object);
        }
        let key = (fingerprint, metadata.dev());
        if let Some(refusal) = self.refused.get(&key) {
            return Err(refusal.clone());
        }
        tracing::debug!("parsing {path:?}");
        let object = Object::open(file, path, search).map_err(|error| {
            let refusal = skipped(error.kind(), error.to_string());
            if error.kind() != SkipKind::Unreadable && self.refused.len() < MAX_REFUSED {
                self.refused.insert(key, refusal.clone());
            }
            refusal
        })?;
        let object = Arc::new(object);
        self.parsed.retain(|_, alike| {
            alike.retain(|object| object.strong_count() > 0);
            !alike.is_empty()
        });
        let alike = self.parsed.entry(fingerprint).or_default();
        alike.push(Arc::downgrade(&object));
        Ok(object)
    }
}

/// Resolves symlinks, unless that leads to another file, as it does through `/proc/PID/root`.
pub(super) fn real_path(path: &Path) -> PathBuf {
    let real = path.canonicalize().ok();
    let real = real.filter(|real| device_and_inode(real) == device_and_inode(path));
    real.unwrap_or_else(|| path.to_owned())
}
