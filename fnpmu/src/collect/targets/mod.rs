//! One target: its processes, their probes, and the totals of its functions.

mod change;
mod expiry;
mod files;
mod follow;
mod history;
mod lateness;
mod unloaded;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Weak};

use anyhow::{Result, bail};
use fnpmu_common::{EventIndex, FunctionId};

use self::expiry::Expiry;
use self::history::History;
use self::lateness::RecentMappings;
use self::unloaded::Unloaded;
use super::budget::BudgetStatus;
use super::drain::{Contexts, Drain, IsSelected, MapDump};
use super::event_layout::EventLayout;
use super::job::{Job, TargetSpec};
use super::placement::{File, Placement};
use super::probe_set::{Attachment, ProbeSet};
use super::series::Series;
use super::slowest::SlowCallBatch;
use super::totals::TargetTotals;
use crate::binary::Object;
use crate::code::Conditions;
use crate::kernel::Instance;
use crate::model;
use crate::plan::{Choice, Query};
use crate::process::{FileWatcher, Members, Objects, Process, Selector, require_own_proc};

/// A set of objects with their probes, shared by all the processes that map exactly that set.
struct ObjectSet {
    objects: Vec<Arc<Object>>,
    placements: Vec<Arc<Placement>>,
    choices: Vec<Choice>,
}

/// The addresses of a set's objects, and the conditions that it was planned for.
type ObjectSetKey = (Vec<usize>, Conditions);

impl ObjectSet {
    fn key(objects: &[Arc<Object>], conditions: Conditions) -> ObjectSetKey {
        let addresses = objects.iter().map(|object| Arc::as_ptr(object) as usize);
        (addresses.collect(), conditions)
    }

    /// The objects that hold its probes, with repeats.
    fn probed_objects(&self) -> impl Iterator<Item = &Object> {
        let points = self.placements.iter().flat_map(|it| &it.points);
        let mut last = None;
        let files = points.map(|point| &point.file);
        files.filter_map(move |file| (last.replace(file) != Some(file)).then_some(&*file.0))
    }
}

/// A selected process.
struct Member {
    process: Process,
    object_set: Option<Arc<ObjectSet>>,
    unloaded: Unloaded,
    /// When a rewrite removed probes from a file that this process maps. An inspection clears it.
    detached_ns: Option<u64>,
    /// Whether fnpmu has held the process, and let it go on, since its last fork or exec.
    was_held: bool,
    attachment: Attachment,
}

impl Member {
    /// All the object sets from which the process has probes.
    fn object_sets(&self) -> impl Iterator<Item = &Arc<ObjectSet>> {
        self.object_set.iter().chain(self.unloaded.object_sets())
    }
}

/// A file that is probed in every process.
struct FileWideProbes {
    object_set: Arc<ObjectSet>,
    attachment: Attachment,
    /// Whether the user named the file, so that it stays probed while no process maps it.
    named: bool,
    inode: u64,
    probed_ns: u64,
    /// When a selected process last mapped the file.
    used_ns: u64,
}

pub(super) struct Target {
    spec: TargetSpec,
    /// The targets whose probes rule out a uretprobe of this one.
    rivals: Vec<TargetSpec>,
    members: Members,
    processes: HashMap<u32, Member>,
    files: HashMap<File, FileWideProbes>,
    object_sets: HashMap<ObjectSetKey, Weak<ObjectSet>>,
    /// Processes to inspect, with the time of the side-band event that made it necessary.
    pending: BTreeMap<u32, Option<u64>>,
    recent_mappings: HashMap<u32, RecentMappings>,
    /// Processes whose probes are tied to a main thread that has ended, and since when.
    leaderless: HashMap<u32, u64>,
    /// Recent object sets, with when each was last used.
    lingering: Vec<(Arc<ObjectSet>, u64)>,
    named_stamps: Vec<files::Stamp>,
    pub rewrites: FileWatcher,
    files_touched: bool,
    /// Functions whose probes are being detached from a rewritten file.
    detaching: Vec<FunctionId>,
    /// Processes that have left the selection, maybe with calls open, and may come back.
    departed: HashSet<u32>,
    /// When the last drain began.
    read_ns: u64,
    /// When to look for processes that were moved into or out of a cgroup.
    next_look_ns: u64,
    looked_ns: u64,
    history: History,
    layout: EventLayout,
    totals: TargetTotals,
    drain: Drain,
    series: Series,
    expiry: Expiry,
    /// The budget's status at the last drain.
    budget: BudgetStatus,
    pub probes: ProbeSet,
}

impl Target {
    pub fn new(spec: TargetSpec, instance: Instance, job: &Job) -> Result<Self> {
        let members = Members::new(spec.selector.clone());
        Ok(Self {
            pending: members.pids().map(|pid| (pid, None)).collect(),
            members,
            rivals: job.rivals_of(&spec),
            processes: HashMap::new(),
            files: HashMap::new(),
            object_sets: HashMap::new(),
            recent_mappings: HashMap::new(),
            leaderless: HashMap::new(),
            lingering: Vec::new(),
            named_stamps: Vec::new(),
            rewrites: FileWatcher::default(),
            files_touched: false,
            detaching: Vec::new(),
            departed: HashSet::new(),
            read_ns: 0,
            next_look_ns: 0,
            looked_ns: 0,
            history: History::new(&spec.request),
            layout: EventLayout::default(),
            totals: TargetTotals::default(),
            drain: Drain::new(job.threads),
            series: Series::new(spec.export.clone()),
            expiry: Expiry::default(),
            probes: ProbeSet::new(instance)?,
            budget: BudgetStatus::default(),
            spec,
        })
    }

    /// Whether no process is selected and none can ever be again.
    pub fn has_ended(&self) -> bool {
        matches!(self.spec.selector, Selector::Pids { .. }) && self.members.pids().next().is_none()
    }

    /// Descriptors that become readable when a process ends.
    pub fn exits(&self) -> impl Iterator<Item = (u32, BorrowedFd<'_>)> {
        self.processes
            .iter()
            .map(|(pid, member)| (*pid, member.process.as_fd()))
    }

    /// Attaches the first probes. Fails on what no later process or library can put right.
    pub fn start(&mut self, objects: &mut Objects) -> Result<()> {
        require_own_proc()?;
        self.scan(objects, None)?;
        self.catch_up(objects)?;
        self.probes.mark_started();
        self.history.is_measuring = true;
        self.history.refusal.take().map_or(Ok(()), Err)
    }

    pub fn has_matched(&self) -> bool {
        self.history.matches.iter().all(|names| !names.is_empty())
    }

    /// The selected processes that still run.
    pub fn running(&self) -> impl Iterator<Item = u32> {
        let runs = |pid: &u32| Process::open(*pid).is_ok_and(|it| !it.has_ended());
        self.members.pids().filter(runs)
    }

    /// Returns the reason for each pattern that has matched nothing yet.
    pub fn unmatched(&self) -> Vec<String> {
        let history = &self.history;
        let has_process = history.processes_seen > 0 || !history.missed_in.is_empty();
        if history.matches.iter().all(|names| names.is_empty())
            && history.searched.is_empty()
            && history.unusable.is_empty()
            && !has_process
        {
            return vec![format!("no process {}", self.spec.selector.describe())];
        }
        let patterns = self.spec.request.queries().enumerate();
        let unmatched = patterns.filter(|(index, _)| history.matches[*index].is_empty());
        let refusals = || history.unusable.iter().chain(&history.skipped);
        let why = |(index, pattern): (usize, Query)| match history.missed_in.get(&index) {
            Some(path) => format!(
                "{:?} is in {path:?}, whose processes all ended before they could be probed: \
                 use --exe for a program, or --file-wide with -f PATH:PATTERN for a library",
                pattern.to_string()
            ),
            None => pattern.why_unmatched(&history.searched, refusals()),
        };
        unmatched.map(why).collect()
    }

    /// Fails if functions have matched and not one of them can be probed.
    pub fn check_probed(&mut self) -> Result<()> {
        let none = self
            .totals
            .iter_mut()
            .all(|(_, it)| it.attached_ns.is_none());
        let mut skipped = self.history.skipped.iter().filter(|it| !it.is_whole_file());
        match skipped.next() {
            Some(first) if none => {
                let more = match skipped.count() {
                    0 => String::new(),
                    count => format!(" (and {count} more: `fnpmu list` shows why)"),
                };
                bail!(
                    "{} cannot be probed: {}{more}",
                    first.function,
                    first.reason
                )
            }
            _ => Ok(()),
        }
    }

    /// Reads the maps, as the first half of a drain. Handle side-band events before `accumulate`.
    pub fn read_maps(&mut self) -> Result<(MapDump, SlowCallBatch)> {
        self.probes.instance.flush_log();
        self.drain.deltas = self.series.is_split().then(Vec::new);
        // A process keeps its own probes through an exec, which may end its selection.
        let may_stray =
            self.history.has_own_probes && !matches!(self.spec.selector, Selector::Pids { .. });
        let needs_sideband = self.spec.fires_in_other_processes() || may_stray;
        let contexts = Contexts {
            goroutines: self.history.has_go,
            regions: self.totals.has_regions,
        };
        let totals = (!needs_sideband).then_some(&mut self.totals);
        let maps = &mut self.probes.instance.maps;
        let slowest = SlowCallBatch::take(maps)?;
        let dump = self.drain.read(maps, contexts, totals)?;
        slowest.delete_ended(maps, |thread| dump.has_thread(thread))?;
        Ok((dump, slowest))
    }

    /// Adds `dump` to the totals, as the second half of a drain. Its reading began at `read_ns`.
    pub fn accumulate(
        &mut self,
        (dump, slowest): (MapDump, SlowCallBatch),
        read_ns: u64,
    ) -> Result<()> {
        let fires_in_other_processes = self.spec.fires_in_other_processes();
        let covers = |pid, born_ns| match fires_in_other_processes {
            true => self.members.covers(pid, born_ns),
            false => !self.members.has_left_by_exec(pid, born_ns),
        };
        let is_selected: IsSelected = &covers;
        let before_ns = std::mem::replace(&mut self.read_ns, read_ns);
        if let Some(open) = self.drain.readmitted(&dump, is_selected) {
            self.probes.discard_open_calls(open);
            self.history.was_late(read_ns - before_ns);
        }
        let maps = &mut self.probes.instance.maps;
        self.drain
            .accumulate(dump, maps, &mut self.totals, is_selected)?;
        self.totals.accumulate(&self.layout);
        slowest.accumulate(&mut self.totals, &self.layout, is_selected);
        self.budget = self.probes.budget_status();
        self.totals
            .accumulate_unprobed(&self.layout, &self.budget.unprobed);
        if self.spec.event_histograms {
            let histograms = &self.probes.instance.maps.histograms;
            histograms.for_each(|&[function, event], counts| {
                if let Some(entry) = self.totals.get_mut(FunctionId(function)) {
                    let event = EventIndex(event as usize);
                    entry.event_histograms.insert(event, Box::new(*counts));
                }
                Ok(())
            })?;
        }
        self.members.forget_before(read_ns);
        let deltas = self.drain.deltas.take().into_iter().flatten();
        let deltas = deltas.filter_map(|delta| {
            let object = &self.totals.get_mut(delta.function)?.name.object;
            Some((object.clone(), delta))
        });
        let is_live = |pid| self.processes.contains_key(&pid);
        self.series
            .accumulate(deltas.collect(), &self.history.builds, is_live);
        self.expire(read_ns)
    }

    pub fn describe(
        &mut self,
        now_ns: u64,
        with_threads: bool,
    ) -> (model::Target, Vec<model::Function>, model::TargetSeries) {
        let mut threads = if with_threads {
            self.drain.threads(&self.layout)
        } else {
            HashMap::new()
        };
        let functions = self.totals.functions(&self.spec.name, &self.layout, now_ns);
        let series = self.series.describe(&functions, &self.layout, now_ns);
        let functions = functions.into_iter().map(|(id, function)| model::Function {
            threads: threads.remove(&id).unwrap_or_default(),
            ..function
        });
        let target = model::Target {
            name: self.spec.name.clone(),
            processes: self.processes.len() as u64,
            // The meter also sees attach work and other processes, but is only a sample. The sum
            // from call counts has a region's hits twice (also in the enclosing function), so with
            // regions the meter is used alone.
            overhead_ns: Some(match self.budget.spent_ns {
                Some(metered) if self.totals.has_regions && self.spec.budget.is_some() => metered,
                metered => self.totals.overhead_ns().max(metered.unwrap_or(0)),
            }),
            budget: self.spec.budget,
            allowance_ns: self.budget.allowed_ns,
            ..self.history.describe(&self.spec.request)
        };
        (target, functions.collect(), series)
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let processes = self.processes.drain().map(|(_, member)| member.attachment);
        for attachment in processes.chain(self.files.drain().map(|(_, file)| file.attachment)) {
            attachment.close(&mut self.probes);
        }
    }
}
