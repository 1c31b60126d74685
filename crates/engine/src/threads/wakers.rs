//! How the task of each connection and each request is woken.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Notify;
use weirmq_core::{BatchIndex, Broker, ConnectionId};

/// A command that does not come through a connection, or a wait for a sync.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RequestId(u64);

struct RequestEntry {
    waker: Arc<Notify>,
    /// It is not woken before this batch is on disk.
    needs_synced: BatchIndex,
}

#[derive(Default)]
pub(super) struct Wakers {
    connections: foldhash::HashMap<ConnectionId, Arc<Notify>>,
    /// The oldest first, which is the order that they are woken in.
    requests: BTreeMap<RequestId, RequestEntry>,
    last_request: RequestId,
    woken_requests: Vec<RequestId>,
}

impl Wakers {
    pub(super) fn set_connection(&mut self, id: ConnectionId, waker: Option<Arc<Notify>>) {
        match waker {
            Some(waker) => self.connections.insert(id, waker),
            None => self.connections.remove(&id),
        };
    }

    pub(super) fn open_request(&mut self, waker: Arc<Notify>, needs_synced: BatchIndex) -> RequestId {
        self.last_request.0 += 1;
        self.requests.insert(self.last_request, RequestEntry { waker, needs_synced });
        self.last_request
    }

    pub(super) fn close_request(&mut self, id: RequestId) {
        self.requests.remove(&id);
    }

    #[cfg(test)]
    pub(super) fn open_requests(&self) -> usize {
        self.requests.len()
    }

    /// The core does not say what a stalled command waits for, so this wakes every one.
    #[inline]
    pub(super) fn wake_requests(&mut self, synced: BatchIndex) {
        let ready = self.requests.iter().filter(|(_, entry)| entry.needs_synced <= synced);
        self.woken_requests.extend(ready.map(|(id, _)| *id));
    }

    /// Adds the wakers of all that have been woken since the last call.
    #[inline]
    pub(super) fn take_woken(&mut self, broker: &mut Broker, woken: &mut impl Extend<Arc<Notify>>) {
        woken.extend(broker.take_woken().filter_map(|id| self.connections.get(&id).cloned()));
        if !self.woken_requests.is_empty() {
            woken.extend(self.woken_requests.drain(..).filter_map(|id| Some(self.requests.get(&id)?.waker.clone())));
        }
    }
}
