//! Where the calls of an inlined function begin.
//!
//! GCC marks each. Other compilers describe only which instructions are a copy's, and give one
//! description to all that unrolling, peeling and jump threading have made of it. There a call
//! begins at the first of those instructions, and again wherever the caller repeats them.

use std::collections::BTreeSet;
use std::iter::successors;

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::Hosted;
use super::extent::Copy;
use crate::binary::Position;
use crate::code::decode::{Flow, Mnemonic};
use crate::code::flow::{Graph, Node};

/// The most instructions between a mark and the first one of its copy.
const MAX_LEAD: usize = 64;
/// The most places at which one copy is found to begin again.
const MAX_REPEATS: usize = 32;

/// The copies of one function in one graph, each with its first instructions.
pub struct Begins<'a> {
    pub copies: Vec<Copy<'a>>,
    /// How many calls have no instruction at which only they begin.
    pub lost: u64,
    pub is_inferred: bool,
}

/// What the repeats of one instruction have in common.
type Likeness = (Option<u64>, Mnemonic, bool);

impl<'a> Begins<'a> {
    pub fn of(graph: &'a Graph, hosted: &Hosted<'a>) -> Self {
        let copies = hosted.copies.iter().map(|it| Copy::new(graph, Some(it)));
        let mut found = Self {
            copies: copies.collect(),
            lost: 0,
            is_inferred: false,
        };
        let mut taken = graph.no_nodes();
        let marks = hosted.marks.iter().filter_map(|mark| graph.node_at(*mark));
        marks.for_each(|mark| found.add_mark(graph, mark, &mut taken));
        for copy in found.copies.iter_mut().filter(|it| it.begins.is_empty()) {
            let entry = copy.described.and_then(|it| graph.node_at(it.entry?));
            match entry {
                // The mark of a call that shares its start has been counted as lost.
                Some(entry) if taken.put(entry) => found.lost += u64::from(hosted.marks.is_empty()),
                Some(entry) => copy.begins.push(entry),
                None if copy.own.is_clear() => found.lost += u64::from(!copy.is_shared()),
                None => found.is_inferred |= copy.infer_begins(),
            }
        }
        found.copies.retain(|copy| copy.firsts().next().is_some());
        for copy in found.copies.iter_mut() {
            copy.is_marked =
                copy.begins.iter().any(|begin| taken[*begin]) && copy.entries.is_empty();
            found.is_inferred |= copy.is_marked && copy.add_unmarked_entries(&taken);
            copy.begins = copy
                .begins
                .iter()
                .map(|it| copy.after_hoisted(*it))
                .collect();
            copy.entries = copy
                .entries
                .iter()
                .map(|it| copy.after_hoisted(*it))
                .collect();
        }
        found
    }

    /// Whether the calls without marks do not all begin on one line. The compiler has then decided
    /// their first branches in the caller, and some calls may have no instruction at all.
    pub fn are_threaded(&self) -> bool {
        let unmarked = self
            .copies
            .iter()
            .filter(|it| !it.is_marked && !it.is_shared());
        let openings = unmarked.flat_map(|copy| {
            let firsts = copy.first_nodes();
            copy.entries.iter().filter_map(move |entry| {
                let positions = copy.positions(&copy.piece(*entry, &firsts));
                positions.first().map(|[line, _]| *line)
            })
        });
        !{ openings }.all_equal()
    }

    fn add_mark(&mut self, graph: &'a Graph, mark: Node, taken: &mut FixedBitSet) {
        if taken.put(mark) {
            self.lost += 1;
            return;
        }
        let address = graph.instructions[mark].address;
        let begins_here = |it: &Copy| it.described.is_some_and(|it| it.entry == Some(address));
        let lead = successors(Some(mark), |node| graph.sole_successor(*node)).take(MAX_LEAD);
        let holder = { lead }.find_map(|node| self.copies.iter().position(|it| it.own[node]));
        // A mark at the end of a block has the address of the next. If other paths lead there too,
        // a probe would count all of them.
        if holder.is_none() && graph.previous[mark].len() > 1 {
            self.lost += 1;
            return;
        }
        let owner = self.copies.iter().position(begins_here).or(holder);
        let owner = owner.unwrap_or_else(|| {
            self.copies.push(Copy::new(graph, None));
            self.copies.len() - 1
        });
        self.copies[owner].begins.push(mark);
    }
}

impl Copy<'_> {
    /// Finds the first instructions of a copy without marks. Returns whether that took a guess.
    fn infer_begins(&mut self) -> bool {
        self.entries = self.first_reached(&self.before(&self.own));
        let mut is_guess = false;
        for _ in 0..MAX_REPEATS {
            let Some(again) = self.next_repeat() else {
                break;
            };
            self.begins.push(again);
            self.drop_hoisted_entries(again);
            is_guess = true;
        }
        for first in Vec::from_iter(self.firsts()) {
            is_guess |= self.split_unrolled(first);
        }
        is_guess
    }

    /// Where a call really begins if the compiler has moved its first instruction, which uses no
    /// memory, above a call that its caller makes.
    fn after_hoisted(&self, first: Node) -> Node {
        let (graph, mut begin) = (self.graph, first);
        let next = |node: &Node| graph.node_at(graph.instructions[*node].end());
        for node in successors(Some(first), next).take(MAX_LEAD) {
            let instruction = &graph.instructions[node];
            let is_joined = node != first && graph.previous[node].len() > 1;
            if self.own[node] && !instruction.registers_only && (!is_joined || node == begin) {
                return begin;
            } else if is_joined {
                break;
            } else if self.is_foreign_call(node) {
                begin = next(&node).unwrap_or(first);
            } else if instruction.flow != Flow::Next {
                break;
            }
        }
        first
    }

    /// Its instructions that come right after one of `before`.
    fn first_reached(&self, before: &FixedBitSet) -> Vec<Node> {
        let follows = |node: Node| self.graph.previous[node].iter().any(|it| before[*it]);
        let is_first = |node: &Node| self.graph.is_root(*node) || follows(*node);
        self.own.ones().filter(is_first).collect()
    }

    /// Adds the ways into a marked copy that pass none of the `marks`. Jump threading can lose a
    /// mark. Code that was only hoisted above one neither branches nor calls, and an end that the
    /// copy shares with its caller is on a later line. Returns whether there is such a way.
    fn add_unmarked_entries(&mut self, marks: &FixedBitSet) -> bool {
        let mut stops = marks.clone();
        stops.union_with(&self.own);
        let is_control = |node: &Node| self.graph.instructions[*node].flow != Flow::Next;
        let mut entries = self.first_reached(&self.before(&stops));
        entries.retain(|it| !marks[*it] && self.piece(*it, marks).iter().any(is_control));
        let marked = self.begins.iter().flat_map(|it| self.piece(*it, marks));
        let opening = marked
            .filter(is_control)
            .map(|it| self.position(it)[0])
            .min();
        entries.retain(|it| Some(self.position(*it)[0]) <= opening);
        let is_any = !entries.is_empty();
        entries.retain(|it| {
            self.graph
                .reach([*it], |node| !self.is_foreign_control(node))
                .is_disjoint(marks)
        });
        self.is_marked = entries.is_empty();
        self.entries = entries;
        is_any
    }

    fn first_nodes(&self) -> FixedBitSet {
        let mut firsts = self.graph.no_nodes();
        firsts.extend(self.firsts());
        firsts
    }

    fn likeness(&self, node: Node) -> Likeness {
        let instruction = &self.graph.instructions[node];
        (
            self.described.map(|it| it.origin(instruction.address)),
            instruction.mnemonic,
            instruction.writes_memory,
        )
    }

    /// The own instructions that run from `node` on, until the caller takes control.
    fn piece(&self, node: Node, firsts: &FixedBitSet) -> Vec<Node> {
        let goes_on = |it| !firsts[it] && !self.is_foreign_control(it);
        let reached = self.graph.reach([node], goes_on);
        reached.intersection(&self.own).collect()
    }

    fn positions(&self, nodes: &[Node]) -> BTreeSet<Position> {
        let all = nodes.iter().map(|node| self.position(*node));
        all.filter(|[line, _]| *line != 0).collect()
    }

    /// Finds a piece of the copy that the caller's control leads to, and that is no part of the call
    /// before it: it is in a loop of the caller, or it repeats what a call begins with.
    fn next_repeat(&self) -> Option<Node> {
        let (graph, firsts) = (self.graph, self.first_nodes());
        let is_foreign = |node| !self.own[node];
        let unbroken = graph.reach(self.firsts(), |it| !self.is_foreign_control(it));
        if self.own.is_subset(&unbroken)
            && unbroken
                .ones()
                .all(|it| self.follows_only(it, &unbroken, &firsts))
        {
            return None;
        }
        let later = graph.reach(self.firsts(), |_| true);
        let controls = later.ones().filter(|it| self.is_foreign_control(*it));
        let led_to = graph.reach(controls, is_foreign);
        let is_led_to = |node: &Node| graph.previous[*node].iter().any(|it| led_to[*it]);
        let heads = self.own.ones().filter(|it| !firsts[*it]).filter(is_led_to);
        let mut heads = heads.sorted_by_key(|node| graph.rank(*node));
        heads.find(|&head| {
            let onward = graph.reach([head], |node| !firsts[node]);
            let controls = onward.ones().filter(|it| self.is_foreign_control(*it));
            let comes_round = graph.reach(controls, is_foreign);
            let positions = self.positions(&self.piece(head, &firsts));
            let repeats = |first| {
                let known = self.positions(&self.piece(first, &firsts));
                known.len() > 1 && 2 * known.intersection(&positions).count() > known.len()
                    || self.likeness(first) == self.likeness(head) && known == positions
            };
            graph.previous[head].iter().any(|it| comes_round[*it]) || self.firsts().any(repeats)
        })
    }

    /// Whether an own instruction is reached only from within `part`, unless it begins a call.
    fn follows_only(&self, node: Node, part: &FixedBitSet, firsts: &FixedBitSet) -> bool {
        firsts[node] || self.graph.previous[node].iter().all(|it| part[*it])
    }

    /// Drops the entries that only hold what the compiler has hoisted out of the call at `again`.
    fn drop_hoisted_entries(&mut self, again: Node) {
        let firsts = self.first_nodes();
        let call = self.piece(again, &firsts);
        let is_hoisted = |entry: &Node| {
            let onward = self
                .graph
                .reach([*entry], |node| !firsts[node] || node == again);
            let piece = self.piece(*entry, &firsts);
            let is_plain = |it: &Node| self.graph.instructions[*it].flow == Flow::Next;
            onward[again] && 2 * piece.len() < call.len() && piece.iter().all(is_plain)
        };
        self.entries = self
            .entries
            .iter()
            .copied()
            .filter(|it| !is_hoisted(it))
            .collect();
    }

    /// Adds a begin for each further turn, if the code from `first` on is a call that the caller's
    /// unrolled loop repeats. Returns whether it may be.
    fn split_unrolled(&mut self, first: Node) -> bool {
        let graph = self.graph;
        let flow = |node: &Node| graph.instructions[*node].flow;
        let mut piece = self.piece(first, &self.first_nodes());
        piece.retain(|it| !graph.instructions[*it].registers_only && self.position(*it)[0] != 0);
        piece.sort_by_key(|node| graph.rank(*node));
        let alike = piece
            .iter()
            .map(|it| (self.likeness(*it), *it))
            .into_group_map();
        let repeats_of = |node: &Node| &alike[&self.likeness(*node)][..];
        let later =
            |node: Node| graph.reach(graph.next[node].clone(), |it| !self.is_foreign_control(it));
        // A loop of the function's own has its first test copied to before it.
        let is_unrolled = |nodes: &[Node]| {
            nodes.len() > 1 && later(nodes[0])[nodes[1]] && nodes.iter().all(|it| !later(*it)[*it])
        };
        let opening = piece
            .iter()
            .find(|it| !matches!(flow(it), Flow::Next | Flow::Jump(_)));
        if let Some(call) = opening.filter(|it| matches!(flow(it), Flow::Call(_))) {
            // One expression makes one call, so a second comes from a second turn.
            let repeats = Some(repeats_of(call)).filter(|it| is_unrolled(it));
            self.begins.extend(repeats.iter().flat_map(|it| &it[1..]));
            return repeats.is_some();
        }
        // Without a call, a turn shows in that all statements come again, one after the other.
        piece.retain(|it| !matches!(flow(it), Flow::Jump(_)));
        let counts = piece
            .iter()
            .map(|it| (self.position(*it), repeats_of(it).len()));
        let counts = counts.into_grouping_map().max();
        let turns = counts.values().copied().min().unwrap_or(0);
        let repeats = piece
            .iter()
            .map(repeats_of)
            .find(|it| it.len() == turns.max(2));
        let Some(repeats) = repeats.filter(|it| is_unrolled(it)) else {
            return false;
        };
        let changes = piece.iter().map(|it| self.position(*it)).dedup().count();
        if turns > 1 && changes > counts.len() {
            self.begins.extend(&repeats[1..]);
            return true;
        }
        let comes_round =
            graph.reach(graph.next[first].clone(), |it| !self.is_foreign_call(it))[first];
        let repeated = counts.values().filter(|count| **count > 1).count();
        2 * repeated > counts.len() && (comes_round || turns > 2)
    }
}
