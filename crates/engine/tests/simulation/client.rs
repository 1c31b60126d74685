//! An AMQP client that talks to the core through bytes in memory.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use weirmq_core::ConnectionId;
use weirmq_wire::{
    ContentHeader, Frame, FrameKind, Method, PROTOCOL_HEADER, Properties, Short, Table, TableBuf, Value,
};
use weirmq_wire::{write_body, write_content_header};

use crate::machine::{Machine, Socket};

const FRAME_MAX: u32 = 4096;

/// A method from the broker, with the message that it carries, if any.
#[derive(Clone, Debug)]
pub(crate) struct Event {
    method: Vec<u8>,
    properties: Vec<u8>,
    pub(crate) body: Vec<u8>,
    missing_bytes: Option<u64>,
}

impl Event {
    pub(crate) fn method(&self) -> Method<'_> {
        Method::decode(&self.method).unwrap()
    }

    pub(crate) fn header(&self, name: &str) -> Option<Value<'_>> {
        Properties::decode(&self.properties).unwrap().headers?.get(name)
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// The tag and the redelivered flag, if it is a delivery.
    pub(crate) fn delivery(&self) -> Option<(u64, bool)> {
        match self.method() {
            Method::BasicDeliver { delivery_tag, redelivered, .. }
            | Method::BasicGetOk { delivery_tag, redelivered, .. } => Some((delivery_tag, redelivered)),
            _ => None,
        }
    }

    pub(crate) fn tag(&self) -> u64 {
        self.delivery().unwrap().0
    }
}

/// One connection, with one channel.
pub(crate) struct Client {
    pub(crate) id: ConnectionId,
    socket: Rc<RefCell<Socket>>,
    is_open: bool,
    /// What has come since the channel was opened.
    pub(crate) events: VecDeque<Event>,
}

impl Client {
    /// Sends the whole handshake, and does not wait.
    pub(crate) fn connect(machine: &mut Machine) -> Self {
        let socket = Rc::new(RefCell::new(Socket {
            inbound: PROTOCOL_HEADER.to_vec(),
            read_bytes: usize::MAX,
            outbound: Vec::new(),
            is_fast: true,
            is_writing: false,
        }));
        let mut client = Self { id: machine.connect(socket.clone()), socket, is_open: false, events: VecDeque::new() };
        let capabilities = TableBuf::new().with("connection.blocked", Value::Bool(true));
        let properties = TableBuf::new().with("capabilities", &capabilities);
        for method in [
            Method::ConnectionStartOk {
                client_properties: properties.as_table(),
                mechanism: "PLAIN",
                response: b"\0guest\0guest",
                locale: "en_US",
            },
            Method::ConnectionTuneOk { channel_max: 1, frame_max: FRAME_MAX, heartbeat: 0 },
            Method::ConnectionOpen { virtual_host: "/" },
        ] {
            method.write_frame(&mut client.socket.borrow_mut().inbound, 0);
        }
        client.send(Method::ChannelOpen);
        client
    }

    pub(crate) fn send(&mut self, method: Method<'_>) {
        method.write_frame(&mut self.socket.borrow_mut().inbound, 1);
    }

    pub(crate) fn publish(
        &mut self,
        (exchange, key): (&str, &str),
        mandatory: bool,
        properties: Properties<'_>,
        body: &[u8],
    ) {
        self.send(Method::BasicPublish {
            exchange: Short(exchange.as_bytes()),
            routing_key: Short(key.as_bytes()),
            mandatory,
            immediate: false,
        });
        let mut encoded = Vec::new();
        properties.encode(&mut encoded);
        write_content_header(&mut self.socket.borrow_mut().inbound, 1, body.len(), &encoded);
        write_body(&mut self.socket.borrow_mut().inbound, 1, body, FRAME_MAX);
    }

    pub(crate) fn set_prefetch(&mut self, prefetch_count: u16, global: bool) {
        self.send(Method::BasicQos { prefetch_size: 0, prefetch_count, global });
    }

    pub(crate) fn subscribe(&mut self, queue: &str, consumer_tag: &str, no_ack: bool) {
        self.send(Method::BasicConsume {
            queue,
            consumer_tag,
            no_local: false,
            no_ack,
            exclusive: false,
            no_wait: true,
            arguments: Table::default(),
        });
    }

    /// Makes the broker read in pieces of about so many frames.
    pub(crate) fn limit_reads(&mut self, frames: usize) {
        self.socket.borrow_mut().read_bytes = frames * FRAME_MAX as usize;
    }

    /// While a socket is not fast, each write lasts until it is [finished](Self::finish_write).
    pub(crate) fn set_fast(&mut self, is_fast: bool) {
        let mut socket = self.socket.borrow_mut();
        socket.is_fast = is_fast;
        socket.is_writing &= !is_fast;
    }

    pub(crate) fn finish_write(&mut self) {
        self.socket.borrow_mut().is_writing = false;
    }

    /// Turns what has arrived into events.
    pub(crate) fn read(&mut self) {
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
