//! What a task without a connection asks of the broker: a command, a sync, or a look at many things.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::task::yield_now;
use weirmq_core::{BatchIndex, Broker, Error, Failure, Hub};

use super::wakers::RequestId;
use super::{BrokerGuard, Engine};

const GATHER_SLICE: Duration = Duration::from_micros(250);
/// So many keys are looked at between two readings of the clock.
const KEYS_PER_STEP: usize = 8;

/// What one try of a command has come to.
enum Try<T> {
    Done(Result<T, Error>),
    /// It needs another slice.
    Yield,
    /// It is tried again when its request is woken.
    Wait,
}

impl Engine {
    /// Gives the hub a command until it does not stall. It may then still be unsynced.
    /// An engine that has stopped takes no command, and this then stays pending.
    pub async fn attempt<T>(&self, mut command: impl FnMut(&mut Hub) -> Result<T, Failure>) -> Result<T, Error> {
        let mut request = Request::new(self);
        loop {
            match request.try_command(&mut command) {
                Try::Done(result) => return result,
                Try::Yield => yield_now().await,
                Try::Wait => request.waker.notified().await,
            }
        }
    }

    /// Waits until all that has happened so far is on disk. If the engine ends without syncing that, this stays
    /// pending, so that nothing is confirmed that may be lost.
    pub async fn sync(&self) {
        let mut request = Request::new(self);
        {
            let mut broker = self.lock();
            let index = broker.hub_mut().await_sync();
            if broker.state().driver.synced() >= index {
                return;
            }
            request.open(&mut broker, index);
        }
        request.waker.notified().await;
    }

    /// Looks at many things, holding the lock for a slice at a time.
    pub async fn gather<K: Copy, I: IntoIterator>(
        &self,
        mut keys: &[K],
        look: impl Fn(&mut Broker, K) -> I,
    ) -> Vec<I::Item> {
        let mut found = Vec::new();
        while !keys.is_empty() {
            {
                let mut broker = self.lock();
                broker.work();
                let began = Instant::now();
                while !keys.is_empty() && began.elapsed() < GATHER_SLICE {
                    let (few, rest) = keys.split_at(keys.len().min(KEYS_PER_STEP));
                    for key in few {
                        found.extend(look(&mut broker, *key));
                    }
                    keys = rest;
                }
                broker.release_fairly();
            }
            if !keys.is_empty() {
                yield_now().await;
            }
        }
        found
    }
}

/// An entry among the wakers. It is removed when this is dropped, as when a client gives up.
struct Request<'a> {
    engine: &'a Engine,
    waker: Arc<Notify>,
    /// While it is open.
    id: Option<RequestId>,
}

impl<'a> Request<'a> {
    fn new(engine: &'a Engine) -> Self {
        Self { engine, waker: Arc::default(), id: None }
    }

    /// It is opened under the lock that finds the reason to wait, so that no wake-up can fall between the two.
    fn open(&mut self, broker: &mut BrokerGuard<'_>, needs_synced: BatchIndex) {
        if self.id.is_none() {
            self.id = Some(broker.state().wakers.open_request(self.waker.clone(), needs_synced));
        }
    }

    fn close(&mut self, broker: &mut BrokerGuard<'_>) {
        if let Some(id) = self.id.take() {
            broker.state().wakers.close_request(id);
        }
    }

    fn try_command<T>(&mut self, command: impl FnOnce(&mut Hub) -> Result<T, Failure>) -> Try<T> {
        let mut broker = self.engine.lock();
        if broker.is_stopped() {
            return Try::Wait;
        }
        self.open(&mut broker, BatchIndex::default());
        broker.work();
        let result = command(broker.hub_mut());
        broker.work();
        let result = match result {
            Ok(value) => Ok(value),
            Err(Failure::Refused(error)) => Err(error),
            Err(Failure::Stalled) if broker.hub().alarm().is_some() || broker.state().driver.awaits_disk() => {
                return Try::Wait;
            }
            // Nothing is under way that could wake it, so what it lacks is time with the broker.
            Err(Failure::Stalled) => {
                broker.release_fairly();
                return Try::Yield;
            }
        };
        self.close(&mut broker);
        Try::Done(result)
    }
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        if self.id.is_some() {
            self.close(&mut self.engine.lock());
        }
    }
}
