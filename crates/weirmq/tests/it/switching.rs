//! The files, variables and clients that a team brings from RabbitMQ.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA512, digest};
use serde_json::{Value, json};
use weirmq_wire::{Frame, Method, PROTOCOL_HEADER, Table};

use crate::harness::*;

const MD5_OF_TEST12: &str = "c2FsdNx76ggKI4dTMW+A9Ya+WjY=";

fn with_definitions(definitions: &Value, config: &str) -> Server {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("defs.json"), definitions.to_string()).unwrap();
    Server::in_directory(directory, &format!("load_definitions = defs.json\n{config}"))
}

/// Sends `opening`, then logs in as guest, asks for these methods on a channel and leaves. Returns the answers.
fn converse(address: &str, opening: &[u8], on_channel: &[Method<'_>]) -> Vec<Vec<u8>> {
    let (mut request, mut answer) = ([opening, &login_frames(GUEST, "/", 0)].concat(), Vec::new());
    on_channel.iter().for_each(|method| method.write_frame(&mut request, 1));
    Method::ConnectionClose { reply_code: 200, reply_text: "", class_id: 0, method_id: 0 }.write_frame(&mut request, 0);
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(&request).unwrap();
    // A broker that turns the client away may reset the connection.
    let _ = stream.read_to_end(&mut answer);
    let mut rest = &answer[..];
    let next = || Frame::parse(rest, 4096).ok()?.inspect(|frame| rest = &rest[frame.wire_len()..]);
    std::iter::from_fn(next).map(|frame| frame.payload.to_vec()).collect()
}

fn is_let_in(address: &str, opening: &[u8]) -> bool {
    converse(address, opening, &[]).iter().any(|answer| Method::decode(answer).unwrap() == Method::ConnectionOpenOk)
}

#[test]
fn an_amqp_0_9_client_is_greeted_with_both_versions() {
    let server = Server::start();
    let answers = converse(server.address("amqp"), b"AMQP\x01\x01\0\x09", &[]);
    let Method::ConnectionStart { server_properties, .. } = Method::decode(&answers[0]).unwrap() else { panic!() };
    let versions = ["version", "weirmq_version"].map(|name| server_properties.get(name).unwrap().as_str().unwrap());
    assert_eq!(versions, ["4.2.0", env!("CARGO_PKG_VERSION")]);
    assert_eq!(Method::decode(&answers[2]).unwrap(), Method::ConnectionOpenOk);
    assert!(!is_let_in(server.address("amqp"), b"AMQP\x01\x01\x08\0"));
}

#[test]
fn behind_a_balancer_the_loopback_rule_judges_the_real_client() {
    let server = Server::with_config("proxy_protocol = true\n");
    for (header, expected) in [
        ("PROXY TCP4 127.0.0.2 127.0.0.1 7 5672\r\n", true),
        ("PROXY TCP4 192.0.2.1 127.0.0.1 7 5672\r\n", false),
        ("", false),
    ] {
        assert_eq!(is_let_in(server.address("amqp"), &[header.as_bytes(), PROTOCOL_HEADER].concat()), expected);
    }
    eventually(|| server.log().contains("sent no PROXY header").then_some(()));
}

#[test]
fn a_bare_port_listens_on_ipv6_too_where_the_machine_has_it() {
    let server = Server::with_command(|command| {
        command.args(["--set", "listeners.tcp.default=0"]);
    });
    let port = server.address("amqp").strip_prefix("0.0.0.0:").unwrap();
    assert!(is_let_in(&format!("127.0.0.1:{port}"), PROTOCOL_HEADER));
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    assert_eq!(TcpStream::connect(format!("[::1]:{port}")).is_ok(), has_ipv6);
}

#[test]
fn the_configuration_limits_consumers_and_relaxes_redeclarations() {
    let server = Server::with_config(
        "consumer_max_per_channel = 1\nquorum_queue.property_equivalence.relaxed_checks_on_redeclaration = true\n",
    );
    server.declare("q", json!({"x-queue-type": "quorum"}));
    server.declare("q", json!({"x-queue-type": "classic"}));
    let consume = Method::BasicConsume {
        queue: "q",
        consumer_tag: "",
        no_local: false,
        no_ack: false,
        exclusive: false,
        no_wait: true,
        arguments: Table::default(),
    };
    let answers = converse(server.address("amqp"), PROTOCOL_HEADER, &[Method::ChannelOpen, consume, consume]);
    assert!(String::from_utf8_lossy(&answers.concat()).contains("reached maximum (1) of consumers per channel"));
}

#[test]
fn what_a_definitions_file_does_not_call_transient_is_durable() {
    let mut server = Server::start();
    let queues = json!([{"vhost": "/", "name": "kept"}, {"vhost": "/", "name": "lost", "durable": false}]);
    let exchanges = json!([{"vhost": "/", "name": "x", "type": "direct"}]);
    server.must("POST", "/definitions", json!({"queues": queues, "exchanges": exchanges}));
    server.must("PUT", "/queues/%2F/put", json!({}));
    server.publish("kept", "confirmed", json!({}));
    server.crash();
    assert_eq!(column(&server.get("/queues"), "name"), ["kept"]);
    assert_eq!(server.bodies("kept"), ["confirmed"]);
    assert_eq!(server.get("/exchanges/%2F/x")["durable"], true);
}

#[test]
fn with_definitions_there_is_a_first_user_only_with_a_password_of_its_own() {
    let definitions = json!({"queues": [{"vhost": "/", "name": "q"}]});
    let server = with_definitions(&definitions, "default_user = guest\ndefault_pass = guest\n");
    assert_eq!(server.api("GET", "/whoami", Value::Null).0, 401);
    assert!(server.log().contains("nobody can log in"));
    let server = with_definitions(&definitions, "default_user = ops\ndefault_pass = secret\n");
    assert_eq!(column(&server.api_as("ops:secret", "GET", "/users", Value::Null).1, "name"), ["ops"]);
}

#[test]
fn an_export_of_an_old_release_imports() {
    let sha512 = BASE64_STANDARD.encode([b"salt", digest(&SHA512, b"saltsecret").as_ref()].concat());
    let file = json!({
        "rabbit_version": "3.5.7",
        "users": [
            {"name": "md5", "password_hash": MD5_OF_TEST12, "tags": "monitoring"},
            {"name": "boss", "password_hash": sha512, "administrator": true},
        ],
        "vhosts": [{"name": "v", "tracing": true, "metadata": {"default_queue_type": "rabbit_quorum_queue"}}],
        "parameters": [{"vhost": "v", "component": "vhost-limits", "name": "limits", "value": []}],
        "policies": [{"vhost": "v", "name": "p", "pattern": r"^[\w-.]+$", "definition": {"max-length": 1}}],
        "queues": [{"vhost": "v", "name": "a-b", "arguments": []}],
    });
    let server = Server::start();
    server.must("POST", "/definitions", file);
    assert_eq!(server.api_as("boss:secret", "GET", "/vhosts/v", Value::Null).1["tracing"], true);
    assert_eq!(
        ["md5:test12", "md5:test13"].map(|login| server.api_as(login, "GET", "/whoami", Value::Null).0),
        [200, 401]
    );
    let (_, queues) = server.api_as("boss:secret", "GET", "/queues", Value::Null);
    assert_eq!([column(&queues, "type"), column(&queues, "policy")], [["quorum"], ["p"]]);
}

#[test]
fn a_protected_vhost_stays_until_its_protection_is_lifted() {
    let mut server = Server::start();
    let vhost = json!({"name": "v", "metadata": {"protected_from_deletion": true}});
    server.must("POST", "/definitions", json!({"vhosts": [vhost]}));
    server.must("PUT", "/vhosts/v", json!({"description": "changed"}));
    server.must("PUT", "/vhosts/w", json!({}));
    server.must("POST", "/vhosts/w/deletion/protection", Value::Null);
    // From the journal, and then from a checkpoint.
    for signal in [rustix::process::Signal::KILL, rustix::process::Signal::TERM] {
        server.stop(signal);
        server.start_again();
        assert_eq!(["/vhosts/v", "/vhosts/w"].map(|path| server.api("DELETE", path, Value::Null).0), [412; 2]);
    }
    assert_eq!(server.get("/vhosts/v")["protected_from_deletion"], true);
    assert_eq!(server.get("/definitions")["vhosts"][1]["metadata"]["protected_from_deletion"], true);
    server.must("DELETE", "/vhosts/v/deletion/protection", Value::Null);
    server.crash();
    assert_eq!(server.api("DELETE", "/vhosts/v", Value::Null).0, 204);
}

/// The lines of `weirmq config` whose keys begin so, without their sources.
fn settings(variables: &[(&str, &str)], file: &str, starts: &[&str]) -> Vec<String> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("my.conf"), file).unwrap();
    let mut command = weirmq();
    command.current_dir(&directory).envs(variables.iter().copied()).args(["config", "--config", "my.conf"]);
    let (has_succeeded, output, errors) = finish(&mut command, "");
    assert!(has_succeeded, "{errors}");
    let lines = output.lines().filter(|line| starts.iter().any(|start| line.starts_with(start)));
    lines.map(|line| line.split(" #").next().unwrap().trim().to_owned()).collect()
}

#[test]
fn rabbitmqs_variables_name_the_first_user_unless_weirmqs_do() {
    let variables =
        [("RABBITMQ_DEFAULT_USER", "ops"), ("RABBITMQ_DEFAULT_PASS", "secret"), ("RABBITMQ_DEFAULT_VHOST", "v")];
    let server = Server::with_command(|command| _ = command.envs(variables));
    assert_eq!(column(&server.api_as("ops:secret", "GET", "/vhosts", Value::Null).1, "name"), ["v"]);
    for (more, vhost) in [(None, "v"), (Some(("WEIRMQ_DEFAULT_VHOST", "w")), "w"), (Some((variables[2].0, "")), "f")] {
        let shown = settings(&[&variables, more.as_slice()].concat(), "default_vhost = f", &["default_vhost"]);
        assert_eq!(shown, [format!("default_vhost = {vhost}")]);
    }
}

#[test]
fn the_images_variables_open_only_the_listeners_that_the_file_leaves_open() {
    let dockerfile = include_str!("../../../../Dockerfile");
    let words = dockerfile.lines().filter_map(|line| line.strip_prefix("ENV ")).flat_map(str::split_whitespace);
    let variables: Vec<_> = words.map(|word| word.split_once('=').unwrap()).collect();
    let plain = |file| settings(&variables, file, &["listeners.tcp", "management.tcp"]);
    assert_eq!(
        plain(""),
        ["listeners.tcp.default = 5672", "management.tcp.ip = 0.0.0.0", "management.tcp.port = 15672"]
    );
    let only_tls =
        "listeners.tcp = none\nmanagement.ssl.port = 1\nmanagement.ssl.certfile = c\nmanagement.ssl.keyfile = k";
    assert_eq!(plain(only_tls), ["listeners.tcp = none"]);
}

#[cfg(target_os = "linux")]
#[test]
fn the_images_health_check_follows_the_settings() {
    let server = Server::start();
    let binaries = std::path::Path::new(env!("CARGO_BIN_EXE_weirmq")).parent().unwrap();
    let is_healthy = |flags: String| {
        // It stands for the container's init, whose arguments are the broker's.
        let mut init = Command::new("sh");
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging/docker/healthcheck");
        init.args(["-c", r#""$0" $$; exit"#, script, "serve", "--config", "weirmq.conf"]).args(flags.split(' '));
        init.current_dir(&server.directory).env("PATH", format!("{}:/usr/bin:/bin", binaries.display()));
        finish(&mut init, "").0
    };
    let (amqp, http) = (server.address("amqp"), server.address("http"));
    assert!(is_healthy(format!("--http-listen {http}")));
    assert!(!is_healthy(format!("--http-listen {amqp}")));
    assert!(is_healthy(format!("--set management.tcp.listener=none --amqp-listen {amqp}")));
    assert!(!is_healthy("--set management.tcp.listener=none --amqp-listen 127.0.0.1:0".to_owned()));
}
