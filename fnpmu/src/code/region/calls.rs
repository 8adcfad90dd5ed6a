//! The calls of one source function within one function of the file.

use std::collections::BTreeSet;
use std::iter::successors;

use super::sites::{before_loop, is_transparent};
use super::{Candidate, Copies, FunctionStatements, PassEnds, Refusal, Side, Statement, first_of};
use crate::binary::Instance;
use crate::code::decode::Flow;
use crate::code::flow::{Graph, Node};
use crate::code::image::Image;
use crate::model::SkipKind;

/// The most instructions between the entry statement of an inlined call and the first that is its
/// own.
const MAX_LEAD: usize = 64;

pub struct SourceCalls<'a> {
    graph: &'a Graph,
    /// Where each call begins. An unrolled loop gives one instance several starts.
    pub starts: Vec<(Candidate, &'a Instance)>,
    /// Nodes at which an instance is entered in its middle. A probe there would begin a call a
    /// second time.
    pub side_entries: BTreeSet<Node>,
    /// The instructions of all instances.
    members: BTreeSet<Node>,
}

impl<'a> SourceCalls<'a> {
    pub fn of(function: &'a FunctionStatements, copies: &'a Copies) -> Self {
        let graph = &*function.graph;
        let indexes = function.candidates[1].iter();
        let indexes: BTreeSet<_> = indexes.filter_map(|it| it.statement.instance).collect();
        let instances: Vec<_> = indexes.iter().map(|&it| copies.instances[it]).collect();
        let members = instances.iter().flat_map(|it| nodes_of(graph, it));
        let mut calls = SourceCalls {
            graph,
            starts: Vec::new(),
            side_entries: BTreeSet::new(),
            members: members.collect(),
        };
        if let Some(body) = instances.iter().find(|it| !it.is_inlined) {
            calls.starts = vec![(Candidate::at(graph, graph.entry), *body)];
        } else {
            let marked = |statement| call_at(graph, statement, copies, &instances);
            calls.starts = copies.entries.iter().filter_map(marked).collect();
            for instance in instances {
                if calls.starts_of(instance).next().is_none() {
                    calls.add_unmarked(instance);
                }
            }
        }
        calls
    }

    fn starts_of(&self, instance: &Instance) -> impl Iterator<Item = Node> {
        let all = self.starts.iter();
        all.filter_map(move |(start, it)| std::ptr::eq(*it, instance).then_some(start.node))
    }

    /// Adds the calls of an instance that has no entry statement. Each begins at the first of its
    /// instructions that runs.
    fn add_unmarked(&mut self, instance: &'a Instance) {
        let graph = self.graph;
        let entry = instance.entry.and_then(|entry| graph.node_at(entry));
        let nodes = entry.map_or_else(|| nodes_of(graph, instance), |entry| vec![entry]);
        let candidates: Vec<_> = nodes.iter().map(|&it| Candidate::at(graph, it)).collect();
        let entries = first_of(graph, &candidates, None);
        let nodes: Vec<_> = entries.iter().map(|entry| entry.node).collect();
        let later = graph.downstream(&nodes);
        for entry in entries {
            match later.contains(&entry.node) {
                true => _ = self.side_entries.insert(entry.node),
                false => self.starts.push((entry, instance)),
            }
        }
    }

    /// The passes of the call that begins at `start`: from there, or from the first of `line`.
    pub fn passes(
        &self,
        image: &Image,
        start: &Candidate,
        instance: &Instance,
        line: Option<&[Candidate]>,
    ) -> Result<Vec<PassEnds>, Refusal> {
        let graph = self.graph;
        let inside = self.inside(start.node, instance);
        let is_inside = |node| inside.contains(&node);
        let refusal = |side, why: &str| Refusal::Site(side, SkipKind::UnsafeSite.because(why));
        let end_at = |node| {
            let mut end = Candidate::at(graph, node);
            end.statement.order = usize::MAX;
            end
        };
        let mut to = Vec::new();
        for &node in &inside {
            let instruction = &graph.instructions[node];
            if graph.exits.contains(&node) && matches!(instruction.flow, Flow::Branch { .. }) {
                return Err(refusal(Side::To, "it ends in a conditional tail call"));
            } else if graph.exits.contains(&node) {
                to.push(end_at(node));
            }
            for &next in graph.next[node].iter().filter(|&&next| !is_inside(next)) {
                // Where other paths meet this one, they would hit the probe too.
                let is_shared = graph.previous[next].iter().any(|&it| !is_inside(it));
                let stays = is_shared && node != start.node && is_transparent(image, instruction);
                to.push(end_at(if stays { node } else { next }));
            }
        }
        let from = match line {
            Some(line) => {
                let mut own = line.to_vec();
                own.retain(|candidate| is_inside(candidate.node));
                first_of(graph, &own, Some(start))
            }
            None if inside.is_empty() => Vec::new(),
            None if graph.previous[start.node].iter().any(|&it| is_inside(it)) => {
                let why = "it begins with a loop, whose turns look like calls";
                before_loop(image, graph, start, is_inside).ok_or(refusal(Side::From, why))?
            }
            None => vec![*start],
        };
        let pass = |from| PassEnds {
            from,
            to: to.clone(),
        };
        Ok(from.into_iter().map(pass).collect())
    }

    /// The nodes that run from `start` on while some code of the instance is still to come.
    fn inside(&self, start: Node, instance: &Instance) -> BTreeSet<Node> {
        let graph = self.graph;
        if !instance.is_inlined {
            return graph.forward(&graph.roots(), |_| false);
        }
        let is_member = |node| self.members.contains(&node);
        let is_foreign_call =
            |node: Node| matches!(graph.instructions[node].flow, Flow::Call(_)) && !is_member(node);
        let starts: BTreeSet<Node> = self.starts.iter().map(|(it, _)| it.node).collect();
        let is_beyond = |node| node != start && starts.contains(&node) || is_foreign_call(node);
        let mut after = graph.forward(&[start], is_beyond);
        after.retain(|&node| !is_beyond(node));
        // Instructions that were hoisted above the start can come round again in the caller's loop.
        let mut entries: BTreeSet<Node> = self.starts_of(instance).collect();
        entries.extend(&self.side_entries);
        let hoisted = graph.forward(&[graph.entry], |node| entries.contains(&node));
        let mut own = nodes_of(graph, instance);
        own.retain(|node| {
            after.contains(node) && (entries.contains(node) || !hoisted.contains(node))
        });
        let mut inside = graph.backward(&own, |node| node == start || !after.contains(&node));
        inside.retain(|node| after.contains(node));
        // Two instances can share their last instructions, which are then ascribed to one.
        let seeds: Vec<Node> = inside.iter().copied().collect();
        let belongs = |node| inside.contains(&node) || is_member(node) && after.contains(&node);
        let reached = graph.forward(&seeds, |node| !belongs(node));
        reached.into_iter().filter(|&node| belongs(node)).collect()
    }
}

/// The call that begins at one of the statements with which GCC marks an inlined entry.
fn call_at<'a>(
    graph: &Graph,
    statement: &Statement,
    copies: &Copies,
    instances: &[&'a Instance],
) -> Option<(Candidate, &'a Instance)> {
    let node = graph.node_at(statement.address)?;
    let begins_here = |it: &&&Instance| it.entry == Some(statement.address);
    let marked = copies.instances.iter().find(begins_here);
    if marked.is_some_and(|it| it.is_nested) {
        return None;
    }
    let lead = successors(Some(node), |node| graph.sole_successor(*node)).take(MAX_LEAD);
    let mut lead = lead.map(|node| graph.instructions[node].address);
    let holder = |address| instances.iter().find(|it| it.holds(address));
    let owner = instances.iter().find(begins_here);
    let owner = owner.or_else(|| lead.find_map(holder))?;
    Some((Candidate::at(graph, node), owner))
}

fn nodes_of(graph: &Graph, instance: &Instance) -> Vec<Node> {
    let all = &graph.instructions;
    let at = |address| all.partition_point(|it| it.address < address);
    let mut done = 0;
    let stretches = instance.code.iter().map(|code| {
        let nodes = at(code.start).max(done)..at(code.end);
        done = done.max(nodes.end);
        nodes
    });
    stretches.flatten().collect()
}
