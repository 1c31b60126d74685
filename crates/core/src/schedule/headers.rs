//! The headers with which a publisher delays, names and cancels a message.

use weirmq_wire::{Table, TableBuf, Value};

use crate::error::{Error, refuse};
use crate::message::Message;
use crate::time::{MAX_DELAY_MS, Timestamp};

/// The header that names a pending message.
pub const SCHEDULE_ID: &str = "x-schedule-id";
pub(crate) const SCHEDULE_CANCEL: &str = "x-schedule-cancel";
const DELIVERY_TIME: &str = "x-opt-delivery-time";
const DELIVERY_DELAY: &str = "x-opt-delivery-delay";
const DELAY: &str = "x-delay";

/// Which headers count at an exchange.
#[derive(Clone, Copy)]
pub(crate) struct Delays {
    /// The two that start with `x-opt`.
    pub(crate) options: bool,
    pub(crate) x_delay: bool,
}

/// When the message is due, which may be past, and a copy in which the headers that said so are spent.
pub(crate) fn delayed(
    message: &Message,
    heeded: Delays,
    now: Timestamp,
) -> Result<Option<(Timestamp, Message)>, Error> {
    let headers = message.headers();
    let read = |name, heeded: bool, latest_ms| {
        headers.get(name).filter(|_| heeded).map(|value| milliseconds(name, value, latest_ms)).transpose()
    };
    let time = read(DELIVERY_TIME, heeded.options, now.0 + MAX_DELAY_MS)?.map(Timestamp);
    let delay_ms = read(DELIVERY_DELAY, heeded.options, MAX_DELAY_MS)?;
    let x_delay_ms = read(DELAY, heeded.x_delay, MAX_DELAY_MS)?.filter(|delay_ms| *delay_ms > 0);
    let Some(due) = time.or(delay_ms.or(x_delay_ms).map(|delay_ms| now.after(delay_ms))) else { return Ok(None) };

    let is_spent = |name: &[u8]| heeded.options && [DELIVERY_TIME, DELIVERY_DELAY].map(str::as_bytes).contains(&name);
    let kept = headers.iter().filter(|(name, _)| !is_spent(name));
    let negate = |name: &[u8]| x_delay_ms.is_some() && name == DELAY.as_bytes();
    let spent: TableBuf = kept.map(|(name, value)| (name, if negate(name) { negated(value) } else { value })).collect();
    Ok(Some((due, message.with_headers(&spent))))
}

fn number(value: Value<'_>) -> Option<f64> {
    value.as_number().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number| number.is_finite())
}

/// Rounded up, so that nothing is early. A negative number counts as zero.
fn milliseconds(name: &str, value: Value<'_>, latest_ms: u64) -> Result<u64, Error> {
    let ms = match value {
        Value::Timestamp(seconds) if name == DELIVERY_TIME => Some(seconds.saturating_mul(1000)),
        _ => number(value).map(|ms| ms.ceil() as u64),
    };
    match ms {
        Some(ms) if ms <= latest_ms => Ok(ms),
        Some(_) => refuse!(PreconditionFailed, "the header {name} is beyond the limit of 10 years, got {value}"),
        None => refuse!(PreconditionFailed, "the header {name} must be a number of milliseconds, got {value}"),
    }
}

/// As RabbitMQ's plugin does, so that no later exchange delays the message again.
fn negated(delay: Value<'_>) -> Value<'static> {
    match delay {
        Value::I8(ms) => Value::I8(ms.saturating_neg()),
        Value::I16(ms) => Value::I16(ms.saturating_neg()),
        Value::I32(ms) => Value::I32(ms.saturating_neg()),
        Value::U8(ms) => Value::I16(-i16::from(ms)),
        Value::U16(ms) => Value::I32(-i32::from(ms)),
        _ => Value::I64(-number(delay).unwrap_or(0.0) as i64),
    }
}

/// The id in the header of this name.
pub(crate) fn schedule_id<'a>(headers: Table<'a>, name: &str) -> Result<Option<&'a str>, Error> {
    let Some(value) = headers.get(name) else { return Ok(None) };
    match value.as_str() {
        Some(id) if (1..=255).contains(&id.len()) => Ok(Some(id)),
        _ => refuse!(PreconditionFailed, "the header {name} must be text of 1 to 255 bytes, got {value}"),
    }
}
