//! Holding the broker's lock. Letting go of it wakes whoever now has something to do.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::MutexGuard;
use smallvec::SmallVec;
use tokio::sync::Notify;
use weirmq_core::{Broker, ConnectionId, Wake};

use super::{Engine, State};
use crate::{Worker, Workers};

/// A holder works off what it has caused itself, up to so many slices, before it leaves the rest to the timer thread.
const OWN_SLICES: usize = 8;
const HELD: &str = "the lock is held until the guard is dropped";

/// The broker, which has been told the time.
pub struct BrokerGuard<'a> {
    engine: &'a Engine,
    /// Taken only to be dropped.
    state: Option<MutexGuard<'a, State>>,
}

impl Engine {
    /// Takes the broker's lock.
    #[inline]
    pub fn lock(&self) -> BrokerGuard<'_> {
        let mut state = self.state.lock();
        // Read under the lock, so that the broker's time never runs backwards.
        state.driver.advance(self.clock.now());
        BrokerGuard { engine: self, state: Some(state) }
    }
}

impl<'a> BrokerGuard<'a> {
    #[inline]
    pub(super) fn state(&mut self) -> &mut State {
        self.state.as_mut().expect(HELD)
    }

    /// Says how a connection's task is woken, or that it has ended.
    pub fn set_waker(&mut self, id: ConnectionId, waker: Option<Arc<Notify>>) {
        self.state().wakers.set_connection(id, waker);
    }

    /// Works on the agenda, and lets others in between the slices.
    #[inline]
    pub fn catch_up(&mut self) {
        self.work();
        for _ in 1..OWN_SLICES {
            if !self.next_wake().now || !self.state().driver.is_asleep(Worker::Timer) {
                break;
            }
            MutexGuard::bump(self.state.as_mut().expect(HELD));
            self.work();
        }
    }

    /// Whether the caller is to [write the batch](Engine::sync_claimed) itself, which saves two switches of thread.
    /// Nobody else writes a batch until it has.
    #[inline]
    pub fn claim_sync(&mut self) -> bool {
        self.state().driver.claim_batch()
    }

    /// Lets go, and gives the lock to the longest waiter.
    pub fn release_fairly(mut self) {
        self.release(MutexGuard::unlock_fair);
    }

    /// Lets go until that time comes or the worker is woken. It may return sooner.
    pub(super) fn sleep(&mut self, worker: Worker, until: Wake) {
        let (engine, state) = (self.engine, self.state.as_mut().expect(HELD));
        let woken = Woken::take(state);
        if !woken.is_empty() {
            MutexGuard::unlocked(state, || woken.notify(engine));
        }
        // A notification that came while the lock was free has found nobody waiting.
        if state.driver.is_asleep(worker) {
            let condvar = &engine.condvars[worker as usize];
            match engine.clock.until(until) {
                Some(wait) => _ = condvar.wait_for(state, wait),
                None => condvar.wait(state),
            }
        }
        state.driver.advance(engine.clock.now());
    }

    #[inline]
    fn release(&mut self, unlock: impl FnOnce(MutexGuard<'a, State>)) {
        let Some(mut state) = self.state.take() else { return };
        let is_short = state.driver.broker().is_short_of_memory();
        if is_short != self.engine.is_short_of_memory() {
            self.engine.is_short_of_memory.store(is_short, Ordering::Relaxed);
        }
        let woken = Woken::take(&mut state);
        unlock(state);
        woken.notify(self.engine);
    }
}

impl Drop for BrokerGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.release(drop);
    }
}

impl Deref for BrokerGuard<'_> {
    type Target = Broker;

    #[inline]
    fn deref(&self) -> &Broker {
        self.state.as_ref().expect(HELD).driver.broker()
    }
}

impl DerefMut for BrokerGuard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Broker {
        self.state().driver.broker_mut()
    }
}

/// Those who have something to do. They are told once the lock is free, so that they do not wake only to wait for it.
struct Woken {
    workers: Workers,
    tasks: SmallVec<[Arc<Notify>; 8]>,
}

impl Woken {
    #[inline]
    fn take(State { driver, wakers }: &mut State) -> Self {
        let mut tasks = SmallVec::new();
        wakers.take_woken(driver.broker_mut(), &mut tasks);
        Self { workers: driver.take_woken_workers(), tasks }
    }

    fn is_empty(&self) -> bool {
        self.workers == Workers::default() && self.tasks.is_empty()
    }

    #[inline]
    fn notify(&self, engine: &Engine) {
        // The sync is the longest step towards a confirm, so it starts first.
        if self.workers.contains(Worker::Journal) {
            match &engine.member {
                Some(member) => member.journal_waker.notify_one(),
                None => _ = engine.condvars[Worker::Journal as usize].notify_one(),
            }
        }
        for task in &self.tasks {
            task.notify_one();
        }
        for worker in self.workers.iter().filter(|worker| *worker != Worker::Journal) {
            engine.condvars[worker as usize].notify_one();
        }
    }
}
