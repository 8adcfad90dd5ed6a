//! Keeps guards from stopping a process that fnpmu would not be there to continue.
//!
//! Before fnpmu exits, and before a signal ends or suspends it, all guards are disarmed and their
//! stops are finished. A signal that ends it first has the probes taken off, since the kernel would
//! close their links and the guards' in any order.

#![expect(
    unsafe_code,
    reason = "signal-hook cannot tell whether a signal has other handlers"
)]

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

use anyhow::Result;
use aya::maps::MapData;
use fnpmu_common::guard::DISARMED;
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, c_int};

use super::lock;
use crate::kernel::aya_gaps::MappedArray;

/// How long a repair or a detach may keep fnpmu from ending, as when a target's file system hangs.
const FINISH_TIME: Duration = Duration::from_secs(10);

static ALL: Mutex<Vec<Weak<Arming>>> = Mutex::new(Vec::new());
/// Takes the number of each signal whose default action has been put off.
static PUT_OFF: OnceLock<PipeWriter> = OnceLock::new();

/// Takes probes off, and returns whether they are all gone. It is called until they are.
pub type Detach = dyn Fn() -> bool + Send + Sync;

static DETACHES: Mutex<Vec<Weak<Detach>>> = Mutex::new(Vec::new());

/// Has `detach` run before a signal ends fnpmu, for as long as the caller keeps it.
pub fn before_fatal_signal(detach: &Arc<Detach>) {
    let mut all = lock(&DETACHES);
    all.retain(|it| it.strong_count() > 0);
    all.push(Arc::downgrade(detach));
}

fn detach_all() {
    let all: Vec<_> = lock(&DETACHES).iter().filter_map(Weak::upgrade).collect();
    all.iter().for_each(|detach| wait_until(&**detach));
}

fn wait_until(is_done: &dyn Fn() -> bool) {
    let deadline = Instant::now() + FINISH_TIME;
    while !is_done() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
}

/// The word that [`DISARMED`] describes.
pub struct Arming(MappedArray);

impl Arming {
    pub fn new(map: &MapData) -> Result<Arc<Self>> {
        let arming = Arc::new(Self(MappedArray::new::<u64>(map)?));
        let mut all = lock(&ALL);
        if PUT_OFF.get().is_none() {
            intercept_endings()?;
        }
        all.retain(|it| it.strong_count() > 0);
        all.push(Arc::downgrade(&arming));
        Ok(arming)
    }

    fn word(&self) -> &AtomicU64 {
        self.0.word(0, 0)
    }

    pub fn forbid_stops(&self) {
        self.word().fetch_add(DISARMED, SeqCst);
    }

    pub fn has_open_stops(&self) -> bool {
        !self.word().load(SeqCst).is_multiple_of(DISARMED)
    }

    pub fn finish_stops(&self, count: u64) {
        self.word().fetch_sub(count, SeqCst);
    }

    /// Forbids stops, and waits until the guards' thread has finished those that have begun.
    pub fn disarm(&self) {
        self.forbid_stops();
        wait_until(&|| !self.has_open_stops());
    }
}

/// Arms the guards again when it is dropped.
#[must_use]
pub struct Disarmed(Vec<Arc<Arming>>);

/// Disarms all guards, and waits until they hold no process. Code that handles a signal by
/// stopping or killing fnpmu calls this first.
pub fn disarm_guards() -> Disarmed {
    let all: Vec<_> = lock(&ALL).iter().filter_map(Weak::upgrade).collect();
    all.iter().for_each(|arming| arming.disarm());
    Disarmed(all)
}

impl Drop for Disarmed {
    fn drop(&mut self) {
        for arming in &self.0 {
            arming.word().fetch_sub(DISARMED, SeqCst);
        }
    }
}

/// Hooks `exit`, and the signals that still have their default action.
fn intercept_endings() -> io::Result<()> {
    extern "C" fn at_exit() {
        mem::forget(disarm_guards());
    }
    let (signals, sender) = io::pipe()?;
    let thread = thread::Builder::new().name("fnpmu-disarm".into());
    thread.spawn(move || take_default_actions(signals))?;
    let _ = PUT_OFF.set(sender);
    // SAFETY: the function may run on any thread that calls `exit`.
    unsafe { libc::atexit(at_exit) };
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP] {
        if handler(signal) == libc::SIG_DFL {
            // SAFETY: `put_off` calls only `sigaction` and `write`, which a handler may.
            unsafe { libc::signal(signal, put_off as *const () as usize) };
        }
    }
    Ok(())
}

/// signal-hook calls the handler that it has replaced. The signal is then no longer fatal.
extern "C" fn put_off(signal: c_int) {
    if handler(signal) == put_off as *const () as usize
        && let Some(mut sender) = PUT_OFF.get()
    {
        let _ = sender.write(&[signal as u8]);
    }
}

fn take_default_actions(mut signals: PipeReader) {
    let mut number = [0];
    while signals.read_exact(&mut number).is_ok() {
        let signal = c_int::from(number[0]);
        if signal != SIGTSTP {
            detach_all();
        }
        let _disarmed = disarm_guards();
        // SAFETY: all zeros is the default action, and the earlier one is put back as it was.
        unsafe {
            let (default, mut earlier) = (mem::zeroed(), mem::zeroed());
            libc::sigaction(signal, &raw const default, &raw mut earlier);
            libc::raise(signal);
            libc::sigaction(signal, &raw const earlier, ptr::null_mut());
        }
    }
}

fn handler(signal: c_int) -> libc::sighandler_t {
    // SAFETY: all zeros is a valid action, and the call only writes to it.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action);
        action.sa_sigaction
    }
}
