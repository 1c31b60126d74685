//! A binding.

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::settings::Subject;
use weirmq_core::{Binding, Destination, Exchange, Hub};
use weirmq_wire::TableBuf;

use super::json;

/// A binding, by the names of its ends.
#[derive(Clone)]
pub(crate) struct Named {
    pub(crate) vhost: String,
    pub(crate) source: String,
    subject: Subject,
    destination: String,
    pub(crate) key: String,
    pub(crate) arguments: TableBuf,
}

impl Named {
    pub(crate) fn new(hub: &Hub, source: &Exchange, binding: &Binding) -> Option<Self> {
        Some(Self {
            vhost: hub.vhost(source.spec().vhost).ok()?.spec().name.clone(),
            source: source.spec().name.clone(),
            subject: if matches!(binding.destination, Destination::Queue(_)) {
                Subject::Queue
            } else {
                Subject::Exchange
            },
            destination: hub.name_of(binding.destination)?.to_owned(),
            key: binding.key.clone(),
            arguments: binding.arguments.clone(),
        })
    }

    /// What the default exchange has for every queue.
    pub(crate) fn implicit(hub: &Hub, destination: Destination) -> Option<Self> {
        let Destination::Queue(id) = destination else { return None };
        let spec = hub.queue(id)?.spec();
        let default = hub.exchange(hub.vhost(spec.vhost).ok()?.exchange("").ok()?)?;
        Self::new(hub, default, &Binding { destination, key: spec.name.clone(), arguments: TableBuf::new() })
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let names = self.vhost.len() + self.source.len() + self.destination.len();
        names + self.key.len() + self.arguments.as_table().as_bytes().len()
    }

    /// What a definitions file says of it.
    pub(crate) fn define(&self) -> Value {
        json!({
            "source": self.source, "vhost": self.vhost, "destination": self.destination,
            "destination_type": if self.subject == Subject::Queue { "queue" } else { "exchange" },
            "routing_key": self.key, "arguments": json::table(&self.arguments),
        })
    }
}

#[derive(Deserialize)]
pub(crate) struct Body {
    #[serde(default)]
    pub(crate) routing_key: String,
    #[serde(default, deserialize_with = "json::arguments")]
    pub(crate) arguments: TableBuf,
}
