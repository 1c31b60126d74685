//! A consumer, as its channel knows it.

use std::time::Duration;

use weirmq_wire::TableBuf;

use crate::ids::{ConnectionId, ConsumerId, QueueId};
use crate::time::Uptime;

/// A long hold is forgotten after this many times as much work.
const FADING: u64 = 16;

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
    pub(super) state: ConsumerState,
    /// The number of its last delivery among those of its connection.
    pub(super) last_served: u64,
    /// It holds a message that must not share its fate with others, and takes no other until then.
    pub(super) isolated_until: Option<Uptime>,
    /// When it last settled a message, or got one while it held none.
    pub(super) progressed_at: Uptime,
    /// The longest time between two such moments, which fades as it works. Zero until it has settled one.
    pub(super) longest_hold_ns: u64,
}

/// Why a consumer is or is not being offered messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ConsumerState {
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
    pub(super) fn new(queue: QueueId, state: ConsumerState) -> Self {
        Self {
            tag: Box::default(),
            queue,
            no_ack: false,
            exclusive: false,
            prefetch: 0,
            unacked: 0,
            arguments: TableBuf::new(),
            serial: 0,
            state,
            last_served: 0,
            isolated_until: None,
            progressed_at: Uptime::default(),
            longest_hold_ns: 0,
        }
    }

    /// Its id, given where it stands.
    #[inline]
    pub(super) fn id(&self, connection: ConnectionId, channel: u16, index: u32) -> ConsumerId {
        ConsumerId { serial: self.serial, connection, channel, index }
    }

    /// For how long it has held messages without settling any.
    #[doc(hidden)]
    pub fn held_for(&self, now: Uptime) -> Option<Duration> {
        (self.unacked > 0).then(|| now.since(self.progressed_at))
    }

    /// The longest that it has lately taken to settle its next message, once it has settled one.
    #[doc(hidden)]
    pub fn usual_hold(&self) -> Option<Duration> {
        (self.longest_hold_ns > 0).then(|| Duration::from_nanos(self.longest_hold_ns))
    }

    #[inline]
    pub(super) fn note_settled(&mut self, now: Uptime) {
        let hold_ns = now.0.saturating_sub(self.progressed_at.0);
        self.longest_hold_ns = self.longest_hold_ns.saturating_sub(hold_ns / FADING).max(hold_ns | 1);
        self.progressed_at = now;
    }

    pub(crate) fn is_in_line(&self) -> bool {
        self.state == ConsumerState::InLine
    }

    #[inline]
    pub(super) fn is_subscribed(&self) -> bool {
        !matches!(self.state, ConsumerState::Cancelled | ConsumerState::Getter)
    }

    #[inline]
    pub(super) fn is_at_own_limit(&self) -> bool {
        self.isolated_until.is_some() || (self.prefetch > 0 && self.unacked >= self.prefetch.into())
    }
}
