//! Guessing which ids a message will need, which costs far less than planning its route.

use super::planner::search_steps;
use super::{Needs, Sender};
use crate::ids::{ExchangeId, QueueId};
use crate::message::{Message, is_same_name};
use crate::schedule::ScheduleHeaders;
use crate::storage::Key;

/// The ids that one message has needed. Another with its exchange and routing key most likely needs ones like them.
pub(crate) struct IdPattern {
    exchange: ExchangeId,
    routing_key: Vec<u8>,
    keys: Vec<Key>,
}

impl IdPattern {
    pub(crate) fn of(exchange: ExchangeId, message: &Message, needs: &Needs) -> Option<Self> {
        let keys = Some(&needs.keys).filter(|keys| !keys.is_empty())?.clone();
        Some(Self { exchange, routing_key: message.routing_key().to_vec(), keys })
    }

    pub(crate) fn fits(&self, exchange: ExchangeId, message: &Message) -> bool {
        self.exchange == exchange && is_same_name(&self.routing_key, message.routing_key())
    }
}

impl Sender<'_> {
    /// Adds the ids of a message that fits the pattern. A wrong guess costs only a read.
    pub(crate) fn guess_ids(&mut self, pattern: &IdPattern, message: &Message, guesses: &mut Vec<Key>) {
        for model in &pattern.keys {
            self.context.steps += 3 + 2 * search_steps(message);
            guesses.extend(self.key_like(model, message));
        }
    }

    /// The key of the message's own id, of the same kind and at the same queue or exchange.
    fn key_like(&self, model: &Key, message: &Message) -> Option<Key> {
        let scope = model.scope()?;
        if model.is_schedule_id() {
            let id = ScheduleHeaders::any_id(message.headers())?;
            return Some(Key::schedule(ExchangeId(scope), id));
        }
        let deduplication = match self.queues.get(QueueId(scope)) {
            Some(queue) => queue.deduplication(),
            None => self.topology.get(ExchangeId(scope))?.deduplication(),
        };
        deduplication?.key(scope, message).ok()?
    }
}
