//! The result of analysing a function: where its probes go, or why it has none.

use fnpmu_common::Epilogue;

use crate::binary::{FileOffset, LinkAddress};
use crate::model::{ExitProbe, SkipKind};

/// An object's position in the list that a planner was made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectIndex(pub usize);

/// How the kernel runs the instruction that a breakpoint replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Execution {
    /// The kernel emulates the instruction inside the one trap.
    Emulated,
    /// The kernel single-steps a copy of the instruction, which costs a second trap.
    Stepped,
}

/// An instruction that is known to run, and is of a kind that is safe to probe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub object: ObjectIndex,
    pub address: LinkAddress,
    pub offset: FileOffset,
    pub execution: Execution,
    /// The instruction's mnemonic, such as `push`.
    pub instruction: String,
}

/// The entry probe. There the stack pointer and return address are still as the caller left them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub site: Site,
    /// Instructions of the function that run before the site: at most 15.
    pub moved_past: u8,
    /// The function can jump back to the site, which is then no new call.
    pub loops: bool,
}

/// How to find, at an exit probe, the stack pointer that the function was entered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntrySp {
    /// It is this many bytes above the stack pointer.
    AboveSp(u32),
    /// It is this many bytes above the frame pointer, as after `alloca`.
    AboveFramePointer(u32),
}

impl EntrySp {
    /// What tells the BPF program of it, and of the `condition` under which a call ends here.
    pub fn epilogue(self, condition: Option<u8>) -> Epilogue {
        let (Self::AboveSp(stack_bytes) | Self::AboveFramePointer(stack_bytes)) = self;
        Epilogue {
            stack_bytes,
            from_frame_pointer: matches!(self, Self::AboveFramePointer(_)).into(),
            condition: condition.unwrap_or(0),
            if_holds: 0,
            otherwise: condition.map_or(0, |_| Epilogue::GOES_ON),
        }
    }
}

/// A plain probe where a call ends: on a return, on a tail call, or before an epilogue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Return {
    pub site: Site,
    /// The site lies in a tail callee, so calls of other functions reach it too.
    pub borrowed: bool,
    /// A tail call whose callee is unknown: the call is cut short here.
    pub cut: bool,
    pub entry_sp: EntrySp,
    /// For an x86-64 conditional jump, the condition code under which the call ends: the low four
    /// bits of a jump's opcode.
    pub condition: Option<u8>,
    /// How many of the function's instructions run after the site, the `ret` included.
    pub remaining: u8,
    /// The same where `condition` does not hold, if the call then ends too, by another epilogue.
    pub remaining_otherwise: Option<u8>,
}

impl Return {
    /// What the BPF program must know to account for the rest of the call.
    pub fn epilogue(&self) -> Epilogue {
        Epilogue {
            if_holds: self.remaining,
            otherwise: match self.condition {
                Some(_) => self.remaining_otherwise.unwrap_or(Epilogue::GOES_ON),
                None => self.remaining,
            },
            ..self.entry_sp.epilogue(self.condition)
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// A uretprobe at the entry site.
    Uretprobe,
    /// Plain uprobes that see each return. A function that never returns has none.
    Returns(Vec<Return>),
}

impl Exit {
    pub fn returns(&self) -> &[Return] {
        match self {
            Self::Uretprobe => &[],
            Self::Returns(returns) => returns,
        }
    }

    /// The kind of exit, as reports name it.
    pub fn kind(&self) -> ExitProbe {
        match self {
            Self::Uretprobe => ExitProbe::Uretprobe,
            Self::Returns(_) => ExitProbe::Ret,
        }
    }
}

/// The probes that follow a Go process's goroutine switches, in each copy of its scheduler.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GoScheduler {
    /// `runtime.mcall` and `runtime.morestack`: the g register holds a goroutine that stops running.
    pub pause: Vec<Site>,
    /// `runtime.gogo`: 8 bytes above the stack pointer is the `*gobuf` of the goroutine that runs next.
    pub resume: Vec<Site>,
    /// `runtime.goexit1`: the goroutine in the g register ends.
    pub end: Vec<Site>,
}

/// Everything needed to measure one function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probes {
    pub entry: Entry,
    pub exit: Exit,
    /// Exits that stop at its tail calls, and so leave the returns of its tail callees alone. `None`
    /// if `exit` does that too, or there are no such probes.
    pub own_exits: Option<Vec<Return>>,
    /// Why it has this kind of exit, as a phrase for the user.
    pub why: String,
    /// First instructions of the functions that it can reach by tail calls alone.
    pub tail_callees: Vec<(ObjectIndex, LinkAddress)>,
    /// Set for a Go function, whose calls belong to the goroutine in the g register.
    pub go: Option<GoScheduler>,
    /// The function calls nothing, so no other can be probed inside it.
    pub is_leaf: bool,
}

impl Probes {
    /// The entry's site, and then those of the plain exit probes.
    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        let exits = self.exit.returns().iter().map(|exit| &exit.site);
        std::iter::once(&self.entry.site).chain(exits)
    }
}

/// Why a function is not measured.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Skip {
    pub kind: SkipKind,
    /// A phrase for the user.
    pub reason: String,
}

impl SkipKind {
    pub fn because(self, reason: impl Into<String>) -> Skip {
        let reason = reason.into();
        Skip { kind: self, reason }
    }
}

/// The `--exit-probe` flag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum ExitChoice {
    /// Plain probes, on an emulated instruction before each return where there is one
    #[default]
    Auto,
    /// Plain probes on the return instructions, which x86-64 kernels single-step
    Ret,
    /// A uretprobe, for code that you know. It replaces the return address, which kills a program
    /// that throws an exception or switches fibers there. It reaches every process that has the
    /// breakpoint, selected or not
    Uretprobe,
}

/// What the safety of a probe depends on besides the code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Conditions {
    /// The probes also fire in processes that fnpmu has not inspected.
    pub file_wide: bool,
    /// A seccomp filter may kill a process for the system call that ends a uretprobe.
    pub seccomp_kills_uretprobe: bool,
    /// A thread may have a shadow stack, which a probed `call` would leave out of step.
    pub shadow_stack: bool,
}
