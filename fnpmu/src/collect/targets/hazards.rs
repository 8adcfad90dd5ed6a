//! Keeps probes from harming programs that copy their code, and says when one may have.

use std::sync::Arc;
use std::time::Duration;

use signal_hook::low_level::signal_name;

use super::obstacles::LoadedFiles;
use super::{Shared, Target};
use crate::binary::{Object, RuntimeAddress};
use crate::code::{GuardSite, guard_sites, known_copier, shares_go_runtime};
use crate::collect::placement::File;
use crate::collect::world::{Event, ObjectSet, WholeFile};
use crate::kernel::{Guard, GuardReport, Place, ProbeScope};
use crate::process::{Loaded, Process, libraries_of};

const NO_LEASE: &str = "fnpmu cannot hold off a writer who would overwrite it under its probes: that \
    takes CAP_LEASE and a local file system";

/// Whether a process that is known to copy its code when it starts is past that.
#[derive(Clone, Copy)]
pub enum StartUp {
    Unknown,
    /// It holds the CPU time that the process had used when its program was first seen.
    UnderWay(Duration),
    Over,
}

impl StartUp {
    /// Returns the name of a known copier that may still be about to copy this process's code,
    /// and the file that holds it. Libraries come first.
    pub fn unsettled_copier<'a>(
        &mut self,
        process: &Process,
        loaded: &'a Loaded,
    ) -> Option<(&'static str, &'a Arc<Object>)> {
        let cpu_time = match *self {
            Self::Over => return None,
            Self::UnderWay(cpu_time) => Some(cpu_time),
            Self::Unknown => None,
        };
        let mut copiers =
            (loaded.objects.iter().rev()).filter_map(|it| Some((known_copier(it)?, it)));
        let (copier, holder) =
            copiers.find(|(it, _)| it.may_copy(&process.arguments(), &process.environment()))?;
        let cpu_time = cpu_time.unwrap_or_else(|| process.cpu_time());
        if process.has_settled(cpu_time) {
            *self = Self::Over;
            return None;
        }
        *self = Self::UnderWay(cpu_time);
        Some((copier.name, holder))
    }
}

/// Whether a process is traced by something that may set breakpoints.
pub fn is_debugged(process: &Process) -> bool {
    process.tracer().is_some_and(|name| name != "strace")
}

/// Whether a library belongs to the system, so that every process may map it.
fn is_system_library(library: &Object) -> bool {
    let folders = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
    folders.iter().any(|it| library.path().starts_with(it))
}

/// The dynamic loader defines `mprotect` too, but does not export it.
fn is_libc(library: &Object) -> bool {
    !library.exported("mprotect").is_empty()
}

/// Whether the loader has yet to map libc, in which the guards go.
pub fn awaits_libc(loaded: &Loaded) -> bool {
    !loaded.objects.iter().any(|it| is_libc(it)) && loaded.lacks_a_library()
}

/// Whether a process may get more libraries. Their constructors could copy code before the process
/// is inspected again.
fn may_load_more(loaded: &Loaded) -> bool {
    let mut imports = loaded.objects.iter().flat_map(|it| it.imports());
    imports.any(|name| name == "dlopen" || name == "dlmopen") || loaded.lacks_a_library()
}

fn guard(host: &Arc<Object>, sites: &[GuardSite], guarded: &File, place: Place) -> Option<Guard> {
    (!sites.is_empty()).then(|| Guard {
        host: Arc::clone(host),
        sites: sites.to_vec(),
        guarded: Arc::clone(&guarded.0),
        place,
    })
}

/// The guard on a file's own calls.
fn own_guard(file: &File, set: &ObjectSet) -> Option<Guard> {
    let sites = guard_sites(&file.0, set.conditions);
    let sites = [sites.defined, sites.imported].concat();
    guard(&file.0, &sites, file, Place::SameFile)
}

impl Target {
    /// Returns the probes and guards that `file` gets in every process, or why it cannot have any.
    /// They would be in a new process before fnpmu has seen it.
    pub(super) fn whole_file(
        &self,
        file: &File,
        set: Arc<ObjectSet>,
        shared: &mut Shared,
    ) -> Result<WholeFile, String> {
        let mut guards = Vec::new();
        if set.placements.is_empty() {
            return Ok(WholeFile { set, guards });
        }
        if !set.is_leased {
            return Err(NO_LEASE.into());
        }
        let mut points = set.placements.iter().flat_map(|it| &it.points);
        if points.any(|point| point.own_semaphore().is_some()) {
            return Err("its linker has put a semaphore where the kernel cannot raise it".into());
        }
        if crate::code::imports_fiber_switch(&file.0) {
            return Err("it switches fibers by way of a library".into());
        }
        if shares_go_runtime(&file.0) && set.placements.iter().any(|it| it.has_hooks()) {
            return Err("Go's plugins share a scheduler, and each process loads its own".into());
        }
        if self.history.may_have_killed {
            return Err("a probe may have killed a process".into());
        }
        let maps_it = |process: &Process| {
            let mut mappings = process.mappings().into_iter().flatten();
            mappings.any(|mapping| mapping.inode == file.inode().number)
        };
        let mut selected = self.members.pids().filter_map(|it| Process::open(it).ok());
        if selected.any(|it| is_debugged(&it) && maps_it(&it)) {
            return Err("a debugger is attached to a process that runs it".into());
        }
        // The files whose code may run before fnpmu has guarded libc in a new process.
        let program = self
            .named
            .program
            .iter()
            .filter(|_| !file.0.is_executable());
        // A program that is known to copy its own code leaves that of its libraries alone.
        let mut others = Vec::from_iter(program.filter(|it| known_copier(it).is_none()).cloned());
        others.extend(libraries_of(
            others.first().unwrap_or(&file.0),
            &mut shared.objects,
        ));
        others.retain(|other| !Arc::ptr_eq(other, &file.0));
        if let Some(copier) = others
            .iter()
            .chain([&file.0])
            .find_map(|it| known_copier(it))
        {
            return Err(format!("{} may copy its code at start", copier.name));
        }
        others.retain(|other| other.is_executable() || !is_system_library(other));
        let mut all = others.iter().chain([&file.0]);
        if let Some(caller) = all.find(|it| !guard_sites(it, set.conditions).is_complete) {
            let name = caller.label();
            return Err(format!(
                "{name} may copy its code in a way that cannot be guarded"
            ));
        }
        guards.extend(own_guard(file, &set));
        for other in &others {
            let sites = guard_sites(other, set.conditions).imported;
            guards.extend(guard(other, &sites, file, Place::Anywhere));
        }
        if !guards.is_empty() {
            let reach = shared.guards.check_reach(ProbeScope::AllProcesses);
            reach.map_err(|error| format!("it may copy its code, and {error:#}"))?;
        }
        let mut hosts = guards.iter().map(|guard| File(Arc::clone(&guard.host)));
        if !hosts.all(|host| shared.rewrites.protect(&host)) {
            return Err(NO_LEASE.into());
        }
        Ok(WholeFile { set, guards })
    }

    /// Returns the guards that one process needs, which has `files` with probes and `own` probes.
    pub(super) fn guards_in(
        &self,
        loaded: &Loaded,
        files: &LoadedFiles,
        own: &ObjectSet,
        shared: &mut Shared,
    ) -> Vec<Guard> {
        let mut guards = Vec::new();
        // A known program copies its code at start or never, and its JIT compiler would keep
        // hitting guards.
        let mut programs = loaded.objects.iter().take(1);
        if files.is_empty() || programs.any(|it| known_copier(it).is_some()) {
            return guards;
        }
        let (objects, may_load_more) = (loaded.objects.iter(), may_load_more(loaded));
        let sites = Vec::from_iter(objects.map(|it| (it, guard_sites(it, own.conditions))));
        for (file, place) in files.iter() {
            // This guard goes by its own address, so it holds after an exec too.
            guards.extend(own.probed.get(file).and_then(|_| own_guard(file, own)));
            let others = sites.iter().filter(|(it, _)| !Arc::ptr_eq(it, &file.0));
            let has_other_callers = others.clone().any(|(_, it)| !it.imported.is_empty());
            if may_load_more || has_other_callers || sites.iter().any(|(_, it)| !it.is_complete) {
                let libraries = others.filter(|(it, _)| is_libc(it));
                let at = Place::At(RuntimeAddress(place.bias));
                guards
                    .extend(libraries.filter_map(|(host, it)| guard(host, &it.defined, file, at)));
            }
        }
        for guard in &guards {
            shared.rewrites.protect(&File(Arc::clone(&guard.host)));
        }
        guards
    }

    /// Charges the target for those of `hits`, by PID, that are on its own guards.
    pub fn charge_guards(&self, hits: &[(u32, u64)]) {
        let is_file_wide = self.world.whole_files().any(|it| !it.guards.is_empty());
        let own = hits
            .iter()
            .filter(|(pid, _)| is_file_wide || self.members.knows(*pid));
        let count: u64 = own.map(|(_, count)| count).sum();
        if count > 0 {
            self.probes
                .send(move |probes| probes.charge_guard_hits(count));
        }
    }

    pub fn handle_report(&mut self, report: &GuardReport) {
        let (pid, signal, address, is_at_probe) = match *report {
            GuardReport::Copied {
                pid,
                ref object,
                ref replaced,
                time_ns,
            } => {
                return self.note_copy(pid, &File(Arc::clone(object)), replaced, time_ns);
            }
            GuardReport::Died {
                pid,
                signal,
                address,
                is_at_probe,
            } => (pid, signal, address, is_at_probe),
        };
        let has_file_wide = self
            .world
            .whole_files()
            .any(|it| !it.set.placements.is_empty());
        if !(self.members.knows(pid) || is_at_probe && has_file_wide) {
            return;
        }
        let has_probes = has_file_wide || self.history.has_own_probes;
        let verdict = match (is_at_probe, has_probes) {
            (true, _) => {
                "That is a probed instruction, so a probe is the likely cause: the program may have copied its code without calling libc, or a debugger may have put the breakpoint back"
            }
            (false, true) => {
                "No probe is at that instruction, so a probe is the cause only if the program checks or patches its own code"
            }
            (false, false) => "It had no probes of this target",
        };
        let (name, signal) = (&self.spec.name, signal_name(signal).unwrap_or("a signal"));
        tracing::warn!(
            "target {name}: process {pid} has died of {signal} at {:#x}. {verdict}",
            address.0
        );
        if is_at_probe && has_file_wide {
            self.history.may_have_killed = true;
            self.apply(Event::Respecified);
        }
    }
}
