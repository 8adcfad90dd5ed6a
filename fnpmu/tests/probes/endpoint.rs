//! `serve` as its operators meet it: TLS, passwords, logs, systemd's socket and Prometheus.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::packaging::PACKAGING;
use crate::rig::{
    Finished, Process, Program, Scratch, Screen, compile, fnpmu, free_port, get, run, wait_until,
};

const PASSWORD: &str = "open: sesame";

struct Daemon {
    serve: Process,
    command: Command,
    port: u16,
    folder: Scratch,
    _target: Process,
    _program: Program,
}

impl Daemon {
    /// Starts a workload and a daemon that measures it, without waiting until the daemon serves.
    fn spawn(folder: Scratch, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let program = compile("ops/steady.c", &[]);
        let (target, port) = (Process::ready(&program, &[]), free_port());
        let mut serve = fnpmu(&[
            "serve",
            "-f",
            "handle_request",
            "-e",
            "page-faults",
            "-I",
            "100ms",
        ]);
        serve.args([
            format!("--pid={}", target.pid()),
            format!("--web.listen-address=127.0.0.1:{port}"),
        ]);
        Self {
            serve: Process::spawn(adjust(&mut serve)),
            command: serve,
            port,
            folder,
            _target: target,
            _program: program,
        }
    }

    /// Starts a daemon with TLS and a password. `more` is added to its `tls_server_config`.
    fn guarded(more: &str) -> Self {
        let folder = Scratch::new();
        issue(&folder, "server");
        issue(&folder, "client");
        let hash = bcrypt::hash(PASSWORD, 4).unwrap();
        let config = format!(
            "tls_server_config: {{cert_file: server.crt, key_file: server.key, {more}}}\n\
             basic_auth_users: {{ann: '{hash}'}}\n"
        );
        let file = folder.file("web.yml");
        fs::write(&file, config).unwrap();
        fs::write(folder.file("password"), format!("{PASSWORD}\n")).unwrap();
        let mut daemon = Self::spawn(folder, |serve| serve.args(["--web.config.file", &file]));
        daemon.serve.stderr_line("serving https://");
        daemon
    }

    fn top(&self, flags: &str, password: &str) -> Finished {
        let mut top = fnpmu(&["top", "-I", "100ms", "--duration", "300ms", "--connect"]);
        top.arg(format!(":{}", self.port))
            .args(flags.split_whitespace());
        run(top
            .env("FNPMU_PASSWORD", password)
            .current_dir(self.folder.path()))
    }
}

/// Makes a self-signed certificate for 127.0.0.1 in NAME.crt, and its key in NAME.key.
pub fn issue(folder: &Scratch, name: &str) {
    let request = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false \
         -keyout {name}.key -out {name}.crt"
    );
    let mut openssl = Command::new("openssl");
    run(openssl.args(request.split(' ')).current_dir(folder.path())).success();
}

#[test]
#[ignore = "needs root and openssl: run cargo xtask test"]
fn top_passes_with_certificate_and_password_and_is_told_what_it_lacks() {
    let daemon =
        Daemon::guarded("client_auth_type: RequireAndVerifyClientCert, client_ca_file: client.crt");
    let trusting = "--tls.ca-file server.crt";
    let proving = "--tls.cert-file client.crt --tls.key-file client.key";
    let stranger = "--tls.cert-file server.crt --tls.key-file server.key";
    for (flags, advice) in [
        (String::new(), "speaks TLS"),
        (proving.into(), "--tls.ca-file"),
        (trusting.into(), "--tls.cert-file"),
        (format!("{trusting} {stranger}"), "--tls.cert-file"),
        (format!("{trusting} {proving}"), "--password-file"),
        (
            format!("{trusting} {proving} --user ann"),
            "refused the user or the password",
        ),
    ] {
        daemon.top(&flags, "wrong").exited_with(1).said(advice);
    }
    let flags = format!("{trusting} {proving} --user ann");
    daemon
        .top(&format!("{flags} --password-file password"), "wrong")
        .success();
    wait_until("top to show the function", || {
        let shown = daemon.top(&flags, PASSWORD).success().stdout;
        shown.contains("handle_request").then_some(())
    });
}

#[test]
#[ignore = "needs root, openssl and tmux: run cargo xtask test"]
fn top_comes_back_over_tls_when_the_daemon_does() {
    let mut daemon = Daemon::guarded("");
    let mut top = fnpmu(&["top", "-I", "100ms", "--user", "ann", "--connect"]);
    top.arg(format!(":{}", daemon.port));
    top.args(["--tls.ca-file", &daemon.folder.file("server.crt")]);
    let screen = Screen::start(top.args(["--password-file", &daemon.folder.file("password")]));
    screen.line_with(&["handle_request"]);
    daemon.serve.interrupt().success();
    screen.line_with(&["OFFLINE"]);
    let _again = Process::spawn(daemon.command.args(["-f", "main"]));
    screen.line_with(&["2 functions"]);
}

#[test]
#[ignore = "needs root and openssl: run cargo xtask test"]
fn sighup_rotates_the_certificate_and_keeps_it_while_its_key_is_wrong() {
    let mut daemon = Daemon::guarded("");
    let copy = |daemon: &Daemon, from, to| {
        fs::copy(daemon.folder.file(from), daemon.folder.file(to)).unwrap()
    };
    let trusting =
        |daemon: &Daemon, file| daemon.top(&format!("--user ann --tls.ca-file {file}"), PASSWORD);
    copy(&daemon, "server.crt", "old.crt");
    issue(&daemon.folder, "new");

    copy(&daemon, "new.crt", "server.crt");
    daemon.serve.signal(Signal::HUP);
    let error = daemon.serve.stderr_line("error:");
    assert!(error.contains("is not a usable key"), "{error}");
    trusting(&daemon, "old.crt").success();

    copy(&daemon, "new.key", "server.key");
    daemon.serve.signal(Signal::HUP);
    wait_until("the new certificate", || {
        trusting(&daemon, "new.crt").status.success().then_some(())
    });
    trusting(&daemon, "old.crt").exited_with(1);
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn systemd_hears_of_readiness_progress_and_a_clean_stop_and_logs_are_json() {
    let folder = Scratch::new();
    let name = folder.file("notify");
    let socket = UnixDatagram::bind(&name).unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(120)))
        .unwrap();
    let mut messages = std::iter::repeat_with(|| {
        let mut bytes = [0; 256];
        let length = socket.recv(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes[..length])
            .trim_end()
            .to_owned()
    });
    let daemon = Daemon::spawn(folder, |serve| {
        serve.args(["--log.format", "json", "-f", "absent\"\u{1b}"]);
        serve.envs([("NOTIFY_SOCKET", &name[..]), ("WATCHDOG_USEC", "1000")])
    });
    assert_eq!(
        Vec::from_iter(messages.by_ref().take(4)),
        [
            "READY=1",
            "WATCHDOG_USEC=300000",
            "WATCHDOG=1",
            "WATCHDOG=1"
        ]
    );
    assert!(get(daemon.port, "/-/ready", &[]).is_some());
    daemon.serve.signal(Signal::TERM);
    assert_eq!(
        messages.find(|it| it != "WATCHDOG=1").unwrap(),
        "STOPPING=1"
    );

    let log = daemon
        .serve
        .finish()
        .success()
        .said("absent")
        .said("serving http://");
    for line in log.stderr.lines() {
        let entry: Value = serde_json::from_str(line).unwrap_or_else(|_| panic!("{log}"));
        assert!(
            ["time", "level", "msg"]
                .iter()
                .all(|key| entry[key].is_string()),
            "{log}"
        );
    }
}

#[test]
fn a_fatal_error_is_one_log_line_at_any_level() {
    let mut serve = fnpmu(&[
        "serve",
        "--log.format=logfmt",
        "--log.level=error",
        "-f",
        "f",
    ]);
    serve.args([
        "--web.config.file=/nonexistent/web.yml",
        "--pid",
        &std::process::id().to_string(),
    ]);
    let log = run(&mut serve)
        .exited_with(2)
        .said(" level=error msg=\"--web.config.file");
    assert!(
        log.stderr.starts_with("time=") && log.stderr.lines().count() == 1,
        "{log}"
    );
}

#[test]
#[ignore = "needs root, openssl and prometheus: run cargo xtask test"]
fn prometheus_scrapes_only_with_the_password_and_fills_the_dashboards_menus() {
    let (daemon, port) = (Daemon::guarded("min_version: TLS13"), free_port());
    let job = |name: &str, login: Value| {
        json!({"job_name": name, "scheme": "https", "basic_auth": login,
               "tls_config": {"ca_file": "server.crt"},
               "static_configs": [{"targets": [format!("127.0.0.1:{}", daemon.port)]}]})
    };
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [format!("{PACKAGING}/prometheus/rules.yml")],
        "scrape_configs": [
            job("fnpmu", json!({"username": "ann", "password": PASSWORD})),
            job("wrong", json!({"username": "ann", "password": "wrong"})),
            job("none", Value::Null),
        ],
    });
    fs::write(daemon.folder.file("prometheus.yml"), config.to_string()).unwrap();
    let mut prometheus = Command::new("prometheus");
    prometheus.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    prometheus.arg(format!("--web.listen-address=127.0.0.1:{port}"));
    let _prometheus = Process::spawn(prometheus.current_dir(daemon.folder.path()));

    let ask =
        |path, query: &[(&str, &str)]| serde_json::from_str::<Value>(&get(port, path, query)?).ok();
    let value = |query: &str| {
        wait_until(query, || {
            let answer = ask("/api/v1/query", &[("query", query)])?;
            let value = answer["data"]["result"][0]["value"][1].as_str()?;
            value.parse::<f64>().ok().filter(|value| value.is_finite())
        })
    };
    value("up{job='fnpmu'} == 1");
    for job in ["wrong", "none"] {
        assert_eq!(value(&format!("max_over_time(up{{job='{job}'}}[1h])")), 0.0);
    }
    wait_until("both refusals to be 401", || {
        let targets = get(port, "/api/v1/targets", &[])?;
        (targets.matches("401 Unauthorized").count() == 2).then_some(())
    });
    value("function_event:fnpmu_events_per_call:ratio_rate5m > 1.9 < 2.1");

    let dashboard = fs::read_to_string(format!("{PACKAGING}/grafana/dashboard.json")).unwrap();
    let chosen = [("$instance", ".*"), ("$target", ".*")];
    let dashboard = chosen
        .iter()
        .fold(dashboard, |text, (name, value)| text.replace(name, value));
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    // The first variable is the data source.
    for variable in &dashboard["templating"]["list"].as_array().unwrap()[1..] {
        let query = variable["query"].as_str().unwrap();
        let arguments = query
            .trim_start_matches("label_values(")
            .trim_end_matches(')');
        let (series, label) = arguments.rsplit_once(", ").unwrap();
        value(&format!(
            "{series} unless {{__name__=~'fnpmu_.+', {label}=''}}"
        ));
    }
}
