//! A function's control-flow graph, with one node for each instruction.

use std::collections::BTreeSet;
use std::ops::Range;

use super::walk::Walk;
use crate::code::decode::{Flow, Instruction};
use crate::code::image::{Image, too_large};
use crate::code::{Skip, critical};

/// An instruction's position in a [`Graph`].
pub type Node = usize;

/// It holds only the instructions that both the linear sweep and the walk have found.
pub struct Graph {
    /// Sorted by address.
    pub instructions: Vec<Instruction>,
    pub next: Vec<Vec<Node>>,
    pub previous: Vec<Vec<Node>>,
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
        steps.extend(runs_on.map(|&at| (at, at + 1)));
        let mut graph = Graph {
            instructions: order.iter().map(|&at| all[at]).collect(),
            next: vec![Vec::new(); order.len()],
            previous: vec![Vec::new(); order.len()],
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
        let nodes = 0..self.instructions.len();
        nodes
            .filter(|&node| node == self.entry || self.previous[node].is_empty())
            .collect()
    }

    /// The nodes that can run from `starts` on. A node that `stops` is the last of its path.
    pub fn forward(&self, starts: &[Node], stops: impl Fn(Node) -> bool) -> BTreeSet<Node> {
        reachable(&self.next, starts, stops)
    }

    /// The nodes that can lead to `starts`. A node that `stops` is the first of its path.
    pub fn backward(&self, starts: &[Node], stops: impl Fn(Node) -> bool) -> BTreeSet<Node> {
        reachable(&self.previous, starts, stops)
    }

    /// The nodes that can run after one of `starts` without going round a loop.
    pub fn downstream(&self, starts: &[Node]) -> BTreeSet<Node> {
        // In a depth-first search only a loop's back edge leads to a node that finishes later.
        let (mut finished, mut count) = (vec![None; self.next.len()], 0);
        let mut pending: Vec<_> = self.roots().into_iter().map(|root| (root, false)).collect();
        while let Some((node, is_done)) = pending.pop() {
            if is_done {
                count += 1;
                finished[node] = Some(count);
            } else if finished[node].is_none() {
                finished[node] = Some(0);
                pending.push((node, true));
                pending.extend(self.next[node].iter().map(|&next| (next, false)));
            }
        }
        let mut edges = self.next.clone();
        for (node, next) in edges.iter_mut().enumerate() {
            next.retain(|&next| finished[next] < finished[node]);
        }
        let firsts: Vec<Node> = starts
            .iter()
            .flat_map(|&node| edges[node].clone())
            .collect();
        reachable(&edges, &firsts, |_| false)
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

fn reachable(edges: &[Vec<Node>], starts: &[Node], stops: impl Fn(Node) -> bool) -> BTreeSet<Node> {
    let (mut seen, mut pending) = (BTreeSet::new(), starts.to_vec());
    while let Some(node) = pending.pop() {
        if seen.insert(node) && !stops(node) {
            pending.extend(&edges[node]);
        }
    }
    seen
}
