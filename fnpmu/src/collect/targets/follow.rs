//! Keeps a target's probes in step with its processes, as they fork, exec, load code and end.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use anyhow::Result;

use super::{Everywhere, Layout, Member, Target, Unloaded};
use crate::binary::Object;
use crate::code::Conditions;
use crate::collect::placement::{File, place};
use crate::collect::rigging::{Attachment, Outcome};
use crate::kernel::sideband::{ProcessEvent, ProcessEventKind};
use crate::kernel::{Reach, monotonic_ns, seccomp};
use crate::model::{SkipKind, Skipped, SkippedCode};
use crate::plan::{Bindings, Plan};
use crate::process::{Change, Objects, Process, Selector};

/// A move between cgroups sends no news. Looking for one takes a thousandth of a CPU, within these.
const LOOK_EVERY_NS: (u64, u64) = (250_000_000, 10_000_000_000);

/// Most processes end with their main thread, so their probes are not moved any sooner.
const OUTLIVED_NS: u64 = 100_000_000;

const NAMELESS: &str = "a selected process is in a PID namespace below fnpmu's, where probes on a \
    whole file cannot tell it from others, so calls can be missing: run fnpmu in the host's PID \
    namespace, or select by PID, name or cgroup without --file-wide";

/// What inspecting a running process has found.
#[derive(Default)]
struct Inspection {
    /// Whether it has been given probes that it lacked.
    added: bool,
    inodes: Vec<u64>,
}

impl Target {
    pub fn handle(&mut self, items: &[ProcessEvent], objects: &mut Objects) -> Result<()> {
        // An upgrade shows in the exec of a file that is new at its path.
        if (items.iter())
            .any(|item| matches!(item.kind, ProcessEventKind::Named { exec: true, .. }))
        {
            self.probe_named_files(objects)?;
        }
        for item in items {
            let change = match item.kind {
                ProcessEventKind::ThreadEnded { tid } => {
                    let member = self.processes.get_mut(&item.pid);
                    let lost = member.is_some_and(|member| {
                        member.attachment.thread_ended(&mut self.rigger, tid)
                    });
                    if !lost && tid == item.pid && self.processes.contains_key(&tid) {
                        self.leaderless.insert(tid, item.time_ns);
                    }
                    lost.then_some(Change::Inspect)
                }
                _ => self.members.handle(item),
            };
            if change == Some(Change::Inspect) {
                self.trails.entry(item.pid).or_default().add(item);
            }
            self.apply(item.pid, change, Some(item.time_ns));
            if matches!(
                item.kind,
                ProcessEventKind::Named { exec: true, .. } | ProcessEventKind::Forked { .. }
            ) {
                self.departed.remove(&item.pid);
            }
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
        let cpu_ns = || {
            let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
            time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
        };
        let (now_ns, before_ns) = (monotonic_ns(), cpu_ns());
        let since_ns = since_ns.map(|since_ns| since_ns.max(self.looked_ns));
        for (pid, change) in self.members.scan(now_ns) {
            self.apply(pid, Some(change), since_ns);
        }
        let pause_ns = ((cpu_ns() - before_ns) * 1000).clamp(LOOK_EVERY_NS.0, LOOK_EVERY_NS.1);
        (self.looked_ns, self.next_look_ns) = (now_ns, now_ns + pause_ns);
    }

    /// After lost news, any process may have mapped anything, or have come and gone.
    pub fn doubt_everything(&mut self, since_ns: u64) {
        for pid in self.members.pids() {
            self.pending.entry(pid).or_insert(Some(since_ns));
        }
        if self.record.has_own_probes || self.spec.catches_strangers() {
            (self.record).was_late(monotonic_ns().saturating_sub(since_ns));
        }
    }

    /// What it did last stays pending, to be judged for lateness.
    pub fn process_ended(&mut self, pid: u32) {
        self.members.leave(pid, monotonic_ns());
        if let Some(member) = self.processes.remove(&pid) {
            member.attachment.close(&mut self.rigger);
        }
    }

    fn apply(&mut self, pid: u32, change: Option<Change>, time_ns: Option<u64>) {
        match change {
            Some(Change::Inspect) => drop(self.pending.entry(pid).or_insert(time_ns)),
            Some(Change::Leave) => {
                // A scan can find a process gone before its trail has been judged.
                if !self.trails.contains_key(&pid) {
                    self.pending.remove(&pid);
                }
                if let Some(member) = self.processes.remove(&pid) {
                    member.attachment.close(&mut self.rigger);
                    self.departed.insert(pid);
                }
            }
            None => {}
        }
    }

    /// Places the probes that new processes and libraries need.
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
            if now_ns >= ended_ns + OUTLIVED_NS {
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
            let trail = self.trails.remove(&pid).unwrap_or_default();
            let waited_ns = since_ns.map(|since_ns| monotonic_ns().saturating_sub(since_ns));
            inspected.extend(waited_ns.map(|waited_ns| (found, trail, waited_ns)));
        }
        for (found, trail, waited_ns) in inspected {
            let missed = match &found {
                Some(found) => found.added,
                None => trail.unknown && self.record.has_own_probes,
            };
            let inodes = found.unwrap_or_default().inodes;
            let delay_ns = self.delay_on(&trail, &inodes, objects)?;
            if let Some(delay_ns) = delay_ns.max(missed.then_some(waited_ns)) {
                self.record.was_late(delay_ns);
            }
        }
        (self.record).note_inlining(&self.spec.request, &mut self.ledger);
        Ok(())
    }

    /// `None` if the process has no code left to probe.
    fn inspect(&mut self, pid: u32, objects: &mut Objects) -> Result<Option<Inspection>> {
        if self
            .processes
            .get(&pid)
            .is_some_and(|member| member.process.has_ended())
        {
            // Its number may be a new process's by now.
            let ended = self.processes.remove(&pid);
            ended
                .into_iter()
                .for_each(|member| member.attachment.close(&mut self.rigger));
        }
        let mut member = match self.processes.remove(&pid) {
            Some(member) => member,
            None => {
                let Ok(process) = Process::open(pid) else {
                    return Ok(None);
                };
                self.record.processes_seen += 1;
                Member {
                    process,
                    layout: None,
                    unloaded: Unloaded::default(),
                    stripped_ns: None,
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
                self.record
                    .skip(Skipped::whole_file("/proc", SkipKind::Denied, reason));
                return Ok(Some(Inspection::default()));
            }
            Err(_) => return Ok(None),
        };
        let has_code = !(loaded.objects.is_empty() && loaded.unusable.is_empty());
        for file in std::mem::take(&mut loaded.unusable) {
            self.record.add_unusable(file);
        }
        let Some(thread) = process.live_thread().filter(|_| has_code) else {
            return Ok(None);
        };
        loaded.localise(process, &mut self.spec.request.patterns);
        if !self.record.is_measuring {
            objects.download_names(&mut loaded.objects, self.record.waiting(&self.spec.request));
        }

        self.series.note_process(process.pid, &loaded.objects);

        let mut added = false;
        let stripped_ns = member.stripped_ns.take().unwrap_or(u64::MAX);
        for (index, object) in loaded.objects.iter().enumerate() {
            let is_program = index == 0 && object.is_executable();
            let everywhere = match self.spec.selector {
                Selector::All => true,
                Selector::Exe(_) => is_program || self.spec.file_wide,
                _ => !is_program && self.spec.file_wide,
            };
            if everywhere {
                added |= self.probe_file(object, false)?;
                // A named file has got its probes back already.
                added |= (self.files.get(&File(Arc::clone(object)))).is_some_and(|it| {
                    it.probed_ns > stripped_ns && !it.layout.placements.is_empty()
                });
            }
        }

        let seccomp_filtered = seccomp::sees_uretprobe() && process.has_seccomp_filter();
        let key = Layout::key(&loaded.objects, seccomp_filtered);
        let bindings = Bindings {
            process,
            loaded: &loaded,
        };
        let known = self.layouts.get(&key).and_then(Weak::upgrade);
        let agrees = |layout: &Arc<Layout>| layout.choices.iter().all(|it| bindings.agrees(it));
        let layout = match known.filter(agrees) {
            Some(layout) => layout,
            None => {
                let conditions = Conditions {
                    seccomp_filtered,
                    ..Conditions::default()
                };
                let layout = self.lay_out(&loaded.objects, conditions, Some(&bindings))?;
                self.layouts.retain(|_, layout| layout.strong_count() > 0);
                self.layouts.insert(key, Arc::downgrade(&layout));
                layout
            }
        };
        let is_valid = |old: &Arc<Layout>| {
            let known = (self.layouts).get(&Layout::key(&old.objects, seccomp_filtered));
            known.is_some_and(|known| known.as_ptr() == Arc::as_ptr(old))
        };
        let unloaded = (member.unloaded).follow(member.layout.take(), &layout, is_valid);
        // A file can have become file-wide since the layout was made.
        let own = (layout.placements.iter().chain(&unloaded))
            .filter(|placement| !self.files.contains_key(&placement.home));
        let own: Vec<_> = own.cloned().collect();
        self.record.has_own_probes |= !own.is_empty();
        self.linger(&layout);
        let has_probes = |file: &Everywhere| !file.layout.placements.is_empty();
        if (self.spec.catches_strangers() || !own.is_empty() || self.record.has_go)
            && self.files.values().any(has_probes)
            && process.is_nameless_to_bpf()
        {
            self.record.skip(Skipped {
                function: SkippedCode::WholeFile,
                object: "/proc".into(),
                kind: SkipKind::PidNamespace,
                reason: NAMELESS.into(),
            });
        }
        if self.departed.remove(&process.pid) {
            (self.rigger).discard_open_calls(own.iter().map(|placement| placement.function));
        }
        // The kernel finds a process's memory through the thread that the probes were placed for.
        // Without it they are not put into new mappings, nor kept when another process's go.
        let stale =
            (self.leaderless.remove(&process.pid)).map(|_| std::mem::take(&mut member.attachment));
        let outcome = member.attachment.sync(
            &mut self.rigger,
            Reach::Process {
                pid: process.pid,
                thread,
            },
            &own,
        );
        member.layout = Some(layout);
        if let Some(stale) = stale {
            stale.close(&mut self.rigger);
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

    /// Returns whether probes were added.
    pub(super) fn probe_file(&mut self, object: &Arc<Object>, named: bool) -> Result<bool> {
        let file = File(Arc::clone(object));
        if let Some(known) = self.files.get_mut(&file) {
            known.used_ns = monotonic_ns();
            return Ok(false);
        }
        // A download gives a file more names, and a new object.
        self.drop_files(|old, _| std::ptr::eq(old.0.file(), object.file()));
        let conditions = Conditions {
            file_wide: true,
            ..Conditions::default()
        };
        let layout = self.lay_out(std::slice::from_ref(object), conditions, None)?;
        let mut attachment = Attachment::default();
        let outcome = attachment.sync(&mut self.rigger, Reach::Everyone, &layout.placements);
        let probes = Everywhere {
            layout,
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

    pub(super) fn lay_out(
        &mut self,
        objects: &[Arc<Object>],
        conditions: Conditions,
        bindings: Option<&Bindings>,
    ) -> Result<Arc<Layout>> {
        let conditions = Conditions {
            seccomp_sees_uretprobe: seccomp::sees_uretprobe(),
            ..conditions
        };
        let wanted = |object: &Arc<Object>| !self.files.contains_key(&File(Arc::clone(object)));
        let (mut skipped, mut choices) = (Vec::new(), Vec::new());
        let placements = match Plan::new(
            &self.spec.request,
            objects.to_vec(),
            wanted,
            conditions,
            bindings,
        ) {
            Ok(plan) => {
                self.record.add_plan(&plan);
                choices.clone_from(&plan.choices);
                place(
                    &plan,
                    &mut self.ledger,
                    &self.rigger.instance.maps,
                    &mut skipped,
                )?
            }
            Err(too_many) => {
                let object = objects[0].path().to_string_lossy().into_owned();
                skipped.push(Skipped {
                    function: SkippedCode::WholeFile,
                    object,
                    kind: SkipKind::TooMany,
                    reason: too_many.0.clone(),
                });
                self.record.refuse(too_many.into());
                Vec::new()
            }
        };
        skipped
            .into_iter()
            .for_each(|skipped| self.record.skip(skipped));
        let layout = Layout {
            objects: objects.to_vec(),
            placements,
            choices,
        };
        for object in layout.homes() {
            if let Err(error) = self.rewrites.watch(object.file()) {
                let path = object.path();
                tracing::warn!(
                    "cannot watch {path:?}, so do not overwrite it while it is probed: {error}"
                );
                break;
            }
        }
        Ok(Arc::new(layout))
    }

    /// Returns whether probes were added.
    pub(super) fn note(&mut self, outcome: Outcome) -> bool {
        let now_ns = monotonic_ns();
        for id in outcome.added.iter().flat_map(|added| added.accounts()) {
            if let Some(account) = self.ledger.account(id) {
                account.attached_ns.get_or_insert(now_ns);
            }
        }
        for (placement, error) in outcome.refused {
            let Some(account) = self.ledger.account(placement.function) else {
                continue;
            };
            self.record.skip(Skipped {
                function: SkippedCode::Named(account.name.function.clone()),
                object: placement.home.0.path().to_string_lossy().into_owned(),
                kind: SkipKind::KernelRefused,
                reason: format!("the kernel refused its probes: {error:#}"),
            });
        }
        !outcome.added.is_empty()
    }
}
