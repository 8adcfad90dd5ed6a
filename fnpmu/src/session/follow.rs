//! Follows a launched command through its forks and execs, so that the program behind `env`, `sudo`
//! or a script has its probes before its first call.
//!
//! A program is let go at its start if every pattern has matched by then. The processes that have
//! led to it are followed on, since a script may run it again.

use std::collections::HashSet;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::stop::Worker;
use super::{Mode, Options, waiting_for};
use crate::collect::{Collector, Wake};
use crate::kernel::{Release, Traced, is_followed};
use crate::process::{Program, PtraceUse, PtraceUses};

/// How long a script may take to reach its program, before a pattern without a match is reported.
const QUIET_TIME: Duration = Duration::from_secs(1);

/// How often fnpmu looks whether a library has brought the last match.
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub struct Follower {
    /// Whether the command's children are selected.
    children: bool,
    /// The programs that were started while a pattern had no match.
    forerunners: HashSet<Program>,
    ptrace_uses: PtraceUses,
    /// Whether every pattern has been seen to have a match.
    had_matched: bool,
    /// `None` under `serve`, which has its own log of what is not measured.
    warnings: Option<Warnings>,
}

/// The warnings about patterns without a match.
struct Warnings {
    given: HashSet<String>,
    /// When to give them if no program has been a reason to.
    due: Option<Instant>,
}

impl Follower {
    pub fn new(options: &Options) -> Self {
        Self {
            children: options.children,
            forerunners: HashSet::new(),
            ptrace_uses: PtraceUses::default(),
            had_matched: false,
            warnings: (options.mode != Mode::Serve).then(|| Warnings {
                given: HashSet::new(),
                due: Some(Instant::now() + QUIET_TIME),
            }),
        }
    }

    /// Attaches the probes of the held process `pid`, and lets it go on.
    pub fn admit(
        &mut self,
        pid: u32,
        traced: &mut Traced,
        collector: &mut Collector,
    ) -> Result<()> {
        collector.probe_held(pid)?;
        self.note_matches(traced, collector);
        let is_command = pid == traced.pid();
        let program = Program::of(pid).filter(|_| is_command || self.children);
        let Some(program) = program else {
            traced.release(Release::Detach);
            return Ok(());
        };
        if !self.had_matched
            && self.forerunners.insert(program.clone())
            && !program.is_wrapper()
            && (is_command || !program.is_system_tool())
        {
            self.warn(collector);
        }
        let may_start_program = program.is_wrapper() || self.forerunners.contains(&program);
        let ptrace_use = may_start_program.then(|| self.ptrace_uses.of(&program, pid));
        traced.release(match ptrace_use {
            Some(PtraceUse::None) => Release::Follow,
            Some(PtraceUse::Possible) => Release::FollowUntilPtrace,
            Some(PtraceUse::Sanitizer) | None => Release::Detach,
        });
        Ok(())
    }

    /// Ends all tracing if the last match has come from a library that a running program has
    /// loaded, since that program is a tracee. A new program is let go when it is held.
    fn note_matches(&mut self, traced: &mut Traced, collector: &Collector) {
        if self.had_matched || !collector.has_matched() {
            return;
        }
        self.had_matched = true;
        let followed = collector
            .processes()
            .into_iter()
            .filter(|it| is_followed(*it));
        let mut programs = followed.filter_map(Program::of);
        if programs.all(|program| self.forerunners.contains(&program)) {
            traced.let_go();
        }
    }

    fn warn(&mut self, collector: &Collector) {
        let Some(warnings) = &mut self.warnings else {
            return;
        };
        warnings.due = None;
        for why in collector.unmatched() {
            let warning = waiting_for(&why);
            if warnings.given.insert(warning.clone()) {
                tracing::warn!("{warning}");
            }
        }
    }
}

/// A collector whose launched command is followed.
pub struct Following<'a> {
    pub follower: &'a mut Follower,
    pub collector: &'a mut Collector,
}

impl Worker for Following<'_> {
    fn work_until(&mut self, due: Instant, watched: &[BorrowedFd]) -> Result<Wake> {
        let due = match self.follower.had_matched {
            true => due,
            false => due.min(Instant::now() + LOOK_EVERY),
        };
        self.collector.work_until(due, watched)
    }

    fn processes(&self) -> Vec<u32> {
        self.collector.processes()
    }

    fn follow(&mut self, traced: &mut Traced, is_ready: bool) -> Result<()> {
        if is_ready && let Some(pid) = traced.next_held() {
            self.follower.admit(pid, traced, self.collector)?;
        }
        self.follower.note_matches(traced, self.collector);
        let due = self.follower.warnings.as_ref().and_then(|it| it.due);
        if due.is_some_and(|due| Instant::now() >= due) {
            self.follower.warn(self.collector);
        }
        Ok(())
    }
}
