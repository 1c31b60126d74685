//! What a target has accepted and refused so far.
//!
//! A refusal closes the channel and voids the confirms that were still to come, so the messages before it would be
//! sent twice. A message of a kind that has not been tried therefore goes alone.

use std::collections::HashMap;

use super::message::Message;

const MAX_NAMES: usize = 10_000;

/// Whether the broker accepts each name that it has been sent.
#[derive(Default)]
struct AcceptedNames(HashMap<Vec<u8>, bool>);

impl AcceptedNames {
    fn get(&self, name: &[u8]) -> Option<bool> {
        self.0.get(name).copied()
    }

    /// Returns whether it is the first for this name. A later one changes nothing.
    fn note(&mut self, name: &[u8], is_accepted: bool) -> bool {
        if self.0.contains_key(name) {
            return false;
        }
        if self.0.len() >= MAX_NAMES {
            self.0.clear();
        }
        self.0.insert(name.to_vec(), is_accepted).is_none()
    }
}

#[derive(Default)]
pub(super) struct KnownAnswers {
    users: AcceptedNames,
    exchanges: AcceptedNames,
    largest_body_bytes: usize,
}

impl KnownAnswers {
    pub(super) fn cover(&self, message: &Message) -> bool {
        message.body.len() <= self.largest_body_bytes
            && self.exchanges.get(&message.exchange).is_some()
            && message.user_id().is_none_or(|user| self.users.get(user).is_some())
    }

    pub(super) fn note_accepted(&mut self, message: &Message) {
        self.largest_body_bytes = self.largest_body_bytes.max(message.body.len());
        self.exchanges.note(&message.exchange, true);
        if let Some(user) = message.user_id() {
            self.users.note(user, true);
        }
    }

    /// Returns whether the message can now be sent in another way.
    pub(super) fn note_refused(&mut self, message: &Message, refusal: &str) -> bool {
        match message.user_id() {
            Some(user) if refusal.contains("user_id") => self.users.note(user, false),
            // A topic permission may refuse a key of an exchange that has been accepted.
            _ if refusal.contains("ACCESS_REFUSED") && !message.exchange.is_empty() => {
                self.exchanges.0.insert(message.exchange.clone(), false) != Some(false)
            }
            _ => false,
        }
    }

    pub(super) fn refused_user<'a>(&self, message: &'a Message) -> Option<&'a [u8]> {
        message.user_id().filter(|user| self.users.get(user) == Some(false))
    }

    pub(super) fn refuses_exchange(&self, message: &Message) -> bool {
        self.exchanges.get(&message.exchange) == Some(false)
    }

    /// The target's user may have been given the tag `impersonator` since.
    pub(super) fn forget_refused_users(&mut self) {
        self.users.0.retain(|_, is_accepted| *is_accepted);
    }
}
