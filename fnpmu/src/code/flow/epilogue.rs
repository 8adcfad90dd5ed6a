//! Finds emulated instructions at which a return is already certain.
//!
//! On x86-64 the kernel single-steps a probed `ret`, but emulates jumps and `nop`
//! (`branch_setup_xol_ops` in arch/x86/kernel/uprobes.c), which costs a fifth as much. So each
//! path is followed backwards from a `ret`, through the instructions that only compute or restore
//! registers, to the last emulated one. If every path has one, their probes together fire exactly
//! once for each return.

use std::collections::{BTreeMap, BTreeSet};

use super::walk::Walk;
use super::{Graph, Node, Point};
use crate::code::decode::{Convention, Effect, Flow, Instruction, Operand, Register, Sum};
use crate::code::{EntrySp, Execution};

/// The most instructions that may follow an exit probe. Their time is not counted in the call.
const MAX_REMAINING: u8 = 20;

/// The most conditional exit probes on one path through a function. Each traps whichever way it
/// branches, and with more of them a call could cost more than the single step that they save.
const MAX_CONDITIONAL_ON_PATH: usize = 3;

/// The most conditional exit probes in a function, since each needs a search of its graph.
const MAX_CONDITIONAL: usize = 32;

/// An emulated instruction after which nothing but an epilogue runs.
#[derive(Clone, Copy, Debug)]
pub struct EarlyExit {
    pub point: Point,
    /// For a conditional jump, the condition code under which it leads to the return.
    pub condition: Option<u8>,
    /// How many instructions follow it, the `ret` included.
    pub remaining: u8,
    pub entry_sp: EntrySp,
    /// It lies in code that belongs to another function.
    pub borrowed: bool,
}

/// The ways into one `ret`. Each call that returns there passes exactly one of `exits`.
#[derive(Clone, Debug, Default)]
pub struct Epilogue {
    pub exits: Vec<EarlyExit>,
    /// The addresses of the exits, and of all that runs after them.
    pub addresses: Vec<u64>,
}

/// Finds the epilogue of each single-stepped return that has one, by the return's address.
pub fn find(walk: &Walk) -> BTreeMap<u64, Epilogue> {
    let is_stepped_return =
        |it: &Instruction| it.flow == Flow::Return && it.probe == Some(Execution::Stepped);
    let mut exits = walk.possible_exits.keys();
    let is_complete = !walk.has_unknown_jump && !walk.has_partial_table;
    let is_wanted = exits.any(|&at| is_stepped_return(&walk.parts.instructions[at]));
    let Some(Ok(graph)) = (is_complete && is_wanted).then(|| Graph::of_walk(walk)) else {
        return BTreeMap::new();
    };
    let search = Search {
        walk,
        side_entries: side_entries(walk),
        entry_probe: entry_probe(&graph),
        graph: &graph,
    };
    let mut conditionals = Conditionals::default();
    let returns = graph
        .exits
        .iter()
        .filter(|&&node| is_stepped_return(&graph.instructions[node]));
    returns
        .filter_map(|&node| Some((graph.instructions[node].address, search.epilogue(node)?)))
        .filter(|(_, epilogue)| conditionals.try_add(&graph, epilogue))
        .collect()
}

/// The addresses that may be reached other than by an edge of the graph: landing pads, labels whose
/// address is taken, and wherever code leads that the walk has not reached.
fn side_entries(walk: &Walk) -> BTreeSet<u64> {
    let mut addresses = walk.constants.clone();
    for part in &walk.parts.list {
        addresses.extend(part.frames.landing_pads.iter().map(|(_, pad)| pad));
    }
    let mut runs_on = false;
    for (at, instruction) in walk.parts.instructions.iter().enumerate() {
        if runs_on {
            addresses.insert(instruction.address);
        }
        let is_unseen = walk.is_unreached_code(at) || runs_on && !walk.reached[at];
        addresses.extend(instruction.jump_target().filter(|_| is_unseen));
        runs_on =
            is_unseen && !matches!(instruction.flow, Flow::Jump(_) | Flow::Return | Flow::Stop);
    }
    addresses
}

/// The instruction that the entry probe would be moved to. Two probes on one instruction run in
/// no fixed order, so it cannot be an exit too.
fn entry_probe(graph: &Graph) -> Option<Node> {
    let is_passed = |it: &Instruction| it.registers_only && it.probe != Some(Execution::Emulated);
    (graph.entry..graph.instructions.len()).find(|&node| !is_passed(&graph.instructions[node]))
}

struct Search<'a> {
    walk: &'a Walk<'a>,
    graph: &'a Graph,
    side_entries: BTreeSet<u64>,
    entry_probe: Option<Node>,
}

/// An instruction of an epilogue, with what holds just before it runs.
#[derive(Clone, Copy)]
struct Step {
    node: Node,
    remaining: u8,
    /// The stack pointer of the function's entry is this register plus `offset`.
    base: Register,
    offset: i64,
}

impl Search<'_> {
    fn epilogue(&self, ret: Node) -> Option<Epilogue> {
        let (graph, convention) = (self.graph, self.walk.image.convention);
        let mut epilogue = Epilogue::default();
        let mut pending = vec![Step {
            node: ret,
            remaining: 1,
            base: convention.stack,
            offset: 0,
        }];
        while let Some(step) = pending.pop() {
            let address = graph.instructions[step.node].address;
            let predecessors = &graph.previous[step.node];
            if step.node == graph.entry
                || predecessors.is_empty()
                || self.side_entries.contains(&address)
                || step.remaining > MAX_REMAINING
            {
                return None;
            }
            epilogue.addresses.push(address);
            for &node in predecessors {
                let instruction = &graph.instructions[node];
                if self.can_be_exit(node) {
                    epilogue.exits.push(self.exit(instruction, address, step)?);
                    epilogue.addresses.push(instruction.address);
                } else if instruction.flow == Flow::Next && instruction.end() == address {
                    pending.push(step.before(node, instruction, convention)?);
                } else {
                    return None;
                }
            }
        }
        Some(epilogue)
    }

    fn can_be_exit(&self, node: Node) -> bool {
        let instruction = &self.graph.instructions[node];
        // The kernel refuses a probe on a marker if another tracer has one there with a semaphore.
        let is_marker = || {
            let mut markers = self.walk.image.object.markers().iter();
            markers.any(|marker| marker.address.0 == instruction.address)
        };
        let is_suitable = match instruction.flow {
            Flow::Jump(Operand::Direct(_)) | Flow::Branch { .. } => true,
            Flow::Next => instruction.padding && !is_marker(),
            _ => false,
        };
        is_suitable
            && instruction.probe == Some(Execution::Emulated)
            && Some(node) != self.entry_probe
            && !self.graph.exits.contains(&node)
    }

    /// Describes `instruction` as the exit that leads to `step`, which is at the address `next`.
    fn exit(&self, instruction: &Instruction, next: u64, step: Step) -> Option<EarlyExit> {
        let convention = self.walk.image.convention;
        let (jumps, falls_through) = (
            instruction.jump_target() == Some(next),
            instruction.end() == next,
        );
        let condition = match instruction.flow {
            _ if !jumps && !falls_through => return None,
            // The lowest bit of a condition code negates it.
            Flow::Branch { condition, .. } if jumps != falls_through => {
                Some(condition? ^ u8::from(falls_through))
            }
            _ => None,
        };
        let offset = u32::try_from(step.offset).ok()?;
        Some(EarlyExit {
            point: instruction.into(),
            condition,
            remaining: step.remaining,
            entry_sp: match step.base {
                base if base == convention.stack => EntrySp::AboveSp(offset),
                base if base == convention.frame => EntrySp::AboveFramePointer(offset),
                _ => return None,
            },
            borrowed: self.walk.parts.holding(instruction.address)?.borrowed,
        })
    }
}

impl Step {
    /// Steps back over `instruction`, if it only computes or loads registers from the stack.
    fn before(
        mut self,
        node: Node,
        instruction: &Instruction,
        convention: &Convention,
    ) -> Option<Step> {
        let effects: Vec<Effect> = instruction.effects().collect();
        let is_described = !effects.is_empty() && instruction.clobbers == 0;
        if !(instruction.registers_only || is_described)
            || instruction.clobbers & 1 << self.base != 0
        {
            return None;
        }
        for effect in effects.into_iter().rev() {
            match effect {
                Effect::Assign(
                    to,
                    Sum {
                        base,
                        index,
                        offset,
                        ..
                    },
                ) if to == self.base => {
                    self.base = base.filter(|_| index.is_none())?;
                    self.offset = self.offset.checked_add(offset)?;
                }
                Effect::Load(to, from) if to != self.base && from.at.index.is_none() => {
                    from.at
                        .base
                        .filter(|&base| base == convention.stack || base == self.base)?;
                }
                _ if instruction.registers_only && instruction.writes() & 1 << self.base == 0 => {}
                _ => return None,
            }
        }
        self.node = node;
        self.remaining += 1;
        Some(self)
    }
}

/// The conditional exits that have been accepted, each with the nodes that can run after it.
#[derive(Default)]
struct Conditionals(BTreeMap<Node, BTreeSet<Node>>);

impl Conditionals {
    /// Accepts the conditional exits of `epilogue`, unless one is in a loop or they are too many.
    fn try_add(&mut self, graph: &Graph, epilogue: &Epilogue) -> bool {
        let exits = epilogue
            .exits
            .iter()
            .filter(|exit| exit.condition.is_some());
        let mut new: BTreeSet<Node> = exits
            .filter_map(|exit| graph.node_at(exit.point.address))
            .collect();
        new.retain(|node| !self.0.contains_key(node));
        if self.0.len() + new.len() > MAX_CONDITIONAL {
            return false;
        }
        let later = |&node: &Node| (node, graph.forward(&graph.next[node], |_| false));
        self.0.extend(new.iter().map(later));
        let is_in_loop = new.iter().any(|node| self.0[node].contains(node));
        let is_cheap = !is_in_loop && self.most_on_one_path() <= MAX_CONDITIONAL_ON_PATH;
        self.0.retain(|node, _| is_cheap || !new.contains(node));
        is_cheap
    }

    fn most_on_one_path(&self) -> usize {
        // None is in a loop, so an exit reaches more nodes than any exit that follows it.
        let mut last_first: Vec<_> = self.0.iter().collect();
        last_first.sort_by_key(|(_, later)| later.len());
        let mut depths: Vec<(Node, usize)> = Vec::new();
        for (&node, later) in last_first {
            let following = depths.iter().filter(|(other, _)| later.contains(other));
            depths.push((
                node,
                1 + following.map(|(_, depth)| *depth).max().unwrap_or(0),
            ));
        }
        depths
            .into_iter()
            .map(|(_, depth)| depth)
            .max()
            .unwrap_or(0)
    }
}
