//! A blocking AMQP client that does as little as it can, so that the broker is what gets measured.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use socket2::SockRef;
use weirmq_client::lapin::uri::AMQPUri;
use weirmq_wire::{
    FRAME_OVERHEAD_BYTES, Frame, FrameKind, Method, PROTOCOL_HEADER, Properties, Short, Table, TableBuf, Value,
    write_body, write_content_header,
};

use crate::broker::Process;

const FRAME_MAX: u32 = 131_072;
static BODY_PIECE: [u8; FRAME_MAX as usize - FRAME_OVERHEAD_BYTES] = [7; _];
const FLUSH_BYTES: usize = 256 << 10;
const WINDOW: u64 = 1000;
const LITTLE_BUFFER_BYTES: usize = 256 << 10;

/// A message that is being made. It is persistent, has 256 bytes, and goes to the queue `q`.
pub(crate) struct Draft {
    pub(crate) exchange: &'static str,
    pub(crate) key: String,
    pub(crate) headers: TableBuf,
    pub(crate) message_id: Option<[u8; 16]>,
    pub(crate) ttl_ms: Option<u64>,
    pub(crate) delivery_mode: u8,
    pub(crate) priority: Option<u8>,
    pub(crate) body_bytes: usize,
}

impl Draft {
    pub(crate) fn new(queue: &str) -> Self {
        Self {
            exchange: "",
            key: queue.to_owned(),
            headers: TableBuf::new(),
            message_id: None,
            ttl_ms: None,
            delivery_mode: 2,
            priority: None,
            body_bytes: 256,
        }
    }

    pub(crate) fn header<'a>(&mut self, name: &str, value: impl Into<Value<'a>>) -> &mut Self {
        self.headers.push(name, value);
        self
    }
}

pub(crate) struct Client {
    stream: TcpStream,
    out: Vec<u8>,
    input: Vec<u8>,
    unread: std::ops::Range<usize>,
    published: u64,
    confirmed: u64,
}

impl Client {
    /// With one channel, in confirm mode.
    pub(crate) fn connect(broker: &Process) -> Self {
        Self::connect_to(&broker.url())
    }

    /// The same for any broker, without TLS.
    pub(crate) fn connect_to(url: &str) -> Self {
        Self::in_mode(url, Method::ConfirmSelect { no_wait: false })
    }

    /// With one channel, which is transactional.
    pub(crate) fn transactional(broker: &Process) -> Self {
        Self::in_mode(&broker.url(), Method::TxSelect)
    }

    fn in_mode(url: &str, mode: Method<'_>) -> Self {
        let AMQPUri { authority, vhost, .. } = url.parse().expect("it is an AMQP URL");
        let login = format!("\0{}\0{}", authority.userinfo.username, authority.userinfo.password);
        let stream = TcpStream::connect((authority.host, authority.port)).unwrap();
        stream.set_nodelay(true).unwrap();
        let mut client = Self {
            stream,
            out: PROTOCOL_HEADER.to_vec(),
            input: vec![0; 4 * FRAME_MAX as usize],
            unread: 0..0,
            published: 0,
            confirmed: 0,
        };
        Method::ConnectionStartOk {
            client_properties: Table::default(),
            mechanism: "PLAIN",
            response: login.as_bytes(),
            locale: "",
        }
        .write_frame(&mut client.out, 0);
        Method::ConnectionTuneOk { channel_max: 1, frame_max: FRAME_MAX, heartbeat: 0 }.write_frame(&mut client.out, 0);
        Method::ConnectionOpen { virtual_host: &vhost }.write_frame(&mut client.out, 0);
        Method::ChannelOpen.write_frame(&mut client.out, 1);
        mode.write_frame(&mut client.out, 1);
        client.until(|method, _| matches!(method, Method::ConfirmSelectOk | Method::TxSelectOk));
        client
    }

    /// For hundreds of publishers that have to wait. With the usual 4 MiB each they would exhaust the kernel's memory
    /// for TCP. It then drops segments, and resends them so late that the broker takes the publisher to have stalled.
    pub(crate) fn buffer_little(&mut self) -> &mut Self {
        SockRef::from(&self.stream).set_send_buffer_size(LITTLE_BUFFER_BYTES).unwrap();
        self
    }

    /// Sends a method that has no answer.
    pub(crate) fn send(&mut self, method: Method<'_>) {
        method.write_frame(&mut self.out, 1);
        if self.out.len() >= FLUSH_BYTES {
            self.flush();
        }
    }

    pub(crate) fn declare(&mut self, queue: &str, exclusive: bool, arguments: &TableBuf) {
        let arguments = arguments.as_table();
        self.send(Method::QueueDeclare {
            queue,
            passive: false,
            durable: true,
            exclusive,
            auto_delete: false,
            no_wait: true,
            arguments,
        });
    }

    pub(crate) fn bind(&mut self, queue: &str, exchange: &str, arguments: &TableBuf) {
        self.bind_key(queue, exchange, "", arguments);
    }

    pub(crate) fn bind_key(&mut self, queue: &str, exchange: &str, routing_key: &str, arguments: &TableBuf) {
        self.send(Method::QueueBind { queue, exchange, routing_key, no_wait: true, arguments: arguments.as_table() });
    }

    /// Waits until the broker has carried out all that was sent.
    pub(crate) fn finish(&mut self) {
        self.send(Method::ChannelFlow { active: true });
        self.until(|method, _| matches!(method, Method::ChannelFlowOk { .. }));
    }

    /// Publishes so many copies of a message, and commits them.
    pub(crate) fn commit(&mut self, count: u64, draft: &Draft) {
        let mut scratch = Vec::new();
        for _ in 0..count {
            self.write(draft, &mut scratch);
        }
        self.send(Method::TxCommit);
        self.until(|method, _| method == Method::TxCommitOk);
    }

    /// Sends what is written, and reads methods until `is_last` says so. That may write more.
    fn until(&mut self, mut is_last: impl FnMut(Method<'_>, &mut Vec<u8>) -> bool) {
        loop {
            while let Some(frame) = Frame::parse(&self.input[self.unread.clone()], FRAME_MAX).unwrap() {
                self.unread.start += frame.wire_len();
                let Some(method) = (frame.kind == FrameKind::Method).then(|| Method::decode(frame.payload).unwrap())
                else {
                    continue;
                };
                assert!(
                    !matches!(
                        method,
                        Method::ChannelClose { .. }
                            | Method::ConnectionClose { .. }
                            | Method::BasicNack { .. }
                            | Method::BasicReturn { .. }
                    ),
                    "{method:?}"
                );
                if is_last(method, &mut self.out) {
                    return;
                }
            }
            self.flush();
            self.input.copy_within(self.unread.clone(), 0);
            let (kept, read) = (self.unread.len(), self.stream.read(&mut self.input[self.unread.len()..]).unwrap());
            assert!(read > 0, "the broker has hung up");
            self.unread = 0..kept + read;
        }
    }

    fn flush(&mut self) {
        self.stream.write_all(&self.out).unwrap();
        self.out.clear();
    }

    fn await_confirms(&mut self, allowed: u64) {
        let (published, mut confirmed) = (self.published, self.confirmed);
        if published - confirmed > allowed {
            self.until(|method, _| {
                if let Method::BasicAck { delivery_tag, .. } = method {
                    confirmed = delivery_tag;
                }
                published - confirmed <= allowed
            });
        }
        self.confirmed = confirmed;
    }

    fn write(&mut self, draft: &Draft, scratch: &mut Vec<u8>) {
        let (expiration, headers) = (
            draft.ttl_ms.map(|ttl_ms| ttl_ms.to_string()),
            Some(draft.headers.as_table()).filter(|headers| !headers.is_empty()),
        );
        let expiration = expiration.as_ref().map(|text| Short(text.as_bytes()));
        scratch.clear();
        Properties {
            delivery_mode: Some(draft.delivery_mode),
            priority: draft.priority,
            headers,
            expiration,
            message_id: draft.message_id.as_ref().map(|id| Short(id)),
            ..Properties::default()
        }
        .encode(scratch);
        let (exchange, routing_key) = (Short(draft.exchange.as_bytes()), Short(draft.key.as_bytes()));
        Method::BasicPublish { exchange, routing_key, mandatory: true, immediate: false }.write_frame(&mut self.out, 1);
        write_content_header(&mut self.out, 1, draft.body_bytes, scratch);
        for start in (0..draft.body_bytes).step_by(BODY_PIECE.len()) {
            write_body(&mut self.out, 1, &BODY_PIECE[..BODY_PIECE.len().min(draft.body_bytes - start)], FRAME_MAX);
            if self.out.len() >= FLUSH_BYTES {
                self.flush();
            }
        }
        self.published += 1;
    }

    /// Publishes with confirms, and returns the rate.
    pub(crate) fn publish(&mut self, count: u64, mut shape: impl FnMut(u64, &mut Draft)) -> f64 {
        let (began, mut scratch) = (Instant::now(), Vec::new());
        let mut draft = Draft::new("q");
        for number in 0..count {
            draft.headers.clear();
            shape(number, &mut draft);
            self.write(&draft, &mut scratch);
            if number % 250 == 249 {
                self.flush();
                self.await_confirms(WINDOW - 250);
            }
        }
        self.await_confirms(0);
        count as f64 / began.elapsed().as_secs_f64()
    }

    pub(crate) fn subscribe(&mut self, queue: &str, prefetch_count: u16) -> &mut Self {
        self.subscribe_with(queue, prefetch_count, Table::default())
    }

    pub(crate) fn subscribe_with(&mut self, queue: &str, prefetch_count: u16, arguments: Table<'_>) -> &mut Self {
        Method::BasicQos { prefetch_size: 0, prefetch_count, global: false }.write_frame(&mut self.out, 1);
        self.consume(queue, arguments);
        self.flush();
        self
    }

    pub(crate) fn add_consumer(&mut self, queue: &str) {
        self.consume(queue, Table::default());
    }

    fn consume(&mut self, queue: &str, arguments: Table<'_>) {
        self.send(Method::BasicConsume {
            queue,
            consumer_tag: "",
            no_local: false,
            no_ack: false,
            exclusive: false,
            no_wait: true,
            arguments,
        });
    }

    /// Receives so many messages, and gives each back.
    pub(crate) fn requeue(&mut self, count: u64) {
        self.until(|method, out| {
            let Method::BasicDeliver { delivery_tag, .. } = method else { return false };
            Method::BasicNack { delivery_tag, multiple: false, requeue: true }.write_frame(out, 1);
            delivery_tag == count
        });
        self.flush();
    }

    /// Receives so many messages, acknowledging once for every `per_ack` if that is not zero. Returns the rate.
    pub(crate) fn receive(&mut self, count: u64, per_ack: u64, mut on_each: impl FnMut()) -> f64 {
        let (began, mut received) = (Instant::now(), 0);
        self.until(|method, out| {
            let Method::BasicDeliver { delivery_tag, .. } = method else { return false };
            on_each();
            received += 1;
            if per_ack > 0 && (received % per_ack == 0 || received == count) {
                Method::BasicAck { delivery_tag, multiple: true }.write_frame(out, 1);
            }
            received == count
        });
        self.flush();
        count as f64 / began.elapsed().as_secs_f64()
    }

    /// Acknowledges each message that `succeeds`, which is given its exchange, and rejects the others. It ends once so
    /// many are acknowledged.
    pub(crate) fn handle(&mut self, mut count: u64, mut succeeds: impl FnMut(&[u8]) -> bool) {
        self.until(|method, out| {
            let Method::BasicDeliver { delivery_tag, exchange, .. } = method else { return false };
            if succeeds(exchange.0) {
                count -= 1;
                Method::BasicAck { delivery_tag, multiple: false }.write_frame(out, 1);
            } else {
                Method::BasicReject { delivery_tag, requeue: false }.write_frame(out, 1);
            }
            count == 0
        });
        self.flush();
    }

    /// Receives and acknowledges messages up to one that was published to `wanted`. Returns how many came before that.
    pub(crate) fn receive_until_exchange(&mut self, wanted: &str) -> u64 {
        let mut received: u64 = 0;
        self.until(|method, out| {
            let Method::BasicDeliver { delivery_tag, exchange, .. } = method else { return false };
            let is_wanted = exchange.0 == wanted.as_bytes();
            received += 1;
            if is_wanted || received.is_multiple_of(100) {
                Method::BasicAck { delivery_tag, multiple: true }.write_frame(out, 1);
            }
            is_wanted
        });
        self.finish();
        received - 1
    }

    /// The time from a transient publish to a queue that this client consumes from until the delivery.
    pub(crate) fn echo(&mut self, queue: &str) -> std::time::Duration {
        let began = Instant::now();
        self.write(&Draft { delivery_mode: 1, ..Draft::new(queue) }, &mut Vec::new());
        self.receive(1, 1, || {});
        began.elapsed()
    }
}
