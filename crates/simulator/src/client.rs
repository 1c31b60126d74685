//! An AMQP client that talks to the core through bytes in memory.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use fastrand::Rng;
use weirmq_core::ConnectionId;
use weirmq_wire::{
    ContentHeader, Frame, FrameKind, Method, PROTOCOL_HEADER, Properties, Short, Table, TableBuf, Value,
};
use weirmq_wire::{write_body, write_content_header};

use crate::machine::{Machine, Socket};

const FRAME_MAX: u32 = 4096;

/// A method from the broker, with the message that it carries, if any.
#[derive(Clone, Debug)]
pub struct Event {
    pub(crate) channel: u16,
    method: Vec<u8>,
    properties: Vec<u8>,
    pub(crate) body: Vec<u8>,
    missing_bytes: Option<u64>,
}

impl Event {
    /// The decoded method.
    pub fn method(&self) -> Method<'_> {
        Method::decode(&self.method).unwrap()
    }

    /// A header of the message, if it has that one.
    pub fn header(&self, name: &str) -> Option<Value<'_>> {
        let properties = Some(&self.properties).filter(|encoded| !encoded.is_empty())?;
        Properties::decode(properties).unwrap().headers?.get(name)
    }

    /// The body, which must be UTF-8.
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// The tag and the redelivered flag, if it is a delivery.
    pub fn delivery(&self) -> Option<(u64, bool)> {
        match self.method() {
            Method::BasicDeliver { delivery_tag, redelivered, .. }
            | Method::BasicGetOk { delivery_tag, redelivered, .. } => Some((delivery_tag, redelivered)),
            _ => None,
        }
    }

    /// The delivery tag. It must be a delivery.
    pub fn tag(&self) -> u64 {
        self.delivery().unwrap().0
    }
}

/// One connection, which begins with one channel.
pub struct Client {
    /// The broker's id for the connection.
    pub id: ConnectionId,
    socket: Rc<RefCell<Socket>>,
    /// The one that it sends on.
    channel: u16,
    is_open: bool,
    /// What has come since the channel was opened.
    pub events: VecDeque<Event>,
}

impl Client {
    /// Sends the whole handshake, and does not wait.
    pub fn connect(machine: &mut Machine) -> Self {
        Self::connect_to(machine, "/")
    }

    /// Like [`connect`](Self::connect), to another vhost than `/`.
    pub fn connect_to(machine: &mut Machine, virtual_host: &str) -> Self {
        let socket = Rc::new(RefCell::new(Socket::new(PROTOCOL_HEADER.to_vec())));
        let id = machine.connect(socket.clone());
        let mut client = Self { id, socket, channel: 1, is_open: false, events: VecDeque::new() };
        let capabilities = TableBuf::new().with("connection.blocked", Value::Bool(true));
        let properties = TableBuf::new().with("capabilities", &capabilities);
        for method in [
            Method::ConnectionStartOk {
                client_properties: properties.as_table(),
                mechanism: "PLAIN",
                response: b"\0guest\0guest",
                locale: "en_US",
            },
            Method::ConnectionTuneOk { channel_max: 64, frame_max: FRAME_MAX, heartbeat: 0 },
            Method::ConnectionOpen { virtual_host },
        ] {
            method.write_frame(&mut client.socket.borrow_mut().inbound, 0);
        }
        client.send(Method::ChannelOpen);
        client
    }

    /// Sends a method, and does not wait.
    pub fn send(&mut self, method: Method<'_>) {
        method.write_frame(&mut self.socket.borrow_mut().inbound, self.channel);
    }

    /// Sends a message to an exchange with a routing key, and does not wait.
    pub fn publish(&mut self, (exchange, key): (&str, &str), mandatory: bool, properties: Properties<'_>, body: &[u8]) {
        self.send(Method::BasicPublish {
            exchange: Short(exchange.as_bytes()),
            routing_key: Short(key.as_bytes()),
            mandatory,
            immediate: false,
        });
        let mut encoded = Vec::new();
        properties.encode(&mut encoded);
        write_content_header(&mut self.socket.borrow_mut().inbound, self.channel, body.len(), &encoded);
        write_body(&mut self.socket.borrow_mut().inbound, self.channel, body, FRAME_MAX);
    }

    /// Sends `basic.qos`.
    pub fn set_prefetch(&mut self, prefetch_count: u16, global: bool) {
        self.send(Method::BasicQos { prefetch_size: 0, prefetch_count, global });
    }

    /// Sends `basic.consume`, and asks for no answer.
    pub fn subscribe(&mut self, queue: &str, consumer_tag: &str, no_ack: bool) {
        self.subscribe_with(queue, consumer_tag, no_ack, Table::default());
    }

    /// Like [`subscribe`](Self::subscribe), with arguments.
    pub fn subscribe_with(&mut self, queue: &str, consumer_tag: &str, no_ack: bool, arguments: Table<'_>) {
        self.send(Method::BasicConsume {
            queue,
            consumer_tag,
            no_local: false,
            no_ack,
            exclusive: false,
            no_wait: true,
            arguments,
        });
    }

    /// Retry-After, for a delivery that it holds.
    pub fn ask_to_wait(&mut self, tag: u64, scope: &str, wait_ms: u64) {
        let headers = [("x-delivery-tag", tag), ("x-retry-after", wait_ms)];
        let headers: TableBuf = headers.into_iter().map(|(name, number)| (name, Value::I64(number as i64))).collect();
        let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
        self.publish(("amq.retry-after", scope), false, properties, &[]);
    }

    /// Sends on another channel than the first.
    pub fn on_channel(&mut self, channel: u16, send: impl FnOnce(&mut Self)) {
        self.channel = channel;
        send(self);
        self.channel = 1;
    }

    /// Mixes the frames of the channels in all that was sent after so many [unread bytes](Self::unread_bytes).
    pub(crate) fn interleave_from(&mut self, start: usize, random: &mut Rng) {
        let inbound = &mut self.socket.borrow_mut().inbound;
        let (bytes, mut channels) = (inbound.split_off(start), BTreeMap::<u16, VecDeque<&[u8]>>::new());
        let mut rest = &bytes[..];
        while let Some(frame) = Frame::parse(rest, FRAME_MAX).unwrap() {
            channels.entry(frame.channel).or_default().push_back(rest.split_off(..frame.wire_len()).unwrap());
        }
        while let Some(frames) = random.choice(channels.values_mut()) {
            inbound.extend(frames.pop_front().unwrap());
            channels.retain(|_, frames| !frames.is_empty());
        }
    }

    /// How much it has sent that the broker has not read.
    pub fn unread_bytes(&self) -> usize {
        self.socket.borrow().inbound.len()
    }

    /// Makes the broker read in pieces of at most this size.
    pub(crate) fn limit_reads(&mut self, bytes: usize) {
        self.socket.borrow_mut().read_bytes = bytes;
    }

    /// From now on, what it sends reaches the broker only as it is [let through](Self::let_through).
    pub fn slow_down_input(&mut self) {
        self.socket.borrow_mut().arrived_bytes.get_or_insert(0);
    }

    /// Lets so much more of its slowed input arrive.
    pub fn let_through(&mut self, bytes: usize) {
        let mut socket = self.socket.borrow_mut();
        socket.arrived_bytes = socket.arrived_bytes.map(|arrived| socket.inbound.len().min(arrived + bytes));
    }

    /// While a socket is not fast, each write lasts until it is [taken](Self::take_written).
    /// A fast one delays no input.
    pub fn set_fast(&mut self, is_fast: bool) {
        let mut socket = self.socket.borrow_mut();
        socket.is_fast = is_fast;
        if is_fast {
            (socket.unwritten_bytes, socket.arrived_bytes) = (0, None);
        }
    }

    pub(crate) fn finish_write(&mut self) {
        self.take_written(usize::MAX);
    }

    /// Lets a write go on by so much.
    pub fn take_written(&mut self, bytes: usize) {
        let mut socket = self.socket.borrow_mut();
        socket.unwritten_bytes = socket.unwritten_bytes.saturating_sub(bytes);
    }

    /// Turns what has arrived into events.
    pub fn read(&mut self) {
        let bytes = std::mem::take(&mut self.socket.borrow_mut().outbound);
        let mut rest = &bytes[..];
        while let Some(frame) = Frame::parse(rest, FRAME_MAX).unwrap() {
            rest = &rest[frame.wire_len()..];
            let last = self.events.back_mut();
            match (frame.kind, last) {
                (FrameKind::Header, Some(event)) => {
                    let header = ContentHeader::decode(frame.payload).unwrap();
                    (event.properties, event.missing_bytes) = (header.properties.to_vec(), Some(header.body_bytes));
                }
                (FrameKind::Body, Some(event)) => {
                    event.body.extend(frame.payload);
                    event.missing_bytes = Some(event.missing_bytes.unwrap() - frame.payload.len() as u64);
                }
                _ => self.events.push_back(Event {
                    channel: frame.channel,
                    method: frame.payload.to_vec(),
                    properties: Vec::new(),
                    body: Vec::new(),
                    missing_bytes: None,
                }),
            }
        }
        assert!(
            rest.is_empty() && self.events.back().is_none_or(|event| event.missing_bytes.unwrap_or(0) == 0),
            "output ends within a message"
        );
        while !self.is_open
            && let Some(event) = self.events.pop_front()
        {
            self.is_open = event.method() == Method::ChannelOpenOk;
        }
    }
}
