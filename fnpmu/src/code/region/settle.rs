//! From the instructions at which passes begin and end to sites that are safe to probe.

use std::iter::successors;
use std::ops::Range;

use super::{Bounds, Doubt, Leg, Refusal, Side, Stop, never_runs};
use crate::code::decode::{Effect, Flow, Instruction, Operand};
use crate::code::flow::{Graph, Node};
use crate::code::image::Image;
use crate::code::program::{Function, Program};
use crate::code::{ObjectIndex, Site, Skip, entry, go};
use crate::model::SkipKind;

/// The most instructions that a probe is moved past.
const MAX_SHIFT: usize = 8;
/// How far around a site the scheduler's work is looked for.
const MAX_STRAY: usize = 64;

/// Collects the sites of one region, function by function.
pub struct Settler<'a> {
    pub program: &'a mut Program,
    pub object: ObjectIndex,
    pub bounds: Bounds,
    copies: usize,
    /// One for each copy that gets no probe.
    losses: Vec<Refusal>,
}

impl<'a> Settler<'a> {
    pub fn new(program: &'a mut Program, object: ObjectIndex) -> Self {
        Settler {
            program,
            object,
            bounds: Bounds::default(),
            copies: 0,
            losses: Vec::new(),
        }
    }

    /// A pass is begun only where all its ends can be seen. Else it would run on to a later one.
    pub fn add_leg(&mut self, graph: &Graph, leg: &Leg) {
        let sites = self.site(graph, Side::From, &leg.from).and_then(|from| {
            let to = leg
                .to
                .iter()
                .map(|stop| match self.site(graph, Side::To, stop)? {
                    site if site == from && leg.from.rank() < stop.rank() => Err(Refusal::Empty),
                    site => Ok(site),
                });
            Ok((to.collect::<Result<Vec<_>, _>>()?, from))
        });
        let (to, from) = match sites {
            Ok(sites) => sites,
            Err(refusal) => return self.lose(refusal),
        };
        self.copies += 1;
        self.keep(graph, Side::From, &leg.from, from);
        for (stop, site) in leg.to.iter().zip(to) {
            self.keep(graph, Side::To, stop, site);
        }
    }

    /// An end for passes that begin in other functions.
    pub fn add_end(&mut self, graph: &Graph, stop: &Stop) -> Result<(), Refusal> {
        let site = self.site(graph, Side::To, stop)?;
        self.keep(graph, Side::To, stop, site);
        Ok(())
    }

    pub fn lose(&mut self, refusal: Refusal) {
        self.copies += 1;
        self.losses.push(refusal);
    }

    pub fn finish(mut self) -> Result<Bounds, Refusal> {
        let first = self.losses.first().cloned();
        if self.bounds.from.is_empty() {
            return Err(first.unwrap_or(never_runs(Side::From)));
        } else if self.bounds.to.is_empty() {
            return Err(first.unwrap_or(never_runs(Side::To)));
        }
        self.bounds.doubts.extend(first.map(|first| Doubt::Missing {
            lost: self.losses.len(),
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

    /// Notes loads and stores of the `own` code that the scheduler has moved out of a leg.
    pub fn look_for_strays(&mut self, graph: &Graph, leg: &Leg, own: &[Range<u64>]) {
        let earlier = |node: &Node| graph.bound_before(*node);
        let before = successors(earlier(&leg.from.node), earlier).take(MAX_STRAY);
        let after = (leg.to.iter()).flat_map(|to| {
            successors(Some(to.node), |node| graph.bound_after(*node)).take(MAX_STRAY)
        });
        let inside = graph.forward(&[leg.from.node], |node| {
            leg.to.iter().any(|to| to.node == node)
        });
        let image = self.program.image(self.object);
        let is_stray = |node: Node| {
            let instruction = &graph.instructions[node];
            let is_inside = inside.contains(&node) && leg.to.iter().all(|to| to.node != node);
            !is_inside
                && uses_data(image, instruction)
                && own.iter().any(|code| code.contains(&instruction.address))
        };
        if before.chain(after).any(is_stray) {
            self.bounds.doubts.insert(Doubt::Strays);
        }
    }

    fn keep(&mut self, graph: &Graph, side: Side, stop: &Stop, site: Site) {
        let doubts = &mut self.bounds.doubts;
        if site.address.0 != stop.mark.address {
            doubts.insert(Doubt::Shifted(side));
        } else if stop.mark.is_bare && graph.previous[stop.node].len() > 1 {
            doubts.insert(Doubt::Shared(side));
        }
        match side {
            Side::From => self.bounds.from.push(site),
            Side::To => self.bounds.to.push(site),
        }
    }

    /// The stop's own instruction, or a neighbour that runs just as often with no work between.
    fn site(&mut self, graph: &Graph, side: Side, stop: &Stop) -> Result<Site, Refusal> {
        let earliest = first_allowed(self.program, self.object, graph)
            .map_err(|skip| Refusal::Site(side, skip))?;
        let in_check = (graph.start()..earliest).contains(&graph.instructions[stop.node].address);
        let node = graph
            .node_at(earliest)
            .filter(|_| in_check)
            .unwrap_or(stop.node);
        let image = self.program.image(self.object);
        let is_idle = |node: &Node| only_computes(image, &graph.instructions[*node]);
        let later = successors(Some(node), |node| {
            graph.bound_after(*node).filter(|_| is_idle(node))
        });
        let earlier = successors(Some(node), |node| graph.bound_before(*node).filter(is_idle));
        let site = |node: Node| {
            self.program
                .site(self.object, (&graph.instructions[node]).into())
        };
        let mut near = later.take(MAX_SHIFT + 1).chain(earlier.take(MAX_SHIFT + 1));
        near.find_map(site).ok_or_else(|| {
            let instruction = &graph.instructions[node];
            let mut why = format!(
                "at {} {}",
                self.place(graph, instruction.address),
                unsafe_kind(instruction)
            );
            if let Some(before) = graph.bound_before(node).and_then(site) {
                let place = self.place(graph, before.address.0);
                why += &format!(" (the `{}` before it, at {place}, is)", before.instruction);
            }
            Refusal::Site(side, Skip::new(SkipKind::UnsafeSite, why))
        })
    }

    fn place(&self, graph: &Graph, address: u64) -> String {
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

pub fn unsafe_kind(instruction: &Instruction) -> String {
    let lock = if instruction.locked { "lock " } else { "" };
    format!(
        "the instruction is `{lock}{}`, which is not safe to probe",
        instruction.mnemonic
    )
}

/// Go starts a function again when its stack has grown, so sites lie after that check.
pub fn first_allowed(
    program: &mut Program,
    object: ObjectIndex,
    graph: &Graph,
) -> Result<u64, Skip> {
    let address = graph.start();
    if !program.image(object).is_go(address) {
        return Ok(address);
    }
    go::admit(program.image(object), address)?;
    let body = program.body(Function { object, address })?;
    let image = program.image(object);
    let prologue = entry::prologue(image, address);
    let first = prologue.get(go::after_stack_check(image, address, &body, &prologue)?);
    (first.map(|first| first.address))
        .ok_or_else(|| Skip::new(SkipKind::UnsafeSite, "its stack check does not end"))
}

/// Whether nothing is counted for it but itself: it touches no memory, and goes straight on.
fn only_computes(image: &Image, instruction: &Instruction) -> bool {
    let moves_stack =
        |effect| matches!(effect, Effect::Assign(to, _) if to == image.convention.stack);
    let mut effects = instruction.effects().peekable();
    instruction.flow == Flow::Next
        && (instruction.inert || effects.peek().is_some() && effects.all(moves_stack))
}

/// Whether a probe before it is as good as one on the way that it takes.
pub fn is_passage(image: &Image, instruction: &Instruction) -> bool {
    only_computes(image, instruction) || matches!(instruction.flow, Flow::Jump(Operand::Direct(_)))
}

fn uses_data(image: &Image, instruction: &Instruction) -> bool {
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
    head: &Stop,
    repeats: impl Fn(Node) -> bool,
) -> Option<Vec<Stop>> {
    let ways = graph.previous[head.node]
        .iter()
        .filter(|&&node| !repeats(node));
    let ways = ways.map(|&node| {
        is_passage(image, &graph.instructions[node]).then_some(Stop { node, ..*head })
    });
    (ways.collect::<Option<Vec<_>>>()).filter(|ways| !ways.is_empty() && head.node != graph.entry)
}
