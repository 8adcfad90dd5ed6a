//! The signal settings that fnpmu was started with, which a launched command inherits.

#![expect(unsafe_code, reason = "signal dispositions have no safe wrapper")]

use std::ops::RangeInclusive;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

const ALL: RangeInclusive<i32> = 1..=64;

/// Interrupts a system call of a thread that has called [`allow_wake_up`].
pub(super) const WAKE_UP: i32 = libc::SIGURG;

struct Inherited {
    /// A bit for each signal, as in `/proc/PID/status`.
    ignored: u64,
    blocked: libc::sigset_t,
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

/// This runs as a constructor, because Rust's runtime ignores SIGPIPE before it calls `main`.
#[used]
// SAFETY: the function needs nothing from Rust's runtime.
#[unsafe(link_section = ".init_array")]
static NOTE_INHERITED: extern "C" fn() = {
    extern "C" fn note() {
        let ignored = ALL.filter(|signal| is_ignored(*signal));
        let mut inherited = Inherited {
            ignored: ignored.fold(0, |bits, signal| bits | 1 << (signal - 1)),
            blocked: set_of([]),
        };
        // SAFETY: with no new set, this only fills in the old one.
        unsafe { libc::sigprocmask(libc::SIG_BLOCK, null(), &raw mut inherited.blocked) };
        let _ = INHERITED.set(inherited);
    }
    note
};

/// Whether `signal` is in a set of `/proc/PID/status`.
pub fn is_in(bits: u64, signal: i32) -> bool {
    bits >> (signal - 1) & 1 == 1
}

/// Whether `signal` was ignored when fnpmu started, as SIGHUP is under `nohup`.
pub fn was_ignored(signal: i32) -> bool {
    INHERITED.get().is_some_and(|it| is_in(it.ignored, signal))
}

/// Undoes what fnpmu has done to its signals. It is safe to call between fork and exec.
pub(super) fn restore_inherited() {
    for signal in ALL {
        set_ignored(signal, was_ignored(signal));
    }
    if let Some(inherited) = INHERITED.get() {
        set_mask(libc::SIG_SETMASK, &inherited.blocked);
    }
}

/// Stops ignoring SIGCHLD, since the kernel would discard the exit status of every child.
pub(super) fn keep_child_statuses() {
    if is_ignored(libc::SIGCHLD) {
        set_ignored(libc::SIGCHLD, false);
    }
}

/// Lets [`WAKE_UP`] end this thread's blocking system calls with `EINTR`.
pub(super) fn allow_wake_up() {
    extern "C" fn do_nothing(_: i32) {}
    // SAFETY: zeroes are a valid `sigaction`, without `SA_RESTART`, and the handler does nothing.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = do_nothing as *const () as libc::sighandler_t;
        libc::sigaction(WAKE_UP, &raw const action, null_mut());
    }
    set_mask(libc::SIG_UNBLOCK, &set_of([WAKE_UP]));
}

/// Runs `work` with all signals blocked in this thread.
pub(super) fn blocked_during<T>(work: impl FnOnce() -> T) -> T {
    let before = set_mask(libc::SIG_BLOCK, &set_of(ALL));
    let result = work();
    set_mask(libc::SIG_SETMASK, &before);
    result
}

pub(super) fn set_of(signals: impl IntoIterator<Item = i32>) -> libc::sigset_t {
    // SAFETY: zeroes are the empty set, and `sigaddset` refuses a number that is no signal.
    unsafe {
        let mut set = std::mem::zeroed();
        for signal in signals {
            libc::sigaddset(&raw mut set, signal);
        }
        set
    }
}

/// Changes this thread's mask, and returns the old one.
fn set_mask(how: i32, set: &libc::sigset_t) -> libc::sigset_t {
    let mut old = set_of([]);
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(how, set, &raw mut old) };
    old
}

/// The kernel's `struct sigaction`, whose first word is the handler. The system call is used
/// because libc refuses to handle the two signals that it keeps for its threads.
type Action = [libc::sighandler_t; 4];

fn is_ignored(signal: i32) -> bool {
    let mut old = Action::default();
    // SAFETY: with no new action, the call only fills in `old`.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, 0usize, &raw mut old, 8usize) };
    old[0] == libc::SIG_IGN
}

/// Ignores `signal`, or gives it its default action. That does nothing to SIGKILL and SIGSTOP.
fn set_ignored(signal: i32, is_ignored: bool) {
    let mut new = Action::default();
    new[0] = if is_ignored {
        libc::SIG_IGN
    } else {
        libc::SIG_DFL
    };
    // SAFETY: `new` is a valid action that names no function.
    unsafe {
        libc::syscall(
            libc::SYS_rt_sigaction,
            signal,
            &raw const new,
            0usize,
            8usize,
        )
    };
}
