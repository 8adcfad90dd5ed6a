//! Snapshots for the tests of every view.

use super::*;

/// A quote, a backslash, a newline, escape codes, a bidi override, markup and a broken character.
pub const HOSTILE: &str = "=a\"b\\c\nd\u{1b}[31m\u{9b}e\u{202e}<i>,\u{fffd}";

/// Whether `text` could move a terminal's cursor or reorder its line, newlines aside.
pub fn has_live_controls(text: &str) -> bool {
    text.chars()
        .any(|c| c == '\u{202e}' || (c.is_control() && c != '\n'))
}

/// `calls` calls that each cost `mean`, to which the probes add `bias`.
pub fn totals(calls: u64, mean: u64, bias: u64) -> Totals {
    Totals {
        calls,
        total: calls * (mean + bias),
        own: calls * (mean + bias),
        corrected: Some(calls * mean),
        corrected_self: Some(calls * mean),
        empty_call: Some(bias as f64),
        estimated: calls * mean,
        estimated_self: calls * mean,
        ..Totals::default()
    }
}

/// A function whose calls take `wall_ns` each, three quarters of it on a CPU.
pub fn function(name: &str, calls: u64, wall_ns: u64, events: &[(&str, u64)]) -> Function {
    let raw = wall_ns + 400;
    let bucket = |from, to, count| Bucket { from, to, count };
    let slow = calls / 50;
    let buckets = [
        bucket(raw * 7 / 8, raw * 9 / 8, calls - slow),
        bucket(raw * 2, raw * 3, slow),
    ];
    Function {
        target: "cache".into(),
        function: name.into(),
        object: "memcached".into(),
        path: "/usr/bin/memcached".into(),
        build_id: Some("cb49".into()),
        exit_probe: ExitProbe::Uretprobe,
        calls,
        estimated_calls: calls,
        calls_range: [calls; 2],
        wall_ns: totals(calls, wall_ns, 400),
        cpu_ns: totals(calls, wall_ns * 3 / 4, 400),
        events: events
            .iter()
            .filter(|_| calls > 0)
            .map(|(name, mean)| ((*name).to_owned(), totals(calls, *mean, 1)))
            .collect(),
        dropped: [("missed_switch".into(), 0), ("unwound".into(), 0)].into(),
        wall_histogram: buckets.into_iter().filter(|b| b.count > 0).collect(),
        ..Function::default()
    }
}

/// A thread that made `calls` calls like those of `function`.
pub fn thread(tid: u32, name: &str, calls: u64, function: &Function) -> Thread {
    let like = |all: &Totals| totals(calls, all.estimated / all.calls, 1);
    Thread {
        serial: tid.into(),
        pid: 700,
        tid,
        name: name.into(),
        calls,
        wall_ns: like(&function.wall_ns),
        cpu_ns: like(&function.cpu_ns),
        events: function
            .events
            .iter()
            .map(|(name, all)| (name.clone(), like(all)))
            .collect(),
    }
}

pub fn snapshot(seconds: u64, events: &[&str], functions: Vec<Function>) -> Snapshot {
    Snapshot {
        exposition: Default::default(),
        warnings: Vec::new(),
        format: FORMAT,
        started_unix_ns: 1_767_225_600_000_000_000,
        elapsed_ns: seconds * 1_000_000_000,
        host: Host {
            name: "cache-1".into(),
            cpu_model: "Example CPU".into(),
            kernel: "6.12.0".into(),
        },
        events: events
            .iter()
            .map(|name| EventState {
                name: (*name).to_owned(),
                status: EventStatus::Counting,
                reason: None,
                ..EventState::default()
            })
            .collect(),
        targets: vec![Target {
            name: "cache".into(),
            processes: 1,
            overhead_ns: Some(seconds * 6_000_000),
            ..Target::default()
        }],
        functions,
    }
}

/// A server with a steady load, after `seconds`, with one of everything that a view must explain.
pub fn server(seconds: u64) -> Snapshot {
    const EVENTS: [&str; 4] = [
        "cycles:u",
        "instructions:u",
        "cache-misses:u",
        "branch-misses:u",
    ];
    let steady = |name, rate: u64, wall_ns, means: [u64; 4]| {
        let events: Vec<_> = EVENTS.into_iter().zip(means).collect();
        let mut function = function(name, rate * seconds, wall_ns, &events);
        if let Some(misses) = function.events.get_mut("cache-misses:u") {
            (misses.corrected, misses.corrected_self) = (None, None);
            misses.empty_call = Some(0.8);
        }
        function
    };

    let mut find = steady("assoc_find", 4000, 912, [2100, 1450, 11, 3]);
    find.threads = vec![
        thread(701, "mc-worker", 3000 * seconds, &find),
        thread(702, "mc-worker", 1000 * seconds, &find),
    ];
    let mut command = steady("process_command", 2000, 48_000, [96_000, 182_400, 140, 95]);
    for all in command
        .events
        .values_mut()
        .chain([&mut command.wall_ns, &mut command.cpu_ns])
    {
        all.own /= 2;
        all.estimated_self /= 2;
        all.corrected_self = all.corrected_self.map(|own| own / 2);
    }
    command.exit_probe = ExitProbe::Ret;
    command.cut_calls = 5 * seconds;
    command.dropped.insert("unwound".into(), seconds);
    let mut hash = steady("hash", 9000, 20, [45, 60, 0, 0]);
    hash.notes = vec!["Inlined at 3 call sites, which are not counted.".into()];
    let mut long = steady(
        "std::unordered_map<std::string, std::vector<int, std::allocator<int> > >::operator[](std::string const&)",
        3,
        2_500_000,
        [7_400_000, 5_100_000, 20_500, 1200],
    );
    long.events.remove("branch-misses:u");
    let idle = steady("slabs_rebalance", 0, 0, [0; 4]);

    let mut snapshot = snapshot(seconds, &EVENTS, vec![find, command, hash, long, idle]);
    let target = &mut snapshot.targets[0];
    target.patterns = [("assoc_*", 1), ("plugin_*", 0)]
        .map(|(pattern, matches)| PatternState {
            pattern: pattern.into(),
            matches,
        })
        .into();
    target.objects = vec![ObjectBuild {
        object: "memcached".into(),
        build_id: Some("cb49".into()),
    }];
    target.skipped = vec![Skipped {
        function: SkippedCode::Named("spin_lock".into()),
        object: "/usr/bin/memcached".into(),
        kind: SkipKind::Other("unsafe_instruction".into()),
        reason: "its first instruction cannot be probed safely".into(),
    }];
    (target.late_attaches, target.max_attach_delay_ns) = (2, 14_000_000);
    snapshot
}

/// A function with 100,000 calls a second, of which a window every third second sees 1,000. Its
/// estimates grow only after a window.
pub fn budgeted(seconds: u64) -> Snapshot {
    let windows = seconds.div_ceil(3);
    let all = (windows * 3).saturating_sub(2) * 100_000;
    let mut hot = function("hot", windows * 1000, 900, &[("page-faults", 2)]);
    for totals in hot
        .events
        .values_mut()
        .chain([&mut hot.wall_ns, &mut hot.cpu_ns])
    {
        totals.estimated = totals.estimated / totals.calls * all;
        totals.estimated_self = totals.estimated;
    }
    (hot.estimated_calls, hot.calls_range) = (all, [all * 9 / 10, all * 12 / 10]);
    (hot.probed_ns, hot.watched_ns) = (windows * 10_000_000, seconds * 1_000_000_000);
    let faults = [(2, 3, hot.calls * 9 / 10), (8, 12, hot.calls / 10)];
    let faults = faults.map(|(from, to, count)| Bucket { from, to, count });
    hot.event_histograms
        .insert("page-faults".into(), faults.into());
    let quiet = function("quiet", seconds * 20, 50_000, &[("page-faults", 7)]);
    let mut snapshot = snapshot(seconds, &["page-faults"], vec![hot, quiet]);
    let target = &mut snapshot.targets[0];
    (target.budget, target.allowance_ns) = (Some(0.01), seconds * 10_000_000);
    snapshot
}

/// A function with 10,000 calls a second, which are all counted. Windows measure 100 of them.
pub fn counted(name: &str, seconds: u64) -> Function {
    let (measured, all) = (100 * seconds, 10_000 * seconds);
    let mut function = function(name, measured, 900, &[("page-faults", 2)]);
    let times = [&mut function.wall_ns, &mut function.cpu_ns];
    for totals in times.into_iter().chain(function.events.values_mut()) {
        let mean = totals.estimated / measured;
        // A second's sum has a standard error of 5%.
        let scaled = Scaled {
            calls: all - measured,
            variance: (500.0 * mean as f64).powi(2) * seconds as f64,
        };
        (totals.estimated, totals.estimated_self) = (mean * all, mean * all);
        (totals.scaled, totals.scaled_self) = (scaled, scaled);
    }
    Function {
        estimated_calls: all,
        calls_range: [all; 2],
        level: Level::Counted,
        uncertainty: Some(Uncertainty::default()),
        probed_ns: seconds * 10_000_000,
        watched_ns: seconds * 1_000_000_000,
        ..function
    }
}

/// Like [`counted`], but each second's calls are an estimate with a standard error of 500.
pub fn sampled(name: &str, seconds: u64) -> Function {
    Function {
        level: Level::Sampled,
        calls_range: [100 * seconds, 20_000_000_000],
        uncertainty: Some(Uncertainty {
            estimated_ns: seconds * 990_000_000,
            variance: 250_000.0 * seconds as f64,
            ..Uncertainty::default()
        }),
        ..counted(name, seconds)
    }
}

/// A server under a budget, with a function at each level and of each quality.
pub fn levels(seconds: u64) -> Snapshot {
    let mut counted = counted("counted", seconds);
    counted.threads = vec![thread(
        701,
        "worker",
        25 * seconds,
        &function("", 1, 900, &[]),
    )];
    let mut burst = sampled("burst", seconds);
    burst.uncertainty.as_mut().unwrap().unknown_ns = seconds;
    let faults = burst.events.get_mut("page-faults").unwrap();
    faults.scaled.variance *= 100.0;
    let unseen = Function {
        level: Level::Sampled,
        uncertainty: Some(Uncertainty {
            is_waiting: true,
            ..Uncertainty::default()
        }),
        watched_ns: seconds * 1_000_000_000,
        ..function("unseen", 0, 0, &[])
    };
    let mut caller = function("caller", 20 * seconds, 5_000_000, &[("page-faults", 99)]);
    let times = [&mut caller.wall_ns, &mut caller.cpu_ns];
    for totals in times.into_iter().chain(caller.events.values_mut()) {
        (totals.without_self, totals.own) = (totals.calls, 0);
        (totals.corrected_self, totals.estimated_self) = (Some(0), 0);
    }
    let functions = vec![caller, counted, sampled("sampled", seconds), burst, unseen];
    let mut snapshot = snapshot(seconds, &["page-faults"], functions);
    let target = &mut snapshot.targets[0];
    (target.budget, target.allowance_ns) = (Some(0.01), seconds * 10_000_000);
    (target.budget_for_exact, target.attach_ns) = (Some(0.04), seconds * 1_000_000);
    snapshot
}

/// A snapshot with `HOSTILE` in every field that holds a user's text.
pub fn hostile(seconds: u64) -> Snapshot {
    let text = || HOSTILE.to_owned();
    let mut function = function(HOSTILE, 10 * seconds, 5000, &[(HOSTILE, 7)]);
    (function.target, function.object, function.path) = (text(), text(), text());
    function.build_id = Some(text());
    function.notes = vec![text()];
    function.dropped.insert(text(), seconds);
    function.threads = vec![thread(1, HOSTILE, 10 * seconds, &function)];
    let mut snapshot = snapshot(seconds, &[HOSTILE], vec![function]);
    snapshot.host = Host {
        name: text(),
        cpu_model: text(),
        kernel: text(),
    };
    snapshot.events[0].status = EventStatus::Rotating;
    snapshot.events[0].reason = Some(text());
    let target = &mut snapshot.targets[0];
    target.name = text();
    target.patterns = vec![PatternState {
        pattern: text(),
        matches: 0,
    }];
    target.skipped = vec![Skipped {
        function: SkippedCode::Named(text()),
        object: text(),
        kind: SkipKind::Other(text()),
        reason: text(),
    }];
    snapshot
}
