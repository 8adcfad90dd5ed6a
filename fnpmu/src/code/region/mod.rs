//! Probe sites in the middle of functions.
//!
//! [`between`] and [`inlined`] choose, in one function's graph, the instructions at which a pass
//! begins and ends. [`sites`] finds safe sites for them, and [`exact`] checks those that are given.

mod between;
mod calls;
mod exact;
mod inlined;
mod sites;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::flow::{Graph, Node};
use super::image::too_large;
use super::program::Program;
use super::{ObjectIndex, Site, Skip};
use crate::model::SkipKind;

pub use inlined::Copies;
pub(super) use sites::{first_allowed, is_transparent, uses_data};

/// The limit on statements times instructions, since each statement can cost a search of its
/// function.
const MAX_WORK: usize = 20_000_000;

/// An address at which a line table says that a statement begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statement {
    pub address: u64,
    /// Of two statements at one address, the lower is passed first.
    pub order: usize,
    pub column: u32,
    /// Tells apart the copies of the function that has the line.
    pub instance: Option<usize>,
    /// Another statement begins at the same address, after this one.
    pub is_overtaken: bool,
    /// The instruction there belongs to what follows the line, so the statement may be the end of a
    /// block that runs into another.
    pub has_no_instruction: bool,
}

/// What is known of one end of a region.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EndLocation {
    /// Sites that the user has given exactly. Each is probed where it is.
    Sites(Vec<Site>),
    /// All statements of a line, of which one is to be hit each time that the line runs.
    Line(Vec<Statement>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Side {
    From,
    To,
}

/// Why the counts may not mean what the user thinks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Caveat {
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
    MovedAccesses,
    /// A pass ends at a tail call, before its callee runs.
    TailCall,
    /// An inlined call can be entered in its middle.
    SideEntry,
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
    pub caveats: BTreeSet<Caveat>,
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

/// A candidate site: a statement, and the node of the instruction that its probe should be on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Candidate {
    node: Node,
    statement: Statement,
}

impl Candidate {
    fn at(graph: &Graph, node: Node) -> Candidate {
        let statement = Statement {
            address: graph.instructions[node].address,
            ..Statement::default()
        };
        Candidate { node, statement }
    }

    fn rank(&self) -> (Node, usize) {
        (self.node, self.statement.order)
    }
}

/// Where a pass begins, and where in the same function it can end.
struct PassEnds {
    from: Candidate,
    to: Vec<Candidate>,
}

/// A function's graph, and the statements of FROM and of TO that lie in it.
struct FunctionStatements {
    graph: Arc<Graph>,
    candidates: [Vec<Candidate>; 2],
}

/// The functions that hold a region's statements, by address.
#[derive(Default)]
struct StatementsByFunction {
    functions: BTreeMap<u64, FunctionStatements>,
    /// For FROM and for TO, the functions that hold statements and cannot be analysed.
    failures: [BTreeMap<u64, Skip>; 2],
    work: usize,
}

impl StatementsByFunction {
    /// Adds the statements of one end. One at which no instruction runs, as in padding, is left
    /// out.
    fn add(
        &mut self,
        (program, object): (&mut Program, ObjectIndex),
        side: Side,
        statements: impl IntoIterator<Item = Statement>,
    ) -> Result<(), Refusal> {
        let failures = &mut self.failures[side as usize];
        for statement in statements {
            let Some(Range { start, .. }) = program.image(object).bounds(statement.address) else {
                continue;
            };
            if failures.contains_key(&start) {
                continue;
            }
            let graph = match program.graph_around(object, statement.address) {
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
            if let Some(node) = graph.node_at(statement.address) {
                let function = self
                    .functions
                    .entry(graph.start())
                    .or_insert(FunctionStatements {
                        graph,
                        candidates: Default::default(),
                    });
                function.candidates[side as usize].push(Candidate { node, statement });
            }
        }
        Ok(())
    }
}

fn never_runs(side: Side) -> Refusal {
    Refusal::Site(
        side,
        SkipKind::UnsafeSite.because("no instruction is seen to run there"),
    )
}

/// Those of `candidates` that can be the first to be passed after `after`, or after the function begins.
fn first_of(graph: &Graph, candidates: &[Candidate], after: Option<&Candidate>) -> Vec<Candidate> {
    let later = |candidate: &&Candidate| {
        after.is_some_and(|it| it.node == candidate.node && it.rank() < candidate.rank())
    };
    if let Some(next) = candidates
        .iter()
        .filter(later)
        .min_by_key(|candidate| candidate.rank())
    {
        return vec![*next];
    }
    let mut firsts = BTreeMap::new();
    for candidate in candidates {
        let first = firsts.entry(candidate.node).or_insert(*candidate);
        *first = std::cmp::min_by_key(*first, *candidate, Candidate::rank);
    }
    let starts = after.map_or_else(|| graph.roots(), |after| graph.next[after.node].clone());
    let reached = graph.forward(&starts, |node| firsts.contains_key(&node));
    firsts
        .into_values()
        .filter(|candidate| reached.contains(&candidate.node))
        .collect()
}
