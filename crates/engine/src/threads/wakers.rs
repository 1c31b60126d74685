//! How the task of each connection and each request is woken.

use std::sync::Arc;

use tokio::sync::Notify;
use weirmq_core::{Broker, ConnectionId, RequestId};

#[derive(Default)]
pub(super) struct Wakers {
    connections: foldhash::HashMap<ConnectionId, Arc<Notify>>,
    requests: foldhash::HashMap<RequestId, Arc<Notify>>,
}

impl Wakers {
    pub(super) fn set_connection(&mut self, id: ConnectionId, waker: Option<Arc<Notify>>) {
        match waker {
            Some(waker) => self.connections.insert(id, waker),
            None => self.connections.remove(&id),
        };
    }

    pub(super) fn set_request(&mut self, id: RequestId, waker: Option<Arc<Notify>>) {
        match waker {
            Some(waker) => self.requests.insert(id, waker),
            None => self.requests.remove(&id),
        };
    }

    #[cfg(test)]
    pub(super) fn open_requests(&self) -> usize {
        self.requests.len()
    }

    /// Adds the wakers of all that have been woken since the last call.
    #[inline]
    pub(super) fn take_woken(&mut self, broker: &mut Broker, woken: &mut impl Extend<Arc<Notify>>) {
        woken.extend(broker.take_woken().filter_map(|id| self.connections.get(&id).cloned()));
        woken.extend(broker.take_woken_requests().filter_map(|id| self.requests.get(&id).cloned()));
    }
}
