//! What a change of policies does to queues. A deleted policy lets the next in rank apply.

use weirmq_core::settings::{PolicyChange, PolicyKind, Resolved, parse_age_ms};
use weirmq_core::{Broker, Hub, Queue, VhostId};

use super::tally::Tally;
use crate::engine::Engine;
use crate::walk;

pub(super) async fn add_losses(engine: &Engine, vhost: VhostId, change: PolicyChange<'_>, tally: &mut Tally) {
    let losses = |broker: &mut Broker, id| {
        let hub = broker.hub();
        let queue = hub.queue(id).filter(|queue| queue.kept_count() + waiting(queue) > 0)?;
        let after = hub.vhost(vhost).ok()?.queue_settings_after(queue.spec(), change);
        let before = hub.vhost(vhost).ok()?.queue_settings(queue.spec(), queue.controls());
        let kept = if keeps_dead_letters(&after) { 0 } else { queue.kept_count() };
        let displaced = displaced(hub, queue, &before, &after);
        (kept + displaced > 0).then_some((id, kept, displaced))
    };
    for (id, kept, displaced) in engine.gather(&walk::queues(vec![vhost]).collect(engine).await, losses).await {
        tally.change_settings(engine.lock().hub(), id, kept, displaced);
        tokio::task::coop::consume_budget().await;
    }
}

/// One of the policies that keep the new one from every queue that it matches, if they do.
pub(super) async fn outranked_by(engine: &Engine, vhost: VhostId, change: PolicyChange<'_>) -> Option<String> {
    let new = change.new?;
    let (mut queues, mut rival) = (walk::queues(vec![vhost]), None);
    let winner = |broker: &mut Broker, id| {
        let queue = broker.hub().queue(id).filter(|queue| new.matches(queue.spec()))?;
        let after = broker.hub().vhost(vhost).ok()?.queue_settings_after(queue.spec(), change);
        Some(if change.kind == PolicyKind::User { after.policy } else { after.operator_policy }?.name.clone())
    };
    while let Some(page) = queues.next_page(engine).await {
        let mut winners = engine.gather(&page, winner).await;
        if winners.contains(&new.name) {
            return None;
        }
        rival = rival.or(winners.pop());
    }
    rival
}

fn waiting(queue: &Queue) -> u64 {
    let depth = queue.depth();
    depth.ready + depth.retrying
}

fn keeps_dead_letters(settings: &Resolved<'_>) -> bool {
    settings.get("dead-letter-exchange").and(settings.get("dead-letter-strategy")) == Some("at-least-once".into())
}

fn limit(settings: &Resolved<'_>, key: &str) -> Option<u64> {
    let value = settings.get(key)?;
    if key == "max-age" { parse_age_ms(value.as_str()?) } else { value.as_integer()?.try_into().ok() }
}

/// The most waiting messages that the new limits push out. Only `max-length` tells how many without reading them.
fn displaced(hub: &Hub, queue: &Queue, before: &Resolved<'_>, after: &Resolved<'_>) -> u64 {
    let tightened = |key| limit(after, key).filter(|new| limit(before, key).is_none_or(|old| *new < old));
    let age_ms = queue.oldest().map_or(0, |oldest| hub.now().wall.0.saturating_sub(oldest.0));
    let drops_head = after.get("overflow").is_none_or(|overflow| overflow == "drop-head".into());
    let bound = |key| limit(after, key).filter(|_| drops_head);
    let may_lose_all = tightened("message-ttl").or(tightened("max-age")).is_some_and(|ttl_ms| age_ms >= ttl_ms)
        || (tightened("expires").is_some() && queue.consumer_count() == 0)
        || bound("max-length-bytes").is_some_and(|bytes| queue.depth().waiting_bytes > bytes);
    let room = if may_lose_all { 0 } else { bound("max-length").unwrap_or(u64::MAX) };
    waiting(queue).saturating_sub(room)
}
