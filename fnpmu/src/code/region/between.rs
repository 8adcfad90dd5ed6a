//! Of the many places that a line table gives for two lines, those that a pass goes through once.
//!
//! A line has several statements, and the compiler copies them when it inlines, unrolls a loop or
//! duplicates a tail. So the two ends take turns: FROM counts where it can be the first of its
//! line since the function began or TO was passed, and TO where it can be the first since FROM.

use std::collections::BTreeSet;
use std::ops::Range;

use super::settle::{Settler, before_loop};
use super::{Anchor, Bounds, Doubt, Home, Homes, Leg, Mark, Refusal, Side, Stop, first_of};
use crate::code::flow::{Graph, Node};
use crate::code::{ObjectIndex, Scope};

impl Scope {
    /// `own` is the code of the lines between the two, as far as it is known.
    pub fn between(
        &mut self,
        object: ObjectIndex,
        ends: [&Anchor; 2],
        own: &[Range<u64>],
    ) -> Result<Bounds, Refusal> {
        self.program.refuel();
        let mut homes = Homes::default();
        for (side, end) in [Side::From, Side::To].into_iter().zip(ends) {
            homes.add((&mut self.program, object), side, end.marks(side))?;
        }
        let mut settler = Settler::new(&mut self.program, object);
        let is_cycle = ends[0] == ends[1];
        let functions: Vec<_> = (homes.functions.values())
            .map(|home| (home, legs(&settler, home, ends[0], is_cycle)))
            .collect();
        let all_legs = || functions.iter().flat_map(|(_, legs)| legs);
        let is_local = !functions.is_empty()
            && homes.failures.iter().all(|failures| failures.is_empty())
            && (functions.iter()).all(|(home, legs)| !legs.is_empty() && !home.graph.is_partial);
        if is_local
            && !is_cycle
            && all_legs().all(|leg| leg.to.is_empty())
            && functions.iter().any(|(home, _)| !home.stops[1].is_empty())
        {
            return Err(Refusal::Unreachable);
        }

        let [from_failures, to_failures] = &homes.failures;
        let is_open = all_legs().any(|leg| leg.to.is_empty()) || !from_failures.is_empty();
        for (home, legs) in &functions {
            for leg in legs {
                settler.add_leg(&home.graph, leg);
                if !is_cycle && !home.stops[1].is_empty() {
                    settler.bounds.doubts.extend(doubts(&home.graph, leg, legs));
                    settler.look_for_strays(&home.graph, leg, own);
                }
            }
            if is_cycle {
                let stops = legs.iter().map(|leg| &leg.from);
                stops.for_each(|stop| _ = settler.add_end(&home.graph, stop));
            } else if is_open {
                for stop in first_of(&home.graph, &home.stops[1], None) {
                    settler.add_end(&home.graph, &stop)?;
                }
            }
        }
        // A site that is given has been proven already, and needs no graph.
        match ends[0] {
            Anchor::Sites(sites) => {
                let unseen = sites
                    .iter()
                    .filter(|site| all_legs().all(|leg| leg.from.mark.address != site.address.0));
                settler.bounds.from.extend(unseen.cloned());
            }
            Anchor::Line(_) => (from_failures.values())
                .for_each(|skip| settler.lose(Refusal::Site(Side::From, skip.clone()))),
        }
        match (
            ends[1],
            to_failures
                .iter()
                .find(|(start, _)| !from_failures.contains_key(start)),
        ) {
            (Anchor::Sites(sites), _) => settler.bounds.to.extend(sites.iter().cloned()),
            (Anchor::Line(_), Some((_, skip))) if is_open => {
                return Err(Refusal::Site(Side::To, skip.clone()));
            }
            (Anchor::Line(_), _) => {}
        }
        settler.finish()
    }
}

impl Anchor {
    /// A marker is an instruction of its own, so a line at its address has begun before it.
    fn marks(&self, side: Side) -> Vec<Mark> {
        let mark = |address| Mark {
            address,
            order: usize::MAX - side as usize,
            ..Mark::default()
        };
        match self {
            Anchor::Sites(sites) => sites.iter().map(|site| mark(site.address.0)).collect(),
            Anchor::Line(marks) => marks.clone(),
        }
    }
}

fn legs(settler: &Settler, home: &Home, from: &Anchor, is_cycle: bool) -> Vec<Leg> {
    let (graph, [froms, tos]) = (&*home.graph, &home.stops);
    let leg = |from: &Stop| Leg {
        from: *from,
        to: if is_cycle {
            Vec::new()
        } else {
            first_of(graph, tos, Some(from))
        },
    };
    if matches!(from, Anchor::Sites(_)) {
        return froms.iter().map(leg).collect();
    }
    let mut legs: Vec<Leg> = first_of(graph, froms, None).iter().map(leg).collect();
    let (mut next, mut followed) = (0, Vec::new());
    while let Some(current) = legs.get(next) {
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
            let begins_line = |stop: &&Stop| {
                let marks = || legs.iter().map(|leg| leg.from.mark);
                marks().any(|it| it.column == stop.mark.column)
                    || marks().all(|it| it.instance != stop.mark.instance)
            };
            let again: Vec<Stop> = froms.iter().filter(begins_line).copied().collect();
            for stop in first_of(graph, &again, Some(&turn)) {
                if legs.iter().all(|leg| leg.from.node != stop.node) {
                    legs.push(leg(&stop));
                }
            }
        }
        next += 1;
    }
    let image = settler.program.image(settler.object);
    let moved = legs.into_iter().flat_map(|leg| {
        let inside = within(graph, &leg);
        let is_head = leg.from.mark.is_overtaken && !leg.to.is_empty() && restarts(&leg, &inside);
        let repeats = |node| inside.contains(&node) && leg.to.iter().all(|to| to.node != node);
        let ways = is_head
            .then(|| before_loop(image, graph, &leg.from, repeats))
            .flatten();
        ways.unwrap_or(vec![leg.from])
            .into_iter()
            .map(move |from| Leg {
                from,
                to: leg.to.clone(),
            })
    });
    moved.collect()
}

/// What can run after FROM, up to and including TO.
fn within(graph: &Graph, leg: &Leg) -> BTreeSet<Node> {
    graph.forward(&graph.next[leg.from.node], |node| {
        leg.to.iter().any(|to| to.node == node)
    })
}

fn restarts(leg: &Leg, inside: &BTreeSet<Node>) -> bool {
    inside.contains(&leg.from.node) && leg.to.iter().all(|to| to.node != leg.from.node)
}

pub fn doubts(graph: &Graph, leg: &Leg, legs: &[Leg]) -> Vec<Doubt> {
    if leg.to.is_empty() {
        return vec![Doubt::Unfinished];
    } else if leg
        .to
        .iter()
        .any(|to| to.node == leg.from.node && to.rank() > leg.from.rank())
    {
        return Vec::new();
    }
    let mut inside = within(graph, leg);
    inside.retain(|node| leg.to.iter().all(|to| to.node != *node));
    let again = legs.iter().any(|other| inside.contains(&other.from.node));
    let escapes = !inside.is_disjoint(&graph.exits);
    let found = [
        again.then_some(Doubt::Restarts),
        escapes.then_some(Doubt::Escapes),
    ];
    found.into_iter().flatten().collect()
}
