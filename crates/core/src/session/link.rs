//! The part of a connection that its channels use: who the client is, the way out to it, and its memory.

use std::collections::BTreeSet;
use std::time::Duration;

use weirmq_wire::Method;

use super::handshake::{Client, Peer};
use super::leftovers::Leftovers;
use super::outbox::Outbox;
use super::output::Outgoing;
use super::share::Share;
use crate::access::Actor;
use crate::agenda::Task;
use crate::budget::Holder;
use crate::context::Context;
use crate::ids::{ConnectionId, VhostId};
use crate::trace::Party;
use crate::wait::{Wait, Waiter};

/// While memory is ample, the share for a small output may outlast its writing by this long.
#[doc(hidden)]
pub const KEEP_SHARE_FOR: Duration = Duration::from_millis(50);

pub(crate) struct Link {
    pub(super) id: ConnectionId,
    pub(super) peer: Peer,
    pub(super) client: Client,
    pub(super) vhost: VhostId,
    pub(super) outbox: Outbox,
    /// How many deliveries it has had, by which its consumers remember when each was last served.
    pub(super) delivery_count: u64,
    /// The consumers that wait for the outbox to be emptied: when each was last served, its channel and its index.
    pub(super) listed: BTreeSet<(u64, u16, u32)>,
    pub(super) leftovers: Leftovers,
    /// Its answers wait for the sweeps up to this one.
    pub(super) awaited_sweep: Option<u64>,
    pub(super) input_share: Share,
    output_share: Share,
    /// What its open transactions hold, and what its half-sent messages do.
    pub(super) transaction_bytes: usize,
    pub(super) unfinished_bytes: usize,
    is_blocked: bool,
    /// Whether the server has been told to come for the output.
    is_signalled: bool,
}

impl Link {
    pub(super) fn new(id: ConnectionId, peer: Peer) -> Self {
        Self {
            id,
            peer,
            client: Client::default(),
            vhost: VhostId(0),
            outbox: Outbox::new(),
            delivery_count: 0,
            listed: BTreeSet::new(),
            leftovers: Leftovers::new(id),
            awaited_sweep: None,
            input_share: Share::new(Holder::Input(id)),
            output_share: Share::new(Holder::Output(id)),
            transaction_bytes: 0,
            unfinished_bytes: 0,
            is_blocked: false,
            is_signalled: false,
        }
    }

    #[inline]
    pub(super) fn actor(&self) -> Actor<'_> {
        Actor { vhost: self.vhost, user: Some(&self.client.user), connection: Some(self.id) }
    }

    /// Who one of its channels is in a trace.
    pub(super) fn party(&self, channel: u16) -> Party<'_> {
        Party {
            user: &self.client.user,
            addresses: Some((self.peer.address, self.peer.local)),
            channel,
            consumer_tag: "",
        }
    }

    /// Whom its commands wait as.
    #[inline]
    pub(super) fn waiter(&self) -> Waiter {
        Waiter::Command(self.id)
    }

    /// Counts what it has to send against the budget.
    #[inline]
    pub(super) fn charge_output(&mut self, context: &mut Context) {
        self.output_share.set(self.outbox.held_bytes(), context);
    }

    /// Has the server come if there is output, or if consumers wait to hear that the last is sent.
    #[inline]
    pub(super) fn signal(&mut self, context: &mut Context) {
        self.charge_output(context);
        if !self.is_signalled && (!self.outbox.is_empty() || !self.listed.is_empty()) {
            self.is_signalled = true;
            context.woken.push(self.id);
        }
    }

    /// Makes sure of memory for so much more in a transaction.
    #[inline]
    pub(super) fn reserve_for_transaction(&mut self, bytes: usize, context: &mut Context) -> Result<(), Wait> {
        self.input_share.reserve(self.unfinished_bytes + self.transaction_bytes + bytes, context)
    }

    /// Whether an alarm holds it.
    #[inline]
    pub(super) fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// Tells the client that an alarm holds it, or no longer does.
    pub(super) fn set_blocked(&mut self, reason: Option<&str>) {
        if std::mem::replace(&mut self.is_blocked, reason.is_some()) != self.is_blocked && self.client.hears_blocked {
            let method = reason.map_or(Method::ConnectionUnblocked, |reason| Method::ConnectionBlocked { reason });
            self.outbox.method(0, method);
        }
    }

    /// The connection is closing, and hears no more of alarms.
    pub(super) fn forget_block(&mut self) {
        self.is_blocked = false;
    }

    /// The socket has taken so many bytes in all.
    #[inline]
    pub(super) fn note_written(&mut self, total_bytes: u64, is_writing: bool, context: &mut Context) {
        self.output_share.note_traffic(total_bytes, context);
        if !is_writing {
            self.outbox.finish_writing();
            self.charge_output(context);
        }
    }

    /// Also returns whether it has to hear when this has been sent.
    pub(super) fn take_outgoing(&mut self, context: &mut Context) -> (Outgoing, bool) {
        self.is_signalled = false;
        let outgoing = self.outbox.take();
        self.charge_output(context);
        // A turn right after every write would part a consumer's task from its publisher's, which then outruns it.
        let may_keep_share = outgoing.len() <= context.limits.memory_budget_bytes / 128 && context.budget.is_ample();
        if may_keep_share && !self.output_share.is_empty() {
            context.agenda.by_uptime(context.now.uptime + KEEP_SHARE_FOR, Task::Wake(self.id));
        }
        (outgoing, !self.listed.is_empty() || !(may_keep_share || self.output_share.is_empty()))
    }

    /// The socket is closed.
    pub(super) fn release_memory(&mut self, context: &mut Context) {
        self.input_share.release(context);
        self.output_share.release(context);
    }
}
