//! Telling a duplicate by its id.

use std::borrow::Cow;

use weirmq_wire::{TableBuf, Value};

use crate::error::{Error, refuse};
use crate::message::Message;
use crate::options::MAX_DEDUPLICATION_ID_BYTES;
use crate::schedule::SCHEDULE_DUE;
use crate::settings::Resolved;
use crate::storage::Key;
use crate::time::MAX_DELAY_MS;

const DEFAULT_TTL_MS: u64 = 10 * 60 * 1000;

/// The deduplication settings of a queue or an exchange.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Deduplication {
    by_message_id: bool,
    pub(crate) ttl_ms: u64,
}

impl Deduplication {
    /// `implied` is for the exchange type that exists to deduplicate.
    pub(crate) fn new(settings: &Resolved<'_>, implied: bool) -> Option<Self> {
        (implied || settings.flag("message-deduplication")).then(|| Self {
            by_message_id: settings.text("deduplicate-by") == Some("message-id"),
            ttl_ms: settings.count("cache-ttl").unwrap_or(DEFAULT_TTL_MS),
        })
    }

    /// The key under which the queue or exchange `scope` remembers the message, if the message has an id.
    pub(crate) fn key(self, scope: u64, message: &Message) -> Result<Option<Key>, Error> {
        let id = if self.by_message_id {
            message.properties().message_id.map(|id| Cow::Borrowed(id.0))
        } else {
            message.headers().get("x-deduplication-header").filter(|value| *value != Value::Void).map(identity)
        };
        match id {
            Some(id) if id.len() > MAX_DEDUPLICATION_ID_BYTES => {
                refuse!(
                    PreconditionFailed,
                    "x-deduplication-header is longer than the limit of {MAX_DEDUPLICATION_ID_BYTES} bytes"
                )
            }
            // Some clients send an empty property for one that was not set.
            id => Ok(id.filter(|id| !id.is_empty()).map(|id| Key::deduplication(scope, &with_tick(id, message)))),
        }
    }
}

/// The ticks of one rule have the same id, and differ in when they were due.
fn with_tick<'a>(id: Cow<'a, [u8]>, message: &Message) -> Cow<'a, [u8]> {
    match message.headers().get(SCHEDULE_DUE).filter(|due| due.as_integer().is_some()) {
        Some(due) => Cow::Owned([&id, &b"\0"[..], &identity(due)].concat()),
        None => id,
    }
}

/// How long the message asks for its id to be remembered, if it does.
pub(crate) fn own_ttl_ms(message: &Message) -> Result<Option<u64>, Error> {
    let Some(given) = message.headers().get("x-cache-ttl").filter(|value| *value != Value::Void) else {
        return Ok(None);
    };
    match integer_or_digits(given).and_then(|ttl_ms| u64::try_from(ttl_ms).ok()) {
        Some(ttl_ms @ ..=MAX_DELAY_MS) => Ok(Some(ttl_ms)),
        _ => refuse!(PreconditionFailed, "x-cache-ttl must be whole milliseconds, up to 10 years, got {given}"),
    }
}

pub(crate) fn integer_or_digits(value: Value<'_>) -> Option<i64> {
    value.as_integer().or_else(|| value.as_str()?.trim().parse().ok())
}

/// What makes two header values the same id. An integer counts as its digits, whatever its width.
pub(crate) fn identity(value: Value<'_>) -> Cow<'_, [u8]> {
    match (value.as_bytes(), value.as_integer()) {
        (Some(bytes), _) => Cow::Borrowed(bytes),
        (_, Some(number)) => Cow::Owned(number.to_string().into_bytes()),
        _ => Cow::Owned(TableBuf::new().with("", value).as_table().as_bytes().to_vec()),
    }
}
