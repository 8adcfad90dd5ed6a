//! `fnpmu serve --config.file`: several targets, reloads, split labels and caps.

use std::fs;
use std::process::Command;

use crate::config_rig::{Daemon, Metrics, stop, worker};
use crate::rig::{Process, Scratch, fnpmu, run};

const QUICKLY: &str = "50ms";

fn missed_switches(metrics: &Metrics, labels: &str) -> f64 {
    let labels = format!("{labels} reason=missed_switch");
    metrics.total("dropped_calls_total", &labels)
}

/// Asserts that `first` made two page faults in each call. If no other function is probed, each of
/// two threads can also fault on the page that the kernel maps for a process's first probe hit.
#[track_caller]
fn expect_faults(metrics: &Metrics, name: &str, labels: &str, calls: f64) {
    let extra = metrics.total(name, &format!("{labels} event=page-faults")) - 2.0 * calls;
    assert!(
        calls >= 10.0 && (0.0..=2.0).contains(&extra),
        "{labels} in\n{metrics}"
    );
}

#[test]
fn a_check_counts_series_and_places_errors() {
    let scratch = Scratch::new();
    let (_program, name) = worker(&scratch, 'a');
    let file = scratch.file("fnpmu.yml");
    let check = |text: &str| {
        fs::write(&file, text).unwrap();
        run(&mut fnpmu(&[
            "serve",
            "--config.check",
            "--config.file",
            &file,
        ]))
    };
    let good =
        format!("events: page-faults\ntargets:\n- exe: {name}\n  functions: ['{name}:f*r*t*']\n");
    let report = check(&good).success().stdout;
    assert!(
        report.contains("2 functions, 1 event, 53 series"),
        "{report}"
    );
    check(&good.replace("functions", "fuctions"))
        .exited_with(2)
        .said("fnpmu.yml:4:3: unknown key `fuctions`: did you mean `functions`?");
    check(&good.replace("page-faults", "page-fault"))
        .success()
        .said("fnpmu.yml:1:9: cannot count page-fault here");
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn targets_have_their_own_events_and_labels_and_an_absent_one_waits() {
    let scratch = Scratch::new();
    let [(early, _), (late, late_name)] = ['a', 'b'].map(|letter| worker(&scratch, letter));
    let mut early = Process::ready(&early, &["2"]);
    let config = format!(
        "max_overhead: off
events: [page-faults, no.such_event]
targets:
  - name: early
    pid: {}
    functions: [first, missing]
    labels: {{tier: front}}
    metrics: [fnpmu_call_duration_seconds, fnpmu_probed_events_total]
  - name: late
    comm: {late_name}
    functions: first
    events: context-switches
    expire_after: 1s",
        early.pid()
    );
    let daemon = Daemon::start(&scratch, &config, QUICKLY);
    early.go();
    daemon.until("calls", |it| it.sum("calls_total", "") > Some(20.0));
    let rounds = stop(&mut early);
    let metrics = daemon.fresh();
    metrics.expect(
        "calls_total",
        "target=early tier=front function=first",
        rounds,
    );
    metrics.expect("call_duration_seconds_bucket", "le=+Inf", rounds);
    expect_faults(&metrics, "events_total", "target=early", rounds);
    let measured = rounds - missed_switches(&metrics, "target=early function=first");
    expect_faults(&metrics, "probed_events_total", "target=early", measured);
    metrics.expect("events_total", "event=context-switches", None);
    metrics.expect(
        "event_status",
        "event=no.such_event status=unsupported",
        1.0,
    );
    metrics.expect("pattern_matches", "pattern=missing", 0.0);
    metrics.expect("target_processes", "target=late", 0.0);

    // The second time round, its series have expired and begin again.
    for _ in 0..2 {
        let mut late = Process::ready(&late, &["1"]);
        daemon.until("its probes", |it| {
            it.sum("calls_total", "target=late").is_some()
        });
        late.go();
        let rounds = stop(&mut late);
        let metrics = daemon.fresh();
        metrics.expect("calls_total", "target=late", rounds);
        assert_eq!(
            metrics
                .all("events_total", "target=late event=context-switches")
                .len(),
            1
        );
        metrics.expect("events_total", "target=late event=page-faults", None);
        late.finish().success();
        let metrics = daemon.until("expiry", |it| {
            it.sum("calls_total", "target=late").is_none()
        });
        metrics.expect("pattern_matches", "target=late", 0.0);
    }
    daemon
        .metrics()
        .expect("calls_total", "target=early", rounds);
    let log = daemon.process.interrupt().success().stderr;
    for gap in ["no.such_event here", "missing", &late_name] {
        assert_eq!(
            log.lines().filter(|line| line.contains(gap)).count(),
            1,
            "{gap}: {log}"
        );
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn reloads_lose_no_call_and_reset_no_series() {
    let scratch = Scratch::new();
    let [(own, _), (file, file_name)] = ['a', 'b'].map(|letter| worker(&scratch, letter));
    let mut workers = [own, file].map(|program| Process::ready(&program, &["2"]));
    let pid = workers[0].pid();
    let config = |events: &str, functions: &str| {
        format!(
            "max_overhead: off\nmax_functions: 4\nevents: [{events}]\ntargets:
- {{name: own, pid: {pid}, functions: [held, first, {functions}]}}
- {{name: file, exe: {file_name}, functions: [held, first, {functions}], split_by: thread_name}}\n"
        )
    };
    let mut daemon = Daemon::start(&scratch, &config("page-faults", "second"), QUICKLY);
    workers.iter_mut().for_each(Process::go);
    daemon.until("open calls", |it| {
        it.sum("calls_in_flight", "function=held") == Some(4.0)
    });

    let extra = format!("- {{name: extra, pid: {pid}, functions: fourth}}");
    daemon.reload(&(config("page-faults", "third") + &extra));
    let metrics = daemon.until("the new functions", |it| {
        let called = |labels| it.sum("calls_total", labels) > Some(0.0);
        [
            "target=own function=third",
            "target=file function=third",
            "target=extra",
        ]
        .into_iter()
        .all(called)
    });
    metrics.expect("calls_total", "function=second", None);

    let why = daemon.refuses(&config("page-faults", "third").replace("events", "evnets"));
    assert!(why.contains(":3:1: unknown key `evnets`"), "{why}");
    let why = daemon.refuses(&config("cpu-clock", "second, third, fourth"));
    assert!(why.contains("target own"), "{why}");
    let metrics = daemon.fresh();
    metrics.expect("config_last_reload_successful", "", 0.0);
    metrics.expect("target_processes", "", 3.0);
    metrics.expect("events_total", "event=cpu-clock", None);

    // The page faults move to another counter.
    daemon.reload(&config("cpu-clock, page-faults", "second"));
    daemon.until("the new event", |it| {
        it.all("events_total", "function=first event=cpu-clock")
            .len()
            == 3
    });
    daemon.until("calls", |it| {
        it.all("calls_total", "function=second")
            .iter()
            .all(|calls| *calls > 10.0)
    });
    let rounds = workers.each_mut().map(stop);
    let metrics = daemon.fresh();
    metrics.expect("config_last_reload_successful", "", 1.0);
    metrics.expect("calls_total", "target=extra", None);
    for (target, rounds) in ["own", "file"].into_iter().zip(rounds) {
        let of = |function| format!("target={target} function={function}");
        metrics.expect("calls_total", &of("first"), rounds);
        metrics.expect("calls_total", &of("held"), 2.0);
        let unavoidable = missed_switches(&metrics, &of("first"));
        metrics.expect("dropped_calls_total", &of("first"), unavoidable);
        // Calls made while the counters were changed are estimated from the others.
        expect_faults(&metrics, "events_total", &of("first"), rounds);
    }
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn splits_add_up_and_caps_count_their_overflow() {
    let scratch = Scratch::new();
    let (program, name) = worker(&scratch, 'a');
    let config = |settings: &str| {
        format!(
            "max_overhead: off\nevents: page-faults\n{settings}\ntargets: {{exe: {name}, functions: [first, second, third]}}"
        )
    };
    let split = config("split_by: [thread_name, comm, build_id, cgroup, unit]\nmax_splits: 2");
    let mut daemon = Daemon::start(&scratch, &split, QUICKLY);
    let mut resident = Process::ready(&program, &["2"]);
    daemon.until("the process", |it| {
        it.sum("target_processes", "") == Some(1.0)
    });
    resident.go();
    daemon.until("calls", |it| {
        it.all("calls_total", "function=first")
            .iter()
            .filter(|calls| **calls > 10.0)
            .count()
            == 2
    });
    let rounds = stop(&mut resident);
    let metrics = daemon.fresh();
    let build = metrics
        .0
        .keys()
        .find(|series| series.starts_with("fnpmu_object_info"));
    let build = build.unwrap().rsplit('"').nth(1).unwrap();
    let known = format!("function=first comm={name} build_id={build}");
    metrics.expect("calls_total", &known, rounds);
    metrics.expect("calls_total", "cgroup=(unknown)", None);
    for thread in ["w1", "w2"] {
        let labels = format!("function=first thread_name={thread}");
        let calls = metrics.sum("calls_total", &labels).unwrap();
        expect_faults(&metrics, "events_total", &labels, calls);
    }

    daemon.reload(&config("split_by: thread_name\nmax_splits: 2"));
    let burst = |threads| run(Command::new(&program).args([threads, "10"])).success();
    burst("2");
    daemon.fresh();
    burst("4");
    let metrics = daemon.fresh();
    for (thread, calls) in [("w1", 20.0), ("w2", 40.0), ("(other)", 70.0)] {
        metrics.expect(
            "calls_total",
            &format!("function=first thread_name={thread}"),
            calls,
        );
    }
    metrics.expect("split_overflow_calls_total", "", 210.0);

    daemon.reload(&config("max_series: 46"));
    let metrics = daemon.metrics();
    let series = metrics
        .0
        .keys()
        .filter(|series| series.contains("function=\""));
    assert_eq!(series.count(), 44, "{metrics}");
    assert_eq!(metrics.all("calls_total", ""), [rounds + 130.0; 2]);
    metrics.expect("dropped_series", "", 22.0);
    let log = daemon.process.interrupt().success().stderr;
    for warning in ["count as (other)", "max_series is 46"] {
        assert_eq!(log.matches(warning).count(), 1, "{log}");
    }
}
