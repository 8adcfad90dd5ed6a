//! Plans the probes for functions of one process.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::flow::Body;
use super::program::{Function, Program};
use super::returns::{self, Location, TailCallTree};
use super::{
    Conditions, Entry, Execution, Exit, ExitChoice, Fibers, GoScheduler, ObjectIndex, Probes,
    Return, Site, Skip, entry, go,
};
use crate::binary::{LinkAddress, Object};
use crate::model::SkipKind;

/// Plans probes in the objects that one process maps. Functions are analysed on demand, and each
/// only once.
pub struct Planner {
    pub(super) program: Program,
    /// The sites of regions, which must be hit before the exit probe of the call that holds them.
    reserved: BTreeSet<Location>,
    schedulers: HashMap<ObjectIndex, Result<GoScheduler, Skip>>,
    /// A bit for each argument that must still be in its register at an entry probe.
    pub kept_arguments: u8,
}

impl Planner {
    /// The first of `objects` must be the executable.
    pub fn new(objects: Vec<Arc<Object>>, conditions: Conditions) -> Planner {
        Planner {
            program: Program::new(objects, conditions),
            reserved: BTreeSet::new(),
            schedulers: HashMap::new(),
            kept_arguments: 0,
        }
    }

    /// Keeps the exit probes that are planned from now on from being moved ahead of `site`.
    pub fn reserve(&mut self, site: &Site) {
        self.reserved.insert(site.location());
    }

    /// Refuses an address that lies inside a function, as a profiler's often does.
    pub fn check_start(&mut self, object: ObjectIndex, address: LinkAddress) -> Result<(), Skip> {
        let image = self.program.image(object);
        let start = match image.bounds(address.0) {
            Some(code) if image.is_cold_part(code.start) => {
                self.program.reset_work_limit();
                let owner = self.program.graph_around(object, address.0)?;
                owner.instructions[owner.entry].address
            }
            Some(code) if code.start != address.0 => code.start,
            _ => return Ok(()),
        };
        let (file, start) = (&self.program.image(object).object, LinkAddress(start));
        let name = file.symbol_at(start).map(|it| file.display_name(it));
        let name = name.map_or(String::new(), |name| format!(" ({name})"));
        Err(SkipKind::NotAFunction.because(format!(
            "it is inside the function at {start}{name}: give that address"
        )))
    }

    /// The probes for the function at `address`. With a `size` of 0, unwind data gives its bounds.
    pub fn probes(
        &mut self,
        object: ObjectIndex,
        address: LinkAddress,
        size: u64,
        choice: ExitChoice,
    ) -> Result<Probes, Skip> {
        let function = Function {
            object,
            address: address.0,
        };
        self.program.reset_work_limit();
        if choice == ExitChoice::Uretprobe {
            self.check_uretprobe()?;
        }
        let is_go = self.program.image(object).is_go(address.0);
        if is_go {
            go::check_supported(self.program.image(object), address.0)?;
        }
        let body = self.program.sized_body(function, size)?;
        let tree = TailCallTree::of(&mut self.program, function);
        let entry = self.entry(function, &body, &tree, is_go)?;
        let makes_calls = tree.makes_calls(&self.program);
        if entry.loops && makes_calls {
            return Err(SkipKind::LoopsAndUnwinds.because(
                "it jumps back to its start, which looks like a new call after one of its callees has unwound it",
            ));
        }
        let (exit, why) = self.exit(function, &body, &entry, choice)?;
        let borrows = exit.returns().iter().any(|it| it.borrowed);
        let own = borrows.then(|| self.returns(function, &body, &entry, choice, false));
        // A probe on the entry's own instruction would change what the entry probe does.
        let is_usable = |own: &Vec<Return>| {
            own.iter().all(|it| it.site != entry.site) && own.iter().any(|it| it.cut)
        };
        let own_exits = own.and_then(Result::ok).filter(is_usable);
        let callees = tree.members[1..].iter();
        Ok(Probes {
            entry,
            exit,
            own_exits,
            why,
            tail_callees: callees
                .map(|(callee, _)| (callee.object, LinkAddress(callee.address)))
                .collect(),
            go: is_go.then(|| self.scheduler(object)).transpose()?,
            is_leaf: !makes_calls && tree.members.len() == 1,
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
        let kept = super::Abi::of(&image.object, LinkAddress(function.address))
            .registers(self.kept_arguments);
        entry::choose(
            &self.program,
            function,
            body,
            tree,
            &prologue,
            earliest,
            kept,
        )
    }

    /// Chooses the exit probes, and says why.
    fn exit(
        &mut self,
        function: Function,
        body: &Body,
        entry: &Entry,
        choice: ExitChoice,
    ) -> Result<(Exit, String), Skip> {
        const CHOSEN: &str = "chosen by --exit-probe";
        if choice == ExitChoice::Uretprobe && !body.outermost && !entry.loops {
            return Ok((Exit::Uretprobe, CHOSEN.into()));
        }
        let returns = self.returns(function, body, entry, choice, true)?;
        let why = match choice {
            ExitChoice::Auto => describe(&returns),
            ExitChoice::Ret => CHOSEN.into(),
            ExitChoice::Uretprobe if body.outermost => "has no caller".into(),
            ExitChoice::Uretprobe => "jumps back to its start".into(),
        };
        Ok((Exit::Returns(returns), why))
    }

    fn returns(
        &mut self,
        function: Function,
        body: &Body,
        entry: &Entry,
        choice: ExitChoice,
        follows_tail_calls: bool,
    ) -> Result<Vec<Return>, Skip> {
        let found = returns::find(&mut self.program, function, &body.exits, follows_tail_calls)?;
        let is_reserved = |at| at == entry.site.location() || self.reserved.contains(&at);
        Ok(match choice {
            ExitChoice::Ret => returns::on_returns(found),
            _ => returns::before_epilogues(&self.program, found, is_reserved),
        })
    }

    /// Refuses a uretprobe where it is known to kill the process.
    fn check_uretprobe(&self) -> Result<(), Skip> {
        if self
            .program
            .images
            .iter()
            .any(|it| it.object.go().is_some())
        {
            Err(SkipKind::UretprobeOnGo
                .because("a uretprobe would crash a program with a Go runtime"))
        } else if self.program.conditions.seccomp_kills_uretprobe {
            Err(SkipKind::UretprobeUnderSeccomp
                .because("on this kernel, a seccomp filter could kill the process for a uretprobe"))
        } else {
            Ok(())
        }
    }

    pub fn fibers(&self) -> Fibers {
        Fibers::of(&self.program)
    }
}

/// Says how many of a function's exits the kernel must single-step.
fn describe(returns: &[Return]) -> String {
    let stepped = returns
        .iter()
        .filter(|it| it.site.execution == Execution::Stepped);
    match (stepped.count(), returns.len()) {
        (_, 0) => "never returns".into(),
        (0, _) => "every exit is emulated".into(),
        (stepped, all) if stepped == all => "every exit is single-stepped".into(),
        (stepped, all) => {
            format!("single-stepped exits: {stepped} of {all}")
        }
    }
}
