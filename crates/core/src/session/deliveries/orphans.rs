//! What closed channels held, on its way back to the queues.

use slab::Slab;

use super::{Consumer, Delivery, Unacked};
use crate::agenda::Task;
use crate::hub::Hub;
use crate::queue::{Comeback, Settlement};

/// What a closed channel held.
pub(crate) struct Orphans {
    pub(super) unacked: Unacked,
    pub(super) consumers: Slab<Consumer>,
}

impl Orphans {
    /// Puts the messages of closed channels back for one slice.
    pub(crate) fn requeue(hub: &mut Hub) {
        while let Some(orphans) = hub.orphans.front_mut() {
            if hub.context.slice_is_over() {
                return hub.context.agenda.soon(Task::Requeue);
            }
            hub.context.steps += 1;
            let Some(Delivery { holder, bytes, position, .. }) = orphans.unacked.take_first() else {
                hub.orphans.pop_front();
                continue;
            };
            if let Some(queue) = hub.queues.get_mut(&orphans.consumers[holder as usize].queue) {
                queue.consumers.orphaned -= 1;
                queue.settle(position, bytes, Settlement::Back(Comeback::Lost), &mut hub.context);
            }
        }
    }
}
