//! What the members of a cluster have to agree on, in a form that a simulator can compare.

use super::{ReadRequest, TimerKey};
use crate::hub::Hub;

/// The lasting state of a broker, without the hints that depend on when it has cut its checkpoints.
#[doc(hidden)]
#[derive(Default)]
pub struct Outline {
    /// The definitions, and the positions and states of the messages.
    pub facts: Vec<String>,
    /// These fetch the messages themselves.
    pub reads: Vec<ReadRequest>,
}

/// Of a hub that has just been restored from a checkpoint.
pub(crate) fn outline(hub: &Hub) -> Outline {
    let mut outline = Outline::default();
    outline.facts.extend(hub.definitions().map(|change| format!("{change:?}")));
    outline.facts.push(format!("{:?}", hub.ids.record()));
    for queue in hub.queues.ids().into_iter().filter_map(|id| hub.queue(id)) {
        outline.facts.push(format!("{:?} holds {} bytes", queue.id(), queue.backlog().durable_bytes()));
        for lane in queue.backlog().lanes() {
            lane.add_to_outline(queue.counts_deliveries(), &mut outline);
        }
    }
    for exchange in hub.topology.ids().into_iter().filter_map(|id| hub.exchange(id)) {
        let (series, schedule) = (exchange.id().series(), exchange.schedule());
        let (count, next) = (schedule.count(), schedule.next_sequence());
        outline.facts.push(format!("{series:?} has {count} scheduled, and ends at {next}"));
        outline.reads.push(ReadRequest::Timers { series, from: TimerKey::default(), max_bytes: usize::MAX, epoch: 0 });
    }
    outline
}
