//! A connection: its stages, its channels, and the answers that they owe.

mod closing;
mod commands;
mod look_ahead;
mod opening;

use std::collections::BTreeMap;

use weirmq_wire::MethodId;

pub(crate) use self::commands::Step;
use super::consumer::ConsumerState;
use super::handshake::{Client, Peer};
use super::{Channel, Deliveries, Intake, Link, Outgoing};
use crate::access::OpenConnections;
use crate::agenda::Task;
use crate::context::Context;
use crate::hub::Hub;
use crate::ids::{ConnectionId, QueueId, VhostId};
use crate::time::{Timestamp, Uptime};
use crate::wait::{Wait, Waiter};

/// How many of the consumers that wait for the socket are called back before they have had their turns.
const MAX_CALLED_AT_ONCE: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Stage {
    Greeting,
    /// With when the broker asked.
    Starting(Uptime),
    /// With the hash that the password is being checked against.
    LoggingIn(Option<String>),
    Tuning(Uptime),
    Opening,
    Open,
    /// The broker has sent `connection.close`.
    Closing,
    /// The client has sent `connection.close`, and what it held is on its way back.
    Leaving,
    /// The broker has answered the client's `connection.close`.
    CloseAnswered,
    Closed,
}

/// An AMQP connection, at any stage.
pub struct Connection {
    link: Link,
    stage: Stage,
    channels: BTreeMap<u16, Box<Channel>>,
    /// The channels whose replies wait.
    replying: Vec<u16>,
    since: Timestamp,
    received_bytes: u64,
    sent_bytes: u64,
    /// What its next command waits for.
    parked: Option<Wait>,
    /// The queue that has to be served in its next turn.
    owed_service: Option<QueueId>,
}

impl Connection {
    pub(crate) fn new(id: ConnectionId, peer: Peer, hub: &Hub) -> (Self, Intake) {
        let connection = Self {
            link: Link::new(id, peer),
            stage: Stage::Greeting,
            channels: BTreeMap::new(),
            replying: Vec::new(),
            since: hub.now().wall,
            received_bytes: 0,
            sent_bytes: 0,
            parked: None,
            owed_service: None,
        };
        (connection, Intake::new(&hub.context.options, &hub.context.limits))
    }

    /// Its id.
    pub fn id(&self) -> ConnectionId {
        self.link.id
    }

    /// Its addresses.
    pub fn peer(&self) -> &Peer {
        &self.link.peer
    }

    /// Its user and its agreed limits.
    pub fn client(&self) -> &Client {
        &self.link.client
    }

    /// Its vhost, while it is open.
    pub fn vhost(&self) -> Option<VhostId> {
        (self.stage == Stage::Open).then_some(self.link.vhost)
    }

    /// When it was accepted.
    pub fn since(&self) -> Timestamp {
        self.since
    }

    /// How many bytes it has received and sent.
    pub fn traffic(&self) -> (u64, u64) {
        (self.received_bytes, self.sent_bytes)
    }

    /// Whether an alarm holds it.
    pub fn is_blocked(&self) -> bool {
        self.link.is_blocked()
    }

    /// Whether it only waits for the client's last word.
    /// Some clients take it for an error if the broker hangs up first.
    pub fn is_closing(&self) -> bool {
        matches!(self.stage, Stage::Closing | Stage::Leaving | Stage::CloseAnswered)
    }

    /// Whether its socket is to be closed, once the output is sent.
    pub fn is_closed(&self) -> bool {
        self.stage == Stage::Closed
    }

    /// Its channels, by number.
    pub fn channels(&self) -> impl ExactSizeIterator<Item = &Channel> {
        self.channels.values().map(Box::as_ref)
    }

    /// The channel with this number.
    pub fn channel(&self, number: u16) -> Option<&Channel> {
        self.channels.get(&number).map(Box::as_ref)
    }

    #[inline]
    pub(crate) fn deliveries(&mut self, channel: u16) -> Option<(&mut Deliveries, &mut Link)> {
        Some((&mut self.channels.get_mut(&channel)?.deliveries, &mut self.link))
    }

    /// Whether it is the broker, and not the client, that keeps its next command waiting.
    pub(crate) fn is_held_up(&self) -> bool {
        self.parked.is_some_and(|wait| wait != Wait::Output)
    }

    /// Applies the present users and permissions to the connection, and has its consumers reviewed.
    pub(crate) fn review(&mut self, hub: &mut Hub) {
        let Some(vhost) = self.vhost() else { return };
        if let Err(error) = OpenConnections::check_entry(&self.link.client.user, vhost, &hub.access) {
            return self.fail(0, &error, MethodId::default(), hub);
        }
        for channel in self.channels.values_mut() {
            channel.deliveries.review_soon(&mut hub.context);
        }
        hub.context.steps += self.channels.len() as u64;
        // A command that waits may have to be refused now.
        if self.parked.is_some() {
            hub.context.woken.push(self.link.id);
        }
    }

    pub(crate) fn review_channel(&mut self, number: u16, hub: &mut Hub) {
        let Some((deliveries, link)) = self.deliveries(number) else { return };
        if let Err(error) = deliveries.review(link, hub) {
            self.fail(number, &error, MethodId::default(), hub);
            if self.parked.is_some() {
                hub.context.woken.push(self.link.id);
            }
        }
    }

    fn note_replies(&mut self, number: u16) {
        if !self.replying.contains(&number) {
            self.replying.push(number);
        }
    }

    /// Sends the replies that no longer have to wait, and sees to it that the others are sent when they can be.
    #[inline]
    fn flush(&mut self, hub: &mut Hub) {
        if self.replying.is_empty() {
            return;
        }
        let waiter = Waiter::Replies(self.link.id);
        if let Some(Err(wait)) = self.link.awaited_sweep.map(|last| hub.sweeps.require_ended(last)) {
            return hub.context.wait(waiter, wait);
        }
        self.link.awaited_sweep = None;
        let mut earliest = None;
        self.replying.retain(|number| {
            let Some(channel) = self.channels.get_mut(number) else { return false };
            hub.context.activity.confirms_sent +=
                channel.replies.flush(hub.context.journal.synced(), *number, &mut self.link.outbox);
            earliest = earliest.into_iter().chain(channel.replies.awaited()).min();
            !channel.replies.is_empty()
        });
        hub.context.steps += self.replying.len() as u64 / 4;
        if let Some(batch) = earliest {
            hub.context.wait(waiter, Wait::Sync(batch));
        }
    }

    /// Sees to it that all it has to say is sent.
    #[inline]
    pub(crate) fn send(&mut self, hub: &mut Hub) {
        self.flush(hub);
        self.link.signal(&mut hub.context);
    }

    /// The socket has taken so many bytes in all, and `is_writing` unless that is all that it was given.
    #[inline]
    pub(crate) fn note_written(&mut self, total_bytes: u64, is_writing: bool, context: &mut Context) {
        self.sent_bytes = total_bytes;
        self.link.note_written(total_bytes, is_writing, context);
    }

    /// Also returns whether it has to hear when this has been sent.
    pub(crate) fn take_outgoing(&mut self, hub: &mut Hub) -> (Outgoing, bool) {
        let (outgoing, has_more) = self.link.take_outgoing(&mut hub.context);
        // Publishers deliver to a lone consumer while this is being sent. If it had to fetch each lot itself, they
        // would outrun it, and the queue would spill to disk.
        if self.link.listed.len() == 1
            && self.owed_service.is_none()
            && let Some((_, channel, index)) = self.link.listed.pop_first()
        {
            self.owed_service = self.deliveries(channel).and_then(|(deliveries, _)| deliveries.rejoin_line(index, hub));
        }
        (outgoing, has_more || self.owed_service.is_some() || self.parked == Some(Wait::Output))
    }

    /// Calls back more of the consumers that wait for a channel's prefetch, or with channel zero for the socket.
    #[inline]
    pub(crate) fn call_back(&mut self, channel: u16, hub: &mut Hub) {
        if channel != 0 {
            if let Some((deliveries, _)) = self.deliveries(channel) {
                deliveries.follow_shared_limit(hub);
            }
        } else if !self.link.listed.is_empty() && !self.link.outbox.is_full(&hub.context) {
            for _ in 0..MAX_CALLED_AT_ONCE {
                let Some((_, number, index)) = self.link.listed.pop_first() else { return };
                if let Some((deliveries, _)) = self.deliveries(number) {
                    deliveries.call_back_by_index(index, ConsumerState::Listed, hub);
                }
            }
            // With something to send, the connection has another turn when that is sent.
            if self.link.outbox.held_bytes() == 0 {
                hub.context.agenda.soon(Task::CallBack(self.link.id, 0));
            }
        }
    }

    /// Takes back more of what its closed channels had.
    pub(crate) fn clean_up(&mut self, hub: &mut Hub) {
        self.link.leftovers.clean_up(hub);
    }
}
