//! Judges how well the probes of some copies measure the calls that the source has.
//!
//! Calls are approximate where a copy only computes a value, where the caller's loop is unrolled or
//! peeled, where the compiler has decided the copy's first branch in the caller, and where a copy
//! begins with a loop, which looks like a loop of its caller.

use fixedbitset::FixedBitSet;

use super::begins::Begins;
use super::extent::{Copy, is_work};
use crate::code::decode::{Flow, Operand};
use crate::code::flow::{Graph, Node};
use crate::code::image::Image;
use crate::code::region::uses_data;

/// What is measured of one function's copies in one graph.
pub struct Measured<'a> {
    pub image: &'a Image,
    pub graph: &'a Graph,
    pub found: &'a Begins<'a>,
    /// The instructions of the copies, and those between the probes.
    pub own: &'a FixedBitSet,
    pub inside: &'a FixedBitSet,
}

impl Measured<'_> {
    /// Whether the two differ by an instruction that uses memory or calls, or by over a tenth of the
    /// copies' instructions.
    pub fn is_mixed(&self) -> bool {
        let instruction = |node: Node| &self.graph.instructions[node];
        let is_heavy = |node| uses_data(self.image, instruction(node)) || self.is_call(node);
        let is_wrong =
            |it: &Node| is_work(instruction(*it)) && (self.own[*it] || !self.may_own(*it));
        let wrong = Vec::from_iter(self.own.symmetric_difference(self.inside).filter(is_wrong));
        let shared = self.shared_end();
        wrong.iter().copied().chain(shared.ones()).any(is_heavy)
            || 10 * wrong.len() > self.own.count_ones(..)
    }

    /// Whether the probes at `begins` may be hit more or less often than the function is called.
    pub fn may_miscount(&self, mut begins: impl Iterator<Item = Node>, is_polled: bool) -> bool {
        let graph = self.graph;
        let jumps_anywhere = |node: Node| match graph.instructions[node].flow {
            Flow::Jump(operand) => graph.is_partial && !matches!(operand, Operand::Direct(_)),
            _ => false,
        };
        let shared = self.shared_end();
        let comes_back = |begin: Node| {
            graph.previous[begin]
                .iter()
                .any(|it| shared[*it] && self.is_call(*it))
        };
        let mut copies = self.found.copies.iter().filter(|it| !it.is_shared());
        self.found.is_inferred
            || self.inside.ones().any(jumps_anywhere)
            || !is_polled
                && (self.found.are_threaded()
                    || begins.any(comes_back)
                    || copies.any(|it| self.only_computes(it)))
    }

    fn is_call(&self, node: Node) -> bool {
        matches!(self.graph.instructions[node].flow, Flow::Call(_))
    }

    fn may_own(&self, node: Node) -> bool {
        self.found.copies.iter().any(|copy| copy.may_own(node))
    }

    /// The instructions without a line that follow a copy. They can be its last ones, which the
    /// compiler has merged with its caller's.
    fn shared_end(&self) -> FixedBitSet {
        let is_shared = |node| !self.inside[node] && self.may_own(node);
        let mut shared = self.graph.reach(self.inside.ones(), is_shared);
        shared.difference_with(self.inside);
        shared
    }

    /// Whether the copy only computes a value, without a loop. The compiler can then merge its calls,
    /// hoist them or drop them, and leave no trace.
    fn only_computes(&self, copy: &Copy) -> bool {
        let graph = self.graph;
        copy.own.ones().all(|node| {
            let instruction = &graph.instructions[node];
            let loops = |next: &Node| copy.own[*next] && graph.rank(*next) <= graph.rank(node);
            let has_effect = instruction.writes_memory && uses_data(self.image, instruction)
                || matches!(instruction.flow, Flow::Call(_) | Flow::Syscall)
                || graph.exits.contains(&node) && instruction.flow != Flow::Return;
            !has_effect && !graph.next[node].iter().any(loops)
        })
    }
}
