//! The walk along a function's jumps, repeated until the knowledge about registers is stable.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use super::When;
use super::callee::{callee, destination, erratum_veneer};
use super::parts::{InstructionIndex, Parts};
use super::values::{State, Value};
use crate::code::decode::{Flow, Instruction, Operand};
use crate::code::image::{Callee, Image, too_large};
use crate::code::{EntrySp, Skip, go, known};
use crate::model::SkipKind;

/// The most join points in one function. Each keeps about a kilobyte of state.
const MAX_STATES: usize = 1 << 16;

/// An instruction that seems to leave the function. It is checked once the walk has reached its
/// fixed point.
pub struct PossibleExit {
    pub stack: Value,
    pub when: When,
    pub tail_callee: Option<Callee>,
    /// It might as well be a jump within the function.
    pub doubtful: bool,
    pub returns_constant: bool,
}

pub struct Walk<'a> {
    pub image: &'a Image,
    pub parts: Parts,
    pub reached: Vec<bool>,
    /// How to find, before each instruction, the stack pointer that the function was entered with.
    pub entry_sps: Vec<Option<EntrySp>>,
    /// The join points, where paths may meet. A state is kept only for these.
    joins: BTreeSet<InstructionIndex>,
    states: HashMap<InstructionIndex, State>,
    pending: BTreeSet<InstructionIndex>,
    /// Calls with the state after them. Some never return, so these paths are tried last.
    after_calls: BTreeMap<InstructionIndex, State>,
    /// The work that is still allowed, in instructions and table entries.
    work_left: &'a mut usize,
    pub possible_exits: BTreeMap<InstructionIndex, PossibleExit>,
    pub calls: BTreeMap<InstructionIndex, Callee>,
    pub jump_targets: BTreeSet<u64>,
    pub runs_into: BTreeSet<u64>,
    /// The constants and pointers that the function puts in registers.
    pub constants: BTreeSet<u64>,
    /// Some jump table may have more entries than were read, so edges may be missing.
    pub has_partial_table: bool,
    pub has_unknown_jump: bool,
    /// Jumps that have been seen to go through a table.
    pub switches: BTreeSet<InstructionIndex>,
    pub table_starts: BTreeSet<u64>,
    /// For each jump through a table of unknown length: the table, and the first slot with each label.
    pub open_tables: BTreeMap<InstructionIndex, (u64, BTreeMap<u64, u64>)>,
    /// The state at a jump within the function whose targets may not all be known.
    pub open_jump: Option<State>,
    /// The function has been checked for data among its code.
    pub is_all_code: bool,
    /// The state at the first call made with a frame.
    pub first_call: Option<State>,
    /// The instruction that is being followed. `None` on the way into a hidden path.
    pub current: Option<InstructionIndex>,
    /// The control-flow edges that lead to join points, as (from, to).
    pub edges: BTreeSet<(InstructionIndex, InstructionIndex)>,
}

impl<'a> Walk<'a> {
    pub fn run(
        image: &'a Image,
        code: Range<u64>,
        work_left: &'a mut usize,
    ) -> Result<Walk<'a>, Skip> {
        let mut walk = Walk {
            image,
            parts: Parts::default(),
            reached: Vec::new(),
            entry_sps: Vec::new(),
            joins: BTreeSet::new(),
            states: HashMap::new(),
            pending: BTreeSet::new(),
            after_calls: BTreeMap::new(),
            work_left,
            possible_exits: BTreeMap::new(),
            calls: BTreeMap::new(),
            jump_targets: BTreeSet::new(),
            runs_into: BTreeSet::new(),
            constants: BTreeSet::new(),
            has_partial_table: false,
            has_unknown_jump: false,
            switches: BTreeSet::new(),
            table_starts: BTreeSet::new(),
            open_tables: BTreeMap::new(),
            open_jump: None,
            is_all_code: false,
            first_call: None,
            current: None,
            edges: BTreeSet::new(),
        };
        let (entry, state) = (code.start, State::at_entry(image.convention));
        walk.add_part(code, false)?;
        let first = walk.parts.expect(entry)?;
        if image.is_cold_part(entry)
            || walk.parts.of(first).frames.signal_trampoline
            || walk
                .parts
                .frame_base(first)
                .is_some_and(|base| state.contradicts(base))
        {
            return Err(SkipKind::NotAFunction.because("it is not entered by a call"));
        }
        walk.arrive(first, &state);
        walk.run_to_fixed_point()?;
        walk.add_hidden_paths()?;
        Ok(walk)
    }

    pub fn entry(&self) -> u64 {
        self.parts.list[0].code.start
    }

    pub fn spend(&mut self, steps: usize) -> Result<(), Skip> {
        *self.work_left = self.work_left.saturating_sub(steps);
        match *self.work_left == 0 || self.states.len() + self.after_calls.len() > MAX_STATES {
            true => Err(too_large()),
            false => Ok(()),
        }
    }

    fn add_part(&mut self, code: Range<u64>, borrowed: bool) -> Result<(), Skip> {
        let first = self.reached.len();
        self.spend(1)?;
        self.parts.add(self.image, code, borrowed)?;
        self.spend(self.parts.instructions.len() - first)?;
        self.reached.resize(self.parts.instructions.len(), false);
        self.entry_sps.resize(self.reached.len(), None);
        let targets = self.parts.instructions[first..]
            .iter()
            .filter_map(Instruction::jump_target);
        let joins = targets.filter_map(|target| self.parts.find(target));
        self.joins.extend(joins.filter(|&join| join >= first));
        Ok(())
    }

    fn arrive(&mut self, position: InstructionIndex, state: &State) {
        self.edges.extend(self.current.map(|from| (from, position)));
        if self.joins.insert(position) && self.reached[position] {
            // The path that ran through here must now stop and meet this one.
            self.pending
                .extend(self.joins.range(..position).next_back());
        }
        let changed = match self.states.get_mut(&position) {
            Some(known) => known.join(state),
            None => self.states.insert(position, state.clone()).is_none(),
        };
        if changed {
            self.pending.insert(position);
        }
    }

    pub fn run_to_fixed_point(&mut self) -> Result<(), Skip> {
        loop {
            if let Some(position) = self.pending.pop_first() {
                self.run_block(position)?;
            } else if let Some((call, state)) = self.after_calls.pop_first() {
                if self.may_return(call, &state) {
                    self.current = Some(call);
                    self.arrive(call + 1, &state);
                }
            } else {
                return Ok(());
            }
        }
    }

    /// Whether the call may return. It does not if no code follows it, or if that code expects
    /// another frame.
    fn may_return(&self, call: InstructionIndex, state: &State) -> bool {
        let Some(next) = self.parts.next_real(call) else {
            return false;
        };
        match (self.parts.frame_base(call), self.parts.frame_base(next)) {
            (Some(before), Some(after)) => before == after || !state.contradicts(after),
            _ => match (self.states.get(&next).map(State::stack), state.stack()) {
                (Some(Value::Stack(there)), Value::Stack(here)) => there == here,
                _ => true,
            },
        }
    }

    fn run_block(&mut self, mut position: InstructionIndex) -> Result<(), Skip> {
        let Some(mut state) = self.states.get(&position).cloned() else {
            return Ok(());
        };
        loop {
            self.spend(1)?;
            self.reached[position] = true;
            self.current = Some(position);
            let instruction = self.parts.instructions[position];
            self.step(position, &instruction, &mut state);
            match instruction.flow {
                Flow::Next => {}
                Flow::Branch {
                    to,
                    condition,
                    test,
                } => {
                    self.jump(
                        position,
                        to,
                        When::Taken(condition),
                        &state.after_branch(test, true),
                    )?;
                    state = state.after_branch(test, false);
                }
                Flow::Jump(Operand::Direct(to)) => {
                    return self.jump(position, to, When::Always, &state);
                }
                Flow::Jump(operand) => return self.indirect_jump(position, operand, &state),
                Flow::Call(operand) => return self.call(position, operand, state),
                Flow::Syscall => {
                    state.forget(1 << self.image.convention.result);
                    self.after_calls.insert(position, state);
                    return Ok(());
                }
                Flow::Return => {
                    self.add_exit(position, When::Always, None, &state);
                    return Ok(());
                }
                Flow::Stop => return Ok(()),
                Flow::Exotic => {
                    let Instruction {
                        mnemonic, address, ..
                    } = instruction;
                    return Err(SkipKind::UnknownJump
                        .because(format!("the {mnemonic} at {address:#x} cannot be followed")));
                }
            }
            position += 1;
            if position == self.parts.of(position - 1).positions.end {
                return self.run_off_end(instruction.end(), &state);
            }
            if self.joins.contains(&position) {
                self.arrive(position, &state);
                return Ok(());
            }
        }
    }

    fn step(&mut self, position: InstructionIndex, instruction: &Instruction, state: &mut State) {
        if let Some(base) = self.parts.frame_base(position) {
            state.refine(base);
        }
        self.entry_sps[position] = state.entry_sp();
        state.step(instruction);
        let written = instruction.writes();
        match (written != 0 && !instruction.finds_page())
            .then(|| state.get(written.trailing_zeros() as u8))
        {
            Some(Value::Constant(constant @ 0x100..)) => self.constants.extend([constant]),
            Some(Value::Slot(slot)) => self.constants.extend(self.image.own_definition(slot)),
            _ => {}
        }
    }

    /// Follows execution past the end of a part. Assembly may run on into the next function, as
    /// glibc's `__memcpy_chk` does.
    fn run_off_end(&mut self, end: u64, state: &State) -> Result<(), Skip> {
        if self.parts.holding(end).is_some() {
            return self.enter(end, state);
        }
        let following = self.image.peek(end);
        let fillers = following
            .iter()
            .take_while(|i| i.padding && i.flow == Flow::Next);
        let next = std::iter::once(end).chain(fillers.map(Instruction::end));
        let next = { next }.find(|&address| self.image.bounds(address).is_some());
        let next = next.ok_or_else(|| SkipKind::NoBounds.because("it runs past its own end"))?;
        if self.image.starts_function(next) {
            self.runs_into.insert(next);
        }
        self.enter(next, state)
    }

    /// Continues at `address`, which may lie in a part that is new.
    pub fn enter(&mut self, address: u64, state: &State) -> Result<(), Skip> {
        if self.parts.holding(address).is_none() {
            let veneer = erratum_veneer(self.image, address);
            let code = veneer
                .clone()
                .or_else(|| self.image.bounds(address))
                .ok_or_else(|| {
                    SkipKind::NoBounds.because(format!(
                        "it jumps to {address:#x}, which has no symbol or unwind data"
                    ))
                })?;
            let borrowed = veneer.is_none()
                && !self.image.is_cold_part(code.start)
                && (self.image.name(code.start).is_some() || state.stack() == Value::Stack(0));
            self.add_part(self.parts.clip(code, address), borrowed)?;
        }
        self.jump_targets.insert(address);
        self.arrive(self.parts.expect(address)?, state);
        Ok(())
    }

    fn jump(
        &mut self,
        from: InstructionIndex,
        to: u64,
        when: When,
        state: &State,
    ) -> Result<(), Skip> {
        if self.parts.holding(to).is_some() {
            return self.enter(to, state);
        }
        let target = callee(self.image, Value::Constant(to));
        let name = self.image.callee_name(&target).unwrap_or_default();
        if known::is_return_thunk(name) {
            self.add_exit(from, when, None, state);
        } else if known::is_indirect_thunk(name) {
            self.add_exit(from, when, Some(Callee::Unknown), state)
                .doubtful = !state.had_frame;
        } else if known::never_returns(name) {
            self.calls.insert(from, target);
        } else if target != Callee::Local(to)
            || state.stack() == Value::Stack(0) && self.image.starts_function(to)
            || self.image.name(to).is_some() && self.image.bounds(to).is_none()
        {
            self.add_exit(from, when, Some(target), state);
        } else if self.image.bounds(to).is_some()
            || self.parts.list.iter().all(|it| it.code.end != to)
        {
            // Otherwise it is the label that compilers put at the end for code that cannot be
            // reached. A cold part may jump to the one of its function.
            self.enter(to, state)?;
        }
        Ok(())
    }

    fn indirect_jump(
        &mut self,
        from: InstructionIndex,
        operand: Operand,
        state: &State,
    ) -> Result<(), Skip> {
        let value = destination(state, operand);
        self.possible_exits.remove(&from);
        match value {
            Value::ReturnAddress => {
                self.add_exit(from, When::Always, None, state);
                return Ok(());
            }
            Value::Constant(to) if self.parts.holding(to).is_some() => {
                self.switches.insert(from);
                return self.enter(to, state);
            }
            Value::Entry(table) if self.follow_table(from, table, state)? => return Ok(()),
            _ => {}
        }
        // A tail call needs the frame gone, and a jump that keeps it stays in the function.
        let target = callee(self.image, value);
        let keeps_frame = matches!(state.stack(), Value::Stack(..0) | Value::Frame);
        let local = self.switches.contains(&from) || self.parts.instructions[from].local_jump;
        if target == Callee::Unknown && (keeps_frame || local && state.stack().is_in_stack()) {
            self.has_unknown_jump = true;
            self.open_jump = Some(state.clone());
        } else {
            let doubtful = target == Callee::Unknown && !state.had_frame;
            self.add_exit(from, When::Always, Some(target), state)
                .doubtful = doubtful;
        }
        Ok(())
    }

    fn add_exit(
        &mut self,
        from: InstructionIndex,
        when: When,
        tail_callee: Option<Callee>,
        state: &State,
    ) -> &mut PossibleExit {
        let result = state.get(self.image.convention.result);
        let possible_exit = PossibleExit {
            stack: state.stack(),
            when,
            tail_callee,
            doubtful: false,
            returns_constant: matches!(result, Value::Constant(_) | Value::Choice),
        };
        self.possible_exits
            .entry(from)
            .insert_entry(possible_exit)
            .into_mut()
    }

    fn call(
        &mut self,
        position: InstructionIndex,
        operand: Operand,
        mut state: State,
    ) -> Result<(), Skip> {
        let address = self.parts.instructions[position].address;
        let mut target = callee(self.image, destination(&state, operand));
        if let Callee::Local(to) = target
            && self
                .parts
                .holding(to)
                .is_some_and(|part| part.code.start != to)
            && self.image.name(to).is_none()
        {
            return Err(SkipKind::StackSwitch
                .because(format!("it calls into its own body at {address:#x}")));
        }
        let name = self.image.callee_name(&target).unwrap_or_default();
        if name == "__morestack" {
            return Err(SkipKind::StackSwitch.because("it runs on split stacks"));
        }
        // Go's stack growth restarts the function, above the entry probe.
        let returns = !known::never_returns(name) && !go::grows_stack(name);
        if known::is_indirect_thunk(name) {
            target = Callee::Unknown;
        }
        self.calls.insert(position, target);
        state.forget(self.image.convention.volatile);
        if self.first_call.is_none() && state.stack() != Value::Stack(0) {
            self.first_call = Some(state.clone());
        }
        if let Some(pad) = self.parts.of(position).frames.landing_pad(address) {
            self.enter_hidden(pad, state.clone())?;
        }
        if returns {
            self.after_calls.insert(position, state);
        }
        Ok(())
    }

    /// Enters code that the unwinder or an unknown jump leads to.
    pub fn enter_hidden(&mut self, address: u64, mut state: State) -> Result<(), Skip> {
        if let Some(base) = self
            .parts
            .find(address)
            .and_then(|at| self.parts.frame_base(at))
        {
            state.assume(base);
        }
        self.enter(address, &state)
    }
}
