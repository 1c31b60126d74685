//! What goes in consequence: exclusive queues with their connection, auto-delete queues with their last consumer, and
//! auto-delete exchanges with their last binding.

use foldhash::{HashMap, HashSet};
use tokio::task::coop::consume_budget;
use weirmq_core::{Channel, ConnectionId, Destination, ExchangeId, Hub, Queue, QueueId};

use super::tally::{Tally, Why};
use crate::engine::Engine;
use crate::http::connections::ChannelId;
use crate::http::{bindings, consumers};
use crate::walk::{Walk, keys};

pub(super) struct Cascade<'a> {
    engine: &'a Engine,
    pub(super) tally: Tally,
    deleted: HashSet<Destination>,
    /// Those of them that are yet to be counted.
    pending: Vec<(Destination, Why)>,
    /// How many bindings each exchange loses, of those that are not deleted.
    unbound: HashMap<ExchangeId, usize>,
}

impl<'a> Cascade<'a> {
    pub(super) fn new(engine: &'a Engine) -> Self {
        let (deleted, unbound) = (HashSet::default(), HashMap::default());
        Self { engine, tally: Tally::default(), deleted, pending: Vec::new(), unbound }
    }

    pub(super) fn delete(&mut self, member: Destination, why: Why) {
        if self.deleted.insert(member) {
            self.pending.push((member, why));
        }
    }

    /// An exchange loses so many bindings.
    pub(super) fn unbind(&mut self, hub: &Hub, source: ExchangeId, count: usize) {
        let (member, lost) = (Destination::Exchange(source), self.unbound.entry(source).or_default());
        let Some(exchange) = hub.exchange(source).filter(|_| !self.deleted.contains(&member)) else { return };
        *lost += count;
        if exchange.spec().auto_delete && *lost >= exchange.bindings().len() {
            self.delete(member, Why::AutoDelete);
        }
    }

    pub(super) async fn close(&mut self, connections: Vec<ConnectionId>) {
        let (engine, mut leaving) = (self.engine, HashMap::<QueueId, usize>::default());
        let exclusive = Walk::<_, QueueId>::new(connections.clone(), |broker, owner, last| {
            keys(broker.hub().exclusive_queues_after(*owner, last.copied()))
        });
        exclusive.for_each(engine, |queue| self.delete(Destination::Queue(queue), Why::Exclusive)).await;
        for id in connections {
            let channels = {
                let broker = engine.lock();
                let Some(connection) = broker.connection(id) else { continue };
                self.tally.add_connection(&broker, id);
                self.tally.totals.messages_requeued += connection.channels().map(Channel::unacknowledged).sum::<u64>();
                ChannelId::all_of(broker.hub(), connection)
            };
            let mut walk = consumers::of_channels(channels);
            while let Some(ids) = walk.next_page(engine).await {
                for queue in engine.gather(&ids, |broker, id| Some(broker.consumer(id)?.2.queue)).await {
                    *leaving.entry(queue).or_default() += 1;
                }
            }
            consume_budget().await;
        }
        for (id, count) in leaving {
            let is_left = |queue: &Queue| queue.spec().auto_delete && queue.consumer_count() <= count;
            if engine.lock().hub().queue(id).is_some_and(is_left) {
                self.delete(Destination::Queue(id), Why::AutoDelete);
            } else if !self.deleted.contains(&Destination::Queue(id)) {
                self.tally.totals.consumers += count as u64;
            }
            consume_budget().await;
        }
    }

    /// Counts all that would be deleted, and what would go with that in turn.
    pub(super) async fn follow(mut self) -> Tally {
        while let Some((member, why)) = self.pending.pop() {
            match member {
                Destination::Queue(id) => self.tally.add_queue(self.engine.lock().hub(), id, why),
                Destination::Exchange(id) => self.tally.add_exchange(self.engine.lock().hub(), id, why),
            }
            for source in bindings::sources_of(member).collect(self.engine).await {
                consume_budget().await;
                let broker = self.engine.lock();
                let count = broker.hub().exchange(source).map_or(0, |source| source.bindings_to(member).count());
                self.unbind(broker.hub(), source, count);
            }
            consume_budget().await;
        }
        // A doomed exchange has been counted with all of its bindings.
        let kept = self.unbound.iter().filter(|(id, _)| !self.deleted.contains(&Destination::Exchange(**id)));
        self.tally.totals.bindings += kept.map(|(_, lost)| *lost as u64).sum::<u64>();
        self.tally
    }
}
