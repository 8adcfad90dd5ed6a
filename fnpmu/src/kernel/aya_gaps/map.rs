//! Access to the BPF maps that aya's own map types cannot serve.

use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::{Context, Result, ensure};
use aya::maps::MapData;
use aya_obj::generated::bpf_cmd;
use zerocopy::{FromBytes, IntoBytes};

use super::bpf;

/// How many elements one system call reads.
const BATCH: usize = 128;

/// A map with keys of type `K`, and values of type `V` that are not per CPU.
pub struct RawMap<K, V> {
    map: MapData,
    name: String,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K: FromBytes + IntoBytes, V: FromBytes + IntoBytes> RawMap<K, V> {
    pub fn new(map: MapData, name: &str) -> Result<Self> {
        let info = map.info()?;
        let sizes = (info.key_size() as usize, info.value_size() as usize);
        ensure!(
            sizes == (size_of::<K>(), size_of::<V>()),
            "the BPF object is out of date ({name} differs): run `cargo xtask ebpf`"
        );
        let (name, types) = (name.to_owned(), PhantomData);
        Ok(Self { map, name, types })
    }

    pub fn get(&self, key: K) -> Result<Option<V>> {
        self.fetch(bpf_cmd::BPF_MAP_LOOKUP_ELEM, key)
    }

    /// Removes an element and returns its last value.
    pub fn take(&self, key: K) -> Result<Option<V>> {
        self.fetch(bpf_cmd::BPF_MAP_LOOKUP_AND_DELETE_ELEM, key)
    }

    pub fn set(&self, key: K, mut value: V) -> Result<()> {
        self.run(bpf_cmd::BPF_MAP_UPDATE_ELEM, key, Some(&mut value))?;
        Ok(())
    }

    /// Removes an element, if it is there.
    pub fn remove(&self, key: K) -> Result<()> {
        self.run(bpf_cmd::BPF_MAP_DELETE_ELEM, key, None).map(drop)
    }

    /// Visits a copy of every element that stays in a hash map for the whole walk.
    pub fn for_each(&self, mut visit: impl FnMut(&K, &V) -> Result<()>) -> Result<()> {
        #[repr(C)]
        struct Attr {
            in_batch: *const u32,
            out_batch: *mut u32,
            keys: *mut u8,
            values: *mut u8,
            count: u32,
            map_fd: i32,
        }
        let mut keys: Vec<K> = (0..BATCH).map(|_| K::new_zeroed()).collect();
        let mut values: Vec<V> = (0..BATCH).map(|_| V::new_zeroed()).collect();
        let (mut next, mut has_more) = (0, true);
        while has_more {
            let from = next;
            let mut attr = Attr {
                in_batch: &raw const from,
                out_batch: &raw mut next,
                keys: keys.as_mut_ptr().cast(),
                values: values.as_mut_ptr().cast(),
                count: BATCH as u32,
                map_fd: self.map.fd().as_fd().as_raw_fd(),
            };
            // SAFETY: both buffers hold `count` elements. A hash map's cursor is the `u32` index
            // of a bucket (`__htab_map_lookup_and_delete_batch` in kernel/bpf/hashtab.c).
            has_more = self.found(unsafe { bpf(bpf_cmd::BPF_MAP_LOOKUP_BATCH, &mut attr) })?;
            for (key, value) in keys.iter().zip(&values).take(attr.count as usize) {
                visit(key, value)?;
            }
        }
        Ok(())
    }

    fn fetch(&self, command: bpf_cmd, key: K) -> Result<Option<V>> {
        let mut value = V::new_zeroed();
        Ok(self.run(command, key, Some(&mut value))?.then_some(value))
    }

    /// Runs a command on one element, and returns false if there is no such key.
    fn run(&self, command: bpf_cmd, key: K, value: Option<&mut V>) -> Result<bool> {
        #[repr(C)]
        struct Attr<'a, K, V> {
            map_fd: i32,
            padding: u32,
            key: &'a K,
            value: Option<&'a mut V>,
        }
        let mut attr = Attr {
            map_fd: self.map.fd().as_fd().as_raw_fd(),
            padding: 0,
            key: &key,
            value,
        };
        // SAFETY: `new` has checked the sizes of both types, and any bytes are a valid `V`.
        self.found(unsafe { bpf(command, &mut attr) })
    }

    fn found(&self, result: io::Result<i32>) -> Result<bool> {
        match result {
            Ok(_) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error).context(format!("cannot use the BPF map {}", self.name)),
        }
    }
}
