//! The hash maps that several targets share.
//!
//! A hash map's buckets are allocated at once, and those of one target take 10 MiB however idle it
//! is. So there are only a few sets of these maps, called pools, and further targets join one. Each
//! key holds its owner, so no target sees another's entries. They share only the room.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{Map, MapData};
use fnpmu_common::OwnedKey;
use zerocopy::{FromBytes, IntoBytes};

use super::aya_gaps::{RawMap, reuse_map};
use super::lock;

/// Up to this many targets have maps of their own. A drain copies all entries of a pool to find its
/// target's, so fewer pools would cost CPU time, and more would cost memory.
const POOLS: usize = 3;

/// A detached hook may still be running on another CPU (`tracepoint_probe_unregister` in
/// kernel/tracepoint.c), and must not write to an entry that has been deleted and given out again.
const GRACE: Duration = Duration::from_secs(1);

struct Registry {
    pools: Vec<Weak<Mutex<Pool>>>,
    last_owner: u32,
}

static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    pools: Vec::new(),
    last_owner: 0,
});

#[derive(Default)]
struct Pool {
    maps: HashMap<String, OwnedFd>,
    /// The owners whose entries are still to be deleted, and when each has left.
    departed: Vec<(u32, Instant)>,
}

/// The place of one loaded object in a pool. Whatever can run its programs must hold this.
pub struct Membership {
    pub owner: u32,
    pool: Arc<Mutex<Pool>>,
}

impl Membership {
    /// Starts a pool, or else joins the one with the fewest members.
    pub fn new() -> Self {
        let mut registry = lock(&REGISTRY);
        registry.pools.retain(|pool| pool.strong_count() > 0);
        let smallest = registry.pools.iter().min_by_key(|pool| pool.strong_count());
        let joined = smallest.filter(|_| registry.pools.len() >= POOLS);
        let pool = joined.and_then(Weak::upgrade).unwrap_or_else(|| {
            let pool = Arc::default();
            registry.pools.push(Arc::downgrade(&pool));
            pool
        });
        registry.last_owner += 1;
        let owner = registry.last_owner;
        Self { owner, pool }
    }

    /// Has `ebpf` use the pool's hash maps, or gives the pool its first. Call it before any of the
    /// programs is loaded.
    pub fn share_maps(&self, ebpf: &mut Ebpf) -> Result<()> {
        let mut pool = lock(&self.pool);
        for (name, map) in ebpf
            .maps_mut()
            .filter(|(name, _)| !name.starts_with(super::keys::PREFIX))
        {
            let Map::HashMap(map) = map else { continue };
            match pool.maps.entry(name.to_owned()) {
                Entry::Occupied(pooled) => reuse_map(map, pooled.get().as_fd())?,
                Entry::Vacant(place) => _ = place.insert(map.fd().as_fd().try_clone_to_owned()?),
            }
        }
        Ok(())
    }

    /// Returns the owners that have left the pool. The caller must delete their entries.
    pub fn take_departed(&self) -> Vec<u32> {
        let departed = &mut lock(&self.pool).departed;
        let gone = departed.extract_if(.., |(_, left_at)| left_at.elapsed() > GRACE);
        gone.map(|(owner, _)| owner).collect()
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let departed = &mut lock(&self.pool).departed;
        departed.push((self.owner, Instant::now()));
    }
}

/// One owner's entries in a map of its pool.
pub struct PooledMap<K, V> {
    map: RawMap<OwnedKey<K>, V>,
    owner: u32,
}

impl<K: FromBytes + IntoBytes + Copy, V: FromBytes + IntoBytes> PooledMap<K, V> {
    pub(super) fn new(map: MapData, name: &str, owner: u32) -> Result<Self> {
        let map = RawMap::new(map, name)?;
        Ok(Self { map, owner })
    }

    fn owned(&self, key: K) -> OwnedKey<K> {
        let owner = self.owner;
        OwnedKey { key, owner }
    }

    pub fn get(&self, key: K) -> Result<Option<V>> {
        self.map.get(self.owned(key))
    }

    /// Removes an entry and returns its last value.
    pub fn take(&self, key: K) -> Result<Option<V>> {
        self.map.take(self.owned(key))
    }

    pub fn set(&self, key: K, value: V) -> Result<()> {
        self.map.set(self.owned(key), value)
    }

    /// Removes an entry, if it is there.
    pub fn remove(&self, key: K) -> Result<()> {
        self.map.remove(self.owned(key))
    }

    /// Visits a copy of every entry that stays in the map for the whole walk.
    pub fn for_each(&self, mut visit: impl FnMut(&K, &V) -> Result<()>) -> Result<()> {
        self.map.for_each(|&OwnedKey { key, owner }, value| {
            if owner == self.owner {
                visit(&key, value)?;
            }
            Ok(())
        })
    }

    pub(super) fn remove_if(&self, chosen: impl Fn(K) -> bool) -> Result<()> {
        self.for_each(|key, _| match chosen(*key) {
            true => self.remove(*key),
            false => Ok(()),
        })
    }

    /// Removes the entries of other members of the pool.
    pub(super) fn remove_those_of(&self, owners: &[u32]) -> Result<()> {
        self.map.for_each(
            |&OwnedKey { key, owner }, _| match owners.contains(&owner) {
                true => self.map.remove(OwnedKey { key, owner }),
                false => Ok(()),
            },
        )
    }
}
