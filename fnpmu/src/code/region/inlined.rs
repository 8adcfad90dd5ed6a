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
        let outermost = copies
            .instances
            .iter()
            .enumerate()
            .filter(|(_, it)| !it.is_nested);
        let first_instructions = outermost.flat_map(|(index, instance)| {
            instance.code.iter().map(move |code| Statement {
                address: code.start,
                instance: Some(index),
                ..Statement::default()
            })
        });
        found.add((&mut self.program, object), Side::To, first_instructions)?;
        found.add(
            (&mut self.program, object),
            Side::From,
            line.unwrap_or_default().iter().copied(),
        )?;
        let mut chooser = SiteChooser::new(&mut self.program, object);
        for skip in found.failures[1].values() {
            chooser.skip_copy(Refusal::Site(Side::From, skip.clone()));
        }
        for function in found.functions.values() {
            let image = chooser.program.image(object);
            // What GCC splits off is called by the rest of the function, and is no call of it.
            if line.is_none()
                && image
                    .name(function.graph.start())
                    .is_some_and(|it| it.contains(".part."))
            {
                continue;
            }
            let calls = SourceCalls::of(function, copies);
            let has_side_entries = !calls.side_entries.is_empty();
            let passes: Vec<_> = calls
                .starts
                .iter()
                .flat_map(|(start, instance)| {
                    calls.passes(
                        image,
                        start,
                        instance,
                        line.map(|_| &function.candidates[0][..]),
                    )
                })
                .collect();
            chooser
                .bounds
                .caveats
                .extend(has_side_entries.then_some(Caveat::SideEntry));
            for pass in passes {
                let (pass, instance) = match pass {
                    Ok(pass) => pass,
                    Err(refusal) => {
                        chooser.skip_copy(refusal);
                        continue;
                    }
                };
                let is_tail_call = |candidate: &Candidate| {
                    let last = &function.graph.instructions[candidate.node];
                    function.graph.exits.contains(&candidate.node)
                        && last.flow != Flow::Return
                        && instance.holds(last.address)
                };
                chooser
                    .bounds
                    .caveats
                    .extend(pass.to.iter().any(is_tail_call).then_some(Caveat::TailCall));
                chooser.add_pass(&function.graph, &pass);
                if line.is_none() {
                    chooser.check_moved_accesses(&function.graph, &pass, &instance.code);
                } else if !pass.to.is_empty() {
                    let found = caveats(&function.graph, &pass, std::slice::from_ref(&pass));
                    chooser.bounds.caveats.extend(found);
                }
            }
        }
        chooser.finish()
    }
}
