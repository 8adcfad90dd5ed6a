//! Checks what a finished walk has found, and sums it up as a [`Body`].

use super::values::Value;
use super::walk::Walk;
use super::{Body, ExitPoint, epilogue};
use crate::code::Skip;
use crate::code::image::Callee;
use crate::model::SkipKind;

impl Walk<'_> {
    pub fn summary(self) -> Result<Body, Skip> {
        let (mut exits, mut epilogues) = (Vec::new(), epilogue::find(&self));
        let outermost =
            self.parts.list[0].frames.outermost || self.image.name(self.entry()) == Some("_start");
        let is_go = self.image.is_go(self.entry());
        let unreached_code = (0..self.reached.len()).any(|at| self.is_unreached_code(at));
        for (&position, possible_exit) in &self.possible_exits {
            let instruction = &self.parts.instructions[position];
            let (mnemonic, address) = (instruction.mnemonic, instruction.address);
            if possible_exit.stack != Value::Stack(0) {
                return Err(SkipKind::StackSwitch.because(format!(
                    "the {mnemonic} at {address:#x} may leave with another stack pointer"
                )));
            }
            if possible_exit.doubtful && unreached_code {
                return Err(SkipKind::UnknownJump.because(format!(
                    "the {mnemonic} at {address:#x} may or may not leave the function"
                )));
            }
            exits.push(ExitPoint {
                point: instruction.into(),
                when: possible_exit.when,
                tail_callee: possible_exit.tail_callee.clone(),
                borrowed: self.parts.of(position).borrowed,
                epilogue: epilogues.remove(&address),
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
            return Err(SkipKind::UnknownJump
                .because("it can be resumed from elsewhere, at a label whose address it takes"));
        }
        // Go keeps constants after the code, so left-over bytes cannot be taken for code.
        if is_go && self.has_unknown_jump {
            return Err(SkipKind::UnknownJump.because("it has a jump whose targets are not known"));
        }
        let mut callees: Vec<Callee> = self.calls.values().cloned().collect();
        callees.sort_unstable();
        callees.dedup();
        Ok(Body {
            exits,
            callees,
            addresses_taken: self.addresses_taken(),
            returns_constants: self
                .possible_exits
                .values()
                .all(|exit| exit.returns_constant && exit.tail_callee.is_none()),
            outermost,
            has_unknown_jump: self.has_unknown_jump,
            jump_targets: self.jump_targets.into_iter().collect(),
            runs_into: self.runs_into.into_iter().collect(),
        })
    }

    fn addresses_taken(&self) -> Vec<u64> {
        let constants = self.constants.iter().copied();
        constants
            .filter(|&address| self.image.starts_function(address))
            .collect()
    }
}
