//! Holding the broker's lock. Letting go of it wakes whoever now has something to do.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use parking_lot::MutexGuard;
use smallvec::SmallVec;
use tokio::sync::Notify;
use weirmq_core::{Broker, ConnectionId, Urgency, Wake};

use super::{Checkpointing, Engine, State};

/// A holder works off what it has caused itself, up to so many slices, before it leaves the rest to the timer thread.
const OWN_SLICES: usize = 8;
/// A larger batch comes from publishers that pipeline, and is better written while they are being read.
const MAX_OWN_SYNC_BYTES: usize = 32 << 10;

/// The broker, which has been told the time.
pub(crate) struct Hold<'a> {
    engine: &'a Engine,
    /// Taken only to be dropped.
    guard: Option<MutexGuard<'a, State>>,
}

impl Engine {
    #[inline]
    pub(crate) fn lock(&self) -> Hold<'_> {
        let mut guard = self.state.lock();
        // Read under the lock, so that the broker's time never runs backwards.
        guard.broker.advance(self.clock.now());
        Hold { engine: self, guard: Some(guard) }
    }
}

impl Hold<'_> {
    #[inline]
    pub(super) fn state(&mut self) -> &mut State {
        self.guard.as_mut().expect("held until dropped")
    }

    /// Says how a connection's task is woken, or that it has ended.
    pub(crate) fn set_bell(&mut self, id: ConnectionId, bell: Option<Arc<Notify>>) {
        match bell {
            Some(bell) => self.state().bells.insert(id, bell),
            None => self.state().bells.remove(&id),
        };
    }

    /// Works on the agenda, and lets others in between the slices.
    #[inline]
    pub(crate) fn catch_up(&mut self) {
        self.work();
        for _ in 1..OWN_SLICES {
            if !self.next_wake().now || self.state().timer_wake.now {
                break;
            }
            MutexGuard::bump(self.guard.as_mut().expect("held until dropped"));
            self.work();
        }
    }

    /// Whether the caller is to [write the batch](Engine::sync_here) itself, which saves two hops between threads.
    #[inline]
    pub(crate) fn claim_sync(&mut self) -> bool {
        let state = self.state();
        let is_unclaimed = state.broker.urgency() == Urgency::Now && state.known_urgency != Urgency::Now;
        let claims = is_unclaimed && state.syncs_are_quick && state.broker.batch_bytes() <= MAX_OWN_SYNC_BYTES;
        if claims {
            state.known_urgency = Urgency::Now;
        }
        claims
    }

    /// Lets go, and gives the lock to the longest waiter.
    pub(crate) fn release_fairly(mut self) {
        self.release(true);
    }

    #[inline]
    fn release(&mut self, fairly: bool) {
        let Some(mut guard) = self.guard.take() else { return };
        let (state, engine) = (&mut *guard, self.engine);
        let bells: SmallVec<[_; 8]> =
            state.broker.take_woken().filter_map(|id| state.bells.get(&id).cloned()).collect();
        let reads: SmallVec<[_; 2]> = state.broker.take_reads().collect();
        let wake = state.broker.next_wake();
        let rings_timer = is_sooner(wake, state.timer_wake);
        if rings_timer {
            state.timer_wake = wake;
        }
        if state.checkpoint == Checkpointing::Idle && state.broker.needs_checkpoint() {
            state.checkpoint = Checkpointing::Wanted;
        }
        let rings_journal = state.urgency() > state.known_urgency;
        if rings_journal {
            state.known_urgency = state.urgency();
        }
        if fairly {
            MutexGuard::unlock_fair(guard)
        } else {
            drop(guard)
        }

        if rings_journal {
            engine.journal_bell.notify_one();
        }
        bells.iter().for_each(|bell| bell.notify_one());
        reads.into_iter().for_each(|read| _ = engine.reads.send(read));
        if rings_timer {
            engine.timer_bell.notify_one();
        }
    }
}

fn is_sooner(wake: Wake, planned: Wake) -> bool {
    fn is_before<T: Ord>(moment: Option<T>, planned: Option<T>) -> bool {
        moment.is_some_and(|moment| planned.is_none_or(|planned| moment < planned))
    }
    !planned.now && (wake.now || is_before(wake.wall, planned.wall) || is_before(wake.uptime, planned.uptime))
}

impl State {
    #[inline]
    pub(super) fn urgency(&self) -> Urgency {
        if self.is_batch_owed || self.checkpoint == Checkpointing::Wanted {
            Urgency::Now
        } else {
            self.broker.urgency()
        }
    }
}

impl Drop for Hold<'_> {
    #[inline]
    fn drop(&mut self) {
        self.release(false);
    }
}

impl Deref for Hold<'_> {
    type Target = Broker;

    #[inline]
    fn deref(&self) -> &Broker {
        &self.guard.as_ref().expect("held until dropped").broker
    }
}

impl DerefMut for Hold<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Broker {
        &mut self.state().broker
    }
}
