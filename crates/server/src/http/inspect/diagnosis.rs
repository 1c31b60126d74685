//! Why a queue is backing up, which queues need attention, and what has happened over time.

use std::time::Duration;

use serde_json::{Value, json};
use weirmq_core::Vhost;

use crate::forms::json::merged;
use crate::http::error::ok;
use crate::http::{Call, Problem, Reply};
use crate::monitor::Cause;

const DEFAULT_RANGE_MS: u64 = 600_000;
const MAX_RANGE_MS: u64 = 86_400_000;

pub(in crate::http) async fn one(call: Call) -> Reply {
    let id = call.queue()?;
    ok(call
        .app
        .engine
        .gather(&[id], |broker, id| call.app.monitor.diagnose(broker, id))
        .await
        .pop()
        .ok_or_else(Problem::missing)?)
}

pub(in crate::http) async fn attention(call: Call) -> Reply {
    let (ids, limit) = (call.in_each_vhost(Vhost::queue_ids)?, call.page_limit()?);
    call.allow_parameters(&["limit"])?;
    let troubled = call.app.engine.gather(&ids, |broker, id| {
        let diagnosis = call.app.monitor.diagnose(broker, id).filter(|diagnosis| diagnosis.cause != Cause::Healthy)?;
        let spec = broker.hub().queue(id)?.spec();
        Some((broker.hub().vhost(spec.vhost).ok()?.spec().name.clone(), spec.name.clone(), diagnosis))
    });
    let mut troubled = troubled.await;
    troubled.sort_by_key(|(.., diagnosis)| std::cmp::Reverse(diagnosis.evidence.messages_ready));
    let items: Value = troubled
        .iter()
        .take(limit)
        .map(|(vhost, name, diagnosis)| merged(json!({"vhost": vhost, "name": name}), json!(diagnosis)))
        .collect();
    ok(json!({"items": items, "total": troubled.len()}))
}

pub(in crate::http) async fn history(call: Call) -> Reply {
    let ids = if call.given("queue").is_some() {
        vec![call.queue()?]
    } else {
        call.in_each_vhost(Vhost::unordered_queue_ids)?
    };
    call.allow_parameters(&["range_ms"])?;
    let range_ms = call.parameter("range_ms")?.unwrap_or(DEFAULT_RANGE_MS);
    if !(1..=MAX_RANGE_MS).contains(&range_ms) {
        return Err(Problem::bad(format!("range_ms must be from 1 to {MAX_RANGE_MS}, which is a day")));
    }
    let app = call.app.clone();
    call.app
        .in_turn(move || ok(app.monitor.history(&ids, Duration::from_millis(range_ms), app.engine.clock.now())))
        .await
}
