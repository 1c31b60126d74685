//! A connection: its stages, and its channels.

use std::collections::{BTreeMap, VecDeque};

use weirmq_wire::{Method, MethodId, PROTOCOL_HEADER};

use super::handshake::{self, Client, Login, Peer};
use super::intake::Command;
use super::outbox::{Outbox, Output};
use super::{Channel, Deliveries, Intake};
use crate::access::Actor;
use crate::context::Context;
use crate::error::{Error, Failure, Stall, refusal, refuse};
use crate::hub::Hub;
use crate::ids::{ConnectionId, VhostId};
use crate::time::{Timestamp, Uptime};

/// How many further publishes have their ids looked up with that of one that has stalled.
const KEYS_PER_READ: usize = 1024;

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

/// The part of a connection that its channels use.
pub(crate) struct Link {
    id: ConnectionId,
    pub(super) peer: Peer,
    pub(super) client: Client,
    pub(super) vhost: VhostId,
    pub(super) outbox: Outbox,
    /// The consumers that wait for the outbox to be emptied.
    pub(super) listed: VecDeque<(u16, u32)>,
    pub(super) transaction_bytes: usize,
    blocked: bool,
    /// Whether the server has been told to come for the output.
    signalled: bool,
}

impl Link {
    #[inline]
    pub(super) fn actor(&self) -> Actor<'_> {
        Actor { vhost: self.vhost, user: Some(&self.client.user), connection: Some(self.id) }
    }

    /// Has the server come for the output, if there is any.
    #[inline]
    pub(crate) fn signal(&mut self, context: &mut Context) {
        if !self.signalled && !self.outbox.is_empty() {
            self.signalled = true;
            context.woken.push(self.id);
        }
    }

    pub(crate) fn set_blocked(&mut self, reason: Option<&str>) {
        if std::mem::replace(&mut self.blocked, reason.is_some()) != self.blocked && self.client.hears_blocked {
            self.outbox
                .method(0, reason.map_or(Method::ConnectionUnblocked, |reason| Method::ConnectionBlocked { reason }));
        }
    }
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
        let (client, listed, transaction_bytes, blocked, signalled, channels, replying) = Default::default();
        let link = Link {
            id,
            peer,
            client,
            vhost: VhostId(0),
            outbox: Outbox::new(),
            listed,
            transaction_bytes,
            blocked,
            signalled,
        };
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

    /// Whether it only waits for the client's last word. Some clients take it for an error if the broker hangs up first.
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
        let further = if hub.is_gathering_keys() { KEYS_PER_READ } else { 0 };
        for (number, command) in intake.commands.iter().skip(1).take(further) {
            if let (Some(channel), Command::Publish { message, .. }) = (self.channels.get_mut(number), command) {
                hub.prepare(self.link.actor(), message, &mut channel.publisher.target);
            }
        }
    }

    /// Everything but a publish or a settlement on a channel that exists.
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

    fn greet(&mut self, is_ours: bool, hub: &Hub) {
        self.stage = if is_ours { Stage::Starting(hub.now().uptime) } else { Stage::Closed };
        match is_ours {
            true => handshake::write_start(hub, &self.link.peer, self.link.outbox.bytes()),
            false => self.link.outbox.bytes().extend(PROTOCOL_HEADER),
        }
    }

    fn shake_hands(&mut self, method: Method<'_>, hub: &mut Hub) -> Result<Option<Login>, Error> {
        let Link { client, peer, outbox, vhost, .. } = &mut self.link;
        match (&self.stage, method) {
            (Stage::Starting(asked), Method::ConnectionStartOk { client_properties, mechanism, response, .. }) => {
                client.note_answer(*asked, hub.now().uptime);
                let password = client.introduce(client_properties, mechanism, response, peer, hub.options())?;
                let hash = hub.users().get(&client.user).and_then(|user| user.password_hash.clone());
                self.stage = Stage::LoggingIn(hash.clone());
                match password {
                    Some(password) => return Ok(Some(Login { password, hash })),
                    None => self.log_in(true, hub),
                }
            }
            (Stage::Tuning(asked), Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }) => {
                client.note_answer(*asked, hub.now().uptime);
                client.tune(channel_max, frame_max, heartbeat, hub.options())?;
                (outbox.frame_max, self.stage) = (client.frame_max, Stage::Opening);
            }
            (Stage::Opening, Method::ConnectionOpen { virtual_host }) => {
                *vhost = hub.enter(&client.user, virtual_host)?;
                self.stage = Stage::Open;
                outbox.method(0, Method::ConnectionOpenOk);
            }
            (Stage::Open, Method::ConnectionUpdateSecret { .. }) => outbox.method(0, Method::ConnectionUpdateSecretOk),
            _ => refuse!(ChannelError, "unexpected method in connection state: {}", method.name()),
        }
        Ok(None)
    }

    /// Takes in whether the password was right.
    pub(crate) fn log_in(&mut self, verified: bool, hub: &mut Hub) {
        let Stage::LoggingIn(hash) = &self.stage else { return };
        let Link { client, peer, outbox, .. } = &mut self.link;
        let is_current = hub.users().get(&client.user).is_some_and(|user| user.password_hash == *hash);
        if let Err(error) =
            if verified && is_current { client.check_user(peer, hub) } else { Err(client.refused_login("")) }
        {
            return self.fail(0, &error, MethodId::default(), hub);
        }
        let options = hub.options();
        outbox.method(
            0,
            Method::ConnectionTune {
                channel_max: options.channel_max,
                frame_max: options.frame_max,
                heartbeat: options.heartbeat_s,
            },
        );
        self.stage = Stage::Tuning(hub.now().uptime);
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

    fn agree_to_close(&mut self, hub: &mut Hub) -> Result<(), Stall> {
        if self.is_replying() {
            return Err(Stall);
        } else if self.stage != Stage::Closed {
            self.abandon(hub);
            self.link.outbox.method(0, Method::ConnectionCloseOk);
            self.stage = Stage::Dismissed;
        }
        Ok(())
    }

    /// Closes a channel for an error, or the connection if the error is its own or a grave one.
    pub(crate) fn fail(&mut self, number: u16, error: &Error, at: MethodId, hub: &mut Hub) {
        if let Some(channel) = self.channels.get_mut(&number).filter(|_| !error.code.closes_connection()) {
            channel.fail(error, at, &mut self.link, hub);
            return self.note_replies(number);
        }
        let is_silent = match self.stage {
            Stage::Closing | Stage::Dismissed | Stage::Closed => return,
            Stage::Greeting => true,
            Stage::Starting(_) | Stage::LoggingIn(_) => !self.link.client.hears_refused_login,
            Stage::Tuning(_) | Stage::Opening | Stage::Open => false,
        };
        tracing::warn!(user = ?self.link.client.user, peer = %self.link.peer.address, error = ?error.to_string(), "closing a connection");
        self.flush(hub);
        self.abandon(hub);
        if !is_silent {
            self.say_goodbye(error, at);
        }
    }

    /// Asks the client to close, and takes nothing more from it.
    pub(crate) fn say_goodbye(&mut self, error: &Error, at: MethodId) {
        let close = Method::ConnectionClose {
            reply_code: error.code as u16,
            reply_text: &error.to_string(),
            class_id: at.class,
            method_id: at.method,
        };
        self.link.outbox.method(0, close);
        self.channels.clear();
        self.stage = Stage::Closing;
    }

    /// Lets go of everything that the connection holds.
    pub(crate) fn abandon(&mut self, hub: &mut Hub) {
        if std::mem::replace(&mut self.stage, Stage::Closed) == Stage::Open {
            hub.close_channels(&self.link.client.user, self.channels.len() as u64);
            std::mem::take(&mut self.channels)
                .into_values()
                .for_each(|mut channel| channel.abandon(&mut self.link, hub));
            hub.leave(self.link.id, &self.link.client.user, self.link.vhost);
        }
        self.link.blocked = false;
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

    /// Also returns whether there may be more as soon as this has been sent.
    pub(crate) fn take_output(&mut self) -> (Output, bool) {
        self.link.signalled = false;
        let more = !self.link.listed.is_empty() || self.link.outbox.is_overfull();
        (self.link.outbox.take(), more)
    }
}
