//! The part of a connection that its channels use: who the client is, and the way out to it.

use std::collections::VecDeque;

use weirmq_wire::Method;

use super::handshake::{Client, Peer};
use super::outbox::{Outbox, Output};
use crate::access::Actor;
use crate::context::Context;
use crate::ids::{ConnectionId, VhostId};

pub(crate) struct Link {
    pub(super) id: ConnectionId,
    pub(super) peer: Peer,
    pub(super) client: Client,
    pub(super) vhost: VhostId,
    pub(super) outbox: Outbox,
    /// The consumers that wait for the outbox to be emptied.
    pub(super) listed: VecDeque<(u16, u32)>,
    pub(super) transaction_bytes: usize,
    pub(super) blocked: bool,
    /// Whether the server has been told to come for the output.
    signalled: bool,
}

impl Link {
    pub(super) fn new(id: ConnectionId, peer: Peer) -> Self {
        let (client, listed, transaction_bytes, blocked, signalled) = Default::default();
        Self {
            id,
            peer,
            client,
            vhost: VhostId(0),
            outbox: Outbox::new(),
            listed,
            transaction_bytes,
            blocked,
            signalled,
        }
    }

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

    /// Also returns whether there may be more as soon as this has been sent.
    pub(crate) fn take_output(&mut self) -> (Output, bool) {
        self.signalled = false;
        let more = !self.listed.is_empty() || self.outbox.is_overfull();
        (self.outbox.take(), more)
    }
}
