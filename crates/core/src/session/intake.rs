//! From a connection's bytes to whole commands. This is the part of a session that needs no lock.

mod frames;
#[cfg(test)]
mod tests;
mod unfinished;

use std::collections::VecDeque;

use weirmq_wire::{MethodId, PartialBody};

use self::unfinished::HalfSent;
use crate::error::Error;
use crate::message::Message;
use crate::options::{Limits, Options};
use crate::queue::Settlement;

pub(super) const PUBLISH: MethodId = MethodId { class: 60, method: 40 };
const IDLE_ENVELOPE_BYTES: usize = 512;
/// How much of a blocked connection is read, in search of acknowledgements.
const MAX_READ_AHEAD_BYTES: usize = 4 << 20;
/// How much is read behind a publish whose id is being looked up.
const MAX_READ_ON_BYTES: usize = 512 << 10;

const PREFETCHED_AT_ONCE: usize = 256;
const LINE_BYTES: usize = 64;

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
    /// Whether the next command waits for its id, and one more read is wanted meanwhile.
    is_reading_on: bool,
    /// At most so many of the last commands have not been looked at for their ids.
    unseen_count: usize,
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
            is_reading_on: false,
            unseen_count: 0,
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
        self.is_reading_on || (self.commands.is_empty() && (self.held.is_empty() || self.has_room_to_read_ahead(0)))
    }

    /// Whether it wants input while commands wait for their ids. Those are due even if the input has ended.
    #[doc(hidden)]
    #[inline]
    pub fn is_reading_on(&self) -> bool {
        self.is_reading_on
    }

    #[inline]
    pub(super) fn allow_reading_on(&mut self, is_allowed: bool) {
        self.is_reading_on = is_allowed
            && self.unseen_count == 0
            && self.queued_bytes < MAX_READ_ON_BYTES
            && self.held.is_empty()
            && !self.has_asked_for_share;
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

    /// The first command behind the next that this has not returned before.
    pub(super) fn look_further(&mut self) -> Option<&(u16, Command)> {
        self.unseen_count = self.unseen_count.min(self.commands.len().saturating_sub(1));
        let command = self.commands.get(self.commands.len() - self.unseen_count)?;
        self.unseen_count -= 1;
        Some(command)
    }

    /// Brings the next publishes back into the processor's cache, all at once. They have waited for their ids.
    pub(super) fn prefetch(&self) {
        let first_lines = self.commands.iter().take(PREFETCHED_AT_ONCE).map(|(_, command)| match command {
            Command::Publish { message, .. } => {
                let bytes = message.as_stored();
                bytes[0] | bytes.get(LINE_BYTES).unwrap_or(&0)
            }
            _ => 0,
        });
        std::hint::black_box(first_lines.fold(0, |any, byte| any | byte));
    }

    /// Whether [`look_further`](Self::look_further) has come past the command that is now the next.
    pub(super) fn has_looked_at_next(&self) -> bool {
        self.unseen_count < self.commands.len()
    }

    /// Makes [`look_further`](Self::look_further) begin again behind the next command.
    pub(super) fn forget_looking_ahead(&mut self) {
        self.unseen_count = self.commands.len();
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
        if self.is_reading_on {
            return;
        }
        self.commands.shrink_to(4);
        self.envelope.clear();
        self.envelope.shrink_to(IDLE_ENVELOPE_BYTES);
    }

    /// Takes whole frames and pieces of large bodies off the front of `bytes`, and returns how many bytes those were.
    ///
    /// It stops after a method on channel zero, which may change how the rest has to be read.
    pub fn feed(&mut self, bytes: &[u8]) -> usize {
        let count_before = self.commands.len();
        let taken = self.take(bytes);
        self.received_bytes += taken as u64;
        let added_count = self.commands.len() - count_before;
        self.unseen_count = self.unseen_count.min(count_before) + added_count;
        self.is_reading_on &= added_count == 0;
        taken
    }
}
