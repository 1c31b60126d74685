//! The engine of a cluster's member: started as a follower, and driven by the cluster in place of a journal thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use tokio::sync::Notify;
use weirmq_core::Uptime;

use super::{Clock, Engine, StartError};
use crate::{Driver, Host, Status, Storage};

/// What tasks need to know of a member's engine without taking its lock.
#[derive(Default)]
pub(super) struct MemberState {
    /// Stands in for the condition variable of the journal's worker.
    pub(super) journal_waker: Notify,
    lease_ends: AtomicU64,
    is_retired: AtomicBool,
    lease_changed: Notify,
    retired: Notify,
}

impl Engine {
    /// Starts the threads of a driver that [follows](Driver::follow).
    pub fn follow(
        driver: Driver,
        storage: Arc<Storage>,
        host: Box<dyn Host>,
        on_failure: Box<dyn Fn(&str) + Send + Sync>,
    ) -> Result<Arc<Self>, StartError> {
        Self::spawn(Clock::start(), driver, storage, host, on_failure)
    }

    /// Acts for the cluster, which alone changes the lease or retires the engine.
    pub fn drive<T>(&self, act: impl FnOnce(&mut Driver) -> T) -> T {
        let mut broker = self.lock();
        let driver = &mut broker.state().driver;
        let before = driver.resources();
        let value = act(driver);
        let (after, lease_ends) = (driver.resources(), driver.broker().lease_ends().0);
        let is_retired = *driver.status() == Status::Retired;
        if let Some(member) = &self.member {
            member.is_retired.store(is_retired, Ordering::SeqCst);
            if member.lease_ends.swap(lease_ends, Ordering::SeqCst) != lease_ends || is_retired {
                member.lease_changed.notify_waiters();
            }
            if is_retired {
                member.retired.notify_waiters();
            }
        }
        drop(broker);
        after.log_change_from(&before);
        value
    }

    /// Returns once the journal's worker, which is the cluster, has been woken.
    pub async fn journal_is_due(&self) {
        match &self.member {
            Some(member) => member.journal_waker.notified().await,
            None => std::future::pending().await,
        }
    }

    /// Whether no other broker can be leading at this moment. Ask right before anything goes out to a client.
    #[inline]
    pub fn has_lease(&self) -> bool {
        let holds = |member: &MemberState| self.clock.uptime() < Uptime(member.lease_ends.load(Ordering::SeqCst));
        self.member.as_ref().is_none_or(holds)
    }

    /// Waits for the lease. Returns false if the engine is retired instead.
    pub async fn await_lease(&self) -> bool {
        let Some(member) = &self.member else { return true };
        loop {
            let changed = member.lease_changed.notified();
            if member.is_retired.load(Ordering::SeqCst) {
                return false;
            } else if self.has_lease() {
                return true;
            }
            changed.await;
        }
    }

    /// Returns once the engine is retired, which that of a single node never is.
    pub async fn retired(&self) {
        let Some(member) = &self.member else { return std::future::pending().await };
        let retired = member.retired.notified();
        if !member.is_retired.load(Ordering::SeqCst) {
            retired.await;
        }
    }
}
