//! `/api/scheduled`: listing, finding, cancelling and moving scheduled messages.

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::{Answer, ExchangeId, Hub, Message, Right, SCHEDULE_ID, Schedule, TimerKey, Timestamp, Vhost};

use super::{PAGE_BYTES, SCAN_BYTES};
use crate::forms::json::merged;
use crate::http::error::{done, ok};
use crate::http::messages::Style;
use crate::http::{Call, Problem, Reply};

const READ_BYTES: usize = 256 << 10;
const MINUTE_MS: u64 = 60_000;
const MAX_STEP_MS: u64 = 366 * 24 * 60 * MINUTE_MS;
const MAX_STEPS: u64 = 1000;

type Pending = (TimerKey, Message);

fn schedule(hub: &Hub, id: ExchangeId) -> Result<&Schedule, Problem> {
    Ok(hub.exchange(id).ok_or_else(Problem::missing)?.schedule())
}

fn show((timer, message): &Pending, style: Style) -> Value {
    merged(
        json!({"id": message.headers().get(SCHEDULE_ID).and_then(|id| id.as_str()), "due": timer.due.0}),
        style.show(message),
    )
}

/// The next few pending messages, and the key to go on from.
async fn stretch(
    call: &Call,
    id: ExchangeId,
    from: TimerKey,
    max_bytes: usize,
) -> Result<(Vec<Pending>, Option<TimerKey>), Problem> {
    let listing = schedule(call.app.engine.lock().hub(), id)?.list(from, max_bytes);
    let Answer::Timers(timers, unread) = call.app.read(listing.read.clone()).await? else {
        unreachable!("timers were asked for")
    };
    Ok(schedule(call.app.engine.lock().hub(), id)?.complete(listing, timers, unread))
}

pub(in crate::http) async fn counts(call: Call) -> Reply {
    let ids = call.in_each_vhost(Vhost::exchange_ids)?;
    let counts = call.app.engine.gather(&ids, |broker, id| {
        let exchange = broker.hub().exchange(id).filter(|exchange| exchange.schedule().count() > 0)?;
        Some(json!({
            "vhost": broker.hub().vhost(exchange.spec().vhost).ok()?.spec().name,
            "exchange": exchange.spec().name,
            "count": exchange.schedule().count(),
        }))
    });
    ok(counts.await)
}

pub(in crate::http) async fn list(call: Call) -> Reply {
    let actor = call.actor()?;
    let id = call.ask(|hub| hub.find_exchange(actor, Right::Read, call.exchange_name("exchange"))).await?;
    call.allow_parameters(&["cursor", "limit", "since", "truncate"])?;
    let (limit, truncate) = (call.page_limit()?, call.parameter("truncate")?);
    let (due, sequence) = match call.query.get("cursor") {
        Some(cursor) => cursor
            .split_once('-')
            .and_then(|(due, sequence)| due.parse().ok().zip(sequence.parse().ok()))
            .ok_or_else(|| Problem::bad("the cursor is not one that this route gave"))?,
        None => (call.parameter("since")?.unwrap_or(0), 0),
    };
    let (mut next, mut items, mut bytes, mut read_bytes) =
        (Some(TimerKey { due: Timestamp(due), sequence, note: 0 }), Vec::new(), 0, 0);
    'page: while let Some(from) = next.filter(|_| read_bytes < SCAN_BYTES) {
        let (pending, after) = stretch(&call, id, from, READ_BYTES).await?;
        (next, read_bytes) = (after, read_bytes + READ_BYTES as u64);
        for (timer, message) in pending {
            if items.len() == limit || bytes >= PAGE_BYTES {
                next = Some(timer);
                break 'page;
            }
            // A topic permission hides the keys that the user could not bind to either.
            if call.app.engine.lock().hub().authorize_key(actor, Right::Read, id, message.routing_key()).is_ok() {
                bytes += message.body().len().min(truncate.unwrap_or(usize::MAX));
                items.push(show(&(timer, message), Style::plain(truncate)));
            }
        }
    }
    let count = schedule(call.app.engine.lock().hub(), id)?.count();
    ok(json!({"items": items, "next": next.map(|timer| format!("{}-{}", timer.due.0, timer.sequence)), "count": count}))
}

/// The message with the path's id.
async fn find(call: &Call, right: Right) -> Result<Pending, Problem> {
    let actor = call.actor()?;
    let mut last_tried = None;
    loop {
        let (id, timer) =
            call.ask(|hub| hub.find_scheduled(actor, right, call.exchange_name("exchange"), call.path("id"))).await?;
        match stretch(call, id, timer, 1).await?.0.into_iter().next() {
            Some(found) if found.0 == timer => return Ok(found),
            _ if last_tried.replace(timer) == Some(timer) => return Err(Problem::missing()),
            // It was replaced while it was being read.
            _ => {}
        }
    }
}

pub(in crate::http) async fn get(call: Call) -> Reply {
    ok(show(&find(&call, Right::Read).await?, Style::plain(call.parameter("truncate")?)))
}

pub(in crate::http) async fn cancel(call: Call) -> Reply {
    let actor = call.actor()?;
    call.change(|hub| hub.cancel_scheduled(actor, call.exchange_name("exchange"), call.path("id"))).await.and(done())
}

pub(in crate::http) async fn purge(call: Call) -> Reply {
    let actor = call.actor()?;
    call.change(|hub| hub.purge_scheduled(actor, call.exchange_name("exchange"))).await.and(done())
}

async fn move_to(call: &Call, due: impl Fn(Timestamp) -> Timestamp) -> Reply {
    let (actor, name, id) = (call.actor()?, call.exchange_name("exchange"), call.path("id"));
    loop {
        let (timer, message) = find(call, Right::Write).await?;
        if call.change(|hub| hub.reschedule(actor, name, id, (timer, &message), due(hub.now().wall))).await? {
            return done();
        }
    }
}

pub(in crate::http) async fn reschedule(call: Call) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct When {
        due: Option<u64>,
        delay_ms: Option<u64>,
    }
    let actor = call.actor()?;
    call.ask(|hub| hub.find_exchange(actor, Right::Write, call.exchange_name("exchange"))).await?;
    match call.json().await? {
        When { due: Some(due), delay_ms: None } => move_to(&call, |_| Timestamp(due)).await,
        When { due: None, delay_ms: Some(delay_ms) } => move_to(&call, |now| now.after(delay_ms)).await,
        _ => Err(Problem::bad("give either due or delay_ms")),
    }
}

pub(in crate::http) async fn release(call: Call) -> Reply {
    move_to(&call, |now| now).await
}

pub(in crate::http) async fn due(call: Call) -> Reply {
    let id = call.exchange()?;
    call.allow_parameters(&["step_ms", "steps"])?;
    let (step_ms, steps) =
        (call.parameter("step_ms")?.unwrap_or(60 * MINUTE_MS), call.parameter("steps")?.unwrap_or(24));
    if !(MINUTE_MS..=MAX_STEP_MS).contains(&step_ms)
        || !step_ms.is_multiple_of(MINUTE_MS)
        || !(1..=MAX_STEPS).contains(&steps)
    {
        return Err(Problem::bad(format!(
            "step_ms must be whole minutes up to a year, and steps from 1 to {MAX_STEPS}"
        )));
    }
    let broker = call.app.engine.lock();
    let (from, mut counts) = (broker.hub().now().wall.0 / step_ms * step_ms, vec![0; steps as usize + 1]);
    for (start, count) in schedule(broker.hub(), id)?.due_counts() {
        counts[(start.0.saturating_sub(from) / step_ms).min(steps) as usize] += count;
    }
    let later = counts.pop();
    ok(json!({"from": from, "step_ms": step_ms, "counts": counts, "later": later}))
}
