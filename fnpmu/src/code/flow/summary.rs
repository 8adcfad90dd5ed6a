//! Judges what a finished walk found.

use super::values::Value;
use super::walk::Walk;
use super::{Body, Way};
use crate::code::Skip;
use crate::code::image::Callee;
use crate::code::skip::Obstacle;

impl Walk<'_> {
    pub fn summary(self) -> Result<Body, Skip> {
        let mut exits = Vec::new();
        let unreached_code = (0..self.reached.len()).any(|at| self.is_unreached_code(at));
        let is_go = self.image.is_go(self.entry());
        for (&position, departure) in &self.departures {
            let instruction = &self.parts.instructions[position];
            let (mnemonic, address) = (instruction.mnemonic, instruction.address);
            if departure.stack != Value::Stack(0) {
                return Err(Obstacle::StackSwitch.because(format!(
                    "the {mnemonic} at {address:#x} may leave with another stack pointer"
                )));
            }
            if departure.doubtful && unreached_code {
                return Err(Obstacle::UnknownJump.because(format!(
                    "the {mnemonic} at {address:#x} may or may not leave the function"
                )));
            }
            exits.push(Way {
                point: instruction.into(),
                when: departure.when,
                tail_callee: departure.tail_callee.clone(),
                borrowed: self.parts.of(position).borrowed,
            });
        }
        // Go keeps constants after the code, so left-over bytes cannot be taken for code.
        if is_go && self.has_unknown_jump {
            return Err(Obstacle::UnknownJump.because("it has a jump whose targets are not known"));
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
            outermost: self.parts.list[0].frames.outermost
                || self.image.name(self.entry()) == Some("_start"),
            misdeed: self.misdeed,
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
