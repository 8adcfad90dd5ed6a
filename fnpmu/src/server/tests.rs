use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::JoinHandle;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::sync::oneshot;

use super::passwords::{Passwords, Users, Verdict};
use super::*;
use crate::model::sample;
use crate::source::ClientArgs;

const PATIENCE: Duration = Duration::from_secs(60);

struct Server {
    address: String,
    collector: Option<watch::Sender<Arc<Snapshot>>>,
    health: Health,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

impl Server {
    fn start(path: &'static str) -> Self {
        Self::limited(path, Limits::default())
    }

    fn limited(path: &'static str, limits: Limits) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (collector, snapshots) = watch::channel(Arc::default());
        let (stop, stopped) = oneshot::channel();
        let health = Health::new(Duration::from_hours(1));
        Self {
            health: health.clone(),
            address: listener.local_addr().unwrap().to_string(),
            collector: Some(collector),
            stop,
            thread: std::thread::spawn(move || {
                let routes = router(path, snapshots, health);
                runtime.spawn(connections::accept(
                    listener,
                    routes,
                    Guard::load(None, Audience::TRUSTED).unwrap(),
                    limits,
                ));
                runtime.block_on(stopped).unwrap_or_default()
            }),
        }
    }

    fn publish(&self, snapshot: Snapshot) {
        self.collector
            .as_ref()
            .unwrap()
            .send_replace(Arc::new(snapshot));
    }

    fn get(&self, path: &str) -> (u16, String) {
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false);
        let request = config
            .build()
            .new_agent()
            .get(format!("http://{}{path}", self.address));
        let mut response = request.call().unwrap();
        (
            response.status().as_u16(),
            response.body_mut().read_to_string().unwrap(),
        )
    }

    fn fetch(&self, suffix: &str) -> anyhow::Result<Snapshot> {
        let client = ClientArgs::default().client(PATIENCE)?;
        client.fetch_snapshot(&format!("{}{suffix}", self.address))
    }
}

#[test]
fn routes_follow_the_life_of_the_collector() {
    let mut server = Server::start("/m");
    let statuses = |server: &Server| {
        [HEALTHY_PATH, READY_PATH, SNAPSHOT_PATH, "/m"].map(|path| server.get(path).0)
    };
    assert!(!server.get("/m").1.contains("fnpmu_calls_total"));
    server.publish(sample::server(1));
    assert_eq!(statuses(&server), [200; 4]);
    assert!(server.get("/m").1.contains("fnpmu_calls_total"));
    assert!(server.get("/").1.contains("href=\"./m\""));
    assert_eq!(server.get("/metrics").0, 404);

    let guard = server.health.guard("reloads");
    let crash = std::thread::spawn(move || {
        let _guard = guard;
        panic!("on purpose");
    });
    crash.join().unwrap_err();
    assert_eq!(statuses(&server), [503, 503, 200, 200]);
    assert!(server.get(HEALTHY_PATH).1.contains("reloads has crashed"));
    server.collector = None;
    assert_eq!(statuses(&server), [503; 4]);
}

#[test]
fn metrics_can_take_the_place_of_the_landing_page() {
    assert!(Server::start("/").get("/").1.contains("fnpmu_build_info"));
}

#[test]
fn a_stalled_client_does_not_hold_up_a_shutdown() {
    let server = Server::start("/metrics");
    let mut stalled = TcpStream::connect(&server.address).unwrap();
    stalled.write_all(b"GET /metrics HTTP/1.1\r\n").unwrap();
    assert_eq!(server.get(HEALTHY_PATH).0, 200);
    server.stop.send(()).unwrap();
    server.thread.join().unwrap();
}

#[test]
fn a_bad_telemetry_path_is_bad_usage() {
    for path in [
        "", "metrics", "/{x}", "/*x", "/:x", "/a b", "/\"><b>", "//x", "/a/..", READY_PATH,
    ] {
        assert!(check_telemetry_path(path).is_err(), "{path}");
    }
    assert!(check_telemetry_path("/fnpmu/v1.0/metrics").is_ok());
}

#[test]
fn the_client_reads_back_what_was_published() {
    let server = Server::start("/metrics");
    server.publish(sample::hostile(2));
    for suffix in ["", "/", "/metrics", SNAPSHOT_PATH] {
        assert_eq!(server.fetch(suffix).unwrap(), sample::hostile(2));
    }
}

#[test]
fn the_client_says_why_it_has_no_snapshot() {
    let mut server = Server::start("/metrics");
    let error = |server: &Server, suffix| server.fetch(suffix).unwrap_err().to_string();
    assert!(error(&server, "/elsewhere").contains("404"));
    server.publish(Snapshot {
        format: 2,
        ..sample::server(1)
    });
    assert!(error(&server, "").contains("serves format 2"));
    server.collector = None;
    assert!(error(&server, "").contains("stopped"));

    let address = format!("http://me:secret@{}", server.address);
    server.stop.send(()).unwrap();
    server.thread.join().unwrap();
    let client = ClientArgs::default().client(PATIENCE).unwrap();
    let error = client.fetch_snapshot(&address).unwrap_err().to_string();
    assert!(
        error.starts_with("cannot reach 127.0.0.1:") && !error.contains("secret"),
        "{error}"
    );
}

/// Sends `request`, and leaves the answer to be read.
fn send(server: &Server, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&server.address).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

/// All that comes until the server closes the connection.
fn rest(mut stream: TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    bytes
}

#[test]
fn answers_are_compressed_only_on_request() {
    let server = Server::start("/metrics");
    server.publish(sample::server(1));
    let body = |encodings: &str| {
        let request =
            format!("GET {SNAPSHOT_PATH} HTTP/1.0\r\nAccept-Encoding: {encodings}\r\n\r\n");
        let answer = rest(send(&server, &request));
        answer[memchr::memmem::find(&answer, b"\r\n\r\n").unwrap() + 4..].to_vec()
    };
    let (plain, packed, mut unpacked) = (body("br"), body("br, GZIP;q=0.5"), Vec::new());
    flate2::read::GzDecoder::new(&packed[..])
        .read_to_end(&mut unpacked)
        .unwrap();
    assert_eq!(unpacked, plain);
    assert!(packed.len() < plain.len() / 2);
    assert_eq!(body("gzip; q=0"), plain);
}

#[test]
fn stalled_clients_give_way_to_a_new_one() {
    let never = Duration::from_secs(3600);
    let limits = Limits {
        connections: 4,
        request: never,
        response: never,
    };
    let server = Server::limited("/metrics", limits);
    let mut stalled = Vec::from_iter((0..8).map(|_| send(&server, "GET /")));
    assert_eq!(server.get(HEALTHY_PATH).0, 200);
    let mut newest = stalled.pop().unwrap();
    for stream in stalled.drain(..5) {
        assert_eq!(rest(stream), b"");
    }
    newest.write_all(b" HTTP/1.0\r\n\r\n").unwrap();
    assert!(rest(newest).starts_with(b"HTTP/1.0 200"));
}

#[test]
fn each_time_limit_ends_a_stalled_connection() {
    let (soon, never) = (Duration::from_millis(50), Duration::from_secs(3600));
    for (request, response) in [(soon, never), (never, soon)] {
        let limits = Limits {
            request,
            response,
            ..Limits::default()
        };
        let server = Server::limited("/metrics", limits);
        assert_eq!(rest(send(&server, "GET /")), b"");
    }
}

#[test]
fn a_rate_limit_admits_a_burst_and_then_one_request_in_each_interval() {
    let source = b"rate_limit: {interval: 1m, burst: 2}".into();
    let config = web_config::WebConfig::of_source(source, "web.yml".as_ref()).unwrap();
    let (limit, start) = (config.rate_limit.unwrap(), Instant::now());
    let admits = |seconds| limit.admit(start + Duration::from_secs(seconds)).is_ok();
    let admitted = [0, 0, 0, 59, 61, 61].map(admits);
    assert_eq!(admitted, [true, true, false, false, true, false]);
}

#[test]
fn the_daemons_cpu_time_has_fractions_of_a_second() {
    let page = Server::start("/metrics").get("/metrics").1;
    let mut lines = page.lines();
    let seconds = lines.find_map(|it| it.strip_prefix("process_cpu_seconds_total "));
    assert!(seconds.unwrap().contains('.'), "{page}");
}

#[test]
fn wrong_passwords_use_up_an_allowance_and_a_proven_one_still_passes() {
    let hash = |password| bcrypt::hash(password, 5).unwrap();
    let users = Users::from([("ann".into(), hash("a:1")), ("bob".into(), hash("b"))]);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let passwords = Arc::<Passwords>::default();
    let check = |pair: &str| {
        let header = format!("basic {}", BASE64_STANDARD.encode(pair));
        runtime.block_on(passwords.check(&users, Some(header.as_bytes())))
    };
    assert_eq!(check("ann:a:1"), Verdict::Admitted);
    for pair in ["ann:b", "bob:a:1", "stranger:a:1", "ann", ""] {
        assert_eq!(check(pair), Verdict::Refused, "{pair}");
    }
    let mut verdicts = (0..5000).map(|guess| check(&format!("ann:{guess}")));
    assert!(matches!(
        verdicts.find(|it| *it != Verdict::Refused),
        Some(Verdict::RetryAfter(_))
    ));
    assert_eq!(check("ann:a:1"), Verdict::Admitted);
}

#[test]
fn a_web_configuration_is_taken_whole_or_refused_with_the_cause() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let load = |text: &str| {
        std::fs::write(&file, text).unwrap();
        Guard::load(Some(file.path().into()), Audience::default()).map_err(|error| error.0)
    };
    let hash = bcrypt::hash("secret", 4).unwrap();
    let users = format!("\u{feff}# ours\r\nbasic_auth_users:\r\n  ann: {hash}\r\n");
    let tls = |key| format!("tls_server_config:\n  {key}");
    for (text, cause) in [
        ("basic_auth_user: {}".into(), "basic_auth_users"),
        ("rate_limit: {interval: 1s}".into(), "burst"),
        (
            tls("{cert: a, client_allowed_sans: [a]}"),
            ":2:34: a client need not",
        ),
        (tls("client_auth_type: Require"), "RequireClientCert"),
        (tls("max_version: TLS11"), "TLS12"),
        (tls("key_file: a"), "cert_file"),
        (tls("cert_file: absent.pem"), "absent.pem"),
        (tls("cert: secret"), "no certificate"),
        (tls("cert: |\n    secret\n"), "no certificate"),
        (tls("cert_file: -----BEGIN secret"), "not a path"),
        (tls("min_version: TLS12\n    secret"), "one word"),
        (tls("{key:secret}"), ":2:4: unknown key"),
        (tls("key: 'secret"), "not valid YAML"),
        (tls("key: secret: a"), ":2:14: this is not valid YAML"),
        (tls("key: *secret"), "put quotes"),
        (
            "basic_auth_users: {a:secret, a:secret}".into(),
            "already set",
        ),
        (
            "basic_auth_users: {ann: secret}".into(),
            "not a bcrypt hash",
        ),
        (users.replace("$04$", "$31$"), "cost 31"),
        (format!("{users}  ann: {hash}"), "already set"),
        (
            "http_server_config: {headers: {Server: a}}".into(),
            "X-Frame-Options",
        ),
    ] {
        let error = load(&text)
            .err()
            .unwrap_or_else(|| panic!("accepted {text}"));
        assert!(
            error.contains(cause) && !error.contains("secret"),
            "{error}"
        );
    }
    let guard = load(&users).unwrap();
    assert!(load("# nothing yet\n").is_ok());
    assert!(
        guard
            .reread()
            .err()
            .unwrap()
            .0
            .contains("no longer asks for passwords")
    );
    assert_eq!(guard.configs().borrow().users.len(), 1);
}
