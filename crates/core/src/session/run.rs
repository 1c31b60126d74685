//! The publishes at the front of an intake that can enter their queue as a run.

use super::Intake;
use crate::message::Message;

/// Takes the next messages of a channel, as far as they [are like](Message::is_like) the last.
pub(super) struct Alike<'a> {
    pub(super) intake: &'a mut Intake,
    pub(super) channel: u16,
    pub(super) last: &'a Message,
}

impl Iterator for Alike<'_> {
    type Item = Message;

    #[inline(always)]
    fn next(&mut self) -> Option<Message> {
        self.intake.take_publish(self.channel, |message| self.last.is_like(message))
    }
}
