//! The kinds of reason for which a function is not measured.

use super::Skip;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    NoBounds,
    TooLarge,
    Undecodable,
    NotAFunction,
    UnknownJump,
    StackSwitch,
    UnsafeEntry,
    UnsafeExit,
    UnsafeSite,
    LoopsAndUnwinds,
    GoVersion,
    GoAssembly,
    GoRuntime,
    UretprobeOnGo,
}

impl Obstacle {
    pub fn because(self, reason: impl Into<String>) -> Skip {
        let kind = match self {
            Obstacle::NoBounds => "no_bounds",
            Obstacle::TooLarge => "too_large",
            Obstacle::Undecodable => "undecodable",
            Obstacle::NotAFunction => "not_a_function",
            Obstacle::UnknownJump => "unknown_jump",
            Obstacle::StackSwitch => "stack_switch",
            Obstacle::UnsafeEntry => "unsafe_entry",
            Obstacle::UnsafeExit => "unsafe_exit",
            Obstacle::UnsafeSite => "unsafe_site",
            Obstacle::LoopsAndUnwinds => "loops_and_unwinds",
            Obstacle::GoVersion => "go_version",
            Obstacle::GoAssembly => "go_assembly",
            Obstacle::GoRuntime => "go_runtime",
            Obstacle::UretprobeOnGo => "uretprobe_on_go",
        };
        Skip {
            kind,
            reason: reason.into(),
        }
    }
}
