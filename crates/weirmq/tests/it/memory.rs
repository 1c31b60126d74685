//! The memory that HTTP clients can take, and for how long.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::harness::*;

const MIB: usize = 1 << 20;
const PUBLISH: &str = "/api/exchanges/%2F/amq.default/publish";

/// Sends a request whose body may stop short of `length`, and reads nothing.
fn begin(server: &Server, method: &str, path: &str, length: usize, body: &[u8]) -> TcpStream {
    let (mut stream, login) = (TcpStream::connect(server.address("http")).unwrap(), basic("guest:guest"));
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let headers = format!("Host: localhost\r\nConnection: close\r\nAuthorization: {login}\r\nContent-Length: {length}");
    stream.write_all(&[format!("{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes(), body].concat()).unwrap();
    stream
}

fn status(stream: &mut TcpStream) -> String {
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start[9..]).into_owned()
}

fn message(payload: &str, properties: Value) -> Value {
    json!({"routing_key": "q", "payload": payload, "payload_encoding": "string", "properties": properties})
}

async fn with_large_messages(config: &str, count: usize) -> Server {
    let server = Server::with_config(config);
    server.declare("q", json!({}));
    let channel = server.channel().await;
    for _ in 0..count {
        assert!(send(&channel, ("", "q"), &vec![0xff; 16 * MIB], persistent()).await.unwrap());
    }
    server
}

#[test]
fn relative_limits_refer_to_the_override() {
    let server = Server::with_config("total_memory_available_override_value = 1GB\ndisk_free_limit.relative = 0.01");
    let node = &server.get("/nodes")[0];
    assert_eq!((&node["mem_limit"], &node["disk_free_limit"]), (&json!(600_000_000), &json!(10_000_000)));
}

#[test]
fn a_body_that_stops_is_answered_with_408() {
    let server = Server::with_config("memory_stall_timeout = 100");
    assert_eq!(status(&mut begin(&server, "POST", PUBLISH, MIB, b"{")), "408");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_answer_that_nobody_reads_is_cut_off() {
    let server = with_large_messages("memory_stall_timeout = 100\nlog.console.level = debug", 1).await;
    let (mut stream, mut answer) = (begin(&server, "GET", "/api/queues/%2F/q/export", 0, b""), Vec::new());
    eventually(|| server.log().contains("an HTTP connection has ended").then_some(()));
    stream.read_to_end(&mut answer).unwrap();
    assert!(answer.starts_with(b"HTTP/1.1 200") && answer.len() < 16 * MIB);
}

#[test]
fn a_large_body_waits_for_another_and_small_requests_pass_both() {
    let server = Server::with_config("memory_stall_timeout = 600000");
    server.declare("q", json!({}));
    // More than the sockets hold, so the broker is reading it by the time that it has been written.
    let first = begin(&server, "POST", PUBLISH, 32 * MIB, &vec![b' '; 31 * MIB]);
    std::thread::scope(|scope| {
        let second = scope.spawn(|| server.publish("q", &"x".repeat(8 * MIB), json!({})));
        server.publish("q", &"y".repeat(100_000), json!({}));
        assert_eq!(server.request("GET", "/health", &[], b"").0, 200);
        assert_eq!((server.get("/queues")[0]["messages"].as_u64(), server.bodies("q").len()), (Some(1), 1));
        assert!(!second.is_finished());
        drop(first);
    });
    assert_eq!(server.count("q"), 2);
}

#[test]
fn properties_of_a_million_values_are_refused_unparsed() {
    let server = Server::start();
    // No message has this field, so only a count before the parsing can object to it.
    let (status, answer) = server.api("POST", &PUBLISH[4..], message("", json!({"other": vec![0; 1_000_000]})));
    assert_eq!((status, &answer["reason"]), (400, &json!("the properties do not fit frame_max, which is 131072")));
}

#[tokio::test(flavor = "multi_thread")]
async fn answers_that_wait_behind_unread_ones_all_get_their_turn() {
    let server = with_large_messages("memory_stall_timeout = 200", 1).await;
    let paths = ["/api/queues/%2F/q/export", "/api/queues/%2F/q/messages"];
    let mut streams: Vec<_> = paths.repeat(4).iter().map(|path| begin(&server, "GET", path, 0, b"")).collect();
    for stream in &mut streams {
        assert_eq!(status(stream), "200");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_low_watermark_shortens_what_one_request_may_bring_and_fetch() {
    let server = with_large_messages("vm_memory_high_watermark.absolute = 300MB", 4).await;
    let mut answer = String::new();
    begin(&server, "POST", "/api/definitions", 40 * MIB, b"").read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 413") && answer.contains("37500000 bytes, which vm_memory_high_watermark"));
    let get = json!({"count": 4, "ackmode": "ack_requeue_true", "encoding": "base64", "truncate": 1});
    assert_eq!(server.must("POST", "/queues/%2F/q/get", get).as_array().unwrap().len(), 3);
}
