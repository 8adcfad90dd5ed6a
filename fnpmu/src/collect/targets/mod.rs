//! One target: its processes, their probes, and the totals of its functions.

mod change;
mod expiry;
mod files;
mod follow;
mod lateness;
mod record;
mod unloaded;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Weak};

use anyhow::{Result, bail};
use fnpmu_common::{FIRST_EVENT, FunctionId};

use self::expiry::Expiry;
use self::lateness::Trail;
use self::record::Record;
use self::unloaded::Unloaded;
use super::drain::{Contexts, Drain, Haul, Judge, Threads};
use super::job::TargetSpec;
use super::ledger::Ledger;
use super::legend::Legend;
use super::placement::{File, Placement};
use super::rigging::{Attachment, Rigger};
use super::series::Series;
use super::slowest::Catch;
use crate::binary::Object;
use crate::kernel::Instance;
use crate::model;
use crate::plan::{Choice, Query};
use crate::process::{Members, Objects, Process, Rewrites, Selector, require_own_proc};

/// The probes for one set of objects, shared by all the processes that map it.
struct Layout {
    objects: Vec<Arc<Object>>,
    placements: Vec<Arc<Placement>>,
    choices: Vec<Choice>,
}

/// The addresses of its objects, and whether seccomp limits the exits.
type LayoutKey = (Vec<usize>, bool);

impl Layout {
    fn key(objects: &[Arc<Object>], seccomp_filtered: bool) -> LayoutKey {
        let addresses = objects.iter().map(|object| Arc::as_ptr(object) as usize);
        (addresses.collect(), seccomp_filtered)
    }

    /// The objects that hold its probes, with repeats.
    fn homes(&self) -> impl Iterator<Item = &Object> {
        let points = self.placements.iter().flat_map(|it| &it.points);
        let mut last = None;
        let files = points.map(|point| &point.file);
        files.filter_map(move |file| (last.replace(file) != Some(file)).then_some(&*file.0))
    }
}

/// A selected process.
struct Member {
    process: Process,
    layout: Option<Arc<Layout>>,
    unloaded: Unloaded,
    /// When a file of its lost its probes, if it has not been inspected since.
    stripped_ns: Option<u64>,
    attachment: Attachment,
}

impl Member {
    /// All that it has probes from.
    fn layouts(&self) -> impl Iterator<Item = &Arc<Layout>> {
        self.layout.iter().chain(self.unloaded.layouts())
    }
}

/// A file that is probed in every process.
struct Everywhere {
    layout: Arc<Layout>,
    attachment: Attachment,
    /// The user named it, so it stays probed while no process maps it.
    named: bool,
    inode: u64,
    probed_ns: u64,
    /// When a selected process last mapped it.
    used_ns: u64,
}

pub(super) struct Target {
    spec: TargetSpec,
    members: Members,
    processes: HashMap<u32, Member>,
    files: HashMap<File, Everywhere>,
    layouts: HashMap<LayoutKey, Weak<Layout>>,
    /// Processes to inspect, with the time of the news that made it necessary.
    pending: BTreeMap<u32, Option<u64>>,
    trails: HashMap<u32, Trail>,
    /// Processes whose probes hang on a main thread that has ended, and since when.
    leaderless: HashMap<u32, u64>,
    /// Recent layouts, with when each was last used.
    lingering: Vec<(Arc<Layout>, u64)>,
    named_stamps: Vec<files::Stamp>,
    pub rewrites: Rewrites,
    files_touched: bool,
    /// Functions whose probes are coming out of a rewritten file.
    stripped: Vec<FunctionId>,
    /// Processes that have left the selection, maybe with calls open, and may come back.
    departed: HashSet<u32>,
    /// When the last drain began.
    read_ns: u64,
    /// When to look for processes that were moved into or out of a cgroup.
    next_look_ns: u64,
    looked_ns: u64,
    record: Record,
    legend: Legend,
    ledger: Ledger,
    drain: Drain,
    series: Series,
    expiry: Expiry,
    /// What the budget had counted as spent, and had allowed, at the last drain.
    spending: (Option<u64>, u64),
    pub rigger: Rigger,
}

impl Target {
    pub fn new(spec: TargetSpec, instance: Instance, threads: Threads) -> Result<Self> {
        let members = Members::new(spec.selector.clone());
        Ok(Self {
            pending: members.pids().map(|pid| (pid, None)).collect(),
            members,
            processes: HashMap::new(),
            files: HashMap::new(),
            layouts: HashMap::new(),
            trails: HashMap::new(),
            leaderless: HashMap::new(),
            lingering: Vec::new(),
            named_stamps: Vec::new(),
            rewrites: Rewrites::default(),
            files_touched: false,
            stripped: Vec::new(),
            departed: HashSet::new(),
            read_ns: 0,
            next_look_ns: 0,
            looked_ns: 0,
            record: Record::new(&spec.request),
            legend: Legend::default(),
            ledger: Ledger::default(),
            drain: Drain::new(threads),
            series: Series::new(spec.export.clone()),
            expiry: Expiry::default(),
            rigger: Rigger::new(instance)?,
            spending: (None, 0),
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

    /// Places the first probes. Fails on what no later process or library can put right.
    pub fn start(&mut self, objects: &mut Objects) -> Result<()> {
        require_own_proc()?;
        self.scan(objects, None)?;
        self.catch_up(objects)?;
        self.rigger.mark_started();
        self.record.is_measuring = true;
        self.record.refusal.take().map_or(Ok(()), Err)
    }

    /// For each pattern that has matched nothing yet, why.
    pub fn unmatched(&self) -> Vec<String> {
        let record = &self.record;
        let has_process = record.processes_seen > 0 || !record.escaped.is_empty();
        if record.matches.iter().all(|names| names.is_empty())
            && record.searched.is_empty()
            && record.unusable.is_empty()
            && !has_process
        {
            return vec![format!("no process {}", self.spec.selector.describe())];
        }
        let patterns = self.spec.request.queries().enumerate();
        let unmatched = patterns.filter(|(index, _)| record.matches[*index].is_empty());
        let refusals = || record.unusable.iter().chain(&record.skipped);
        let why = |(index, pattern): (usize, Query)| match record.escaped.get(&index) {
            Some(path) => format!(
                "{:?} is in {path:?}, whose processes all ended before they could be probed: \
                 use --exe for a program, or --file-wide with -f PATH:PATTERN for a library",
                pattern.to_string()
            ),
            None => pattern.why_unmatched(&record.searched, refusals()),
        };
        unmatched.map(why).collect()
    }

    /// Fails if functions have matched and not one of them can be probed.
    pub fn check_probed(&mut self) -> Result<()> {
        let none = self
            .ledger
            .accounts()
            .all(|(_, account)| account.attached_ns.is_none());
        let mut skipped = self
            .record
            .skipped
            .iter()
            .filter(|skipped| !skipped.is_whole_file());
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

    /// The first half of a drain. News must be heard before the second.
    pub fn read_maps(&mut self) -> Result<(Haul, Catch)> {
        self.rigger.instance.flush_log();
        self.drain.grown = self.series.is_split().then(Vec::new);
        // A process keeps its own probes through an exec, which may end its selection.
        let may_stray =
            self.record.has_own_probes && !matches!(self.spec.selector, Selector::Pids { .. });
        let needs_news = self.spec.catches_strangers() || may_stray;
        let contexts = Contexts {
            goroutines: self.record.has_go,
            regions: self.ledger.has_regions,
        };
        let ledger = (!needs_news).then_some(&mut self.ledger);
        let maps = &mut self.rigger.instance.maps;
        let slowest = Catch::take(maps)?;
        let haul = self.drain.read(maps, contexts, ledger)?;
        slowest.sweep(maps, |thread| haul.has_thread(thread))?;
        Ok((haul, slowest))
    }

    /// `read_ns` is when the reading of `haul` began.
    pub fn post(&mut self, (haul, slowest): (Haul, Catch), read_ns: u64) -> Result<()> {
        let catches_strangers = self.spec.catches_strangers();
        let covers = |pid, born_ns| match catches_strangers {
            true => self.members.covers(pid, born_ns),
            false => !self.members.has_strayed(pid, born_ns),
        };
        let judge: Judge = &covers;
        let before_ns = std::mem::replace(&mut self.read_ns, read_ns);
        if let Some(open) = self.drain.readmitted(&haul, judge) {
            self.rigger.discard_open_calls(open);
            self.record.was_late(read_ns - before_ns);
        }
        self.drain
            .post(haul, &self.rigger.instance.maps, &mut self.ledger, judge)?;
        self.ledger.post(&self.legend);
        slowest.post(&mut self.ledger, &self.legend, judge);
        let statement = self.rigger.statement();
        self.ledger.post_unseen(&self.legend, &statement.unseen);
        self.spending = (statement.spent_ns, statement.allowed_ns);
        if self.spec.event_histograms {
            self.rigger
                .instance
                .maps
                .histograms
                .for_each(|&[function, event], counts| {
                    if let Some(account) = self.ledger.account(FunctionId(function)) {
                        account
                            .event_histograms
                            .insert(FIRST_EVENT + event as usize, Box::new(*counts));
                    }
                    Ok(())
                })?;
        }
        self.members.forget_before(read_ns);
        let grown = self
            .drain
            .grown
            .take()
            .into_iter()
            .flatten()
            .filter_map(|growth| {
                Some((
                    self.ledger.account(growth.function)?.name.object.clone(),
                    growth,
                ))
            });
        let is_live = |pid| self.processes.contains_key(&pid);
        self.series
            .post(grown.collect(), &self.record.builds, is_live);
        self.expire(read_ns)
    }

    pub fn describe(
        &mut self,
        now_ns: u64,
        with_threads: bool,
    ) -> (model::Target, Vec<model::Function>, model::TargetSeries) {
        let mut threads = if with_threads {
            self.drain.threads(&self.legend)
        } else {
            HashMap::new()
        };
        let functions = self.ledger.functions(&self.spec.name, &self.legend, now_ns);
        let series = self.series.describe(&functions, &self.legend, now_ns);
        let functions = functions.into_iter().map(|(id, function)| model::Function {
            threads: threads.remove(&id).unwrap_or_default(),
            ..function
        });
        let target = model::Target {
            name: self.spec.name.clone(),
            processes: self.processes.len() as u64,
            // The meter also sees attach work and other processes, but only as a sample. The ledger
            // can have a region's hits twice: as its own, and as strays in a function.
            overhead_ns: Some(match self.spending.0 {
                Some(metered) if self.ledger.has_regions && self.spec.budget.is_some() => metered,
                metered => self.ledger.overhead_ns().max(metered.unwrap_or(0)),
            }),
            budget: self.spec.budget,
            allowance_ns: self.spending.1,
            ..self.record.describe(&self.spec.request)
        };
        (target, functions.collect(), series)
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let processes = self.processes.drain().map(|(_, member)| member.attachment);
        for attachment in processes.chain(self.files.drain().map(|(_, file)| file.attachment)) {
            attachment.close(&mut self.rigger);
        }
    }
}
