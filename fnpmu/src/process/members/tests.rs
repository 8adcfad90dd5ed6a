//! Selection on a made-up host, whose side-band records can be late or lost.

use std::collections::BTreeMap;
use std::path::Path;

use super::*;
use crate::binary::{FileOffset, RuntimeAddress};
use crate::process::CgroupRule;

const INIT: u32 = 1;
const FNPMU: u32 = 2;

/// An executable's name and inode.
type Executable = (&'static str, u64);
const SERVER: Executable = ("server", 100);
const SHELL: Executable = ("sh", 200);
const LIBRARY: u64 = 300;

#[derive(Clone, Copy)]
struct Task {
    parent: u32,
    executable: Executable,
    is_in_cgroup: bool,
}

struct Host {
    now_ns: u64,
    tasks: BTreeMap<u32, Task>,
    /// The inode at the path of the `Exe` selector.
    installed: u64,
    unread: Vec<ProcessEvent>,
}

impl Facts for Host {
    fn now_ns(&self) -> u64 {
        self.now_ns
    }
    fn own_pid(&self) -> u32 {
        FNPMU
    }
    fn pids(&self) -> Vec<u32> {
        self.tasks.keys().copied().collect()
    }
    fn is_live(&self, pid: u32) -> bool {
        self.tasks.contains_key(&pid)
    }
    fn parent(&self, pid: u32) -> Option<u32> {
        Some(self.tasks.get(&pid)?.parent)
    }
    fn name(&self, pid: u32) -> Option<Vec<u8>> {
        Some(self.tasks.get(&pid)?.executable.0.into())
    }
    fn is_in_cgroup(&self, pid: u32, _: &CgroupRule) -> Option<bool> {
        Some(self.tasks.get(&pid)?.is_in_cgroup)
    }
    fn executable_inode(&self, pid: u32) -> Option<u64> {
        Some(self.tasks.get(&pid)?.executable.1)
    }
    fn runs(&self, pid: u32, _: &Path) -> Option<bool> {
        Some(self.executable_inode(pid)? == self.installed)
    }
    fn inode_at(&self, _: &Path) -> Option<u64> {
        Some(self.installed)
    }
}

/// Each action takes some time, and returns a moment just after it.
impl Host {
    fn tick(&mut self) -> u64 {
        self.now_ns += 10;
        self.now_ns + 1
    }

    fn emit(&mut self, pid: u32, kind: ProcessEventKind) -> u64 {
        let (after_ns, time_ns) = (self.tick(), self.now_ns);
        self.unread.push(ProcessEvent { time_ns, pid, kind });
        after_ns
    }

    fn fork(&mut self, parent: u32, pid: u32) -> u64 {
        let task = self.tasks[&parent];
        assert!(self.tasks.insert(pid, Task { parent, ..task }).is_none());
        self.emit(pid, ProcessEventKind::Forked { parent })
    }

    fn exec(&mut self, pid: u32, executable @ (name, inode): Executable) -> u64 {
        self.tasks.get_mut(&pid).unwrap().executable = executable;
        let (name, exec) = (name.into(), true);
        self.emit(pid, ProcessEventKind::Named { name, exec });
        self.map(pid, inode)
    }

    fn map(&mut self, pid: u32, inode: u64) -> u64 {
        let mapped = ProcessEventKind::MappedCode {
            range: RuntimeAddress(0)..RuntimeAddress(4096),
            offset: FileOffset(0),
            inode,
            path: "/file".into(),
        };
        self.emit(pid, mapped)
    }

    fn exit(&mut self, pid: u32) -> u64 {
        self.tasks.remove(&pid);
        self.emit(pid, ProcessEventKind::ThreadEnded { tid: pid })
    }
}

impl Members<Host> {
    /// Starts on a host where process 10 is a server in the selected cgroup.
    fn start(selector: Selector) -> Self {
        let task = |executable, is_in_cgroup| Task {
            parent: INIT,
            executable,
            is_in_cgroup,
        };
        let shell = task(SHELL, false);
        let host = Host {
            now_ns: 1000,
            tasks: [(INIT, shell), (FNPMU, shell), (10, task(SERVER, true))].into(),
            installed: SERVER.1,
            unread: Vec::new(),
        };
        let mut members = Self::with_facts(selector, host);
        members.rescan();
        members
    }

    fn read(&mut self) -> Vec<(u32, Change)> {
        let events = std::mem::take(&mut self.facts.unread).into_iter();
        (events.filter_map(|it| Some((it.pid, self.handle(&it)?)))).collect()
    }

    fn rescan(&mut self) -> Vec<(u32, Change)> {
        let now_ns = self.facts.tick();
        self.scan(now_ns)
    }

    fn list(&self) -> Vec<u32> {
        self.pids().collect()
    }
}

fn pid_10(children: bool) -> Selector {
    let pids = vec![10];
    Selector::Pids { pids, children }
}

fn exe() -> Selector {
    Selector::Exe("/bin/server".into())
}

fn by_program() -> [Selector; 2] {
    [exe(), Selector::Comm("server".into())]
}

fn cgroup() -> Selector {
    Selector::Cgroup(CgroupRule::unit("server"))
}

/// The selectors that take in process 10 and its children.
fn with_children() -> impl Iterator<Item = Selector> {
    by_program().into_iter().chain([pid_10(true), cgroup()])
}

#[test]
fn a_child_that_has_ended_before_its_records_are_read_is_covered_from_its_fork() {
    for selector in with_children() {
        let mut members = Members::start(selector);
        let before_ns = members.facts.tick();
        let hit_ns = members.facts.fork(10, 11);
        members.facts.fork(INIT, 12);
        let ended_ns = members.facts.exit(11);
        assert_eq!(members.read(), [(11, Change::Inspect)]);
        assert_eq!(members.leave(11, ended_ns), Some(Change::Leave));
        assert!(members.covers(11, hit_ns) && !members.covers(11, before_ns));
        assert_eq!(members.list(), [10]);
    }
}

#[test]
fn a_stranger_that_reuses_a_pid_is_not_selected() {
    for selector in with_children().chain([pid_10(false)]) {
        for is_end_noticed_first in [false, true] {
            let mut members = Members::start(selector.clone());
            let own_ns = members.facts.tick();
            members.facts.exit(10);
            let strangers_ns = members.facts.fork(INIT, 10);
            if is_end_noticed_first {
                members.leave(10, strangers_ns + 5);
            }
            assert_eq!(members.read(), [(10, Change::Leave)], "{selector:?}");
            assert!(members.covers(10, own_ns) && !members.covers(10, strangers_ns));
            assert_eq!((members.rescan(), members.list()), (vec![], vec![]));
        }
    }
}

#[test]
fn a_child_that_reuses_a_strangers_pid_is_covered_only_from_its_fork() {
    for selector in with_children() {
        let mut members = Members::start(selector);
        let strangers_ns = members.facts.fork(INIT, 11);
        members.read();
        members.facts.exit(11);
        let own_ns = members.facts.fork(10, 11);
        assert_eq!(members.read(), [(11, Change::Inspect)]);
        assert!(members.covers(11, own_ns) && !members.covers(11, strangers_ns));
    }
}

#[test]
fn a_process_execs_out_of_the_selection_and_back() {
    for selector in by_program() {
        let mut members = Members::start(selector);
        let first_ns = members.facts.tick();
        let away_ns = members.facts.exec(10, SHELL);
        assert_eq!(members.read(), [(10, Change::Leave)]);
        assert!(members.has_left_by_exec(10, away_ns) && !members.has_left_by_exec(10, first_ns));

        let back_ns = members.facts.exec(10, SERVER);
        assert_eq!(members.read().last(), Some(&(10, Change::Inspect)));
        let covered = [first_ns, away_ns, back_ns].map(|time_ns| members.covers(10, time_ns));
        assert_eq!(covered, [true, false, true]);
        assert!(!members.has_left_by_exec(10, back_ns));
    }
}

#[test]
fn an_exec_changes_nothing_under_a_pid_or_a_cgroup() {
    for selector in [pid_10(false), pid_10(true), cgroup()] {
        let mut members = Members::start(selector);
        let times = [members.facts.tick(), members.facts.exec(10, SHELL)];
        assert_eq!(members.read(), [(10, Change::Inspect); 2]);
        assert!(times.iter().all(|time_ns| members.covers(10, *time_ns)));
        assert!(!members.has_left_by_exec(10, times[1]));
    }
}

#[test]
fn a_new_process_has_not_left_by_the_exec_of_an_earlier_one() {
    let mut members = Members::start(exe());
    members.facts.exec(10, SHELL);
    members.facts.exit(10);
    let hit_ns = members.facts.fork(INIT, 10);
    members.read();
    assert!(!members.has_left_by_exec(10, hit_ns));
}

#[test]
fn a_scan_makes_up_for_lost_records() {
    for selector in with_children() {
        let mut members = Members::start(selector);
        members.facts.fork(10, 11);
        members.read();
        members.facts.exit(11);
        members.facts.fork(10, 12);
        let hit_ns = members.facts.fork(12, 13);
        members.facts.fork(INIT, 14);
        members.facts.unread.clear();
        let (leave, inspect) = (Change::Leave, Change::Inspect);
        assert_eq!(
            members.rescan(),
            [(11, leave), (12, inspect), (13, inspect)]
        );
        assert!(members.covers(13, hit_ns));
        assert_eq!(members.rescan(), []);
    }
}

#[test]
fn a_library_is_not_taken_for_an_executable_whose_record_was_lost() {
    let mut members = Members::start(exe());
    members.facts.fork(INIT, 11);
    members.facts.exec(11, SERVER);
    members.facts.unread.pop();
    members.read();
    assert_eq!(members.rescan(), [(11, Change::Inspect)]);
    members.facts.map(11, LIBRARY);
    assert_eq!(members.read(), [(11, Change::Inspect)]);
}

#[test]
fn a_child_that_a_scan_has_found_stays_when_its_fork_is_read() {
    for selector in by_program() {
        let mut members = Members::start(selector);
        members.facts.fork(10, 11);
        members.facts.unread.clear();
        members.facts.fork(11, 12);
        members.facts.exit(11);
        assert_eq!(members.rescan(), [(12, Change::Inspect)]);
        members.read();
        assert_eq!(members.list(), [10, 12]);
    }
}

#[test]
fn old_and_new_builds_are_both_selected_after_an_upgrade() {
    let mut members = Members::start(exe());
    members.facts.installed = 101;
    members.facts.fork(INIT, 11);
    members.facts.exec(11, ("server", 101));
    // To map the file later, as a debugger does, is not to run it.
    members.facts.fork(INIT, 12);
    members.facts.exec(12, SHELL);
    members.facts.map(12, 101);
    assert_eq!(members.read(), [(11, Change::Inspect)]);
    assert_eq!((members.rescan(), members.list()), (vec![], vec![10, 11]));
}

#[test]
fn only_a_scan_sees_a_move_between_cgroups() {
    let mut members = Members::start(cgroup());
    members.facts.fork(INIT, 11);
    assert_eq!(members.read(), []);
    for (pid, is_in_cgroup) in [(10, false), (11, true)] {
        members.facts.tasks.get_mut(&pid).unwrap().is_in_cgroup = is_in_cgroup;
    }
    assert_eq!(
        members.rescan(),
        [(10, Change::Leave), (11, Change::Inspect)]
    );
}

#[test]
fn fnpmu_never_selects_itself() {
    let mut members = Members::start(Selector::All);
    members.facts.exec(FNPMU, SERVER);
    assert_eq!((members.read(), members.list()), (vec![], vec![INIT, 10]));
}

#[test]
fn nothing_is_kept_of_processes_that_ended_long_ago() {
    let mut members = Members::start(exe());
    for pid in 11..100 {
        members.facts.fork([INIT, 10][pid as usize % 2], pid);
        members
            .facts
            .exec(pid, [SHELL, SERVER, SERVER][pid as usize % 3]);
        members.facts.exit(pid);
    }
    members.read();
    members.rescan();
    members.forget_before(members.facts.now_ns + 61_000_000_000);
    members.rescan();
    assert_eq!(Vec::from_iter(members.records.into_keys()), [10]);
}
