//! The pieces of code that a function runs through, each swept from its start.

use std::ops::Range;

use crate::code::Skip;
use crate::code::decode::Instruction;
use crate::code::image::{Image, MAX_CODE_BYTES, too_large};
use crate::code::unwind::{FrameBase, Frames};
use crate::model::SkipKind;

const MAX_PARTS: usize = 32;

/// An instruction's position among those of all parts.
pub type InstructionIndex = usize;

pub struct Part {
    pub code: Range<u64>,
    pub positions: Range<InstructionIndex>,
    pub frames: Frames,
    /// It belongs to another function.
    pub borrowed: bool,
}

#[derive(Default)]
pub struct Parts {
    pub list: Vec<Part>,
    pub instructions: Vec<Instruction>,
}

impl Parts {
    pub fn add(&mut self, image: &Image, code: Range<u64>, borrowed: bool) -> Result<(), Skip> {
        let bytes: u64 = self
            .list
            .iter()
            .map(|part| part.code.end - part.code.start)
            .sum();
        if self.list.len() == MAX_PARTS || bytes > MAX_CODE_BYTES {
            return Err(too_large());
        }
        let first = self.instructions.len();
        self.instructions.append(&mut image.sweep(&code)?);
        self.list.push(Part {
            positions: first..self.instructions.len(),
            frames: image.frames(&code)?,
            code,
            borrowed,
        });
        Ok(())
    }

    /// The stretch of `code` around `address` that no part covers yet. Symbols can nest.
    pub fn clip(&self, code: Range<u64>, address: u64) -> Range<u64> {
        self.list
            .iter()
            .fold(code, |code, part| match part.code.start > address {
                true => code.start..code.end.min(part.code.start),
                false => code.start.max(part.code.end)..code.end,
            })
    }

    pub fn holding(&self, address: u64) -> Option<&Part> {
        self.list.iter().find(|part| part.code.contains(&address))
    }

    pub fn of(&self, position: InstructionIndex) -> &Part {
        &self.list[self
            .list
            .partition_point(|part| part.positions.end <= position)]
    }

    pub fn frame_base(&self, position: InstructionIndex) -> Option<FrameBase> {
        self.of(position)
            .frames
            .base_at(self.instructions[position].address)
    }

    /// The instruction that starts at `address`, or whose `lock` prefix comes just before it.
    pub fn find(&self, address: u64) -> Option<InstructionIndex> {
        let positions = self.holding(address)?.positions.clone();
        let swept = &self.instructions[positions.clone()];
        let index = swept
            .partition_point(|i| i.address <= address)
            .checked_sub(1)?;
        let into = address - swept[index].address;
        (into == 0 || into == 1 && swept[index].locked).then_some(positions.start + index)
    }

    pub fn expect(&self, address: u64) -> Result<InstructionIndex, Skip> {
        self.find(address).ok_or_else(|| {
            SkipKind::Undecodable.because(format!(
                "it runs {address:#x}, where no known instruction starts"
            ))
        })
    }

    /// The first instruction after `position` in the same part that is not padding.
    pub fn next_real(&self, position: InstructionIndex) -> Option<InstructionIndex> {
        (position + 1..self.of(position).positions.end)
            .find(|&next| !self.instructions[next].padding)
    }
}
