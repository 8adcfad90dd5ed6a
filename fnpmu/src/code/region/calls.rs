//! The calls of one source function within one function of the file.

use std::collections::BTreeSet;
use std::iter::successors;

use super::settle::{before_loop, is_passage};
use super::{Copies, Home, Leg, Mark, Refusal, Side, Stop, first_of};
use crate::binary::Instance;
use crate::code::Skip;
use crate::code::decode::Flow;
use crate::code::flow::{Graph, Node};
use crate::code::image::Image;
use crate::model::SkipKind;

/// The most instructions between the mark of an inlined call and the first that is its own.
const MAX_LEAD: usize = 64;

pub struct Calls<'a> {
    graph: &'a Graph,
    /// An unrolled loop gives one instance several.
    pub starts: Vec<(Stop, &'a Instance)>,
    start_nodes: BTreeSet<Node>,
    /// Ways into the middle of an instance. A probe there would begin a call a second time.
    pub side_doors: BTreeSet<Node>,
    /// The instructions of all instances.
    members: BTreeSet<Node>,
}

impl<'a> Calls<'a> {
    pub fn of(home: &'a Home, copies: &'a Copies) -> Self {
        let graph = &*home.graph;
        let indexes = home.stops[1].iter().filter_map(|stop| stop.mark.instance);
        let indexes = indexes.collect::<BTreeSet<_>>().into_iter();
        let instances: Vec<_> = indexes.map(|index| copies.instances[index]).collect();
        let mut calls = Calls {
            graph,
            starts: Vec::new(),
            start_nodes: BTreeSet::new(),
            side_doors: BTreeSet::new(),
            members: (instances.iter().flat_map(|it| nodes_of(graph, it))).collect(),
        };
        if let Some(body) = instances.iter().find(|it| !it.is_inlined) {
            calls.starts.push((Stop::at(graph, graph.entry), *body));
        } else {
            let marks = copies.entries.iter();
            calls
                .starts
                .extend(marks.filter_map(|mark| marked(graph, mark, copies, &instances)));
            for instance in instances {
                if calls.starts_of(instance).next().is_none() {
                    calls.add_unmarked(instance);
                }
            }
        }
        calls.start_nodes = calls.starts.iter().map(|(stop, _)| stop.node).collect();
        calls
    }

    fn starts_of(&self, instance: &Instance) -> impl Iterator<Item = Node> {
        let own = (self.starts.iter()).filter(move |(_, it)| std::ptr::eq(*it, instance));
        own.map(|(stop, _)| stop.node)
    }

    /// Without marks, a call begins at the first of its instructions that runs.
    fn add_unmarked(&mut self, instance: &'a Instance) {
        let graph = self.graph;
        let entry = instance.entry.and_then(|entry| graph.node_at(entry));
        let nodes = entry.map_or_else(|| nodes_of(graph, instance), |entry| vec![entry]);
        let stops: Vec<_> = nodes.into_iter().map(|it| Stop::at(graph, it)).collect();
        let doors = first_of(graph, &stops, None);
        let nodes: Vec<_> = doors.iter().map(|door| door.node).collect();
        let later = graph.downstream(&nodes);
        for door in doors {
            match later.contains(&door.node) {
                true => _ = self.side_doors.insert(door.node),
                false => self.starts.push((door, instance)),
            }
        }
    }

    /// The legs of the call that begins at `start`: from there, or from the first of `line`.
    pub fn legs(
        &self,
        image: &Image,
        start: &Stop,
        instance: &'a Instance,
        line: Option<&[Stop]>,
    ) -> Vec<Result<(Leg, &'a Instance), Refusal>> {
        let graph = self.graph;
        let inside = self.inside(start.node, instance);
        let refuse = |side, why: &str| {
            vec![Err(Refusal::Site(
                side,
                Skip::new(SkipKind::UnsafeSite, why),
            ))]
        };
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
        let mut doors: BTreeSet<Node> = self.starts_of(instance).collect();
        doors.extend(&self.side_doors);
        let hoisted = graph.forward(&[graph.entry], |node| doors.contains(&node));
        let mut own = nodes_of(graph, instance);
        own.retain(|node| {
            after.contains(node) && (doors.contains(node) || !hoisted.contains(node))
        });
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

/// The call that begins at one of GCC's marks.
fn marked<'a>(
    graph: &Graph,
    mark: &Mark,
    copies: &Copies,
    instances: &[&'a Instance],
) -> Option<(Stop, &'a Instance)> {
    let node = graph.node_at(mark.address)?;
    let begins_here = |it: &&&Instance| it.entry == Some(mark.address);
    if copies
        .instances
        .iter()
        .find(begins_here)
        .is_some_and(|it| it.is_nested)
    {
        return None;
    }
    let lead = successors(Some(node), |node| graph.bound_after(*node)).take(MAX_LEAD);
    let mut lead = lead.map(|node| graph.instructions[node].address);
    let holder = |address| instances.iter().find(|it| it.holds(address));
    let owner = instances
        .iter()
        .find(begins_here)
        .or_else(|| lead.find_map(holder))?;
    Some((Stop::at(graph, node), owner))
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
