//! The ELF files that processes map, each parsed once.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use super::identity::{Fingerprint, is_same_file};
use super::{Mapping, Process};
use crate::binary::{DebugSearch, LinkAddress, Object, Pattern, RuntimeAddress, open_regular};
use crate::model::{SkipKind, Skipped};

/// Unusable files that are remembered, so that each worker does not cost another try.
const MAX_REFUSED: usize = 1024;

/// An object stays parsed, and its file open, for as long as anything else holds it.
pub struct Objects {
    debug_dirs: Vec<PathBuf>,
    download: bool,
    parsed: HashMap<Fingerprint, Vec<Weak<Object>>>,
    /// With their device.
    refused: HashMap<(Fingerprint, u64), Skipped>,
    /// Build-ids for which servers have been asked.
    asked: HashSet<String>,
}

/// What one process maps.
#[derive(Default)]
pub struct Loaded {
    /// Its executable first.
    pub objects: Vec<Arc<Object>>,
    /// The first code mapping of each.
    mappings: Vec<Mapping>,
    pub unusable: Vec<Skipped>,
}

impl Loaded {
    /// Where `address` of the object at `index` is in the process.
    pub fn runtime_address(&self, index: usize, address: LinkAddress) -> Option<RuntimeAddress> {
        let mapping = &self.mappings[index];
        // The mapping starts at a page boundary, which may lie before its segment.
        let page = rustix::param::page_size() as u64;
        let last = (mapping.range.end.0 - mapping.range.start.0).saturating_sub(page);
        let bias = [last, last + page - 1, 0].into_iter().find_map(|inside| {
            let offset = crate::binary::FileOffset(mapping.offset.0 + inside);
            let linked = self.objects[index].link_address(offset)?;
            Some((mapping.range.start.0 + inside).wrapping_sub(linked.0))
        })?;
        Some(RuntimeAddress(address.0.wrapping_add(bias)))
    }

    pub fn inodes(&self) -> Vec<u64> {
        self.mappings.iter().map(|mapping| mapping.inode).collect()
    }

    /// Makes the paths in `patterns` also mean what they mean to the process, in its own root.
    pub fn localise(&self, process: &Process, patterns: &mut [Pattern]) {
        for pattern in patterns {
            let Some(path) = pattern.object_path().filter(|path| path.is_absolute()) else {
                continue;
            };
            let file = (process.root()).and_then(|root| open_regular(Some(root.as_fd()), path));
            for (object, mapping) in self.objects.iter().zip(&self.mappings) {
                if pattern.object_path() == Some(&mapping.path)
                    || (file.as_ref()).is_ok_and(|file| is_same_file(file, object.file()))
                {
                    pattern.add_path(object.path());
                }
            }
        }
    }

    /// The address and size of a variable, in the first object that defines it.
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
        let mappings = process.mappings()?;
        let mut loaded = Loaded::default();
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
            // It has been unmapped since, which is no fault.
            if file
                .as_ref()
                .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
            {
                continue;
            }
            match self.parse(file, &mapping.path, &search) {
                Ok(object) => {
                    loaded.objects.push(object);
                    loaded.mappings.push(mapping);
                }
                Err(skipped) => loaded.unusable.push(skipped),
            }
        }
        Ok(loaded)
    }

    /// A file that the user has named.
    pub fn at_path(&mut self, path: &Path) -> Result<Arc<Object>, Skipped> {
        self.parse(
            open_regular(None, path),
            &real_path(path),
            &self.search(None),
        )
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
        if !(object.build_id()).is_some_and(|id| self.asked.insert(id.to_owned())) {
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

    fn search(&self, root: Option<std::os::fd::OwnedFd>) -> DebugSearch {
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
        let (metadata, file) =
            file.and_then(|file| Ok((file.metadata()?, file)))
                .map_err(|error| {
                    skipped(
                        SkipKind::Unreadable,
                        format!("cannot open {}: {error}", path.display()),
                    )
                })?;
        let fingerprint = Fingerprint::of(&metadata);
        let alike = self.parsed.get(&fingerprint).into_iter().flatten();
        let mut alike = alike.filter_map(Weak::upgrade);
        if let Some(object) = alike.find(|it| !it.has_changed() && is_same_file(it.file(), &file)) {
            return Ok(object);
        }
        if let Some(refusal) = self.refused.get(&(fingerprint, metadata.dev())) {
            return Err(refusal.clone());
        }
        tracing::debug!("parsing {path:?}");
        let object = Object::open(file, path, search).map_err(|error| {
            let refusal = skipped(error.kind(), error.to_string());
            if error.kind() != SkipKind::Unreadable && self.refused.len() < MAX_REFUSED {
                self.refused
                    .insert((fingerprint, metadata.dev()), refusal.clone());
            }
            refusal
        })?;
        let object = Arc::new(object);
        self.parsed.retain(|_, alike| {
            alike.retain(|object| object.strong_count() > 0);
            !alike.is_empty()
        });
        (self.parsed.entry(fingerprint).or_default()).push(Arc::downgrade(&object));
        Ok(object)
    }
}

/// Without symlinks, unless that leads to another file, as it does through `/proc/PID/root`.
pub(super) fn real_path(path: &Path) -> PathBuf {
    let identity = |path: &Path| {
        path.metadata()
            .ok()
            .map(|metadata| (metadata.dev(), metadata.ino()))
    };
    let real = path.canonicalize().ok();
    (real.filter(|real| identity(real) == identity(path))).unwrap_or_else(|| path.to_owned())
}
