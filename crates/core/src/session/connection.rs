//! A connection: its channels, and the commands that it runs.

mod closing;
mod opening;

use std::collections::BTreeMap;

use weirmq_wire::{Method, MethodId};

use super::handshake::{Client, Login, Peer};
use super::intake::Command;
use super::{Channel, Deliveries, Intake, Link};
use crate::error::{Error, Failure, refusal, refuse};
use crate::hub::Hub;
use crate::ids::{ConnectionId, VhostId};
use crate::time::{Timestamp, Uptime};

/// How many further publishes have their ids looked up with that of one that has stalled.
const LOOK_AHEAD: usize = 1024;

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
    /// The broker has answered the client's `connection.close`.
    Dismissed,
    Closed,
}

/// How far a run of commands has come.
pub(crate) enum Step {
    /// As far as it can before others have had their turn.
    Paused,
    /// The next command waits for the disk, for the end of an alarm, or for the client to read.
    Stalled,
    Login(Login),
}

/// An AMQP connection, at any stage.
pub struct Connection {
    pub(crate) link: Link,
    stage: Stage,
    channels: BTreeMap<u16, Box<Channel>>,
    /// The channels whose replies wait.
    replying: Vec<u16>,
    since: Timestamp,
    received_bytes: u64,
}

impl Connection {
    pub(crate) fn new(id: ConnectionId, peer: Peer, hub: &Hub) -> (Self, Intake) {
        let (link, (channels, replying)) = (Link::new(id, peer), Default::default());
        (
            Self { link, stage: Stage::Greeting, channels, replying, since: hub.now().wall, received_bytes: 0 },
            Intake::new(hub.options()),
        )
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
        (self.received_bytes, self.link.outbox.sent_bytes)
    }

    /// Whether an alarm holds it.
    pub fn is_blocked(&self) -> bool {
        self.link.blocked
    }

    /// Whether it only waits for the client's last word.
    /// Some clients take it for an error if the broker hangs up first.
    pub fn is_closing(&self) -> bool {
        matches!(self.stage, Stage::Closing | Stage::Dismissed)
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

    /// Carries out the next command, and the publishes and settlements that follow it.
    pub(crate) fn run(&mut self, intake: &mut Intake, hub: &mut Hub) -> Step {
        self.received_bytes = intake.received_bytes();
        hub.context.begin_slice();
        while let Some((number, command)) = intake.commands.front_mut() {
            if self.link.outbox.is_overfull() && !matches!(command, Command::Settle { .. }) {
                return Step::Stalled;
            }
            let number = *number;
            let result = match self.channels.get_mut(&number) {
                Some(channel) if !matches!(command, Command::Method(_)) => {
                    let was_replying = !channel.replies.is_empty();
                    let result = channel.execute(command, &mut self.link, hub);
                    if !was_replying && !channel.replies.is_empty() {
                        self.replying.push(number);
                    }
                    result.map(|()| None)
                }
                _ => self.control(number, command, hub),
            };
            match result {
                Ok(None) => {}
                Ok(Some(login)) => {
                    intake.commands.pop_front();
                    return Step::Login(login);
                }
                Err((Failure::Stalled, _)) if hub.context.slice_is_over() => return Step::Paused,
                Err((Failure::Stalled, _)) => {
                    self.gather_keys(intake, hub);
                    return Step::Stalled;
                }
                Err((Failure::Refused(error), at)) => self.fail(number, &error, at, hub),
            }
            intake.commands.pop_front();
            if number == 0 && self.stage == Stage::Open {
                intake.open(self.link.client.frame_max, self.link.client.channel_max);
            }
            if hub.context.slice_is_over() || !hub.notices.is_empty() || intake.has_method_next() {
                break;
            }
        }
        Step::Paused
    }

    fn gather_keys(&mut self, intake: &Intake, hub: &mut Hub) {
        let further = if hub.is_gathering_keys() { LOOK_AHEAD } else { 0 };
        for (number, command) in intake.commands.iter().skip(1).take(further) {
            if let (Some(channel), Command::Publish { message, .. }) = (self.channels.get_mut(number), command) {
                hub.prepare(self.link.actor(), message, &mut channel.publisher.target);
            }
        }
    }

    /// Everything but a publish or a settlement on a channel that exists.
    #[inline(never)]
    fn control(
        &mut self,
        number: u16,
        command: &mut Command,
        hub: &mut Hub,
    ) -> Result<Option<Login>, (Failure, MethodId)> {
        hub.context.steps += 8;
        self.flush(hub);
        let method = match &*command {
            Command::Method(payload) => Some(Method::decode(payload).expect("the intake has decoded it")),
            _ => None,
        };
        let result = match (&self.stage, &*command, method) {
            (Stage::Closing, _, Some(Method::ConnectionCloseOk)) | (Stage::Closing, Command::Refuse(_), _)
                if number == 0 =>
            {
                self.stage = Stage::Closed;
                Ok(None)
            }
            (_, _, Some(Method::ConnectionClose { .. })) if number == 0 => {
                self.agree_to_close(hub).map(|()| None).map_err(Failure::from)
            }
            (Stage::Closing | Stage::Dismissed | Stage::Closed, ..) => Ok(None),
            (_, Command::Greet(is_ours), _) => {
                self.greet(*is_ours, hub);
                Ok(None)
            }
            (_, Command::Refuse(refusal), _) if number == 0 => Err(refusal.0.clone().into()),
            (_, _, Some(method)) if number == 0 => self.shake_hands(method, hub).map_err(Failure::from),
            (_, _, Some(Method::ChannelOpen)) if !self.channels.contains_key(&number) => {
                self.open_channel(number, hub).map(|()| None).map_err(Failure::from)
            }
            (_, _, Some(method @ (Method::ChannelClose { .. } | Method::ChannelCloseOk))) => {
                self.close_channel(number, method, hub).map(|()| None)
            }
            _ => match self.channels.get_mut(&number) {
                Some(channel) => {
                    let result = channel.execute(command, &mut self.link, hub);
                    self.note_replies(number);
                    return result.map(|()| None);
                }
                None => Err(refusal!(ChannelError, "expected 'channel.open'").into()),
            },
        };
        result.map_err(|failure| (failure, method.map(|method| method.id()).unwrap_or_default()))
    }

    fn open_channel(&mut self, number: u16, hub: &mut Hub) -> Result<(), Error> {
        let (open, max) = (self.channels.len(), self.link.client.channel_max);
        if open >= max.into() {
            refuse!(NotAllowed, "number of channels opened ({open}) has reached the negotiated channel_max ({max})");
        }
        hub.open_channel(&self.link.client.user)?;
        self.channels.insert(number, Box::new(Channel::new(self.link.id, number)));
        self.link.outbox.method(number, Method::ChannelOpenOk);
        Ok(())
    }

    fn close_channel(&mut self, number: u16, method: Method<'_>, hub: &mut Hub) -> Result<(), Failure> {
        let is_answer = method == Method::ChannelCloseOk;
        match self.channels.get_mut(&number) {
            // When both sides close at once, the client's answer comes after its request has been granted.
            None if is_answer => return Ok(()),
            None => refuse!(ChannelError, "expected 'channel.open'"),
            Some(channel) if is_answer && !channel.is_closing() => {
                refuse!(CommandInvalid, "channel.close-ok answers no channel.close")
            }
            Some(channel) if !channel.replies.is_empty() => return Err(Failure::Stalled),
            Some(channel) => channel.abandon(&mut self.link, hub),
        }
        self.channels.remove(&number);
        hub.close_channels(&self.link.client.user, 1);
        if !is_answer {
            self.link.outbox.method(number, Method::ChannelCloseOk);
        }
        Ok(())
    }

    /// Applies the present users, permissions and consumer timeouts to what is open.
    pub(crate) fn review(&mut self, hub: &mut Hub) {
        let Some(vhost) = self.vhost() else { return };
        if let Err(error) = hub.check_entry(&self.link.client.user, vhost) {
            return self.fail(0, &error, MethodId::default(), hub);
        }
        self.channels
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|number| self.review_channel(number, hub));
    }

    pub(crate) fn review_channel(&mut self, number: u16, hub: &mut Hub) {
        let Some((deliveries, link)) = self.deliveries(number) else { return };
        if let Err(error) = deliveries.check_rights(link, hub).and_then(|()| deliveries.check_timeouts(hub)) {
            self.fail(number, &error, MethodId::default(), hub);
        }
    }

    fn note_replies(&mut self, number: u16) {
        if !self.replying.contains(&number) {
            self.replying.push(number);
        }
    }

    /// Sends the replies whose batches are synced.
    pub(crate) fn flush(&mut self, hub: &Hub) {
        self.replying.retain(|number| {
            let Some(channel) = self.channels.get_mut(number) else { return false };
            channel.replies.flush(hub.context.journal.synced(), *number, &mut self.link.outbox);
            !channel.replies.is_empty()
        });
    }

    /// Whether replies wait for a sync.
    pub(crate) fn is_replying(&self) -> bool {
        !self.replying.is_empty()
    }

    /// Calls back the consumers that waited for the outbox to be emptied.
    pub(crate) fn resume(&mut self, hub: &mut Hub) {
        if !self.link.listed.is_empty() && !self.link.outbox.is_full() {
            // The first in the list is the one that filled it, so the others go before it.
            self.link.listed.rotate_left(1);
            while let Some((number, index)) = self.link.listed.pop_front() {
                self.channels
                    .get_mut(&number)
                    .into_iter()
                    .for_each(|channel| channel.deliveries.call_back_listed(index, hub));
            }
        }
    }
}
