//! Inspects one process: reads what it maps, and brings its probes up to date.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::sync::Arc;

use anyhow::Result;
use fnpmu_common::FunctionId;

use super::hazards::StartUp;
use super::obstacles::{LoadedFiles, Obstacle};
use super::{Shared, Target};
use crate::collect::placement::{File, Placement};
use crate::collect::world::{Cause, Code, Due, Event, ObjectSet};
use crate::kernel::monotonic_ns;
use crate::model::{SkipKind, Skipped};
use crate::plan::{Bindings, conditions_in};
use crate::process::{Loaded, Memory, Process, Semaphores};

/// The bounds of the pause before a process that is still starting is inspected again.
const RETRY_PAUSE_NS: [u64; 2] = [2_000_000, 1_000_000_000];

const NESTED_PID_NAMESPACE: &str = "a selected process is in a PID namespace below fnpmu's, where probes on a \
    whole file cannot tell it from others, so calls can be missing: run fnpmu in the host's PID \
    namespace, or select by PID, name or cgroup without --file-wide";

/// What the collector holds of a selected process.
pub struct Followed {
    pub process: Process,
    pub semaphores: Semaphores,
    /// `None` if fnpmu may not read it, or the process has no probes.
    pub memory: Option<Memory>,
    pub files: LoadedFiles,
    /// The placements that cannot go into the process, with the reason.
    pub obstacles: Vec<(Arc<Placement>, Obstacle)>,
    /// Whether fnpmu has held the process, and let it go on, since its last fork or exec.
    pub was_held: bool,
    pub start_up: StartUp,
    pub inspected_ns: u64,
    /// When its breakpoints were last seen in place.
    pub checked_ns: u64,
    /// Until when `obstacles` have been entered as gaps.
    pub noted_ns: u64,
}

impl Followed {
    fn new(process: Process) -> Self {
        let now_ns = monotonic_ns();
        Self {
            process,
            semaphores: Semaphores::default(),
            memory: None,
            files: LoadedFiles::default(),
            obstacles: Vec::new(),
            was_held: false,
            start_up: StartUp::Unknown,
            inspected_ns: now_ns,
            checked_ns: now_ns,
            noted_ns: now_ns,
        }
    }

    /// Notes that the process has been forked or has exec'd.
    pub fn begin(&mut self) {
        (self.was_held, self.start_up) = (false, StartUp::Unknown);
    }

    pub fn unplaced(&self) -> BTreeSet<FunctionId> {
        self.obstacles.iter().map(|(it, _)| it.function).collect()
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        self.semaphores.lower(&self.process);
    }
}

/// What inspecting a running process has found.
#[derive(Default)]
pub struct Found {
    /// Whether the process has been given probes that it lacked.
    pub has_new_probes: bool,
    pub inodes: Vec<u64>,
}

impl Target {
    /// Brings a process's probes up to date. Returns `None` if it has no code left to probe.
    pub(super) fn inspect(
        &mut self,
        pid: u32,
        due: Due,
        shared: &mut Shared,
    ) -> Result<Option<Found>> {
        if self
            .world
            .handle(pid)
            .is_some_and(|it| it.process.has_ended())
        {
            // The PID may belong to a new process by now.
            self.apply(Event::Ended(pid));
            let (since_ns, cause) = (None, Cause::Other);
            self.apply(Event::Selected {
                pid,
                since_ns,
                cause,
            });
        }
        let known = self.world.handle_mut(pid).and_then(Option::take);
        let followed = known.or_else(|| {
            let process = Process::open(pid).ok()?;
            self.history.processes_seen += 1;
            Some(Followed::new(process))
        });
        let Some(mut followed) = followed else {
            self.process_ended(pid);
            return Ok(None);
        };
        let found = self.probe_process(&mut followed, due, shared)?;
        let has_ended = found.is_none() && followed.process.has_ended();
        if let Some(handle) = self.world.handle_mut(pid) {
            *handle = Some(followed);
        }
        if has_ended {
            self.process_ended(pid);
        }
        Ok(found)
    }

    /// Gives the programs the mappings of every process before any has a probe. One link can serve
    /// a whole forking server, and the stacks of a worker that is not known yet would be cut.
    pub(super) fn note_all_mappings(&mut self, shared: &mut Shared) {
        let is_needed = self.spec.needs().names_frames;
        let pids = Vec::from_iter(self.members.pids().filter(|_| is_needed));
        for process in pids.into_iter().flat_map(Process::open) {
            let _ = self.load(&process, shared);
        }
    }

    /// Returns the objects that a process maps, or why it has none to probe.
    fn load(&mut self, process: &Process, shared: &mut Shared) -> Result<Loaded, Option<Found>> {
        let mut loaded = match shared.objects.of_process(process) {
            Ok(loaded) => loaded,
            Err(error) if error.kind() == ErrorKind::PermissionDenied && !process.has_ended() => {
                let reason = "fnpmu may not read a process's memory map: run it as root, or with CAP_SYS_PTRACE";
                let skipped = Skipped::whole_file("/proc", SkipKind::Denied, reason);
                self.history.skip(skipped);
                return Err(Some(Found::default()));
            }
            Err(_) => return Err(None),
        };
        if loaded.objects.is_empty() && loaded.unusable.is_empty() {
            return Err(None);
        }
        for file in std::mem::take(&mut loaded.unusable) {
            self.history.add_unusable(file);
        }
        loaded.resolve_pattern_paths(process, &mut self.spec.request.patterns);
        if !self.history.is_measuring {
            let waiting = self.history.waiting(&self.spec.request);
            shared.objects.download_names(&mut loaded.objects, waiting);
        }
        self.series.note_process(process.pid, &loaded.objects);
        let noted = self
            .keys
            .note_process(process.pid, &loaded, &self.instance.maps.keys);
        let announced = noted.and_then(|()| self.instance.maps.announce_spaces());
        self.survive(announced);
        Ok(loaded)
    }

    fn probe_process(
        &mut self,
        followed: &mut Followed,
        due: Due,
        shared: &mut Shared,
    ) -> Result<Option<Found>> {
        let (process, pid) = (&followed.process, followed.process.pid);
        let loaded = match self.load(process, shared) {
            Ok(loaded) => loaded,
            Err(found) => return Ok(found),
        };
        let Some(thread) = process.live_thread() else {
            return Ok(None);
        };
        if self.spec.file_wide {
            self.named.program = loaded.objects.first().cloned();
        }
        let mut has_new_probes = due.has_gap;
        for (index, object) in loaded.objects.iter().enumerate() {
            if self.wants_file_wide(index == 0 && object.is_executable()) {
                has_new_probes |= self.probe_new_file(&File(Arc::clone(object)), shared)?;
            }
        }
        let bindings = Bindings {
            process,
            loaded: &loaded,
        };
        let set = self.plan_process(&bindings, conditions_in(process), shared);
        self.history.has_own_probes |= !set.placements.is_empty();
        self.check_pid_namespace(process, &set);
        if let Some(name) = &loaded.started_as {
            self.history.note_start(&loaded.objects[0], name);
        }

        let wholes = set.files.iter().filter_map(|file| self.world.whole(file));
        let file_wide = wholes.map(|whole| Arc::clone(&whole.set));
        let sets: Vec<_> = [Arc::clone(&set)].into_iter().chain(file_wide).collect();
        let files = LoadedFiles::of(&loaded, &sets);
        let mut code = Code::new(thread, set);
        code.spans = files.spans().collect();
        code.guards = self.guards_in(&loaded, &files, &code.set, shared);
        let mut obstacles = self.find_obstacles(followed, &loaded, &files, &sets);
        let has_raised =
            self.raise_semaphores(followed, &loaded, &files, &code.set, &mut obstacles);
        code.withheld = obstacles.iter().map(|(it, _)| it.into()).collect();
        let plain_set = obstacles.is_empty().then(|| Arc::clone(&code.set));
        if obstacles.iter().any(|(_, obstacle)| obstacle.is_passing()) {
            self.postpone(pid, due);
        }
        followed.memory = (!files.is_empty())
            .then(|| Memory::of(&followed.process).ok())
            .flatten();
        (followed.files, followed.inspected_ns) = (files, monotonic_ns());
        self.note_obstacles(followed, obstacles, shared);
        self.apply(Event::Inspected(pid, code));
        if let Some(set) = plain_set {
            let process = &followed.process;
            self.join_crowd(
                &Bindings {
                    process,
                    loaded: &loaded,
                },
                &set,
                shared,
            );
        }
        has_new_probes |= self.flush(shared)? || has_raised;
        if has_raised {
            tracing::debug!("process {pid} has had a marker's semaphore raised");
        }
        if has_new_probes {
            tracing::debug!("process {pid} has new probes");
        }
        let inodes = (0..loaded.objects.len()).map(|index| loaded.mapped_inode(index));
        Ok(Some(Found {
            has_new_probes,
            inodes: inodes.collect(),
        }))
    }

    /// Has a process inspected again soon, and less often the longer it has been waited for.
    fn postpone(&mut self, pid: u32, due: Due) {
        self.history.has_postponed = true;
        let (now_ns, [least, most]) = (monotonic_ns(), RETRY_PAUSE_NS);
        let since_ns = due.since_ns.unwrap_or(now_ns);
        let due = Due {
            at_ns: now_ns + (now_ns.saturating_sub(since_ns) / 4).clamp(least, most),
            ..Due::since(Some(since_ns))
        };
        self.apply(Event::Revisit(pid, due));
    }

    fn check_pid_namespace(&mut self, process: &Process, set: &ObjectSet) {
        let needs_pids = self.spec.fires_in_other_processes()
            || !set.placements.is_empty()
            || self.history.has_go;
        let mut files = self.world.whole_files();
        let has_file_wide = files.any(|whole| !whole.set.placements.is_empty());
        drop(files);
        if needs_pids && has_file_wide && process.is_in_nested_pid_namespace() {
            let skipped =
                Skipped::whole_file("/proc", SkipKind::PidNamespace, NESTED_PID_NAMESPACE);
            self.history.skip(skipped);
        }
    }
}
