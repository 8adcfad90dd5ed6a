//! How far a call of an inlined function lasts, once it is known where calls begin.

use fixedbitset::FixedBitSet;

use crate::binary::{InlinedCopy, Position};
use crate::code::decode::{Flow, Operand};
use crate::code::flow::{Graph, Node};

/// The most instructions of the caller between two ways into one copy.
const MAX_GAP: usize = 16;

/// One copy in the graph of the function that holds it.
pub struct Copy<'a> {
    pub graph: &'a Graph,
    /// `None` for a call of which only GCC's mark is left.
    pub described: Option<&'a InlinedCopy>,
    pub own: FixedBitSet,
    /// Where calls certainly begin: at a mark, or at a repeat of the copy's first instruction.
    pub begins: Vec<Node>,
    /// Where its first instructions are. One of these can lead to another within a call.
    pub entries: Vec<Node>,
}

impl<'a> Copy<'a> {
    pub fn new(graph: &'a Graph, described: Option<&'a InlinedCopy>) -> Self {
        let (all, mut own) = (&graph.instructions, graph.no_nodes());
        let at = |address| all.partition_point(|it| it.address < address);
        for code in described.iter().flat_map(|it| &it.code) {
            own.extend((at(code.start)..at(code.end)).filter(|node| !all[*node].padding));
        }
        Self {
            graph,
            described,
            own,
            begins: Vec::new(),
            entries: Vec::new(),
        }
    }

    pub fn firsts(&self) -> impl Iterator<Item = Node> {
        self.begins.iter().chain(&self.entries).copied()
    }

    pub fn position(&self, node: Node) -> Position {
        let address = self.graph.instructions[node].address;
        self.described.map_or([0; 2], |it| it.position(address))
    }

    /// Whether the instruction has no line, as when the compiler has merged it from several.
    pub fn may_own(&self, node: Node) -> bool {
        let address = self.graph.instructions[node].address;
        (self.described).is_some_and(|it| it.may_belong_anywhere(address))
    }

    pub fn is_foreign_call(&self, node: Node) -> bool {
        let is_call = matches!(self.graph.instructions[node].flow, Flow::Call(_));
        is_call && !self.own[node] && !self.may_own(node)
    }

    /// Whether the caller decides here where to go on, or calls something.
    pub fn is_foreign_control(&self, node: Node) -> bool {
        let flow = self.graph.instructions[node].flow;
        let is_straight = matches!(flow, Flow::Next | Flow::Jump(Operand::Direct(_)));
        !is_straight && !self.own[node] && !self.may_own(node)
    }

    /// The nodes that run in a call while some code of the copy is still to come. A call ends at the
    /// latest where one of `all_firsts` begins the next, or where the caller calls something.
    pub fn extent(&self, all_firsts: &FixedBitSet) -> FixedBitSet {
        let graph = self.graph;
        let after = graph.reach(self.firsts(), |node| {
            !all_firsts[node] && !self.is_foreign_call(node)
        });
        let mut own = self.own.clone();
        own.intersect_with(&after);
        // Instructions that were hoisted above the start can come round again in the caller's loop.
        if self.entries.is_empty() {
            let roots = graph.roots().into_iter().filter(|it| !all_firsts[*it]);
            own.difference_with(&graph.reach(roots, |node| !all_firsts[node]));
        }
        let later = own.ones().filter(|node| !all_firsts[*node]);
        let mut inside = graph.reach_back(later, |node| after[node] && !all_firsts[node]);
        inside.extend(self.firsts());
        for entry in &self.entries {
            inside.extend(self.gaps_before(*entry, &inside));
        }
        inside
    }

    /// The caller's instructions that lie straight between an earlier part of the copy and `entry`.
    fn gaps_before(&self, entry: Node, inside: &FixedBitSet) -> Vec<Node> {
        let (graph, mut gaps) = (self.graph, Vec::new());
        if self.entries.len() < 2 {
            return gaps;
        }
        let later = graph.reach([entry], |node| inside[node]);
        for last in &graph.previous[entry] {
            let before = |node: &Node| match graph.previous[*node][..] {
                [only] if !inside[*node] && !self.is_foreign_control(*node) => Some(only),
                _ => None,
            };
            let run = Vec::from_iter(std::iter::successors(Some(*last), before).take(MAX_GAP));
            if run
                .last()
                .is_some_and(|first| inside[*first] && !later[*first])
            {
                gaps.extend(run);
            }
        }
        gaps
    }

    /// Splits the edges from `inside` to `first` into those that stay within a call, and those that
    /// lead from one call to the next.
    pub fn edges_into(
        &self,
        first: Node,
        extents: [&FixedBitSet; 2],
        all_firsts: &FixedBitSet,
    ) -> Edges {
        let (graph, [own_extent, inside]) = (self.graph, extents);
        let mut edges = Edges::default();
        let sources = Vec::from_iter(graph.previous[first].iter().filter(|it| inside[**it]));
        if sources.is_empty() {
            return edges;
        }
        let is_later = |node| inside[node] && !all_firsts[node];
        let later = graph.reach([first], is_later);
        let unbroken = graph.reach([first], |it| is_later(it) && !self.is_foreign_control(it));
        for source in sources {
            if unbroken[*source] {
                edges.loops = true;
            } else if self.entries.contains(&first) && own_extent[*source] && !later[*source] {
                edges.enters_midway = true;
            } else {
                edges.ends_call = true;
            }
        }
        edges
    }
}

/// The kinds of edge that lead from a running call to the first instruction of a copy.
#[derive(Default)]
pub struct Edges {
    /// The copy begins with a loop, or else its caller's loop has no instruction of its own.
    pub loops: bool,
    /// It comes from another of the copy's entries.
    pub enters_midway: bool,
    pub ends_call: bool,
}
