//! The server on a disk that hangs, which the binary cannot be given.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::num::NonZero;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tempfile::TempDir;
use tokio::task::JoinSet;
use weirmq_store::fake::FakeDisk;
use weirmq_wire::{Method, PROTOCOL_HEADER, Properties, Short, Table, TableBuf, Value, write_content_header};

use super::runtimes::Runtimes;
use super::{accept, recover};
use crate::config::{Loader, Source};
use crate::engine::fake::Freezer;
use crate::listener::Service;
use crate::node::Node;

/// Only there to end a test that would hang.
const PATIENCE: Duration = Duration::from_secs(60);
const ALARMS: &str = "/api/health/checks/alarms";

struct Server {
    node: Arc<Node>,
    freezer: Freezer,
    _accepting: JoinSet<()>,
    _runtimes: Runtimes,
    _directory: TempDir,
}

impl Server {
    fn start(amqp_threads: usize) -> Self {
        let (mut loader, source) = (Loader::default(), Source::Flag("--set"));
        loader.amqp_listen("127.0.0.1:0", source.clone());
        loader.http_listen("127.0.0.1:0", source).unwrap();
        let (loaded, limits, extras) = loader.finish_all().unwrap();
        let (mut config, directory) = (loaded.config, tempfile::tempdir().unwrap());
        config.data_dir = directory.path().to_owned();

        let (runtimes, freezer) = (Runtimes::start(NonZero::new(amqp_threads)).unwrap(), Freezer::default());
        let recovered = recover(config, limits, extras, &runtimes, |_| Ok(freezer.wrap(FakeDisk::new(1)))).unwrap();
        let node = recovered.node.clone();
        let accepting = accept(recovered, &runtimes, crate::start_http).unwrap().accepting;
        Self { node, freezer, _accepting: accepting, _runtimes: runtimes, _directory: directory }
    }

    fn connect(&self, service: Service) -> TcpStream {
        let address = self.node.addresses.iter().find(|address| address.service == service).unwrap();
        let stream = TcpStream::connect(address.socket).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    fn status_of(&self, path: &str) -> u16 {
        let (mut stream, mut answer) = (self.connect(Service::Http), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer.split(' ').nth(1).unwrap().parse().unwrap()
    }

    fn await_health(&self, status: u16) {
        let is_reached = (0..PATIENCE.as_millis() / 50).any(|_| {
            thread::sleep(Duration::from_millis(50));
            self.status_of("/health") == status
        });
        assert!(is_reached, "/health never answers {status}");
    }

    /// Freezes the disk under a lone client's sync, and returns once the server has noticed.
    fn stall(&self) -> Client {
        let mut client = Client::open(self);
        self.freezer.freeze();
        client.declare_durable_queue();
        self.await_health(503);
        client
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.freezer.thaw();
        self.node.engine.stop();
    }
}

/// One connection with one channel.
struct Client(TcpStream);

impl Client {
    fn open(server: &Server) -> Self {
        let mut client = Self(server.connect(Service::Amqp));
        client.0.write_all(&PROTOCOL_HEADER[..]).unwrap();
        let capabilities = TableBuf::new().with("connection.blocked", Value::Bool(true));
        let properties = TableBuf::new().with("capabilities", &capabilities);
        let client_properties = properties.as_table();
        let (mechanism, response, locale) = ("PLAIN", b"\0guest\0guest", "en_US");
        client.send(0, Method::ConnectionStartOk { client_properties, mechanism, response, locale });
        client.send(0, Method::ConnectionTuneOk { channel_max: 1, frame_max: 4096, heartbeat: 0 });
        client.send(0, Method::ConnectionOpen { virtual_host: "/" });
        client.send(1, Method::ChannelOpen);
        client.await_method(|method| matches!(method, Method::ChannelOpenOk));
        client
    }

    fn send(&mut self, channel: u16, method: Method<'_>) {
        let mut frame = Vec::new();
        method.write_frame(&mut frame, channel);
        self.0.write_all(&frame).unwrap();
    }

    fn declare_durable_queue(&mut self) {
        let declare = Method::QueueDeclare {
            queue: "q",
            passive: false,
            durable: true,
            exclusive: false,
            auto_delete: false,
            no_wait: false,
            arguments: Table::default(),
        };
        self.send(1, declare);
    }

    fn publish(&mut self) {
        let (exchange, routing_key) = (Short(b""), Short(b"q"));
        self.send(1, Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false });
        let (mut properties, mut frame) = (Vec::new(), Vec::new());
        Properties::default().encode(&mut properties);
        write_content_header(&mut frame, 1, 0, &properties);
        self.0.write_all(&frame).unwrap();
    }

    fn await_method(&mut self, is_awaited: impl Fn(Method<'_>) -> bool) {
        loop {
            let mut head = [0; 7];
            self.0.read_exact(&mut head).unwrap();
            let size = u32::from_be_bytes(head[3..].try_into().unwrap()) as usize;
            let mut rest = vec![0; size + 1];
            self.0.read_exact(&mut rest).unwrap();
            if is_awaited(Method::decode(&rest[..size]).unwrap()) {
                return;
            }
        }
    }
}

#[test]
fn health_checks_fail_while_the_disk_holds_the_only_amqp_thread() {
    let server = Server::start(1);
    assert_eq!([server.status_of("/health"), server.status_of(ALARMS)], [200, 200]);
    let mut client = server.stall();
    assert_eq!(server.status_of(ALARMS), 503);

    server.freezer.thaw();
    client.await_method(|method| matches!(method, Method::QueueDeclareOk { .. }));
    assert_eq!([server.status_of("/health"), server.status_of(ALARMS)], [200, 200]);
}

#[test]
fn publishers_are_blocked_while_the_disk_hangs() {
    let server = Server::start(2);
    let mut publisher = Client::open(&server);
    let _syncing = server.stall();
    publisher.publish();
    publisher.await_method(
        |method| matches!(method, Method::ConnectionBlocked { reason } if reason == "waiting for a stalled disk"),
    );

    server.freezer.thaw();
    publisher.await_method(|method| matches!(method, Method::ConnectionUnblocked));
    assert_eq!(server.status_of("/health"), 200);
}
