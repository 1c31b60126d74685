//! RabbitMQ's routes that publish and get messages.

use serde::Deserialize;
use serde_json::{Value as Json, json};
use weirmq_core::{Direction, Fetched, QueueId, RequeueCause, Right, Settlement};

use super::error::ok;
use super::message_json::{Encoding, Given, MESSAGE_BYTES, Style, held_bytes};
use super::share::{SMALL_BYTES, Share};
use super::writer::{self, JSON, buffer_bytes};
use super::{App, Call, Problem, Reply, outcomes};
use crate::forms::json;

/// One `get` stops at either of these.
const MAX_GOT_MESSAGES: i64 = 50_000;
const MAX_GOT_BYTES: usize = 64 << 20;
/// A longer request is parsed away from the threads that move messages.
const INLINE_BYTES: usize = 32 << 10;

pub(super) async fn publish(call: Call) -> Reply {
    let actor = call.actor()?;
    call.exchange()?;
    let bytes = call.bytes(call.message_body_bytes()).await?;
    let (node, exchange, is_large) =
        (call.app.node.clone(), Some(call.exchange_name("exchange").into()), bytes.len() > INLINE_BYTES);
    let form = call.form();
    let read = move || {
        let mut given = Given::parse(&bytes, &node.config)?;
        given.exchange = exchange;
        drop(bytes);
        given.into_message(form, &node.config)
    };
    let message = if is_large { call.app.run_blocking(read).await } else { read() }.map_err(Problem::bad)?;
    // This is the one route on which RabbitMQ answers a missing permission with 400.
    let as_bad =
        |problem: Problem| if problem.status == 401 { Problem::bad(format!("403 {problem}")) } else { problem };
    if call.flag("details") {
        let publish = call.change_as_request(|hub, request| {
            hub.try_publish_and_report(request, actor, &message).map(|report| outcomes::render(hub, &report))
        });
        return ok(publish.await.map_err(as_bad)?);
    }
    let outcome =
        call.change_as_request(|hub, request| hub.try_publish(request, actor, &message)).await.map_err(as_bad)?;
    if outcome.refused {
        return Err(Problem::bad("Unable to publish message. Check queue limits."));
    }
    ok(json!({"routed": outcome.routed}))
}

#[derive(Deserialize)]
struct Get {
    #[serde(deserialize_with = "json::integer")]
    count: i64,
    ackmode: AckMode,
    encoding: Encoding,
    truncate: Option<Json>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AckMode {
    AckRequeueTrue,
    AckRequeueFalse,
    RejectRequeueTrue,
    RejectRequeueFalse,
}

/// Messages that are out for a request. If that is dropped, they go back.
struct Held<'a> {
    app: &'a App,
    queue: QueueId,
    messages: Vec<Fetched>,
    settlement: Settlement,
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        for slice in self.messages.chunks(1024) {
            let mut broker = self.app.engine.lock();
            if !broker.is_stopped() {
                slice.iter().for_each(|fetched| broker.hub_mut().settle(self.queue, fetched, self.settlement));
            }
        }
    }
}

/// Takes up to `count` messages, within a share of memory for as much as they can be.
async fn fetch(call: &Call, queue: QueueId, count: usize) -> Result<(Held<'_>, Share), Problem> {
    let app = &*call.app;
    let depth = app.engine.lock().hub().queue(queue).map(|queue| queue.depth()).unwrap_or_default();
    let (expected, largest) = (count.min(depth.ready as usize), app.node.config.max_message_size as usize);
    let most_bytes = MAX_GOT_BYTES.min(app.most_held_bytes());
    let bodies = (depth.waiting_bytes as usize).min(expected * largest).min(most_bytes + largest);
    let estimate = bodies + expected * MESSAGE_BYTES;

    let mut held = Held { app, queue, messages: Vec::new(), settlement: Settlement::Back(RequeueCause::Nacked) };
    let (mut share, mut turn, mut bytes) = (Share::Free, None, 0);
    loop {
        // The depth leaves properties out, so the estimate can fall far short. Only one at a time may overdraw.
        let needed = estimate.max(bytes) + buffer_bytes(estimate.max(bytes));
        if needed > SMALL_BYTES && turn.is_none() {
            share = Share::Free;
            turn = Some(app.large_gets.acquire().await);
        }
        share.resize(app, Direction::Out, needed).await;
        if held.messages.len() == count || bytes - held.messages.len() * MESSAGE_BYTES >= most_bytes {
            break;
        }
        let Some(fetched) = call.ask(|hub| hub.try_fetch_as(Some(&call.name), queue, false)).await? else { break };
        bytes += held_bytes(&fetched.message);
        held.messages.push(fetched);
        tokio::task::coop::consume_budget().await;
    }
    share.resize(app, Direction::Out, bytes + buffer_bytes(bytes)).await;
    Ok((held, share))
}

pub(super) async fn get(call: Call) -> Reply {
    let (actor, name) = (call.actor()?, call.path("queue"));
    let queue = call.ask(|hub| hub.find_queue(actor, Some(Right::Read), name)).await?;
    let Get { count, ackmode, encoding, truncate } = call.json().await?;
    let truncate = truncate
        .map(|json| json::integer(json).map_err(|error| Problem::bad(format!("truncate {error}"))))
        .transpose()?;
    let style = Style {
        always_base64: encoding == Encoding::Base64,
        ..Style::plain(truncate.and_then(|bytes| bytes.try_into().ok()))
    };

    let (mut held, share) = fetch(&call, queue, count.clamp(0, MAX_GOT_MESSAGES) as usize).await?;
    held.settlement = match ackmode {
        AckMode::AckRequeueTrue => Settlement::Back(RequeueCause::Nacked),
        AckMode::RejectRequeueTrue => Settlement::Back(RequeueCause::Rejected),
        AckMode::AckRequeueFalse => Settlement::Done,
        AckMode::RejectRequeueFalse => Settlement::Dead,
    };
    let messages = held.messages.clone();
    drop(held);
    writer::answer(JSON, async move |mut out| {
        let _share = share;
        out.open_list();
        for Fetched { message, redelivered, remaining, .. } in &messages {
            out.begin_item();
            style.write(&mut out, json!({"redelivered": redelivered, "message_count": remaining}), message).await?;
        }
        out.text("]");
        out.finish().await
    })
    .await
}
