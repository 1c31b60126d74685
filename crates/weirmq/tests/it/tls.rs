//! TLS for AMQP and HTTP, client certificates, and reloading.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::json;
use tokio_rustls::rustls::client::WantsClientCert;
use tokio_rustls::rustls::pki_types::{PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, ClientConnection, ConfigBuilder, RootCertStore, StreamOwned};
use weirmq_wire::{Method, PROTOCOL_HEADER};

use crate::harness::*;
use crate::sessions::LOGIN;

const CONFIG: &str = "
listeners.ssl.default = 127.0.0.1:0
ssl_options.certfile = server.pem
ssl_options.keyfile = server.key
ssl_options.cacertfile = ca.pem
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = false
ssl_cert_login_from = common_name
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = EXTERNAL
management.ssl.ip = 127.0.0.1
management.ssl.port = 0
management.ssl.certfile = server.pem
management.ssl.keyfile = server.key
";

type Authority = CertifiedIssuer<'static, KeyPair>;

fn issue(authority: &Authority, name: &str) -> (rcgen::Certificate, KeyPair) {
    let (mut params, key) = (CertificateParams::new(["127.0.0.1".to_owned()]).unwrap(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    (params.signed_by(&key, authority).unwrap(), key)
}

/// Writes a new authority, and a server certificate from it.
fn renew(directory: &Path) -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let (certificate, key) = issue(&authority, "server");
    for (name, pem) in
        [("ca.pem", authority.pem()), ("server.pem", certificate.pem()), ("server.key", key.serialize_pem())]
    {
        std::fs::write(directory.join(name), pem).unwrap();
    }
    authority
}

fn start() -> (Server, Authority) {
    let directory = tempfile::tempdir().unwrap();
    let authority = renew(directory.path());
    (Server::in_directory(directory, CONFIG), authority)
}

#[test]
fn both_services_speak_tls_and_take_new_certificates_on_sighup() {
    let (server, _) = start();
    let works = |words: String| server.run(&format!("{words} --cacert ca.pem"), "").0;
    let both = || {
        [
            works(format!("status --url {}", server.url("https"))),
            works(format!("perf --count 20 --size 100000 --url {}", server.url("amqps"))),
        ]
    };
    assert_eq!(both(), [true; 2]);
    renew(server.directory.path());
    assert_eq!(both(), [false; 2]);
    server.signal(rustix::process::Signal::HUP);
    eventually(|| (both() == [true; 2]).then_some(()));
}

#[test]
fn a_client_certificate_logs_in_as_its_name_and_as_no_other() {
    let (server, authority) = start();
    server.must("PUT", "/users/app", json!({"tags": ""}));
    server.must("PUT", "/permissions/%2F/app", json!({"configure": "", "write": "", "read": ""}));
    for (name, expected) in [(Some("app"), true), (Some("stranger"), false), (None, false)] {
        assert_eq!(is_let_in(&server, &authority, name, ""), expected, "{name:?}");
    }
}

#[test]
fn a_move_logs_in_by_certificate_on_a_machine_without_system_roots() {
    let (server, authority) = start();
    server.add_user("mover", "", "%2F", [".*"; 3]);
    let (certificate, key) = issue(&authority, "mover");
    std::fs::write(server.path("client.pem"), certificate.pem()).unwrap();
    std::fs::write(server.path("client.key"), key.serialize_pem()).unwrap();
    ["from", "to"].iter().for_each(|queue| server.declare(queue, json!({})));
    server.publish("from", "secret", json!({}));
    let url = format!("{}/%2F?auth_mechanism=external", server.url("amqps"));
    let shovel = |flags: &str| {
        let words = format!("shovel --from {url} --to {url} --from-queue from --to-queue to --until-empty {flags}");
        let no_roots = [("SSL_CERT_FILE", "none"), ("SSL_CERT_DIR", "none")];
        finish(weirmq().current_dir(&server.directory).envs(no_roots).args(words.split(' ')), "")
    };
    for (flags, cause) in [
        ("--cert-file client.pem --key-file client.key", "UnknownIssuer"),
        ("--ca-file ca.pem", "ACCESS_REFUSED"),
        ("--ca-file ca.pem --cert-file client.pem --key-file client.pem", "no PEM private key"),
        ("--ca-file ca.pem --cert-file client.pem --key-file server.key", "cannot be used with its key"),
    ] {
        let (succeeded, _, errors) = shovel(flags);
        assert!(!succeeded && errors.contains(cause), "{errors}");
    }
    let (succeeded, _, errors) = shovel("--ca-file ca.pem --cert-file client.pem --key-file client.key");
    assert!(succeeded, "{errors}");
    assert_eq!(server.bodies("to"), ["secret"]);
}

#[test]
fn behind_a_balancer_a_subject_with_accents_logs_in_as_rabbitmq_or_the_standard_writes_it() {
    let directory = tempfile::tempdir().unwrap();
    let authority = renew(directory.path());
    let config = CONFIG.replace("common_name", "distinguished_name") + "proxy_protocol = true";
    let server = Server::in_directory(directory, &config);
    for (name, user) in [("Müller", r"CN=M\C3\BCller"), ("Zoë", "CN=Zoë")] {
        let permission = json!({"user": user, "vhost": "/", "configure": "", "write": "", "read": ""});
        server.must(
            "POST",
            "/definitions",
            json!({"users": [{"name": user, "tags": ""}], "permissions": [permission]}),
        );
        assert!(is_let_in(&server, &authority, Some(name), "PROXY TCP4 192.0.2.1 127.0.0.1 7 5671\r\n"), "{name}");
    }
}

#[test]
fn a_login_over_tls_gives_a_cookie_that_is_for_tls_alone() {
    let (server, authority) = start();
    let ask = |request: &str, headers: &str, body: &str| {
        let mut stream = connect(server.address("https"), trusting(&authority).with_no_client_auth());
        let (host, length) = (server.address("https"), body.len());
        let head = format!("{request} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\ncontent-length: {length}");
        stream.write_all(format!("{head}\r\n{headers}\r\n{body}").as_bytes()).unwrap();
        let mut answer = Vec::new();
        let _ = stream.read_to_end(&mut answer);
        String::from_utf8(answer).unwrap()
    };
    let answer = ask("POST /api/login", &format!("origin: {}\r\n", server.url("https")), LOGIN);
    let cookies: Vec<_> = answer.lines().filter_map(|line| line.strip_prefix("set-cookie: ")).collect();
    assert!(cookies.len() == 2 && cookies.iter().all(|cookie| cookie.ends_with("; Secure")), "{answer}");
    let cookie = format!("cookie: {}\r\n", cookies[1].split(';').next().unwrap());
    assert!(ask("GET /api/whoami", &cookie, "").starts_with("HTTP/1.1 200"));
    assert!(ask("GET /api/whoami", "", "").starts_with("HTTP/1.1 401"));
    assert!(
        !server.request("POST", "/api/login", &[], LOGIN.as_bytes()).1["set-cookie"]
            .to_str()
            .unwrap()
            .contains("Secure")
    );
}

fn trusting(authority: &Authority) -> ConfigBuilder<ClientConfig, WantsClientCert> {
    let mut roots = RootCertStore::empty();
    roots.add(authority.der().clone()).unwrap();
    let config = ClientConfig::builder_with_provider(weirmq_server::tls::provider());
    config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots)
}

fn connect(address: &str, config: ClientConfig) -> StreamOwned<ClientConnection, TcpStream> {
    let session = ClientConnection::new(Arc::new(config), ServerName::try_from("127.0.0.1").unwrap()).unwrap();
    StreamOwned::new(session, TcpStream::connect(address).unwrap())
}

/// Logs in by EXTERNAL with a certificate of this name. `before` is sent ahead of the TLS handshake.
fn is_let_in(server: &Server, authority: &Authority, name: Option<&str>, before: &str) -> bool {
    let config = trusting(authority);
    let config = match name.map(|name| issue(authority, name)) {
        Some((certificate, key)) => config
            .with_client_auth_cert(vec![certificate.into()], PrivateKeyDer::Pkcs8(key.serialize_der().into()))
            .unwrap(),
        None => config.with_no_client_auth(),
    };
    let mut stream = connect(server.address("amqps"), config);
    stream.sock.write_all(before.as_bytes()).unwrap();
    let (mut request, mut answer, mut opened) = (PROTOCOL_HEADER.to_vec(), Vec::new(), Vec::new());
    request.extend(login_frames(("EXTERNAL", b"app"), "/", 0));
    Method::ConnectionClose { reply_code: 200, reply_text: "", class_id: 0, method_id: 0 }.write_frame(&mut request, 0);
    stream.write_all(&request).unwrap();
    let _ = stream.read_to_end(&mut answer);
    Method::ConnectionOpenOk.write_frame(&mut opened, 0);
    answer.windows(opened.len()).any(|window| window == opened)
}

#[test]
fn a_migration_that_is_given_https_finds_the_tls_port_for_amqp() {
    let ((source, _), target) = (start(), Server::start());
    source.declare("q", json!({}));
    source.publish("q", "secret", json!({}));
    let words = format!("migrate --from {} --to {} --once --ca-file ca.pem", source.url("https"), target.url("http"));
    let (succeeded, _, errors) = source.run(&words, "");
    assert!(succeeded, "{errors}");
    assert_eq!(target.bodies("q"), ["secret"]);
}
