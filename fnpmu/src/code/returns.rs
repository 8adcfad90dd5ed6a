//! Where a call ends: the function's own returns, and those of the functions that it tail-calls.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::flow::{Body, ExitPoint, When};
use super::image::Callee;
use super::program::{Function, Program};
use super::{ObjectIndex, Return, Skip};
use crate::model::SkipKind;

/// Past these limits a call is cut short at the jump, since each borrowed site slows other callers.
const MAX_BORROWED_PER_JUMP: usize = 64;
const MAX_IMPLEMENTATIONS: usize = 4;
const MAX_CHAIN: usize = 16;
const MAX_VISITS: usize = 1024;

/// A function and all the functions that it can reach by tail calls alone.
pub struct TailCallTree {
    /// The function itself comes first.
    pub members: Vec<(Function, Option<Arc<Body>>)>,
    /// Some member tail-calls the function.
    pub cycles: bool,
    pub too_many: bool,
}

impl TailCallTree {
    pub fn of(program: &mut Program, root: Function) -> TailCallTree {
        const MAX_MEMBERS: usize = 256;
        let mut tree = TailCallTree {
            members: vec![(root, program.body(root).ok())],
            cycles: false,
            too_many: false,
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
                        tree.too_many = true;
                        return tree;
                    }
                    tree.members.push((function, program.body(function).ok()));
                }
            }
        }
        tree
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

pub fn returns(program: &mut Program, root: Function, body: &Body) -> Result<Vec<Return>, Skip> {
    let mut search = ExitSearch {
        program,
        followed: vec![root],
        visits: 0,
        found: Vec::new(),
    };
    for exit in &body.exits {
        if search.cover_exit(root.object, exit, 0).is_none() {
            let (mnemonic, address) = (exit.point.mnemonic, exit.point.address);
            return Err(SkipKind::UnsafeExit.because(format!(
                "it leaves by the {mnemonic} at {address:#x}, which cannot be probed"
            )));
        }
    }
    // A cold part with no name passes for a tail callee, and may lead back to our own returns.
    let mut sites: BTreeMap<_, Return> = BTreeMap::new();
    for found in search.found {
        let borrowed = found.borrowed;
        let key = (found.site.object, found.site.address);
        sites.entry(key).or_insert(found).borrowed &= borrowed;
    }
    Ok(sites.into_values().collect())
}

struct ExitSearch<'a> {
    program: &'a mut Program,
    /// The functions whose exits are in `found`, or about to be.
    followed: Vec<Function>,
    visits: usize,
    found: Vec<Return>,
}

impl ExitSearch<'_> {
    /// Adds the sites that see one exit, which `chain` tail calls lead to. `None` if no probe can
    /// see it.
    fn cover_exit(&mut self, object: ObjectIndex, exit: &ExitPoint, chain: usize) -> Option<()> {
        if let Some(callee) = &exit.tail_callee {
            let before = (self.found.len(), self.followed.len());
            if self.follow(object, callee, chain + 1).is_some()
                && self.found.len() - before.0 <= MAX_BORROWED_PER_JUMP
            {
                return Some(());
            }
            self.found.truncate(before.0);
            self.followed.truncate(before.1);
        }
        self.found.push(Return {
            site: self.program.site(object, exit.point)?,
            borrowed: exit.borrowed || chain > 0,
            cut: exit.tail_callee.is_some(),
            condition: match exit.when {
                When::Always => None,
                When::Taken(condition) => Some(condition?),
            },
        });
        Some(())
    }

    fn follow(&mut self, object: ObjectIndex, callee: &Callee, chain: usize) -> Option<()> {
        let targets = self.program.targets(object, callee);
        if !targets.complete
            || targets.definitions != 1
            || targets.functions.len() > MAX_IMPLEMENTATIONS
        {
            return None;
        }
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
            if body.exits.len() > MAX_BORROWED_PER_JUMP {
                return None;
            }
            body.exits
                .iter()
                .try_for_each(|exit| self.cover_exit(function.object, exit, chain))?;
        }
        Some(())
    }
}
