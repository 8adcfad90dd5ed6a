use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread::{self, JoinHandle};

use super::debug_files::split_builds;
use super::*;

/// Answers one request on loopback, and gives back its first line.
fn serve(status: u16, body: Vec<u8>, promised: usize) -> (String, JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let server = thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let mut request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        write!(
            stream,
            "HTTP/1.1 {status} X\r\nContent-Length: {promised}\r\n\r\n"
        )
        .unwrap();
        stream.write_all(&body).unwrap();
        request.remove(0)
    });
    (url, server)
}

#[test]
fn only_a_whole_download_of_the_right_build_is_used_and_cached() {
    let dir = split_builds("-Wl,--build-id");
    let object = dir.open("program");
    let client = |servers| Debuginfod {
        servers,
        signed_servers: Vec::new(),
        cache: Some(dir.path("cache")),
    };
    let forbidden = DebugSearch::default();
    let allowed = DebugSearch {
        download: true,
        ..DebugSearch::default()
    };
    let (names, other) = (dir.read("names"), dir.read("other"));

    for (status, body, promised, reason) in [
        (200, &other[..], other.len(), "another build"),
        (200, &names[..100], names.len(), "cannot get"),
        (500, &[], 0, "500"),
    ] {
        let (url, _) = serve(status, body.to_vec(), promised);
        let error = client(vec![url]).complete(&object, &allowed).unwrap_err();
        assert!(format!("{error:#}").contains(reason), "{error:#}");
        assert_eq!(dir.run("find cache -type f"), "");
    }

    let (lacking, _) = serve(404, Vec::new(), 0);
    let (having, server) = serve(200, names.clone(), names.len());
    let online = client(vec![lacking, having]);
    assert!(online.complete(&object, &forbidden).unwrap().is_none());
    let named = online.complete(&object, &allowed).unwrap().unwrap();
    only(&named, "local");
    let id = object.build_id().unwrap();
    assert_eq!(
        server.join().unwrap(),
        format!("GET /buildid/{id}/debuginfo HTTP/1.1")
    );
    assert!(online.complete(&named, &allowed).unwrap().is_none());

    assert_eq!(dir.read(&format!("cache/{id}/debuginfo")), names);
    let modes = dir.run(&format!(": > plain; stat -c %a plain cache/{id}/*"));
    let modes: Vec<_> = modes.lines().collect();
    assert_eq!(modes, [modes[0]; 2]);
    let offline = Object::parse(
        object.file.clone(),
        object.path(),
        &forbidden,
        &client(Vec::new()),
    );
    only(&offline.unwrap(), "local");
}
