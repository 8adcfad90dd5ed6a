//! Where a call ends: the function's own returns, and those of the functions that it tail-calls.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::flow::{Body, EarlyExit, Epilogue, ExitPoint, When};
use super::image::Callee;
use super::program::{Function, Program};
use super::{EntrySp, ObjectIndex, Return, Site, Skip, known};
use crate::binary::LinkAddress;
use crate::model::SkipKind;

/// Past these limits a call is cut short at the jump, since each borrowed site slows other callers.
/// A process runs only one of an IFUNC's implementations, so the first is a limit for each.
const MAX_BORROWED: usize = 64;
const MAX_IMPLEMENTATIONS: usize = 24;
const MAX_CHAIN: usize = 16;
const MAX_VISITS: usize = 1024;

/// A function and all the functions that it can reach by tail calls alone.
pub struct TailCallTree {
    /// The function itself comes first.
    pub members: Vec<(Function, Option<Arc<Body>>)>,
    /// Some member tail-calls the function.
    pub cycles: bool,
}

impl TailCallTree {
    pub fn of(program: &mut Program, root: Function) -> TailCallTree {
        const MAX_MEMBERS: usize = 256;
        let mut tree = TailCallTree {
            members: vec![(root, program.body(root).ok())],
            cycles: false,
        };
        let mut done = 0;
        while let Some((Function { object, .. }, body)) = tree.members.get(done).cloned() {
            done += 1;
            let Some(body) = body else { continue };
            let run_into: Vec<Callee> = body.runs_into.iter().copied().map(Callee::Local).collect();
            for callee in body.tail_callees().chain(&run_into) {
                for function in program.targets(object, callee).functions {
                    tree.cycles |= function == root;
                    if tree.members.iter().any(|member| member.0 == function) {
                        continue;
                    }
                    if tree.members.len() == MAX_MEMBERS {
                        return tree;
                    }
                    tree.members.push((function, program.body(function).ok()));
                }
            }
        }
        tree
    }

    /// Whether a call can run other functions than its tail callees, and go on afterwards. Only
    /// then can it be unwound, or switch fibers, other than in a signal handler.
    pub fn makes_calls(&self, program: &Program) -> bool {
        self.members.iter().any(|(function, body)| {
            let image = program.image(function.object);
            let is_fatal = |callee| image.callee_name(callee).is_some_and(known::ends_process);
            body.as_ref()
                .is_none_or(|body| !body.callees.iter().all(is_fatal))
        })
    }

    /// Whether a call, once under way, can jump to `address` in the function's own object.
    pub fn jumps_to(&self, address: u64) -> bool {
        let root = self.members[0].0;
        let near = self
            .members
            .iter()
            .filter(|member| member.0.object == root.object);
        self.cycles && address == root.address || { near }.any(|(function, body)| {
            *function != root && function.address == address
                || body
                    .iter()
                    .any(|body| body.jump_targets.binary_search(&address).is_ok())
        })
    }
}

/// A return or a cut tail call, with the epilogue whose emulated exits could stand for it.
pub struct Found {
    plain: Return,
    epilogue: Option<Epilogue>,
}

/// Finds every instruction at which a call of `root` that leaves by `exits` can end. Unless it
/// `follows_tail_calls`, a call ends at its tail call.
pub fn find<'a>(
    program: &mut Program,
    root: Function,
    exits: impl IntoIterator<Item = &'a ExitPoint>,
    follows_tail_calls: bool,
) -> Result<Vec<Found>, Skip> {
    let mut search = ExitSearch {
        program,
        follows_tail_calls,
        followed: vec![root],
        visits: 0,
        found: Vec::new(),
    };
    for exit in exits {
        if search.cover_exit(root.object, exit, 0).is_none() {
            let (mnemonic, address) = (exit.point.mnemonic, exit.point.address);
            return Err(SkipKind::UnsafeExit.because(format!(
                "it leaves by the {mnemonic} at {address:#x}, which cannot be probed"
            )));
        }
    }
    Ok(search.found)
}

/// An address in one of a process's objects.
pub type Location = (ObjectIndex, LinkAddress);

impl Site {
    pub fn location(&self) -> Location {
        (self.object, self.address)
    }
}

/// Puts a probe on each exit instruction itself.
pub fn on_returns(found: Vec<Found>) -> Vec<Return> {
    one_for_each_site(found.into_iter().map(|found| found.plain))
}

/// Puts probes before the epilogue of each return that has one, and on the other exits themselves.
/// No epilogue may hold a site that `is_reserved`, whose probe must run while the call is open.
pub fn before_epilogues(
    program: &Program,
    found: Vec<Found>,
    is_reserved: impl Fn(Location) -> bool,
) -> Vec<Return> {
    let plain_sites: BTreeSet<_> = found.iter().map(|it| it.plain.site.location()).collect();
    let early = |Found { plain, epilogue }: &Found| -> Option<Vec<Return>> {
        let (epilogue, object) = (epilogue.as_ref()?, plain.site.object);
        let mut locations = epilogue
            .addresses
            .iter()
            .map(|&at| (object, LinkAddress(at)));
        let probe = |exit: &EarlyExit| {
            let site = program.site(object, exit.point)?;
            (!plain_sites.contains(&site.location())).then_some(Return {
                site,
                borrowed: plain.borrowed || exit.borrowed,
                cut: false,
                entry_sp: exit.entry_sp,
                condition: exit.condition,
                remaining: exit.remaining,
                remaining_otherwise: None,
            })
        };
        (!locations.any(&is_reserved)).then(|| epilogue.exits.iter().map(probe).collect())?
    };
    let found: Vec<_> = found.iter().map(|it| (&it.plain, early(it))).collect();
    // Functions that share a return may see different paths to it. If one needs the probe on the
    // return itself, that serves them all.
    let unmoved = found.iter().filter(|(_, early)| early.is_none());
    let unmoved: BTreeSet<_> = unmoved.map(|(plain, _)| plain.site.location()).collect();
    one_for_each_site(found.into_iter().flat_map(|(plain, early)| match early {
        Some(early) if !unmoved.contains(&plain.site.location()) => early,
        _ => vec![plain.clone()],
    }))
}

/// Merges the probes on one instruction. A cold part with no name passes for a tail callee, and may
/// lead back to the function's own returns. A conditional jump may have an epilogue on each side.
fn one_for_each_site(returns: impl Iterator<Item = Return>) -> Vec<Return> {
    let mut sites = BTreeMap::<Location, Return>::new();
    for new in returns {
        match sites.entry(new.site.location()) {
            Entry::Vacant(entry) => _ = entry.insert(new),
            Entry::Occupied(entry) => {
                let known = entry.into_mut();
                known.borrowed &= new.borrowed;
                if known.condition != new.condition {
                    known.remaining_otherwise = Some(new.remaining);
                }
            }
        }
    }
    sites.into_values().collect()
}

struct ExitSearch<'a> {
    program: &'a mut Program,
    follows_tail_calls: bool,
    /// The functions whose exits are in `found`, or about to be.
    followed: Vec<Function>,
    visits: usize,
    found: Vec<Found>,
}

impl ExitSearch<'_> {
    /// Adds the sites that see one exit, which `chain` tail calls lead to, and returns how many of
    /// them one process can reach. `None` if no probe can see it.
    fn cover_exit(&mut self, object: ObjectIndex, exit: &ExitPoint, chain: usize) -> Option<usize> {
        if let Some(callee) = exit
            .tail_callee
            .as_ref()
            .filter(|_| self.follows_tail_calls)
        {
            let before = (self.found.len(), self.followed.len());
            if let Some(reachable) = self.follow(object, callee, chain + 1) {
                return Some(reachable);
            }
            self.found.truncate(before.0);
            self.followed.truncate(before.1);
        }
        let plain = Return {
            site: self.program.site(object, exit.point)?,
            borrowed: exit.borrowed || chain > 0,
            cut: exit.tail_callee.is_some(),
            condition: match exit.when {
                When::Always => None,
                When::Taken(condition) => Some(condition?),
            },
            entry_sp: EntrySp::AboveSp(0),
            remaining: 0,
            remaining_otherwise: None,
        };
        let epilogue = exit.epilogue.clone();
        self.found.push(Found { plain, epilogue });
        Some(1)
    }

    /// Adds the exits of `callee`, and returns how many of them one process can reach.
    fn follow(&mut self, object: ObjectIndex, callee: &Callee, chain: usize) -> Option<usize> {
        let targets = self.program.targets(object, callee);
        if !targets.complete
            || targets.definitions != 1
            || targets.functions.len() > MAX_IMPLEMENTATIONS
        {
            return None;
        }
        let mut most = 0;
        for function in targets.functions {
            if self.followed.contains(&function) {
                continue;
            }
            self.visits += 1;
            let image = self.program.image(function.object);
            if chain > MAX_CHAIN
                || self.visits > MAX_VISITS
                || super::go::is_assembly(image, function.address)
            {
                return None;
            }
            self.followed.push(function);
            let body = self.program.body(function).ok()?;
            let mut reachable = 0;
            for exit in &body.exits {
                reachable += self.cover_exit(function.object, exit, chain)?;
                if reachable > MAX_BORROWED {
                    return None;
                }
            }
            most = most.max(reachable);
        }
        Some(most)
    }
}
