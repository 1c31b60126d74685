//! What a task without a connection asks of the broker: a command, a sync, or a look at many things.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::task::yield_now;
use weirmq_core::{Broker, CommandError, Error, Hub, RequestId, Wait};

use super::{BrokerGuard, Engine};

const GATHER_SLICE: Duration = Duration::from_micros(250);
/// So many keys are looked at between two readings of the clock.
const KEYS_PER_STEP: usize = 8;

impl Engine {
    /// Gives the hub a command until it need not wait. It may then still be unsynced.
    /// An engine that has stopped takes no command, and this then stays pending.
    pub async fn attempt<T>(
        &self,
        mut command: impl FnMut(&mut Hub, RequestId) -> Result<T, CommandError>,
    ) -> Result<T, Error> {
        let mut request = Request::new(self);
        let result = request.repeat(|broker, id| {
            if broker.is_stopped() {
                return None;
            }
            broker.work();
            broker.hub_mut().begin_try(id);
            match command(broker.hub_mut(), id) {
                Ok(value) => Some(Ok(Ok(value))),
                Err(CommandError::Refused(error)) => Some(Ok(Err(error))),
                Err(CommandError::Wait(wait)) => Some(Err(wait)),
            }
        });
        result.await
    }

    /// Waits until all that has happened so far is on disk, and has reached all that it concerns. If the engine ends
    /// without syncing that, this stays pending, so that nothing is confirmed that may be lost.
    pub async fn sync(&self) {
        let (mut request, mut barrier) = (Request::new(self), None);
        let passed = request.repeat(|broker, _| {
            let barrier = *barrier.get_or_insert_with(|| broker.hub_mut().barrier());
            Some(broker.hub_mut().try_pass(barrier))
        });
        passed.await;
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

/// A request that the broker knows of. It is closed when this is dropped, as when a client gives up.
pub(super) struct Request<'a> {
    engine: &'a Engine,
    waker: Arc<Notify>,
    /// While it is open.
    id: Option<RequestId>,
    /// Whether it stays open when it has succeeded.
    is_kept: bool,
}

impl<'a> Request<'a> {
    fn new(engine: &'a Engine) -> Self {
        Self { engine, waker: Arc::default(), id: None, is_kept: false }
    }

    /// One that is the caller's to close once it has succeeded.
    pub(super) fn kept(engine: &'a Engine) -> Self {
        let mut request = Self::new(engine);
        request.is_kept = true;
        request
    }

    /// Tries until there is a value, each time after what it waited for. After `None` it waits for ever.
    pub(super) async fn repeat<T>(
        &mut self,
        mut try_once: impl FnMut(&mut Broker, RequestId) -> Option<Result<T, Wait>>,
    ) -> T {
        loop {
            match self.take_turn(&mut try_once) {
                Some(Ok(value)) => return value,
                Some(Err(Wait::Slice)) => yield_now().await,
                Some(Err(_)) => self.waker.notified().await,
                None => return std::future::pending().await,
            }
        }
    }

    /// It waits under the lock that finds the reason to, so that no wake-up can fall between the two.
    fn take_turn<T>(
        &mut self,
        try_once: impl FnOnce(&mut Broker, RequestId) -> Option<Result<T, Wait>>,
    ) -> Option<Result<T, Wait>> {
        let mut broker = self.engine.lock();
        let id = *self.id.get_or_insert_with(|| broker.hub_mut().open_request());
        let result = try_once(&mut broker, id)?;
        match result {
            Ok(_) => self.close(&mut broker, self.is_kept),
            Err(Wait::Slice) => {}
            Err(wait) => {
                broker.hub_mut().wait(id, wait);
                broker.state().wakers.set_request(id, Some(self.waker.clone()));
            }
        }
        broker.work();
        broker.release_fairly();
        Some(result)
    }

    fn close(&mut self, broker: &mut BrokerGuard<'_>, keeps_share: bool) {
        let Some(id) = self.id.take() else { return };
        broker.state().wakers.set_request(id, None);
        if !keeps_share {
            broker.hub_mut().close_request(id);
        }
    }
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        if self.id.is_some() {
            self.close(&mut self.engine.lock(), false);
        }
    }
}
