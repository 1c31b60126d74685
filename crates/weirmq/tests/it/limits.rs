//! Alarms, time-outs, and refusing what is over a limit.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;
use weirmq_client::{Message, Publisher, Status};
use weirmq_wire::{Frame, Method, PROTOCOL_HEADER};

use crate::harness::*;

/// Sends these bytes, and returns all that comes back until the broker hangs up.
fn converse(server: &Server, bytes: &[u8]) -> Vec<u8> {
    let (mut stream, mut answer) = (TcpStream::connect(server.address("amqp")).unwrap(), Vec::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes).unwrap();
    let ended = stream.read_to_end(&mut answer);
    assert!(ended.is_ok() || ended.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionReset));
    answer
}

fn close_reason(mut answer: &[u8]) -> String {
    while let Some(frame) = Frame::parse(answer, 4096).unwrap() {
        if let Ok(Method::ConnectionClose { reply_text, .. }) = Method::decode(frame.payload) {
            return reply_text.to_owned();
        }
        answer = &answer[frame.wire_len()..];
    }
    panic!("the broker did not close the connection");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_alarm_at_start_up_blocks_the_first_publish_and_fails_the_health_check() {
    for (config, resource) in
        [("vm_memory_high_watermark.relative = 0", "memory"), ("disk_free_limit.absolute = 1000000GB", "disk")]
    {
        let server = Server::with_config(config);
        server.declare("q", json!({}));
        let publisher = Publisher::connect(&server.broker()).await.unwrap();
        let _receipt = publisher.send("q", Message::new("")).await.unwrap();
        publisher.status().wait_for(|status| *status == Status::Blocked(format!("low on {resource}"))).await.unwrap();
        let (status, body) = server.api("GET", "/health/checks/alarms", json!(null));
        assert_eq!(
            (status, &body["status"], &body["alarms"][0]["resource"]),
            (503, &json!("failed"), &json!(resource))
        );
        assert!(take(&server.channel().await, "q").await.is_none());
    }
}

#[test]
fn a_silent_client_is_dropped_during_the_handshake_and_after_it() {
    let server = Server::with_config("handshake_timeout = 2000");
    assert_eq!(converse(&server, b"AMQ"), b"");
    assert!(converse(&server, &handshake(1)).ends_with(&weirmq_wire::HEARTBEAT_FRAME));
    eventually(|| {
        ["handshake_timeout", "missed its heartbeats"].iter().all(|cause| server.log().contains(cause)).then_some(())
    });
}

#[test]
fn what_is_over_a_limit_is_refused_by_its_name() {
    let server = Server::start();
    assert_eq!(converse(&server, b"GET / HTTP/1.1\r\n"), PROTOCOL_HEADER);
    let (mut channels, mut nested) = (handshake(0), handshake(0));
    (1..=3).for_each(|channel| Method::ChannelOpen.write_frame(&mut channels, channel));
    let deep = (0..100).fold(weirmq_wire::TableBuf::new(), |inner, _| weirmq_wire::TableBuf::new().with("", &inner));
    Method::QueueUnbind { queue: "", exchange: "", routing_key: "", arguments: deep.as_table() }
        .write_frame(&mut nested, 1);
    let huge_frame = [handshake(0), vec![1, 0, 1, 0xff, 0xff, 0xff, 0xff]].concat();
    std::thread::scope(|scope| {
        for (bytes, name) in [(&channels, "channel_max"), (&nested, "nest deeper"), (&huge_frame, "frame_max")] {
            let server = &server;
            scope.spawn(move || assert!(close_reason(&converse(server, bytes)).contains(name)));
        }
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn connections_beyond_a_limit_are_refused_and_harm_no_other() {
    let server = Server::with_config("connection_max = 2");
    server.must("PUT", "/vhost-limits/%2F/max-connections", json!({"value": 1}));
    let channel = server.channel().await;
    let second = TcpStream::connect(server.address("amqp")).unwrap();
    assert_eq!(converse(&server, b""), b"");
    drop(second);
    eventually(|| (server.get("/nodes")[0]["sockets_used"] == 1).then_some(()));
    assert!(close_reason(&converse(&server, &handshake(0))).contains("connection limit (1) is reached"));
    assert!(send(&channel, ("", "nowhere"), b"", persistent()).await.unwrap());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flood_of_sockets_leaves_the_store_its_file_descriptors() {
    let server = Server::with_file_limit(100);
    server.declare("q", json!({}));
    let channel = server.channel().await;
    let _flood: Vec<_> = (0..150).map(|_| TcpStream::connect(server.address("amqp")).unwrap()).collect();
    eventually(|| server.log().contains("the limit on open files is reached").then_some(()));
    // Enough for a checkpoint, which makes new files.
    fill(&channel, ("", "q"), 500, 60_000).await;
    eventually(|| server.path("data/manifest").exists().then_some(()));
    assert!(take(&channel, "q").await.unwrap().data.starts_with(b"0 "));
}
