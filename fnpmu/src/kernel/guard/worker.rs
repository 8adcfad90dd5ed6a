//! The thread that answers the guard programs' records.

use std::io::{self, PipeReader};
use std::iter;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use aya::maps::{HashMap, MapData, RingBuf};
use fnpmu_common::guard::{Anchor, DeathRecord, GuardCookie, GuardHit, StopRecord};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use zerocopy::FromBytes;

use super::arming::Arming;
use super::breakpoints::Breakpoints;
use super::repair::Memory;
use super::stopped::Stopped;
use super::{GuardReport, lock};
use crate::binary::RuntimeAddress;
use crate::kernel::monotonic_ns;

/// The most reports that wait to be taken. Any user can cause deaths.
const MAX_REPORTS: usize = 4096;
/// How many deaths are read before stopped processes get their turn again.
const DEATHS_AT_ONCE: usize = 16;

/// What the thread shares with the handles.
pub struct Findings {
    pub breakpoints: Mutex<Breakpoints>,
    reports: Mutex<Vec<GuardReport>>,
    /// Readable while there are reports. It changes only under their lock.
    ready: OwnedFd,
    deaths: Mutex<RingBuf<MapData>>,
}

impl Findings {
    pub fn new(deaths: RingBuf<MapData>) -> io::Result<Self> {
        Ok(Self {
            breakpoints: Mutex::default(),
            reports: Mutex::default(),
            ready: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            deaths: Mutex::new(deaths),
        })
    }

    /// Returns the reports so far. They include the death of any process that is seen to have ended.
    pub fn take_reports(&self) -> Vec<GuardReport> {
        self.report_deaths();
        let mut reports = lock(&self.reports);
        if !reports.is_empty() {
            let _ = rustix::io::read(&self.ready, &mut [0; 8]);
        }
        std::mem::take(&mut reports)
    }

    fn report(&self, report: GuardReport) {
        let mut reports = lock(&self.reports);
        if reports.len() < MAX_REPORTS {
            reports.push(report);
            let _ = rustix::io::write(&self.ready, &1u64.to_ne_bytes());
        }
    }

    fn report_deaths(&self) {
        let mut ring = lock(&self.deaths);
        for death in iter::from_fn(|| next::<DeathRecord>(&mut ring)).take(DEATHS_AT_ONCE) {
            let files = lock(&self.breakpoints).files();
            let mut files = files.iter();
            self.report(GuardReport::Died {
                pid: death.pid,
                signal: death.signal as i32,
                address: RuntimeAddress(death.address),
                is_at_probe: files.any(|file| file.has_breakpoint_like(&death.code, death.address)),
            });
        }
    }
}

impl AsFd for Findings {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ready.as_fd()
    }
}

pub struct Worker {
    pub stops: RingBuf<MapData>,
    /// Readable while [`Findings`] has deaths to read.
    pub deaths: OwnedFd,
    pub learned: HashMap<MapData, [u8; size_of::<GuardHit>()], [u64; 2]>,
    pub arming: Arc<Arming>,
    pub findings: Arc<Findings>,
}

impl Worker {
    /// Works until `end` is closed.
    pub fn run(mut self, end: &PipeReader) {
        loop {
            let descriptors = [end.as_fd(), self.stops.as_fd(), self.deaths.as_fd()];
            let mut waits = descriptors.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
            let _ = poll(&mut waits, None);
            if !waits[0].revents().is_empty() {
                return;
            }
            self.repair_stopped();
            self.findings.report_deaths();
        }
    }

    fn repair_stopped(&mut self) {
        let arming = Arc::clone(&self.arming);
        let stopped = Stopped::gather(&arming, || next(&mut self.stops));
        let repair = |record| {
            self.repair(record)
                .err()
                .map(|error| (record.hit.pid, error))
        };
        let failures: Vec<_> = stopped.records.iter().filter_map(repair).collect();
        // Writing the log may block.
        drop(stopped);
        for (pid, error) in failures {
            tracing::debug!("cannot repair the copied code of process {pid}: {error:#}");
        }
    }

    fn repair(&mut self, record: &StopRecord) -> Result<()> {
        let (hit, cookie) = (record.hit, GuardCookie(record.hit.cookie));
        let files = lock(&self.findings.breakpoints).files();
        let mut memory = Memory::of_thread(record.thread as u32)?;
        for file in files {
            let replaced = memory.repair(&file, Some(record.replacement))?;
            if !replaced.is_empty() {
                self.findings.report(GuardReport::Copied {
                    pid: hit.pid,
                    object: Arc::clone(&file.object),
                    replaced,
                    time_ns: monotonic_ns(),
                });
            }
            let is_vague = matches!(cookie.anchor(), Anchor::Unknown | Anchor::FarFromSite);
            if is_vague && cookie.first_page() == i64::from(file.number) {
                let code = memory.code_of(&file.object);
                let key: [u8; _] = zerocopy::transmute!(hit);
                let _ = self.learned.insert(key, [code.start, code.end], 0);
            }
        }
        Ok(())
    }
}

/// If the thread panics, no process may be stopped from then on.
impl Drop for Worker {
    fn drop(&mut self) {
        self.arming.forbid_stops();
        while self.arming.has_open_stops() {
            Stopped::gather(&self.arming, || next(&mut self.stops));
        }
    }
}

fn next<T: FromBytes>(ring: &mut RingBuf<MapData>) -> Option<T> {
    T::read_from_bytes(&ring.next()?).ok()
}
