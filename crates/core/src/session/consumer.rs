//! A consumer, as its channel knows it.

use weirmq_wire::TableBuf;

use crate::ids::{ConnectionId, ConsumerId, QueueId};
use crate::time::Uptime;

/// Takes messages from one queue. One that is not subscribed only holds what it has yet to settle.
#[derive(Clone, Debug)]
pub struct Consumer {
    /// Its name within its channel.
    pub tag: Box<str>,
    /// Its queue.
    pub queue: QueueId,
    /// Whether a delivery is settled when it is sent.
    pub no_ack: bool,
    /// Whether it keeps other consumers off the queue.
    pub exclusive: bool,
    /// The most that it may hold, or zero for no limit.
    pub prefetch: u16,
    /// How many messages it holds.
    pub unacked: u64,
    /// As given.
    pub arguments: TableBuf,
    pub(super) serial: u64,
    pub(super) standing: Standing,
    /// The number of its last delivery among those of its connection.
    pub(super) last_served: u64,
    /// It holds a message that must not share its fate with others, and takes no other until then.
    pub(super) isolated_until: Option<Uptime>,
}

/// Why a consumer is or is not being offered messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    InLine,
    /// At its own limit, until it settles something.
    AtOwnLimit,
    /// On a list of those that wait for the channel's limit or for the socket.
    Listed,
    Cancelled,
    /// It stands for the channel's `basic.get`s on one queue.
    Getter,
}

impl Consumer {
    pub(super) fn new(queue: QueueId, standing: Standing) -> Self {
        Self {
            tag: Box::default(),
            queue,
            no_ack: false,
            exclusive: false,
            prefetch: 0,
            unacked: 0,
            arguments: TableBuf::new(),
            serial: 0,
            standing,
            last_served: 0,
            isolated_until: None,
        }
    }

    /// Its id, given where it stands.
    #[inline]
    pub(super) fn id(&self, connection: ConnectionId, channel: u16, index: u32) -> ConsumerId {
        ConsumerId { serial: self.serial, connection, channel, index }
    }

    pub(crate) fn is_in_line(&self) -> bool {
        self.standing == Standing::InLine
    }

    #[inline]
    pub(super) fn is_subscribed(&self) -> bool {
        !matches!(self.standing, Standing::Cancelled | Standing::Getter)
    }

    #[inline]
    pub(super) fn is_at_own_limit(&self) -> bool {
        self.isolated_until.is_some() || (self.prefetch > 0 && self.unacked >= self.prefetch.into())
    }
}
