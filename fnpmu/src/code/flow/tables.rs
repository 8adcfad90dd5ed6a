//! Jump tables.

use std::collections::BTreeMap;

use super::parts::InstructionIndex;
use super::values::{State, Table, Value};
use super::walk::Walk;
use crate::binary::RelocationTarget;
use crate::code::Skip;

/// The most entries that are read of a table whose index is checked, and of one whose index is not.
const MAX_CHECKED: u32 = 1 << 16;
const MAX_UNCHECKED: u32 = 1 << 11;

/// Checking an entry outside the function means reading another function's unwind data.
const FOREIGN_ENTRY_COST: usize = 1000;

impl Walk<'_> {
    /// Follows a jump through a table, unless the table holds no label of this function.
    ///
    /// Where the compiler knows the index to be in range it checks nothing. The table then ends
    /// at the first entry that cannot be a label, and code that is left over counts as reachable.
    pub fn follow_table(
        &mut self,
        from: InstructionIndex,
        table: Table,
        state: &State,
    ) -> Result<bool, Skip> {
        self.table_starts.insert(table.address);
        let length = table.length.filter(|&length| length <= MAX_CHECKED);
        let size = usize::from(table.size);
        if !matches!(size, 1 | 2 | 4 | 8) {
            return Ok(false);
        }
        let count = length.unwrap_or(MAX_UNCHECKED) as usize;
        let bytes = self.image.read_some(table.address, size * count);
        self.spend(bytes.len() / 64)?;
        let (mut is_label_at, mut slots) = (BTreeMap::new(), BTreeMap::new());
        let (mut read, mut may_go_on) = (0, length.is_some());
        for element in bytes.chunks_exact(size) {
            let slot = table.address.wrapping_add((read * size) as u64);
            if read > 0 && length.is_none() && self.table_starts.contains(&slot) {
                break;
            }
            let target = self.target(table, slot, element);
            if !is_label_at.contains_key(&target) {
                self.spend(if self.parts.holding(target).is_some() {
                    1
                } else {
                    FOREIGN_ENTRY_COST
                })?;
            }
            // A table of pointers that holds the entry is one of functions.
            let pointer = table.base == 0 && target == self.entry();
            let label = *is_label_at
                .entry(target)
                .or_insert_with(|| !pointer && self.is_label(target, state, length.is_some()));
            // The end of a part stands for the cases that cannot happen.
            if !label && !self.parts.list.iter().any(|part| part.code.end == target) {
                may_go_on |= pointer || self.may_be_own_cold_part(target);
                break;
            }
            slots.entry(target).or_insert(slot);
            read += 1;
        }
        self.spend(read)?;
        let labels: Vec<u64> = is_label_at
            .into_iter()
            .filter(|entry| entry.1)
            .map(|entry| entry.0)
            .collect();
        if !labels
            .iter()
            .any(|&label| self.parts.holding(label).is_some())
        {
            return Ok(false);
        }
        self.switches.insert(from);
        if length.is_none() {
            let (_, known) = self
                .open_tables
                .entry(from)
                .or_insert((table.address, slots.clone()));
            known.extend(slots);
        }
        if length.is_none() || read < count {
            self.open_jump = Some(state.clone());
        }
        if read < count && may_go_on || read == MAX_UNCHECKED as usize && length.is_none() {
            self.has_partial_table = true;
        }
        for label in labels {
            self.enter(label, state)?;
        }
        Ok(true)
    }

    /// Whether an edge comes only from reading a table on into the next, which was found later.
    pub fn is_beyond_table(&self, from: InstructionIndex, to: InstructionIndex) -> bool {
        self.open_tables.get(&from).is_some_and(|(start, slots)| {
            let slot = slots.get(&self.parts.instructions[to].address);
            slot.is_some_and(|slot| {
                start < slot && self.table_starts.range(start + 1..=*slot).next().is_some()
            })
        })
    }

    fn target(&self, table: Table, slot: u64, element: &[u8]) -> u64 {
        let negative = table.signed && element[element.len() - 1] >= 0x80;
        let mut bytes = [if negative { 0xff } else { 0 }; 8];
        bytes[..element.len()].copy_from_slice(element);
        let value = match (table.size == 8).then(|| self.image.relocation(slot)) {
            Some(Some(RelocationTarget::Relative(address))) => address.0,
            _ => u64::from_le_bytes(bytes),
        };
        table.base.wrapping_add(value << table.shift)
    }

    fn may_be_own_cold_part(&self, target: u64) -> bool {
        let unnamed_or_cold =
            |start| self.image.name(start).is_none() || self.image.is_cold_part(start);
        self.parts.holding(target).is_none()
            && self
                .image
                .bounds(target)
                .is_some_and(|code| unnamed_or_cold(code.start))
    }

    fn is_label(&self, target: u64, state: &State, checked: bool) -> bool {
        if self.parts.holding(target).is_some() {
            let Some(position) = self.parts.find(target) else {
                return false;
            };
            let fits = self
                .parts
                .frame_base(position)
                .is_none_or(|base| !state.contradicts(base));
            return checked || fits && target != self.entry();
        }
        let Some(code) = self.image.bounds(target) else {
            return false;
        };
        if let Some(name) = self.image.name(code.start) {
            let own = self
                .image
                .name(self.entry())
                .and_then(|own| name.strip_prefix(own));
            return self.image.is_cold_part(code.start) && (checked || own.is_some());
        }
        // With no name to go by, a cold part is one that starts inside a frame.
        let frames = self.image.frames(&code).unwrap_or_default();
        let entered = State::at_entry(self.image.convention);
        let inside_frame = frames
            .base_at(code.start)
            .is_some_and(|base| entered.contradicts(base));
        let fits = frames
            .base_at(target)
            .is_some_and(|base| !state.contradicts(base));
        match checked {
            true => fits && (inside_frame || state.stack() == Value::Stack(0)),
            false => fits && inside_frame && target == code.start,
        }
    }
}
