//! Messages as JSON, and RabbitMQ's routes that publish and get them.

use serde::Deserialize;
use serde_json::{Map, Value as Json, json};
use weirmq_core::{Comeback, Fetched, Message, Parts, QueueId, Right, Settlement};
use weirmq_wire::{FRAME_OVERHEAD_BYTES, Properties, Short};

use super::error::ok;
use super::{App, Call, Problem, Reply};
use crate::config::Config;
use crate::forms::json::{self, Form, merged};
use crate::forms::parse;

/// One `get` stops at either of these.
const MAX_GOT_MESSAGES: i64 = 50_000;
const MAX_GOT_BYTES: usize = 64 << 20;
/// What a content header holds before its properties.
const CONTENT_HEAD_BYTES: usize = 12;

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
    pub(super) fn plain(truncate: Option<usize>) -> Self {
        Self { form: Form::Plain, truncate, always_base64: false }
    }

    pub(super) fn show(self, message: &Message) -> Json {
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
        let (body, limit) = (message.body(), self.truncate.unwrap_or(usize::MAX));
        let (payload, encoding) = match str::from_utf8(body) {
            Ok(text) if !self.always_base64 => (text[..text.floor_char_boundary(limit)].to_owned(), "string"),
            _ => (json::base64(&body[..body.len().min(limit)]), "base64"),
        };
        json!({
            "exchange": form.text(message.exchange()),
            "routing_key": form.text(message.routing_key()),
            "properties": properties,
            "payload": payload,
            "payload_encoding": encoding,
            "payload_bytes": body.len(),
        })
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

impl Given {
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
            Encoding::Base64 => json::from_base64(&self.payload).map_err(|problem| format!("payload {problem}"))?,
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
            return Err(format!("the properties do not fit frame_max, which is {}", config.frame_max));
        }
        message.conceal_bcc().map_err(|error| error.text)
    }
}

pub(super) async fn publish(call: Call) -> Reply {
    let actor = call.actor()?;
    call.exchange()?;
    let given = Given {
        exchange: Some(call.exchange_name("exchange").into()),
        ..parse(&call.bytes(call.message_body_bytes()).await?)?
    };
    let message = given.into_message(Form::Plain, &call.app.node.config).map_err(Problem::bad)?;
    // This is the one route on which RabbitMQ answers a missing permission with 400.
    let as_bad =
        |problem: Problem| if problem.status == 401 { Problem::bad(format!("403 {problem}")) } else { problem };
    let outcome = call.change(|hub| hub.publish(actor, &message)).await.map_err(as_bad)?;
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

    let (mut held, mut bytes) =
        (Held { app: &call.app, queue, messages: Vec::new(), settlement: Settlement::Back(Comeback::Nacked) }, 0);
    while (held.messages.len() as i64) < count.min(MAX_GOT_MESSAGES) && bytes < MAX_GOT_BYTES {
        let Some(fetched) = call.ask(|hub| hub.fetch(queue, false)).await? else { break };
        bytes += fetched.message.body().len();
        held.messages.push(fetched);
        tokio::task::coop::consume_budget().await;
    }
    held.settlement = match ackmode {
        AckMode::AckRequeueTrue => Settlement::Back(Comeback::Nacked),
        AckMode::RejectRequeueTrue => Settlement::Back(Comeback::Rejected),
        AckMode::AckRequeueFalse => Settlement::Done,
        AckMode::RejectRequeueFalse => Settlement::Dead,
    };
    let messages = held.messages.clone();
    drop(held);
    let show = move |fetched: &Fetched| {
        merged(
            style.show(&fetched.message),
            json!({"redelivered": fetched.redelivered, "message_count": fetched.remaining}),
        )
    };
    call.app.in_turn(move || ok(messages.iter().map(show).collect::<Json>())).await
}
