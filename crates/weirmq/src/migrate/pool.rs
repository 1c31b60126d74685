//! The connections of a migration, which its queues use in turn.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::Migration;
use crate::shovel::amqp::AmqpSource;
use crate::shovel::pump::Pump;

/// Each has two sockets, and together they stay well within the usual limit of 1,024 open files.
const MAX_IDLE: usize = 64;
const MAX_IN_USE: usize = 32;
/// Longer than a queue's turn.
const WAIT_TIMEOUT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(20);

/// A connection to one vhost on each side.
pub(super) struct Mover {
    pub(super) pump: Pump<AmqpSource>,
    vhost: String,
    _counted: Rc<()>,
}

#[derive(Default)]
pub(super) struct Pool {
    idle: RefCell<VecDeque<Mover>>,
    /// Each mover has a clone.
    movers: Rc<()>,
}

impl Pool {
    pub(super) async fn take(&self, migration: &Migration<'_>, vhost: &str) -> Result<Mover> {
        if let Some(mover) = self.take_idle(vhost) {
            return Ok(mover);
        }
        let [from, to] = [&migration.from, &migration.to].map(|side| side.amqp.in_vhost(vhost));
        match Pump::between(from, to, migration.options.batch, Duration::ZERO, &migration.progress).await {
            Ok(pump) => Ok(Mover { pump, vhost: vhost.to_owned(), _counted: self.movers.clone() }),
            Err(error) if format!("{error:#}").contains("connection limit") => {
                self.await_idle(vhost).await.ok_or(error)
            }
            Err(error) => Err(error),
        }
    }

    fn take_idle(&self, vhost: &str) -> Option<Mover> {
        let mut idle = self.idle.borrow_mut();
        idle.iter().rposition(|mover| mover.vhost == vhost).and_then(|place| idle.remove(place))
    }

    /// For a vhost or a user whose limit on connections the other movers may have reached.
    async fn await_idle(&self, vhost: &str) -> Option<Mover> {
        let end = Instant::now() + WAIT_TIMEOUT;
        while Instant::now() < end {
            sleep(PAUSE).await;
            if let Some(mover) = self.take_idle(vhost) {
                return Some(mover);
            }
        }
        // The limit may be a user's, and be taken up by the movers of other vhosts.
        self.shrink_to(0).await;
        None
    }

    pub(super) async fn put_back(&self, mover: Mover) {
        self.idle.borrow_mut().push_back(mover);
        self.shrink_to(MAX_IDLE).await;
    }

    /// Whether no further queue may keep its mover.
    pub(super) fn is_crowded(&self) -> bool {
        Rc::strong_count(&self.movers) - self.idle.borrow().len() > MAX_IN_USE
    }

    pub(super) async fn shrink_to(&self, count: usize) {
        while self.idle.borrow().len() > count {
            let oldest = self.idle.borrow_mut().pop_front();
            if let Some(mover) = oldest {
                // It holds nothing, and the source answered a question after its last acknowledgement.
                drop(mover.pump.close().await);
            }
        }
    }
}
