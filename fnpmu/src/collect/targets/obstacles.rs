//! What keeps probes out of one process, although its files could take them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::hazards::{awaits_libc, is_debugged};
use super::inspect::Followed;
use super::{Shared, Target};
use crate::binary::{FileOffset, RuntimeAddress};
use crate::collect::placement::{File, Placement, Point};
use crate::collect::world::{Due, Event, ObjectSet};
use crate::kernel::{Breakpoint, monotonic_ns};
use crate::model::{SkipKind, Skipped, SkippedCode};
use crate::process::{CodeAt, Loaded, Memory, Semaphore};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The program is known to copy its code when it starts, and has not finished starting.
    Starting(&'static str),
    /// The loader has not yet mapped a semaphore.
    Loading,
    /// The loader has not yet mapped libc, in which the guards go.
    Unguarded,
    Copied,
    Writable,
    Debugger,
    Semaphore,
}

pub type Obstacles = Vec<(Arc<Placement>, Obstacle)>;

impl Obstacle {
    /// Whether it goes away by itself in a moment, with no side-band record to tell.
    pub fn is_passing(self) -> bool {
        matches!(self, Self::Starting(_) | Self::Loading | Self::Unguarded)
    }

    fn explain(self) -> (SkipKind, String) {
        let (kind, reason) = match self {
            Self::Starting(name) => {
                let reason = format!(
                    "{name} copies the program's code when it starts, which a probe would not survive, and a process ended before its start was over"
                );
                return (SkipKind::CodeCopied, reason);
            }
            Self::Loading => (
                SkipKind::Semaphore,
                "a process ended before its marker's semaphore was mapped",
            ),
            Self::Unguarded => (
                SkipKind::CodeCopied,
                "a process ended before fnpmu had seen its libc, without which probes are not safe from being copied",
            ),
            Self::Copied => (
                SkipKind::CodeCopied,
                "a process runs a copy of this code, usually in huge pages, and the kernel probes only code that is mapped from its file: turn the copying off to measure it",
            ),
            Self::Writable => (
                SkipKind::CodeWritable,
                "a process has made this code writable, and the kernel puts no probe into writable code",
            ),
            Self::Debugger => (
                SkipKind::Debugger,
                "a debugger has a breakpoint on one of its instructions, and whichever is removed last would stay in the program: delete the breakpoint, and start fnpmu again",
            ),
            Self::Semaphore => (
                SkipKind::Semaphore,
                "fnpmu may not write to a process's memory, where it must raise this marker's semaphore: run it as root",
            ),
        };
        (kind, reason.into())
    }
}

/// Where one process has the files that hold probes.
#[derive(Clone, Default)]
pub struct LoadedFiles(BTreeMap<File, LoadedFile>);

#[derive(Clone)]
pub struct LoadedFile {
    /// What is added to an address of the file to get that in the process.
    pub bias: u64,
    /// The inode number that its mappings show.
    inode: u64,
    /// From its first probe to its last.
    span: Range<RuntimeAddress>,
}

impl LoadedFiles {
    pub fn of(loaded: &Loaded, sets: &[Arc<ObjectSet>]) -> Self {
        let locate = |file: &File, offsets: &Range<FileOffset>| {
            let index = loaded
                .objects
                .iter()
                .position(|it| Arc::ptr_eq(it, &file.0))?;
            let first = file.0.link_address(offsets.start)?;
            let start = loaded.runtime_address(index, first)?;
            let last = loaded.runtime_address(index, file.0.link_address(offsets.end)?)?;
            Some(LoadedFile {
                bias: start.0.wrapping_sub(first.0),
                inode: loaded.mapped_inode(index),
                span: start.min(last)..RuntimeAddress(start.max(last).0 + 1),
            })
        };
        let mut files = BTreeMap::<File, LoadedFile>::new();
        for (file, offsets) in sets.iter().flat_map(|set| &set.probed) {
            let Some(found) = locate(file, offsets) else {
                continue;
            };
            let span = &mut files.entry(file.clone()).or_insert(found.clone()).span;
            *span = span.start.min(found.span.start)..span.end.max(found.span.end);
        }
        Self(files)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&File, &LoadedFile)> {
        self.0.iter()
    }

    pub fn spans(&self) -> impl Iterator<Item = Range<RuntimeAddress>> {
        self.0.values().map(|file| file.span.clone())
    }

    /// Returns where a byte of `file` is in the process, and the inode that must be mapped there.
    fn locate(&self, file: &File, offset: FileOffset) -> Option<(RuntimeAddress, u64)> {
        let (loaded, linked) = (self.0.get(file)?, file.0.link_address(offset)?);
        Some((
            RuntimeAddress(linked.0.wrapping_add(loaded.bias)),
            loaded.inode,
        ))
    }

    pub fn address(&self, point: &Point) -> Option<RuntimeAddress> {
        Some(self.locate(&point.file, point.offset)?.0)
    }
}

impl Target {
    /// Returns those placements of `sets` that cannot go into the process. The first set is its own.
    pub(super) fn find_obstacles(
        &self,
        followed: &mut Followed,
        loaded: &Loaded,
        files: &LoadedFiles,
        sets: &[Arc<ObjectSet>],
    ) -> Obstacles {
        let own = &sets[0].placements;
        if !own.is_empty() && awaits_libc(loaded) {
            let unguarded = |it: &Arc<Placement>| (Arc::clone(it), Obstacle::Unguarded);
            return own.iter().map(unguarded).collect();
        }
        let mut obstacles = Vec::new();
        let start_up = &mut followed.start_up;
        if !own.is_empty()
            && let Some((name, holder)) = start_up.unsettled_copier(&followed.process, loaded)
        {
            // A program copies only its own code, and a library may copy any.
            let may_be_copied = |it: &&Arc<Placement>| {
                !holder.is_executable() || it.files().any(|file| Arc::ptr_eq(&file.0, holder))
            };
            let starting = |it: &Arc<Placement>| (Arc::clone(it), Obstacle::Starting(name));
            return own.iter().filter(may_be_copied).map(starting).collect();
        }
        if !files
            .iter()
            .all(|(_, it)| loaded.space.is_plain(&it.span, it.inode))
        {
            let obstacle_at = |point: &Point| {
                let (address, inode) = files.locate(&point.file, point.offset)?;
                match loaded.space.code_at(address, inode) {
                    CodeAt::File => None,
                    CodeAt::WritableFile => Some(Obstacle::Writable),
                    CodeAt::Copy => Some(Obstacle::Copied),
                }
            };
            for placement in sets.iter().flat_map(|set| &set.placements) {
                let found = placement.points.iter().find_map(obstacle_at);
                obstacles.extend(found.map(|obstacle| (Arc::clone(placement), obstacle)));
            }
        }
        if !own.is_empty()
            && is_debugged(&followed.process)
            && let Ok(memory) = Memory::of(&followed.process)
        {
            // Where the process has this target's probes already, the breakpoints are those.
            let old = self.world.code(followed.process.pid).map(|code| &code.set);
            let probed = old.iter().flat_map(|set| &set.placements);
            let unplaced = followed.unplaced();
            let probed = probed.filter(|it| !unplaced.contains(&it.function));
            let points = probed.flat_map(|it| &it.points);
            let ours: BTreeSet<_> = points.map(|it| (&it.file, it.offset)).collect();
            let is_taken = |point: &Point| {
                let mut bytes = [0; Breakpoint::BYTES];
                let read = files.address(point).map(|at| memory.read(at, &mut bytes));
                matches!(read, Some(Ok(())))
                    && Breakpoint::is_any(bytes)
                    && !ours.contains(&(&point.file, point.offset))
            };
            let taken = own.iter().filter(|it| it.points.iter().any(is_taken));
            obstacles.extend(taken.map(|it| (Arc::clone(it), Obstacle::Debugger)));
        }
        obstacles
    }

    /// Raises the semaphores that the kernel must not. Returns whether any of them was down.
    pub(super) fn raise_semaphores(
        &self,
        followed: &mut Followed,
        loaded: &Loaded,
        files: &LoadedFiles,
        set: &ObjectSet,
        obstacles: &mut Obstacles,
    ) -> bool {
        let semaphore = |point: &Point| {
            let offset = point.own_semaphore()?;
            let (address, inode) = files.locate(&point.file, offset)?;
            Some(Semaphore {
                address,
                inode,
                offset,
            })
        };
        let (mut wanted, mut raising) = (BTreeSet::new(), Vec::new());
        for placement in set.placements.iter().filter(|it| it.has_semaphore()) {
            let semaphores = Vec::from_iter(placement.points.iter().filter_map(semaphore));
            if !semaphores.iter().all(|it| it.is_mapped_in(&loaded.space)) {
                obstacles.push((Arc::clone(placement), Obstacle::Loading));
            } else if !semaphores.is_empty() {
                wanted.extend(semaphores);
                raising.push((Arc::clone(placement), Obstacle::Semaphore));
            }
        }
        match followed
            .semaphores
            .keep(&followed.process, &loaded.space, wanted)
        {
            Ok(was_down) => return was_down,
            // Any other error means that the process has exec'd or ended since.
            Err(error) if error.kind() != std::io::ErrorKind::PermissionDenied => {}
            Err(_) => obstacles.extend(raising),
        }
        false
    }

    /// Reports the obstacles that are new in a process.
    pub(super) fn note_obstacles(
        &mut self,
        followed: &mut Followed,
        obstacles: Obstacles,
        shared: &Shared,
    ) {
        self.add_gaps(followed, monotonic_ns());
        let lasting = |it: &&(Arc<Placement>, Obstacle)| !it.1.is_passing();
        let old = followed.obstacles.iter().filter(lasting);
        let known: BTreeSet<_> = old.map(|(it, _)| it.function).collect();
        let new = obstacles.iter().filter(lasting);
        let new = Vec::from_iter(new.filter(|(it, _)| !known.contains(&it.function)));
        if new.iter().any(|(_, it)| *it == Obstacle::Copied) {
            // No guard has seen a copy that is made with raw system calls.
            let _ = shared.guards.repair(followed.process.pid);
        }
        for (placement, obstacle) in new.into_iter().unique_by(|(it, _)| it.function) {
            self.note_loss(placement, *obstacle, followed.checked_ns..followed.noted_ns);
        }
        followed.obstacles = obstacles;
    }

    /// Reports the functions whose probes a process has lost by copying its code at `time_ns`. It
    /// may have ended since, or may end before it can be inspected.
    pub(super) fn note_copy(
        &mut self,
        pid: u32,
        file: &File,
        replaced: &BTreeSet<FileOffset>,
        time_ns: u64,
    ) {
        if !self.members.covers(pid, time_ns) {
            return;
        }
        let is_replaced = |it: &Point| it.file == *file && replaced.contains(&it.offset);
        let sets = self.world.object_sets().unique_by(|it| Arc::as_ptr(it));
        let placements = sets.flat_map(|set| &set.placements);
        let lost = placements.filter(|it| it.points.iter().any(is_replaced));
        let mut lost = lost.unique_by(|it| it.function).cloned().collect_vec();
        self.with_followed(pid, |_, followed| {
            let known = followed.unplaced();
            lost.retain(|it| !known.contains(&it.function));
            let obstacles = lost.iter().map(|it| (Arc::clone(it), Obstacle::Copied));
            followed.obstacles.extend(obstacles);
        });
        for placement in lost {
            self.note_loss(&placement, Obstacle::Copied, time_ns..monotonic_ns());
        }
        self.apply(Event::Revisit(pid, Due::default()));
    }

    fn note_loss(&mut self, placement: &Placement, obstacle: Obstacle, gap: Range<u64>) {
        self.history.lost_probes += 1;
        self.skip_for(placement, obstacle);
        self.add_gap(placement, gap);
    }

    fn skip_for(&mut self, placement: &Placement, obstacle: Obstacle) {
        let Some(entry) = self.totals.get_mut(placement.function) else {
            return;
        };
        let (kind, reason) = obstacle.explain();
        self.history.skip(Skipped {
            function: SkippedCode::Named(entry.name.function.clone()),
            object: placement.object.0.path().to_string_lossy().into_owned(),
            kind,
            reason,
        });
    }

    /// Lowers the coverage of the functions that cannot be probed in some process, up to `now_ns`.
    pub(super) fn note_gaps(&mut self, now_ns: u64) {
        let followed = self
            .world
            .handles()
            .filter(|(_, it)| !it.obstacles.is_empty());
        for pid in Vec::from_iter(followed.map(|(pid, _)| pid)) {
            self.with_followed(pid, |target, followed| target.add_gaps(followed, now_ns));
        }
    }

    /// Ends the gaps of a process that is no longer followed.
    pub(super) fn note_departure(&mut self, pid: u32, now_ns: u64) {
        self.with_followed(pid, |target, followed| {
            target.add_gaps(followed, now_ns);
            for (placement, obstacle) in followed.obstacles.iter().filter(|it| it.1.is_passing()) {
                target.skip_for(placement, *obstacle);
            }
        });
    }

    pub(super) fn with_followed<T>(
        &mut self,
        pid: u32,
        work: impl FnOnce(&mut Self, &mut Followed) -> T,
    ) -> Option<T> {
        let mut followed = self.world.handle_mut(pid)?.take()?;
        let result = work(self, &mut followed);
        *self.world.handle_mut(pid)? = Some(followed);
        Some(result)
    }

    fn add_gaps(&mut self, followed: &mut Followed, now_ns: u64) {
        let since_ns = std::mem::replace(&mut followed.noted_ns, now_ns);
        for (placement, _) in followed.obstacles.iter().filter(|it| !it.1.is_passing()) {
            self.add_gap(placement, since_ns..now_ns);
        }
    }

    pub(super) fn add_gap(&mut self, placement: &Placement, gap: Range<u64>) {
        for id in placement.ids() {
            self.totals.add_gap(id, gap.clone());
        }
    }
}
