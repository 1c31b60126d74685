//! The connections of a migration, which its queues use in turn.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;

use super::Migration;
use crate::shovel::amqp::AmqpSource;
use crate::shovel::pump::Pump;

/// Each has two sockets, and together they stay well within the usual limit of 1,024 open files.
const MAX_IDLE: usize = 64;
const MAX_IN_USE: usize = 32;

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
        let place = self.idle.borrow().iter().rposition(|mover| mover.vhost == vhost);
        if let Some(mover) = place.and_then(|place| self.idle.borrow_mut().remove(place)) {
            return Ok(mover);
        }
        let [from, to] = [&migration.from, &migration.to].map(|side| side.amqp.in_vhost(vhost));
        let pump = Pump::between(from, to, migration.options.batch, Duration::ZERO, &migration.progress).await?;
        Ok(Mover { pump, vhost: vhost.to_owned(), _counted: self.movers.clone() })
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
