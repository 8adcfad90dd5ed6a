//! Judges what a finished walk found.

use super::values::Value;
use super::walk::Walk;
use super::{Body, Misdeed, Way};
use crate::code::Skip;
use crate::code::image::Callee;
use crate::model::SkipKind;

impl Walk<'_> {
    pub fn summary(self) -> Result<Body, Skip> {
        let mut exits = Vec::new();
        let outermost =
            self.parts.list[0].frames.outermost || self.image.name(self.entry()) == Some("_start");
        let is_go = self.image.is_go(self.entry());
        let unreached_code = (0..self.reached.len()).any(|at| self.is_unreached_code(at));
        for (&position, departure) in &self.departures {
            let instruction = &self.parts.instructions[position];
            let (mnemonic, address) = (instruction.mnemonic, instruction.address);
            if departure.stack != Value::Stack(0) {
                return Err(Skip::new(
                    SkipKind::StackSwitch,
                    format!("the {mnemonic} at {address:#x} may leave with another stack pointer"),
                ));
            }
            if departure.doubtful && unreached_code {
                return Err(Skip::new(
                    SkipKind::UnknownJump,
                    format!("the {mnemonic} at {address:#x} may or may not leave the function"),
                ));
            }
            exits.push(Way {
                point: instruction.into(),
                when: departure.when,
                tail_callee: departure.tail_callee.clone(),
                borrowed: self.parts.of(position).borrowed,
            });
        }
        let mut labels = self.constants.iter().filter_map(|&at| self.parts.find(at));
        let is_hidden = |label: usize| {
            let start = if self.parts.instructions[label].padding {
                self.parts.next_real(label)
            } else {
                Some(label)
            };
            start.is_some_and(|start| self.is_unreached_code(start))
        };
        if unreached_code && !outermost && labels.any(is_hidden) {
            return Err(Skip::new(
                SkipKind::UnknownJump,
                "it can be resumed from elsewhere, at a label whose address it takes",
            ));
        }
        // Go keeps constants after the code, so left-over bytes cannot be taken for code.
        if is_go && self.has_unknown_jump {
            return Err(Skip::new(
                SkipKind::UnknownJump,
                "it has a jump whose targets are not known",
            ));
        }
        let mut callees: Vec<Callee> = self.calls.values().cloned().collect();
        callees.sort_unstable();
        callees.dedup();
        Ok(Body {
            exits,
            callees,
            mentions: self.mentions(),
            returns_constants: (self.departures.values())
                .all(|way| way.returns_constant && way.tail_callee.is_none()),
            outermost,
            // Code that the walk missed may do anything.
            misdeed: self
                .misdeed
                .max(unreached_code.then_some(Misdeed::UnknownJump)),
            reads_return_address: self.reads_return_address,
            has_unknown_jump: self.has_unknown_jump,
            jump_targets: self.jump_targets.into_iter().collect(),
            runs_into: self.runs_into.into_iter().collect(),
        })
    }

    fn mentions(&self) -> Vec<u64> {
        let constants = self.constants.iter().copied();
        constants
            .filter(|&address| self.image.starts_function(address))
            .collect()
    }
}
