//! Guards on the real kernel. The probe on `work` is a second guard, which never fires.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use fnpmu_common::guard::MemoryCall;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, kill_process};
use tempfile::TempDir;

use super::*;
use crate::code::{Conditions, GuardSite, guard_sites};
use crate::kernel::status;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");

struct Fixture {
    guards: Guards,
    program: Arc<Object>,
    links: Vec<Link>,
    folder: TempDir,
}

struct Paused(Child, BufReader<ChildStdout>);

fn compile(folder: &TempDir, name: &str, source: &str, flags: &str) -> Arc<Object> {
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-D_GNU_SOURCE", "-I", SOURCES, "-o", name]);
    cc.arg(format!("{SOURCES}/safety/{source}"));
    cc.args(flags.split_whitespace()).current_dir(folder);
    assert!(cc.status().unwrap().success());
    Arc::new(Object::open_path(&folder.path().join(name)).unwrap())
}

impl Fixture {
    /// Builds the program, and probes `work` in all its processes.
    fn new(folder: TempDir, flags: &str) -> Self {
        let program = compile(&folder, "copying", "copying.c", flags);
        let guards = Guards::start().unwrap();
        let work = program.symbols_named("work")[0].address;
        let probe = Guard {
            host: Arc::clone(&program),
            sites: vec![GuardSite {
                offset: program.file_offset(work).unwrap(),
                call: MemoryCall::Remap,
            }],
            guarded: Arc::clone(&program),
            place: Place::At(RuntimeAddress(1 << 45)),
        };
        Self {
            links: vec![guards.attach(&probe, ProbeScope::AllProcesses).unwrap()],
            guards,
            program,
            folder,
        }
    }

    fn with_own_guard(flags: &str) -> Self {
        let mut fixture = Self::new(TempDir::new().unwrap(), flags);
        fixture.guard(&Arc::clone(&fixture.program), Place::SameFile);
        fixture
    }

    fn guard(&mut self, host: &Arc<Object>, place: Place) {
        let sites = guard_sites(host, Conditions::default());
        assert!(sites.is_complete);
        let guard = Guard {
            host: Arc::clone(host),
            sites: [sites.defined, sites.imported].concat(),
            guarded: Arc::clone(&self.program),
            place,
        };
        let link = self.guards.attach(&guard, ProbeScope::AllProcesses);
        self.links.push(link.unwrap());
    }

    fn start(&self, how: &str) -> Paused {
        let mut command = Command::new(self.folder.path().join("copying"));
        command.args([how, "wait"]);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut paused = Paused(child, output);
        assert_eq!(paused.line(), "ready\n");
        paused
    }

    /// Waits for a report of `pid`. Deaths of other tests' processes are reported too.
    fn report_of(&self, pid: u32) -> GuardReport {
        loop {
            let mut waits = [PollFd::new(&self.guards, PollFlags::IN)];
            let limit = Timespec::try_from(Duration::from_secs(60)).unwrap();
            assert_ne!(poll(&mut waits, Some(&limit)), Ok(0), "no report");
            let found = self.guards.reports().into_iter().find(|report| {
                let (GuardReport::Copied { pid: of, .. } | GuardReport::Died { pid: of, .. }) =
                    report;
                *of == pid
            });
            if let Some(report) = found {
                return report;
            }
        }
    }

    fn assert_survives(&self, how: &str) {
        let process = self.start(how);
        let pid = process.0.id();
        assert!(process.finish().success(), "{how}");
        let report = self.report_of(pid);
        let is_copy = matches!(&report, GuardReport::Copied { object, .. } if Arc::ptr_eq(object, &self.program));
        assert!(is_copy, "{report:?}");
    }
}

impl Paused {
    fn line(&mut self) -> String {
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        line
    }

    fn go(&mut self) {
        self.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    fn wait_for_stop(&self) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !self.is_stopped() {
            assert!(Instant::now() < deadline);
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn is_stopped(&self) -> bool {
        status(self.0.id()).unwrap().state.starts_with('T')
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    fn finish(mut self) -> ExitStatus {
        self.0.wait().unwrap()
    }
}

impl Drop for Paused {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_program_survives_each_way_of_copying_and_linking() {
    for flags in ["", "-no-pie -fno-plt", "-static"] {
        let fixture = Fixture::with_own_guard(flags);
        fixture.assert_survives("mremap");
        fixture.assert_survives("mprotect");
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_guard_in_a_library_finds_the_program_anywhere() {
    let folder = TempDir::new().unwrap();
    let library = compile(&folder, "libmove.so", "moving_library.c", "-shared -fPIC");
    let flags = "-Wl,--no-as-needed,-rpath,$ORIGIN -L. -lmove";
    let mut fixture = Fixture::new(folder, flags);
    fixture.guard(&library, Place::Anywhere);
    fixture.assert_survives("constructor");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_copy_that_no_guard_sees_is_reported_as_a_death_at_a_probe() {
    let fixture = Fixture::with_own_guard("");
    let process = fixture.start("unseen");
    let pid = process.0.id();
    assert_eq!(process.finish().signal(), Some(libc::SIGTRAP));
    let report = fixture.report_of(pid);
    let is_at_probe =
        |report| matches!(report, GuardReport::Died { is_at_probe, .. } if is_at_probe);
    assert!(is_at_probe(report));

    let process = fixture.start("unseen");
    let pid = process.0.id();
    process.signal(Signal::ILL);
    assert_eq!(process.finish().signal(), Some(libc::SIGILL));
    assert!(!is_at_probe(fixture.report_of(pid)));
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_copy_that_has_not_trapped_yet_can_be_repaired() {
    let fixture = Fixture::with_own_guard("");
    let mut process = fixture.start("unseen");
    assert_eq!(fixture.guards.repair(process.0.id()).unwrap(), 0);
    process.go();
    assert_eq!(process.line(), "moved\n");
    assert_eq!(fixture.guards.repair(process.0.id()).unwrap(), 1);
    assert!(process.finish().success());
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn ending_finishes_each_repair_and_keeps_a_stop_by_somebody_else() {
    let fixture = Fixture::with_own_guard("");
    let [mut first, mut second, late] = ["mremap"; 3].map(|how| fixture.start(how));
    // No repair can finish while this is held.
    let breakpoints = lock(&fixture.guards.0.findings.breakpoints);
    for process in [&mut first, &mut second] {
        process.go();
        process.wait_for_stop();
    }
    second.signal(Signal::STOP);
    drop(breakpoints);
    drop(fixture.guards);

    assert!(!first.is_stopped() && second.is_stopped());
    second.signal(Signal::CONT);
    assert!(first.finish().success() && second.finish().success());
    // The probes are still attached, but nothing would continue a process now.
    assert_eq!(late.finish().signal(), Some(libc::SIGTRAP));
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_process_that_has_ended_is_no_lack_of_privileges() {
    let fixture = Fixture::new(TempDir::new().unwrap(), "");
    let mut child = Command::new("true").spawn().unwrap();
    let pid = child.id();
    child.wait().unwrap();
    let guard = Guard {
        host: Arc::clone(&fixture.program),
        sites: guard_sites(&fixture.program, Conditions::default()).imported,
        guarded: Arc::clone(&fixture.program),
        place: Place::SameFile,
    };
    let scope = ProbeScope::Process { pid, thread: pid };
    let error = fixture.guards.attach(&guard, scope).err().unwrap();
    assert!(!format!("{error:#}").contains("CAP_"), "{error:#}");
}
