//! Rust futures: which code is the body of one, and which of its polls is the first.
//!
//! A body starts by reading the byte that holds the future's state, which is 0 until it has run.

use std::iter::successors;

use super::extent::Copy;
use crate::binary::LinkAddress;
use crate::code::decode::{Access, Effect, Flow, Register};
use crate::code::flow::{Graph, Node};
use crate::code::program::{Function, Program};
use crate::code::{ObjectIndex, Planner, Site};

/// The most instructions before a body reads its state.
const MAX_PROLOGUE: usize = 64;

/// A probe that counts how often a coroutine runs for the first time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Start {
    pub site: Site,
    /// Where the state is. Without it, every hit is a start.
    pub state: Option<StateRead>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StateRead {
    pub base: Register,
    pub offset: i32,
}

/// The first instruction from `first` on that reads a single byte, before any call. Branches are
/// passed over, since a large frame is probed in a loop.
fn state_read(graph: &Graph, first: Node) -> Option<(Node, StateRead)> {
    let next = |node: &Node| match graph.instructions[*node].flow {
        Flow::Next | Flow::Branch { .. } => graph.node_at(graph.instructions[*node].end()),
        _ => graph.node_at(graph.instructions[*node].jump_target()?),
    };
    successors(Some(first), next)
        .take(MAX_PROLOGUE)
        .find_map(|node| {
            graph.instructions[node]
                .effects()
                .find_map(|effect| match effect {
                    Effect::Load(_, Access { at, size: 1, .. })
                    | Effect::Touch(Access { at, size: 1, .. })
                        if at.index.is_none() =>
                    {
                        let (base, offset) = (at.base?, at.offset.try_into().ok()?);
                        Some((node, StateRead { base, offset }))
                    }
                    _ => None,
                })
        })
}

impl Copy<'_> {
    /// The start for the entry at `first`, whose probe is at `probed`. The caller's first poll
    /// needs no state, so the compiler gives it an entry of its own.
    pub fn start(
        &self,
        program: &Program,
        object: ObjectIndex,
        first: Node,
        probed: Node,
    ) -> Option<Start> {
        let (graph, line) = (self.graph, self.described?.declared_line);
        // The state is read and acted on where the body opens.
        let is_dispatch = |(node, _): &(Node, StateRead)| {
            let mut later = successors(Some(*node), |it| {
                graph.node_at(graph.instructions[*it].end())
            })
            .take(MAX_PROLOGUE);
            let decision = later.find(|it| graph.instructions[*it].flow != Flow::Next);
            let decides = |it: Node| {
                self.position(it)[0] == line
                    && !matches!(graph.instructions[it].flow, Flow::Call(_))
            };
            self.own[*node] && self.position(*node)[0] == line && decision.is_some_and(decides)
        };
        let read = state_read(graph, first).filter(is_dispatch);
        let node = read.map_or(probed, |(node, _)| node);
        Some(Start {
            site: program.site(object, (&self.graph.instructions[node]).into())?,
            state: read.map(|(_, state)| state),
        })
    }
}

impl Planner {
    /// The start of the future whose body is the function at `address`.
    pub fn future_start(&mut self, object: ObjectIndex, address: LinkAddress) -> Option<Start> {
        self.program.reset_work_limit();
        let graph = self.program.graph_around(object, address.0).ok()?;
        let (node, state) = state_read(&graph, graph.entry)?;
        Some(Start {
            site: self
                .program
                .site(object, (&graph.instructions[node]).into())?,
            state: Some(state),
        })
    }

    /// Whether the function reads a state first, and panics if it is polled once too often.
    pub fn is_future_body(&mut self, object: ObjectIndex, address: LinkAddress) -> bool {
        let panics = |name: &Option<String>| {
            name.as_ref()
                .is_some_and(|it| it.contains("async_fn_resumed"))
        };
        self.callee_names(object, address).iter().any(panics)
            && self.future_start(object, address).is_some()
    }

    /// Whether the function only moves its arguments into a future, which it may put on the heap.
    pub fn only_makes_future(&mut self, object: ObjectIndex, address: LinkAddress) -> bool {
        const PLUMBING: [&str; 7] = [
            "memcpy",
            "alloc",
            "drop_in_place",
            "drop_glue",
            "Unwind_Resume",
            "panic",
            "probestack",
        ];
        let is_plumbing = |name: &String| PLUMBING.iter().any(|it| name.contains(it));
        let names = self.callee_names(object, address);
        names
            .iter()
            .all(|name| name.as_ref().is_some_and(is_plumbing))
    }

    /// The symbol of each function that the one at `address` calls, where that is known.
    fn callee_names(&mut self, object: ObjectIndex, address: LinkAddress) -> Vec<Option<String>> {
        self.program.reset_work_limit();
        let address = address.0;
        let Ok(body) = self.program.body(Function { object, address }) else {
            return vec![None];
        };
        let image = self.program.image(object);
        let callees = body.callees.iter().chain(body.tail_callees());
        callees
            .map(|it| image.callee_name(it).map(str::to_owned))
            .collect()
    }
}
