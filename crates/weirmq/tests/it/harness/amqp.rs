//! Talking to a broker over AMQP, through lapin or frame by frame.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use weirmq_client::lapin::message::Delivery;
use weirmq_client::lapin::options::{BasicGetOptions, BasicPublishOptions};
use weirmq_client::lapin::types::{AMQPValue, FieldTable};
use weirmq_client::lapin::{self, BasicProperties, Channel, Connection};
use weirmq_wire::{Method, PROTOCOL_HEADER, Table};

use super::Server;

/// The mechanism and the response with which `guest` logs in.
pub(crate) const GUEST: (&str, &[u8]) = ("PLAIN", b"\0guest\0guest");

impl Server {
    pub(crate) fn broker(&self) -> weirmq_client::Broker {
        weirmq_client::Broker::new(self.url("amqp")).unwrap()
    }

    pub(crate) async fn connect_as(&self, login: &str, vhost: &str) -> lapin::Result<Connection> {
        Connection::connect(&format!("amqp://{login}@{}/{vhost}", self.address("amqp")), Default::default()).await
    }

    /// A channel with confirms. Its connection lasts as long as the test.
    pub(crate) async fn channel(&self) -> Channel {
        confirming(Box::leak(Box::new(self.broker().connect().await.unwrap()))).await
    }

    /// A connection that tells the broker its name.
    pub(crate) async fn connect_named(&self, login: &str, name: &str) -> Connection {
        let properties = lapin::ConnectionProperties::default().with_connection_name(name.into());
        Connection::connect(&format!("amqp://{login}@{}/%2F", self.address("amqp")), properties).await.unwrap()
    }
}

pub(crate) fn table<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    entries.into_iter().map(|(name, value)| (name.into(), value)).collect::<BTreeMap<_, _>>().into()
}

pub(crate) fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

pub(crate) async fn confirming(connection: &Connection) -> Channel {
    let channel = connection.create_channel().await.unwrap();
    channel.confirm_select(Default::default()).await.unwrap();
    channel
}

pub(crate) fn persistent() -> BasicProperties {
    BasicProperties::default().with_delivery_mode(2)
}

/// Publishes, and returns whether the broker has confirmed.
pub(crate) async fn send(
    channel: &Channel,
    (exchange, key): (&str, &str),
    body: &[u8],
    properties: BasicProperties,
) -> lapin::Result<bool> {
    Ok(channel
        .basic_publish(exchange.into(), key.into(), BasicPublishOptions::default(), body, properties)
        .await?
        .await?
        .is_ack())
}

/// Publishes the numbers from zero on, padded to `size`, and waits for the confirms.
pub(crate) async fn fill(channel: &Channel, route: (&str, &str), count: usize, size: usize) {
    let sends =
        (0..count).map(async |number| send(channel, route, format!("{number:<size$}").as_bytes(), persistent()).await);
    let confirms = futures_util::stream::iter(sends).buffered(200);
    assert!(confirms.all(async |confirmed| confirmed.unwrap()).await);
}

pub(crate) async fn take(channel: &Channel, queue: &str) -> Option<Delivery> {
    channel.basic_get(queue.into(), BasicGetOptions { no_ack: true }).await.unwrap().map(|message| message.delivery)
}

/// What follows the protocol header from a client that does not wait for the broker's answers. It allows two channels.
pub(crate) fn login_frames((mechanism, response): (&str, &[u8]), virtual_host: &str, heartbeat: u16) -> Vec<u8> {
    let mut bytes = Vec::new();
    for method in [
        Method::ConnectionStartOk { client_properties: Table::default(), mechanism, response, locale: "" },
        Method::ConnectionTuneOk { channel_max: 2, frame_max: 4096, heartbeat },
        Method::ConnectionOpen { virtual_host },
    ] {
        method.write_frame(&mut bytes, 0);
    }
    bytes
}

/// The protocol header, and the login of `guest` to the vhost `/`.
pub(crate) fn handshake(heartbeat: u16) -> Vec<u8> {
    [&PROTOCOL_HEADER[..], &login_frames(GUEST, "/", heartbeat)].concat()
}
