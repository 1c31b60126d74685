//! From a connection's bytes to whole commands. This is the part of a session that needs no lock.

#[cfg(test)]
mod tests;
mod unfinished;

use std::collections::VecDeque;

use weirmq_wire::{
    ContentHeader, DecodeError, FRAME_MIN_BYTES, Frame, FrameKind, Method, MethodId, PROTOCOL_HEADER, PartialBody,
    Properties, Publish, Short,
};

use self::unfinished::{HalfSent, Progress};
use super::RETRY_AFTER;
use crate::error::{Error, refusal, refuse};
use crate::message::{Message, Parts};
use crate::options::{Limits, MAX_UNFINISHED_MESSAGES, Options};
use crate::queue::{RequeueCause, Settlement};

/// How older clients announce the same protocol.
const AMQP_0_9_HEADER: &[u8; 8] = b"AMQP\x01\x01\0\x09";
pub(super) const PUBLISH: MethodId = MethodId { class: 60, method: 40 };
/// Enough for a client's properties and credentials.
const HANDSHAKE_FRAME_BYTES: u32 = 4 * FRAME_MIN_BYTES;
/// What the properties of half-sent messages may add to their bodies.
const ENVELOPES_BYTES: u64 = 64 << 10;
const IDLE_ENVELOPE_BYTES: usize = 512;
/// How much of a blocked connection is read, in search of acknowledgements.
const MAX_READ_AHEAD_BYTES: usize = 4 << 20;

/// One thing that a client has asked for, on a channel.
pub(super) enum Command {
    /// The protocol header, and whether it is ours.
    Greet(bool),
    Publish {
        message: Message,
        mandatory: bool,
    },
    /// A publish to `amq.retry-after`. Like the settlement that follows it, it passes publishes that an alarm holds.
    RetryAfter(Message),
    Settle {
        tag: u64,
        multiple: bool,
        settlement: Settlement,
        method: MethodId,
    },
    /// Any other method, still encoded.
    Method(Box<[u8]>),
    /// The frames themselves were wrong.
    Refuse(Box<(Error, MethodId)>),
    /// Half-sent messages need a share of the memory budget before more of them is read.
    Reserve,
}

impl Command {
    /// The memory that it takes while it waits.
    #[inline]
    fn footprint(&self) -> usize {
        size_of::<(u16, Self)>()
            + match self {
                Self::Publish { message, .. } | Self::RetryAfter(message) => message.footprint(),
                Self::Method(payload) => payload.len(),
                _ => 0,
            }
    }
}

/// Reads one connection.
pub struct Intake {
    commands: VecDeque<(u16, Command)>,
    /// The publishes that an alarm holds. They came before the commands.
    held: VecDeque<(u16, Command)>,
    /// What both take.
    queued_bytes: usize,
    /// Whether the memory budget allows for reading past the held publishes.
    may_read_ahead: bool,
    greeted: bool,
    /// After an error in the framing, nothing more can be understood.
    broken: bool,
    /// Set once the connection is open.
    frame_max: Option<u32>,
    max_message_bytes: u64,
    max_share_bytes: u64,
    /// So much of half-sent messages is taken before they ask for a share.
    unshared_bytes: usize,
    half_sent: HalfSent,
    /// The frame that the next bytes belong to, if its start has been taken.
    partial: Option<PartialBody>,
    has_asked_for_share: bool,
    received_bytes: u64,
    /// Of the message that is being made. It only saves an allocation.
    envelope: Vec<u8>,
}

impl Intake {
    pub(super) fn new(options: &Options, limits: &Limits) -> Self {
        Self {
            commands: VecDeque::new(),
            held: VecDeque::new(),
            queued_bytes: 0,
            may_read_ahead: false,
            greeted: false,
            broken: false,
            frame_max: None,
            max_message_bytes: options.max_message_bytes,
            max_share_bytes: limits.max_share_bytes as u64,
            unshared_bytes: limits.unshared_bytes / 2,
            half_sent: HalfSent::default(),
            partial: None,
            has_asked_for_share: false,
            received_bytes: 0,
            envelope: Vec::new(),
        }
    }

    pub(super) fn open(&mut self, frame_max: u32, channel_max: u16) {
        self.frame_max = Some(frame_max);
        self.half_sent.set_channel_max(channel_max);
    }

    /// Whether commands wait for [`Broker::receive`](crate::Broker::receive).
    pub fn has_commands(&self) -> bool {
        !self.commands.is_empty() || !self.held.is_empty()
    }

    /// Whether it is to be [fed](Self::feed) more. If not, it needs a turn first, or waits to be woken.
    #[doc(hidden)]
    #[inline]
    pub fn wants_input(&self) -> bool {
        self.commands.is_empty() && (self.held.is_empty() || self.has_room_to_read_ahead(0))
    }

    /// Whether the memory for a body that is on its way has been set aside.
    #[doc(hidden)]
    #[inline]
    pub fn has_share(&self) -> bool {
        self.half_sent.held_bytes() > self.half_sent.early_bytes()
    }

    /// Whether a body is on its way for which the memory has yet to be set aside.
    #[doc(hidden)]
    #[inline]
    pub fn awaits_share(&self) -> bool {
        self.has_asked_for_share
    }

    /// Whether a blocked connection may hold so much more.
    pub(super) fn has_room_to_read_ahead(&self, bytes: usize) -> bool {
        let limit = if self.may_read_ahead { MAX_READ_AHEAD_BYTES } else { self.unshared_bytes };
        self.queued_bytes + bytes < limit
    }

    pub(super) fn allow_read_ahead(&mut self, is_allowed: bool) {
        self.may_read_ahead = is_allowed;
    }

    /// The next command, with its channel.
    #[inline]
    pub(super) fn next_command(&mut self) -> Option<(u16, &mut Command)> {
        self.commands.front_mut().map(|(channel, command)| (*channel, command))
    }

    /// Those after the next.
    pub(super) fn further_commands(&self) -> impl Iterator<Item = &(u16, Command)> {
        self.commands.iter().skip(1)
    }

    /// The next command has been carried out.
    #[inline(always)]
    pub(super) fn finish_command(&mut self) {
        let Some((_, command)) = self.commands.front_mut() else { return };
        // A publish may have grown since it was counted.
        self.queued_bytes = self.queued_bytes.saturating_sub(command.footprint());
        // Dropping it in place spares a move through the stack, which took a twentieth of a small message's time.
        *command = Command::Reserve;
        self.commands.pop_front();
    }

    /// Whether the next two commands publish messages that [are alike](Message::is_like) on one channel.
    #[inline(always)]
    pub(super) fn has_run_next(&self) -> bool {
        match (self.commands.front(), self.commands.get(1)) {
            (
                Some((channel, Command::Publish { message, .. })),
                Some((next_channel, Command::Publish { message: next, .. })),
            ) => channel == next_channel && message.is_like(next),
            _ => false,
        }
    }

    /// Takes the message of the next command, if that is a publish on this channel and the message `is_wanted`.
    #[inline(always)]
    pub(super) fn take_publish(&mut self, channel: u16, is_wanted: impl FnOnce(&Message) -> bool) -> Option<Message> {
        let (own, Command::Publish { message, .. }) = self.commands.front()? else { return None };
        if *own != channel || !is_wanted(message) {
            return None;
        }
        let message = message.clone();
        self.finish_command();
        Some(message)
    }

    #[inline(always)]
    fn push_command(&mut self, channel: u16, command: Command) {
        self.queued_bytes += command.footprint();
        self.commands.push_back((channel, command));
    }

    /// Sets the publishes at the front aside, until they are [released](Self::release_held).
    pub(super) fn hold_publishes(&mut self) {
        while let Some(publish) = self.commands.pop_front_if(|(_, command)| matches!(command, Command::Publish { .. }))
        {
            self.held.push_back(publish);
        }
    }

    pub(super) fn holds_publish_of(&self, channel: u16) -> bool {
        self.held.iter().any(|(own, _)| *own == channel)
    }

    #[inline]
    pub(super) fn release_held(&mut self) {
        if !self.held.is_empty() {
            self.held.append(&mut self.commands);
            self.commands = std::mem::take(&mut self.held);
        }
    }

    /// The memory of the commands that wait.
    #[inline]
    pub(super) fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// The memory that half-sent messages have or may take now, and what they take when they are whole.
    #[inline]
    pub(super) fn half_sent_bytes(&self) -> (usize, usize) {
        (self.half_sent.held_bytes(), self.half_sent.announced_bytes())
    }

    /// The half-sent messages have their share.
    pub(super) fn grant_share(&mut self) {
        self.has_asked_for_share = false;
        self.half_sent.grant();
    }

    /// Whether the next command is a method other than a publish or a settlement.
    #[inline]
    pub(crate) fn has_method_next(&self) -> bool {
        matches!(self.commands.front(), Some((_, Command::Method(_))))
    }

    pub(super) fn received_bytes(&self) -> u64 {
        self.received_bytes
    }

    /// Gives up the room that a burst of commands took.
    pub fn shrink(&mut self) {
        self.commands.shrink_to(4);
        self.envelope.clear();
        self.envelope.shrink_to(IDLE_ENVELOPE_BYTES);
    }

    /// Takes whole frames and pieces of large bodies off the front of `bytes`, and returns how many bytes those were.
    ///
    /// It stops after a method on channel zero, which may change how the rest has to be read.
    pub fn feed(&mut self, bytes: &[u8]) -> usize {
        let taken = self.take(bytes);
        self.received_bytes += taken as u64;
        taken
    }

    fn take(&mut self, bytes: &[u8]) -> usize {
        if self.broken {
            return bytes.len();
        } else if !self.greeted {
            let start = &bytes[..bytes.len().min(PROTOCOL_HEADER.len())];
            let is_ours = PROTOCOL_HEADER.starts_with(start) || AMQP_0_9_HEADER.starts_with(start);
            if is_ours && bytes.len() < PROTOCOL_HEADER.len() {
                return 0;
            }
            (self.greeted, self.broken) = (true, !is_ours);
            self.push_command(0, Command::Greet(is_ours));
            return bytes.len().min(PROTOCOL_HEADER.len());
        }
        let mut rest = bytes;
        match self.take_frames(&mut rest) {
            Ok(()) => {
                self.ask_for_share(rest.len());
                bytes.len() - rest.len()
            }
            Err(error) => {
                self.broken = true;
                self.push_command(0, Command::Refuse(Box::new((error, MethodId::default()))));
                bytes.len()
            }
        }
    }

    /// Asks once enough has come to show that a large message is really being sent, a part of a frame included.
    #[inline]
    fn ask_for_share(&mut self, unread_bytes: usize) {
        let early_bytes = self.half_sent.early_bytes();
        if early_bytes > 0 && early_bytes + unread_bytes > self.unshared_bytes && !self.has_asked_for_share {
            self.has_asked_for_share = true;
            self.push_command(0, Command::Reserve);
        }
    }

    #[inline]
    fn take_frames(&mut self, rest: &mut &[u8]) -> Result<(), Error> {
        self.take_partial(rest)?;
        if self.partial.is_some() {
            return Ok(());
        }
        while let Some(frame) = Frame::parse(rest, self.frame_max.unwrap_or(HANDSHAKE_FRAME_BYTES))? {
            *rest = &rest[frame.wire_len()..];
            let Frame { kind, channel, payload } = frame;
            match (kind, channel) {
                (FrameKind::Heartbeat, 0) => {}
                (FrameKind::Method, 0) => {
                    Method::decode(payload)?;
                    self.push_command(0, Command::Method(payload.into()));
                    return Ok(());
                }
                (FrameKind::Heartbeat, _) | (_, 0) => {
                    refuse!(UnexpectedFrame, "a {kind:?} frame does not belong on channel {channel}")
                }
                _ if self.frame_max.is_none() => {
                    refuse!(CommandInvalid, "a frame on channel {channel} came before connection.open")
                }
                _ if self.half_sent.has(channel) => self.go_on(frame)?,
                (FrameKind::Method, _) => self.take_method(frame, rest)?,
                _ => refuse!(UnexpectedFrame, "expected method frame, got non method frame instead"),
            }
        }
        // A body that has its share takes the start of a frame too, which the caller would have to copy aside and back.
        if let Some((partial, payload)) = PartialBody::begin(rest)
            && self.half_sent.has_share_for(partial)
        {
            (self.partial, *rest) = (Some(partial), payload);
        }
        self.take_partial(rest)
    }

    fn take_partial(&mut self, rest: &mut &[u8]) -> Result<(), Error> {
        let Some(partial) = self.partial else { return Ok(()) };
        let (piece, left) = partial.take(rest)?;
        self.partial = left;
        self.go_on(piece)
    }

    #[inline(always)]
    fn take_method(&mut self, Frame { channel, payload, .. }: Frame<'_>, rest: &mut &[u8]) -> Result<(), Error> {
        let Some(publish) = Publish::parse(payload) else { return self.take_other_method(channel, payload) };
        // The header nearly always follows at once, and then the method need not be kept.
        match Frame::parse(rest, self.frame_max.unwrap_or(0))? {
            Some(next) if next.kind == FrameKind::Header && next.channel == channel => {
                *rest = &rest[next.wire_len()..];
                self.begin(channel, publish, next.payload, rest)
            }
            _ => self.half_sent.await_header(channel, payload),
        }
    }

    fn take_other_method(&mut self, channel: u16, payload: &[u8]) -> Result<(), Error> {
        let method = Method::decode(payload)?;
        let settle = |tag, multiple, settlement| Command::Settle { tag, multiple, settlement, method: method.id() };
        let refused = |requeue, how| if requeue { Settlement::Back(how) } else { Settlement::Dead };
        let command = match method {
            Method::BasicAck { delivery_tag, multiple } => settle(delivery_tag, multiple, Settlement::Done),
            Method::BasicNack { delivery_tag, multiple, requeue } => {
                settle(delivery_tag, multiple, refused(requeue, RequeueCause::Nacked))
            }
            Method::BasicReject { delivery_tag, requeue } => {
                settle(delivery_tag, false, refused(requeue, RequeueCause::Rejected))
            }
            _ => Command::Method(payload.into()),
        };
        self.push_command(channel, command);
        Ok(())
    }

    /// Takes the body too, if all of it is the first frame of `rest`.
    #[inline(always)]
    fn begin(&mut self, channel: u16, publish: Publish<'_>, header: &[u8], rest: &mut &[u8]) -> Result<(), Error> {
        let Publish { exchange: Short(exchange), routing_key: Short(routing_key), mandatory, immediate } = publish;
        let ContentHeader { class, body_bytes, properties } = ContentHeader::decode(header)?;
        if class != PUBLISH.class {
            refuse!(UnexpectedFrame, "expected content header for class 60, got one for class {class} instead");
        }
        Parts { exchange, routing_key, properties: Properties::decode(properties)?, ..Parts::default() }
            .write_envelope(properties, &mut self.envelope);
        if let Err(error) = self.check_publish(immediate, body_bytes) {
            self.push_command(channel, Command::Refuse(Box::new((error, PUBLISH))));
            return self.half_sent.skip_body(channel, body_bytes);
        }
        let missing = body_bytes as usize;
        let body = match Frame::parse(rest, self.frame_max.unwrap_or(0)) {
            _ if missing == 0 => &[],
            Ok(Some(body)) if (body.kind, body.channel, body.payload.len()) == (FrameKind::Body, channel, missing) => {
                *rest = &rest[body.wire_len()..];
                body.payload
            }
            _ => return self.half_sent.await_body(channel, &self.envelope, missing, mandatory),
        };
        let message = Message::enclosing(&mut self.envelope, body);
        self.finish(channel, message, mandatory);
        Ok(())
    }

    #[inline(always)]
    fn check_publish(&self, immediate: bool, body_bytes: u64) -> Result<(), Error> {
        let (max, others) = (self.max_message_bytes, self.half_sent.announced_bytes() as u64);
        if immediate {
            refuse!(NotImplemented, "immediate=true");
        } else if body_bytes > max {
            refuse!(
                PreconditionFailed,
                "message size {body_bytes} is larger than configured max size {max} (max_message_size)"
            );
        } else if others + body_bytes > MAX_UNFINISHED_MESSAGES * max.max(1 << 20) + ENVELOPES_BYTES {
            refuse!(
                PreconditionFailed,
                "the half-sent messages of this connection are over their limit of \
                 {MAX_UNFINISHED_MESSAGES} times max_message_size"
            );
        } else if others + body_bytes > self.max_share_bytes {
            refuse!(
                PreconditionFailed,
                "message size {body_bytes}, with the half-sent messages of this connection, is over the limit of {} \
                 bytes, which is a fifth of vm_memory_high_watermark",
                self.max_share_bytes
            );
        }
        Ok(())
    }

    fn go_on(&mut self, frame: Frame<'_>) -> Result<(), Error> {
        match self.half_sent.take_frame(frame)? {
            Progress::Incomplete => {}
            Progress::Header { method } => {
                let publish = Publish::parse(&method).ok_or_else(|| refusal!(FrameError, "malformed basic.publish"))?;
                self.begin(frame.channel, publish, frame.payload, &mut &[][..])?;
            }
            Progress::Whole { message, mandatory } => self.finish(frame.channel, message, mandatory),
        }
        Ok(())
    }

    #[inline(always)]
    fn finish(&mut self, channel: u16, message: Message, mandatory: bool) {
        match if message.may_have_more_keys() { message.conceal_bcc() } else { Ok(message) } {
            Ok(message) if message.exchange() == RETRY_AFTER.as_bytes() => {
                self.push_command(channel, Command::RetryAfter(message))
            }
            Ok(message) => self.push_command(channel, Command::Publish { message, mandatory }),
            Err(error) => self.push_command(channel, Command::Refuse(Box::new((error, PUBLISH)))),
        }
    }
}

impl From<DecodeError> for Error {
    #[cold]
    fn from(error: DecodeError) -> Self {
        match error {
            DecodeError::NotUtf8 => refusal!(FrameError, "Malformed UTF-8 in shortstr"),
            _ => refusal!(FrameError, "{error}"),
        }
    }
}
