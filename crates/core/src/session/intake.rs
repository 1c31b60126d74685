//! From a connection's bytes to whole commands. This is the part of a session that needs no lock.

use std::collections::VecDeque;

use weirmq_wire::{
    ContentHeader, DecodeError, FRAME_MIN_BYTES, Frame, FrameKind, Method, MethodId, PROTOCOL_HEADER, Properties,
    Publish, Short,
};

use crate::error::{Error, refusal, refuse};
use crate::message::{Message, Parts};
use crate::options::{MAX_UNFINISHED_MESSAGES, Options};
use crate::queue::{Comeback, Settlement};

pub(super) const PUBLISH: MethodId = MethodId { class: 60, method: 40 };
/// Enough for a client's properties and credentials.
const HANDSHAKE_FRAME_BYTES: u32 = 4 * FRAME_MIN_BYTES;
const IDLE_ENVELOPE_BYTES: usize = 512;

/// One thing that a client has asked for, on a channel.
pub(super) enum Command {
    /// The protocol header, and whether it is ours.
    Greet(bool),
    Publish {
        message: Message,
        mandatory: bool,
    },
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
}

/// A publish of which frames are missing.
enum Unfinished {
    /// With the encoded method.
    Header(Box<[u8]>),
    Body {
        message: Message,
        mandatory: bool,
        missing: usize,
    },
    /// It has been refused, and its body is dropped as it comes.
    Skipped {
        missing: u64,
    },
}

/// Reads one connection.
pub struct Intake {
    pub(super) commands: VecDeque<(u16, Command)>,
    greeted: bool,
    /// After an error in the framing, nothing more can be understood.
    broken: bool,
    /// Set once the connection is open.
    frame_max: Option<u32>,
    max_message_bytes: u64,
    channel_max: usize,
    /// Nearly always one at most.
    unfinished: Vec<(u16, Unfinished)>,
    unfinished_bytes: u64,
    received_bytes: u64,
    /// Of the message that is being made. It only saves an allocation.
    envelope: Vec<u8>,
}

impl Intake {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            commands: VecDeque::new(),
            greeted: false,
            broken: false,
            frame_max: None,
            max_message_bytes: options.max_message_bytes,
            channel_max: 0,
            unfinished: Vec::new(),
            unfinished_bytes: 0,
            received_bytes: 0,
            envelope: Vec::new(),
        }
    }

    pub(super) fn open(&mut self, frame_max: u32, channel_max: u16) {
        (self.frame_max, self.channel_max) = (Some(frame_max), channel_max.into());
    }

    /// Whether commands wait for [`Broker::receive`](crate::Broker::receive).
    pub fn has_commands(&self) -> bool {
        !self.commands.is_empty()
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

    /// Takes whole frames off the front of `bytes`, and returns how many bytes those were.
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
            let is_ours = PROTOCOL_HEADER.starts_with(&bytes[..bytes.len().min(PROTOCOL_HEADER.len())]);
            if is_ours && bytes.len() < PROTOCOL_HEADER.len() {
                return 0;
            }
            (self.greeted, self.broken) = (true, !is_ours);
            self.commands.push_back((0, Command::Greet(is_ours)));
            return bytes.len().min(PROTOCOL_HEADER.len());
        }
        let mut rest = bytes;
        match self.take_frames(&mut rest) {
            Ok(()) => bytes.len() - rest.len(),
            Err(error) => {
                self.broken = true;
                self.commands.push_back((0, Command::Refuse(Box::new((error, MethodId::default())))));
                bytes.len()
            }
        }
    }

    #[inline]
    fn take_frames(&mut self, rest: &mut &[u8]) -> Result<(), Error> {
        while let Some(frame) = Frame::parse(rest, self.frame_max.unwrap_or(HANDSHAKE_FRAME_BYTES))? {
            *rest = &rest[frame.wire_len()..];
            let Frame { kind, channel, payload } = frame;
            match (kind, channel) {
                (FrameKind::Heartbeat, 0) => {}
                (FrameKind::Method, 0) => {
                    Method::decode(payload)?;
                    self.commands.push_back((0, Command::Method(payload.into())));
                    break;
                }
                (FrameKind::Heartbeat, _) | (_, 0) => {
                    refuse!(UnexpectedFrame, "a {kind:?} frame does not belong on channel {channel}")
                }
                _ if self.frame_max.is_none() => {
                    refuse!(CommandInvalid, "a frame on channel {channel} came before connection.open")
                }
                _ => match self.unfinished.iter().position(|(number, _)| *number == channel) {
                    Some(index) => self.go_on(index, frame)?,
                    None if kind == FrameKind::Method => self.take_method(frame, rest)?,
                    None => refuse!(UnexpectedFrame, "expected method frame, got non method frame instead"),
                },
            }
        }
        Ok(())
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
            _ => self.wait(channel, Unfinished::Header(payload.into())),
        }
    }

    fn take_other_method(&mut self, channel: u16, payload: &[u8]) -> Result<(), Error> {
        let method = Method::decode(payload)?;
        let settle = |tag, multiple, settlement| Command::Settle { tag, multiple, settlement, method: method.id() };
        let refused = |requeue, how| if requeue { Settlement::Back(how) } else { Settlement::Dead };
        let command = match method {
            Method::BasicAck { delivery_tag, multiple } => settle(delivery_tag, multiple, Settlement::Done),
            Method::BasicNack { delivery_tag, multiple, requeue } => {
                settle(delivery_tag, multiple, refused(requeue, Comeback::Nacked))
            }
            Method::BasicReject { delivery_tag, requeue } => {
                settle(delivery_tag, false, refused(requeue, Comeback::Rejected))
            }
            _ => Command::Method(payload.into()),
        };
        self.commands.push_back((channel, command));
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
            self.commands.push_back((channel, Command::Refuse(Box::new((error, PUBLISH)))));
            return if body_bytes > 0 {
                self.wait(channel, Unfinished::Skipped { missing: body_bytes })
            } else {
                Ok(())
            };
        }
        let missing = body_bytes as usize;
        let body = match Frame::parse(rest, self.frame_max.unwrap_or(0)) {
            _ if missing == 0 => &[],
            Ok(Some(body)) if (body.kind, body.channel, body.payload.len()) == (FrameKind::Body, channel, missing) => {
                *rest = &rest[body.wire_len()..];
                body.payload
            }
            _ => {
                self.unfinished_bytes += body_bytes;
                let message = Message::with_room(&self.envelope, missing);
                return self.wait(channel, Unfinished::Body { message, mandatory, missing });
            }
        };
        let message = Message::enclosing(&mut self.envelope, body);
        self.finish(channel, message, mandatory);
        Ok(())
    }

    #[inline(always)]
    fn check_publish(&self, immediate: bool, body_bytes: u64) -> Result<(), Error> {
        let max = self.max_message_bytes;
        if immediate {
            refuse!(NotImplemented, "immediate=true");
        } else if body_bytes > max {
            refuse!(
                PreconditionFailed,
                "message size {body_bytes} is larger than configured max size {max} (max_message_size)"
            );
        } else if self.unfinished_bytes + body_bytes > MAX_UNFINISHED_MESSAGES * max.max(1 << 20) {
            refuse!(
                PreconditionFailed,
                "the half-sent messages of this connection are over their limit of \
                 {MAX_UNFINISHED_MESSAGES} times max_message_size"
            );
        }
        Ok(())
    }

    fn wait(&mut self, channel: u16, unfinished: Unfinished) -> Result<(), Error> {
        if self.unfinished.len() >= self.channel_max {
            refuse!(ChannelError, "messages are half-sent on more channels than channel_max allows");
        }
        self.unfinished.push((channel, unfinished));
        Ok(())
    }

    fn go_on(&mut self, index: usize, Frame { kind, channel, payload }: Frame<'_>) -> Result<(), Error> {
        match (&mut self.unfinished[index].1, kind) {
            (Unfinished::Body { message, missing, .. }, FrameKind::Body) if payload.len() <= *missing => {
                message.fill(*missing, payload);
                *missing -= payload.len();
                if *missing > 0 {
                    return Ok(());
                }
            }
            (Unfinished::Skipped { missing }, FrameKind::Body) if payload.len() as u64 <= *missing => {
                *missing -= payload.len() as u64;
                if *missing > 0 {
                    return Ok(());
                }
            }
            (Unfinished::Header(_), FrameKind::Header) => {}
            (Unfinished::Header(_), _) => {
                refuse!(UnexpectedFrame, "expected content header for class 60, got non content header frame instead")
            }
            (_, FrameKind::Body) => refuse!(FrameError, "a message's body is longer than its header says"),
            _ => refuse!(UnexpectedFrame, "expected content body, got non content body frame instead"),
        }
        match self.unfinished.swap_remove(index).1 {
            Unfinished::Header(method) => {
                self.begin(channel, Publish::parse(&method).expect("it was one when it came"), payload, &mut &[][..])?
            }
            Unfinished::Body { message, mandatory, .. } => {
                self.unfinished_bytes -= message.body().len() as u64;
                self.finish(channel, message, mandatory);
            }
            Unfinished::Skipped { .. } => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn finish(&mut self, channel: u16, message: Message, mandatory: bool) {
        match if message.may_have_more_keys() { message.conceal_bcc() } else { Ok(message) } {
            Ok(message) => self.commands.push_back((channel, Command::Publish { message, mandatory })),
            Err(error) => self.commands.push_back((channel, Command::Refuse(Box::new((error, PUBLISH))))),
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
