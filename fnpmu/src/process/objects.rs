//! The ELF files that processes map, each parsed once.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use super::{Mapping, Process};
use crate::binary::{DebugSearch, LinkAddress, Object, RuntimeAddress, open_regular};
use crate::model::Skipped;

/// Device, inode, size and time of the last change.
type Identity = (u64, u64, u64, i64, i64);

/// An object stays parsed, and its file open, for as long as anything else holds it.
pub struct Objects {
    debug_dirs: Vec<PathBuf>,
    pub download: bool,
    parsed: HashMap<Identity, Weak<Object>>,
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
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        self.parse(open_regular(None, &path), &path, &self.search(None))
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
        let skipped = |kind: &str, reason: String| Skipped {
            function: "*".into(),
            object: path.to_string_lossy().into_owned(),
            kind: kind.into(),
            reason,
        };
        let (about, file) =
            file.and_then(|file| Ok((file.metadata()?, file)))
                .map_err(|error| {
                    skipped(
                        "unreadable",
                        format!("cannot open {}: {error}", path.display()),
                    )
                })?;
        let identity = (
            about.dev(),
            about.ino(),
            about.size(),
            about.mtime(),
            about.mtime_nsec(),
        );
        if let Some(object) = self.parsed.get(&identity).and_then(Weak::upgrade) {
            return Ok(object);
        }
        tracing::debug!("parsing {path:?}");
        let object = Object::open(file, path, search)
            .map_err(|error| skipped(error.kind(), error.to_string()))?;
        let object = Arc::new(object);
        self.parsed.retain(|_, object| object.strong_count() > 0);
        self.parsed.insert(identity, Arc::downgrade(&object));
        Ok(object)
    }
}
