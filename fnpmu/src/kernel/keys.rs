//! The maps of one target's keys, and the daemon's side of their protocols.

use std::cell::Cell;
use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use aya::maps::{Array, MapData};
use aya::{Ebpf, EbpfLoader};
use fnpmu_common::{
    CACHED_FRAMES, Chunk, ChunkKey, GroupId, KeySettings, Operands, OperandsIndex, ROWS_PER_CHUNK,
    TableId, Value, ValueKey,
};

use super::maps::{take, take_pooled};
use super::pool::PooledMap;

/// The start of the names of the maps that are one target's alone.
pub(super) const PREFIX: &str = "KEY_";

/// The most values that all of a target's groups have, and the most chunks of all its tables.
const GROUPS: u32 = 1 << 16;
const CHUNKS: u32 = 1 << 17;
/// The most rows that one table can have.
pub const MAX_TABLE_ROWS: usize = CHUNKS as usize * ROWS_PER_CHUNK / 2;

/// [`Operands`] in a form that aya can write.
type OperandWords = [u64; size_of::<Operands>() / size_of::<u64>()];

/// What a target's programs are loaded for. The default is a target without keys.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// Whether file-wide probes skip the threads in the `unselected` map.
    pub filtered: bool,
    pub times_waits: bool,
    pub keys: KeySettings,
    /// Whether a key needs each process's mappings.
    pub names_frames: bool,
}

impl Needs {
    /// A hash map's buckets are allocated at once, so a map that is not needed gets one.
    pub(super) fn size_maps(&self, loader: &mut EbpfLoader) {
        let has_keys = self.keys.max_groups > 0;
        for (name, is_needed, size) in [
            ("KEY_STATES", has_keys, 1 << 16),
            ("KEY_VALUES", has_keys, 1 << 16),
            ("KEY_GROUPS", has_keys, GROUPS),
            ("KEY_OPERANDS", has_keys, OperandsIndex::LIMIT),
            ("KEY_SPACES", self.names_frames, 1 << 16),
            ("KEY_TABLES", self.names_frames, CHUNKS),
            ("KEY_FRAMES", self.names_frames, CACHED_FRAMES),
        ] {
            loader.map_max_entries(name, if is_needed { size } else { 1 });
        }
    }
}

pub struct KeyMaps {
    pub values: PooledMap<ValueKey, Value>,
    pub groups: PooledMap<GroupId, Value>,
    spaces: PooledMap<u64, TableId>,
    tables: PooledMap<ChunkKey, Chunk>,
    operands: Array<MapData, OperandWords>,
    indexes: HashMap<Operands, OperandsIndex>,
    /// Whether a process has a table that its threads have not been told of.
    pub(super) has_new_space: Cell<bool>,
}

impl KeyMaps {
    pub(super) fn open(ebpf: &mut Ebpf, owner: u32) -> Result<Self> {
        Ok(Self {
            values: take_pooled(ebpf, "KEY_VALUES", owner)?,
            groups: take_pooled(ebpf, "KEY_GROUPS", owner)?,
            spaces: take_pooled(ebpf, "KEY_SPACES", owner)?,
            tables: take_pooled(ebpf, "KEY_TABLES", owner)?,
            operands: take(ebpf, "KEY_OPERANDS")?,
            has_new_space: Cell::new(false),
            indexes: [Default::default()].into(),
        })
    }

    /// Returns the index of `operands`, which are entered in their table unless they are there.
    pub fn index_of(&mut self, operands: Operands) -> Result<OperandsIndex> {
        if let Some(index) = self.indexes.get(&operands) {
            return Ok(*index);
        }
        let (index, limit) = (self.indexes.len() as u32, OperandsIndex::LIMIT);
        ensure!(
            index < limit,
            "one target's keys can be in at most {limit} different places"
        );
        let words: OperandWords = zerocopy::transmute!(operands);
        let written = self.operands.set(index, words, 0);
        written.context("cannot use the BPF map KEY_OPERANDS")?;
        Ok(*self
            .indexes
            .entry(operands)
            .or_insert(OperandsIndex(index as u16)))
    }

    /// Writes a table of sorted `rows`. The programs see none of it until it is whole.
    pub fn add_table(&self, table: TableId, rows: &[[u64; 2]]) -> Result<()> {
        let all = [&[[rows.len() as u64 + 1, 0]], rows].concat();
        let mut chunks = all.chunks(ROWS_PER_CHUNK).enumerate().rev();
        let written = chunks.try_for_each(|(index, rows)| {
            let (mut chunk, index) = ([[0; 2]; ROWS_PER_CHUNK], index as u32);
            chunk[..rows.len()].copy_from_slice(rows);
            self.tables.set(ChunkKey { table, index }, chunk)
        });
        written.or_else(|error| self.remove_table(table, rows.len()).and(Err(error)))
    }

    pub fn remove_table(&self, table: TableId, rows: usize) -> Result<()> {
        let mut indexes = 0..=(rows / ROWS_PER_CHUNK) as u32;
        indexes.try_for_each(|index| self.tables.remove(ChunkKey { table, index }))
    }

    /// Says which table has a process's mappings, or that none has. [`super::Maps::announce_spaces`]
    /// puts that into effect.
    pub fn set_space(&self, pid: u32, table: Option<TableId>) -> Result<()> {
        self.has_new_space.update(|it| it || table.is_some());
        match table {
            Some(table) => self.spaces.set(pid.into(), table),
            None => self.spaces.remove(pid.into()),
        }
    }
}
