//! The queues of one history. Each has a random mix of settings, and a dead-letter queue of its own.

use fastrand::Rng;
use weirmq_core::settings::Subject;
use weirmq_core::{BindingRequest, Declaration, ExchangeDeclaration};
use weirmq_wire::{Table, TableBuf, Value};

use crate::machine::Machine;

/// The exchange to which every queue without a refusing limit is bound.
pub(super) const FANOUT: &str = "all";
pub(super) const RATE_PERIOD_MS: u64 = 1000;

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) name: String,
    pub(super) is_quorum: bool,
    pub(super) ttl_ms: Option<u64>,
    pub(super) max_length: Option<u64>,
    pub(super) refuses: bool,
    pub(super) has_priorities: bool,
    pub(super) is_ordered: bool,
    pub(super) deduplicates: bool,
    pub(super) retry_ms: Option<u64>,
    pub(super) delivery_limit: Option<u64>,
    pub(super) rate_limit: Option<u64>,
    pub(super) max_in_flight: Option<u64>,
}

impl Plan {
    pub(super) fn new(index: usize, random: &mut Rng) -> Self {
        let mut maybe = |range: std::ops::Range<u64>| (random.u8(..3) == 0).then(|| random.u64(range));
        let (max_length, has_priorities) = (maybe(3..40), maybe(0..1).is_some());
        Self {
            name: format!("q{index}"),
            is_quorum: maybe(0..1).is_some(),
            ttl_ms: maybe(20..2000),
            refuses: max_length.is_some() && maybe(0..1).is_some(),
            max_length,
            has_priorities,
            is_ordered: !has_priorities && maybe(0..1).is_some(),
            deduplicates: maybe(0..1).is_some(),
            retry_ms: maybe(5..400),
            delivery_limit: maybe(0..4),
            rate_limit: maybe(10..200),
            max_in_flight: maybe(1..6),
        }
    }

    pub(super) fn dead_name(&self) -> String {
        format!("{}.dead", self.name)
    }

    fn arguments(&self) -> TableBuf {
        let numbers = [
            ("x-message-ttl", self.ttl_ms),
            ("x-max-length", self.max_length),
            ("x-max-priority", self.has_priorities.then_some(2)),
            ("x-delayed-retry-min", self.retry_ms),
            ("x-delivery-limit", self.delivery_limit),
            ("x-rate-limit", self.rate_limit),
            ("x-max-in-flight", self.max_in_flight),
        ];
        let others = [
            ("x-queue-type", self.is_quorum.then_some("quorum".into())),
            ("x-overflow", self.refuses.then_some("reject-publish".into())),
            ("x-ordering-key", self.is_ordered.then_some("header:key".into())),
            ("x-message-deduplication", self.deduplicates.then_some(Value::Bool(true))),
            ("x-cache-ttl", Some(Value::I64(86_400_000))),
        ];
        let all = numbers
            .into_iter()
            .map(|(name, number)| (name, number.map(|number| Value::I64(number as i64))))
            .chain(others);
        let given: TableBuf = all.filter_map(|(name, value)| Some((name, value?))).collect();
        given.with("x-dead-letter-exchange", "").with("x-dead-letter-routing-key", &*self.dead_name())
    }

    pub(super) fn declare(&self, machine: &mut Machine) {
        let (actor, hub, none) = (machine.actor(), machine.broker.hub_mut(), Table::default());
        let durable = |name, arguments| Declaration { name, durable: true, arguments, ..Declaration::default() };
        let (dead_name, arguments) = (self.dead_name(), self.arguments());
        hub.declare_queue(actor, durable(&dead_name, none)).unwrap();
        hub.declare_queue(actor, durable(&self.name, arguments.as_table())).unwrap();
        hub.declare_exchange(
            actor,
            ExchangeDeclaration { name: FANOUT, kind: "fanout", ..ExchangeDeclaration::default() },
        )
        .unwrap();
        if !self.refuses {
            hub.bind(
                actor,
                BindingRequest {
                    source: FANOUT,
                    subject: Subject::Queue,
                    destination: &self.name,
                    key: "",
                    arguments: none,
                },
            )
            .unwrap();
        }
    }
}
