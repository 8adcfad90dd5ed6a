//! What goes into a [`World`](super::World), and what comes out.

use std::ops::Range;

use super::{Code, Due, FileProbes, Mapped, RecentMappings};
use crate::binary::{Inode, RuntimeAddress};
use crate::collect::links::{Scope, Wanted};
use crate::collect::placement::File;

pub enum Event {
    /// A process has joined the selection, or a selected one has changed.
    Selected {
        pid: u32,
        /// When that happened. `None` if probes that it turns out to lack are not late.
        since_ns: Option<u64>,
        cause: Cause,
    },
    Deselected(u32),
    ThreadEnded {
        pid: u32,
        tid: u32,
    },
    Ended(u32),
    /// A process has been forked or has exec'd, so it has no call open.
    Began(u32),
    /// A process has made memory executable that belongs to no file.
    AnonymousCode(u32, Range<RuntimeAddress>),
    Inspected(u32, Code),
    /// A process must be inspected again, although no side-band event says so.
    Revisit(u32, Due),
    FilePlanned(File, FileProbes),
    /// The processes that share the links of a program must each get their own.
    CrowdDisperses(File),
    FileDropped(File),
    /// The file-wide probes of a file are attached.
    FileAttached(File),
    /// A selected process maps a file with this inode number.
    FileUsed(u64),
    /// These files, and no others, are at the paths that the user has named.
    Named(Vec<File>),
    /// A file is about to be written to: all probes must come out, and none may go in.
    RewriteBegan(Inode),
    /// The file has no probes and no writer, and must be read anew.
    RewriteEnded(Inode),
    /// Side-band records have been lost since this time, so any process may have mapped anything.
    Lost(u64),
    /// All probes must be planned again, as when the target has been given other patterns.
    Respecified,
    /// fnpmu is about to stop, or with `false` has been continued.
    Suspended(bool),
    /// It is time to let go of what has not been used for a while.
    Tidy,
}

pub enum Cause {
    Forked,
    Mapped(Mapped),
    Other,
}

/// Work for the collector, which answers with events.
pub enum Task {
    /// Plan a file's probes again, and answer with [`Event::FilePlanned`].
    PlanFile(File),
    Inspect {
        pid: u32,
        due: Due,
        recent: RecentMappings,
        /// False if the process has gone or left, and only its lateness is to be judged.
        is_selected: bool,
    },
}

/// What the executor must be told.
pub enum Change {
    Ended(u32),
    Want(Scope, Wanted),
}
