//! Code that runs though no visible jump leads to it.

use std::collections::BTreeSet;

use super::parts::InstructionIndex;
use super::values::State;
use super::walk::Walk;
use crate::code::decode::{Effect, Flow, Sum};
use crate::code::{Skip, go};
use crate::model::SkipKind;

impl Walk<'_> {
    pub fn is_unreached_code(&self, position: InstructionIndex) -> bool {
        let instruction = &self.parts.instructions[position];
        !self.reached[position]
            && !instruction.padding
            && instruction.flow != Flow::Stop
            && !self.parts.of(position).borrowed
    }

    /// Walks from landing pads, from where Go resumes, and from what a jump with unknown targets
    /// may reach.
    pub fn add_hidden_paths(&mut self) -> Result<(), Skip> {
        let convention = self.image.convention;
        let mut pads = BTreeSet::new();
        let (mut position, mut parts_seen) = (0, 0);
        // Each path can bring in more parts, so the end moves.
        while position < self.reached.len() {
            for part in &self.parts.list[parts_seen..] {
                pads.extend(part.frames.landing_pads.iter().map(|site| site.1));
            }
            parts_seen = self.parts.list.len();
            let instruction = self.parts.instructions[position];
            let state = if self.reached[position] {
                None
            } else if pads.contains(&instruction.address) && !self.parts.of(position).borrowed {
                Some(State::at_entry(convention))
            } else if go::resumes_after_recover(self.image, &instruction) {
                self.first_call.clone()
            } else if self.is_unreached_code(position) && !self.image.is_go(instruction.address) {
                self.has_partial_table |= self.open_jump.is_some();
                self.open_jump.clone()
            } else {
                None
            };
            if let Some(mut state) = state {
                if self.open_jump.is_some() {
                    self.refuse_data_in_code()?;
                }
                state.forget(!(1 << convention.stack | 1 << convention.frame));
                self.current = None;
                self.enter_hidden(instruction.address, state)?;
                self.run_to_fixed_point()?;
            }
            position += 1;
        }
        Ok(())
    }

    /// Fails if the function seems to hold data. Otherwise bytes that no visible jump leads to are
    /// taken for code.
    fn refuse_data_in_code(&mut self) -> Result<(), Skip> {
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
            return Err(SkipKind::UnknownJump.because(
                "it has data among its code, and a jump whose targets are not all known",
            ));
        }
        Ok(())
    }
}
