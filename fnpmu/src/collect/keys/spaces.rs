//! Keeps the BPF programs' tables of mappings and of unwind rules in step with the processes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::Result;
use fnpmu_common::{FrameWord, TableId};

use super::frames::FrameNames;
use crate::binary::Object;
use crate::code::unwind_rules;
use crate::kernel::{KeyMaps, MAX_TABLE_ROWS, monotonic_ns};
use crate::process::Loaded;

/// A library with more unwind data than this gets its rules only once a stack has led into it.
const EAGER_BYTES: u64 = 2 << 20;

/// The start of each mapping of code with its [`FrameWord`], and its end with 0.
type Mappings = Arc<[[u64; 2]]>;

struct KnownObject {
    names: FrameNames,
    /// How many rows its table of rules has. `None` until it has been tried.
    rules: Option<usize>,
    mapped_ns: u64,
}

pub struct Spaces {
    /// Whether keys need more frames than a return address gives.
    unwinds: bool,
    with_inlined: bool,
    objects: HashMap<TableId, KnownObject>,
    last_object: u32,
    /// Forked processes share a table.
    tables: HashMap<Mappings, TableId>,
    last_table: u32,
    processes: HashMap<u32, Mappings>,
}

impl Spaces {
    pub fn new(unwinds: bool, with_inlined: bool) -> Self {
        Self {
            unwinds,
            with_inlined,
            objects: HashMap::new(),
            last_object: 0,
            tables: HashMap::new(),
            last_table: FrameWord::OBJECTS,
            processes: HashMap::new(),
        }
    }

    pub fn note_process(&mut self, pid: u32, loaded: &Loaded, maps: &KeyMaps) -> Result<()> {
        let mut rows = Vec::new();
        for (index, object) in loaded.objects.iter().enumerate() {
            let Some(id) = self.id_of(object) else {
                continue;
            };
            let size = object.section(".eh_frame").map_or(0, |it| it.size);
            if index == 0 || size <= EAGER_BYTES {
                self.add_rules(id, maps);
            }
            for code in object.code_segments() {
                if let Some(start) = loaded.runtime_address(index, code.start) {
                    let mapping = FrameWord::new(id, start.0.wrapping_sub(code.start.0));
                    let end = start.0.saturating_add(code.end.0 - code.start.0);
                    rows.extend([[start.0, mapping.0], [end, 0]]);
                }
            }
        }
        rows.sort_unstable();
        self.processes.insert(pid, rows.into());
        self.publish(pid, maps)
    }

    fn publish(&mut self, pid: u32, maps: &KeyMaps) -> Result<()> {
        let mappings = &self.processes[&pid];
        if !self.tables.contains_key(mappings) {
            self.last_table += 1;
            maps.add_table(TableId(self.last_table), mappings)?;
            (self.tables).insert(Arc::clone(mappings), TableId(self.last_table));
        }
        maps.set_space(pid, Some(self.tables[mappings]))
    }

    /// Returns `None` once all numbers have been given out. None is used twice, since groups hold them.
    fn id_of(&mut self, object: &Arc<Object>) -> Option<TableId> {
        let mut known = self.objects.iter();
        if let Some((id, _)) = known.find(|(_, it)| Arc::ptr_eq(it.names.object(), object)) {
            return Some(*id);
        }
        self.last_object = Some(self.last_object + 1).filter(|it| *it < FrameWord::OBJECTS)?;
        let known = KnownObject {
            names: FrameNames::new(Arc::clone(object), self.with_inlined),
            rules: None,
            mapped_ns: monotonic_ns(),
        };
        self.objects.insert(TableId(self.last_object), known);
        Some(TableId(self.last_object))
    }

    /// Gives an object its rules, unless that has been tried. Returns whether it has new ones.
    fn add_rules(&mut self, id: TableId, maps: &KeyMaps) -> bool {
        let known = self.objects.get_mut(&id);
        let Some(known) = known.filter(|it| self.unwinds && it.rules.is_none()) else {
            return false;
        };
        let rules = unwind_rules(known.names.object(), MAX_TABLE_ROWS);
        let rows =
            rules.map(|all| Vec::from_iter(all.iter().map(|(start, rule)| [*start, rule.0])));
        let added = rows.filter(|rows| maps.add_table(id, rows).is_ok());
        if added.is_none() {
            let path = known.names.object().path();
            tracing::warn!(
                "there is no room for the unwind data of {path:?}, so stacks are cut there"
            );
        }
        known.rules = Some(added.as_ref().map_or(0, Vec::len));
        added.is_some()
    }

    /// Adds the rules that a stack has lacked at `frame`, if there are any.
    pub fn note_cut(&mut self, frame: FrameWord, maps: &KeyMaps) -> Result<()> {
        if !self.add_rules(frame.object(), maps) {
            return Ok(());
        }
        // The programs cache what they have found under the table's id, so each gets a new one.
        let old = std::mem::take(&mut self.tables);
        for pid in Vec::from_iter(self.processes.keys().copied()) {
            self.publish(pid, maps)?;
        }
        (old.iter()).try_for_each(|(mappings, id)| maps.remove_table(*id, mappings.len()))
    }

    /// Returns the object of `frame`, and the address in it. `pid` places an address that the
    /// programs could not, as in a library that had only just been loaded.
    pub fn place(&mut self, frame: FrameWord, pid: u32) -> Option<(&mut FrameNames, u64)> {
        let frame = match frame.object() {
            TableId(0) => {
                let rows = self.processes.get(&pid)?;
                let [_, mapping] = rows[..rows.partition_point(|row| row[0] <= frame.0)].last()?;
                FrameWord(*mapping).locate(frame.0)
            }
            _ => frame,
        };
        let known = self.objects.get_mut(&frame.object())?;
        Some((&mut known.names, frame.address()))
    }

    /// Whether the programs can come upon this frame again.
    pub fn is_current(&self, frame: FrameWord) -> bool {
        self.objects.contains_key(&frame.object())
    }

    /// Forgets the processes that have ended, and the objects that none has mapped since `since_ns`.
    pub fn tidy(
        &mut self,
        is_live: impl Fn(u32) -> bool,
        since_ns: u64,
        maps: &KeyMaps,
    ) -> Result<()> {
        for (pid, _) in self.processes.extract_if(|pid, _| !is_live(*pid)) {
            maps.set_space(pid, None)?;
        }
        let now_ns = monotonic_ns();
        for [_, mapping] in self.tables.keys().flat_map(|rows| rows.iter()) {
            let known = self.objects.get_mut(&FrameWord(*mapping).object());
            known.into_iter().for_each(|it| it.mapped_ns = now_ns);
        }
        let used = HashSet::<_>::from_iter(self.processes.values());
        for (mappings, id) in self.tables.extract_if(|it, _| !used.contains(it)) {
            maps.remove_table(id, mappings.len())?;
        }
        let mut gone = self.objects.extract_if(|_, it| it.mapped_ns < since_ns);
        gone.try_for_each(|(id, it)| maps.remove_table(id, it.rules.unwrap_or(0)))
    }
}
