//! When one PID has been selected. A PID can be reused, so that may concern several processes.

use std::ops::Range;

/// How long an exec out of the selection is remembered: longer than it takes to detach the
/// process's probes and drain their counts.
const KEEP_EXEC_NS: u64 = 60_000_000_000;

#[derive(Default)]
pub struct Record {
    standing: Standing,
    /// The time of the last fork or exec, or 0 if none was seen.
    began_ns: u64,
    /// The earlier periods in which the PID was selected.
    past: Vec<Range<u64>>,
}

#[derive(Clone, Copy)]
enum Standing {
    Selected {
        since_ns: u64,
        /// A time at which this very process existed. A later fork means that the PID was reused.
        seen_ns: u64,
    },
    Outside {
        /// When an exec took the process out of the selection, with its probes still in place.
        left_by_exec_ns: Option<u64>,
        /// Whether the process has exec'd and mapped nothing yet, so its executable comes next.
        awaits_executable: bool,
    },
}

impl Default for Standing {
    fn default() -> Self {
        Self::Outside {
            left_by_exec_ns: None,
            awaits_executable: false,
        }
    }
}

impl Record {
    pub fn is_selected(&self) -> bool {
        matches!(self.standing, Standing::Selected { .. })
    }

    pub fn was_selected(&self) -> bool {
        self.is_selected() || !self.past.is_empty()
    }

    /// Whether the PID counts as selected at `time_ns`.
    pub fn covers(&self, time_ns: u64) -> bool {
        matches!(self.standing, Standing::Selected { since_ns, .. } if since_ns <= time_ns)
            || self.past.iter().any(|span| span.contains(&time_ns))
    }

    /// Whether the process that was forked at `time_ns` is the one that is selected now.
    pub fn selects_child_of_fork(&self, time_ns: u64) -> bool {
        matches!(self.standing, Standing::Selected { seen_ns, .. } if time_ns <= seen_ns)
    }

    pub fn has_left_by_exec(&self, time_ns: u64) -> bool {
        self.left_by_exec_ns().is_some_and(|it| it <= time_ns) && !self.covers(time_ns)
    }

    pub fn awaits_executable(&self) -> bool {
        matches!(self.standing, Standing::Outside { awaits_executable, .. } if awaits_executable)
    }

    /// Whether nothing would be lost with this record, once its process has ended.
    pub fn is_spent(&self) -> bool {
        !self.was_selected() && self.left_by_exec_ns().is_none()
    }

    /// A new process has got the PID.
    pub fn fork(&mut self, time_ns: u64) {
        self.cut_off(time_ns);
        (self.standing, self.began_ns) = (Standing::default(), time_ns);
    }

    /// The process has begun a new program, and is outside the selection until it joins again.
    pub fn exec(&mut self, time_ns: u64, was_selected: bool) {
        self.cut_off(time_ns);
        self.began_ns = time_ns;
        self.standing = Standing::Outside {
            left_by_exec_ns: was_selected.then_some(time_ns).or(self.left_by_exec_ns()),
            awaits_executable: true,
        };
    }

    pub fn map_code(&mut self) {
        if let Standing::Outside {
            awaits_executable, ..
        } = &mut self.standing
        {
            *awaits_executable = false;
        }
    }

    /// Selects the process that had the PID at `seen_ns`, from its last fork or exec on.
    pub fn join(&mut self, seen_ns: u64) {
        if !self.is_selected() {
            let since_ns = self.began_ns;
            self.standing = Standing::Selected { since_ns, seen_ns };
        }
    }

    pub fn leave(&mut self, time_ns: u64) {
        if let Standing::Selected { since_ns, .. } = self.standing {
            self.past.push(since_ns..time_ns);
            self.standing = Standing::default();
        }
    }

    /// Ends the selection at `time_ns`, even if it has been taken to last longer.
    pub fn cut_off(&mut self, time_ns: u64) {
        self.leave(time_ns);
        for span in &mut self.past {
            span.end = span.end.min(time_ns);
        }
    }

    pub fn forget_before(&mut self, time_ns: u64) {
        self.past.retain(|span| span.end >= time_ns);
        if let Standing::Outside {
            left_by_exec_ns, ..
        } = &mut self.standing
        {
            left_by_exec_ns.take_if(|left_ns| *left_ns < time_ns.saturating_sub(KEEP_EXEC_NS));
        }
    }

    fn left_by_exec_ns(&self) -> Option<u64> {
        match self.standing {
            Standing::Outside {
                left_by_exec_ns, ..
            } => left_by_exec_ns,
            Standing::Selected { .. } => None,
        }
    }
}
