//! Code that was selected and is not measured, with the reason.

use serde::{Deserialize, Serialize};

/// A function, a region or a whole file that is not measured.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Skipped {
    pub function: SkippedCode,
    /// The path of the file.
    pub object: String,
    pub kind: SkipKind,
    /// The cause, as a phrase for the user.
    pub reason: String,
}

/// How much of a file is skipped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
pub enum SkippedCode {
    #[serde(rename = "*")]
    #[strum(to_string = "*")]
    WholeFile,
    /// A function or region, by its label.
    #[serde(untagged)]
    #[strum(transparent)]
    Named(String),
}

/// The kind of cause. Its name is in JSON and is the `reason` label of a metric, so it must not
/// change. `docs/targets.md` explains each to users.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::AsRefStr,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SkipKind {
    // The file cannot be used.
    Changed,
    Denied,
    Malformed,
    NotElf,
    OtherBuild,
    TooLarge,
    Truncated,
    Unreadable,
    UnsupportedFile,

    // The function's code cannot be probed safely.
    GoAssembly,
    GoRuntime,
    GoVersion,
    Ifunc,
    Inlined,
    LoopsAndUnwinds,
    NoBounds,
    NotAFunction,
    StackSwitch,
    Undecodable,
    UnknownJump,
    UnsafeEntry,
    UnsafeExit,
    UnsafeSite,
    UretprobeOnGo,
    UretprobeShared,
    UretprobeUnderSeccomp,
    Vdso,

    // A region, a key or `--inside` cannot be measured as it was written.
    Ambiguous,
    EmptyRegion,
    NoArgument,
    NotEnclosed,
    Semaphore,
    UnreachableEnd,

    // Something in a process is in the way.
    ChecksOwnCode,
    CodeCopied,
    CodeWritable,
    Debugger,

    // The kernel or a limit is in the way.
    Failed,
    KernelRefused,
    PidNamespace,
    TooMany,

    /// A kind that another version of fnpmu has written to a recording, a report or a snapshot.
    #[serde(untagged)]
    #[strum(transparent)]
    Other(String),
}

impl SkipKind {
    /// Whether `--exit-probe uretprobe` would harm the process, which makes the request an error.
    pub fn refuses_uretprobe(&self) -> bool {
        matches!(
            self,
            Self::UretprobeOnGo | Self::UretprobeShared | Self::UretprobeUnderSeccomp
        )
    }
}

impl Skipped {
    /// Skips everything in the file at `path`.
    pub fn whole_file(path: impl Into<String>, kind: SkipKind, reason: impl Into<String>) -> Self {
        Self {
            function: SkippedCode::WholeFile,
            object: path.into(),
            kind,
            reason: reason.into(),
        }
    }

    pub fn is_whole_file(&self) -> bool {
        self.function == SkippedCode::WholeFile
    }

    /// Whether this is the reason that the function with this label is not measured.
    pub fn covers(&self, label: &str) -> bool {
        match &self.function {
            SkippedCode::WholeFile => true,
            SkippedCode::Named(name) => name == label,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_and_unknown_kinds_keep_their_spelling() {
        let text = r#"[{"function":"*","object":"a","kind":"not_elf","reason":""},{"function":"f","object":"a","kind":"newer","reason":""}]"#;
        let read: Vec<Skipped> = serde_json::from_str(text).unwrap();
        assert_eq!(read[0], Skipped::whole_file("a", SkipKind::NotElf, ""));
        assert_eq!(read[1].function.to_string(), "f");
        assert_eq!(read[1].kind.as_ref(), "newer");
        assert_eq!(serde_json::to_string(&read).unwrap(), text);
    }
}
