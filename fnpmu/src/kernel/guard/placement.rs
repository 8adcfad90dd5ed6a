//! A guard as plain data, and the probes that it takes.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use fnpmu_common::Cookie;
use fnpmu_common::guard::{Anchor, GuardCookie};

use crate::binary::{Object, RuntimeAddress};
use crate::code::GuardSite;
use crate::kernel::prober::Uprobe;

/// Probes in `host` that watch over the code of `guarded`. Objects are compared by identity.
#[derive(Clone, Debug)]
pub struct Guard {
    pub host: Arc<Object>,
    pub sites: Vec<GuardSite>,
    pub guarded: Arc<Object>,
    pub place: Place,
}

/// Where the guarded code is in a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// It is the host's own code. This holds in every process, and after an exec.
    SameFile,
    /// The guarded file has this load bias, which is what is added to its link addresses. This
    /// holds in one process, until it execs.
    At(RuntimeAddress),
    /// It may be anywhere, so the process's mappings are read. A process can be stopped needlessly
    /// once for each site.
    Anywhere,
}

impl Guard {
    /// The probes to attach. `number` is what the guarded file is known by.
    pub(super) fn uprobes(&self, number: u32) -> Result<Vec<Uprobe>> {
        let uprobe = |site: &GuardSite| {
            Some(Uprobe {
                offset: site.offset,
                semaphore: None,
                cookie: Cookie(self.cookie(site, number)?.0),
            })
        };
        let uprobes: Option<_> = self.sites.iter().map(uprobe).collect();
        uprobes.with_context(|| format!("the code of {} is too spread out", self.guarded.label()))
    }

    fn cookie(&self, site: &GuardSite, number: u32) -> Option<GuardCookie> {
        let page = |address: u64| (address / GuardCookie::PAGE) as i64;
        let code = code_span(&self.guarded)?;
        let pages = code.end.div_ceil(GuardCookie::PAGE) - code.start / GuardCookie::PAGE;
        let (anchor, first_page) = match self.place {
            Place::SameFile => {
                let site = self.host.link_address(site.offset)?;
                (Anchor::Site, page(code.start) - page(site.0))
            }
            Place::At(bias) => (Anchor::Zero, page(code.start.wrapping_add(bias.0))),
            Place::Anywhere if self.guarded.has_fixed_address() => (Anchor::Zero, page(code.start)),
            Place::Anywhere if self.guarded.is_executable() && !self.host.is_executable() => {
                (Anchor::FarFromSite, number.into())
            }
            Place::Anywhere => (Anchor::Unknown, number.into()),
        };
        GuardCookie::new(site.call, anchor, first_page, pages)
    }

    fn key(&self) -> impl Eq + Hash {
        let objects = [&self.host, &self.guarded].map(Arc::as_ptr);
        (objects, &self.sites, self.place)
    }
}

impl PartialEq for Guard {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Guard {}

impl Hash for Guard {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

/// The link addresses from the object's first byte of code to its last.
pub fn code_span(object: &Object) -> Option<Range<u64>> {
    let segments = object.code_segments().map(|it| it.start.0..it.end.0);
    segments.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}
