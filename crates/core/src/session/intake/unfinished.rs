//! The publishes of which frames are missing. A body takes what has come of it, until it has a share for the whole.

use std::collections::BTreeMap;

use weirmq_wire::{Frame, FrameKind, PartialBody};

use crate::error::{Error, refuse};
use crate::message::Message;

enum Unfinished {
    /// With the encoded method.
    Header(Box<[u8]>),
    Body {
        received: Received,
        mandatory: bool,
        missing: usize,
    },
    /// It has been refused, and its body is dropped as it comes.
    Skipped {
        missing: u64,
    },
}

/// What has come of a message.
enum Received {
    /// The envelope and the start of the body, and whether it has a share by now.
    Early(Vec<u8>, bool),
    /// With room for the rest.
    InPlace(Message),
}

/// What a frame has made of an unfinished publish.
pub(super) enum Progress {
    Incomplete,
    /// The frame is the content header for this method.
    Header {
        method: Box<[u8]>,
    },
    Whole {
        message: Message,
        mandatory: bool,
    },
}

#[derive(Default)]
pub(super) struct HalfSent {
    /// Nearly always one at most.
    by_channel: BTreeMap<u16, Unfinished>,
    channel_max: usize,
    /// The whole size of all the messages, and of those that have a share.
    announced_bytes: usize,
    granted_bytes: usize,
    /// What has come of those that have none.
    early_bytes: usize,
}

impl HalfSent {
    pub(super) fn set_channel_max(&mut self, channel_max: u16) {
        self.channel_max = channel_max.into();
    }

    #[inline]
    pub(super) fn has(&self, channel: u16) -> bool {
        !self.by_channel.is_empty() && self.by_channel.contains_key(&channel)
    }

    /// Whether all of this frame belongs to a body that has its share.
    pub(super) fn has_share_for(&self, frame: PartialBody) -> bool {
        match self.by_channel.get(&frame.channel) {
            Some(Unfinished::Body { received: Received::InPlace(_) | Received::Early(_, true), missing, .. }) => {
                frame.missing_bytes <= *missing
            }
            _ => false,
        }
    }

    #[inline]
    pub(super) fn announced_bytes(&self) -> usize {
        self.announced_bytes
    }

    #[inline]
    pub(super) fn early_bytes(&self) -> usize {
        self.early_bytes
    }

    #[inline]
    pub(super) fn held_bytes(&self) -> usize {
        self.granted_bytes + self.early_bytes
    }

    /// All that is announced has a share. The memory is taken with the next frame, which needs no lock.
    pub(super) fn grant(&mut self) {
        self.granted_bytes = self.announced_bytes;
        self.early_bytes = 0;
        for unfinished in self.by_channel.values_mut() {
            if let Unfinished::Body { received: Received::Early(_, has_share), .. } = unfinished {
                *has_share = true;
            }
        }
    }

    fn insert(&mut self, channel: u16, unfinished: Unfinished) -> Result<(), Error> {
        if self.by_channel.len() >= self.channel_max {
            refuse!(ChannelError, "messages are half-sent on more channels than channel_max allows");
        }
        self.by_channel.insert(channel, unfinished);
        Ok(())
    }

    pub(super) fn await_header(&mut self, channel: u16, method: &[u8]) -> Result<(), Error> {
        self.insert(channel, Unfinished::Header(method.into()))
    }

    pub(super) fn await_body(
        &mut self,
        channel: u16,
        envelope: &[u8],
        missing: usize,
        mandatory: bool,
    ) -> Result<(), Error> {
        self.insert(
            channel,
            Unfinished::Body { received: Received::Early(envelope.to_vec(), false), mandatory, missing },
        )?;
        self.announced_bytes += envelope.len() + missing;
        self.early_bytes += envelope.len();
        Ok(())
    }

    pub(super) fn skip_body(&mut self, channel: u16, missing: u64) -> Result<(), Error> {
        if missing > 0 { self.insert(channel, Unfinished::Skipped { missing }) } else { Ok(()) }
    }

    /// Takes the next frame of a channel that [has](Self::has) an unfinished publish.
    pub(super) fn take_frame(&mut self, Frame { kind, channel, payload }: Frame<'_>) -> Result<Progress, Error> {
        let Some(unfinished) = self.by_channel.remove(&channel) else { return Ok(Progress::Incomplete) };
        match (unfinished, kind) {
            (Unfinished::Header(method), FrameKind::Header) => return Ok(Progress::Header { method }),
            (Unfinished::Header(_), _) => {
                refuse!(UnexpectedFrame, "expected content header for class 60, got non content header frame instead")
            }
            (Unfinished::Body { received, mandatory, missing }, FrameKind::Body) if payload.len() <= missing => {
                let (received, missing) = (self.append(received, missing, payload), missing - payload.len());
                match received {
                    Received::InPlace(message) if missing == 0 => {
                        self.announced_bytes -= message.as_stored().len();
                        self.granted_bytes -= message.as_stored().len();
                        return Ok(Progress::Whole { message, mandatory });
                    }
                    received => self.insert(channel, Unfinished::Body { received, mandatory, missing })?,
                }
            }
            (Unfinished::Skipped { missing }, FrameKind::Body) if payload.len() as u64 <= missing => {
                self.skip_body(channel, missing - payload.len() as u64)?;
            }
            (_, FrameKind::Body) => refuse!(FrameError, "a message's body is longer than its header says"),
            _ => refuse!(UnexpectedFrame, "expected content body, got non content body frame instead"),
        }
        Ok(Progress::Incomplete)
    }

    /// Adds a piece of a body of which so much was `missing`. The last piece always puts the message in place.
    fn append(&mut self, received: Received, missing: usize, piece: &[u8]) -> Received {
        let mut message = match received {
            Received::InPlace(message) => message,
            Received::Early(start, true) => Message::with_room(&start, missing),
            Received::Early(start, false) if piece.len() == missing => {
                self.early_bytes -= start.len();
                self.granted_bytes += start.len() + missing;
                Message::with_room(&start, missing)
            }
            Received::Early(mut start, false) => {
                self.early_bytes += piece.len();
                start.extend_from_slice(piece);
                return Received::Early(start, false);
            }
        };
        message.fill(missing, piece);
        Received::InPlace(message)
    }
}
