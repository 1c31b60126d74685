//! Why a queue is backing up, which queues need attention, and what has happened over time.

use std::time::Duration;

use serde_json::json;
use weirmq_core::{Answer, Broker, QueueId};

use crate::forms::json::merged;
use crate::http::error::ok;
use crate::http::writer::{self, JSON};
use crate::http::{App, Call, Problem, Reply};
use crate::monitor::Cause;

const DEFAULT_RANGE_MS: u64 = 600_000;
const MAX_RANGE_MS: u64 = 86_400_000;
const DIAGNOSED_AT_ONCE: usize = 128;
/// What is read is remembered, so the next requests come to the other queues.
const MAX_HEADS_READ: usize = 1000;
/// A guess at one diagnosis.
const DIAGNOSIS_BYTES: usize = 2 << 10;

/// Reads the first message of those queues whose diagnosis needs it, as far as `reads_left` allows.
async fn read_heads(app: &App, ids: &[QueueId], reads_left: &mut usize) {
    let to_read = |broker: &mut Broker, id| Some((id, app.monitor.head_to_read(broker.hub().queue(id)?)?));
    for (id, read) in app.engine.gather(ids, to_read).await.into_iter().take(*reads_left) {
        *reads_left -= 1;
        // A queue that cannot be read is judged without.
        if let Ok(Answer::Items(items)) = app.read(read).await
            && let Some((queue, item)) = app.engine.lock().hub().queue(id).zip(items.first())
        {
            app.monitor.note_head(queue, &item.message);
        }
    }
}

pub(in crate::http) async fn one(call: Call) -> Reply {
    let id = call.queue()?;
    read_heads(&call.app, &[id], &mut 1).await;
    ok(call
        .app
        .engine
        .gather(&[id], |broker, id| call.app.monitor.diagnose(broker, id))
        .await
        .pop()
        .ok_or_else(Problem::missing)?)
}

pub(in crate::http) async fn attention(call: Call) -> Reply {
    let (app, limit) = (&call.app, call.page_limit()?);
    call.allow_parameters(&["limit"])?;
    let share = app.share_for_ids(app.monitor.objects().min(limit + DIAGNOSED_AT_ONCE) * DIAGNOSIS_BYTES).await;
    let troubled = |broker: &mut Broker, id| {
        let diagnosis = app.monitor.diagnose(broker, id).filter(|diagnosis| diagnosis.cause != Cause::Healthy)?;
        let spec = broker.hub().queue(id)?.spec();
        Some(Box::new((broker.hub().vhost(spec.vhost).ok()?.spec().name.clone(), spec.name.clone(), diagnosis)))
    };
    let (mut worst, mut total, mut reads_left) = (Vec::new(), 0, MAX_HEADS_READ);
    for ids in call.queue_ids().await?.chunks(DIAGNOSED_AT_ONCE) {
        read_heads(app, ids, &mut reads_left).await;
        let found = app.engine.gather(ids, troubled).await;
        total += found.len();
        worst.extend(found);
        worst.sort_by_key(|found| std::cmp::Reverse(found.2.evidence.backlog()));
        worst.truncate(limit);
        tokio::task::yield_now().await;
    }
    writer::answer(JSON, async move |mut out| {
        let _share = share;
        out.open_items();
        for found in worst {
            let (vhost, name, diagnosis) = *found;
            out.item(&merged(json!({"vhost": vhost, "name": name}), json!(diagnosis)).to_string()).await?;
        }
        out.close_items(&json!({"total": total}));
        out.finish().await
    })
    .await
}

pub(in crate::http) async fn history(call: Call) -> Reply {
    let (_share, ids) = if call.given("queue").is_some() {
        (None, vec![call.queue()?])
    } else {
        (Some(call.app.share_for_ids(0).await), call.queue_ids().await?)
    };
    call.allow_parameters(&["range_ms"])?;
    let range_ms = call.parameter("range_ms")?.unwrap_or(DEFAULT_RANGE_MS);
    if !(1..=MAX_RANGE_MS).contains(&range_ms) {
        return Err(Problem::bad(format!("range_ms must be from 1 to {MAX_RANGE_MS}, which is a day")));
    }
    // What streams keep would hide the backlog of the queues in a sum.
    let (app, is_sum) = (call.app.clone(), call.given("queue").is_none());
    let judge = |broker: &mut Broker, id| Some((id, !(is_sum && broker.hub().queue(id)?.is_stream())));
    let ids = app.engine.gather(&ids, judge).await;
    call.app
        .run_blocking(move || ok(app.monitor.history(&ids, Duration::from_millis(range_ms), app.engine.clock.now())))
        .await
}
