//! Going through any number of bindings, a few in each hold of the broker's lock.

use std::collections::VecDeque;
use std::ops::Bound;

use weirmq_core::{Binding, Destination, ExchangeId, Hub, QueueId};
use weirmq_wire::TableBuf;

use crate::engine::Engine;
use crate::forms::bindings::Named;

/// A hold ends at either of these.
const STEPS: usize = 128;
const BYTES: usize = 32 << 10;

/// Some of the bindings of one exchange.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    /// That of the default exchange to a queue.
    Implicit(QueueId),
    All(ExchangeId),
    To(ExchangeId, Destination),
}

/// It finds each binding that exists throughout exactly once.
#[derive(Clone)]
pub(crate) struct BindingWalk {
    parts: VecDeque<Part>,
    /// The last binding found in the first part.
    after: Option<Binding>,
}

impl BindingWalk {
    pub(crate) fn new(parts: Vec<Part>) -> Self {
        Self { parts: parts.into(), after: None }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.parts.capacity() * size_of::<Part>()
    }

    /// The next few, each with where it leads, or `None` at the end.
    pub(crate) async fn next_few(&mut self, engine: &Engine) -> Option<Vec<(Destination, Named)>> {
        self.parts.front()?;
        tokio::task::yield_now().await;
        let broker = engine.lock();
        let (mut found, mut bytes) = (Vec::new(), 0);
        for _ in 0..STEPS {
            if let Some((destination, named)) = self.step(broker.hub()) {
                bytes += named.heap_bytes();
                found.push((destination, named));
            }
            if bytes >= BYTES || self.parts.is_empty() {
                break;
            }
        }
        Some(found)
    }

    fn step(&mut self, hub: &Hub) -> Option<(Destination, Named)> {
        let (source, only) = match *self.parts.front()? {
            Part::Implicit(queue) => {
                self.parts.pop_front();
                return Some(Destination::Queue(queue)).zip(Named::implicit(hub, Destination::Queue(queue)));
            }
            Part::All(source) => (source, None),
            Part::To(source, destination) => (source, Some(destination)),
        };
        let first =
            |destination| Bound::Included(Binding { destination, key: String::new(), arguments: TableBuf::new() });
        let start = self.after.take().map(Bound::Excluded).or(only.map(first)).unwrap_or(Bound::Unbounded);
        let next = hub.exchange(source).and_then(|source| {
            let binding = source.bindings().range((start, Bound::Unbounded)).next()?;
            only.is_none_or(|only| only == binding.destination).then_some((source, binding))
        });
        let Some((source, binding)) = next else {
            self.parts.pop_front();
            return None;
        };
        self.after = Some(binding.clone());
        Some(binding.destination).zip(Named::new(hub, source, binding))
    }
}

#[cfg(test)]
mod tests {
    use weirmq_core::settings::Subject;
    use weirmq_core::{
        Actor, BindingRequest, Conditions, Declaration, Now, Options, Recovering, SLICE_STEPS, VhostSpec,
    };

    use super::*;

    #[test]
    fn bindings_that_outlive_their_queue_are_skipped() {
        let mut broker = Recovering::new(Options::default()).start(Now::default());
        let hub = broker.hub_mut();
        let actor = Actor::system(hub.put_vhost(VhostSpec { name: "v".into(), ..VhostSpec::default() }));
        for (name, count) in [("gone", 2 * SLICE_STEPS), ("kept", 1)] {
            hub.declare_queue(actor, Declaration { name, ..Declaration::default() }).unwrap();
            for key in (0..count).map(|number| number.to_string()) {
                let (subject, arguments) = (Subject::Queue, Default::default());
                let request = BindingRequest { source: "amq.direct", subject, destination: name, key: &key, arguments };
                hub.bind(actor, request).unwrap();
            }
        }
        hub.delete_queue(actor, "gone", Conditions::default()).unwrap();
        let source = hub.vhost(actor.vhost).unwrap().exchange("amq.direct").unwrap();
        assert!(hub.exchange(source).unwrap().bindings().len() > 1);
        let (mut walk, mut found) = (BindingWalk::new(vec![Part::All(source)]), Vec::new());
        while !walk.parts.is_empty() {
            found.extend(walk.step(hub).map(|(_, named)| named.define()["destination"].take()));
        }
        assert_eq!(found, ["kept"]);
    }
}
