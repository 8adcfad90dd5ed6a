//! Keeps the top of the stack that some samples have copied, and unwinds it once sampling is over.

use std::rc::Rc;
use std::sync::Arc;

use fnpmu_common::{Cursor, MAX_FRAMES, Rule};

use super::address_spaces::AddressSpaces;
use super::code::{Code, Function};
use crate::binary::RuntimeAddress;
use crate::kernel::counter::sampler::{Sample, UserStack};
use crate::process::Mapping;

/// With more copies than this, every other one is dropped.
const MAX_COPIES: usize = 2048;

struct Copy {
    pid: u32,
    stack: UserStack,
    mappings: Rc<Vec<Mapping>>,
    weight: u64,
}

#[derive(Default)]
pub struct StackCopies {
    copies: Vec<Copy>,
    offered: u64,
    /// How often the copies have been thinned. One of 2ⁿ is kept from then on.
    thinned: u32,
}

pub struct Stack {
    /// From the sampled function outwards. `None` is code without a name.
    pub frames: Vec<Option<Arc<Function>>>,
    pub is_cut: bool,
    /// In proportion to the events that it stands for.
    pub weight: u64,
}

impl StackCopies {
    pub fn add(&mut self, sample: Sample, spaces: &mut AddressSpaces) {
        self.offered += 1;
        let is_due = self.offered.trailing_zeros() >= self.thinned;
        if let Some(stack) = sample
            .stack
            .filter(|_| is_due && spaces.selects(sample.pid))
            && let Some(mappings) = spaces.open_all(sample.pid)
        {
            self.copies.push(Copy {
                pid: sample.pid,
                stack,
                mappings,
                weight: sample.weight,
            });
        }
        if self.copies.len() > MAX_COPIES {
            self.copies = self.copies.drain(..).step_by(2).collect();
            self.thinned += 1;
        }
    }

    pub fn unwind(self, code: &mut Code) -> Vec<Stack> {
        self.copies.into_iter().map(|it| it.unwind(code)).collect()
    }
}

impl Copy {
    fn unwind(&self, code: &mut Code) -> Stack {
        let (stack, cursor) = (&self.stack, Cursor::default());
        cursor.start(stack.address.0, stack.sp, stack.fp, stack.link);
        let read = |address: u64| {
            let at = usize::try_from(address.checked_sub(stack.sp)?).ok()?;
            Some(u64::from_ne_bytes(*stack.bytes.get(at..)?.first_chunk()?))
        };
        let mut frames = Vec::new();
        let is_cut = loop {
            let address = RuntimeAddress(cursor.address.get());
            let place = code.spaces.find(&self.mappings, address);
            let function = match place {
                Some(place) => code.function(place).map(|(function, _)| function),
                None => code.jitted(self.pid, address),
            };
            let rule = match (place.and_then(|it| code.rule(it)), &function) {
                (Some(rule), _) if rule != Rule::UNKNOWN => rule,
                (_, Some(function)) if function.object.is_none() || is_v8_builtin(function) => {
                    jit_rule(
                        function,
                        cursor.frame_pointer(&read) == Some(cursor.sp.get()),
                    )
                }
                _ => Rule::UNKNOWN,
            };
            frames.push(function);
            let sp = cursor.sp.get();
            let has_risen = cursor.step(rule, &read).is_some() && cursor.sp.get() >= sp;
            if !has_risen || frames.len() == MAX_FRAMES {
                break rule != Rule::OUTERMOST;
            }
        };
        Stack {
            frames,
            is_cut,
            weight: self.weight,
        }
    }
}

/// V8's builtins are in its file, but have no unwind data.
fn is_v8_builtin(function: &Function) -> bool {
    function.name.function.starts_with("Builtins_")
}

/// JIT code has no unwind data, and is taken to keep a frame pointer, as perf takes it. Only
/// Python's trampolines for x86-64 may have none (Python/asm_trampoline.S).
fn jit_rule(function: &Function, has_empty_frame: bool) -> Rule {
    match function.name.function.starts_with("py::") && !has_empty_frame {
        true => Rule::ABOVE_SP.with(16, 8, Rule::IN_REGISTER),
        false => Rule::ABOVE_FP.with(16, 8, 16),
    }
}

impl Stack {
    /// The innermost function that the user can change. Under code from a JIT compiler, all the
    /// rest is its runtime.
    pub fn owner(&self) -> Option<&Arc<Function>> {
        let own = || self.frames.iter().flatten().filter(|it| it.is_own());
        own()
            .find(|it| it.object.is_none())
            .or_else(|| own().next())
    }
}
