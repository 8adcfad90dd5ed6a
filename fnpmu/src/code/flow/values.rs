//! What is known about each register at one point of a function.

use crate::code::EntrySp;
use crate::code::decode::{
    Access, Convention, Effect, Instruction, Register, Registers, Sum, UnsignedTest,
};
use crate::code::unwind::FrameBase;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Unknown,
    Constant(u64),
    /// One of several constants, as after a conditional move.
    Choice,
    /// An unsigned number that is at most this.
    Bounded(u32),
    /// The stack pointer at the entry, plus this.
    Stack(i64),
    /// Somewhere in the function's own frame.
    Frame,
    /// The pointer stored at this address.
    Slot(u64),
    Entry(Table),
    /// May be the function's return address.
    ReturnAddress,
    /// The caller's frame pointer.
    CallerFrame,
}

/// `base + (element << shift)`, for some element of the array at `address`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Table {
    pub address: u64,
    pub base: u64,
    /// The number of elements, where a comparison or mask limits the index.
    pub length: Option<u32>,
    pub size: u8,
    pub shift: u8,
    pub signed: bool,
}

impl Value {
    fn join(self, other: Value) -> Value {
        use Value::*;
        match (self, other) {
            _ if self == other => self,
            (ReturnAddress, _) | (_, ReturnAddress) => ReturnAddress,

            (Stack(_) | Frame, Stack(_) | Frame) => Frame,
            (Constant(_) | Choice, Constant(_) | Choice) => Choice,
            (Bounded(a), Bounded(b)) => Bounded(a.max(b)),
            (Entry(a), Entry(b))
                if b == (Table {
                    length: b.length,
                    ..a
                }) =>
            {
                Entry(Table {
                    length: a.length.zip(b.length).map(|(a, b)| a.max(b)),
                    ..a
                })
            }
            _ => Unknown,
        }
    }

    fn plus(self, other: Value) -> Value {
        use Value::*;
        match (self, other) {
            (value, Constant(0)) | (Constant(0), value) => value,
            (Constant(a), Constant(b)) => Constant(a.wrapping_add(b)),
            (Stack(a), Constant(b)) | (Constant(b), Stack(a)) => Stack(a.wrapping_add(b as i64)),
            (Stack(_) | Frame, _) | (_, Stack(_) | Frame) => Frame,
            (Entry(table), Constant(n)) | (Constant(n), Entry(table)) => Entry(Table {
                base: table.base.wrapping_add(n),
                ..table
            }),
            _ => Unknown,
        }
    }

    pub fn is_in_stack(self) -> bool {
        matches!(self, Value::Stack(_) | Value::Frame)
    }
}

#[derive(Clone)]
pub struct State {
    convention: &'static Convention,
    registers: [Value; 32],
    /// The flags hold this comparison of a register with a number.
    compared: Option<(Register, u64)>,
    /// Where the return address and the caller's frame pointer are saved, as stack offsets.
    saved_link: Option<i64>,
    saved_frame: Option<i64>,
    /// Every path to here has moved the stack pointer.
    pub had_frame: bool,
}

impl State {
    pub fn at_entry(convention: &'static Convention) -> State {
        let mut state = State {
            convention,
            registers: [Value::Unknown; 32],
            compared: None,
            saved_link: None,
            saved_frame: None,
            had_frame: false,
        };
        state.set(convention.stack, Value::Stack(0));
        state.set(convention.frame, Value::CallerFrame);
        match convention.link {
            Some(link) => state.set(link, Value::ReturnAddress),
            None => state.saved_link = Some(0),
        }
        state
    }

    pub fn get(&self, register: Register) -> Value {
        self.registers[usize::from(register)]
    }

    fn set(&mut self, register: Register, value: Value) {
        self.registers[usize::from(register)] = value;
        self.compared.take_if(|compared| compared.0 == register);
    }

    pub fn stack(&self) -> Value {
        self.get(self.convention.stack)
    }

    pub fn entry_sp(&self) -> Option<EntrySp> {
        let above = |offset: i64| u32::try_from(offset.checked_neg()?).ok();
        match (self.stack(), self.get(self.convention.frame)) {
            (Value::Stack(offset), _) => above(offset).map(EntrySp::AboveSp),
            (_, Value::Stack(offset)) => above(offset).map(EntrySp::AboveFramePointer),
            _ => None,
        }
    }

    pub fn forget(&mut self, mut registers: Registers) {
        while registers != 0 {
            self.set(registers.trailing_zeros() as Register, Value::Unknown);
            registers &= registers - 1;
        }
    }

    /// Widens this state to cover `other` too, and says whether that changed it.
    pub fn join(&mut self, other: &State) -> bool {
        let rest = |s: &State| (s.compared, s.saved_link, s.saved_frame, s.had_frame);
        let before = rest(self);
        self.compared = self.compared.filter(|_| self.compared == other.compared);
        self.saved_link = self.saved_link.or(other.saved_link);
        self.saved_frame = self.saved_frame.or(other.saved_frame);
        self.had_frame &= other.had_frame;
        let mut changed = before != rest(self);
        for (mine, theirs) in self.registers.iter_mut().zip(other.registers) {
            let joined = mine.join(theirs);
            changed |= joined != *mine;
            *mine = joined;
        }
        changed
    }

    fn described_by(&self, base: FrameBase) -> Value {
        Value::Stack(
            self.convention
                .return_address_size
                .wrapping_sub(base.offset),
        )
    }

    /// Recovers from unwind data what a loop or an alignment made vague.
    ///
    /// A stack pointer of unknown origin stays unknown: context switchers keep their unwind data
    /// unchanged across the switch.
    pub fn refine(&mut self, base: FrameBase) {
        // GCC reloads r10 or r13 with the caller's stack pointer to undo a realignment.
        let realigned = self.convention.link.is_none() && matches!(base.register, 10 | 13);
        match self.get(base.register) {
            Value::Frame => {}
            Value::Unknown if realigned && self.stack().is_in_stack() => {}
            _ => return,
        }
        self.set(base.register, self.described_by(base));
    }

    pub fn contradicts(&self, base: FrameBase) -> bool {
        let value = self.get(base.register);
        matches!(value, Value::Stack(_) | Value::CallerFrame) && value != self.described_by(base)
    }

    /// Takes the frame from unwind data, at an instruction that no visible jump leads to.
    pub fn assume(&mut self, base: FrameBase) {
        if base.register != self.convention.stack
            && self.get(base.register) != self.described_by(base)
        {
            self.set(self.convention.stack, Value::Frame);
        }
        self.set(base.register, self.described_by(base));
    }

    /// The state on one side of a conditional branch.
    pub fn after_branch(&self, test: UnsignedTest, taken: bool) -> State {
        let mut state = self.clone();
        if let Some((register, limit)) = self.compared {
            let most = match (test, taken) {
                (UnsignedTest::Above, false) | (UnsignedTest::AtMost, true) => Some(limit),
                (UnsignedTest::AtLeast, false) | (UnsignedTest::Below, true) => {
                    limit.checked_sub(1)
                }
                _ => None,
            };
            if let Some(most) = most.and_then(|most| u32::try_from(most).ok())
                && !self.get(register).is_in_stack()
            {
                state.registers[usize::from(register)] = Value::Bounded(most);
            }
        }
        state
    }

    fn term(&self, register: Option<Register>) -> Value {
        register.map_or(Value::Constant(0), |register| self.get(register))
    }

    fn evaluate(&self, sum: Sum) -> Value {
        let index = match self.term(sum.index) {
            value if sum.shift == 0 && !sum.signed => value,
            Value::Constant(n) if !sum.signed || n < 0x80 => Value::Constant(n << sum.shift),
            Value::Entry(table) if table.base == 0 && table.shift == 0 => Value::Entry(Table {
                shift: sum.shift,
                signed: table.signed || sum.signed,
                ..table
            }),
            _ => Value::Unknown,
        };
        let offset = Value::Constant(sum.offset as u64);
        self.term(sum.base).plus(index).plus(offset)
    }

    pub fn load(&self, access: Access) -> Value {
        let Access { at, size, signed } = access;
        let (start, index) = match (self.term(at.base), self.term(at.index)) {
            (Value::Constant(start), _) if at.index.is_none() && size == 8 => {
                return Value::Slot(start.wrapping_add_signed(at.offset));
            }
            _ if at.index.is_none() => return Value::Unknown,
            (Value::Constant(start), index) => (start, index),
            (index, Value::Constant(start)) if at.shift == 0 => (start, index),
            _ => return Value::Unknown,
        };
        Value::Entry(Table {
            address: start.wrapping_add_signed(at.offset),
            base: 0,
            length: match index {
                Value::Bounded(most) if 1 << at.shift == size => most.checked_add(1),
                _ => None,
            },
            size,
            shift: 0,
            signed,
        })
    }

    /// Applies all of an instruction but its control flow.
    pub fn step(&mut self, instruction: &Instruction) {
        if instruction.sets_flags {
            self.compared = None;
        }
        for effect in instruction.effects() {
            self.apply(effect);
        }
        self.forget(instruction.clobbers);
        self.had_frame |= self.stack() != Value::Stack(0);
    }

    fn apply(&mut self, effect: Effect) {
        use Value::*;
        let (to, value) = match effect {
            Effect::Assign(to, sum) => (to, self.evaluate(sum)),
            Effect::Subtract(to, left, right) => match (self.get(left), self.get(right)) {
                (left, Constant(n)) => (to, left.plus(Constant(n.wrapping_neg()))),
                (Stack(_) | Frame, right)
                    if !right.is_in_stack() || left == self.convention.stack =>
                {
                    (to, Frame)
                }
                _ => (to, Unknown),
            },
            Effect::Narrow(to, from) => match self.get(from) {
                value @ (Bounded(_) | Constant(0..0x100)) => (to, value),
                _ => (to, Unknown),
            },
            Effect::Widen(to, from) => match self.get(from) {
                Entry(table) if table.size == 4 => (
                    to,
                    Entry(Table {
                        signed: true,
                        ..table
                    }),
                ),
                value @ Bounded(_) => (to, value),
                _ => (to, Unknown),
            },
            Effect::Mask(to, from, mask) => match u32::try_from(mask) {
                Ok(most) => (to, Bounded(most)),
                Err(_) if self.get(from).is_in_stack() => (to, Frame),
                Err(_) => (to, Unknown),
            },
            Effect::Insert(to, bits, shift) => match self.get(to) {
                Constant(n) => (
                    to,
                    Constant(n & !(0xffff << shift) | u64::from(bits) << shift),
                ),
                _ => (to, Unknown),
            },
            Effect::Select(to, a, b) => (to, self.get(a).join(self.get(b))),
            Effect::Load(to, access) if self.overlaps(access, self.saved_link) => {
                (to, ReturnAddress)
            }
            Effect::Load(to, access) if self.overlaps(access, self.saved_frame) => {
                (to, CallerFrame)
            }
            Effect::Load(to, access) => (to, self.load(access)),
            Effect::Store(from, access) => return self.save(from, access),
            Effect::Touch(_) => return,
            Effect::Compare(register, limit) => return self.compared = Some((register, limit)),
        };
        self.set(to, value);
    }

    fn overlaps(&self, access: Access, slot: Option<i64>) -> bool {
        match (slot, self.evaluate(access.at)) {
            (Some(slot), Value::Stack(at)) => {
                (-7..i64::from(access.size)).contains(&slot.wrapping_sub(at))
            }
            _ => false,
        }
    }

    /// Notes where the prologue saves the return address and the caller's frame pointer. Any later
    /// copy is for the program's own use.
    fn save(&mut self, from: Register, access: Access) {
        let (slot, at) = match (self.get(from), self.evaluate(access.at)) {
            (Value::ReturnAddress, Value::Stack(at)) => (&mut self.saved_link, at),
            (Value::CallerFrame, Value::Stack(at)) => (&mut self.saved_frame, at),
            _ => return,
        };
        slot.get_or_insert(at);
    }
}
