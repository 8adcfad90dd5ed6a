//! From the instructions at which passes begin and end to sites that are safe to probe.

use std::iter::successors;
use std::ops::Range;

use super::{Bounds, Candidate, Caveat, PassEnds, Refusal, Side, never_runs};
use crate::code::decode::{Effect, Flow, Instruction, Operand};
use crate::code::flow::{Graph, Node};
use crate::code::image::Image;
use crate::code::program::{Function, Program};
use crate::code::{ObjectIndex, Site, Skip, entry, go};
use crate::model::SkipKind;

/// The most instructions that a probe is moved past.
const MAX_SHIFT: usize = 8;
/// How many instructions around a site are searched for loads and stores that the compiler has
/// moved.
const MAX_MOVED_ACCESS: usize = 64;

/// Collects the sites of one region, function by function.
pub struct SiteChooser<'a> {
    pub program: &'a mut Program,
    pub object: ObjectIndex,
    pub bounds: Bounds,
    copies: usize,
    /// The reason for each copy that gets no probe.
    skipped_copies: Vec<Refusal>,
}

impl<'a> SiteChooser<'a> {
    pub fn new(program: &'a mut Program, object: ObjectIndex) -> Self {
        SiteChooser {
            program,
            object,
            bounds: Bounds::default(),
            copies: 0,
            skipped_copies: Vec::new(),
        }
    }

    /// Adds the sites of a pass, unless one of its ends cannot be probed. The pass would then run
    /// on to a later end.
    pub fn add_pass(&mut self, graph: &Graph, pass: &PassEnds) {
        let sites = self.site(graph, Side::From, &pass.from).and_then(|from| {
            let to =
                pass.to
                    .iter()
                    .map(|candidate| match self.site(graph, Side::To, candidate)? {
                        site if site == from && pass.from.rank() < candidate.rank() => {
                            Err(Refusal::Empty)
                        }
                        site => Ok(site),
                    });
            Ok((to.collect::<Result<Vec<_>, _>>()?, from))
        });
        let (to, from) = match sites {
            Ok(sites) => sites,
            Err(refusal) => return self.skip_copy(refusal),
        };
        self.copies += 1;
        self.keep(graph, Side::From, &pass.from, from);
        for (candidate, site) in pass.to.iter().zip(to) {
            self.keep(graph, Side::To, candidate, site);
        }
    }

    /// Adds an end for passes that begin in other functions.
    pub fn add_end(&mut self, graph: &Graph, candidate: &Candidate) -> Result<(), Refusal> {
        let site = self.site(graph, Side::To, candidate)?;
        self.keep(graph, Side::To, candidate, site);
        Ok(())
    }

    pub fn skip_copy(&mut self, refusal: Refusal) {
        self.copies += 1;
        self.skipped_copies.push(refusal);
    }

    pub fn finish(mut self) -> Result<Bounds, Refusal> {
        let first = self.skipped_copies.first().cloned();
        if self.bounds.from.is_empty() {
            return Err(first.unwrap_or(never_runs(Side::From)));
        } else if self.bounds.to.is_empty() {
            return Err(first.unwrap_or(never_runs(Side::To)));
        }
        self.bounds
            .caveats
            .extend(first.map(|first| Caveat::Missing {
                lost: self.skipped_copies.len(),
                all: self.copies,
                why: match first {
                    Refusal::Site(_, skip) => skip.reason,
                    Refusal::Empty | Refusal::Unreachable => "no code lies between its ends".into(),
                },
            }));
        for sites in [&mut self.bounds.from, &mut self.bounds.to] {
            sites.sort_by_key(|site| site.address);
            sites.dedup();
        }
        Ok(self.bounds)
    }

    /// Adds a caveat if the compiler has moved loads or stores of the `own` code out of a pass.
    pub fn check_moved_accesses(&mut self, graph: &Graph, pass: &PassEnds, own: &[Range<u64>]) {
        let earlier = |node: &Node| graph.sole_predecessor(*node);
        let before = successors(earlier(&pass.from.node), earlier).take(MAX_MOVED_ACCESS);
        let after = pass.to.iter().flat_map(|to| {
            successors(Some(to.node), |node| graph.sole_successor(*node)).take(MAX_MOVED_ACCESS)
        });
        let inside = graph.forward(&[pass.from.node], |node| {
            pass.to.iter().any(|to| to.node == node)
        });
        let image = self.program.image(self.object);
        let is_moved = |node: Node| {
            let instruction = &graph.instructions[node];
            let is_inside = inside.contains(&node) && pass.to.iter().all(|to| to.node != node);
            !is_inside
                && uses_data(image, instruction)
                && own.iter().any(|code| code.contains(&instruction.address))
        };
        if before.chain(after).any(is_moved) {
            self.bounds.caveats.insert(Caveat::MovedAccesses);
        }
    }

    fn keep(&mut self, graph: &Graph, side: Side, candidate: &Candidate, site: Site) {
        let caveats = &mut self.bounds.caveats;
        if site.address.0 != candidate.statement.address {
            caveats.insert(Caveat::Shifted(side));
        } else if candidate.statement.has_no_instruction && graph.previous[candidate.node].len() > 1
        {
            caveats.insert(Caveat::Shared(side));
        }
        match side {
            Side::From => self.bounds.from.push(site),
            Side::To => self.bounds.to.push(site),
        }
    }

    /// The site for a statement: its own instruction, or a neighbour that runs just as often with
    /// no work between.
    fn site(&mut self, graph: &Graph, side: Side, candidate: &Candidate) -> Result<Site, Refusal> {
        let earliest = first_allowed(self.program, self.object, graph)
            .map_err(|skip| Refusal::Site(side, skip))?;
        let in_check =
            (graph.start()..earliest).contains(&graph.instructions[candidate.node].address);
        let node = graph
            .node_at(earliest)
            .filter(|_| in_check)
            .unwrap_or(candidate.node);
        let image = self.program.image(self.object);
        let has_no_effect = |node: &Node| only_computes(image, &graph.instructions[*node]);
        let later = successors(Some(node), |node| {
            graph.sole_successor(*node).filter(|_| has_no_effect(node))
        });
        let earlier = successors(Some(node), |node| {
            graph.sole_predecessor(*node).filter(has_no_effect)
        });
        let site = |node: Node| {
            self.program
                .site(self.object, (&graph.instructions[node]).into())
        };
        let mut near = later.take(MAX_SHIFT + 1).chain(earlier.take(MAX_SHIFT + 1));
        near.find_map(site).ok_or_else(|| {
            let instruction = &graph.instructions[node];
            let mut why = format!(
                "at {} the instruction is {}",
                self.describe_address(graph, instruction.address),
                entry::unsafe_instruction(instruction)
            );
            if let Some(before) = graph.sole_predecessor(node).and_then(site) {
                let place = self.describe_address(graph, before.address.0);
                why += &format!(" (the `{}` before it, at {place}, is)", before.instruction);
            }
            Refusal::Site(side, SkipKind::UnsafeSite.because(why))
        })
    }

    fn describe_address(&self, graph: &Graph, address: u64) -> String {
        let function = Function {
            object: self.object,
            address: graph.start(),
        };
        match self.program.image(self.object).bounds(address) {
            Some(code) if code.start == function.address => {
                format!(
                    "{}+{}",
                    self.program.describe(function),
                    address - code.start
                )
            }
            _ => format!("{address:#x}"),
        }
    }
}

/// The first address in a function that may be probed. Go restarts a function after growing its
/// stack, so there it follows the stack check.
pub fn first_allowed(
    program: &mut Program,
    object: ObjectIndex,
    graph: &Graph,
) -> Result<u64, Skip> {
    let address = graph.start();
    if !program.image(object).is_go(address) {
        return Ok(address);
    }
    go::check_supported(program.image(object), address)?;
    let body = program.body(Function { object, address })?;
    let image = program.image(object);
    let prologue = entry::prologue(image, address);
    let first = prologue.get(go::after_stack_check(image, address, &body, &prologue)?);
    first
        .map(|first| first.address)
        .ok_or_else(|| SkipKind::UnsafeSite.because("its stack check does not end"))
}

/// Whether the instruction touches no memory and does not branch, so that moving a probe past it
/// changes only the count of instructions.
fn only_computes(image: &Image, instruction: &Instruction) -> bool {
    let moves_stack =
        |effect| matches!(effect, Effect::Assign(to, _) if to == image.convention.stack);
    let mut effects = instruction.effects().peekable();
    instruction.flow == Flow::Next
        && (instruction.registers_only || effects.peek().is_some() && effects.all(moves_stack))
}

/// Whether a probe on the instruction measures the same as a probe on the edge that leaves it.
pub fn is_transparent(image: &Image, instruction: &Instruction) -> bool {
    only_computes(image, instruction) || matches!(instruction.flow, Flow::Jump(Operand::Direct(_)))
}

/// Whether the instruction uses memory other than the stack.
pub fn uses_data(image: &Image, instruction: &Instruction) -> bool {
    instruction.effects().any(|effect| match effect {
        Effect::Load(_, access) | Effect::Store(_, access) | Effect::Touch(access) => {
            access.at.base != Some(image.convention.stack)
        }
        _ => false,
    })
}

/// A statement before a loop can have the address of the loop's first instruction. Returns the
/// instructions that lead into the loop, given those that `repeat` it.
pub fn before_loop(
    image: &Image,
    graph: &Graph,
    head: &Candidate,
    repeats: impl Fn(Node) -> bool,
) -> Option<Vec<Candidate>> {
    let predecessors = graph.previous[head.node]
        .iter()
        .filter(|&&node| !repeats(node));
    let predecessors = predecessors.map(|&node| {
        is_transparent(image, &graph.instructions[node]).then_some(Candidate { node, ..*head })
    });
    predecessors
        .collect::<Option<Vec<_>>>()
        .filter(|predecessors| !predecessors.is_empty() && head.node != graph.entry)
}
