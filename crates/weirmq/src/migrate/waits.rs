//! Wait queues: which queues those are, and for how long a message can go on waiting in them.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;

use super::lists::{entries, text};
use crate::shovel::queue::Queue;

/// Celery's chain, the longest in use, has 28 queues and as many exchanges.
const MAX_DEPTH: usize = 500;

/// How long the queue keeps a message before it dead-letters it, if it does so by itself.
pub(super) fn delay_of(queue: &Queue) -> Option<Duration> {
    queue.text("dead-letter-exchange").and(queue.limit("message-ttl")).map(Duration::from_millis)
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node<'a> {
    Queue(&'a str),
    Exchange(&'a str),
}

/// The ways from one wait queue to the next in a vhost.
pub(super) struct Chains<'a> {
    queues: HashMap<&'a str, &'a Queue>,
    /// By exchange, with the key that a message must have, if the exchange is direct.
    bindings: HashMap<&'a str, Vec<(Node<'a>, Option<&'a str>)>>,
    known: HashMap<(Node<'a>, Option<&'a str>), Duration>,
}

impl<'a> Chains<'a> {
    pub(super) fn new(definitions: &'a Value, vhost: &str, queues: &'a [Queue]) -> Self {
        let in_vhost = |list| entries(definitions, list).filter(|entry| entry["vhost"] == vhost);
        let kinds: HashMap<_, _> = in_vhost("exchanges").map(|it| (text(it, "name"), text(it, "type"))).collect();
        let mut bindings = HashMap::<_, Vec<_>>::new();
        for binding in in_vhost("bindings") {
            let (source, name) = (text(binding, "source"), text(binding, "destination"));
            let end = if binding["destination_type"] == "queue" { Node::Queue(name) } else { Node::Exchange(name) };
            let is_direct = source == "amq.direct" || kinds.get(source) == Some(&"direct");
            bindings.entry(source).or_default().push((end, is_direct.then(|| text(binding, "routing_key"))));
        }
        Self {
            queues: queues.iter().map(|queue| (queue.name.as_str(), queue)).collect(),
            bindings,
            known: HashMap::new(),
        }
    }

    /// The longest that a dead letter of this queue can spend in further wait queues.
    pub(super) fn after(&mut self, queue: &'a Queue) -> Duration {
        // A message that came back here by expiry alone would be dropped as a cycle.
        let own = self.known.insert((Node::Queue(&queue.name), None), Duration::ZERO);
        let longest = self.beyond(queue, 0);
        self.known
            .insert((Node::Queue(&queue.name), None), own.unwrap_or(longest + delay_of(queue).unwrap_or_default()));
        longest
    }

    fn beyond(&mut self, queue: &'a Queue, depth: usize) -> Duration {
        match (queue.text("dead-letter-exchange"), queue.text("dead-letter-routing-key")) {
            (Some(""), Some(next)) => self.from(Node::Queue(next), None, depth),
            (Some(exchange), key) => self.from(Node::Exchange(exchange), key, depth),
            (None, _) => Duration::ZERO,
        }
    }

    fn from(&mut self, node: Node<'a>, key: Option<&'a str>, depth: usize) -> Duration {
        let key = key.filter(|_| matches!(node, Node::Exchange(_)));
        if let Some(known) = self.known.get(&(node, key)).or((depth > MAX_DEPTH).then_some(&Duration::ZERO)) {
            return *known;
        }
        self.known.insert((node, key), Duration::ZERO);
        let longest = match node {
            Node::Queue(name) => {
                let waiting = self.queues.get(name).copied().filter(|queue| queue.consumers == 0);
                waiting.and_then(|queue| Some(delay_of(queue)?.saturating_add(self.beyond(queue, depth + 1))))
            }
            Node::Exchange(name) => {
                let bindings = self.bindings.get(name).cloned().unwrap_or_default();
                let open = bindings.into_iter().filter(|(_, wanted)| key.zip(*wanted).is_none_or(|(a, b)| a == b));
                open.map(|(end, _)| self.from(end, key, depth + 1)).max()
            }
        };
        *self.known.entry((node, key)).insert_entry(longest.unwrap_or_default()).get()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_wait_is_that_of_the_longest_chain_that_the_key_allows() {
        let queue = |name: &str, ttl_ms: u64, key: &str| {
            let arguments =
                json!({"x-message-ttl": ttl_ms, "x-dead-letter-exchange": "x", "x-dead-letter-routing-key": key});
            serde_json::from_value::<Queue>(json!({"name": name, "arguments": arguments})).unwrap()
        };
        let queues = [queue("a", 1000, "b"), queue("b", 2000, "c"), queue("c", 4000, "work"), queue("d", 8000, "d")];
        let bind = |to| {
            let kind = "queue";
            json!({"vhost": "/", "source": "x", "destination": to, "destination_type": kind, "routing_key": to})
        };
        let definitions = json!({
            "exchanges": [{"vhost": "/", "name": "x", "type": "direct"}],
            "bindings": (["a", "b", "c", "d", "work"].map(bind)),
        });
        let mut chains = Chains::new(&definitions, "/", &queues);
        assert_eq!(queues.each_ref().map(|queue| chains.after(queue).as_secs()), [6, 4, 0, 0]);
    }
}
