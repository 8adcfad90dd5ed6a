//! Plans the probes for functions of one process.

use std::collections::HashMap;
use std::sync::Arc;

use super::flow::Body;
use super::program::{Function, Program};
use super::proof::{UretprobeProver, Verdict};
use super::returns::{TailCallTree, returns};
use super::veto::ProcessFeatures;
use super::{
    Conditions, Entry, Exit, ExitChoice, GoScheduler, ObjectIndex, Probes, Skip, entry, go,
};
use crate::binary::{LinkAddress, Object};
use crate::model::SkipKind;

/// Plans probes in the objects that one process maps. Functions are analysed on demand, and each
/// only once.
pub struct Planner {
    pub(super) program: Program,
    conditions: Conditions,
    prover: UretprobeProver,
    features: Option<ProcessFeatures>,
    schedulers: HashMap<ObjectIndex, Result<GoScheduler, Skip>>,
}

impl Planner {
    /// The first of `objects` must be the executable.
    pub fn new(objects: Vec<Arc<Object>>, conditions: Conditions) -> Planner {
        Planner {
            program: Program::new(objects, conditions.file_wide),
            conditions,
            prover: UretprobeProver::default(),
            features: None,
            schedulers: HashMap::new(),
        }
    }

    /// The probes for the function at `address`. With a `size` of 0, unwind data gives its bounds.
    pub fn probes(
        &mut self,
        object: ObjectIndex,
        address: LinkAddress,
        size: u64,
    ) -> Result<Probes, Skip> {
        let function = Function {
            object,
            address: address.0,
        };
        self.program.reset_work_limit();
        if self.conditions.choice == ExitChoice::Uretprobe && self.features().go {
            return Err(SkipKind::UretprobeOnGo
                .because("a uretprobe would crash a program with a Go runtime"));
        }
        let is_go = self.program.image(object).is_go(address.0);
        if is_go {
            go::check_supported(self.program.image(object), address.0)?;
        }
        let body = self.program.sized_body(function, size)?;
        let tree = TailCallTree::of(&mut self.program, function);
        let entry = self.entry(function, &body, &tree, is_go)?;
        if entry.loops
            && let Verdict::Unsafe(hazard) = self.prover.verdict(&mut self.program, function)
        {
            return Err(SkipKind::LoopsAndUnwinds.because(format!(
                    "it jumps back to its start, which looks like a new call after unwinding, and it {hazard}"
                ),
            ));
        }
        let (exit, why) = match self.allow_uretprobe(function, &body, &tree, &entry) {
            Ok(why) => (Exit::Uretprobe, why),
            Err(why) => (
                Exit::Returns(returns(&mut self.program, function, &body)?),
                why,
            ),
        };
        let callees = tree.members[1..].iter();
        Ok(Probes {
            entry,
            exit,
            why,
            tail_callees: callees
                .map(|(callee, _)| (callee.object, LinkAddress(callee.address)))
                .collect(),
            go: is_go.then(|| self.scheduler(object)).transpose()?,
            may_switch_fibers: !is_go
                && self.features().switches_fibers()
                && matches!(
                    self.prover.verdict(&mut self.program, function),
                    Verdict::Unsafe(_)
                ),
        })
    }

    /// The functions that the IFUNC resolver at `resolver` chooses among, within its own object.
    pub fn ifunc_candidates(
        &mut self,
        object: ObjectIndex,
        resolver: LinkAddress,
    ) -> Vec<LinkAddress> {
        self.program.reset_work_limit();
        let found = self.program.implementations(Function {
            object,
            address: resolver.0,
        });
        found
            .functions
            .iter()
            .map(|function| LinkAddress(function.address))
            .collect()
    }

    fn features(&mut self) -> &ProcessFeatures {
        self.features
            .get_or_insert_with(|| ProcessFeatures::of(&self.program.images))
    }

    pub fn scheduler(&mut self, object: ObjectIndex) -> Result<GoScheduler, Skip> {
        let known = self.schedulers.entry(object);
        known
            .or_insert_with(|| go::scheduler(&self.program, object))
            .clone()
    }

    fn entry(
        &self,
        function: Function,
        body: &Body,
        tree: &TailCallTree,
        is_go: bool,
    ) -> Result<Entry, Skip> {
        let image = self.program.image(function.object);
        let prologue = entry::prologue(image, function.address);
        let earliest = match is_go {
            true => go::after_stack_check(image, function.address, body, &prologue)?,
            false => 0,
        };
        entry::choose(&self.program, function, body, tree, &prologue, earliest)
    }

    /// The reason for a uretprobe, or the reason against one.
    fn allow_uretprobe(
        &mut self,
        function: Function,
        body: &Body,
        tree: &TailCallTree,
        entry: &Entry,
    ) -> Result<String, String> {
        let image = self.program.image(function.object);
        let in_executable = image.object.is_executable();
        let conditions = self.conditions;
        match conditions.choice {
            ExitChoice::Ret => return Err("chosen by --exit-probe".into()),
            _ if image.is_go(function.address) => {
                return Err("Go moves and walks its stacks".into());
            }
            _ if body.outermost => return Err("has no caller".into()),
            _ if entry.loops => return Err("jumps back to its start".into()),
            ExitChoice::Uretprobe => return Ok("forced by --exit-probe".into()),
            ExitChoice::Auto => {}
        }
        if let Some(veto) = self.features().veto(conditions, in_executable) {
            return Err(veto);
        }
        // Code that never returns may not have been called either, like the stub of `makecontext`.
        if body.exits.is_empty() {
            return Err("never returns".into());
        }
        let mut members = tree.members.iter();
        if let Some((reader, _)) =
            members.find(|(_, body)| body.iter().any(|body| body.reads_return_address))
        {
            return Err(match *reader == function {
                true => "reads its return address".into(),
                false => format!(
                    "reads its return address through {}",
                    self.program.describe(*reader)
                ),
            });
        }
        if let Some(objection) = self.prover.verdict(&mut self.program, function).objection() {
            return Err(objection);
        }
        if tree.too_many {
            return Err("has too many tail callees".into());
        }
        Ok(
            match body.callees.is_empty() && body.tail_callees().next().is_none() {
                true => "calls nothing".into(),
                false => "calls only functions that cannot unwind".into(),
            },
        )
    }
}
