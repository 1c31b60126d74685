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

/// The values of those headers, found in one pass.
#[derive(Default)]
pub(crate) struct ScheduleHeaders<'a> {
    id: Option<Value<'a>>,
    cancel: Option<Value<'a>>,
    time: Option<Value<'a>>,
    delay: Option<Value<'a>>,
    x_delay: Option<Value<'a>>,
}

/// When a message is due, and which headers have said so.
#[derive(Clone, Copy)]
pub(crate) struct Delay {
    /// It may be past.
    pub(crate) due: Timestamp,
    spends: Delays,
}

impl<'a> ScheduleHeaders<'a> {
    #[inline]
    pub(crate) fn of(headers: Table<'a>) -> Self {
        let mut asked = Self::default();
        for (name, value) in headers.iter() {
            let slot = match name {
                _ if name == SCHEDULE_ID.as_bytes() => &mut asked.id,
                _ if name == SCHEDULE_CANCEL.as_bytes() => &mut asked.cancel,
                _ if name == DELIVERY_TIME.as_bytes() => &mut asked.time,
                _ if name == DELIVERY_DELAY.as_bytes() => &mut asked.delay,
                _ if name == DELAY.as_bytes() => &mut asked.x_delay,
                _ => continue,
            };
            slot.get_or_insert(value);
        }
        asked
    }

    /// Whether the default exchange would delay the message, or take it for a cancellation.
    pub(crate) fn delays_or_cancels(&self) -> bool {
        self.time.or(self.delay).or(self.cancel).is_some()
    }

    /// The id that the message is to have.
    #[inline]
    pub(crate) fn id(&self) -> Result<Option<&'a str>, Error> {
        self.id.map(|value| id_in(SCHEDULE_ID, value)).transpose()
    }

    /// The id of the message that is to be cancelled.
    #[inline]
    pub(crate) fn cancelled_id(&self) -> Result<Option<&'a str>, Error> {
        self.cancel.map(|value| id_in(SCHEDULE_CANCEL, value)).transpose()
    }

    #[inline]
    pub(crate) fn delay(&self, heeded: Delays, now: Timestamp) -> Result<Option<Delay>, Error> {
        let read = |name, value: Option<Value<'_>>, heeded: bool, latest_ms| {
            value.filter(|_| heeded).map(|value| milliseconds(name, value, latest_ms)).transpose()
        };
        let time = read(DELIVERY_TIME, self.time, heeded.options, now.0 + MAX_DELAY_MS)?.map(Timestamp);
        let delay_ms = read(DELIVERY_DELAY, self.delay, heeded.options, MAX_DELAY_MS)?;
        let x_delay_ms = read(DELAY, self.x_delay, heeded.x_delay, MAX_DELAY_MS)?.filter(|delay_ms| *delay_ms > 0);
        let due = time.or(delay_ms.or(x_delay_ms).map(|delay_ms| now.after(delay_ms)));
        Ok(due.map(|due| Delay { due, spends: Delays { x_delay: x_delay_ms.is_some(), ..heeded } }))
    }
}

impl Delay {
    /// A copy of the message in which the headers that asked for the delay are spent.
    pub(crate) fn spend(self, message: &Message) -> Message {
        let Delays { options, x_delay } = self.spends;
        let is_dropped = |name: &[u8]| options && [DELIVERY_TIME, DELIVERY_DELAY].map(str::as_bytes).contains(&name);
        let kept = message.headers().iter().filter(|(name, _)| !is_dropped(name));
        let spent =
            kept.map(|(name, value)| (name, if x_delay && name == DELAY.as_bytes() { negated(value) } else { value }));
        message.with_headers(&spent.collect::<TableBuf>())
    }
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

fn id_in<'a>(name: &str, value: Value<'a>) -> Result<&'a str, Error> {
    match value.as_str() {
        Some(id) if (1..=255).contains(&id.len()) => Ok(id),
        _ => refuse!(PreconditionFailed, "the header {name} must be text of 1 to 255 bytes, got {value}"),
    }
}
