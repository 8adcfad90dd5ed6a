//! Web configurations and certificates, against OpenSSL's and curl's ideas of them.

use std::fs;
use std::process::Command;

use crate::config_rig::Daemon;
use crate::rig::{Finished, Process, Scratch, compile, fnpmu, free_port, run, wait_until};

const SERVER: &str = "cert_file: server.crt, key_file: server.key";

fn shell(folder: &Scratch, script: &str) -> Finished {
    run(Command::new("sh")
        .args(["-ec", script])
        .current_dir(folder.path()))
}

/// Makes NAME.crt and NAME.key as most guides do, so the certificate calls itself an authority.
pub fn self_signed(folder: &Scratch, name: &str, flags: &str) {
    let request = format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost \
         -keyout {name}.key -out {name}.crt {flags}"
    );
    shell(folder, &request).success();
}

/// Makes NAME.crt and NAME.key, signed by `ca`. Without `extensions`, it is of version 1.
fn signed(folder: &Scratch, name: &str, extensions: &str) {
    let script = format!(
        "openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} \
            -keyout {name}.key -out {name}.csr
         echo {extensions} | openssl x509 -req -in {name}.csr -CA ca.crt -CAkey ca.key \
            -out {name}.crt {}",
        if extensions.is_empty() {
            ""
        } else {
            "-extfile /dev/stdin"
        }
    );
    shell(folder, &script).success();
}

fn check(folder: &Scratch, web_config: &str) -> Finished {
    let file = folder.file("web.yml");
    fs::write(&file, web_config).unwrap();
    run(fnpmu(&["serve", "--config.check", "--all", "-f", "f"]).args(["--web.config.file", &file]))
}

/// A daemon with nothing to measure, whose files are in `folder`.
struct Server<'a> {
    process: Process,
    port: u16,
    folder: &'a Scratch,
}

impl<'a> Server<'a> {
    fn start(folder: &'a Scratch, tls: &str) -> Self {
        fs::write(
            folder.file("web.yml"),
            format!("tls_server_config: {{{SERVER}, {tls}}}"),
        )
        .unwrap();
        let mut serve = fnpmu(&["serve", "--web.config.file=web.yml", "-ff", "-epage-faults"]);
        serve.args([
            "--web.listen-address=127.0.0.1:0",
            "--exe",
            &folder.file("none"),
        ]);
        let mut process = Process::spawn(serve.current_dir(folder.path()));
        let rest = process.stderr_line("serving https://127.0.0.1:");
        let port = rest.trim_end_matches("/metrics").parse().unwrap();
        Self {
            process,
            port,
            folder,
        }
    }

    fn admits_curl(&self, flags: &str) -> bool {
        let url = format!("https://localhost:{}/-/ready", self.port);
        let curl = format!("curl -fsS --noproxy '*' --cacert server.crt {flags} {url}");
        shell(self.folder, &curl).status.success()
    }

    fn top(&self, flags: &str) -> Finished {
        let mut top = fnpmu(&["top", "--duration=1ms", "--connect"]);
        top.arg(format!("https://localhost:{}", self.port));
        run(top
            .args(flags.split_whitespace())
            .current_dir(self.folder.path()))
    }
}

#[test]
#[ignore = "needs openssl and prometheus: run cargo xtask test"]
fn a_web_configuration_is_taken_or_refused_as_by_the_toolkit() {
    let folder = Scratch::new();
    self_signed(&folder, "server", "");
    let tls = |more: &str| format!("tls_server_config: {{{SERVER}, {more}}}");
    let header = |it: &str| format!("http_server_config: {{headers: {{{it}}}}}");
    let hash = bcrypt::hash("a", 4).unwrap().replace("$04$", "$18$");
    let good = [
        "tls_server_config: {}".into(),
        "tls_server_config: {cert_file: '', key_file: ''}".into(),
        "http_server_config: {http2: true}".into(),
        format!("basic_auth_users: {{ann: '{hash}'}}"),
        header("X-Frame-Options: sameorigin, X-XSS-Protection: 1"),
        tls("client_auth_type: ''"),
        tls("client_auth_type: RequestClientCert"),
        tls("client_auth_type: RequireAnyClientCert"),
        tls("client_auth_type: VerifyClientCertIfGiven"),
        tls("client_auth_type: RequireAndVerifyClientCert"),
        tls("min_version: TLS10, prefer_server_cipher_suites: false"),
        tls("cipher_suites: [TLS_AES_128_GCM_SHA256, TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA]"),
        tls("cipher_suites: [TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256], max_version: TLS12"),
        tls("curve_preferences: [CurveP256, CurveP384, CurveP521, X25519]"),
    ];
    let bad = [
        "tls_server_config: {cert_file: server.crt}".into(),
        header("X-Frame-Options: dney"),
        header("X-Content-Type-Options: sniff"),
        tls("client_ca_file: server.crt"),
        tls("cipher_suites: [TLS_ECDHE_RSA_WITH_AES_2048_GCM]"),
        tls("curve_preferences: [CurveP257]"),
    ];
    for (texts, is_good) in [(&good[..], true), (&bad, false)] {
        for text in texts {
            let ours = check(&folder, text);
            let theirs = shell(&folder, "promtool check web-config web.yml");
            let verdicts = [&ours, &theirs].map(|it| it.status.success());
            assert_eq!(verdicts, [is_good; 2], "{text}\n{ours}\n{theirs}");
        }
    }
}

#[test]
#[ignore = "needs openssl: run cargo xtask test"]
fn what_rustls_cannot_take_gets_its_cause_and_a_command_that_works() {
    let folder = Scratch::new();
    let config = format!("tls_server_config: {{{SERVER}}}");
    self_signed(&folder, "ca", "");
    signed(&folder, "server", "");
    check(&folder, &config)
        .exited_with(2)
        .said("server.crt\" is of X.509 version 1");
    self_signed(&folder, "server", "-pkeyopt ec_paramgen_curve:P-521");
    let refused = check(&folder, &config).exited_with(2).said("P-521");
    let command = &refused.stderr[refused.stderr.find("openssl req").unwrap()..];
    shell(&folder, &command.replace("new.", "server.")).success();
    check(&folder, &config).success();

    let only_cbc = "cipher_suites: [TLS_ECDHE_RSA_WITH_AES_256_CBC_SHA], max_version: TLS12}";
    check(&folder, &config.replace('}', &format!(", {only_cbc}")))
        .exited_with(2)
        .said("GCM");
}

#[test]
#[ignore = "needs root, openssl and curl: run cargo xtask test"]
fn plain_self_signed_certificates_work_at_both_ends() {
    let folder = Scratch::new();
    for name in ["server", "client", "stranger", "ca"] {
        self_signed(&folder, name, "");
    }
    signed(&folder, "old", "");
    shell(&folder, "cat client.crt ca.crt > clients.crt").success();
    let tls = "client_auth_type: RequireAndVerifyClientCert, client_ca_file: clients.crt";
    let mut server = Server::start(&folder, tls);
    let curl_as = |name| server.admits_curl(&format!("--cert {name}.crt --key {name}.key"));
    assert_eq!(
        ["client", "stranger", "old"].map(curl_as),
        [true, false, false]
    );
    let top = |trusted: &str, name: &str| {
        server.top(&format!(
            "--tls.ca-file {trusted}.crt --tls.cert-file {name}.crt --tls.key-file {name}.key"
        ))
    };
    top("server", "client").success();
    top("stranger", "client")
        .exited_with(1)
        .said("is not trusted");
    top("server", "stranger")
        .exited_with(1)
        .said("--tls.cert-file");
    top("server", "old").exited_with(2).said("version 1");
    let warning = server.process.stderr_line("warning: a client is refused");
    assert!(warning.contains("version 1"), "{warning}");
}

#[test]
#[ignore = "needs root, openssl and curl: run cargo xtask test"]
fn names_suites_and_curves_are_enforced() {
    let folder = Scratch::new();
    self_signed(&folder, "server", "");
    self_signed(&folder, "ca", "-subj /CN=authority");
    signed(&folder, "ann", "subjectAltName=URI:spiffe://shop/ann");
    signed(&folder, "bob", "subjectAltName=DNS:bob");
    let tls = "client_auth_type: RequireAndVerifyClientCert, client_ca_file: ca.crt, \
        client_allowed_sans: ['spiffe://shop/ann'], curve_preferences: [CurveP521], \
        cipher_suites: [TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384]";
    let server = Server::start(&folder, tls);
    for (name, flags, is_admitted) in [
        ("ann", "", true),
        ("bob", "", false),
        ("ann", "--curves X25519:P-256", false),
        (
            "ann",
            "--tls-max 1.2 --ciphers ECDHE-ECDSA-AES256-GCM-SHA384",
            true,
        ),
        (
            "ann",
            "--tls-max 1.2 --ciphers ECDHE-ECDSA-AES128-GCM-SHA256",
            false,
        ),
    ] {
        let flags = format!("--cert {name}.crt --key {name}.key {flags}");
        assert_eq!(server.admits_curl(&flags), is_admitted, "{flags}");
    }
}

#[test]
#[ignore = "needs root, openssl and curl: run cargo xtask test"]
fn a_renewed_certificate_is_taken_up_without_a_signal() {
    let folder = Scratch::new();
    self_signed(&folder, "server", "");
    let mut server = Server::start(&folder, "");
    self_signed(&folder, "new", "-addext subjectAltName=DNS:other");
    shell(&folder, "cp server.crt old.crt; ln -sf new.crt server.crt").success();
    server
        .process
        .stderr_line("warning: the old certificates stay");
    server.top("--tls.ca-file old.crt").success();
    shell(&folder, "ln -sf new.key server.key").success();
    server
        .process
        .stderr_line("note: the certificates have changed");
    server
        .top("--tls.ca-file new.crt")
        .exited_with(1)
        .said("is for another name");
    self_signed(&folder, "new", "");
    wait_until("the third certificate", || {
        server.admits_curl("").then_some(())
    });
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_changed_configuration_is_taken_up_as_kubernetes_changes_it() {
    let folder = Scratch::new();
    let config = |name| format!("targets: [{{name: {name}, exe: none, functions: f}}]");
    shell(
        &folder,
        "mkdir 1 2; ln -s 1 ..data; ln -s ..data/fnpmu.yml .",
    )
    .success();
    let daemon = Daemon::start_as(&folder, &config("old"), |it| it.arg("--config.auto-reload"));
    fs::write(folder.file("2/fnpmu.yml"), config("new")).unwrap();
    shell(&folder, "ln -s 2 next; mv -T next ..data").success();
    daemon.until("the new target", |it| {
        it.sum("target_processes", "target=new").is_some()
    });
}

#[test]
#[ignore = "needs openssl: run cargo xtask test"]
fn debuginfod_is_read_under_a_private_authority_and_from_a_folder() {
    let (folder, port) = (Scratch::new(), free_port());
    let program = folder.compile("ops/steady.c", &["-g", "-Wl,--build-id=0xabcdef01"]);
    self_signed(&folder, "ca", "-subj /CN=authority");
    signed(&folder, "server", "subjectAltName=IP:127.0.0.1");
    shell(
        &folder,
        "install -D steady buildid/abcdef01/debuginfo; strip steady",
    )
    .success();
    let mut server = Command::new("openssl");
    server.args("s_server -WWW -cert server.crt -key server.key -accept".split(' '));
    let mut server = Process::spawn(
        server
            .arg(format!("127.0.0.1:{port}"))
            .current_dir(folder.path()),
    );
    server.stdout_line("ACCEPT");
    let list = |url: &str, trusted: &str| {
        let (mut list, cache) = (fnpmu(&["list", "-f", "handle_request"]), Scratch::new());
        list.env("DEBUGINFOD_URLS", url)
            .env("DEBUGINFOD_CACHE_PATH", cache.path());
        run(list
            .env("SSL_CERT_FILE", folder.file(trusted))
            .arg(&program))
    };
    let url = format!("https://ann:secret@127.0.0.1:{port}");
    self_signed(&folder, "other", "");
    let refused = list(&url, "other.crt").exited_with(1).said("UnknownIssuer");
    assert!(!refused.stderr.contains("secret"), "{refused}");
    list(&url, "ca.crt").success();
    list(&format!("file://{}", folder.path().display()), "other.crt").success();
}

#[test]
#[ignore = "needs root: run cargo xtask test"]
fn a_path_is_told_only_with_a_password_or_a_flag() {
    let program = compile("ops/steady.c", &[]);
    let (target, folder) = (Process::ready(&program, &[]), &program.scratch);
    let config = format!(
        "targets: [{{name: a, pid: {}, functions: handle_request}}]",
        target.pid()
    );
    let web = folder.file("web.yml");
    let hash = bcrypt::hash("b", 4).unwrap();
    fs::write(&web, format!("basic_auth_users: {{a: '{hash}'}}")).unwrap();
    let tells_path = |flags: &[&str]| {
        let daemon = Daemon::start_as(folder, &config, |it| it.args(flags));
        let url = format!("http://a:b@127.0.0.1:{}/api/v1/snapshot", daemon.port);
        let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
        let snapshot = agent
            .get(url)
            .call()
            .unwrap()
            .body_mut()
            .read_to_string()
            .unwrap();
        assert!(snapshot.contains("handle_request"), "{snapshot}");
        snapshot.contains(&folder.file(""))
    };
    let flags = [&[][..], &["--web.show-paths"], &["--web.config.file", &web]];
    assert_eq!(flags.map(tells_path), [false, true, true]);
}
