//! Going through any number of things, a page of their keys in each hold of the broker's lock.

use std::collections::VecDeque;
use std::ops::Bound;

use weirmq_core::{Broker, ConnectionId, ExchangeId, QueueId, VhostId};

use crate::engine::Engine;

/// A hold ends after so many keys and parents.
const PAGE_STEPS: usize = 512;

pub(crate) type Keys<'a, K> = Option<Box<dyn Iterator<Item = K> + 'a>>;
/// The keys of a parent that follow the given one, or `None` if the parent has gone.
pub(crate) type List<P, K> = for<'a> fn(&'a Broker, &'a P, Option<&'a K>) -> Keys<'a, K>;

/// It finds each key that exists throughout exactly once, parent by parent.
#[derive(Clone)]
pub(crate) struct Walk<P, K> {
    parents: VecDeque<P>,
    list: List<P, K>,
    /// The last key found in the first parent.
    last: Option<K>,
}

pub(crate) fn keys<'a, K>(keys: impl Iterator<Item = K> + 'a) -> Keys<'a, K> {
    Some(Box::new(keys))
}

/// The names that follow `last`, as a range of a map.
pub(crate) fn after(last: Option<&str>) -> (Bound<&str>, Bound<&str>) {
    (last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)
}

impl<P, K: Clone> Walk<P, K> {
    pub(crate) fn new(parents: Vec<P>, list: List<P, K>) -> Self {
        Self { parents: parents.into(), list, last: None }
    }

    /// The next few keys, which may be none, or `None` at the end.
    pub(crate) async fn next_page(&mut self, engine: &Engine) -> Option<Vec<K>> {
        self.parents.front()?;
        let page = {
            let broker = engine.lock();
            let page = self.step(&broker);
            broker.release_fairly();
            page
        };
        if !self.parents.is_empty() {
            tokio::task::yield_now().await;
        }
        Some(page)
    }

    fn step(&mut self, broker: &Broker) -> Vec<K> {
        let (mut page, mut finished) = (Vec::new(), 0);
        while let Some(parent) = self.parents.front() {
            let room = PAGE_STEPS - finished - page.len();
            if room == 0 {
                break;
            }
            let before = page.len();
            page.extend((self.list)(broker, parent, self.last.as_ref()).into_iter().flatten().take(room));
            if page.len() - before == room {
                self.last = page.last().cloned();
            } else {
                self.parents.pop_front();
                self.last = None;
                finished += 1;
            }
        }
        page
    }

    /// Shows each key to `visit` while the lock is free.
    pub(crate) async fn for_each(mut self, engine: &Engine, mut visit: impl FnMut(K)) {
        while let Some(page) = self.next_page(engine).await {
            page.into_iter().for_each(&mut visit);
        }
    }

    pub(crate) async fn collect(self, engine: &Engine) -> Vec<K> {
        let mut all = Vec::new();
        self.for_each(engine, |key| all.push(key)).await;
        all
    }
}

/// In order of name.
pub(crate) async fn vhost_ids(engine: &Engine) -> Vec<VhostId> {
    let walk = Walk::<(), (String, VhostId)>::new(vec![()], |broker, (), last| {
        let vhosts = broker.hub().vhosts_after(last.map(|(name, _)| name.as_str()));
        keys(vhosts.map(|vhost| (vhost.spec().name.clone(), vhost.id())))
    });
    let mut ids = Vec::new();
    walk.for_each(engine, |(_, id)| ids.push(id)).await;
    ids
}

/// Oldest first in each vhost.
pub(crate) fn queues(vhosts: Vec<VhostId>) -> Walk<VhostId, QueueId> {
    Walk::new(vhosts, |broker, vhost, last| keys(broker.hub().vhost(*vhost).ok()?.queue_ids_after(last.copied())))
}

pub(crate) fn exchanges(vhosts: Vec<VhostId>) -> Walk<VhostId, ExchangeId> {
    Walk::new(vhosts, |broker, vhost, last| keys(broker.hub().vhost(*vhost).ok()?.exchange_ids_after(last.copied())))
}

pub(crate) fn connections() -> Walk<(), ConnectionId> {
    Walk::new(vec![()], |broker, (), last| keys(broker.connection_ids_after(last.copied())))
}

#[cfg(test)]
mod tests {
    use weirmq_core::{Actor, Conditions, Declaration, Now, Options, Recovering, VhostSpec};

    use super::*;

    fn broker_with(queue_counts: &[usize]) -> (Broker, Vec<VhostId>) {
        let (mut broker, mut vhosts) = (Recovering::new(Options::default()).start(Now::default()), Vec::new());
        for (number, count) in queue_counts.iter().enumerate() {
            let vhost = broker.hub_mut().put_vhost(VhostSpec { name: number.to_string(), ..VhostSpec::default() });
            for name in (0..*count).map(|number| number.to_string()) {
                let declaration = Declaration { name: &name, ..Declaration::default() };
                broker.hub_mut().declare_queue(Actor::system(vhost), declaration).unwrap();
            }
            vhosts.push(vhost);
        }
        (broker, vhosts)
    }

    #[test]
    fn a_hold_ends_after_a_page_of_keys_or_of_empty_parents() {
        let (broker, vhosts) = broker_with(&[PAGE_STEPS, 3, PAGE_STEPS + 1]);
        let mut walk = queues(vhosts.clone());
        let pages = [(); 3].map(|()| walk.step(&broker));
        assert_eq!(pages.each_ref().map(Vec::len), [PAGE_STEPS, PAGE_STEPS - 2, 6]);
        let all: Vec<_> = vhosts.iter().flat_map(|id| broker.hub().vhost(*id).unwrap().queue_ids()).collect();
        assert_eq!((pages.concat(), walk.parents.len()), (all, 0));

        let mut walk = queues(vec![VhostId(u64::MAX); PAGE_STEPS + 1]);
        assert_eq!((walk.step(&broker), walk.parents.len()), (Vec::new(), 1));
    }

    #[test]
    fn a_walk_goes_on_after_a_key_that_has_been_deleted() {
        let (mut broker, vhosts) = broker_with(&[PAGE_STEPS + 2]);
        let all = broker.hub().vhost(vhosts[0]).unwrap().queue_ids();
        let mut walk = queues(vhosts.clone());
        walk.step(&broker);
        for name in [PAGE_STEPS - 1, PAGE_STEPS].map(|number| number.to_string()) {
            broker.hub_mut().delete_queue(Actor::system(vhosts[0]), &name, Conditions::default()).unwrap();
        }
        assert_eq!(walk.step(&broker), all[PAGE_STEPS + 1..]);
    }
}
