//! Shares of the broker's memory budget for what is held outside the core, such as HTTP bodies and answers.

use std::sync::Arc;

use weirmq_core::{Direction, RequestId};

use super::Engine;
use super::requests::Request;

/// A part of the budget, which goes back when this is dropped. That takes the broker's lock.
pub struct MemoryShare {
    engine: Arc<Engine>,
    request: RequestId,
    direction: Direction,
}

impl Engine {
    /// Waits until the bytes fit the budget, or their direction holds nothing. A caller that holds a share of a
    /// direction must not wait for another of it.
    pub async fn reserve(self: &Arc<Self>, direction: Direction, bytes: usize) -> MemoryShare {
        let mut request = Request::kept(self);
        let granted =
            request.repeat(|broker, id| Some(broker.hub_mut().try_reserve(id, direction, bytes).map(|()| id)));
        MemoryShare { request: granted.await, engine: self.clone(), direction }
    }
}

impl MemoryShare {
    /// Corrects an estimate. It never waits, so it may overdraw the budget.
    pub fn resize(&mut self, bytes: usize) {
        self.engine.lock().hub_mut().resize_share(self.request, self.direction, bytes);
    }
}

impl Drop for MemoryShare {
    fn drop(&mut self) {
        self.engine.lock().hub_mut().close_request(self.request);
    }
}
