//! How far a call of an inlined function lasts, once it is known where calls begin.

use fixedbitset::FixedBitSet;

use crate::binary::{InlinedCopy, Position};
use crate::code::decode::{Flow, Instruction, Operand};
use crate::code::flow::{Graph, Node};

/// Whether the instruction does more than lead to the next. Compilers give fillers and jumps within
/// a function to whatever code lies nearest.
pub fn is_work(instruction: &Instruction) -> bool {
    !instruction.padding && !matches!(instruction.flow, Flow::Jump(Operand::Direct(_)))
}

/// One copy in the graph of the function that holds it.
pub struct Copy<'a> {
    pub graph: &'a Graph,
    /// `None` for a call of which only GCC's mark is left.
    pub described: Option<&'a InlinedCopy>,
    pub own: FixedBitSet,
    /// Whether the compiler says where it begins.
    pub is_marked: bool,
    /// Where calls certainly begin: at a mark, or at a repeat of the copy's first instruction.
    pub begins: Vec<Node>,
    /// Where its first instructions are. A call that is under way can lead to one too.
    pub entries: Vec<Node>,
}

impl<'a> Copy<'a> {
    pub fn new(graph: &'a Graph, described: Option<&'a InlinedCopy>) -> Self {
        let (all, mut own) = (&graph.instructions, graph.no_nodes());
        let at = |address| all.partition_point(|it| it.address < address);
        for code in described.iter().flat_map(|it| &it.code) {
            own.extend(
                (at(code.start)..at(code.end))
                    .filter(|node| is_work(&all[*node]) || graph.exits.contains(node)),
            );
        }
        // A jump back to the head of the copy's own loop is its own.
        for code in described.iter().flat_map(|it| &it.code) {
            let nodes = at(code.start)..at(code.end);
            let closes_loop = |node: &Node| {
                let is_own_edge = |edges: &[Node]| edges.iter().any(|it| own[*it]);
                is_own_edge(&graph.previous[*node]) && is_own_edge(&graph.next[*node])
            };
            own.extend(Vec::from_iter(nodes.filter(closes_loop)));
        }
        Self {
            graph,
            described,
            own,
            is_marked: false,
            begins: Vec::new(),
            entries: Vec::new(),
        }
    }

    pub fn firsts(&self) -> impl Iterator<Item = Node> {
        self.begins.iter().chain(&self.entries).copied()
    }

    pub fn is_shared(&self) -> bool {
        self.described.is_some_and(|it| it.is_shared)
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
        if self.is_marked {
            own.difference_with(&self.before(all_firsts));
        }
        let later = own.ones().filter(|node| !all_firsts[*node]);
        let mut inside = graph.reach_back(later, |node| after[node] && !all_firsts[node]);
        inside.extend(self.firsts());
        inside
    }

    /// The nodes that can run before any of `stops` has.
    pub fn before(&self, stops: &FixedBitSet) -> FixedBitSet {
        let roots = self.graph.roots().into_iter().filter(|it| !stops[*it]);
        self.graph.reach(roots, |node| !stops[node])
    }

    /// The nodes by which a call that is under way comes straight to `entry`, from an earlier line
    /// of the function. It may have begun in another of `copies`, since copies can share their ends.
    pub fn ways_on_to(&self, entry: Node, copies: &[Copy], own: &FixedBitSet) -> FixedBitSet {
        let graph = self.graph;
        let is_gap = |node| !own[node] && !self.is_foreign_control(node);
        let gaps = graph.reach_back([entry], is_gap);
        let is_earlier = |node: &Node| {
            let (here, there) = (self.position(entry), self.position(*node));
            let in_other = |it: &Copy| {
                let [line, _] = it.position(*node);
                let is_shared = it.is_shared() || self.is_shared();
                it.own[*node]
                    && ((1..here[0]).contains(&line)
                        || is_shared && (line <= here[0] || here[0] == 0))
            };
            self.own[*node] && there <= here || copies.iter().any(in_other)
        };
        let sources = gaps.ones().flat_map(|node| &graph.previous[node]).copied();
        graph.reach(sources.filter(is_earlier), |node| {
            gaps[node] && node != entry
        })
    }

    /// Tells apart the edges that lead from `inside` to `first`.
    pub fn edges_into(
        &self,
        first: Node,
        ways_on: &FixedBitSet,
        inside: &FixedBitSet,
        all_firsts: &FixedBitSet,
    ) -> Edges {
        let (graph, mut edges) = (self.graph, Edges::default());
        let is_own_path = |it| inside[it] && !all_firsts[it] && !self.is_foreign_control(it);
        let unbroken = graph.reach([first], is_own_path);
        edges.comes_from_outside = graph.is_root(first);
        for &source in &graph.previous[first] {
            *match source {
                _ if !inside[source] => &mut edges.comes_from_outside,
                _ if unbroken[source] => &mut edges.loops,
                _ if ways_on[source] => &mut edges.goes_on,
                _ => &mut edges.ends_call,
            } = true;
        }
        edges
    }
}

/// The kinds of edge that lead to a first instruction of a copy.
#[derive(Default)]
pub struct Edges {
    /// The copy begins with a loop, or else its caller's loop has no instruction of its own.
    pub loops: bool,
    /// A call is under way, and this is its middle.
    pub goes_on: bool,
    pub comes_from_outside: bool,
    pub ends_call: bool,
}
