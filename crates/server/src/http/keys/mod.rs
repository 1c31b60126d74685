//! The keys of a fair queue: listing them, and overriding the limits of one.

mod ranking;

use std::sync::Arc;

use serde_json::{Map, Value, json};
use weirmq_core::{Direction, Hub, KeyControls, KeyStatus, MAX_KEY_BYTES, Queue, QueueId, Right, Timestamp};

use self::ranking::Rank;
use super::error::{done, ok};
use super::writer::{self, JSON};
use super::{Call, Problem, Reply};
use crate::forms::holds::show_key;

/// What a key of a page takes until it is written.
const ROW_BYTES: usize = 1 << 10;

/// What is copied of a queue, to show its keys by.
struct Defaults {
    now: Timestamp,
    rate_limit: Option<u64>,
    max_in_flight: Option<u64>,
}

impl Defaults {
    fn of(hub: &Hub, queue: &Queue) -> Self {
        Self { now: hub.now().wall, rate_limit: queue.key_rate_limit(), max_in_flight: queue.key_max_in_flight() }
    }

    fn show(&self, status: &KeyStatus, controls: Option<KeyControls>) -> Value {
        let KeyControls { rate_limit, max_in_flight, paused, hold } = controls.unwrap_or_default();
        let hold = hold.filter(|hold| hold.until > self.now);
        let overrides = [
            ("rate-limit", rate_limit.map(Value::from)),
            ("max-in-flight", max_in_flight.map(Value::from)),
            ("paused", paused.then_some(Value::Bool(true))),
        ];
        let overrides: Map<_, _> =
            overrides.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
        json!({
            "key": show_key(status.key.as_deref()),
            "messages_ready": status.ready,
            "messages_retrying": status.retrying,
            "messages_unacknowledged": status.unacknowledged,
            "oldest_message_age_ms": status.oldest.map(|oldest| self.now.0.saturating_sub(oldest.0)),
            "rate_limit": rate_limit.or(self.rate_limit),
            "max_in_flight": max_in_flight.or(self.max_in_flight),
            "paused": paused,
            "held_back": status.is_held_back || paused || hold.is_some(),
            "overrides": overrides,
            "retry_after": hold,
        })
    }
}

fn without_messages(key: Arc<[u8]>) -> KeyStatus {
    KeyStatus { key: Some(key), ready: 0, retrying: 0, unacknowledged: 0, oldest: None, is_held_back: false }
}

async fn find_queue(call: &Call, right: Right) -> Result<QueueId, Problem> {
    let actor = call.actor_ignoring_exclusivity()?;
    call.ask(|hub| hub.find_queue(actor, Some(right), call.path("queue"))).await
}

/// Keys are a part of the messages, so this takes the right to read.
pub(super) async fn get(call: Call) -> Reply {
    let id = find_queue(&call, Right::Read).await?;
    match call.name_in_path_or_query("key", &["cursor", "limit"])? {
        Some(key) => show_one(&call, id, key.as_bytes()),
        None => list(&call, id).await,
    }
}

fn show_one(call: &Call, id: QueueId, key: &[u8]) -> Reply {
    let (broker, key) = (call.app.engine.lock(), &key[..key.len().min(MAX_KEY_BYTES)]);
    let queue = broker.hub().queue(id).filter(|queue| queue.fairness_source().is_some());
    let queue = queue.ok_or_else(Problem::missing)?;
    let status = queue.key_named(key).unwrap_or_else(|| without_messages(key.into()));
    ok(Defaults::of(broker.hub(), queue).show(&status, queue.key_controls(key).cloned()))
}

async fn list(call: &Call, id: QueueId) -> Reply {
    let after = call.query.get("cursor").map(|text| Rank::parse(text).ok_or_else(Problem::bad_cursor)).transpose()?;
    let (limit, engine) = (call.page_limit()?, &call.app.engine);
    let share = call.app.share(Direction::Out, limit * ROW_BYTES).await;
    let (keys, next) = ranking::page(engine, id, after, limit).await;
    let controls = engine
        .gather(&keys.iter().collect::<Vec<_>>(), |broker, status| {
            [status.key.as_ref().and_then(|key| broker.hub().queue(id)?.key_controls(key).cloned())]
        })
        .await;
    let (defaults, (key_count, is_complete)) = {
        let broker = engine.lock();
        let queue = broker.hub().queue(id).ok_or_else(Problem::missing)?;
        (Defaults::of(broker.hub(), queue), queue.key_count())
    };
    writer::answer(JSON, async move |mut out| {
        let _share = share;
        out.open_items();
        for (status, controls) in keys.into_iter().zip(controls) {
            out.item(&defaults.show(&status, controls).to_string()).await?;
        }
        let next = next.as_ref().map(Rank::to_cursor);
        out.close_items(&json!({"next": next, "key_count": key_count, "complete": is_complete}));
        out.finish().await
    })
    .await
}

fn read_overrides(body: Map<String, Value>) -> Result<KeyControls, Problem> {
    let mut controls = KeyControls::default();
    for (name, value) in body {
        let bad = |wanted: &str| Problem::bad(format!("the override '{name}' must be {wanted}, got {value}"));
        let limit = || match value.as_i64() {
            Some(limit @ 1..) => Ok(Some(limit.cast_unsigned())),
            _ if value.is_null() => Ok(None),
            _ => Err(bad("a positive integer")),
        };
        match name.as_str() {
            "rate-limit" => controls.rate_limit = limit()?,
            "max-in-flight" => controls.max_in_flight = limit()?,
            "paused" if value.is_null() => {}
            "paused" => controls.paused = value.as_bool().ok_or_else(|| bad("true or false"))?,
            _ => {
                let known = "rate-limit, max-in-flight and paused";
                return Err(Problem::bad(format!("'{name}' cannot be overridden for a key; only {known} can")));
            }
        }
    }
    Ok(controls)
}

/// A hold is a consumer's doing, so it stays.
pub(super) async fn put(call: Call) -> Reply {
    find_queue(&call, Right::Configure).await?;
    let overrides = read_overrides(call.json().await?)?;
    control(&call, |controls| *controls = KeyControls { hold: controls.hold.take(), ..overrides.clone() }).await
}

pub(super) async fn delete(call: Call) -> Reply {
    find_queue(&call, Right::Configure).await?;
    call.allow_no_fields().await?;
    control(&call, |controls| *controls = KeyControls::default()).await
}

async fn control(call: &Call, edit: impl Fn(&mut KeyControls)) -> Reply {
    let (actor, key) = (call.actor_ignoring_exclusivity()?, call.name_in_path_or_query("key", &[])?);
    let key = key.ok_or_else(|| Problem::bad("name a key in the path, or with the parameter key"))?;
    call.change(|hub| hub.control_key(actor, call.path("queue"), key.as_bytes(), &edit)).await.and(done())
}
