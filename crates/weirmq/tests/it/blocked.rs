//! A connection that an alarm blocks: its acknowledgements still count, and its end is noticed.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;
use weirmq_wire::{Method, Short, write_body, write_content_header};

use crate::harness::*;

/// A broker that blocks every publisher, and a client that holds the one message of `q`.
fn holding_a_message() -> (Server, TcpStream) {
    let mut server = Server::start();
    server.declare("q", json!({}));
    server.publish("q", "held", json!({}));
    assert!(server.stop(Signal::TERM).success());
    server.start_again_with("vm_memory_high_watermark.relative = 0");

    let (mut stream, mut bytes) = (TcpStream::connect(server.address("amqp")).unwrap(), handshake(0));
    Method::ChannelOpen.write_frame(&mut bytes, 1);
    Method::BasicGet { queue: "q", no_ack: false }.write_frame(&mut bytes, 1);
    stream.write_all(&bytes).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // With unread input, closing would reset the connection, which is easier to notice.
    bytes.clear();
    while !bytes.ends_with(b"held\xce") {
        let mut byte = [0];
        stream.read_exact(&mut byte).unwrap();
        bytes.extend(byte);
    }
    (server, stream)
}

fn publishes(count: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    let publish =
        Method::BasicPublish { exchange: Short(b""), routing_key: Short(b"q"), mandatory: false, immediate: false };
    publish.write_frame(&mut bytes, 1);
    write_content_header(&mut bytes, 1, 1000, &[0, 0]);
    write_body(&mut bytes, 1, &[7; 1000], 4096);
    bytes.repeat(count)
}

fn await_its_end(server: &Server) {
    eventually(|| (server.get("/queues/%2F/q")["messages_ready"] == 1).then_some(()));
    assert_eq!((server.get("/connections"), server.count("q")), (json!([]), 1));
}

#[test]
fn an_acknowledgement_passes_the_publishes_that_are_held() {
    let (server, mut stream) = holding_a_message();
    let mut bytes = publishes(1000);
    Method::BasicAck { delivery_tag: 1, multiple: false }.write_frame(&mut bytes, 1);
    stream.write_all(&bytes).unwrap();
    eventually(|| (server.count("q") == 0).then_some(()));
    assert_eq!(server.get("/connections")[0]["state"], "blocked");
}

#[test]
fn a_close_is_noticed_behind_a_method_that_waits() {
    let (server, mut stream) = holding_a_message();
    let mut bytes = publishes(1);
    Method::ChannelFlow { active: true }.write_frame(&mut bytes, 1);
    stream.write_all(&bytes).unwrap();
    drop(stream);
    await_its_end(&server);
}

#[test]
fn a_close_is_noticed_behind_more_than_the_broker_reads_ahead() {
    let (server, mut stream) = holding_a_message();
    stream.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    let error = stream.write_all(&publishes(100_000)).unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut), "{error}");
    drop(stream);
    await_its_end(&server);
}
