//! Which files have links, in all targets together.

use std::collections::HashMap;

use crate::binary::Inode;
use crate::collect::placement::File;

/// The links of one version of a file.
#[derive(Default)]
struct Links {
    open: usize,
    /// Links that have been handed over for closing. Their breakpoints may still be in place.
    closing: usize,
}

#[derive(Default)]
pub struct Inodes(HashMap<Inode, HashMap<File, Links>>);

impl Inodes {
    fn links(&mut self, file: &File) -> &mut Links {
        let versions = self.0.entry(file.inode()).or_default();
        versions.entry(file.clone()).or_default()
    }

    pub fn opened(&mut self, file: &File) {
        self.links(file).open += 1;
    }

    pub fn closing(&mut self, file: &File) {
        let links = self.links(file);
        links.open -= 1;
        links.closing += 1;
    }

    pub fn closed(&mut self, file: &File) {
        let links = self.links(file);
        links.closing -= 1;
        if links.open + links.closing == 0 {
            let versions = self.0.entry(file.inode()).or_default();
            versions.remove(file);
            if versions.is_empty() {
                self.0.remove(&file.inode());
            }
        }
    }

    /// Whether the inode of `file` still has probes that were planned for other contents.
    pub fn has_stale_probes(&self, file: &File) -> bool {
        let versions = self.0.get(&file.inode());
        versions.is_some_and(|versions| versions.keys().any(|version| version != file))
    }

    pub fn is_closing(&self, file: &File) -> bool {
        let links = self.0.get(&file.inode()).and_then(|it| it.get(file));
        links.is_some_and(|links| links.closing > 0)
    }

    pub fn has_probes(&self, inode: Inode) -> bool {
        self.0.contains_key(&inode)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
