//! Jump tables.

use super::parts::Position;
use super::values::{State, Table, Value};
use super::walk::Walk;
use crate::binary::RelocationTarget;
use crate::code::Skip;
use crate::code::decode::{Effect, Sum};
use crate::code::skip::Obstacle;

/// The most entries that are read of a table whose index is checked, and of one whose index is not.
const MAX_CHECKED: u32 = 1 << 16;
const MAX_UNCHECKED: u32 = 1 << 11;

impl Walk<'_> {
    /// Follows a jump through a table, unless the table holds no label of this function.
    ///
    /// Where the compiler knows the index to be in range it checks nothing. The table then ends
    /// at the first entry that cannot be a label, and code that is left over counts as reachable.
    pub fn follow_table(
        &mut self,
        from: Position,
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
        let (mut labels, mut read) = (Vec::new(), 0);
        for element in bytes.chunks_exact(size) {
            let slot = table.address.wrapping_add((read * size) as u64);
            if read > 0 && length.is_none() && self.table_starts.contains(&slot) {
                break;
            }
            let target = self.target(table, slot, element);
            if self.is_label(target, state, length.is_some()) {
                labels.push(target);
            } else if !self.parts.list.iter().any(|part| part.code.end == target) {
                // The end of a part stands for the cases that cannot happen.
                break;
            }
            read += 1;
        }
        self.spend(read)?;
        if !labels
            .iter()
            .any(|&label| self.parts.holding(label).is_some())
        {
            return Ok(false);
        }
        self.switches.insert(from);
        if length.is_none() || read < count {
            self.open_jump = Some(state.clone());
        }
        labels.sort_unstable();
        labels.dedup();
        for label in labels {
            self.enter(label, state)?;
        }
        Ok(true)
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

    fn is_label(&self, target: u64, state: &State, checked: bool) -> bool {
        if self.parts.holding(target).is_some() {
            let Some(position) = self.parts.find(target) else {
                return false;
            };
            let fits =
                (self.parts.frame_base(position)).is_none_or(|base| !state.contradicts(base));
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

    /// Bytes that nothing visibly jumps to are taken for code only if nothing suggests data.
    pub fn refuse_data_in_code(&mut self) -> Result<(), Skip> {
        if std::mem::replace(&mut self.is_all_code, true) {
            return Ok(());
        }
        let inside = |address: u64| self.parts.holding(address).is_some();
        let loads_itself = |effect| match effect {
            Effect::Load(_, access) | Effect::Touch(access) => {
                access.at == Sum::constant(access.at.offset as u64)
                    && inside(access.at.offset as u64)
            }
            _ => false,
        };
        let instructions = &self.parts.instructions;
        let swept_to_end = self.parts.list.iter().all(|part| {
            instructions[part.positions.clone()]
                .last()
                .is_some_and(|last| last.end() == part.code.end)
        });
        if !swept_to_end
            || self.table_starts.iter().any(|&table| inside(table))
            || instructions.iter().any(|i| i.effects().any(loads_itself))
        {
            return Err(Obstacle::UnknownJump.because(
                "it has data among its code, and a jump whose targets are not all known",
            ));
        }
        Ok(())
    }
}
