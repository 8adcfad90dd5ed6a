//! Keeps a target's probes in step with its processes, as they fork, exec, load code and end.

use std::collections::hash_map::Entry;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use anyhow::Result;

use super::{Everywhere, Layout, Member, Target};
use crate::binary::Object;
use crate::code::Conditions;
use crate::collect::attachment::{Attachment, Outcome};
use crate::collect::placement::{File, place};
use crate::kernel::news::{Item, What};
use crate::kernel::{Reach, monotonic_ns, seccomp};
use crate::model::Skipped;
use crate::plan::{Bindings, Plan};
use crate::process::{Change, Objects, Process, Selector, libraries_of};

impl Target {
    pub fn hear(&mut self, items: &[Item], objects: &mut Objects) -> Result<()> {
        // An upgrade shows in the exec of a file that is new at its path.
        if let Some(exec) = items
            .iter()
            .find(|item| matches!(item.what, What::Named { exec: true, .. }))
        {
            self.probe_named_files(objects, Some(exec.time_ns))?;
        }
        for item in items {
            let change = match item.what {
                What::ThreadEnded { tid } => {
                    let member = self.processes.get_mut(&item.pid);
                    let lost = member.is_some_and(|member| {
                        member.attachment.thread_ended(&mut self.rigger, tid)
                    });
                    lost.then_some(Change::Inspect)
                }
                _ => self.members.hear(item),
            };
            self.apply(item.pid, change, Some(item.time_ns));
        }
        Ok(())
    }

    /// Looks at every process. `since_ns` is when that was last done, if ever.
    pub fn scan(&mut self, objects: &mut Objects, since_ns: Option<u64>) -> Result<()> {
        self.probe_named_files(objects, since_ns)?;
        for (pid, change) in self.members.scan(monotonic_ns()) {
            self.apply(pid, Some(change), since_ns);
        }
        let members = self
            .processes
            .values()
            .filter_map(|member| member.layout.as_ref());
        let mapped: Vec<File> = members
            .flat_map(|layout| &layout.objects)
            .cloned()
            .map(File)
            .collect();
        for (_, unused) in self
            .files
            .extract_if(|file, probes| !probes.named && !mapped.contains(file))
        {
            unused.attachment.close(&mut self.rigger);
        }
        Ok(())
    }

    /// After lost news, any process may have mapped anything.
    pub fn doubt_everything(&mut self, since_ns: u64) {
        self.pending
            .extend(self.members.pids().map(|pid| (pid, Some(since_ns))));
    }

    pub fn process_ended(&mut self, pid: u32) {
        let change = self.members.leave(pid, monotonic_ns());
        self.apply(pid, change.or(Some(Change::Leave)), None);
    }

    fn apply(&mut self, pid: u32, change: Option<Change>, time_ns: Option<u64>) {
        match change {
            Some(Change::Inspect) => drop(self.pending.entry(pid).or_insert(time_ns)),
            Some(Change::Leave) => {
                self.pending.remove(&pid);
                if let Some(member) = self.processes.remove(&pid) {
                    member.attachment.close(&mut self.rigger);
                }
            }
            None => {}
        }
    }

    /// Places the probes that new processes and libraries need.
    pub fn catch_up(&mut self, objects: &mut Objects) -> Result<()> {
        while let Some((pid, since_ns)) = self.pending.pop_first() {
            let missed = match self.inspect(pid, objects)? {
                Some(added) => added,
                // It has come and gone. Only file-wide probes can have seen its calls.
                None => {
                    let known = self
                        .processes
                        .get(&pid)
                        .is_some_and(|member| member.layout.is_some());
                    if self
                        .processes
                        .get(&pid)
                        .is_none_or(|member| member.process.has_ended())
                    {
                        self.process_ended(pid);
                    }
                    !known && self.files.is_empty() && self.record.has_functions()
                }
            };
            if let Some(since_ns) = since_ns.filter(|_| missed) {
                self.record
                    .was_late(monotonic_ns().saturating_sub(since_ns));
            }
        }
        Ok(())
    }

    /// Returns whether probes were added, or `None` if the process has no code left to probe.
    fn inspect(&mut self, pid: u32, objects: &mut Objects) -> Result<Option<bool>> {
        if self
            .processes
            .get(&pid)
            .is_some_and(|member| member.process.has_ended())
        {
            self.apply(pid, Some(Change::Leave), None);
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
    ) -> Result<Option<bool>> {
        let process = &member.process;
        let loaded = match objects.of_process(process) {
            Ok(loaded) => loaded,
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let reason = "fnpmu may not read a process's memory map: run it as root, or with CAP_SYS_PTRACE";
                let (function, object, kind) = ("*".into(), "/proc".into(), "denied".into());
                self.record.skip(Skipped {
                    function,
                    object,
                    kind,
                    reason: reason.into(),
                });
                return Ok(Some(false));
            }
            Err(_) => return Ok(None),
        };
        loaded
            .unusable
            .iter()
            .for_each(|skipped| self.record.skip(skipped.clone()));
        let Some(thread) = process.live_thread().filter(|_| !loaded.objects.is_empty()) else {
            return Ok(None);
        };

        self.series.note_process(process.pid, &loaded.objects);

        let mut added = false;
        for (index, object) in loaded.objects.iter().enumerate() {
            let is_program = index == 0 && object.is_executable();
            let everywhere = match self.spec.selector {
                Selector::All => true,
                Selector::Exe(_) => is_program || self.spec.file_wide,
                _ => !is_program && self.spec.file_wide,
            };
            if everywhere {
                added |= self.probe_file(object, false)?;
            }
        }

        let seccomp_filtered = seccomp::sees_uretprobe() && process.has_seccomp_filter();
        let key = (
            loaded
                .objects
                .iter()
                .map(|object| Arc::as_ptr(object) as usize)
                .collect(),
            seccomp_filtered,
        );
        let layout = match self.layouts.get(&key).and_then(Weak::upgrade) {
            Some(layout) => layout,
            None => {
                let conditions = Conditions {
                    seccomp_filtered,
                    ..Conditions::default()
                };
                let layout = self.lay_out(
                    &loaded.objects,
                    conditions,
                    Some(&Bindings {
                        process,
                        loaded: &loaded,
                    }),
                )?;
                self.layouts.retain(|_, layout| layout.strong_count() > 0);
                self.layouts.insert(key, Arc::downgrade(&layout));
                layout
            }
        };
        // A file can have become file-wide since the layout was made.
        let own = layout
            .placements
            .iter()
            .filter(|placement| !self.files.contains_key(&placement.home));
        let own: Vec<_> = own.cloned().collect();
        let outcome = member.attachment.sync(
            &mut self.rigger,
            Reach::Process {
                pid: process.pid,
                thread,
            },
            &own,
        );
        member.layout = Some(layout);
        Ok(Some(self.note(outcome) || added))
    }

    /// Probes the executable of `--exe`, and with `--file-wide` the files in patterns, before any
    /// process runs them.
    fn probe_named_files(&mut self, objects: &mut Objects, since_ns: Option<u64>) -> Result<()> {
        let executable = if let Selector::Exe(path) = &self.spec.selector {
            Some(path.as_path())
        } else {
            None
        };
        let patterns = self
            .spec
            .request
            .patterns
            .iter()
            .filter(|_| self.spec.catches_strangers());
        let named = patterns
            .filter_map(|pattern| pattern.object_path())
            .map(|path| (path, false));
        let paths: Vec<(PathBuf, bool)> = executable
            .map(|path| (path, true))
            .into_iter()
            .chain(named)
            .map(|(path, exe)| (path.into(), exe))
            .collect();
        if paths.is_empty() {
            return Ok(());
        }
        let mut current = Vec::new();
        for (path, is_executable) in paths.iter().filter(|(path, _)| path.exists()) {
            let object = match objects.at_path(path) {
                Ok(object) => object,
                Err(skipped) => {
                    self.record.skip(skipped);
                    continue;
                }
            };
            if *is_executable {
                self.members.add_executable(object.file().metadata()?.ino());
            }
            let mut files = vec![object];
            if *is_executable && self.spec.file_wide {
                files.extend(libraries_of(&files[0], objects));
            }
            for object in files {
                if let (true, Some(since_ns)) = (self.probe_file(&object, true)?, since_ns) {
                    self.record
                        .was_late(monotonic_ns().saturating_sub(since_ns));
                }
                current.push(File(object));
            }
        }
        self.files
            .iter_mut()
            .for_each(|(file, probes)| probes.named = current.contains(file));
        Ok(())
    }

    /// Returns whether probes were added.
    fn probe_file(&mut self, object: &Arc<Object>, named: bool) -> Result<bool> {
        let file = File(Arc::clone(object));
        if self.files.contains_key(&file) {
            return Ok(false);
        }
        let conditions = Conditions {
            file_wide: true,
            ..Conditions::default()
        };
        let layout = self.lay_out(std::slice::from_ref(object), conditions, None)?;
        let mut attachment = Attachment::default();
        let outcome = attachment.sync(&mut self.rigger, Reach::Everyone, &layout.placements);
        if let Entry::Vacant(place) = self.files.entry(file) {
            place.insert(Everywhere {
                layout,
                attachment,
                named,
            });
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
        let mut skipped = Vec::new();
        let placements = match Plan::new(
            &self.spec.request,
            objects.to_vec(),
            wanted,
            conditions,
            bindings,
        ) {
            Ok(plan) => {
                self.record.add_plan(&plan);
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
                    function: "*".into(),
                    object,
                    kind: "too_many".into(),
                    reason: too_many.0.clone(),
                });
                self.record.refuse(too_many.into());
                Vec::new()
            }
        };
        skipped
            .into_iter()
            .for_each(|skipped| self.record.skip(skipped));
        Ok(Arc::new(Layout {
            objects: objects.to_vec(),
            placements,
        }))
    }

    /// Returns whether probes were added.
    pub(super) fn note(&mut self, outcome: Outcome) -> bool {
        let now_ns = monotonic_ns();
        for placement in &outcome.added {
            if let Some(account) = self.ledger.account(placement.function) {
                account.attached_ns.get_or_insert(now_ns);
            }
        }
        for (placement, error) in outcome.refused {
            let Some(account) = self.ledger.account(placement.function) else {
                continue;
            };
            self.record.skip(Skipped {
                function: account.name.function.clone(),
                object: placement.home.0.path().to_string_lossy().into_owned(),
                kind: "kernel_refused".into(),
                reason: format!("the kernel refused its probes: {error:#}"),
            });
        }
        !outcome.added.is_empty()
    }
}
