//! An object's rules for finding a frame's caller, in the form that the BPF programs search.

use std::ops::Range;

use fnpmu_common::Rule;
use gimli::{
    CfaRule, EhFrame, EhFrameOffset, Reader, Register, RegisterRule, UnwindContext,
    UnwindExpression, UnwindSection, UnwindTableRow,
};

use super::UnwindIndex;
use crate::binary::{Arch, GoFrame, Object};

/// DWARF's numbers of the stack pointer and the frame pointer.
fn pointers(arch: Arch) -> (Register, Register) {
    match arch {
        Arch::X86_64 => (gimli::X86_64::RSP, gimli::X86_64::RBP),
        Arch::Aarch64 => (gimli::AArch64::SP, gimli::AArch64::X29),
    }
}

/// Returns the address from which each rule holds, in ascending order, or `None` if there are more
/// than `limit`.
pub fn unwind_rules(object: &Object, limit: usize) -> Option<Vec<(u64, Rule)>> {
    let mut covered = UnwindIndex::read(object).rules(limit)?;
    let of_go = object.go_frames(limit)?.into_iter();
    covered.extend(of_go.map(|(code, frame)| (code, go_rule(object.arch(), frame))));
    covered.sort_by_key(|(code, _)| code.start);
    let mut rows = Vec::<(u64, Rule)>::new();
    for (code, rule) in covered.into_iter().filter(|(code, _)| !code.is_empty()) {
        while rows.pop_if(|(start, _)| *start >= code.start).is_some() {}
        if rows.last().is_none_or(|(_, last)| *last != rule) {
            rows.push((code.start, rule));
        }
        rows.push((code.end, Rule::UNKNOWN));
    }
    (rows.len() <= limit).then_some(rows)
}

/// A Go function keeps its return address just below the caller's frame on x86-64, and at the
/// bottom of its own on arm64.
fn go_rule(arch: Arch, frame: GoFrame) -> Rule {
    match (frame, arch) {
        (GoFrame::Outermost, _) => Rule::OUTERMOST,
        (GoFrame::Unknown, _) => Rule::UNKNOWN,
        (GoFrame::Bytes(size), Arch::X86_64) => Rule::ABOVE_SP.with(size + 8, 8, Rule::LOST),
        (GoFrame::Bytes(size), Arch::Aarch64) => Rule::ABOVE_SP.with(size, size, Rule::LOST),
    }
}

impl UnwindIndex {
    fn rules(&self, limit: usize) -> Option<Vec<(Range<u64>, Rule)>> {
        let (section, mut context) = (self.section(), UnwindContext::new());
        let mut rules = Vec::new();
        for (code, offset) in &self.entries {
            let at = EhFrameOffset(*offset);
            let Ok(fde) = section.fde_from_offset(&self.bases, at, EhFrame::cie_from_offset) else {
                continue;
            };
            if fde.is_signal_trampoline() {
                rules.extend((self.arch == Arch::X86_64).then(|| (code.clone(), Rule::SIGNAL)));
            } else if let Ok(mut table) = fde.rows(&section, &self.bases, &mut context) {
                while let Ok(Some(row)) = table.next_row() {
                    let rule = self.rule(row, fde.cie().return_address_register());
                    rules.push((
                        row.start_address()..row.end_address(),
                        rule.unwrap_or_default(),
                    ));
                }
            }
            if rules.len() > limit {
                return None;
            }
        }
        Some(rules)
    }

    fn rule(&self, row: &UnwindTableRow<usize>, return_address: Register) -> Option<Rule> {
        let (sp, fp) = pointers(self.arch);
        let below_cfa = |register| match row.register(register) {
            None | Some(RegisterRule::SameValue) => Some(Rule::IN_REGISTER),
            Some(RegisterRule::Offset(offset @ ..0)) => Some(offset.unsigned_abs()),
            Some(_) => None,
        };
        if row.register(return_address) == Some(RegisterRule::Undefined) {
            return Some(Rule::OUTERMOST);
        }
        let (kind, distance) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } if register == sp => {
                (Rule::ABOVE_SP, offset)
            }
            CfaRule::RegisterAndOffset { register, offset } if register == fp => {
                (Rule::ABOVE_FP, offset)
            }
            CfaRule::RegisterAndOffset { .. } => return None,
            CfaRule::Expression(expression) => {
                let distance = self.load_from_fp(expression)?.checked_neg()?;
                let return_address = below_cfa(return_address)?;
                return Some(Rule::BELOW_FP.with(
                    distance.try_into().ok()?,
                    return_address,
                    Rule::IN_REGISTER,
                ));
            }
        };
        let frame_pointer = below_cfa(fp).unwrap_or(Rule::LOST);
        Some(kind.with(
            distance.try_into().ok()?,
            below_cfa(return_address)?,
            frame_pointer,
        ))
    }

    /// The offset in `DW_OP_breg6 OFFSET; DW_OP_deref`, which GCC emits where it realigns the stack.
    fn load_from_fp(&self, expression: UnwindExpression<usize>) -> Option<i64> {
        let mut bytes = expression.get(&self.section()).ok()?.0;
        let is_from_fp = self.arch == Arch::X86_64 && bytes.read_u8().ok()? == gimli::DW_OP_breg6.0;
        let offset = bytes.read_sleb128().ok()?;
        (is_from_fp && bytes.slice() == [gimli::DW_OP_deref.0]).then_some(offset)
    }
}
