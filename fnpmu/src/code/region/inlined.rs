//! Where each copy of a function begins and ends, though an inlined one has no call or return.

use super::between::doubts;
use super::calls::Calls;
use super::settle::Settler;
use super::{Bounds, Doubt, Homes, Mark, Refusal, Side, Stop};
use crate::binary::Instance;
use crate::code::decode::Flow;
use crate::code::{ObjectIndex, Scope};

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
            let has_side_doors = !calls.side_doors.is_empty();
            let legs: Vec<_> = (calls.starts.iter())
                .flat_map(|(start, instance)| {
                    calls.legs(image, start, instance, line.map(|_| &home.stops[0][..]))
                })
                .collect();
            settler
                .bounds
                .doubts
                .extend(has_side_doors.then_some(Doubt::SideDoor));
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
