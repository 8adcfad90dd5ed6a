//! The result of analysing a function: where its probes go, or why it has none.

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

/// A plain probe where a call ends. There the stack pointer is what it was at the entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Return {
    pub site: Site,
    /// The site lies in a tail callee, so calls of other functions reach it too.
    pub borrowed: bool,
    /// A tail call whose callee is unknown: the call is cut short here.
    pub cut: bool,
    /// For an x86-64 conditional jump, its condition code: the low four bits of the opcode.
    pub condition: Option<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// A uretprobe at the entry site.
    Uretprobe,
    /// A uprobe on each return. A function that never returns has none.
    Returns(Vec<Return>),
}

impl Exit {
    /// The kind of exit, as reports name it.
    pub fn kind(&self) -> ExitProbe {
        match self {
            Self::Uretprobe => ExitProbe::Uretprobe,
            Self::Returns(_) => ExitProbe::Ret,
        }
    }
}

/// The probes that follow a Go process's goroutine switches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GoScheduler {
    /// `runtime.mcall` and `runtime.morestack`: the g register holds a goroutine that stops running.
    pub pause: Vec<Site>,
    /// `runtime.gogo`: 8 bytes above the stack pointer is the `*gobuf` of the goroutine that runs next.
    pub resume: Site,
}

/// Everything needed to measure one function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probes {
    pub entry: Entry,
    pub exit: Exit,
    /// Why this kind of exit, as a phrase for the user.
    pub why: String,
    /// First instructions of the functions that it can reach by tail calls alone.
    pub tail_callees: Vec<(ObjectIndex, LinkAddress)>,
    /// Set for a Go function, whose calls belong to the goroutine in the g register.
    pub go: Option<GoScheduler>,
    /// The function may switch to another user-space fiber before it returns.
    pub may_switch_fibers: bool,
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
    /// A uretprobe where it is proven safe, else probes on the returns
    #[default]
    Auto,
    /// Always a uretprobe: fastest, but it kills programs that unwind or switch stacks
    Uretprobe,
    /// Always probes on the return instructions, which leave the stack alone
    Ret,
}

/// What the choice of exit depends on besides the code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Conditions {
    pub choice: ExitChoice,
    /// The probes also fire in processes that fnpmu has not inspected.
    pub file_wide: bool,
    /// This kernel returns from a uretprobe through a system call that seccomp filters see.
    pub seccomp_sees_uretprobe: bool,
    /// The process has a seccomp filter now.
    pub seccomp_filtered: bool,
}
