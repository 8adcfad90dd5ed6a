//! Keeps a target's probes in step with its processes, as they fork, exec, load code and end.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use anyhow::Result;

use super::{FileWideProbes, Member, ObjectSet, Target, Unloaded};
use crate::binary::Object;
use crate::code::Conditions;
use crate::collect::job::refuse_shared_uretprobes;
use crate::collect::links::Outcome;
use crate::collect::placement::{File, place};
use crate::collect::probe_set::Attachment;
use crate::kernel::sideband::{ProcessEvent, ProcessEventKind};
use crate::kernel::{ProbeScope, is_followed, monotonic_ns, thread_cpu_ns};
use crate::model::{SkipKind, Skipped, SkippedCode};
use crate::plan::{Bindings, Plan, conditions_anywhere, conditions_in};
use crate::process::{Change, Objects, Process, Selector};

/// A move between cgroups sends no side-band event, so processes are scanned for it. The pause
/// between scans holds their cost to a thousandth of a CPU, within these bounds.
const MIN_LOOK_PAUSE_NS: u64 = 250_000_000;
const MAX_LOOK_PAUSE_NS: u64 = 10_000_000_000;

/// Most processes end with their main thread, so probes move to another thread only after this.
const LEADERLESS_WAIT_NS: u64 = 100_000_000;

const NESTED_PID_NAMESPACE: &str = "a selected process is in a PID namespace below fnpmu's, where probes on a \
    whole file cannot tell it from others, so calls can be missing: run fnpmu in the host's PID \
    namespace, or select by PID, name or cgroup without --file-wide";

/// What inspecting a running process has found.
#[derive(Default)]
struct Inspection {
    /// Whether the process has been given probes that it lacked.
    added: bool,
    inodes: Vec<u64>,
}

impl Target {
    pub fn handle(&mut self, events: &[ProcessEvent], objects: &mut Objects) -> Result<()> {
        // An upgrade shows in the exec of a file that is new at its path.
        let mut kinds = events.iter().map(|event| &event.kind);
        if kinds.any(|kind| matches!(kind, ProcessEventKind::Named { exec: true, .. })) {
            self.probe_named_files(objects)?;
        }
        for event in events {
            let change = match event.kind {
                ProcessEventKind::ThreadEnded { tid } => {
                    let member = self.processes.get_mut(&event.pid);
                    let lost = member.is_some_and(|member| {
                        member.attachment.thread_ended(&mut self.probes, tid)
                    });
                    if !lost && tid == event.pid && self.processes.contains_key(&tid) {
                        self.leaderless.insert(tid, event.time_ns);
                    }
                    lost.then_some(Change::Inspect)
                }
                _ => self.members.handle(event),
            };
            if change == Some(Change::Inspect) {
                let mappings = self.recent_mappings.entry(event.pid).or_default();
                mappings.add(event);
            }
            self.apply(event.pid, change, Some(event.time_ns));
            if matches!(
                event.kind,
                ProcessEventKind::Named { exec: true, .. } | ProcessEventKind::Forked { .. }
            ) {
                self.departed.remove(&event.pid);
                if let Some(member) = self.processes.get_mut(&event.pid) {
                    member.was_held = false;
                }
            }
        }
        Ok(())
    }

    /// Attaches the probes of a process that has run none of its code since its fork or exec.
    pub fn probe_held(&mut self, pid: u32, objects: &mut Objects) -> Result<()> {
        if self.members.contains(pid) {
            self.pending.insert(pid, None);
        }
        self.catch_up(objects)?;
        if let Some(member) = self.processes.get_mut(&pid) {
            member.was_held = true;
        }
        Ok(())
    }

    /// Looks at every process. `since_ns` is when that was last done, if ever.
    pub fn scan(&mut self, objects: &mut Objects, since_ns: Option<u64>) -> Result<()> {
        self.probe_named_files(objects)?;
        self.look_for_processes(since_ns);
        self.drop_unused();
        self.departed.retain(|pid| Process::open(*pid).is_ok());
        Ok(())
    }

    fn look_for_processes(&mut self, since_ns: Option<u64>) {
        let (now_ns, before_ns) = (monotonic_ns(), thread_cpu_ns());
        let since_ns = since_ns.map(|since_ns| since_ns.max(self.looked_ns));
        for (pid, change) in self.members.scan(now_ns) {
            self.apply(pid, Some(change), since_ns);
        }
        let pause_ns = (thread_cpu_ns() - before_ns) * 1000;
        let pause_ns = pause_ns.clamp(MIN_LOOK_PAUSE_NS, MAX_LOOK_PAUSE_NS);
        (self.looked_ns, self.next_look_ns) = (now_ns, now_ns + pause_ns);
    }

    /// Inspects every process again: after lost side-band events, any may have mapped anything.
    pub fn handle_lost_events(&mut self, since_ns: u64) {
        for pid in self.members.pids() {
            self.pending.entry(pid).or_insert(Some(since_ns));
        }
        if self.history.has_own_probes || self.spec.fires_in_other_processes() {
            let delay_ns = monotonic_ns().saturating_sub(since_ns);
            self.history.was_late(delay_ns);
        }
    }

    /// Detaches an exited process. Its queued mappings stay, so a late attach is still counted.
    pub fn process_ended(&mut self, pid: u32) {
        self.members.leave(pid, monotonic_ns());
        if let Some(member) = self.processes.remove(&pid) {
            member.attachment.close(&mut self.probes);
        }
    }

    fn apply(&mut self, pid: u32, change: Option<Change>, time_ns: Option<u64>) {
        match change {
            Some(Change::Inspect) => drop(self.pending.entry(pid).or_insert(time_ns)),
            Some(Change::Leave) => {
                // A scan can find a process gone before its mappings are checked for lateness.
                if !self.recent_mappings.contains_key(&pid) {
                    self.pending.remove(&pid);
                }
                if let Some(member) = self.processes.remove(&pid) {
                    member.attachment.close(&mut self.probes);
                    self.departed.insert(pid);
                }
            }
            None => {}
        }
    }

    /// Attaches the probes that new processes and libraries need.
    pub fn catch_up(&mut self, objects: &mut Objects) -> Result<()> {
        if std::mem::take(&mut self.files_touched) {
            self.probe_named_files(objects)?;
        }
        if matches!(self.spec.selector, Selector::Cgroup(_)) && monotonic_ns() >= self.next_look_ns
        {
            self.look_for_processes(Some(self.looked_ns));
        }
        let now_ns = monotonic_ns();
        self.leaderless
            .retain(|pid, _| self.processes.contains_key(pid));
        for (pid, ended_ns) in &self.leaderless {
            if now_ns >= ended_ns + LEADERLESS_WAIT_NS {
                self.pending.entry(*pid).or_insert(None);
            }
        }
        // Running processes get their probes before any time goes to those that have gone.
        let mut inspected = Vec::new();
        while let Some((pid, since_ns)) = self.pending.pop_first() {
            let is_selected = self.members.contains(pid);
            let found = match is_selected {
                true => self.inspect(pid, objects)?,
                false => None,
            };
            let member = self.processes.get(&pid);
            if found.is_none() && member.is_none_or(|member| member.process.has_ended()) {
                self.process_ended(pid);
            }
            let mappings = self.recent_mappings.remove(&pid).unwrap_or_default();
            let member = self.processes.get(&pid);
            let will_be_held = member.is_some_and(|it| !it.was_held) && is_followed(pid);
            let since_ns = since_ns.filter(|_| !will_be_held);
            let waited_ns = since_ns.map(|since_ns| monotonic_ns().saturating_sub(since_ns));
            inspected.extend(waited_ns.map(|waited_ns| (found, mappings, waited_ns)));
        }
        for (found, mappings, waited_ns) in inspected {
            let missed = match &found {
                Some(found) => found.added,
                None => mappings.unknown && self.history.has_own_probes,
            };
            let inodes = found.unwrap_or_default().inodes;
            let delay_ns = self.delay_on(&mappings, &inodes, objects)?;
            if let Some(delay_ns) = delay_ns.max(missed.then_some(waited_ns)) {
                self.history.was_late(delay_ns);
            }
        }
        self.history
            .note_inlining(&self.spec.request, &mut self.totals);
        Ok(())
    }

    /// Brings a process's probes up to date. Returns `None` if it has no code left to probe.
    fn inspect(&mut self, pid: u32, objects: &mut Objects) -> Result<Option<Inspection>> {
        let known = self.processes.get(&pid);
        if known.is_some_and(|member| member.process.has_ended()) {
            // The PID may belong to a new process by now.
            let ended = self.processes.remove(&pid);
            ended
                .into_iter()
                .for_each(|member| member.attachment.close(&mut self.probes));
        }
        let mut member = match self.processes.remove(&pid) {
            Some(member) => member,
            None => {
                let Ok(process) = Process::open(pid) else {
                    return Ok(None);
                };
                self.history.processes_seen += 1;
                Member {
                    process,
                    object_set: None,
                    unloaded: Unloaded::default(),
                    detached_ns: None,
                    was_held: false,
                    attachment: Attachment::default(),
                }
            }
        };
        let added = self.probe_process(&mut member, objects);
        self.processes.insert(pid, member);
        added
    }

    fn probe_process(
        &mut self,
        member: &mut Member,
        objects: &mut Objects,
    ) -> Result<Option<Inspection>> {
        let process = &member.process;
        let mut loaded = match objects.of_process(process) {
            Ok(loaded) => loaded,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let reason = "fnpmu may not read a process's memory map: run it as root, or with CAP_SYS_PTRACE";
                self.history
                    .skip(Skipped::whole_file("/proc", SkipKind::Denied, reason));
                return Ok(Some(Inspection::default()));
            }
            Err(_) => return Ok(None),
        };
        let has_code = !(loaded.objects.is_empty() && loaded.unusable.is_empty());
        for file in std::mem::take(&mut loaded.unusable) {
            self.history.add_unusable(file);
        }
        let Some(thread) = process.live_thread().filter(|_| has_code) else {
            return Ok(None);
        };
        loaded.resolve_pattern_paths(process, &mut self.spec.request.patterns);
        if !self.history.is_measuring {
            let waiting = self.history.waiting(&self.spec.request);
            objects.download_names(&mut loaded.objects, waiting);
        }

        self.series.note_process(process.pid, &loaded.objects);

        let mut added = false;
        let detached_ns = member.detached_ns.take().unwrap_or(u64::MAX);
        for (index, object) in loaded.objects.iter().enumerate() {
            let is_program = index == 0 && object.is_executable();
            let is_file_wide = match self.spec.selector {
                Selector::All => true,
                Selector::Exe(_) => is_program || self.spec.file_wide,
                _ => !is_program && self.spec.file_wide,
            };
            if is_file_wide {
                added |= self.probe_file(object, false)?;
                // A rewritten file that the user named has been probed again already.
                let file = self.files.get(&File(Arc::clone(object)));
                added |= file.is_some_and(|it| {
                    it.probed_ns > detached_ns && !it.object_set.placements.is_empty()
                });
            }
        }

        let conditions = conditions_in(process);
        let key = ObjectSet::key(&loaded.objects, conditions);
        let bindings = Bindings {
            process,
            loaded: &loaded,
        };
        let known = self.object_sets.get(&key).and_then(Weak::upgrade);
        let agrees = |set: &Arc<ObjectSet>| set.choices.iter().all(|it| bindings.agrees(it));
        let set = match known.filter(agrees) {
            Some(set) => set,
            None => {
                let set = self.plan_objects(&loaded.objects, conditions, Some(&bindings))?;
                self.object_sets.retain(|_, set| set.strong_count() > 0);
                self.object_sets.insert(key, Arc::downgrade(&set));
                set
            }
        };
        let is_valid = |old: &Arc<ObjectSet>| {
            let key = ObjectSet::key(&old.objects, conditions);
            let known = self.object_sets.get(&key);
            known.is_some_and(|known| known.as_ptr() == Arc::as_ptr(old))
        };
        let old = member.object_set.take();
        let unloaded = member.unloaded.follow(old, &set, is_valid);
        // A file can have become file-wide since the object set was planned.
        let all = set.placements.iter().chain(&unloaded);
        let own = all.filter(|placement| !self.files.contains_key(&placement.object));
        let own: Vec<_> = own.cloned().collect();
        self.history.has_own_probes |= !own.is_empty();
        self.linger(&set);
        let has_probes = |file: &FileWideProbes| !file.object_set.placements.is_empty();
        if (self.spec.fires_in_other_processes() || !own.is_empty() || self.history.has_go)
            && self.files.values().any(has_probes)
            && process.is_in_nested_pid_namespace()
        {
            self.history.skip(Skipped {
                function: SkippedCode::WholeFile,
                object: "/proc".into(),
                kind: SkipKind::PidNamespace,
                reason: NESTED_PID_NAMESPACE.into(),
            });
        }
        if self.departed.remove(&process.pid) {
            let functions = own.iter().map(|placement| placement.function);
            self.probes.discard_open_calls(functions);
        }
        // A link finds its process's memory through the thread that it was made for
        // (`uprobe_multi_link_filter` in kernel/trace/bpf_trace.c). Once that thread has ended, the
        // probes miss new mappings, and go when another process's probes do. So make new links.
        let leaderless = self.leaderless.remove(&process.pid);
        let stale = leaderless.map(|_| std::mem::take(&mut member.attachment));
        let pid = process.pid;
        let scope = ProbeScope::Process { pid, thread };
        let outcome = member.attachment.sync(&mut self.probes, scope, &own);
        member.object_set = Some(set);
        if let Some(stale) = stale {
            stale.close(&mut self.probes);
        }
        added |= self.note(outcome);
        if added {
            tracing::debug!("process {} has new probes", process.pid);
        }
        Ok(Some(Inspection {
            added,
            inodes: loaded.inodes(),
        }))
    }

    /// Probes a file in every process, and returns whether probes were added.
    pub(super) fn probe_file(&mut self, object: &Arc<Object>, named: bool) -> Result<bool> {
        let file = File(Arc::clone(object));
        if let Some(known) = self.files.get_mut(&file) {
            known.used_ns = monotonic_ns();
            return Ok(false);
        }
        // A download gives a file more names, and a new object.
        self.drop_files(|old, _| std::ptr::eq(old.0.file(), object.file()));
        let conditions = conditions_anywhere();
        let set = self.plan_objects(std::slice::from_ref(object), conditions, None)?;
        let mut attachment = Attachment::default();
        let outcome = attachment.sync(&mut self.probes, ProbeScope::AllProcesses, &set.placements);
        let probes = FileWideProbes {
            object_set: set,
            attachment,
            named,
            inode: object.file().metadata()?.ino(),
            probed_ns: monotonic_ns(),
            used_ns: monotonic_ns(),
        };
        self.files.insert(file, probes);
        if !outcome.added.is_empty() {
            tracing::debug!("file {:?} has new probes", object.path());
        }
        Ok(self.note(outcome))
    }

    pub(super) fn plan_objects(
        &mut self,
        objects: &[Arc<Object>],
        conditions: Conditions,
        bindings: Option<&Bindings>,
    ) -> Result<Arc<ObjectSet>> {
        let wanted = |object: &Arc<Object>| !self.files.contains_key(&File(Arc::clone(object)));
        let (mut skipped, mut choices) = (Vec::new(), Vec::new());
        let request = &self.spec.request;
        let placements = match Plan::new(request, objects.to_vec(), wanted, conditions, bindings) {
            Ok(mut plan) => {
                refuse_shared_uretprobes(&mut plan, &self.rivals);
                self.history.add_plan(&plan);
                choices.clone_from(&plan.choices);
                let maps = &mut self.probes.instance.maps;
                place(&plan, &mut self.totals, maps, &mut skipped)?
            }
            Err(too_many) => {
                let object = objects[0].path().to_string_lossy().into_owned();
                skipped.push(Skipped {
                    function: SkippedCode::WholeFile,
                    object,
                    kind: SkipKind::TooMany,
                    reason: too_many.0.clone(),
                });
                self.history.refuse(too_many.into());
                Vec::new()
            }
        };
        skipped
            .into_iter()
            .for_each(|skipped| self.history.skip(skipped));
        let set = ObjectSet {
            objects: objects.to_vec(),
            placements,
            choices,
        };
        for object in set.probed_objects() {
            if let Err(error) = self.rewrites.watch(object.file()) {
                let path = object.path();
                tracing::warn!(
                    "cannot watch {path:?}, so do not overwrite it while it is probed: {error}"
                );
                break;
            }
        }
        Ok(Arc::new(set))
    }

    /// Records what was attached and what was refused, and returns whether probes were added.
    pub(super) fn note(&mut self, outcome: Outcome) -> bool {
        let now_ns = monotonic_ns();
        for id in outcome.added.iter().flat_map(|added| added.ids()) {
            if let Some(entry) = self.totals.get_mut(id) {
                entry.attached_ns.get_or_insert(now_ns);
            }
        }
        for (placement, error) in outcome.refused {
            let Some(entry) = self.totals.get_mut(placement.function) else {
                continue;
            };
            self.history.skip(Skipped {
                function: SkippedCode::Named(entry.name.function.clone()),
                object: placement.object.0.path().to_string_lossy().into_owned(),
                kind: SkipKind::KernelRefused,
                reason: format!("the kernel refused its probes: {error:#}"),
            });
        }
        !outcome.added.is_empty()
    }
}
