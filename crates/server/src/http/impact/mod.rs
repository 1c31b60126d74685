//! What a delete, a purge, an unbind or a close would take with it, and holding the act to what was announced.

mod cascade;
mod policy;
mod tally;

use serde_json::json;
use weirmq_core::settings::{Policy, PolicyChange, PolicyKind};
use weirmq_core::{Destination, Hub, Right, VhostId};

use self::cascade::Cascade;
use self::tally::{Tally, Why};
use super::error::ok;
use super::{Call, Problem, Reply, Tag, bindings, connections, policies, vhosts};
use crate::forms::json::merged;
use crate::forms::permissions;
use crate::forms::policies::Body;
use crate::walk;

/// What a `DELETE` does to the thing that its path names.
#[derive(Clone, Copy)]
pub(super) enum Act {
    DeleteQueue,
    PurgeQueue,
    DeleteExchange,
    PurgeScheduled,
    Unbind,
    Close,
    DeleteVhost,
    DeleteUser,
    Revoke,
    DeletePolicy(PolicyKind),
}

pub(super) async fn show(call: Call, act: Act) -> Reply {
    call.allow_parameters(&[])?;
    let tally = assess(&call, act).await?;
    let binding = match act {
        Act::Unbind => Some(bindings::find(&call).await?.define()),
        _ => None,
    };
    let refusal = {
        let broker = call.app.engine.lock();
        match act {
            Act::DeleteVhost => vhosts::check_unprotected(broker.hub().vhost_named(call.path("vhost"))?),
            Act::DeleteUser => call.keep_an_administrator(broker.hub(), |name| name == call.path("user")),
            Act::PurgeQueue => check_purgeable(broker.hub(), &call),
            _ => Ok(()),
        }
    };
    ok(merged(tally.render(), json!({"binding": binding, "refusal": refusal.err().map(Problem::render)})))
}

fn check_purgeable(hub: &Hub, call: &Call) -> Result<(), Problem> {
    let queue = hub.queue(hub.vhost_named(call.path("vhost"))?.queue(call.path("queue"))?);
    Ok(queue.map_or(Ok(()), |queue| queue.require_removable("queue.purge"))?)
}

/// What a `PUT` of the policy in the body would take, and whether it would be in force.
pub(super) async fn show_for_policy(call: Call, kind: PolicyKind) -> Reply {
    let (vhost, name) = (policies::vhost_to_change(&call, kind)?, call.path("name"));
    call.allow_parameters(&["typed"])?;
    let spec = call.json_with_table("definition", |body: &mut Body| &mut body.definition).await?.spec()?;
    let (new, mut tally) = (Policy::proposed(name.to_owned(), spec)?, Tally::default());
    let _share = call.app.share_for_ids(0).await;
    let (engine, change) = (&*call.app.engine, PolicyChange { kind, name, new: Some(&new) });
    policy::add_losses(engine, vhost, change, &mut tally).await;
    let (mut impact, rival) = (tally.render(), policy::outranked_by(engine, vhost, change).await);
    ok(json!({"totals": impact["totals"].take(), "queues": impact["queues"].take(), "outranked_by": rival}))
}

/// Lets the act go ahead, unless it is confirmed with the token of an impact that it would now exceed.
pub(super) async fn confirm(mut call: Call, act: Act) -> Result<Call, Problem> {
    if let Some(token) = call.query.remove("confirm")
        && !assess(&call, act).await?.stays_within(&token)
    {
        return Err(Problem::unmet("impact_changed", "this would now destroy more than was announced; look again"));
    }
    Ok(call)
}

/// It takes the same rights as the act.
async fn assess(call: &Call, act: Act) -> Result<Tally, Problem> {
    let _share = call.app.share_for_ids(0).await;
    let mut cascade = Cascade::new(&call.app.engine);
    match act {
        Act::DeleteQueue => {
            let actor = call.actor_ignoring_exclusivity()?;
            let id = call.ask(|hub| hub.find_queue(actor, Some(Right::Configure), call.path("queue"))).await?;
            cascade.delete(Destination::Queue(id), Why::Named);
        }
        Act::PurgeQueue => {
            let actor = call.actor()?;
            let id = call.ask(|hub| hub.find_queue(actor, Some(Right::Read), call.path("queue"))).await?;
            cascade.tally.purge(call.app.engine.lock().hub(), id);
        }
        Act::DeleteExchange => {
            let (actor, name) = (call.actor()?, call.exchange_name("exchange"));
            let id = call.ask(|hub| hub.find_exchange_to_delete(actor, name)).await?;
            cascade.delete(Destination::Exchange(id.ok_or_else(Problem::missing)?), Why::Named);
        }
        Act::PurgeScheduled => {
            let id = call.find_exchange(Right::Write).await?;
            cascade.tally.add_exchange(call.app.engine.lock().hub(), id, Why::Emptied);
        }
        Act::Unbind => {
            let (actor, binding) = (call.actor()?, bindings::find(call).await?);
            let request = bindings::request(call, &binding.key, &binding.arguments)?;
            let (source, _) = call.ask(|hub| hub.resolve_binding(actor, request)).await?;
            cascade.unbind(call.app.engine.lock().hub(), source, 1);
        }
        Act::Close => {
            let found = connections::to_close(call).await?;
            if found.is_empty() && call.given("user").is_none() {
                return Err(Problem::missing());
            }
            cascade.close(found).await;
        }
        Act::DeleteVhost => {
            call.require(Tag::Administrator)?;
            add_vhost(call, call.vhost()?, &mut cascade.tally).await?;
        }
        Act::DeleteUser | Act::Revoke => {
            call.require(Tag::Administrator)?;
            let (user, totals) = (call.path("user"), &mut cascade.tally.totals);
            permissions::walk(call.vhosts().await?, Some(user))
                .for_each(&call.app.engine, |_| totals.permissions += 1)
                .await;
            let is_known = call.app.engine.lock().hub().users().contains_key(user);
            if !is_known || (matches!(act, Act::Revoke) && totals.permissions == 0) {
                return Err(Problem::missing());
            }
            cascade.close(connections::to_close(call).await?).await;
        }
        Act::DeletePolicy(kind) => {
            let (vhost, name, engine) = (policies::vhost_to_change(call, kind)?, call.path("name"), &*call.app.engine);
            engine.lock().hub().vhost(vhost)?.policies(kind).get(name).ok_or_else(Problem::missing)?;
            cascade.tally.totals.policies = 1;
            policy::add_losses(engine, vhost, PolicyChange { kind, name, new: None }, &mut cascade.tally).await;
        }
    }
    Ok(cascade.follow().await)
}

async fn add_vhost(call: &Call, id: VhostId, tally: &mut Tally) -> Result<(), Problem> {
    let engine = &*call.app.engine;
    tally.note_identity(id.0);
    for queue in walk::queues(vec![id]).collect(engine).await {
        tally.add_queue(engine.lock().hub(), queue, Why::InVhost);
        tokio::task::coop::consume_budget().await;
    }
    for exchange in walk::exchanges(vec![id]).collect(engine).await {
        tally.add_exchange(engine.lock().hub(), exchange, Why::InVhost);
        tokio::task::coop::consume_budget().await;
    }
    for connection in connections::each(call, true, |_, connection| [connection.id()]).await? {
        tally.add_connection(&engine.lock(), connection);
        tokio::task::coop::consume_budget().await;
    }
    for kind in [PolicyKind::User, PolicyKind::Operator] {
        crate::forms::policies::walk(vec![id], kind).for_each(engine, |_| tally.totals.policies += 1).await;
    }
    permissions::walk(vec![id], None).for_each(engine, |_| tally.totals.permissions += 1).await;
    Ok(())
}
