//! From the protocol header to `connection.open-ok`.

use std::net::SocketAddr;
use std::time::Duration;

use weirmq_wire::{FRAME_MIN_BYTES, Method, Table, TableBuf, Value};

use crate::error::{Error, refusal, refuse};
use crate::hub::Hub;
use crate::options::Options;
use crate::time::Uptime;

/// The release of RabbitMQ that the broker matches. Frameworks and tools choose their requests by it.
#[doc(hidden)]
pub const RABBITMQ_VERSION: &str = "4.2.0";

const CAPABILITIES: [&str; 10] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
    "weirmq.move",
];

/// What the server knows about the other end of a socket.
#[derive(Clone, Debug)]
pub struct Peer {
    /// Its address.
    pub address: SocketAddr,
    /// Ours.
    pub local: SocketAddr,
    /// With TLS, facts about the session under the names that the HTTP API gives them.
    pub tls: Vec<(&'static str, String)>,
    /// The user that its certificate names.
    pub certified_user: Option<String>,
}

/// What a client has said about itself, and what has been agreed with it.
#[derive(Clone, Debug, Default)]
pub struct Client {
    /// Empty until it has logged in.
    pub user: String,
    /// How it logged in.
    pub mechanism: String,
    /// As given.
    pub properties: TableBuf,
    /// The most channels that it may open.
    pub channel_max: u16,
    /// The largest frame.
    pub frame_max: u32,
    /// The heartbeat timeout, or zero for none.
    pub heartbeat_s: u16,
    /// The shortest time that it took to answer during the handshake.
    pub round_trip: Option<Duration>,
    pub(super) hears_cancels: bool,
    pub(super) hears_blocked: bool,
    pub(super) hears_refused_login: bool,
    /// py-amqp takes a broker that is not RabbitMQ to follow the specification, where any prefetch covers the channel.
    pub(super) shares_prefetch: bool,
}

/// A password for the server to check. Tell the broker the result with [`Broker::log_in`](crate::Broker::log_in).
pub struct Login {
    /// What the client gave.
    pub password: Vec<u8>,
    /// The user's, if there is such a user.
    pub hash: Option<String>,
}

pub(super) fn write_start(hub: &Hub, peer: &Peer, out: &mut Vec<u8>) {
    let capabilities: TableBuf = CAPABILITIES.map(|name| (name, Value::Bool(true))).into_iter().collect();
    let properties = TableBuf::new()
        .with("capabilities", &capabilities)
        .with("cluster_name", hub.cluster_name())
        .with("information", "Licensed under the Apache License, Version 2.0.")
        .with("platform", "Rust")
        .with("product", "WeirMQ")
        .with("version", RABBITMQ_VERSION)
        .with("weirmq_version", env!("CARGO_PKG_VERSION"));
    let mechanisms = offered(hub.options(), peer).collect::<Vec<_>>().join(" ");
    let (server_properties, mechanisms) = (properties.as_table(), mechanisms.as_bytes());
    Method::ConnectionStart { version_major: 0, version_minor: 9, server_properties, mechanisms, locales: b"en_US" }
        .write_frame(out, 0);
}

fn offered<'a>(options: &'a Options, peer: &Peer) -> impl Iterator<Item = &'static str> + use<'a> {
    let has_tls = !peer.tls.is_empty();
    options.mechanisms.iter().copied().filter(move |mechanism| has_tls || *mechanism != "EXTERNAL")
}

impl Client {
    pub(super) fn note_answer(&mut self, asked: Uptime, now: Uptime) {
        self.round_trip = self.round_trip.into_iter().chain([now.since(asked)]).min();
    }

    /// Takes in `connection.start-ok`. Returns the password, unless a certificate stands for it.
    pub(super) fn introduce(
        &mut self,
        properties: Table<'_>,
        mechanism: &str,
        response: &[u8],
        peer: &Peer,
        options: &Options,
    ) -> Result<Option<Vec<u8>>, Error> {
        let capabilities =
            if let Some(Value::Table(table)) = properties.get("capabilities") { table } else { Table::default() };
        let can = |name| capabilities.get(name) == Some(Value::Bool(true));
        (self.hears_cancels, self.hears_blocked) = (can("consumer_cancel_notify"), can("connection.blocked"));
        self.hears_refused_login = can("authentication_failure_close");
        self.shares_prefetch = properties.get("product").and_then(|product| product.as_str()) == Some("py-amqp");
        (self.properties, self.mechanism) = (properties.into(), mechanism.to_owned());
        if !offered(options, peer).any(|known| known == mechanism) {
            refuse!(CommandInvalid, "invalid authentication mechanism '{mechanism}'");
        }
        let credentials = match mechanism {
            "EXTERNAL" => peer.certified_user.as_ref().map(|user| (user.as_bytes(), None)),
            "AMQPLAIN" => Table::parse(response)
                .ok()
                .and_then(|table| Some((table.get("LOGIN")?.as_bytes()?, Some(table.get("PASSWORD")?.as_bytes()?)))),
            _ => match response.splitn(3, |byte| *byte == 0).collect::<Vec<_>>()[..] {
                [_, user, password] => Some((user, Some(password))),
                _ => None,
            },
        };
        let (user, password) = credentials.ok_or_else(|| self.refused_login(""))?;
        self.user = String::from_utf8_lossy(user).into_owned();
        Ok(password.map(<[u8]>::to_vec))
    }

    /// Refuses a user whose credentials were right, if they may not log in from there.
    pub(super) fn check_user(&self, peer: &Peer, hub: &Hub) -> Result<(), Error> {
        if !hub.users().contains_key(&self.user) {
            return Err(self.refused_login(""));
        } else if hub.options().loopback_users.contains(&self.user) && !peer.address.ip().to_canonical().is_loopback() {
            let cure = "create another user, or start an empty broker with WEIRMQ_DEFAULT_USER and WEIRMQ_DEFAULT_PASS";
            return Err(self.refused_login(&format!(" User '{}' may log in from localhost only: {cure}.", self.user)));
        }
        Ok(())
    }

    pub(super) fn refused_login(&self, more: &str) -> Error {
        refusal!(AccessRefused, "Login was refused using authentication mechanism {}.{more}", self.mechanism)
    }

    /// Takes in `connection.tune-ok`. A client that asks for no limit gets the broker's.
    pub(super) fn tune(
        &mut self,
        channel_max: u16,
        frame_max: u32,
        heartbeat_s: u16,
        options: &Options,
    ) -> Result<(), Error> {
        let agree = |name: &str, asked: u32, min: u32, max: u32| match asked {
            0 => Ok(max),
            _ if asked < min => {
                refuse!(NotAllowed, "negotiated {name} = {asked} is lower than the minimum allowed value ({min})")
            }
            _ if asked > max => {
                refuse!(NotAllowed, "negotiated {name} = {asked} is higher than the maximum allowed value ({max})")
            }
            _ => Ok::<_, Error>(asked),
        };
        let most_channels = if options.channel_max == 0 { u16::MAX } else { options.channel_max };
        self.channel_max = agree("channel_max", channel_max.into(), 1, most_channels.into())? as u16;
        self.frame_max = agree("frame_max", frame_max, FRAME_MIN_BYTES, options.frame_max)?;
        self.heartbeat_s = heartbeat_s;
        Ok(())
    }
}
