//! The proof that nothing a function can reach would notice a replaced return address.

use std::collections::{HashMap, HashSet};
use std::fmt;

use super::flow::StackUse;
use super::image::Callee;
use super::known;
use super::program::{Function, Program};
use super::short_name::readable;

/// The longest chain of calls under a uretprobe. The kernel keeps 64 pending returns for a thread
/// (`prepare_uretprobe` in kernel/events/uprobes.c), and this leaves half of them to signal
/// handlers.
const MAX_DEPTH: usize = 32;

/// The most functions that are looked at for one proof.
const MAX_FUNCTIONS: usize = 2000;

/// Why a function may unwind, walk or switch the stack.
#[derive(Clone, Debug)]
pub struct Hazard {
    cause: String,
    /// The callee through which it happens.
    through: Option<String>,
}

impl fmt::Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.through
            .iter()
            .try_for_each(|callee| write!(f, " through {callee}"))
    }
}

#[derive(Clone, Debug)]
pub enum Verdict {
    /// Holds the length of the longest chain of calls, with the function itself.
    Safe(usize),
    /// Harmless, but with no bound on how deep its calls nest.
    Recursive,
    Unsafe(Hazard),
}

impl Verdict {
    /// Why this does not allow a uretprobe.
    pub fn objection(&self) -> Option<String> {
        match self {
            Verdict::Safe(..=MAX_DEPTH) => None,
            Verdict::Safe(_) => Some(format!("nests calls more than {MAX_DEPTH} deep")),
            Verdict::Recursive => Some("may recurse".to_owned()),
            Verdict::Unsafe(hazard) => Some(hazard.to_string()),
        }
    }
}

/// A function whose callees are being gone through.
struct Visit {
    function: Function,
    callees: Vec<Function>,
    /// The greatest depth of the callees checked so far, or `None` once one of them recurses.
    depth: Option<usize>,
}

#[derive(Default)]
pub struct UretprobeProver {
    verdicts: HashMap<Function, Verdict>,
}

impl UretprobeProver {
    pub fn verdict(&mut self, program: &mut Program, root: Function) -> Verdict {
        let mut path: Vec<Visit> = Vec::new();
        let mut seen = HashSet::new();
        let mut next = root;
        loop {
            let mut verdict = match self.verdicts.get(&next) {
                Some(known) => Some(known.clone()),
                None if !seen.insert(next) => Some(Verdict::Recursive),
                None if seen.len() > MAX_FUNCTIONS => {
                    return unsafe_by(format!("reaches more than {MAX_FUNCTIONS} functions"));
                }
                None => match callees(program, next) {
                    Ok(callees) => {
                        path.push(Visit {
                            function: next,
                            callees,
                            depth: Some(0),
                        });
                        None
                    }
                    Err(cause) => Some(unsafe_by(cause)),
                },
            };
            // Hands the verdict up the path, until a function has a callee left.
            loop {
                let Some(visit) = path.last_mut() else {
                    return verdict.unwrap_or(Verdict::Recursive);
                };
                match &mut verdict {
                    Some(Verdict::Unsafe(hazard)) => hazard.through = Some(program.describe(next)),
                    Some(Verdict::Safe(depth)) => {
                        visit.depth = visit.depth.map(|most| most.max(*depth))
                    }
                    Some(Verdict::Recursive) => visit.depth = None,
                    None => {}
                }
                if !matches!(verdict, Some(Verdict::Unsafe(_))) {
                    if let Some(callee) = visit.callees.pop() {
                        next = callee;
                        break;
                    }
                    verdict = Some(
                        visit
                            .depth
                            .map_or(Verdict::Recursive, |depth| Verdict::Safe(depth + 1)),
                    );
                }
                next = visit.function;
                path.pop();
                // Inside a cycle, the functions further up have callees that are not yet checked.
                let is_final =
                    |verdict: &Verdict| path.is_empty() || !matches!(verdict, Verdict::Recursive);
                self.verdicts.extend(
                    verdict
                        .clone()
                        .filter(is_final)
                        .map(|verdict| (next, verdict)),
                );
            }
        }
    }
}

fn unsafe_by(cause: String) -> Verdict {
    Verdict::Unsafe(Hazard {
        cause,
        through: None,
    })
}

/// The callees that remain to be checked, or the hazard in this function's own code.
fn callees(program: &mut Program, function: Function) -> Result<Vec<Function>, String> {
    let body = program
        .body(function)
        .map_err(|_| "runs code that cannot be analysed")?;
    let all = || body.callees.iter().chain(body.tail_callees());
    let image = program.image(function.object);
    if let Some(name) = all()
        .filter_map(|c| image.callee_name(c))
        .find(|name| known::disturbs_stack(name))
    {
        return Err(format!("calls {}", readable(name)));
    }
    match body.stack_use {
        None | Some(StackUse::ReadsReturnAddress) => {}
        Some(StackUse::WalksFrames) => return Err("looks at stack frames".into()),
        Some(StackUse::Syscall(Some(number))) => return Err(format!("makes system call {number}")),
        Some(StackUse::Syscall(None)) => return Err("makes an unknown system call".into()),
        Some(StackUse::UnknownJump) => return Err("has paths that cannot be followed".into()),
        Some(StackUse::SwitchesStacks) => return Err("may switch stacks".into()),
    }
    let mut functions = Vec::new();
    for callee in all() {
        let targets = program.targets(function.object, callee);
        let image = program.image(function.object);
        let name = image.callee_name(callee);
        let in_c_library =
            |function: &Function| known::is_c_library(&program.image(function.object).object);
        match callee {
            // The list describes the C library, not a program's own function of the same name.
            Callee::Import(name) if known::is_harmless(name) => {
                functions.extend(targets.functions.into_iter().filter(|f| !in_c_library(f)));
            }
            Callee::Local(_)
                if name.is_some_and(|name| {
                    known::is_harmless(name) && (in_c_library(&function) || name.starts_with("__"))
                }) => {}
            _ if targets.complete => functions.extend(targets.functions),
            Callee::Import(name) => return Err(format!("calls {}", readable(name))),
            _ => return Err("calls a function pointer".into()),
        }
    }
    Ok(functions)
}
