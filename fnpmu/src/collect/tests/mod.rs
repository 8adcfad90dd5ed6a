//! Drives the collector's decisions with random histories, against a simulated kernel that holds
//! them to the ordering rules of `links/diff.rs`. It needs no root.

mod actions;
mod kernel;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, LazyLock};
use std::{array, fs};

use fnpmu_common::{Epilogue, FunctionId, Probe};
use proptest::prelude::*;

use self::actions::{Action, action};
use self::kernel::{Probed, Simulated};
use super::links::{Host, Inodes, Links};
use super::placement::{File, Placement, Point};
use super::world::{Cause, Change, Code, Event, FileProbes, ObjectSet, Task, WholeFile, World};
use crate::binary::{FileOffset, Object};
use crate::budget::{PidClass, Probing};
use crate::kernel::Program;
use crate::model::Level;
use crate::plan::Role;

/// File 0 is the program, and the others are libraries.
const FILES: usize = 3;
const FUNCTIONS_PER_FILE: u32 = 12;
const VERSIONS: usize = 8;
const LINGER_NS: u64 = 1_000_000_000;

/// Each file as it is parsed after each rewrite. Only the objects' identities and inodes matter.
static OBJECTS: LazyLock<[[File; VERSIONS]; FILES]> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    array::from_fn(|index| {
        let path = folder.path().join(index.to_string());
        fs::copy("/bin/true", &path).unwrap();
        array::from_fn(|_| File(Arc::new(Object::open_path(&path).unwrap())))
    })
});

#[derive(Clone)]
struct Process {
    is_selected: bool,
    files: BTreeSet<usize>,
}

/// The machine, and a collector on it.
struct Simulation {
    now_ns: u64,
    processes: BTreeMap<u32, Process>,
    last_pid: u32,
    versions: [usize; FILES],
    /// The files whose writers are held by a lease.
    held: BTreeSet<usize>,
    /// Side-band records that the collector has not read.
    records: VecDeque<Event>,
    /// Whether the program is probed in every process.
    is_file_wide: bool,
    functions: u64,
    kind: u64,
    is_suspended: bool,
    is_budgeted: bool,
    levels: BTreeMap<FunctionId, Level>,
    window: Option<PidClass>,
    world: World<()>,
    links: Links<u64>,
    inodes: Inodes,
    kernel: Simulated,
}

fn functions_of(file: usize) -> impl Iterator<Item = FunctionId> {
    let first = 1 + file as u32 * FUNCTIONS_PER_FILE;
    (first..first + FUNCTIONS_PER_FILE).map(FunctionId)
}

fn selected(pid: u32) -> Event {
    let (since_ns, cause) = (None, Cause::Other);
    Event::Selected {
        pid,
        since_ns,
        cause,
    }
}

impl Simulation {
    fn new(is_file_wide: bool, uses_perf_events: bool) -> Self {
        let first = Process {
            is_selected: true,
            files: [0, 1].into(),
        };
        Self {
            now_ns: 1,
            processes: [(1, first)].into(),
            last_pid: 1,
            versions: [0; FILES],
            held: BTreeSet::new(),
            records: [selected(1)].into(),
            is_file_wide,
            functions: u64::MAX,
            kind: 0,
            is_suspended: false,
            is_budgeted: false,
            levels: BTreeMap::new(),
            window: None,
            world: World::new(LINGER_NS, uses_perf_events),
            links: Links::default(),
            inodes: Inodes::default(),
            kernel: Simulated::new(uses_perf_events),
        }
    }

    fn file(&self, index: usize) -> File {
        OBJECTS[index][self.versions[index]].clone()
    }

    fn apply(&mut self, event: Event) {
        self.world.apply(event, self.now_ns);
    }

    fn with_host<T>(
        &mut self,
        act: impl FnOnce(&mut Links<u64>, &mut Host<Simulated>, &Probing) -> T,
    ) -> T {
        let (kernel, inodes) = (&mut self.kernel, &mut self.inodes);
        let probing = Probing {
            level: &|id| self.levels.get(&id).copied().unwrap_or_default(),
            spares_callees: &|_| false,
            window: self.window,
            level_in_window: &|_| Level::Full,
            has_steady_hooks: true,
            has_window_hooks: self.window.is_some(),
        };
        act(&mut self.links, &mut Host { kernel, inodes }, &probing)
    }

    fn act(&mut self, action: &Action) {
        let pids = Vec::from_iter(self.processes.keys().copied());
        let pid = |pick: usize| pids[pick % pids.len()];
        let function =
            |pick: usize| FunctionId(1 + pick as u32 % (FILES as u32 * FUNCTIONS_PER_FILE));
        match *action {
            Action::Fork(pick) => {
                self.last_pid += 1;
                let child = self.processes[&pid(pick)].clone();
                self.processes.insert(self.last_pid, child);
                self.record_change(self.last_pid);
            }
            Action::Exec(pick) => {
                self.processes.get_mut(&pid(pick)).unwrap().files = [0].into();
                self.kernel.gaps.retain(|(other, _)| *other != pid(pick));
                self.record_change(pid(pick));
            }
            Action::Exit(pick) if pids.len() > 1 => {
                self.processes.remove(&pid(pick));
                self.kernel.gaps.retain(|(other, _)| *other != pid(pick));
                self.records.push_back(Event::Ended(pid(pick)));
            }
            Action::Exit(_) => {}
            Action::EndMainThread(pick) => {
                let (pid, tid) = (pid(pick), pid(pick));
                self.records.push_back(Event::ThreadEnded { pid, tid });
            }
            Action::Rename(pick) => {
                self.processes.get_mut(&pid(pick)).unwrap().is_selected ^= true;
                self.record_change(pid(pick));
            }
            Action::Load(pick, file) => {
                let files = &mut self.processes.get_mut(&pid(pick)).unwrap().files;
                // Unloading leaves no record.
                if !files.remove(&file) {
                    files.insert(file);
                    self.record_change(pid(pick));
                }
            }
            Action::Overwrite { file, is_leased } => self.overwrite(file, is_leased),
            Action::Reload { functions, kind } => {
                (self.functions, self.kind) = (functions, kind);
                self.apply(Event::Respecified);
            }
            Action::LoseRecords => {
                // The end of a process is seen on its pidfd, and a scan finds who is selected.
                self.records
                    .retain(|record| matches!(record, Event::Ended(_)));
                self.records.push_back(Event::Lost(self.now_ns));
                pids.iter().for_each(|pid| self.record_change(*pid));
            }
            Action::Suspend => {
                self.is_suspended ^= true;
                self.apply(Event::Suspended(self.is_suspended));
            }
            Action::ToggleBudget => {
                self.is_budgeted ^= true;
                self.links.set_budgeted(self.is_budgeted);
            }
            Action::ChangeLevel(pick) => {
                self.set_window(None);
                let level = self.levels.entry(function(pick)).or_default();
                *level = [Level::Full, Level::Counted, Level::Sampled]
                    [(*level as usize + 1 + pick % 2) % 3];
                match level {
                    Level::Sampled => self.kernel.sampled.insert(function(pick)),
                    _ => self.kernel.sampled.remove(&function(pick)),
                };
                self.revise_promises();
                self.with_host(|links, host, probing| links.rearrange(probing, host));
            }
            Action::ToggleWindow(pick) => {
                let divisor = [1, 3][pick % 2];
                let remainder = pick as u32 % divisor;
                self.set_window(
                    self.window
                        .is_none()
                        .then_some(PidClass { divisor, remainder }),
                );
            }
            Action::CloseLink(pick) => self.close_link(pick),
            Action::Advance => drop(self.advance()),
            Action::Collect(tasks) => self.collect(tasks),
            Action::Wait => {
                self.now_ns += 2 * LINGER_NS;
                self.apply(Event::Tidy);
            }
            Action::Settle => self.settle(),
        }
        self.revise_promises();
    }

    fn record_change(&mut self, pid: u32) {
        self.records
            .push_back(match self.processes[&pid].is_selected {
                true => selected(pid),
                false => Event::Deselected(pid),
            });
    }

    fn overwrite(&mut self, file: usize, is_leased: bool) {
        if self.versions[file] + 1 == VERSIONS || !self.held.insert(file) {
            return;
        }
        self.revise_promises();
        self.apply(Event::RewriteBegan(self.file(file).inode()));
        if !is_leased {
            self.finish_writing(file);
        }
    }

    fn finish_writing(&mut self, file: usize) {
        self.held.remove(&file);
        self.versions[file] += 1;
        self.apply(Event::RewriteEnded(self.file(file).inode()));
    }

    fn set_window(&mut self, window: Option<PidClass>) {
        self.window = window;
        self.with_host(|links, host, probing| links.toggle_window(probing, host));
    }

    fn close_link(&mut self, pick: usize) {
        if !self.kernel.closing.is_empty() {
            let link = self
                .kernel
                .closing
                .swap_remove(pick % self.kernel.closing.len());
            self.inodes.closed(&link.file);
            self.links.wake();
        }
    }

    fn advance(&mut self) -> bool {
        self.with_host(|links, host, probing| links.advance(probing, host).is_some())
    }

    fn collect(&mut self, tasks: usize) {
        self.now_ns += 1_000_000;
        while let Some(record) = self.records.pop_front() {
            self.apply(record);
        }
        for _ in 0..tasks {
            match self.world.next_task(self.now_ns) {
                Some(Task::PlanFile(file)) => self.plan_program(file),
                Some(Task::Inspect {
                    pid,
                    is_selected: true,
                    ..
                }) => self.inspect(pid),
                Some(Task::Inspect { .. }) => {}
                None => break,
            }
        }
        for change in self.world.take_changes() {
            match change {
                Change::Ended(pid) => self.with_host(|links, host, _| links.end_process(pid, host)),
                Change::Want(scope, wanted) => self.links.want(scope, wanted),
            }
        }
        for file in self.held.clone() {
            if !self.inodes.has_probes(self.file(file).inode()) {
                self.finish_writing(file);
            }
        }
    }

    fn inspect(&mut self, pid: u32) {
        let Some(process) = self.processes.get(&pid).cloned() else {
            return self.apply(Event::Ended(pid));
        };
        let program = self.file(0);
        if self.is_file_wide && !self.world.is_planned(&program) && !self.held.contains(&0) {
            self.plan_program(program);
        }
        let is_own = |index: usize| self.world.whole(&self.file(index)).is_none();
        let set = self.plan(&process.files, is_own);
        self.apply(Event::Inspected(pid, Code::new(pid, set)));
    }

    fn plan_program(&mut self, file: File) {
        let (set, guards) = (self.plan(&[0].into(), |_| true), Vec::new());
        self.apply(Event::FilePlanned(
            file,
            FileProbes::Whole(WholeFile { set, guards }),
        ));
    }

    fn plan(&self, files: &BTreeSet<usize>, is_wanted: impl Fn(usize) -> bool) -> Arc<ObjectSet> {
        let mut set = ObjectSet {
            files: files.iter().map(|index| self.file(*index)).collect(),
            is_leased: true,
            ..ObjectSet::default()
        };
        let mut placements = Vec::new();
        for &index in files.iter().filter(|index| is_wanted(**index)) {
            for function in functions_of(index).filter(|id| self.is_asked_for(*id)) {
                let point = |(program, offset): (Program, u64)| Point {
                    operands: Default::default(),
                    program,
                    file: self.file(index),
                    offset: FileOffset(u64::from(function.0) * 16 + offset),
                    semaphore: None,
                    probe: Probe::new(function),
                    epilogue: Epilogue::default(),
                };
                let sites = [(Program::Exit, 8 + self.kind), (Program::Enter, 0)];
                placements.push(Arc::new(Placement {
                    own_exits: Vec::new(),
                    function,
                    pairs: Vec::new(),
                    role: Role::Free,
                    object: self.file(index),
                    points: sites.map(point).into(),
                }));
            }
        }
        set.set_placements(placements);
        Arc::new(set)
    }

    fn is_asked_for(&self, function: FunctionId) -> bool {
        self.functions >> function.0 & 1 == 1
    }

    /// What must be probed all the time, going only by the state of the machine.
    fn needed(&self) -> BTreeSet<Probed> {
        let mut needed = BTreeSet::new();
        let selected = self
            .processes
            .iter()
            .filter(|(_, it)| it.is_selected && !self.is_suspended);
        for (pid, process) in selected {
            let functions = process
                .files
                .difference(&self.held)
                .flat_map(|it| functions_of(*it));
            let steady =
                functions.filter(|id| self.is_asked_for(*id) && !self.kernel.sampled.contains(id));
            needed.extend(steady.map(|function| (*pid, function)));
        }
        needed
    }

    fn revise_promises(&mut self) {
        let needed = self.needed();
        self.kernel.promised.retain(|it| needed.contains(it));
        self.kernel.running.clear();
        for (pid, process) in &self.processes {
            let functions = process.files.iter().flat_map(|file| functions_of(*file));
            self.kernel.running.extend(functions.map(|id| (*pid, id)));
        }
    }

    /// Lets everything finish, and checks that all that is needed is then probed.
    fn settle(&mut self) {
        for round in 0.. {
            assert!(round < 100, "the collector does not come to rest");
            self.now_ns = self.now_ns.max(self.world.due_ns().unwrap_or(0));
            let was_writing = !self.held.is_empty();
            self.collect(usize::MAX);
            while self.advance() {}
            if self.kernel.closing.is_empty() && !was_writing && self.world.due_ns().is_none() {
                break;
            }
            while !self.kernel.closing.is_empty() {
                self.close_link(0);
            }
        }
        let needed = self.needed();
        let missing = needed.iter().find(|it| !self.kernel.covers(**it));
        assert_eq!(missing, None, "a selected function has no probes");
        for &(pid, id) in &needed {
            let is_in_window = self.window.is_some_and(|class| class.contains(pid));
            let is_measured = is_in_window || self.levels.get(&id) != Some(&Level::Counted);
            let has_exit = self.kernel.has_exit((pid, id));
            assert!(
                has_exit || !is_measured,
                "a measured function has no exit probe"
            );
            assert!(
                !has_exit || is_measured || self.window.is_some(),
                "an exit probe has stayed"
            );
        }
        let is_unwanted =
            |(_, id): &&Probed| !self.is_asked_for(*id) || self.kernel.sampled.contains(id);
        let mut unwanted = self.kernel.running.iter().filter(is_unwanted);
        assert_eq!(
            unwanted.find(|it| self.kernel.covers(**it)),
            None,
            "a probe has stayed"
        );
        for link in self.kernel.open.values() {
            let is_current = (0..FILES).any(|index| self.file(index) == link.file);
            assert!(is_current && !self.is_suspended, "a link has stayed");
        }
        self.kernel.promised = needed;
    }
}

fn simulate(is_file_wide: bool, uses_perf_events: bool, actions: &[Action]) -> Simulated {
    let mut simulation = Simulation::new(is_file_wide, uses_perf_events);
    for action in actions.iter().chain([&Action::Settle]) {
        simulation.act(action);
    }
    simulation.kernel.promised.clear();
    simulation.links.want_nothing();
    while simulation.advance() {}
    assert!(simulation.kernel.open.is_empty() && simulation.links.is_empty());
    simulation.kernel
}

proptest! {
    #![proptest_config(crate::seeded::config(150))]

    #[test]
    fn no_history_breaks_an_ordering_rule(
        is_file_wide: bool,
        uses_perf_events: bool,
        actions in prop::collection::vec(action(), 0..80),
    ) {
        simulate(is_file_wide, uses_perf_events, &actions);
    }
}

#[test]
fn a_reload_has_successors_and_a_process_that_comes_back_has_a_gap() {
    use Action::{Reload, Rename, Settle};
    let functions = u64::MAX;
    let reloaded = simulate(false, false, &[Settle, Reload { functions, kind: 1 }]);
    assert_eq!((reloaded.successions, reloaded.forgettings), (2, 0));
    let returned = simulate(false, false, &[Settle, Rename(0), Settle, Rename(0)]);
    assert_eq!(
        (returned.successions, returned.forgettings),
        (0, 2 * FUNCTIONS_PER_FILE)
    );
}

#[test]
fn under_a_budget_a_known_process_gets_new_functions_in_batches() {
    let mut simulation = Simulation::new(false, false);
    let reload = |functions| Action::Reload { functions, kind: 0 };
    let start = [Action::ToggleBudget, reload(0b10), Action::Settle];
    let growth = [reload(u64::MAX), Action::Collect(usize::MAX)];
    start
        .iter()
        .chain(&growth)
        .for_each(|it| simulation.act(it));
    let mut batches = Vec::new();
    simulation.with_host(|links, host, probing| {
        while let Some((_, outcome)) = links.advance(probing, host) {
            batches.push(outcome.added.len());
        }
    });
    assert_eq!(batches, [8, 8, 7]);
}

#[test]
fn the_wait_after_a_main_thread_has_ended_is_a_deadline() {
    let mut simulation = Simulation::new(false, false);
    let actions = [Action::Settle, Action::EndMainThread(0), Action::Collect(1)];
    actions.iter().for_each(|it| simulation.act(it));
    let due_ns = simulation.world.due_ns().unwrap();
    assert!(simulation.world.next_task(due_ns - 1).is_none());
    assert!(simulation.world.next_task(due_ns).is_some());
}
