//! Groups as the daemon's labels and profiles.

use super::outputs::pprof_total;
use super::{ROUNDS, keyed, odd};
use crate::config_rig::Daemon;
use crate::rig::{Process, get};

#[test]
#[ignore = "needs root and go: run cargo xtask test"]
fn strings_are_labels_only_for_those_who_may_see_them() {
    let program = keyed(&[]);
    for (flags, is_shown) in [(&[][..], false), (&["--web.show-strings"], true)] {
        let mut target = Process::ready(&program, &["1"]);
        let config = format!(
            "max_overhead: off\nevents: page-faults\ntargets: {{name: a, pid: {}, functions: touch, \
             by: [caller, 'str(parse.arg0,6)'], show: str(arg1)}}",
            target.pid()
        );
        let daemon = Daemon::start_as(&program.scratch, &config, |it| {
            it.args(["-I", "50ms"]).args(flags)
        });
        let url = format!(
            "http://127.0.0.1:{}/debug/pprof/profile?seconds=2",
            daemon.port
        );
        let scratch = program.scratch.file("");
        let profile = std::thread::scope(|scope| {
            let profile = scope.spawn(|| pprof_total(&url, "calls", &scratch));
            crate::rig::wait_until("the profile to begin", || {
                has_client(daemon.port).then_some(())
            });
            daemon.fresh();
            target.go();
            profile.join().unwrap()
        });
        let metrics = daemon.fresh();
        assert_eq!(profile as f64, metrics.total("calls_total", ""));
        metrics.expect(
            "calls_total",
            "function=touch caller=direct",
            2.0 * ROUNDS as f64,
        );
        let named = is_shown.then_some(3.0 * ROUNDS as f64);
        metrics.expect(
            "calls_total",
            "function=touch str_parse_arg0_6=UPDATE",
            named,
        );
        let snapshot = get(daemon.port, "/api/v1/snapshot", &[]).unwrap();
        assert_eq!(
            [snapshot.contains("UPDATE"), snapshot.contains("five")],
            [is_shown; 2]
        );
        assert_eq!(
            get(daemon.port, "/debug/pprof/profile", &[("seconds", "0")]),
            None
        );
    }
}

/// Whether a connection to this port of 127.0.0.1 is established.
fn has_client(port: u16) -> bool {
    let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
    sockets.contains(&format!(" 0100007F:{port:04X} 01 "))
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn quiet_groups_make_room_and_no_call_is_lost() {
    let program = odd();
    let mut target = Process::ready(&program, &["flood", "3000", "200"]);
    let config = format!(
        "max_overhead: off\nevents: page-faults\nexpire_after: 4s\nmax_groups: 10\n\
         targets: {{name: a, pid: {}, functions: leaf, by: arg0}}",
        target.pid()
    );
    let daemon = Daemon::start_as(&program.scratch, &config, |it| {
        it.args(["-I", "50ms", "--per-thread"])
    });
    let mut rounds = 0.0;
    let metrics = crate::rig::wait_until("a group of a later round", || {
        target.go();
        target.stdout_line("done");
        rounds += 1.0;
        let metrics = daemon.fresh();
        assert!(metrics.all("calls_total", "").len() <= 11, "{metrics}");
        let values = metrics
            .0
            .keys()
            .filter_map(|it| it.split_once("arg0=\"")?.1.split('"').next()?.parse().ok());
        // The rows of the first round's groups have been deleted by then.
        (values.min() >= Some(3000_u64) && rounds > 15.0).then_some(metrics)
    });
    metrics.expect(
        "probed_calls_total",
        "arg0=(other)",
        metrics.sum("split_overflow_calls_total", ""),
    );
    let snapshot: serde_json::Value =
        serde_json::from_str(&get(daemon.port, "/api/v1/snapshot", &[]).unwrap()).unwrap();
    let leaf = &snapshot["functions"][0];
    assert_eq!(
        [&leaf["calls"], &leaf["threads"][0]["calls"]],
        [3000.0 * rounds; 2]
    );
}
