//! The queues, exchanges and bindings of one history, and where they take a message.

mod exchange;
mod features;
mod queue;
mod settings;

use std::collections::BTreeSet;

use fastrand::Rng;
use weirmq_core::settings::Setting;

pub(crate) use self::exchange::{ExchangePlan, LABELS, Place, Routing, routing_key};
pub(crate) use self::features::{FairBy, Features, STREAM};
pub(crate) use self::queue::{DEFAULT_RATE_PERIOD_MS, OrderBy, Overflow, QueuePlan, Temporary};
pub use self::settings::one_in;
pub(crate) use self::settings::{Deduplication, sometimes};
use crate::machine::Machine;

/// The queues, exchanges and features of one history.
#[derive(Debug)]
pub struct Plan {
    /// Those with mixed settings, and then those of the wide fanout.
    pub(crate) queues: Vec<QueuePlan>,
    pub(crate) mixed_queues: usize,
    /// An exchange leads only to earlier ones.
    pub(crate) exchanges: Vec<ExchangePlan>,
    /// The last exchange, in some histories.
    pub(crate) wide_fanout: Option<usize>,
    /// Whether the memory budget is a few KB, and many bodies take several frames.
    pub(crate) is_tight: bool,
    pub(crate) features: Features,
}

impl Plan {
    /// A random plan. Two in three have features such as fairness or a stream.
    pub fn draw(random: &mut Rng) -> Self {
        let mut plan = Self::draw_without_features(random);
        let mut own = Rng::with_seed(!random.get_seed());
        if !one_in(&mut own, 3) {
            plan.add_features(&mut own);
        }
        plan
    }

    /// A random plan of queues and exchanges alone.
    pub fn draw_without_features(random: &mut Rng) -> Self {
        let queues: Vec<QueuePlan> = (0..random.usize(1..5)).map(|index| QueuePlan::draw(index, random)).collect();
        let mut plan = Self {
            mixed_queues: queues.len(),
            queues,
            exchanges: Vec::new(),
            wide_fanout: None,
            is_tight: one_in(random, 3),
            features: Features::default(),
        };
        for _ in 0..random.usize(1..5) {
            plan.add_exchange(random);
        }
        if one_in(random, 12) {
            plan.add_wide_fanout(random);
        }
        plan
    }

    fn add_exchange(&mut self, random: &mut Rng) {
        use Routing::{Direct, Fanout, HashOfLabel, HashOfMessageId, Headers, Topic};
        let routing = random.choice([Direct, Direct, Fanout, Fanout, Topic, Headers, HashOfLabel, HashOfMessageId]);
        let mut exchange = ExchangePlan::draw(self.exchanges.len(), routing.unwrap(), random);
        // A nack would not tell which queues have taken the message, so those that refuse are sent to by name only.
        for (index, _) in self.queues.iter().enumerate().filter(|(_, queue)| !queue.refuses()) {
            for _ in 0..random.u8(..3) {
                exchange.bind(Place::Queue(index), random);
            }
        }
        for (index, earlier) in self.exchanges.iter().enumerate().filter(|(_, earlier)| earlier.only_routes()) {
            match random.u8(..3) {
                _ if exchange.hashes() => {}
                0 => exchange.bind(Place::Exchange(index), random),
                1 if exchange.alternate.is_none() => exchange.set_alternate(index, &earlier.name),
                _ => {}
            }
        }
        self.exchanges.push(exchange);
    }

    fn add_wide_fanout(&mut self, random: &mut Rng) {
        let mut exchange = ExchangePlan::draw(self.exchanges.len(), Routing::Fanout, random);
        let deduplicates = !one_in(random, 4);
        for _ in 0..random.usize(6..=50) {
            exchange.bind(Place::Queue(self.queues.len()), random);
            self.queues.push(QueuePlan::plain(self.queues.len(), deduplicates, random));
        }
        self.wide_fanout = Some(self.exchanges.len());
        self.exchanges.push(exchange);
    }

    /// Declares it all on a machine.
    pub fn declare(&self, machine: &mut Machine) {
        for queue in &self.queues {
            queue.declare(machine);
        }
        for exchange in &self.exchanges {
            exchange.declare(self, machine);
        }
        self.features.declare(machine);
    }

    /// Whether any of its queues or exchanges has this setting.
    pub fn gives(&self, row: &Setting) -> bool {
        self.queues.iter().any(|queue| queue.given.has(row))
            || self.exchanges.iter().any(|exchange| exchange.given.has(row))
            || self.features.stream.as_ref().is_some_and(|stream| stream.given.has(row))
    }

    /// The queues that a message with this label reaches, or that a hash chooses among.
    pub(crate) fn route(&self, from: Place, label: u8) -> BTreeSet<usize> {
        let exchange = match from {
            Place::Queue(index) => return BTreeSet::from([index]),
            Place::Exchange(index) => &self.exchanges[index],
        };
        let matching = exchange.bindings.iter().filter(|binding| binding.label.is_none_or(|bound| bound == label));
        let mut next: Vec<Place> = matching.map(|binding| binding.to).collect();
        if next.is_empty() {
            next.extend(exchange.alternate.map(Place::Exchange));
        }
        next.into_iter().flat_map(|place| self.route(place, label)).collect()
    }
}
