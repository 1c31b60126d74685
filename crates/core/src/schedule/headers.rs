//! The headers with which a publisher delays, repeats, names and cancels a message.

use jiff::tz::TimeZone;
use weirmq_wire::{Table, TableBuf, Value};

use super::rule::{Period, Rule, zone_named};
use crate::error::{Error, refusal, refuse};
use crate::message::Message;
use crate::time::{MAX_DELAY_MS, Timestamp};

/// The header that names a pending message.
pub const SCHEDULE_ID: &str = "x-schedule-id";
pub(crate) const MAX_ID_BYTES: usize = 255;
const SCHEDULE_CANCEL: &str = "x-schedule-cancel";
/// On a returned cancellation.
pub(crate) const SCHEDULE_OUTCOME: &str = "x-schedule-outcome";
/// On a tick.
pub(crate) const SCHEDULE_DUE: &str = "x-schedule-due";
pub(super) const SCHEDULE_MISSED: &str = "x-schedule-missed";
const EVERY: &str = "x-schedule-every";
const CRON: &str = "x-schedule-cron";
const TIMEZONE: &str = "x-schedule-timezone";
const UNTIL: &str = "x-schedule-until";
pub(super) const RULE_HEADERS: [&str; 4] = [EVERY, CRON, TIMEZONE, UNTIL];
const DELIVERY_TIME: &str = "x-opt-delivery-time";
const DELIVERY_DELAY: &str = "x-opt-delivery-delay";
const DELAY: &str = "x-delay";
const MIN_EVERY_MS: u64 = 1000;
const MAX_CRON_BYTES: usize = 1024;

/// Which headers count at an exchange.
#[derive(Clone, Copy)]
pub(crate) struct Delays {
    /// The two that start with `x-opt`, and those of a rule.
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
    every: Option<Value<'a>>,
    cron: Option<Value<'a>>,
    timezone: Option<Value<'a>>,
    until: Option<Value<'a>>,
    due: Option<Value<'a>>,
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
        for (name, value) in headers.iter().filter(|(name, _)| name.starts_with(b"x-")) {
            let slot = match name {
                _ if name == SCHEDULE_ID.as_bytes() => &mut asked.id,
                _ if name == SCHEDULE_CANCEL.as_bytes() => &mut asked.cancel,
                _ if name == DELIVERY_TIME.as_bytes() => &mut asked.time,
                _ if name == DELIVERY_DELAY.as_bytes() => &mut asked.delay,
                _ if name == DELAY.as_bytes() => &mut asked.x_delay,
                _ if name == EVERY.as_bytes() => &mut asked.every,
                _ if name == CRON.as_bytes() => &mut asked.cron,
                _ if name == TIMEZONE.as_bytes() => &mut asked.timezone,
                _ if name == UNTIL.as_bytes() => &mut asked.until,
                _ if name == SCHEDULE_DUE.as_bytes() => &mut asked.due,
                _ => continue,
            };
            slot.get_or_insert(value);
        }
        asked
    }

    /// The first id that the headers give or cancel, whatever else they ask for.
    pub(crate) fn any_id(headers: Table<'a>) -> Option<&'a [u8]> {
        let is_id = |name: &[u8]| name == SCHEDULE_ID.as_bytes() || name == SCHEDULE_CANCEL.as_bytes();
        let (_, id) = headers.iter().find(|(name, _)| is_id(name))?;
        id.as_bytes().filter(|id| id.len() <= MAX_ID_BYTES)
    }

    /// Whether the default exchange would delay the message, or take it for a cancellation.
    pub(crate) fn delays_or_cancels(&self) -> bool {
        self.time.or(self.delay).or(self.cancel).or(self.every).or(self.cron).is_some()
    }

    /// Whether the message has been a tick of some rule.
    pub(crate) fn is_tick(&self) -> bool {
        self.due.is_some()
    }

    /// How the message is to repeat.
    #[inline]
    pub(crate) fn rule(&self) -> Result<Option<Rule>, Error> {
        let headers = [&self.every, &self.cron, &self.timezone, &self.until];
        if headers.into_iter().any(is_given) { self.read_rule().map(Some) } else { Ok(None) }
    }

    #[inline(never)]
    fn read_rule(&self) -> Result<Rule, Error> {
        let [every, cron, timezone, until] =
            [self.every, self.cron, self.timezone, self.until].map(|value| value.filter(|_| is_given(&value)));
        let zone = timezone.map_or(Ok(TimeZone::UTC), zone_in)?;
        let period = match (every, cron) {
            (Some(_), Some(_)) => refuse!(PreconditionFailed, "the headers {EVERY} and {CRON} cannot be combined"),
            (Some(every), None) => interval_in(every)?,
            (None, Some(cron)) => cron_in(cron, zone)?,
            (None, None) => {
                let name = if until.is_some() { UNTIL } else { TIMEZONE };
                refuse!(PreconditionFailed, "the header {name} needs {EVERY} or {CRON}")
            }
        };
        if self.id.is_none() {
            let name = if every.is_some() { EVERY } else { CRON };
            refuse!(PreconditionFailed, "the header {name} needs {SCHEDULE_ID}, by which the rule can be cancelled");
        }
        let until = until.map(|value| milliseconds(UNTIL, value, u64::MAX)).transpose()?;
        Ok(Rule::new(period, until.map(Timestamp)))
    }

    /// The refusal of a rule without a tick.
    pub(crate) fn never_fires(&self) -> Error {
        let end = self.until.map_or("within 10 years".to_owned(), |until| format!("before {UNTIL} {until}"));
        let (name, value) = self.cron.map_or((EVERY, self.every.unwrap_or(Value::Void)), |cron| (CRON, cron));
        refusal!(PreconditionFailed, "the rule {name} {value} never fires {end}")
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

#[inline]
fn is_given(header: &Option<Value<'_>>) -> bool {
    !matches!(header, None | Some(Value::Void))
}

fn number(value: Value<'_>) -> Option<f64> {
    value.as_number().or_else(|| value.as_str()?.trim().parse().ok()).filter(|number| number.is_finite())
}

/// Rounded up, so that nothing is early. A negative number counts as zero.
fn milliseconds(name: &str, value: Value<'_>, latest_ms: u64) -> Result<u64, Error> {
    let ms = match value {
        Value::Timestamp(seconds) if name == DELIVERY_TIME || name == UNTIL => Some(seconds.saturating_mul(1000)),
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

fn interval_in(value: Value<'_>) -> Result<Period, Error> {
    match milliseconds(EVERY, value, MAX_DELAY_MS)? {
        ms @ MIN_EVERY_MS.. => Ok(Period::Every { ms }),
        _ => refuse!(PreconditionFailed, "the header {EVERY} must be at least {MIN_EVERY_MS} ms, got {value}"),
    }
}

fn cron_in(value: Value<'_>, zone: TimeZone) -> Result<Period, Error> {
    let expression = value.as_str().filter(|expression| expression.len() <= MAX_CRON_BYTES);
    let period = expression.ok_or_else(|| format!("it is not text of at most {MAX_CRON_BYTES} bytes"));
    period.and_then(|expression| Period::cron(expression, zone)).map_err(|problem| {
        refusal!(
            PreconditionFailed,
            "the header {CRON} must be five cron fields, or six with seconds, got {value}: {problem}"
        )
    })
}

fn zone_in(value: Value<'_>) -> Result<TimeZone, Error> {
    value.as_str().and_then(zone_named).ok_or_else(|| {
        refusal!(PreconditionFailed, "the header {TIMEZONE} must be an IANA name such as Europe/Berlin, got {value}")
    })
}

fn id_in<'a>(name: &str, value: Value<'a>) -> Result<&'a str, Error> {
    match value.as_str() {
        Some(id) if (1..=MAX_ID_BYTES).contains(&id.len()) => Ok(id),
        _ => refuse!(PreconditionFailed, "the header {name} must be text of 1 to {MAX_ID_BYTES} bytes, got {value}"),
    }
}
