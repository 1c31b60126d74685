//! What a lane knows of the messages that are neither plainly ready nor plainly out. Most lanes have none.

use roaring::RoaringTreemap;

use crate::positions::{Numbers, Positions};

#[derive(Default)]
pub(super) struct Exceptions {
    /// Waiting for a busy key.
    pub(super) passed: Positions,
    pub(super) retrying: Positions,
    /// No longer in the queue, and yet to be dead-lettered.
    pub(super) dead: Positions,
    pub(super) reasons: Numbers,
    /// How often each message has come back.
    pub(super) attempts: Numbers,
    /// How often it has done so after a Retry-After, which the attempts leave out.
    pub(super) deferrals: Numbers,
    /// Its last attempt ended with a lost channel.
    pub(super) suspect: Positions,
    /// Its timer fired while it was out.
    pub(super) overdue: Positions,
}

pub(super) static NO_EXCEPTIONS: Exceptions = Exceptions {
    passed: Positions::EMPTY,
    retrying: Positions::EMPTY,
    dead: Positions::EMPTY,
    reasons: Numbers::EMPTY,
    attempts: Numbers::EMPTY,
    deferrals: Numbers::EMPTY,
    suspect: Positions::EMPTY,
    overdue: Positions::EMPTY,
};

impl Exceptions {
    /// Whether a restart needs any of it.
    pub(super) fn must_be_stored(&self) -> bool {
        !(self.retrying.is_empty()
            && self.dead.is_empty()
            && self.suspect.is_empty()
            && self.attempts.is_empty()
            && self.deferrals.is_empty())
    }

    /// Whether a message from this one on may have been out and have come back.
    pub(super) fn may_have_returns_from(&self, sequence: u64) -> bool {
        !(self.attempts.ends_before(sequence) && self.deferrals.ends_before(sequence))
    }

    /// A copy of what a restart needs.
    pub(super) fn stored_part(&self) -> Self {
        Self {
            retrying: self.retrying.clone(),
            dead: self.dead.clone(),
            reasons: self.reasons.clone(),
            attempts: self.attempts.clone(),
            deferrals: self.deferrals.clone(),
            suspect: self.suspect.clone(),
            ..Self::default()
        }
    }

    /// The message is no longer passed over or retrying.
    #[inline]
    pub(super) fn stop_waiting(&mut self, sequence: u64) {
        if !self.passed.remove(sequence) {
            self.retrying.remove(sequence);
        }
    }

    /// The message is gone.
    pub(super) fn remove(&mut self, sequence: u64) {
        self.stop_waiting(sequence);
        self.suspect.remove(sequence);
        self.overdue.remove(sequence);
        self.attempts.clear(sequence);
        self.deferrals.clear(sequence);
        if self.dead.remove(sequence) {
            self.reasons.clear(sequence);
        }
    }

    /// The same for many.
    pub(super) fn subtract(&mut self, sequences: &RoaringTreemap) {
        for set in [&mut self.passed, &mut self.retrying, &mut self.dead, &mut self.suspect, &mut self.overdue] {
            set.subtract(sequences);
        }
        self.attempts.subtract(sequences);
        self.deferrals.subtract(sequences);
        self.reasons.subtract(sequences);
    }
}
