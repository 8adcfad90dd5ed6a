//! A BPF map with typed keys and values.

use std::marker::PhantomData;

use anyhow::{Context, Result, ensure};
use aya::Ebpf;
use aya::maps::{Map, MapData};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::sys::{Element, RawMap};

/// Elements read by one system call.
const BATCH: usize = 128;

pub struct Table<K, V> {
    map: RawMap,
    name: String,
    types: PhantomData<fn() -> (K, V)>,
}

pub(super) fn map_data<'a>(ebpf: &'a Ebpf, name: &str) -> Result<&'a MapData> {
    match ebpf.map(name) {
        Some(
            Map::Array(data) | Map::HashMap(data) | Map::PerfEventArray(data) | Map::RingBuf(data),
        ) => Ok(data),
        _ => anyhow::bail!("the BPF object has no map {name}"),
    }
}

impl<K: FromBytes + IntoBytes, V: FromBytes + IntoBytes> Table<K, V> {
    pub(super) fn open(ebpf: &Ebpf, name: &str) -> Result<Self> {
        let map = RawMap::new(map_data(ebpf, name)?)?;
        ensure!(
            map.sizes() == (size_of::<K>(), size_of::<V>()),
            "the BPF object is out of date ({name} differs): run `cargo xtask ebpf`"
        );
        Ok(Self {
            map,
            name: name.to_owned(),
            types: PhantomData,
        })
    }

    fn run(&self, command: Element, mut key: K, value: &mut [u8]) -> Result<bool> {
        let result = self.map.element(command, key.as_mut_bytes(), value);
        result.with_context(|| format!("cannot use the BPF map {}", self.name))
    }

    fn fetch(&self, command: Element, key: K) -> Result<Option<V>> {
        let mut value = V::new_zeroed();
        Ok(self
            .run(command, key, value.as_mut_bytes())?
            .then_some(value))
    }

    pub fn get(&self, key: K) -> Result<Option<V>> {
        self.fetch(Element::Lookup, key)
    }

    /// Removes an element and returns its last value.
    pub fn take(&self, key: K) -> Result<Option<V>> {
        self.fetch(Element::Take, key)
    }

    pub fn set(&self, key: K, mut value: V) -> Result<()> {
        self.run(Element::Update, key, value.as_mut_bytes())
            .map(drop)
    }

    pub fn remove(&self, key: K) -> Result<()> {
        self.run(Element::Delete, key, &mut []).map(drop)
    }

    /// Visits a copy of every element that stays in a hash map for the whole walk.
    pub fn for_each(&self, mut visit: impl FnMut(&K, &V) -> Result<()>) -> Result<()> {
        let mut keys: Vec<K> = (0..BATCH).map(|_| FromZeros::new_zeroed()).collect();
        let mut values: Vec<V> = (0..BATCH).map(|_| FromZeros::new_zeroed()).collect();
        let mut cursor = Some(0);
        while cursor.is_some() {
            let count = self
                .map
                .batch(
                    &mut cursor,
                    keys[..].as_mut_bytes(),
                    values[..].as_mut_bytes(),
                )
                .with_context(|| format!("cannot read the BPF map {}", self.name))?;
            for (key, value) in keys.iter().zip(&values).take(count) {
                visit(key, value)?;
            }
        }
        Ok(())
    }
}
