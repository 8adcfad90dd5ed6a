//! Puts probes on the edges into and out of the copies that one function of the file holds.

use std::collections::BTreeMap;
use std::iter::successors;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use itertools::Itertools;

use super::begins::Begins;
use super::extent::Copy;
use super::trust::Measured;
use super::{Begin, CopyProbes, Crossing, End, Hosted, no_code};
use crate::code::flow::{Graph, Node};
use crate::code::program::{Function, Program};
use crate::code::region::{first_allowed, is_transparent};
use crate::code::returns::{self, Location};
use crate::code::{ObjectIndex, Skip, entry};
use crate::model::SkipKind;

/// The most instructions that a probe is moved past.
const MAX_SHIFT: usize = 16;

/// A function that holds copies.
pub struct Host {
    object: ObjectIndex,
    graph: Arc<Graph>,
    /// The addresses of Go's stack check, which can run twice.
    stack_check: std::ops::Range<u64>,
}

/// The calls of one function in a host, as they will be measured.
struct Calls {
    inside: FixedBitSet,
    begins: BTreeMap<Node, Begin>,
}

impl Host {
    pub fn of(program: &mut Program, object: ObjectIndex, address: u64) -> Result<Self, Skip> {
        let graph = program.graph_around(object, address)?;
        let stack_check = graph.start()..first_allowed(program, object, &graph)?;
        Ok(Self {
            object,
            graph,
            stack_check,
        })
    }

    /// Adds the probes for `hosted`. On an error it adds nothing.
    pub fn add(
        &self,
        program: &mut Program,
        hosted: &Hosted,
        is_polled: bool,
        probes: &mut CopyProbes,
    ) -> Result<(), Skip> {
        let graph = &*self.graph;
        let mut found = Begins::of(graph, hosted);
        let (mut firsts, mut own, mut inside) =
            (graph.no_nodes(), graph.no_nodes(), graph.no_nodes());
        for copy in &found.copies {
            firsts.extend(copy.firsts());
            own.union_with(&copy.own);
        }
        let ways_on = |copy: &Copy, first| match copy.entries.contains(&first) {
            true => copy.ways_on_to(first, &found.copies, &own),
            false => graph.no_nodes(),
        };
        let mut all_firsts = Vec::new();
        for copy in &found.copies {
            inside.union_with(&copy.extent(&firsts));
            for first in copy.firsts() {
                let ways_on = ways_on(copy, first);
                inside.union_with(&ways_on);
                all_firsts.push((copy, first, ways_on));
            }
        }
        let mut calls = Calls {
            inside: inside.clone(),
            begins: BTreeMap::new(),
        };
        let (mut starts, mut why_lost) = (Vec::new(), None);
        for (copy, first, ways_on) in all_firsts {
            let edges = copy.edges_into(first, &ways_on, &inside, &firsts);
            let is_reentered = edges.loops || edges.goes_on;
            if is_reentered && !edges.comes_from_outside && !edges.ends_call {
                continue;
            }
            // A future is entered in its middle by design.
            found.is_inferred |= is_reentered && (!is_polled || edges.ends_call);
            match self.move_begin(program, first, &firsts, &mut calls) {
                Ok(node) => {
                    let begin = if is_reentered {
                        Begin::UnlessOpen
                    } else {
                        Begin::Always
                    };
                    calls.begins.insert(node, begin);
                    starts.extend(is_polled.then(|| copy.start(program, self.object, first, node)));
                }
                Err(skip) => (found.lost, why_lost) = (found.lost + 1, Some(skip)),
            }
        }
        let crossings = self.crossings(program, &mut calls, &own)?;
        let measured = Measured {
            image: program.image(self.object),
            graph,
            found: &found,
            own: &own,
            inside: &calls.inside,
        };
        probes.is_inferred |= measured.may_miscount(calls.begins.keys().copied(), is_polled);
        probes.is_mixed |= measured.is_mixed();
        probes.probed += found.copies.iter().filter(|it| !it.is_shared()).count() as u64;
        probes.miss(found.lost, || why_lost.unwrap_or_else(no_code));
        probes.lacks_start |= starts.contains(&None);
        probes.starts.extend(starts.into_iter().flatten());
        for (location, new) in crossings {
            let known = probes.crossings.entry(location).or_insert(new.clone());
            (known.begin, known.end) = (known.begin.or(new.begin), known.end.or(new.end));
        }
        Ok(())
    }

    fn crossing(&self, program: &Program, node: Node) -> Option<Crossing> {
        let instruction = &self.graph.instructions[node];
        let site = program.site(self.object, instruction.into());
        Some(Crossing {
            site: site.filter(|_| !self.stack_check.contains(&instruction.address))?,
            entry_sp: self.graph.entry_sps[node]?,
            begin: None,
            end: None,
        })
    }

    fn unsafe_site(&self, node: Node) -> Skip {
        let instruction = &self.graph.instructions[node];
        let why = entry::unsafe_instruction(instruction);
        SkipKind::UnsafeSite.because(format!(
            "at {:#x} the instruction is {why}",
            instruction.address
        ))
    }

    /// Finds a safe site that runs just as often as `first`, and makes the call begin there.
    fn move_begin(
        &self,
        program: &Program,
        first: Node,
        firsts: &FixedBitSet,
        calls: &mut Calls,
    ) -> Result<Node, Skip> {
        let graph = &*self.graph;
        let is_safe = |node: &Node| self.crossing(program, *node).is_some();
        let earlier = successors(Some(first), |node| {
            graph
                .sole_predecessor(*node)
                .filter(|it| !calls.inside[*it])
        });
        let later = successors(Some(first), |node| {
            let next = graph.sole_successor(*node);
            next.filter(|it| calls.inside[*it] && !firsts[*it])
        });
        let [earlier, later] = [
            Vec::from_iter(earlier.take(MAX_SHIFT)),
            later.take(MAX_SHIFT).collect(),
        ];
        if let Some(moved) = earlier.iter().position(is_safe) {
            calls.inside.extend(earlier[..=moved].iter().copied());
            return Ok(earlier[moved]);
        }
        let moved = later.iter().position(is_safe);
        let moved = moved.ok_or_else(|| self.unsafe_site(first))?;
        later[..moved]
            .iter()
            .for_each(|it| calls.inside.remove(*it));
        Ok(later[moved])
    }

    fn crossings(
        &self,
        program: &mut Program,
        calls: &mut Calls,
        own: &FixedBitSet,
    ) -> Result<BTreeMap<Location, Crossing>, Skip> {
        let graph = &*self.graph;
        let (mut ends, mut crossings) = (graph.no_nodes(), BTreeMap::new());
        let mut pending = Vec::from_iter(calls.inside.ones().map(|node| (node, 0)));
        while let Some((node, shift)) = pending.pop() {
            if graph.exits.contains(&node) {
                crossings.extend(self.exits(program, node, own[node])?);
            }
            for &next in &graph.next[node] {
                if calls.begins.get(&next) == Some(&Begin::Always) {
                    ends.insert(next);
                }
                if calls.inside[next] {
                    continue;
                }
                // Where other paths meet this one, they would hit the probe too.
                let is_shared = graph.previous[next].iter().any(|it| !calls.inside[*it]);
                let can_stay =
                    is_transparent(program.image(self.object), &graph.instructions[node])
                        && !calls.begins.contains_key(&node);
                let sites = [
                    (node, can_stay && is_shared),
                    (next, true),
                    (node, can_stay),
                ];
                let is_usable =
                    |(node, may): &(Node, bool)| *may && self.crossing(program, *node).is_some();
                match sites.into_iter().find(is_usable) {
                    Some((end, _)) => ends.insert(end),
                    None if shift < MAX_SHIFT => {
                        calls.inside.insert(next);
                        pending.push((next, shift + 1));
                    }
                    None => return Err(self.unsafe_site(next)),
                }
            }
        }
        for node in ends.ones().chain(calls.begins.keys().copied()).unique() {
            let mut crossing = self.crossing(program, node).ok_or_else(no_code)?;
            let begin = calls.begins.get(&node);
            crossing.begin = begin.copied();
            crossing.end = ends[node].then(End::default);
            // A probe ends a call before it begins one, so it cannot do both for the same call.
            if crossings
                .insert(crossing.site.location(), crossing)
                .is_some()
                && begin.is_some()
            {
                return Err(no_code());
            }
        }
        Ok(crossings)
    }

    /// The probes for a return or a tail call within a copy. The copy's own tail call is followed.
    fn exits(
        &self,
        program: &mut Program,
        node: Node,
        is_own: bool,
    ) -> Result<Vec<(Location, Crossing)>, Skip> {
        let host = Function {
            object: self.object,
            address: self.graph.start(),
        };
        let (body, address) = (program.body(host)?, self.graph.instructions[node].address);
        let exits = body.exits.iter().filter(|it| it.point.address == address);
        let found = returns::on_returns(returns::find(program, host, exits, is_own)?);
        let crossing = |exit: crate::code::Return| Crossing {
            entry_sp: exit.entry_sp,
            begin: None,
            end: Some(End {
                condition: exit.condition,
                cut: exit.cut && is_own,
                borrowed: exit.borrowed,
            }),
            site: exit.site,
        };
        Ok(found
            .into_iter()
            .map(|it| (it.site.location(), crossing(it)))
            .collect())
    }
}
