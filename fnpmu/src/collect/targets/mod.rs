//! One target: its processes, their probes, and the totals of its functions.

mod change;
mod crowds;
mod expiry;
mod files;
mod groups;
mod hazards;
mod heirs;
mod history;
mod inspect;
mod lateness;
mod level_log;
mod obstacles;
mod plans;
mod reconcile;
mod verify;

use std::collections::{BTreeSet, HashMap};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Result, bail};
use fnpmu_common::{EventIndex, FunctionId};

use self::crowds::Crowds;
use self::expiry::Expiry;
use self::files::NamedFiles;
use self::groups::Grouping;
use self::heirs::Heirs;
use self::history::History;
use self::inspect::Followed;
use self::plans::Plans;
use super::drain::{Contexts, Drain, IsSelected, MapDump};
use super::event_layout::EventLayout;
use super::executor::{Executor, TargetHandle};
use super::job::{Job, Mode, TargetSpec};
use super::keys::KeyReader;
use super::rewrites::Rewrites;
use super::series::Series;
use super::slowest::SlowCallBatch;
use super::totals::{Groups, TargetTotals};
use super::world::World;
use crate::budget::BudgetStatus;
use crate::kernel::{Guards, Instance};
use crate::model::{self, SkipKind, Skipped};
use crate::plan::Query;
use crate::process::{Members, Objects, Process, Selector, require_own_proc};

/// Files and object sets outlast their processes by this long, to be ready for the next process.
const LINGER: Duration = Duration::from_secs(60);

/// What all targets use together.
pub(super) struct Shared {
    pub objects: Objects,
    pub rewrites: Rewrites,
    pub executor: Executor,
    pub guards: Guards,
}

pub(super) struct Target {
    spec: TargetSpec,
    members: Members,
    /// When processes were last looked for, and when they are next.
    looked_ns: u64,
    next_look_ns: u64,
    world: World<Followed>,
    /// When the executor was last told of a change.
    flushed_ns: u64,
    named: NamedFiles,
    crowds: Crowds,
    heirs: Heirs,
    plans: Plans,
    history: History,
    layout: EventLayout,
    totals: TargetTotals,
    drain: Drain,
    /// When the last drain began.
    read_ns: u64,
    series: Series,
    keys: KeyReader,
    grouping: Grouping,
    expiry: Expiry,
    /// The budget's status at the last drain.
    budget: BudgetStatus,
    /// The processes that the budget was last told of, and whether one has left since.
    budgeted_pids: BTreeSet<u32>,
    has_lost_process: bool,
    /// Whether changes of level go to the log. A report tells of them itself.
    logs_levels: bool,
    // This field is dropped before the next, whose maps its programs are loaded against.
    pub probes: TargetHandle,
    pub instance: Instance,
}

fn linger_ns(spec: &TargetSpec) -> u64 {
    let linger = spec.expire_after.map_or(LINGER, |it| LINGER.min(it / 4));
    linger.as_nanos() as u64
}

impl Target {
    pub fn new(
        spec: TargetSpec,
        mut instance: Instance,
        job: &Job,
        shared: &mut Shared,
    ) -> Result<Self> {
        let guards = shared.guards.clone();
        Ok(Self {
            members: Members::new(spec.selector.clone()),
            looked_ns: 0,
            next_look_ns: 0,
            world: World::new(linger_ns(&spec), !instance.has_uprobe_multi()),
            flushed_ns: 0,
            named: NamedFiles::default(),
            crowds: Crowds::default(),
            heirs: Heirs::default(),
            plans: Plans::new(job.rivals_of(&spec)),
            history: History::new(&spec.request),
            layout: EventLayout::default(),
            totals: TargetTotals::default(),
            drain: Drain::new(job.threads),
            read_ns: 0,
            series: Series::new(spec.export.clone()),
            keys: KeyReader::new(&spec),
            grouping: Grouping::new(!matches!(job.mode, Mode::Stat | Mode::Hunt)),
            expiry: Expiry::default(),
            budget: BudgetStatus::default(),
            budgeted_pids: BTreeSet::new(),
            has_lost_process: false,
            logs_levels: job.mode == Mode::Serve,
            probes: shared.executor.add_target(&mut instance, guards)?,
            instance,
            spec,
        })
    }

    /// Whether no process is selected and none can ever be again.
    pub fn has_ended(&self) -> bool {
        matches!(self.spec.selector, Selector::Pids { .. }) && self.members.pids().next().is_none()
    }

    pub fn has_matched(&self) -> bool {
        self.history.matches.iter().all(|names| !names.is_empty())
    }

    /// The selected processes that still run.
    pub fn running(&self) -> impl Iterator<Item = u32> {
        let runs = |pid: &u32| Process::open(*pid).is_ok_and(|it| !it.has_ended());
        self.members.pids().filter(runs)
    }

    /// Descriptors that become readable when a process ends.
    pub fn exits(&self) -> impl Iterator<Item = (u32, BorrowedFd<'_>)> {
        let followed = self.world.handles();
        followed.map(|(pid, it)| (pid, it.process.as_fd()))
    }

    /// Attaches the first probes. Fails on what no later process or library can put right.
    pub fn start(&mut self, shared: &mut Shared) -> Result<()> {
        require_own_proc()?;
        self.select_given();
        self.scan(None);
        self.note_all_mappings(shared);
        self.reconcile(shared)?;
        self.probes.send(|probes| probes.mark_started());
        self.history.is_measuring = true;
        self.history.refusal.take().map_or(Ok(()), Err)
    }

    /// Keeps a failure to this target, which reports it and goes on as well as it can.
    pub fn survive(&mut self, result: Result<()>) {
        if let Err(error) = result {
            let reason = format!("some of its numbers may be missing: {error:#}");
            let skipped = Skipped::whole_file(&self.spec.name, SkipKind::Failed, reason);
            self.history.skip(skipped);
        }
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

    /// Fails if functions have matched and not one of them can be probed. What shows only once a
    /// process has started is left to the report.
    pub fn check_probed(&mut self) -> Result<()> {
        let none = self
            .totals
            .iter_mut()
            .all(|(_, it)| it.attached_ns.is_none());
        let mut skipped = self.history.skipped.iter().filter(|it| !it.is_whole_file());
        match skipped.next() {
            Some(first) if none && !self.history.has_postponed => {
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

    /// Whether the maps can hold calls of processes that were never selected.
    fn may_see_strangers(&self) -> bool {
        self.spec.fires_in_other_processes() || self.crowds.has_had_any
    }

    /// Reads the maps, as the first half of a drain. Handle side-band events before `accumulate`.
    pub fn read_maps(&mut self) -> Result<(MapDump, SlowCallBatch)> {
        self.instance.flush_log();
        self.drain.deltas = self.is_grouped().then(Vec::new);
        // A process keeps its own probes through an exec, which may end its selection.
        let may_stray =
            self.history.has_own_probes && !matches!(self.spec.selector, Selector::Pids { .. });
        let needs_sideband = self.may_see_strangers() || may_stray;
        let contexts = Contexts {
            goroutines: self.history.has_go,
            fibers: self.history.has_fibers,
            regions: self.totals.has_regions,
        };
        let totals = (!needs_sideband).then_some(&mut self.totals);
        let maps = &mut self.instance.maps;
        let slowest = SlowCallBatch::take(maps, &self.keys)?;
        let values = self.keys.kept_values(&maps.keys)?;
        let dump = self.drain.read(maps, contexts, totals)?;
        slowest.delete_ended(maps, |thread| dump.has_thread(thread))?;
        self.delete_values(values, &dump)?;
        Ok((dump, slowest))
    }

    /// Adds `dump` to the totals, as the second half of a drain. Its reading began at `read_ns`.
    pub fn accumulate(
        &mut self,
        (dump, slowest): (MapDump, SlowCallBatch),
        budget: BudgetStatus,
        read_ns: u64,
    ) -> Result<()> {
        let may_see_strangers = self.may_see_strangers();
        let covers = |pid, born_ns| match may_see_strangers {
            true => self.members.covers(pid, born_ns),
            false => !self.members.has_left_by_exec(pid, born_ns),
        };
        let is_selected: IsSelected = &covers;
        let before_ns = std::mem::replace(&mut self.read_ns, read_ns);
        if let Some(open) = self.drain.readmitted(&dump, is_selected) {
            self.probes.send(move |it| it.discard_open_calls(&open));
            self.history.was_late(read_ns - before_ns);
        }
        let (maps, is_quiet) = (&mut self.instance.maps, dump.is_quiet);
        let open_groups = dump.open_groups();
        self.drain
            .accumulate(dump, maps, &mut self.totals, is_selected)?;
        slowest.accumulate(
            &mut self.totals,
            &self.layout,
            is_selected,
            (&mut self.keys, &maps.keys),
        )?;
        self.add_to_groups(read_ns)?;
        self.log_first_drops();
        self.totals.accumulate(&self.layout);
        let before = std::mem::replace(&mut self.budget, budget);
        if self.logs_levels {
            self.log_levels(&before);
        }
        self.note_gaps(read_ns);
        self.totals
            .accumulate_unseen(&self.layout, &self.budget.unseen);
        if self.spec.event_histograms && !is_quiet {
            let histograms = &self.instance.maps.histograms;
            histograms.for_each(|&[function, event], counts| {
                if let Some(entry) = self.totals.get_mut(FunctionId(function)) {
                    let event = EventIndex(event as usize);
                    entry.event_histograms.insert(event, Box::new(*counts));
                }
                Ok(())
            })?;
        }
        self.members.forget_before(read_ns);
        self.drain.renames.forget_before(read_ns);
        self.tidy_keys(&open_groups, read_ns)?;
        self.expire(read_ns)
    }

    /// Whether the rows of the last [`Self::describe`] still hold, but for the time that has passed.
    pub fn is_idle(&self) -> bool {
        !self.totals.has_changed() && !self.drain.has_renamed
    }

    /// Describes an idle target, whose rows are used again with `passed_ns` more time.
    pub fn age(&mut self, passed_ns: u64) -> model::Target {
        self.totals.age(passed_ns);
        self.summary()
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
        let series = model::TargetSeries {
            is_grouped: self.is_grouped(),
            ..self.series.describe(&functions, &self.layout, now_ns)
        };
        // A function that has lost its series starts over when there is room again.
        for (id, function) in &functions {
            if !function.groups.is_empty() && !self.series.is_exported(*id) {
                self.totals
                    .get_mut(*id)
                    .into_iter()
                    .for_each(|it| it.groups = Groups::default());
            }
        }
        let functions = functions.into_iter().map(|(id, function)| model::Function {
            started_as: self.history.started_as(&function.object),
            threads: threads.remove(&id).unwrap_or_default(),
            ..function
        });
        (self.summary(), functions.collect(), series)
    }

    fn summary(&self) -> model::Target {
        model::Target {
            name: self.spec.name.clone(),
            processes: self.world.handles().count() as u64,
            overhead_ns: Some(self.budget.paid_ns + self.budget.attach_ns),
            attach_ns: self.budget.attach_ns,
            budget_for_exact: self.budget.budget_for_exact,
            budget: self.spec.budget,
            allowance_ns: self.budget.allowed_ns,
            ..self.history.describe(&self.spec.request)
        }
    }
}
