//! Where each copy of a function begins and ends, though an inlined one has no call or return.

use super::between::caveats;
use super::calls::SourceCalls;
use super::sites::SiteChooser;
use super::{Bounds, Candidate, Caveat, Refusal, Side, Statement, StatementsByFunction};
use crate::binary::Instance;
use crate::code::decode::Flow;
use crate::code::{ObjectIndex, Planner};

/// The instances of one source function, and the statements that GCC puts where each call begins.
pub struct Copies<'a> {
    pub instances: Vec<&'a Instance>,
    pub entries: Vec<Statement>,
}

impl Planner {
    /// The sites of a region from a line, or else from the function's start, to wherever the
    /// function ends.
    pub fn until_end(
        &mut self,
        object: ObjectIndex,
        line: Option<&[Statement]>,
        copies: &Copies,
    ) -> Result<Bounds, Refusal> {
        self.program.reset_work_limit();
        let mut found = StatementsByFunction::default();
        let instances = copies.instances.iter().enumerate();
        let outermost = instances.filter(|(_, it)| !it.is_nested);
        let first_instructions = outermost.flat_map(|(index, instance)| {
            instance.code.iter().map(move |code| Statement {
                address: code.start,
                instance: Some(index),
                ..Statement::default()
            })
        });
        found.add((&mut self.program, object), Side::To, first_instructions)?;
        let statements = line.unwrap_or_default().iter().copied();
        found.add((&mut self.program, object), Side::From, statements)?;
        let mut chooser = SiteChooser::new(&mut self.program, object);
        for skip in found.failures[1].values() {
            chooser.skip_copy(Refusal::Site(Side::From, skip.clone()));
        }
        for function in found.functions.values() {
            let graph = &function.graph;
            // What GCC splits off is called by the rest of the function, and is no call of it.
            let name = chooser.program.image(object).name(graph.start());
            if line.is_none() && name.is_some_and(|it| it.contains(".part.")) {
                continue;
            }
            let calls = SourceCalls::of(function, copies);
            if !calls.side_entries.is_empty() {
                chooser.bounds.caveats.insert(Caveat::SideEntry);
            }
            let from = line.map(|_| &function.candidates[0][..]);
            for (start, instance) in &calls.starts {
                let is_tail_call = |candidate: &Candidate| {
                    let last = &graph.instructions[candidate.node];
                    graph.exits.contains(&candidate.node)
                        && last.flow != Flow::Return
                        && instance.holds(last.address)
                };
                let passes = calls.passes(chooser.program.image(object), start, instance, from);
                let passes = passes.map_err(|refusal| chooser.skip_copy(refusal));
                for pass in passes.unwrap_or_default() {
                    if pass.to.iter().any(is_tail_call) {
                        chooser.bounds.caveats.insert(Caveat::TailCall);
                    }
                    chooser.add_pass(graph, &pass);
                    if line.is_none() {
                        chooser.check_moved_accesses(graph, &pass, &instance.code);
                    } else if !pass.to.is_empty() {
                        let found = caveats(graph, &pass, std::slice::from_ref(&pass));
                        chooser.bounds.caveats.extend(found);
                    }
                }
            }
        }
        chooser.finish()
    }
}
