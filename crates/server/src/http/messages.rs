//! Messages as JSON, and RabbitMQ's routes that publish and get them.

use serde::Deserialize;
use serde_json::{Map, Value as Json, json};
use weirmq_core::{Fetched, Message, Parts, QueueId, RequeueCause, Right, Settlement};
use weirmq_wire::{FRAME_OVERHEAD_BYTES, Properties, Short};

use super::error::ok;
use super::share::{SMALL_BYTES, Share};
use super::writer::{self, JSON, Writer, buffer_bytes};
use super::{App, Call, Problem, Reply, outcomes};
use crate::config::Config;
use crate::forms::json::{self, Form, merged};
use crate::forms::parse;
use weirmq_core::Direction;

/// One `get` stops at either of these.
const MAX_GOT_MESSAGES: i64 = 50_000;
const MAX_GOT_BYTES: usize = 64 << 20;
/// What a content header holds before its properties.
const CONTENT_HEAD_BYTES: usize = 12;

/// A payload is encoded in pieces of this size, which base64 needs to be a multiple of three.
const PIECE_BYTES: usize = 12 << 10;
/// A longer request is parsed away from the threads that move messages.
const INLINE_BYTES: usize = 32 << 10;
/// A guess at what goes with a message in an answer, beyond its body and properties.
const MESSAGE_BYTES: usize = 512;

/// What it takes to hold these messages and write them out.
pub(super) fn answer_bytes<'a>(messages: impl Iterator<Item = &'a Message>) -> usize {
    let bytes = messages.map(held_bytes).sum();
    bytes + buffer_bytes(bytes)
}

fn held_bytes(message: &Message) -> usize {
    MESSAGE_BYTES + message.encoded_properties().len() + message.body().len()
}

/// The properties that are short strings, by name.
fn texts<'a, 'b>(all: &'b mut Properties<'a>) -> [(&'static str, &'b mut Option<Short<'a>>); 10] {
    [
        ("content_type", &mut all.content_type),
        ("content_encoding", &mut all.content_encoding),
        ("correlation_id", &mut all.correlation_id),
        ("reply_to", &mut all.reply_to),
        ("expiration", &mut all.expiration),
        ("message_id", &mut all.message_id),
        ("type", &mut all.kind),
        ("user_id", &mut all.user_id),
        ("app_id", &mut all.app_id),
        ("cluster_id", &mut all.cluster_id),
    ]
}

/// How a message is to be shown.
#[derive(Clone, Copy)]
pub(super) struct Style {
    pub(super) form: Form,
    pub(super) truncate: Option<usize>,
    pub(super) always_base64: bool,
}

impl Style {
    /// Whole, and so that it can be imported again.
    pub(super) const TYPED: Self = Self { form: Form::Typed, truncate: None, always_base64: false };

    pub(super) fn plain(truncate: Option<usize>) -> Self {
        Self { form: Form::Plain, truncate, always_base64: false }
    }

    /// As the parameters `typed` and `truncate` ask.
    pub(super) fn asked(call: &Call) -> Result<Self, Problem> {
        Ok(Self { form: call.form(), ..Self::plain(call.parameter("truncate")?) })
    }

    /// All but the payload.
    fn envelope(self, message: &Message) -> Json {
        let (mut all, form) = (message.properties(), self.form);
        let numbers = [
            ("delivery_mode", all.delivery_mode.map(u64::from)),
            ("priority", all.priority.map(u64::from)),
            ("timestamp", all.timestamp),
        ];
        let mut properties: Map<_, _> =
            numbers.into_iter().filter_map(|(name, number)| Some((name.to_owned(), number?.into()))).collect();
        properties.extend(all.headers.map(|headers| ("headers".to_owned(), form.table(headers))));
        properties.extend(
            texts(&mut all).into_iter().filter_map(|(name, text)| Some((name.to_owned(), form.text(text.as_ref()?.0)))),
        );
        json!({
            "exchange": form.text(message.exchange()),
            "routing_key": form.text(message.routing_key()),
            "properties": properties,
        })
    }

    /// Writes an object with the fields of `own`, then the message's. JSON can make a payload six times as long, so
    /// it is encoded only as the client takes it.
    pub(super) async fn write(self, out: &mut Writer, own: Json, message: &Message) -> Result<(), Problem> {
        out.text("{");
        out.fields(&merged(own, self.envelope(message)));
        out.text(r#""payload":""#);
        let (body, limit) = (message.body(), self.truncate.unwrap_or(usize::MAX));
        let encoding = if !self.always_base64
            && let Ok(text) = str::from_utf8(body)
        {
            let mut rest = &text[..text.floor_char_boundary(limit)];
            while !rest.is_empty() {
                let piece;
                (piece, rest) = rest.split_at(rest.floor_char_boundary(PIECE_BYTES));
                let quoted = Json::from(piece).to_string();
                out.text(&quoted[1..quoted.len() - 1]);
                out.pass_on().await?;
            }
            "string"
        } else {
            for piece in body[..body.len().min(limit)].chunks(PIECE_BYTES) {
                out.text(&json::base64(piece));
                out.pass_on().await?;
            }
            "base64"
        };
        out.text(r#"","#);
        out.last_fields(&json!({"payload_encoding": encoding, "payload_bytes": body.len()}));
        out.pass_on().await
    }
}

/// A message as a request gives it.
#[derive(Deserialize)]
pub(super) struct Given {
    #[serde(default)]
    pub(super) exchange: Option<Json>,
    routing_key: Json,
    properties: Json,
    payload: String,
    payload_encoding: Encoding,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    #[serde(alias = "auto")]
    String,
    Base64,
}

fn too_wide(config: &Config) -> String {
    format!("the properties do not fit frame_max, which is {}", config.frame_max)
}

impl Given {
    /// Properties that no frame could hold are refused before they are parsed, which would take many times their size.
    pub(super) fn parse(bytes: &[u8], config: &Config) -> Result<Self, String> {
        // A value takes at least a byte of the frame, and counts twice in the typed form.
        if json::count_values(bytes) > 2 * config.frame_max as usize {
            return Err(too_wide(config));
        }
        parse(bytes).map_err(|error| error.to_string())
    }

    pub(super) fn into_message(self, form: Form, config: &Config) -> Result<Message, String> {
        let given = |name: &str| self.properties.get(name).filter(|value| !value.is_null());
        let short = |name: &str, json: &Json| Form::read_short(json).map_err(|problem| format!("{name} {problem}"));
        let number = |name: &str, max: u64| {
            let read =
                |json: &Json| json.as_u64().or_else(|| json.as_str()?.parse().ok()).filter(|number| *number <= max);
            given(name)
                .map(|json| read(json).ok_or_else(|| format!("{name} must be an integer from 0 to {max}, got {json}")))
                .transpose()
        };
        let headers = given("headers")
            .map(|json| form.read_table(json))
            .transpose()
            .map_err(|problem| format!("headers {problem}"))?;
        let names = texts(&mut Properties::default()).map(|(name, _)| name);
        let values = names
            .iter()
            .map(|name| given(name).map(|json| short(name, json)).transpose())
            .collect::<Result<Vec<_>, _>>()?;
        let mut properties = Properties {
            headers: headers.as_ref().map(|headers| headers.as_table()),
            delivery_mode: number("delivery_mode", u8::MAX.into())?.map(|mode| mode as u8),
            priority: number("priority", u8::MAX.into())?.map(|priority| priority as u8),
            timestamp: number("timestamp", u64::MAX)?,
            ..Properties::default()
        };
        texts(&mut properties)
            .into_iter()
            .zip(&values)
            .for_each(|((_, text), value)| *text = value.as_deref().map(Short));
        let body = match self.payload_encoding {
            Encoding::String => self.payload.into_bytes(),
            Encoding::Base64 => {
                let payload = self.payload;
                json::from_base64(&payload).map_err(|problem| format!("payload {problem}"))?
            }
        };
        if body.len() as u64 > config.max_message_size {
            return Err(format!(
                "message size {} is larger than max_message_size, which is {}",
                body.len(),
                config.max_message_size
            ));
        }
        let exchange = self.exchange.as_ref().map(|json| short("exchange", json)).transpose()?.unwrap_or_default();
        let message = Parts {
            exchange: &exchange,
            routing_key: &short("routing_key", &self.routing_key)?,
            properties,
            body: &body,
            ..Parts::default()
        }
        .assemble();
        // No consumer could receive it.
        if message.encoded_properties().len() + CONTENT_HEAD_BYTES + FRAME_OVERHEAD_BYTES > config.frame_max as usize {
            return Err(too_wide(config));
        }
        message.conceal_bcc().map_err(|error| error.text)
    }
}

pub(super) async fn publish(call: Call) -> Reply {
    let actor = call.actor()?;
    call.exchange()?;
    let bytes = call.bytes(call.message_body_bytes()).await?;
    let (node, exchange, is_large) =
        (call.app.node.clone(), Some(call.exchange_name("exchange").into()), bytes.len() > INLINE_BYTES);
    let form = call.form();
    let read = move || {
        let given = Given { exchange, ..Given::parse(&bytes, &node.config)? };
        drop(bytes);
        given.into_message(form, &node.config)
    };
    let message = if is_large { call.app.in_turn(read).await } else { read() }.map_err(Problem::bad)?;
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
