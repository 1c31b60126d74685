//! A vhost's trace: turning it on and off, and asking it what has happened to a message.

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::settings::Subject;
use weirmq_core::{
    Answer, Direction, MessageLocation, TraceCursor, TraceEvent, TraceQuery, TraceResult, TraceSettings,
};

use super::error::{done, ok};
use super::share::SMALL_BYTES;
use super::writer::{self, JSON};
use super::{Call, Problem, Reply};
use crate::forms::json::Form;

pub(super) async fn get(call: Call) -> Reply {
    let id = call.vhost()?;
    call.allow_parameters(&[])?;
    let broker = call.app.engine.lock();
    let Some(trace) = broker.hub().vhost(id)?.trace() else { return ok(json!({"enabled": false})) };
    let TraceSettings { keep_ms, max_bytes, pattern } = trace.settings();
    ok(json!({
        "enabled": true,
        "keep_ms": keep_ms,
        "max_bytes": max_bytes,
        "pattern": pattern,
        "since": trace.since().0,
        "bytes": broker.hub().trace_bytes(id),
    }))
}

pub(super) async fn put(call: Call) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        keep_ms: u64,
        max_bytes: Option<u64>,
        pattern: Option<String>,
    }
    let id = call.governed_vhost()?;
    call.allow_parameters(&[])?;
    let Body { keep_ms, max_bytes, pattern } = call.json().await?;
    let settings = TraceSettings {
        keep_ms,
        max_bytes: max_bytes.unwrap_or(TraceSettings::DEFAULT_MAX_BYTES),
        pattern: pattern.unwrap_or_default(),
    };
    call.change(|hub| hub.set_trace(id, Some(settings.clone()))).await.and(done())
}

pub(super) async fn delete(call: Call) -> Reply {
    let id = call.governed_vhost()?;
    call.allow_no_input().await?;
    call.change(|hub| hub.set_trace(id, None)).await.and(done())
}

pub(super) async fn search(call: Call) -> Reply {
    call.vhost()?;
    let id = call.name_in_path_or_query("id", &["cursor", "limit"])?.filter(|id| !id.is_empty());
    let id = id.ok_or_else(Problem::no_message_id)?;
    let from = call.parameter("cursor")?.map(TraceCursor).unwrap_or_default();
    let query = TraceQuery { id: id.as_bytes(), from, limit: call.page_limit()? };
    // It covers one page of the trace, and the events found.
    let share = call.app.share(Direction::Out, SMALL_BYTES).await;
    let result = follow(&call, query).await?;
    writer::answer(JSON, async move |mut out| {
        let _share = share;
        out.open_items();
        for event in &result.events {
            out.item(&show_event(event).to_string()).await?;
        }
        out.close_items(&json!({
            "next": result.next.map(|cursor| cursor.0.to_string()),
            "reaches_back_to": result.reaches_back_to.0,
            "gaps": result.gaps.iter().map(|gap| json!({"from": gap.start.0, "until": gap.end.0})).collect::<Value>(),
            "partial": result.is_partial,
            "now": result.now.iter().map(show_whereabouts).collect::<Value>(),
        }));
        out.finish().await
    })
    .await
}

/// Goes through the trace a page at a time. Only the choice of each page takes the broker's lock.
async fn follow(call: &Call, query: TraceQuery<'_>) -> Result<TraceResult, Problem> {
    let (actor, engine) = (call.actor()?, &call.app.engine);
    let mut search = call.ask(|hub| hub.try_search_trace(actor.vhost, query)).await?;
    loop {
        let next = search.next_page(engine.lock().hub(), actor);
        let Some(mut page) = next else { break };
        let items = match page.read.take() {
            Some(read) if let Answer::Items(items) = call.app.read(read.clone()).await? => items,
            _ => Vec::new(),
        };
        search.take(page, items);
        tokio::task::yield_now().await;
    }
    Ok(search.finish(engine.lock().hub(), actor))
}

fn show_id(id: &[u8]) -> Value {
    if id.is_empty() { Value::Null } else { Form::Plain.text(id) }
}

/// The queue that it has happened in, if any, and the exchange: that one, or else the one that the message names.
fn place_of(event: &TraceEvent) -> (Option<&str>, Value) {
    match event.subject {
        Subject::Queue => (Some(&event.name), Form::Plain.text(&event.exchange)),
        _ => (None, event.name.as_str().into()),
    }
}

fn show_event(event: &TraceEvent) -> Value {
    let ((queue, exchange), [message_id, correlation_id, schedule_id, deduplication_id]) =
        (place_of(event), event.ids.each_ref().map(|id| show_id(id)));
    json!({
        "at": event.at.0,
        "event": event.kind.name(),
        "queue": queue,
        "exchange": exchange,
        "routing_key": Form::Plain.text(&event.routing_key),
        "message_id": message_id,
        "correlation_id": correlation_id,
        "schedule_id": schedule_id,
        "deduplication_id": deduplication_id,
        "reason": event.cause.map(|cause| cause.name()),
        "attempt": event.attempt,
        "due": event.due.map(|due| due.0),
        "user": event.user,
        "peer": event.peer.as_ref().map(|(address, _)| address),
        "channel": event.peer.as_ref().map(|(_, channel)| channel),
        "consumer_tag": event.consumer_tag,
    })
}

fn show_whereabouts(MessageLocation { state, last }: &MessageLocation) -> Value {
    let (queue, exchange) = place_of(last);
    json!({
        "state": state,
        "queue": queue,
        "exchange": exchange,
        "due": last.due.filter(|_| matches!(*state, "scheduled" | "retrying")).map(|due| due.0),
        "message_id": show_id(&last.ids[0]),
    })
}
