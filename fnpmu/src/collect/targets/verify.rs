//! Checks that the breakpoints are really in a target's processes, and places lost ones again.
//!
//! The kernel reports no error for a probe that it cannot place, and none when the page with a
//! breakpoint is dropped, as by `MADV_DONTNEED`, or replaced.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use fnpmu_common::FunctionId;
use itertools::Itertools;

use super::obstacles::LoadedFiles;
use super::{Shared, Target};
use crate::binary::RuntimeAddress;
use crate::collect::executor::TargetProbes;
use crate::collect::links::Scope;
use crate::collect::placement::{Placement, Point};
use crate::collect::world::Due;
use crate::kernel::{Breakpoint, monotonic_ns, thread_cpu_ns};
use crate::process::Memory;
use crate::text::units::counted;

/// How much of a process's memory is read at once. It divides every page size.
const CHUNK: u64 = 4096;

/// The least time between two inspections for the sake of functions that have no breakpoints to check.
const REINSPECT_NS: u64 = 1_000_000_000;

/// What a look into one process's memory has found.
#[derive(Default)]
struct Check {
    missing: Vec<Arc<Placement>>,
    /// Whether some functions are probed only in windows, so that their absence says nothing.
    has_windowed: bool,
    cpu_ns: u64,
}

impl Target {
    /// Checks every process, and returns the CPU time that this has taken.
    pub fn verify(&mut self, shared: &mut Shared) -> Result<u64> {
        let (before_ns, mut executor_ns) = (thread_cpu_ns(), 0);
        for pid in self.world.handles().map(|(pid, _)| pid).collect_vec() {
            executor_ns += self.verify_process(pid, shared)?;
        }
        Ok(thread_cpu_ns() - before_ns + executor_ns)
    }

    /// Checks one process, and returns the CPU time that this has taken the executor.
    pub(super) fn verify_process(&mut self, pid: u32, shared: &mut Shared) -> Result<u64> {
        let began_ns = monotonic_ns();
        let Check {
            mut missing,
            has_windowed,
            cpu_ns,
        } = self.check(pid)?;
        let is_unseen = self.world.handle(pid).is_some_and(|it| {
            (has_windowed || !it.obstacles.is_empty()) && began_ns >= it.inspected_ns + REINSPECT_NS
        });
        // The mappings tell whether the code has gone, or can no longer take probes.
        if (!missing.is_empty() || is_unseen) && !self.world.is_due(pid) {
            self.inspect(pid, Due::default(), shared)?;
            if !missing.is_empty() {
                missing = self.check(pid)?.missing;
            }
        } else {
            missing.clear();
        }
        let checked =
            self.with_followed(pid, |_, it| std::mem::replace(&mut it.checked_ns, began_ns));
        let (Some(checked_ns), false) = (checked, missing.is_empty()) else {
            return Ok(cpu_ns);
        };
        let functions: HashSet<_> = missing.iter().map(|it| it.function).collect();
        self.report_loss(pid, &functions);
        let scopes = self.scopes_of(pid);
        self.probes
            .send(move |probes| probes.place_again(pid, &scopes, &functions));
        self.advance()?;
        let now_ns = monotonic_ns();
        missing
            .iter()
            .for_each(|it| self.add_gap(it, checked_ns..now_ns));
        Ok(cpu_ns)
    }

    /// The scopes whose probes are in process `pid`.
    fn scopes_of(&self, pid: u32) -> Vec<Scope> {
        let files = self
            .world
            .handle(pid)
            .into_iter()
            .flat_map(|it| it.files.iter());
        let files = files.map(|(file, _)| Scope::File(file.clone()));
        files.chain([Scope::Process(pid)]).collect()
    }

    /// Reads a process's memory on the executor's thread, so that no link changes meanwhile.
    fn check(&self, pid: u32) -> Result<Check> {
        let followed = self.world.handle(pid);
        let Some((followed, memory)) = followed.and_then(|it| Some((it, it.memory.clone()?)))
        else {
            return Ok(Check::default());
        };
        let (scopes, files) = (self.scopes_of(pid), followed.files.clone());
        let unplaced = followed.unplaced();
        self.probes.call(move |probes: &mut TargetProbes| {
            let before_ns = thread_cpu_ns();
            let steady = probes.steady(&scopes);
            let placed = steady.filter(|it| !unplaced.contains(&it.function));
            Check {
                missing: missing(placed, &files, &memory),
                has_windowed: probes.has_windowed_functions(),
                cpu_ns: thread_cpu_ns() - before_ns,
            }
        })
    }

    fn report_loss(&mut self, pid: u32, functions: &HashSet<FunctionId>) {
        let before = self.history.lost_probes;
        self.history.lost_probes += functions.len() as u64;
        // A program that keeps dropping its pages is logged ever more rarely.
        if before.checked_ilog2() != self.history.lost_probes.checked_ilog2() {
            let first = functions
                .iter()
                .min()
                .and_then(|id| self.totals.get_mut(*id));
            let first = first.map(|it| it.name.function.clone()).unwrap_or_default();
            let (name, count) = (&self.spec.name, counted(functions.len() as u64, "function"));
            tracing::warn!(
                "target {name}: process {pid} has lost the probes of {count}, such as {first:?}, so they are placed again"
            );
        }
    }
}

/// Returns those of `placements` that have an instruction in `memory` which is as it is in its file.
fn missing<'a>(
    placements: impl Iterator<Item = &'a Arc<Placement>>,
    files: &LoadedFiles,
    memory: &Memory,
) -> Vec<Arc<Placement>> {
    let mut sites = Vec::new();
    for placement in placements {
        let points = placement.points.iter().filter(|point| !point.is_hook());
        sites.extend(points.filter_map(|it| Some((files.address(it)?.0, it, placement))));
    }
    sites.sort_unstable_by_key(|(address, ..)| *address);
    let (mut missing, mut chunk) = (Vec::new(), [0; CHUNK as usize + Breakpoint::BYTES]);
    for sites in sites.chunk_by(|a, b| a.0 / CHUNK == b.0 / CHUNK) {
        let (first, last) = (sites[0].0, sites[sites.len() - 1].0);
        let bytes = &mut chunk[..(last - first) as usize + Breakpoint::BYTES];
        // A process that has exec'd or ended has nothing to check.
        if memory.read(RuntimeAddress(first), bytes).is_err() {
            continue;
        }
        let is_missing = |(address, point, _): &&(u64, &Point, _)| {
            let found = bytes[(address - first) as usize..].first_chunk();
            found.is_some_and(|found| !Breakpoint::is_any(*found) && is_original(point, found))
        };
        missing.extend(sites.iter().filter(is_missing).map(|(.., it)| *it));
    }
    let distinct = missing.into_iter().unique_by(|it| Arc::as_ptr(it));
    distinct.cloned().collect()
}

/// Whether `found` is the instruction of the file. Newer kernels turn some probes into calls
/// (`arch_uprobe_optimize` in arch/x86/kernel/uprobes.c), so other bytes may be a probe too.
fn is_original(point: &Point, found: &[u8]) -> bool {
    let object = &point.file.0;
    let original = object
        .link_address(point.offset)
        .map(|at| object.read(at, found.len()));
    matches!(original, Some(Ok(original)) if original == found)
}
