//! A function's control-flow graph, with one node for each instruction.

use std::collections::BTreeSet;
use std::ops::Range;

use fixedbitset::FixedBitSet;

use super::walk::Walk;
use crate::code::decode::{Flow, Instruction};
use crate::code::image::{Image, too_large};
use crate::code::{EntrySp, Skip, critical};

/// An instruction's position in a [`Graph`].
pub type Node = usize;

/// It holds only the instructions that both the linear sweep and the walk have found.
pub struct Graph {
    /// Sorted by address.
    pub instructions: Vec<Instruction>,
    pub next: Vec<Vec<Node>>,
    pub previous: Vec<Vec<Node>>,
    /// How to find, at each node, the stack pointer that the function was entered with.
    pub entry_sps: Vec<Option<EntrySp>>,
    /// See [`Graph::rank`].
    ranks: Vec<usize>,
    roots: Vec<Node>,
    pub entry: Node,
    /// Returns and tail calls.
    pub exits: BTreeSet<Node>,
    /// Some jump has targets that are not known, so edges may be missing.
    pub is_partial: bool,
}

impl Graph {
    pub fn of(image: &Image, code: Range<u64>, work_left: &mut usize) -> Result<Graph, Skip> {
        Graph::of_walk(&Walk::run(image, code, work_left)?)
    }

    pub(super) fn of_walk(walk: &Walk) -> Result<Graph, Skip> {
        let all = &walk.parts.instructions;
        let mut order: Vec<_> = (0..all.len()).filter(|&at| walk.reached[at]).collect();
        order.sort_by_key(|&at| all[at].address);
        let mut nodes = vec![None; all.len()];
        for (node, &at) in order.iter().enumerate() {
            nodes[at] = Some(node);
        }
        let runs_on = order.iter().filter(|&&at| {
            matches!(all[at].flow, Flow::Next | Flow::Branch { .. })
                && at + 1 < walk.parts.of(at).positions.end
        });
        let mut steps = walk.edges.clone();
        steps.retain(|(from, to)| !walk.is_beyond_table(*from, *to));
        steps.extend(runs_on.map(|&at| (at, at + 1)));
        let mut graph = Graph {
            instructions: order.iter().map(|&at| all[at]).collect(),
            next: vec![Vec::new(); order.len()],
            previous: vec![Vec::new(); order.len()],
            entry_sps: order.iter().map(|&at| walk.entry_sps[at]).collect(),
            ranks: Vec::new(),
            roots: Vec::new(),
            entry: nodes.first().copied().flatten().ok_or_else(too_large)?,
            exits: walk
                .possible_exits
                .keys()
                .filter_map(|&at| nodes[at])
                .collect(),
            is_partial: walk.has_unknown_jump,
        };
        for (from, to) in steps {
            if let (Some(from), Some(to)) = (nodes[from], nodes[to]) {
                graph.next[from].push(to);
                graph.previous[to].push(from);
            }
        }
        graph.roots = (0..order.len()).filter(|it| graph.is_root(*it)).collect();
        graph.ranks = graph.reverse_postorder();
        for node in critical::exclusive(walk.image, &graph) {
            graph.instructions[node].probe = None;
        }
        Ok(graph)
    }

    pub fn node_at(&self, address: u64) -> Option<Node> {
        self.instructions
            .binary_search_by_key(&address, |it| it.address)
            .ok()
    }

    pub fn start(&self) -> u64 {
        self.instructions[self.entry].address
    }

    /// The nodes at which the function can be entered: by a call, or by the unwinder or a jump that
    /// is not known.
    pub fn roots(&self) -> Vec<Node> {
        self.roots.clone()
    }

    pub fn is_root(&self, node: Node) -> bool {
        node == self.entry || self.previous[node].is_empty()
    }

    /// A number that falls along an edge only if that goes round a loop.
    pub fn rank(&self, node: Node) -> usize {
        self.ranks[node]
    }

    fn reverse_postorder(&self) -> Vec<usize> {
        let (mut ranks, mut seen) = (vec![0; self.next.len()], self.no_nodes());
        let mut pending: Vec<_> = self.roots.iter().map(|root| (*root, false)).collect();
        let mut rank = ranks.len();
        while let Some((node, is_done)) = pending.pop() {
            if is_done {
                rank -= 1;
                ranks[node] = rank;
            } else if !seen.put(node) {
                pending.push((node, true));
                pending.extend(self.next[node].iter().map(|&next| (next, false)));
            }
        }
        ranks
    }

    pub fn no_nodes(&self) -> FixedBitSet {
        FixedBitSet::with_capacity(self.instructions.len())
    }

    /// `starts`, and the nodes that can run after them on a path that is all `allowed`.
    pub fn reach(
        &self,
        starts: impl IntoIterator<Item = Node>,
        allowed: impl Fn(Node) -> bool,
    ) -> FixedBitSet {
        reachable(&self.next, starts, |_, to| allowed(to))
    }

    /// `starts`, and the nodes that can lead to them on a path that is all `allowed`.
    pub fn reach_back(
        &self,
        starts: impl IntoIterator<Item = Node>,
        allowed: impl Fn(Node) -> bool,
    ) -> FixedBitSet {
        reachable(&self.previous, starts, |_, to| allowed(to))
    }

    /// The nodes that can run from `starts` on. A node that `stops` is the last of its path.
    pub fn forward(&self, starts: &[Node], stops: impl Fn(Node) -> bool) -> BTreeSet<Node> {
        let reached = reachable(&self.next, starts.iter().copied(), |from, _| !stops(from));
        reached.ones().collect()
    }

    /// The nodes that can lead to `starts`. A node that `stops` is the first of its path.
    pub fn backward(&self, starts: &[Node], stops: impl Fn(Node) -> bool) -> BTreeSet<Node> {
        let reached = reachable(&self.previous, starts.iter().copied(), |from, _| {
            !stops(from)
        });
        reached.ones().collect()
    }

    /// The nodes that can run after one of `starts` without going round a loop.
    pub fn downstream(&self, starts: &[Node]) -> BTreeSet<Node> {
        let is_onward = |from: Node, to: Node| self.ranks[to] > self.ranks[from];
        let firsts = starts.iter().flat_map(|&start| {
            let next = self.next[start].iter().copied();
            next.filter(move |next| is_onward(start, *next))
        });
        reachable(&self.next, firsts, is_onward).ones().collect()
    }

    /// The instruction that runs after `node` whenever that does, and never otherwise.
    pub fn sole_successor(&self, node: Node) -> Option<Node> {
        let [next] = self.next[node][..] else {
            return None;
        };
        let is_only_way = self.previous[next].len() == 1 && next != self.entry && !self.is_partial;
        (self.instructions[node].flow == Flow::Next && is_only_way).then_some(next)
    }

    pub fn sole_predecessor(&self, node: Node) -> Option<Node> {
        let previous = *self.previous[node].first()?;
        (self.sole_successor(previous) == Some(node)).then_some(previous)
    }
}

/// `starts`, and what the edges that it `follows` lead to from them.
fn reachable(
    edges: &[Vec<Node>],
    starts: impl IntoIterator<Item = Node>,
    follows: impl Fn(Node, Node) -> bool,
) -> FixedBitSet {
    let mut seen = FixedBitSet::with_capacity(edges.len());
    let mut pending = Vec::from_iter(starts);
    while let Some(node) = pending.pop() {
        if !seen.put(node) {
            let next = edges[node].iter().copied();
            pending.extend(next.filter(|next| !seen[*next] && follows(node, *next)));
        }
    }
    seen
}
