//! `/api/exchanges`.

use serde_json::{Value, json};
use weirmq_core::{Broker, Counts, ExchangeId, ExchangeSpec, Hub};

use super::error::{deleted, stored};
use super::listing::{Item, Row};
use super::policies::AppliedPolicies;
use super::stats::{ROUTING, Sums};
use super::{App, Call, Reply};
use crate::forms::exchanges::{Body, define};
use crate::forms::json::merged;
use crate::monitor::{Before, Counter};
use crate::walk;

/// What is copied of an exchange under the lock.
pub(super) struct Snapshot {
    vhost: String,
    spec: ExchangeSpec,
    policies: AppliedPolicies,
    counts: Counts,
    before: Before<Counts>,
    scheduled: u64,
    delays: bool,
    alternate: Option<String>,
    fault: Option<String>,
}

fn snapshot(app: &App, hub: &Hub, id: ExchangeId) -> Option<Snapshot> {
    let exchange = hub.exchange(id)?;
    let vhost = hub.vhost(exchange.spec().vhost).ok()?;
    Some(Snapshot {
        vhost: vhost.spec().name.clone(),
        spec: exchange.spec().clone(),
        policies: AppliedPolicies::new(&vhost.policy_settings(&exchange.spec().name, None)),
        counts: *exchange.counts(),
        before: app.monitor.counts_before(Counter::Exchange(id), hub.now().uptime),
        scheduled: exchange.schedule().count(),
        delays: exchange.honours_x_delay(),
        alternate: exchange.alternate().map(str::to_owned),
        fault: exchange.schedule().fault().map(str::to_owned),
    })
}

impl Item for ExchangeId {
    type Row = Snapshot;

    fn row(&self, app: &App, broker: &Broker) -> Option<Snapshot> {
        snapshot(app, broker.hub(), *self)
    }

    fn names(&self, _: &App, broker: &Broker) -> Option<(String, String)> {
        let spec = broker.hub().exchange(*self)?.spec();
        Some((broker.hub().vhost(spec.vhost).ok()?.spec().name.clone(), spec.name.clone()))
    }
}

impl Row for Snapshot {
    fn heap_bytes(&self) -> usize {
        self.spec.arguments.as_table().as_bytes().len() + self.policies.heap_bytes()
    }

    fn vhost_and_name(&self) -> (&str, &str) {
        (&self.vhost, &self.spec.name)
    }

    fn render(&self) -> Value {
        let message_stats = Sums::default().add_counts(ROUTING, &self.counts, self.before).render();
        // `messages_delayed` is the name that RabbitMQ's plugin gives it.
        let own = json!({
            "message_stats": message_stats,
            "messages_scheduled": self.scheduled,
            "messages_delayed": self.scheduled,
            "delays": self.delays,
            "alternate_exchange": self.alternate,
            "fault": self.fault,
        });
        [own, self.policies.render()].into_iter().fold(define(&self.vhost, &self.spec), merged)
    }
}

pub(super) async fn list(call: Call) -> Reply {
    call.list(walk::exchanges(call.vhosts().await?)).await
}

pub(super) async fn get(call: Call) -> Reply {
    let id = call.exchange()?;
    let found = snapshot(&call.app, call.app.engine.lock().hub(), id);
    call.show(found.map(|snapshot| merged(snapshot.render(), json!({"incoming": [], "outgoing": []}))))
}

pub(super) async fn put(call: Call) -> Reply {
    let (actor, name) = (call.actor()?, call.exchange_name("exchange"));
    let body = call.json_with_table("arguments", |body: &mut Body| &mut body.arguments).await?;
    let put = |hub: &mut Hub| {
        let vhost = hub.vhost(actor.vhost)?;
        call.check_conditions(|| Some(define("", hub.exchange(vhost.exchange(name).ok()?)?.spec())))?;
        stored(hub.declare_exchange(actor, body.declaration(name))?)
    };
    call.apply(put).await?
}

pub(super) async fn delete(call: Call) -> Reply {
    let actor = call.actor()?;
    deleted(
        call.change(|hub| hub.delete_exchange(actor, call.exchange_name("exchange"), call.flag("if-unused"))).await?,
    )
}
