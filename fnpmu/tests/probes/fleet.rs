//! `fnpmu top --prometheus` on three daemons and a real Prometheus.

use std::collections::VecDeque;
use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use crate::rig::{Process, Program, Scratch, Screen, fnpmu, free_port, get, run, wait_until};

const WINDOW_SECONDS: f64 = 6.0;
const TOLERANCE: f64 = 0.1;
/// How many times in a row the view must agree. Once is not enough, because a rate that ends up too
/// high passes through the true value while Prometheus's window fills.
const LOOKS: usize = 8;
/// The program's file name. It becomes the `object` label, so `top` must escape it in PromQL.
const FILE_NAME: &str = r#"a"}\b"#;
const BUILDS: [Build; 2] = [
    Build {
        id: "01d01d01",
        pages: 4.0,
    },
    Build {
        id: "ca7a2b00",
        pages: 12.0,
    },
];

struct Build {
    /// The start of its build ID.
    id: &'static str,
    /// The pages that fault in each call.
    pages: f64,
}

/// How many calls a program had made by some time.
#[derive(Clone, Copy)]
struct Count {
    seconds: f64,
    calls: f64,
}

/// A running program, and its own count of its calls.
struct Workload {
    process: Process,
    port: u16,
    build: usize,
    /// The counts that the program has reported during the last window.
    counts: VecDeque<Count>,
}

impl Workload {
    fn count(&mut self) {
        self.process.go();
        let line = self.process.stdout_line("count");
        let (calls, seconds) = line.split_once(' ').unwrap();
        let now = seconds.parse().unwrap();
        self.counts.push_back(Count {
            seconds: now,
            calls: calls.parse().unwrap(),
        });
        while self
            .counts
            .get(1)
            .is_some_and(|count| now - count.seconds > WINDOW_SECONDS)
        {
            self.counts.pop_front();
        }
    }

    fn rate(&self) -> f64 {
        let (first, last) = (self.counts[0], self.counts[self.counts.len() - 1]);
        (last.calls - first.calls) / (last.seconds - first.seconds)
    }
}

fn daemon(scratch: &Scratch, port: u16, budget: &str, workloads: &[Workload]) -> Process {
    let its = workloads.iter().filter(|workload| workload.port == port);
    let pids: Vec<u32> = its.map(|workload| workload.process.pid()).collect();
    // A host with one build needs no split: the view knows the build from `fnpmu_object_info`.
    let split = if pids.len() > 1 { "build_id" } else { "" };
    // Probes on `ret` instructions are the dearest, so modest rates exceed the budget.
    let config = format!(
        "events: [page-faults]\nmax_overhead: {budget}\nmax_host_overhead: off\ntargets:\n\
         - {{name: web, pid: {pids:?}, functions: [handle_request], exit_probe: ret, split_by: [{split}]}}\n"
    );
    let file = scratch.file(&format!("{port}.yml"));
    fs::write(&file, config).unwrap();
    let mut serve = fnpmu(&["serve", "-I", "200ms", "--config.file", &file]);
    let mut serve = Process::spawn(serve.arg(format!("--web.listen-address=127.0.0.1:{port}")));
    serve.stderr_line("serving");
    serve
}

fn prometheus(scratch: &Scratch, port: u16, scraped: [u16; 3]) -> Process {
    let targets = scraped.map(|port| format!("127.0.0.1:{port}"));
    let config = format!(
        "global: {{scrape_interval: 500ms}}\n\
         scrape_configs: [{{job_name: fnpmu, static_configs: [{{targets: {targets:?}}}]}}]"
    );
    fs::write(scratch.file("prometheus.yml"), config).unwrap();
    let mut command = Command::new("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
    let process = Process::spawn(command.current_dir(scratch.path()));
    wait_until("Prometheus to be ready", || get(port, "/-/ready", &[]));
    process
}

/// Whether any daemon has said, within the window, that its count of calls is not exact.
fn has_estimate(port: u16) -> bool {
    let query = format!("max(max_over_time(fnpmu_calls_relative_error[{WINDOW_SECONDS}s]))");
    let reply = get(port, "/api/v1/query", &[("query", &query)]).unwrap();
    let reply: serde_json::Value = serde_json::from_str(&reply).unwrap();
    reply["data"]["result"][0]["value"][1].as_str().unwrap() != "0"
}

/// The figures in one row of the view. They are found by counting the words after the row's name,
/// in which the unit of a time is a word of its own.
struct Shown {
    rate: f64,
    is_estimate: bool,
    faults: f64,
    coverage: f64,
}

impl Shown {
    fn after(name: &str, screen: &str, [faults, coverage]: [usize; 2]) -> Option<Self> {
        let (_, row) = screen.lines().find_map(|line| line.split_once(name))?;
        let words: Vec<&str> = row.split_whitespace().collect();
        let number = |index: usize| words.get(index)?.replace(['~', ',', '%'], "").parse().ok();
        Some(Self {
            rate: number(0)?,
            is_estimate: words[0].starts_with('~'),
            faults: number(faults)?,
            coverage: number(coverage)?,
        })
    }

    fn in_list(name: &str, screen: &str) -> Option<Self> {
        Self::after(name, screen, [3, 5])
    }

    fn of_host(workload: &Workload, screen: &str) -> Option<Self> {
        Self::after(
            &format!(":{} {}", workload.port, BUILDS[workload.build].id),
            screen,
            [4, 3],
        )
    }

    fn agrees_with<'a>(&self, workloads: impl Iterator<Item = &'a Workload>) -> bool {
        let (calls, faults) = workloads.fold((0.0, 0.0), |(calls, faults), workload| {
            (
                calls + workload.rate(),
                faults + workload.rate() * BUILDS[workload.build].pages,
            )
        });
        let is_near = |shown: f64, known: f64| (shown - known).abs() <= known * TOLERANCE;
        eprintln!("shown {} calls a second, known {calls:.0}", self.rate);
        is_near(self.rate, calls) && is_near(self.faults, faults / calls)
    }
}

#[test]
#[ignore = "needs root, prometheus and tmux: run cargo xtask test"]
fn the_view_agrees_with_the_workloads_of_unequally_probed_hosts() {
    let scratch = Scratch::new();
    let programs: [Program; 2] = BUILDS.map(|Build { id, pages }| {
        let flags = [
            format!("-DPAGES={pages}"),
            format!("-Wl,--build-id=0x{id}{id}"),
        ];
        Scratch::new().compile_as(FILE_NAME, "top/paced.c", &[&flags[0], &flags[1]])
    });
    let (ports, port) = ([(); 3].map(|()| free_port()), free_port());
    let _prometheus = prometheus(&scratch, port, ports);
    let mut workloads = [
        (0, 0, "200"),
        (1, 0, "1500"),
        (2, 0, "1200"),
        (2, 1, "1300"),
    ]
    .map(|(host, build, rate)| Workload {
        process: Process::ready(&programs[build], &[rate]),
        port: ports[host],
        build,
        counts: VecDeque::new(),
    });
    let _daemons = [(0, "off"), (1, "1%"), (2, "1%")]
        .map(|(host, budget)| daemon(&scratch, ports[host], budget, &workloads));

    let (address, window) = (format!("127.0.0.1:{port}"), WINDOW_SECONDS.to_string());
    let top = || {
        fnpmu(&[
            "top",
            "-I",
            "500ms",
            "--prometheus",
            &address,
            "--window",
            &window,
        ])
    };
    wait_until("the first scrape", || {
        let found = get(port, "/api/v1/label/target/values", &[])?;
        found.contains("web").then_some(())
    });
    let screen = Screen::start(top().args(["--label", "job=fnpmu"]));
    let mut wait_for = |what: &str, agrees: &dyn Fn(&str, &[Workload]) -> Option<bool>| {
        let mut streak = 0;
        screen.wait_for(what, |text| {
            // Looking more often than the view changes would only disturb the workloads.
            sleep(Duration::from_millis(250));
            workloads.iter_mut().for_each(Workload::count);
            streak = match agrees(text, &workloads) {
                Some(true) => streak + 1,
                _ => 0,
            };
            (streak == LOOKS).then_some(())
        });
    };
    wait_for("the sum of all hosts", &|text, all| {
        let sum = Shown::in_list("handle_request", text)?;
        let is_marked = sum.is_estimate == has_estimate(port) && sum.coverage < 100.0;
        Some(text.contains("web on 3 hosts") && is_marked && sum.agrees_with(all.iter()))
    });
    screen.press(&["Enter"]);
    wait_for("each host and build", &|text, all| {
        let hosts: Vec<Shown> = all
            .iter()
            .map(|one| Shown::of_host(one, text))
            .collect::<Option<_>>()?;
        let coverages = [0, 1, 2].map(|host| hosts[host].coverage);
        let is_unequal =
            coverages[0] == 100.0 && coverages[0] > coverages[1] && coverages[1] > coverages[2];
        let mut pairs = hosts.iter().zip(all);
        Some(
            is_unequal
                && !hosts[0].is_estimate
                && pairs.all(|(shown, one)| shown.agrees_with([one].into_iter())),
        )
    });
    screen.press(&["Enter", "b"]);
    wait_for("the canary beside the old release", &|text, all| {
        let agrees = |build: usize| {
            let shown = Shown::in_list(&format!("handle_request [{}]", BUILDS[build].id), text)?;
            Some(shown.agrees_with(all.iter().filter(|one| one.build == build)))
        };
        Some(agrees(0)? && agrees(1)? && text.contains("2 functions"))
    });
    screen.press(&["q"]);
    assert_eq!(screen.exit_status(), 0);

    let piped = |flags: &[&str]| run(top().args(["--duration", "100ms"]).args(flags));
    let builds = piped(&["--by-build"]).success().stdout;
    assert!(builds.contains("handle_request [ca7a2b00]"), "{builds}");
    let hostile = piped(&["--label", r#"job=fnpmu"} or {job!=""#]);
    hostile.exited_with(1).said("matches nothing");
}
