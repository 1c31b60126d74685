//! The definitions of a crowd and the depths of its queues: as they should be, and as a broker has them.

use std::collections::{BTreeMap, BTreeSet};

use weirmq_core::settings::{PolicyKind, PolicySpec};
use weirmq_core::{Hub, Vhost};

/// Each exchange is named after its type.
pub(super) const EXCHANGES: [&str; 4] = ["fanout", "direct", "topic", "headers"];

/// By the name of the vhost.
pub(super) type Catalog = BTreeMap<String, Contents>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Binding {
    pub(super) queue: u32,
    pub(super) label: u32,
}

/// Queues and policies are named by numbers.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Contents {
    /// Each with how many messages it has.
    pub(super) queues: BTreeMap<u32, u64>,
    pub(super) exchanges: BTreeMap<&'static str, BTreeSet<Binding>>,
    /// The number of each is its priority, and its pattern is the end of a name.
    pub(super) policies: BTreeMap<u32, PolicySpec>,
}

impl Contents {
    pub(super) fn route(&self, exchange: &str, label: u32) -> BTreeSet<u32> {
        let matching = self.exchanges[exchange].iter().filter(|binding| exchange == "fanout" || binding.label == label);
        matching.map(|binding| binding.queue).collect()
    }

    /// The `max-in-flight` that the policies give a queue.
    pub(super) fn cap(&self, queue: u32) -> Option<u64> {
        let name = queue.to_string();
        let policy =
            self.policies.values().rev().find(|policy| name.ends_with(policy.pattern.trim_end_matches('$')))?;
        Some(policy.definition.as_table().get("max-in-flight")?.as_integer()? as u64)
    }

    fn read(hub: &Hub, vhost: &Vhost) -> Result<Self, String> {
        let mut contents = Self::default();
        for queue in vhost.queue_ids().into_iter().filter_map(|id| hub.queue(id)) {
            if let Ok(number) = queue.spec().name.parse() {
                contents.queues.insert(number, queue.depth().ready + queue.depth().unacknowledged);
            }
        }
        for name in EXCHANGES {
            let Some(exchange) = vhost.exchange(name).ok().and_then(|id| hub.exchange(id)) else { continue };
            let bindings = contents.exchanges.entry(name).or_default();
            for binding in exchange.bindings() {
                let queue = hub.name_of(binding.destination).ok_or_else(|| format!("{binding:?} leads nowhere"))?;
                let (_, label) = binding.key.split_once('.').unwrap();
                bindings.insert(Binding { queue: queue.parse().unwrap(), label: label.parse().unwrap() });
            }
        }
        let policies = vhost.policies(PolicyKind::User).iter();
        contents.policies = policies.map(|policy| (policy.name.parse().unwrap(), policy.spec.clone())).collect();
        Ok(contents)
    }

    /// Short enough for a report.
    fn summary(&self) -> String {
        let (queues, messages) = (self.queues.len(), self.queues.values().sum::<u64>());
        let bindings: Vec<_> = self.exchanges.iter().map(|(name, bindings)| (name, bindings.len())).collect();
        format!("{queues} queues, {messages} messages, {} policies, bindings {bindings:?}", self.policies.len())
    }
}

/// No sweep may be under way.
pub(super) fn read(hub: &Hub) -> Result<Catalog, String> {
    hub.vhosts().map(|vhost| Ok((vhost.spec().name.clone(), Contents::read(hub, vhost)?))).collect()
}

pub(super) fn summary(catalog: &Catalog) -> String {
    catalog.iter().map(|(name, contents)| format!("[{name}: {}]", contents.summary())).collect()
}
