//! Where each copy of a function begins and ends, though an inlined one has no call or return.

use std::collections::BTreeSet;
use std::iter::successors;

use super::between::doubts;
use super::settle::{Settler, before_loop, is_passage};
use super::{Bounds, Doubt, Home, Homes, Leg, Mark, Refusal, Side, Stop, first_of};
use crate::binary::Instance;
use crate::code::decode::Flow;
use crate::code::flow::{Graph, Node};
use crate::code::image::Image;
use crate::code::skip::Obstacle;
use crate::code::{ObjectIndex, Scope};

/// The most instructions between the mark of an inlined call and the first that is its own.
const MAX_LEAD: usize = 64;

/// The instances of one source function, and the marks that GCC puts where each call begins.
pub struct Copies<'a> {
    pub instances: Vec<&'a Instance>,
    pub entries: Vec<Mark>,
}

impl Scope {
    /// From the marks of a line, or else from the function's start, to wherever it ends.
    pub fn until_end(
        &mut self,
        object: ObjectIndex,
        line: Option<&[Mark]>,
        copies: &Copies,
    ) -> Result<Bounds, Refusal> {
        self.program.refuel();
        let mut homes = Homes::default();
        let outermost = copies
            .instances
            .iter()
            .enumerate()
            .filter(|(_, it)| !it.is_nested);
        let seats = outermost.flat_map(|(index, instance)| {
            instance.code.iter().map(move |code| Mark {
                address: code.start,
                instance: Some(index),
                ..Mark::default()
            })
        });
        homes.add((&mut self.program, object), Side::To, seats)?;
        homes.add(
            (&mut self.program, object),
            Side::From,
            line.unwrap_or_default().iter().copied(),
        )?;
        let mut settler = Settler::new(&mut self.program, object);
        for skip in homes.failures[1].values() {
            settler.lose(Refusal::Site(Side::From, skip.clone()));
        }
        for home in homes.functions.values() {
            let image = settler.program.image(object);
            // What GCC splits off is called by the rest of the function, and is no call of it.
            if line.is_none()
                && image
                    .name(home.graph.start())
                    .is_some_and(|it| it.contains(".part."))
            {
                continue;
            }
            let calls = Calls::of(home, copies);
            let legs: Vec<_> = (calls.starts.iter())
                .flat_map(|(start, instance)| {
                    calls.legs(image, start, instance, line.map(|_| &home.stops[0][..]))
                })
                .collect();
            for leg in legs {
                let (leg, instance) = match leg {
                    Ok(leg) => leg,
                    Err(refusal) => {
                        settler.lose(refusal);
                        continue;
                    }
                };
                let is_tail_call = |stop: &Stop| {
                    let last = &home.graph.instructions[stop.node];
                    home.graph.exits.contains(&stop.node)
                        && last.flow != Flow::Return
                        && instance.holds(last.address)
                };
                settler
                    .bounds
                    .doubts
                    .extend(leg.to.iter().any(is_tail_call).then_some(Doubt::TailCall));
                settler.add_leg(&home.graph, &leg);
                if line.is_none() {
                    settler.look_for_strays(&home.graph, &leg, &instance.code);
                } else if !leg.to.is_empty() {
                    let found = doubts(&home.graph, &leg, std::slice::from_ref(&leg));
                    settler.bounds.doubts.extend(found);
                }
            }
        }
        settler.finish()
    }
}

/// The calls of a source function within one function of the file.
struct Calls<'a> {
    graph: &'a Graph,
    /// An unrolled loop gives one instance several.
    starts: Vec<(Stop, &'a Instance)>,
    start_nodes: BTreeSet<Node>,
    /// The instructions of all instances.
    members: BTreeSet<Node>,
}

impl<'a> Calls<'a> {
    fn of(home: &'a Home, copies: &'a Copies) -> Self {
        let graph = &*home.graph;
        let indexes: BTreeSet<usize> = home.stops[1]
            .iter()
            .filter_map(|stop| stop.mark.instance)
            .collect();
        let instances: Vec<_> = indexes
            .iter()
            .map(|&index| copies.instances[index])
            .collect();
        let mut starts = Vec::new();
        if let Some(body) = instances.iter().find(|it| !it.is_inlined) {
            starts.push((Stop::at(graph, graph.entry), *body));
        } else {
            for mark in &copies.entries {
                let Some(node) = graph.node_at(mark.address) else {
                    continue;
                };
                let begins_here = |it: &&&Instance| it.entry == Some(mark.address);
                let mut lead =
                    successors(Some(node), |node| graph.bound_after(*node)).take(MAX_LEAD);
                let holder = |node: Node| {
                    instances
                        .iter()
                        .find(|it| it.holds(graph.instructions[node].address))
                };
                let is_inner = copies
                    .instances
                    .iter()
                    .find(begins_here)
                    .is_some_and(|it| it.is_nested);
                let owner = instances
                    .iter()
                    .find(begins_here)
                    .or_else(|| lead.find_map(holder));
                starts.extend(
                    owner
                        .filter(|_| !is_inner)
                        .map(|owner| (Stop::at(graph, node), *owner)),
                );
            }
            for instance in &instances {
                if starts
                    .iter()
                    .all(|(_, other)| !std::ptr::eq(*other, *instance))
                {
                    let nodes = match instance.entry.and_then(|entry| graph.node_at(entry)) {
                        Some(entry) => vec![entry],
                        None => nodes_of(graph, instance),
                    };
                    let stops: Vec<_> = nodes
                        .into_iter()
                        .map(|node| Stop::at(graph, node))
                        .collect();
                    starts.extend(
                        first_of(graph, &stops, None)
                            .into_iter()
                            .map(|stop| (stop, *instance)),
                    );
                }
            }
        }
        Calls {
            graph,
            start_nodes: starts.iter().map(|(stop, _)| stop.node).collect(),
            starts,
            members: instances
                .iter()
                .flat_map(|it| nodes_of(graph, it))
                .collect(),
        }
    }

    /// The legs of the call that begins at `start`: from there, or from the first of `line`.
    fn legs(
        &self,
        image: &Image,
        start: &Stop,
        instance: &'a Instance,
        line: Option<&[Stop]>,
    ) -> Vec<Result<(Leg, &'a Instance), Refusal>> {
        let graph = self.graph;
        let inside = self.inside(start.node, instance);
        let refuse =
            |side, why: &str| vec![Err(Refusal::Site(side, Obstacle::UnsafeSite.because(why)))];
        let mut to = Vec::new();
        for &node in &inside {
            let instruction = &graph.instructions[node];
            if graph.exits.contains(&node) && matches!(instruction.flow, Flow::Branch { .. }) {
                return refuse(Side::To, "it ends in a conditional tail call");
            } else if graph.exits.contains(&node) {
                to.push(node);
            }
            for &next in graph.next[node]
                .iter()
                .filter(|next| !inside.contains(next))
            {
                // Where other paths meet this one, they would hit the probe too.
                let is_shared = graph.previous[next].iter().any(|way| !inside.contains(way));
                let stays = is_shared && node != start.node && is_passage(image, instruction);
                to.push(if stays { node } else { next });
            }
        }
        let repeats = |node| inside.contains(&node);
        let from = match line {
            Some(line) => {
                let own: Vec<_> = line
                    .iter()
                    .filter(|stop| inside.contains(&stop.node))
                    .copied()
                    .collect();
                first_of(graph, &own, Some(start))
            }
            None if inside.is_empty() => Vec::new(),
            None if graph.previous[start.node].iter().any(|&node| repeats(node)) => {
                match before_loop(image, graph, start, repeats) {
                    Some(ways) => ways,
                    None => {
                        return refuse(
                            Side::From,
                            "it begins with a loop, whose turns look like calls",
                        );
                    }
                }
            }
            None => vec![*start],
        };
        let leg = |from: Stop| {
            let last = |&node| Stop {
                mark: Mark {
                    order: usize::MAX,
                    ..Stop::at(graph, node).mark
                },
                node,
            };
            Ok((
                Leg {
                    from,
                    to: to.iter().map(last).collect(),
                },
                instance,
            ))
        };
        from.into_iter().map(leg).collect()
    }

    /// What runs from `start` while some of the instance is still to come.
    fn inside(&self, start: Node, instance: &Instance) -> BTreeSet<Node> {
        let graph = self.graph;
        if !instance.is_inlined {
            return graph.forward(&graph.roots(), |_| false);
        }
        let is_member = |node| self.members.contains(&node);
        let is_foreign_call =
            |node: Node| matches!(graph.instructions[node].flow, Flow::Call(_)) && !is_member(node);
        let is_beyond =
            |node| node != start && self.start_nodes.contains(&node) || is_foreign_call(node);
        let mut after = graph.forward(&[start], is_beyond);
        after.retain(|&node| !is_beyond(node));
        // Instructions that were hoisted above the start can come round again in the caller's loop.
        let own_starts = self
            .starts
            .iter()
            .filter(|(_, other)| std::ptr::eq(*other, instance));
        let own_starts: BTreeSet<Node> = own_starts.map(|(stop, _)| stop.node).collect();
        let hoisted = graph.forward(&[graph.entry], |node| own_starts.contains(&node));
        let mut own = nodes_of(graph, instance);
        own.retain(|node| after.contains(node) && (*node == start || !hoisted.contains(node)));
        let mut inside = graph.backward(&own, |node| node == start || !after.contains(&node));
        inside.retain(|node| after.contains(node));
        // Two instances can share their last instructions, which are then ascribed to one.
        let seeds: Vec<Node> = inside.iter().copied().collect();
        let belongs = |node| inside.contains(&node) || is_member(node) && after.contains(&node);
        (graph
            .forward(&seeds, |node| !belongs(node))
            .into_iter()
            .filter(|&node| belongs(node)))
        .collect()
    }
}

fn nodes_of(graph: &Graph, instance: &Instance) -> Vec<Node> {
    let at = |address| {
        graph
            .instructions
            .partition_point(|it| it.address < address)
    };
    let mut done = 0;
    let stretches = instance.code.iter().map(|code| {
        let nodes = at(code.start).max(done)..at(code.end);
        done = done.max(nodes.end);
        nodes
    });
    stretches.flatten().collect()
}
