//! The daemon's side of the table of sites, which BPF cookies index.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, MapData};
use fnpmu_common::{Cookie, Probe, Site};

/// A [`Site`] in a form that aya can write.
pub type SiteWords = [u64; size_of::<Site>() / size_of::<u64>()];

/// No entry is ever removed. A large server with all its libraries has a few thousand.
pub struct SiteTable {
    map: Array<MapData, SiteWords>,
    indexes: HashMap<Site, u32>,
}

impl SiteTable {
    pub fn new(map: Array<MapData, SiteWords>) -> Self {
        let indexes = HashMap::new();
        Self { map, indexes }
    }

    /// Returns the cookie of a probe, and enters its site in the table unless it is there already.
    pub fn cookie(&mut self, probe: Probe, site: Site) -> Result<Cookie> {
        if let Some(index) = self.indexes.get(&site) {
            return Ok(Cookie::new(probe, *index));
        }
        let index = self.indexes.len() as u32;
        ensure!(
            index < Site::LIMIT,
            "one target can have at most {} kinds of probe site",
            Site::LIMIT
        );
        let words: SiteWords = zerocopy::transmute!(site);
        let written = self.map.set(index, words, 0);
        written.context("cannot use the BPF map SITES")?;
        self.indexes.insert(site, index);
        Ok(Cookie::new(probe, index))
    }
}
