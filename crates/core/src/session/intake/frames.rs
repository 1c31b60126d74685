//! Checking a connection's frames, and making commands of them.

use weirmq_wire::{
    ContentHeader, DecodeError, FRAME_MIN_BYTES, Frame, FrameKind, Method, MethodId, PROTOCOL_HEADER, PartialBody,
    Properties, Publish, Short,
};

use super::unfinished::Progress;
use super::{Command, Intake, PUBLISH};
use crate::error::{Error, refusal, refuse};
use crate::message::{Message, Parts};
use crate::options::MAX_UNFINISHED_MESSAGES;
use crate::queue::{RequeueCause, Settlement};
use crate::session::RETRY_AFTER;

/// How older clients announce the same protocol.
const AMQP_0_9_HEADER: &[u8; 8] = b"AMQP\x01\x01\0\x09";
/// Enough for a client's properties and credentials.
const HANDSHAKE_FRAME_BYTES: u32 = 4 * FRAME_MIN_BYTES;
/// What the properties of half-sent messages may add to their bodies.
const ENVELOPES_BYTES: u64 = 64 << 10;

impl Intake {
    /// Returns how many of the bytes it has used.
    pub(super) fn take(&mut self, bytes: &[u8]) -> usize {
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
