//! Verdicts and explanations, which need no kernel.

use anyhow::bail;
use rustix::io::Errno;

use super::events;
use crate::kernel::counter::diagnosis::{PerfAccess, never_counts};
use crate::kernel::counter::watch::{WatchTarget, resolve_address};
use crate::model::EventStatus::{Denied, Unsupported};

#[test]
fn events_that_could_only_read_zero_are_known() {
    let is_zero = |event: &crate::event::Event| never_counts(&event.encodings[0]).is_some();
    assert!(
        events("cs:u,migrations:u,dummy,cycles:h")
            .iter()
            .all(is_zero)
    );
    assert!(
        !events("cs,cs:k,faults:u,cache-misses,r9")
            .iter()
            .any(is_zero)
    );
}

#[test]
fn a_failure_to_open_names_its_cause() {
    let root = PerfAccess {
        has_pmu: true,
        paranoid: Some(2),
        cap_perfmon: true,
        cap_sys_admin: true,
        in_user_namespace: false,
        under_seccomp: false,
    };
    let user = PerfAccess {
        cap_perfmon: false,
        cap_sys_admin: false,
        ..root
    };
    let debian = PerfAccess {
        paranoid: Some(3),
        cap_sys_admin: false,
        ..root
    };
    let guest = PerfAccess {
        has_pmu: false,
        ..user
    };
    let rootless = PerfAccess {
        in_user_namespace: true,
        ..root
    };
    let filtered = PerfAccess {
        under_seccomp: true,
        ..root
    };
    for (access, event, errno, status, expected) in [
        (
            user,
            "cycles",
            Errno::ACCESS,
            Denied,
            "CAP_PERFMON while kernel.perf_event_paranoid is 2",
        ),
        (
            debian,
            "cs",
            Errno::ACCESS,
            Denied,
            "is 3, at which CAP_PERFMON is not enough",
        ),
        (
            guest,
            "cycles",
            Errno::ACCESS,
            Unsupported,
            "no hardware counters",
        ),
        (guest, "cs", Errno::ACCESS, Denied, "sudo"),
        (rootless, "cs", Errno::ACCESS, Denied, "user namespace"),
        (filtered, "cs", Errno::PERM, Denied, "seccomp"),
        (root, "cs", Errno::ACCESS, Denied, "security module"),
        (
            root,
            "LLC-loads",
            Errno::NOENT,
            Unsupported,
            "does not have it",
        ),
        (
            root,
            "mem:0x1002/4",
            Errno::INVAL,
            Unsupported,
            "not 4 at 0x1002",
        ),
    ] {
        let fault = access.explain(&events(event)[0], errno);
        assert_eq!(fault.status, status, "{fault:?}");
        assert!(fault.reason.contains(expected), "{fault:?}");
    }
}

#[test]
fn a_symbol_gives_a_watchpoint_its_address_and_length() {
    let resolve = |name: &str| match name {
        "flag" => Ok((0x5000, 2)),
        "table" => Ok((0x6000, 64)),
        _ => bail!("no such symbol"),
    };
    let target = WatchTarget {
        pid: 7,
        resolve: &resolve,
    };
    let placed = |text, target| {
        let mut event = events(text).remove(0);
        let result = resolve_address(&mut event, target).map_err(|error| format!("{error:#}"));
        result.map(|()| (event.encodings[0].config1, event.encodings[0].config2))
    };
    assert_eq!(placed("mem:flag:w", Some(&target)), Ok((0x5000, 2)));
    assert_eq!(placed("mem:table+16/8", Some(&target)), Ok((0x6010, 8)));
    assert_eq!(placed("mem:0x10/1", None), Ok((0x10, 1)));
    for (text, target, expected) in [
        ("mem:table", Some(&target), "mem:table+0/8"),
        ("mem:table+64", Some(&target), "outside"),
        ("mem:other", Some(&target), "process 7: no such symbol"),
        ("mem:flag", None, "one process"),
    ] {
        assert!(
            placed(text, target).unwrap_err().contains(expected),
            "{text}"
        );
    }
}
