//! Messages as JSON: how answers show them, and how requests give them.

use serde::Deserialize;
use serde_json::{Map, Value as Json, json};
use weirmq_core::{Message, Parts};
use weirmq_wire::{FRAME_OVERHEAD_BYTES, Properties, Short};

use super::writer::{Writer, buffer_bytes};
use super::{Call, Problem};
use crate::config::Config;
use crate::forms::json::{self, Form, merged};
use crate::forms::parse;

/// What a content header holds before its properties.
const CONTENT_HEAD_BYTES: usize = 12;
/// A payload is encoded in pieces of this size, which base64 needs to be a multiple of three.
const PIECE_BYTES: usize = 12 << 10;
/// A guess at what goes with a message in an answer, beyond its body and properties.
pub(super) const MESSAGE_BYTES: usize = 512;

/// What it takes to hold these messages and write them out.
pub(super) fn answer_bytes<'a>(messages: impl Iterator<Item = &'a Message>) -> usize {
    let bytes = messages.map(held_bytes).sum();
    bytes + buffer_bytes(bytes)
}

pub(super) fn held_bytes(message: &Message) -> usize {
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
                out.flush_if_full().await?;
            }
            "string"
        } else {
            for piece in body[..body.len().min(limit)].chunks(PIECE_BYTES) {
                out.text(&json::base64(piece));
                out.flush_if_full().await?;
            }
            "base64"
        };
        out.text(r#"","#);
        out.last_fields(&json!({"payload_encoding": encoding, "payload_bytes": body.len()}));
        out.flush_if_full().await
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
pub(super) enum Encoding {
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
