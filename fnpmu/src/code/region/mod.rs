//! Probe sites in the middle of functions.
//!
//! [`between`] and [`inlined`] choose, in one function's graph, the instructions at which a pass
//! begins and ends. [`settle`] finds safe sites for them, and [`exact`] checks those that are given.

mod between;
mod calls;
mod exact;
mod inlined;
mod settle;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::flow::{Graph, Node};
use super::image::too_large;
use super::program::Program;
use super::{ObjectIndex, Site, Skip};
use crate::model::SkipKind;

pub use inlined::Copies;

/// Marks times instructions, over all functions: each mark can cost a search of its function.
const MAX_WORK: usize = 20_000_000;

/// A place where a line table says that a statement begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    pub address: u64,
    /// Of two marks at one address, the lower is passed first.
    pub order: usize,
    pub column: u32,
    /// Tells apart the copies of the function that has the line.
    pub instance: Option<usize>,
    /// Another statement begins at the same address, after this one.
    pub is_overtaken: bool,
    /// The instruction there belongs to what follows the line, so the mark may be the end of a
    /// block that runs into another.
    pub is_bare: bool,
}

/// What is known of one end of a region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Anchor {
    /// Each is probed, just where it is.
    Sites(Vec<Site>),
    /// All statements of a line, of which one is to be hit each time that the line runs.
    Line(Vec<Mark>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    From,
    To,
}

/// Why the counts may not mean what the user thinks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    /// FROM can be reached again before TO.
    Restarts,
    /// The function can return between the two.
    Escapes,
    /// In some copy, TO does not follow FROM before the function returns.
    Unfinished,
    /// The line has no instruction where it begins, and other paths lead there too.
    Shared(Side),
    /// A probe is moved past instructions that only compute.
    Shifted(Side),
    /// Loads or stores of the region's lines lie outside it.
    Strays,
    /// A pass ends at a tail call, before its callee runs.
    TailCall,
    /// An inlined call can be entered in its middle.
    SideDoor,
    /// Some copies of the code have no probes.
    Missing {
        lost: usize,
        all: usize,
        why: String,
    },
}

/// Where the passes of a region begin and end.
#[derive(Default)]
pub struct Bounds {
    pub from: Vec<Site>,
    pub to: Vec<Site>,
    pub doubts: BTreeSet<Doubt>,
}

#[derive(Clone, Debug)]
pub enum Refusal {
    /// An end cannot be probed.
    Site(Side, Skip),
    /// Both ends are at one instruction.
    Empty,
    /// In the function of both ends, no path leads from FROM to TO.
    Unreachable,
}

/// A mark, and the instruction that its probe should be on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stop {
    node: Node,
    mark: Mark,
}

impl Stop {
    fn at(graph: &Graph, node: Node) -> Stop {
        let mark = Mark {
            address: graph.instructions[node].address,
            ..Mark::default()
        };
        Stop { node, mark }
    }

    fn rank(&self) -> (Node, usize) {
        (self.node, self.mark.order)
    }
}

/// Where a pass begins, with the places in its function where it can end.
struct Leg {
    from: Stop,
    to: Vec<Stop>,
}

/// A function, with the marks of each side that lie in it.
struct Home {
    graph: Arc<Graph>,
    stops: [Vec<Stop>; 2],
}

/// The functions that hold some marks, by address.
#[derive(Default)]
struct Homes {
    functions: BTreeMap<u64, Home>,
    /// By side, the code that has marks and cannot be analysed.
    failures: [BTreeMap<u64, Skip>; 2],
    work: usize,
}

impl Homes {
    /// A mark at which no instruction runs, such as one in padding, is left out.
    fn add(
        &mut self,
        (program, object): (&mut Program, ObjectIndex),
        side: Side,
        marks: impl IntoIterator<Item = Mark>,
    ) -> Result<(), Refusal> {
        let failures = &mut self.failures[side as usize];
        for mark in marks {
            let Some(Range { start, .. }) = program.image(object).bounds(mark.address) else {
                continue;
            };
            if failures.contains_key(&start) {
                continue;
            }
            let graph = match program.graph_around(object, mark.address) {
                Ok(graph) => graph,
                Err(skip) => {
                    failures.insert(start, skip);
                    continue;
                }
            };
            self.work += graph.instructions.len();
            if self.work > MAX_WORK {
                return Err(Refusal::Site(side, too_large()));
            }
            if let Some(node) = graph.node_at(mark.address) {
                let home = self.functions.entry(graph.start()).or_insert(Home {
                    graph,
                    stops: Default::default(),
                });
                home.stops[side as usize].push(Stop { node, mark });
            }
        }
        Ok(())
    }
}

fn never_runs(side: Side) -> Refusal {
    Refusal::Site(
        side,
        Skip::new(SkipKind::UnsafeSite, "no instruction is seen to run there"),
    )
}

/// Those of `stops` that can be the first to be passed after `after`, or after the function begins.
fn first_of(graph: &Graph, stops: &[Stop], after: Option<&Stop>) -> Vec<Stop> {
    let later =
        |stop: &&Stop| after.is_some_and(|it| it.node == stop.node && it.rank() < stop.rank());
    if let Some(next) = stops.iter().filter(later).min_by_key(|stop| stop.rank()) {
        return vec![*next];
    }
    let mut firsts = BTreeMap::new();
    for stop in stops {
        let first = firsts.entry(stop.node).or_insert(*stop);
        *first = std::cmp::min_by_key(*first, *stop, Stop::rank);
    }
    let starts = after.map_or_else(|| graph.roots(), |after| graph.next[after.node].clone());
    let reached = graph.forward(&starts, |node| firsts.contains_key(&node));
    (firsts
        .into_values()
        .filter(|stop| reached.contains(&stop.node)))
    .collect()
}
