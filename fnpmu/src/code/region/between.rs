//! Chooses, among the many addresses that a line table gives for two lines, those that a pass goes
//! through once.
//!
//! A line has several statements, and the compiler copies them when it inlines, unrolls a loop or
//! duplicates a tail. So the two ends take turns: FROM counts where it can be the first of its
//! line since the function began or TO was passed, and TO where it can be the first since FROM.

use std::collections::BTreeSet;
use std::ops::Range;

use super::sites::{SiteChooser, before_loop};
use super::{
    Bounds, Candidate, Caveat, EndLocation, FunctionStatements, PassEnds, Refusal, Side, Statement,
    StatementsByFunction, first_of,
};
use crate::code::flow::{Graph, Node};
use crate::code::{ObjectIndex, Planner};

impl Planner {
    /// The sites of a region between two ends. `own` is the code of the lines between them, if
    /// known.
    pub fn between(
        &mut self,
        object: ObjectIndex,
        ends: [&EndLocation; 2],
        own: &[Range<u64>],
    ) -> Result<Bounds, Refusal> {
        self.program.reset_work_limit();
        let mut found = StatementsByFunction::default();
        for (side, end) in [Side::From, Side::To].into_iter().zip(ends) {
            found.add((&mut self.program, object), side, end.statements(side))?;
        }
        let mut chooser = SiteChooser::new(&mut self.program, object);
        let is_cycle = ends[0] == ends[1];
        let with_passes = |function| (function, passes(&chooser, function, ends[0], is_cycle));
        let functions: Vec<_> = found.functions.values().map(with_passes).collect();
        let all_passes = || functions.iter().flat_map(|(_, passes)| passes);
        let has_to = |function: &FunctionStatements| !function.candidates[1].is_empty();
        let is_local = found.failures.iter().all(|failures| failures.is_empty())
            && functions
                .iter()
                .all(|(function, passes)| !passes.is_empty() && !function.graph.is_partial);
        if is_local
            && !is_cycle
            && all_passes().all(|pass| pass.to.is_empty())
            && found.functions.values().any(has_to)
        {
            return Err(Refusal::Unreachable);
        }

        let [from_failures, to_failures] = &found.failures;
        let is_open = all_passes().any(|pass| pass.to.is_empty()) || !from_failures.is_empty();
        for (function, passes) in &functions {
            let graph = &function.graph;
            for pass in passes {
                chooser.add_pass(graph, pass);
                if is_cycle {
                    _ = chooser.add_end(graph, &pass.from);
                } else if has_to(function) {
                    chooser.bounds.caveats.extend(caveats(graph, pass, passes));
                    chooser.check_moved_accesses(graph, pass, own);
                }
            }
            if is_open && !is_cycle {
                for candidate in first_of(graph, &function.candidates[1], None) {
                    chooser.add_end(graph, &candidate)?;
                }
            }
        }
        // A site that the user gave has been checked already, and needs no graph.
        match ends[0] {
            EndLocation::Sites(sites) => {
                let unseen = sites.iter().filter(|site| {
                    all_passes().all(|pass| pass.from.statement.address != site.address.0)
                });
                chooser.bounds.from.extend(unseen.cloned());
            }
            EndLocation::Line(_) => from_failures
                .values()
                .for_each(|skip| chooser.skip_copy(Refusal::Site(Side::From, skip.clone()))),
        }
        let mut only_to = to_failures.iter();
        if let EndLocation::Sites(sites) = ends[1] {
            chooser.bounds.to.extend(sites.iter().cloned());
        } else if is_open
            && let Some((_, skip)) = only_to.find(|(start, _)| !from_failures.contains_key(start))
        {
            return Err(Refusal::Site(Side::To, skip.clone()));
        }
        chooser.finish()
    }
}

impl EndLocation {
    /// The end as statements. A marker is an instruction of its own, so it ranks after a line at
    /// its address.
    fn statements(&self, side: Side) -> Vec<Statement> {
        let statement = |address| Statement {
            address,
            order: usize::MAX - side as usize,
            ..Statement::default()
        };
        match self {
            EndLocation::Sites(sites) => {
                sites.iter().map(|site| statement(site.address.0)).collect()
            }
            EndLocation::Line(statements) => statements.clone(),
        }
    }
}

fn passes(
    chooser: &SiteChooser,
    function: &FunctionStatements,
    from: &EndLocation,
    is_cycle: bool,
) -> Vec<PassEnds> {
    let (graph, [froms, tos]) = (&*function.graph, &function.candidates);
    let pass = |from: &Candidate| PassEnds {
        from: *from,
        to: if is_cycle {
            Vec::new()
        } else {
            first_of(graph, tos, Some(from))
        },
    };
    if matches!(from, EndLocation::Sites(_)) {
        return froms.iter().map(pass).collect();
    }
    let mut passes: Vec<PassEnds> = first_of(graph, froms, None).iter().map(pass).collect();
    let (mut next, mut followed) = (0, Vec::new());
    while let Some(current) = passes.get(next) {
        let turns = if is_cycle {
            vec![current.from]
        } else {
            current.to.clone()
        };
        for turn in turns {
            if followed.contains(&turn) {
                continue;
            }
            followed.push(turn);
            // The rest of a line, such as the step of a `for`, can come after TO.
            let begins_line = |candidate: &&Candidate| {
                let statements = || passes.iter().map(|pass| pass.from.statement);
                statements().any(|it| it.column == candidate.statement.column)
                    || statements().all(|it| it.instance != candidate.statement.instance)
            };
            let again: Vec<Candidate> = froms.iter().filter(begins_line).copied().collect();
            for candidate in first_of(graph, &again, Some(&turn)) {
                if passes.iter().all(|pass| pass.from.node != candidate.node) {
                    passes.push(pass(&candidate));
                }
            }
        }
        next += 1;
    }
    let image = chooser.program.image(chooser.object);
    let mut moved = Vec::new();
    for pass in passes {
        let inside = pass.inside(graph);
        let repeats = |node| inside.contains(&node);
        let is_head =
            pass.from.statement.is_overtaken && !pass.to.is_empty() && repeats(pass.from.node);
        let predecessors = is_head.then(|| before_loop(image, graph, &pass.from, repeats));
        for from in predecessors.flatten().unwrap_or(vec![pass.from]) {
            let to = pass.to.clone();
            moved.push(PassEnds { from, to });
        }
    }
    moved
}

impl PassEnds {
    /// The nodes that can run after FROM and before TO.
    fn inside(&self, graph: &Graph) -> BTreeSet<Node> {
        let is_end = |node| self.to.iter().any(|to| to.node == node);
        let mut inside = graph.forward(&graph.next[self.from.node], is_end);
        inside.retain(|&node| !is_end(node));
        inside
    }
}

pub fn caveats(graph: &Graph, pass: &PassEnds, passes: &[PassEnds]) -> Vec<Caveat> {
    let ends_at_once = |to: &Candidate| to.node == pass.from.node && to.rank() > pass.from.rank();
    if pass.to.is_empty() {
        return vec![Caveat::Unfinished];
    } else if pass.to.iter().any(ends_at_once) {
        return Vec::new();
    }
    let inside = pass.inside(graph);
    let again = passes.iter().any(|other| inside.contains(&other.from.node));
    let restarts = again.then_some(Caveat::Restarts);
    let escapes = (!inside.is_disjoint(&graph.exits)).then_some(Caveat::Escapes);
    restarts.into_iter().chain(escapes).collect()
}
