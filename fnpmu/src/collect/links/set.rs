//! Link sets: probes that are attached together, and can be detached only together.

use std::collections::BTreeMap;
use std::sync::Arc;

use fnpmu_common::Probe;

use crate::collect::placement::{File, Placement, Point};
use crate::kernel::{Guard, ProbeScope, Program};

/// The processes in which a scope's probes trap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reach {
    pub scope: ProbeScope,
    /// Rises when the thread that links were made for has ended. A link finds its process through
    /// that thread (`uprobe_multi_link_filter` in kernel/trace/bpf_trace.c), so it must be renewed.
    pub generation: u32,
}

/// What a link set holds.
#[derive(Clone, PartialEq, Eq)]
pub enum Probes {
    /// What is attached all the time: full functions, and the entries of counted ones.
    Steady(Vec<Arc<Placement>>),
    /// The probes that counted and sampled functions lack, for one window of the budget.
    Window(Vec<Arc<Placement>>),
    /// The probes on Go's scheduler or on switches of fibers, which the functions share.
    Hooks(Vec<Point>),
    Guard(Guard),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SetId(pub u64);

pub struct LinkSet {
    pub id: SetId,
    pub probes: Probes,
    pub reach: Reach,
    /// Tells its hits from those of its predecessor or successor, so that a call counts once.
    pub tag: u64,
    /// Whether it was made without a budget, and so may be too large to replace quickly.
    pub is_unbounded: bool,
    /// Whether some of its breakpoints have gone from a process.
    pub is_broken: bool,
}

/// What one link is made of.
pub enum LinkRequest<'a> {
    Points {
        program: Program,
        file: &'a File,
        points: Vec<&'a Point>,
    },
    Guard(&'a Guard),
}

impl LinkRequest<'_> {
    /// The file that gets the breakpoints.
    pub fn file(&self) -> File {
        match self {
            Self::Points { file, .. } => File::clone(file),
            Self::Guard(guard) => File(Arc::clone(&guard.host)),
        }
    }
}

impl Probes {
    pub fn members(&self) -> &[Arc<Placement>] {
        match self {
            Self::Steady(members) | Self::Window(members) => members,
            Self::Hooks(_) | Self::Guard(_) => &[],
        }
    }

    /// Returns the same kind of set with other members.
    pub fn with_members(&self, members: &[Arc<Placement>]) -> Self {
        match self {
            Self::Window(_) => Self::Window(members.to_vec()),
            _ => Self::Steady(members.to_vec()),
        }
    }

    /// The probes that run the accounting programs.
    pub fn points(&self) -> impl Iterator<Item = &Point> {
        let hooks = match self {
            Self::Hooks(points) => &points[..],
            _ => &[],
        };
        let points = self.members().iter().flat_map(|member| &member.points);
        points.filter(|point| !point.is_hook()).chain(hooks)
    }

    /// Returns one link for each program and file, with exits before entries.
    pub fn links(&self) -> Vec<LinkRequest<'_>> {
        if let Self::Guard(guard) = self {
            return vec![LinkRequest::Guard(guard)];
        }
        let mut groups = BTreeMap::<(Program, &File), Vec<&Point>>::new();
        for point in self.points() {
            let group = groups.entry((point.program, &point.file));
            group.or_default().push(point);
        }
        let request = |((program, file), points)| LinkRequest::Points {
            program,
            file,
            points: without_repeats(points),
        };
        groups.into_iter().map(request).collect()
    }
}

/// Leaves out the probes that another on the same instruction stands for. Any exit probe ends the
/// calls of the functions that only borrow its site.
fn without_repeats(mut points: Vec<&Point>) -> Vec<&Point> {
    let is_borrowed = |it: &Point| it.program != Program::Enter && it.probe.has(Probe::BORROWED);
    points.sort_by_key(|it| (it.offset, it.epilogue, is_borrowed(it), it.probe.0));
    points.dedup_by(|next, kept| {
        (next.offset, next.epilogue) == (kept.offset, kept.epilogue)
            && (is_borrowed(next) || next.probe == kept.probe)
    });
    points
}
