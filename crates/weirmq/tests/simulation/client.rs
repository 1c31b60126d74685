//! An AMQP client that talks to the core through bytes in memory.

use std::collections::VecDeque;

use weirmq_core::{Broker, ConnectionId, Intake, Peer, Progress};
use weirmq_wire::{
    ContentHeader, Frame, FrameKind, Method, PROTOCOL_HEADER, Properties, Short, Table, TableBuf, Value,
};
use weirmq_wire::{write_body, write_content_header};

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
    intake: Intake,
    unsent: Vec<u8>,
    pub(crate) events: VecDeque<Event>,
    /// Whether it takes its output, as a client does that reads its socket.
    pub(crate) is_reading: bool,
}

impl Client {
    pub(crate) fn connect(broker: &mut Broker) -> Self {
        let address = ([127, 0, 0, 1], 5672).into();
        let (id, intake) = broker.connect(Peer { address, local: address, tls: Vec::new(), certified_user: None });
        let mut client =
            Self { id, intake, unsent: PROTOCOL_HEADER.to_vec(), events: VecDeque::new(), is_reading: true };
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
            method.write_frame(&mut client.unsent, 0);
        }
        client.send(Method::ChannelOpen);
        while client.turn(broker) {}
        assert_eq!(client.events.drain(..).next_back().unwrap().method(), Method::ChannelOpenOk);
        client
    }

    pub(crate) fn send(&mut self, method: Method<'_>) {
        method.write_frame(&mut self.unsent, 1);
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
        write_content_header(&mut self.unsent, 1, body.len(), &encoded);
        write_body(&mut self.unsent, 1, body, FRAME_MAX);
    }

    pub(crate) fn consume(&mut self, queue: &str, prefetch_count: u16) {
        self.send(Method::BasicQos { prefetch_size: 0, prefetch_count, global: false });
        let arguments = Table::default();
        self.send(Method::BasicConsume {
            queue,
            consumer_tag: queue,
            no_local: false,
            no_ack: false,
            exclusive: false,
            no_wait: true,
            arguments,
        });
    }

    /// Whether the broker has yet to carry out something that was sent.
    pub(crate) fn is_waiting(&self) -> bool {
        self.intake.has_commands() || !self.unsent.is_empty()
    }

    /// One turn with the broker, as a connection's task takes it. Returns whether another may achieve more.
    pub(crate) fn turn(&mut self, broker: &mut Broker) -> bool {
        let taken = if self.intake.has_commands() { 0 } else { self.intake.feed(&self.unsent) };
        self.unsent.drain(..taken);
        let progress = broker.receive(self.id, &mut self.intake);
        if let Progress::Login(_) = progress {
            broker.log_in(self.id, true);
        }
        let is_unfinished = match progress {
            Progress::Done => !self.unsent.is_empty(),
            Progress::Parked => false,
            Progress::More | Progress::Login(_) => true,
        };
        self.read(broker) || is_unfinished
    }

    /// Returns whether there was anything.
    pub(crate) fn read(&mut self, broker: &mut Broker) -> bool {
        if !self.is_reading {
            return false;
        }
        let bytes = broker.take_output(self.id).0.slices().collect::<Vec<_>>().concat();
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
        !bytes.is_empty()
    }
}
