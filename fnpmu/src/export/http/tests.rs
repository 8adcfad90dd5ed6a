use std::io::Write;
use std::net::TcpStream;
use std::thread::JoinHandle;

use super::*;
use crate::export::ClientArgs;
use crate::export::client::{server_name, snapshot_uri};
use crate::model::sample;

struct Server {
    address: String,
    collector: Option<watch::Sender<Option<Arc<Snapshot>>>>,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<anyhow::Result<()>>,
}

impl Server {
    fn start(path: &'static str) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (collector, snapshots) = watch::channel(None);
        let (stop, stopped) = oneshot::channel();
        Self {
            address: listener.local_addr().unwrap().to_string(),
            collector: Some(collector),
            stop,
            thread: std::thread::spawn(move || {
                runtime.block_on(serve(listener, path, snapshots, stopped))
            }),
        }
    }

    fn publish(&self, snapshot: Snapshot) {
        self.collector
            .as_ref()
            .unwrap()
            .send_replace(Some(Arc::new(snapshot)));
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
        let client = ClientArgs::default().client()?;
        client.fetch_snapshot(&format!("{}{suffix}", self.address))
    }
}

#[test]
fn routes_follow_the_life_of_the_collector() {
    let mut server = Server::start("/m");
    let statuses = |server: &Server| {
        [HEALTHY_PATH, READY_PATH, SNAPSHOT_PATH, "/m"].map(|path| server.get(path).0)
    };
    assert_eq!(statuses(&server), [200, 503, 503, 200]);
    assert!(!server.get("/m").1.contains("fnpmu_calls_total"));
    server.publish(sample::server(1));
    assert_eq!(statuses(&server), [200; 4]);
    assert!(server.get("/m").1.contains("fnpmu_calls_total"));
    assert!(server.get("/").1.contains("href=\"./m\""));
    assert_eq!(server.get("/metrics").0, 404);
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
    server.thread.join().unwrap().unwrap();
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
    let server = Server::start("/metrics");
    let error = |suffix| server.fetch(suffix).unwrap_err().to_string();
    assert!(error("").contains("it is starting"));
    assert!(error("/elsewhere").contains("404"));
    server.publish(Snapshot {
        format: 2,
        ..sample::server(1)
    });
    assert!(error("").contains("serves format 2"));

    let address = format!("http://me:secret@{}", server.address);
    server.stop.send(()).unwrap();
    server.thread.join().unwrap().unwrap();
    let client = ClientArgs::default().client().unwrap();
    let error = client.fetch_snapshot(&address).unwrap_err().to_string();
    assert!(
        error.starts_with("cannot reach 127.0.0.1:") && !error.contains("secret"),
        "{error}"
    );
}

#[test]
fn addresses_are_completed_or_refused() {
    let name = |address| snapshot_uri(address, "http").map(|uri| server_name(&uri).to_owned());
    assert_eq!(name("db1").unwrap(), "db1:10479");
    assert_eq!(name(":80").unwrap(), "127.0.0.1:80");
    assert_eq!(name("[::1]").unwrap(), "[::1]:10479");
    assert_eq!(name("https://db1/fnpmu").unwrap(), "db1");
    for address in ["", "ftp://db1", "db1:port", "db1:99999", "a b", "http://"] {
        assert!(name(address).is_err(), "{address}");
    }
}
