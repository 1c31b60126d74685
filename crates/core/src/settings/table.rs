//! The one table of settings. Declarations, policies, the HTTP API and the reference page all follow it.

use weirmq_wire::Value;

use crate::deduplication::integer_or_digits;
use crate::time::MAX_DELAY_MS;

/// What a setting belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A queue.
    Queue,
    /// An exchange.
    Exchange,
}

/// The values that a setting takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// An integer of any width, from the first bound to the second.
    Integer(i64, i64),
    /// The same, and it counts milliseconds.
    Milliseconds(i64, i64),
    /// An integer or a float, from the first bound to the second.
    Number(f64, f64),
    /// True or false.
    Flag,
    /// Text of at most 255 bytes.
    Name,
    /// One of these words.
    Choice(&'static [&'static str]),
    /// `routing-key` or `header:NAME`.
    OrderingKey,
    /// Anything: it tunes another broker's storage, and means nothing here.
    Hint,
}

/// What happens when both an argument and a policy give a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    /// The lower one applies. A negative value means no limit, and loses.
    Lower,
    /// The argument applies.
    Argument,
    /// No policy can give it.
    ArgumentOnly,
}

/// One row of [`SETTINGS`].
#[derive(Debug)]
pub struct Setting {
    /// Whether a queue or an exchange takes it.
    pub subject: Subject,
    /// Its name in a declaration.
    pub argument: &'static str,
    /// The values it takes.
    pub kind: Kind,
    /// How an argument and a policy combine.
    pub combine: Combine,
}

const fn queue(argument: &'static str, kind: Kind, combine: Combine) -> Setting {
    Setting { subject: Subject::Queue, argument, kind, combine }
}

const fn exchange(argument: &'static str, kind: Kind, combine: Combine) -> Setting {
    Setting { subject: Subject::Exchange, argument, kind, combine }
}

const COUNT: Kind = Kind::Integer(0, i64::MAX);
const POSITIVE: Kind = Kind::Integer(1, i64::MAX);
const MS: Kind = Kind::Milliseconds(0, MAX_DELAY_MS as i64);
const POSITIVE_MS: Kind = Kind::Milliseconds(1, MAX_DELAY_MS as i64);
const DEDUPLICATE_BY: Kind = Kind::Choice(&["header", "message-id"]);

/// Every setting of a queue or an exchange.
pub static SETTINGS: &[Setting] = {
    use Combine::{Argument, ArgumentOnly, Lower};
    &[
        queue("x-queue-type", Kind::Choice(&["classic", "quorum", "stream"]), ArgumentOnly),
        queue("x-max-priority", Kind::Integer(0, 255), ArgumentOnly),
        queue("x-message-ttl", MS, Lower),
        queue("x-expires", POSITIVE_MS, Lower),
        queue("x-max-length", COUNT, Lower),
        queue("x-max-length-bytes", COUNT, Lower),
        queue("x-max-age", Kind::Name, Lower),
        queue("x-overflow", Kind::Choice(&["drop-head", "reject-publish", "reject-publish-dlx"]), Argument),
        queue("x-dead-letter-exchange", Kind::Name, Argument),
        queue("x-dead-letter-routing-key", Kind::Name, Argument),
        queue("x-dead-letter-strategy", Kind::Choice(&["at-most-once", "at-least-once"]), Argument),
        queue("x-single-active-consumer", Kind::Flag, Argument),
        queue("x-consumer-timeout", Kind::Milliseconds(1, i64::MAX), Lower),
        queue("x-delivery-limit", Kind::Integer(i64::MIN, i64::MAX), Lower),
        queue("x-delayed-retry-type", Kind::Choice(&["all", "failed", "returned", "disabled"]), Argument),
        queue("x-delayed-retry-min", MS, Argument),
        queue("x-delayed-retry-max", MS, Argument),
        queue("x-delayed-retry-multiplier", Kind::Number(1.0, 1000.0), Argument),
        queue("x-delayed-retry-jitter", Kind::Number(0.0, 100.0), Argument),
        queue("x-rate-limit", POSITIVE, Lower),
        queue("x-rate-period", POSITIVE_MS, Argument),
        queue("x-rate-burst", COUNT, Lower),
        queue("x-rate-group", Kind::Name, Argument),
        queue("x-max-in-flight", POSITIVE, Lower),
        queue("x-ordering-key", Kind::OrderingKey, Argument),
        queue("x-fairness-key", Kind::OrderingKey, Argument),
        queue("x-key-rate-limit", POSITIVE, Lower),
        queue("x-key-max-in-flight", POSITIVE, Lower),
        queue("x-message-deduplication", Kind::Flag, Argument),
        queue("x-deduplicate-by", DEDUPLICATE_BY, Argument),
        queue("x-cache-ttl", POSITIVE_MS, Argument),
        queue("x-cache-size", Kind::Hint, Argument),
        queue("x-queue-mode", Kind::Choice(&["default", "lazy"]), Argument),
        queue("x-queue-version", Kind::Hint, Argument),
        queue("x-queue-leader-locator", Kind::Hint, Argument),
        queue("x-queue-master-locator", Kind::Hint, Argument),
        queue("x-max-in-memory-length", Kind::Hint, Argument),
        queue("x-max-in-memory-bytes", Kind::Hint, Argument),
        queue("x-quorum-initial-group-size", Kind::Hint, Argument),
        queue("x-target-group-size", Kind::Hint, Argument),
        queue("x-initial-cluster-size", Kind::Hint, Argument),
        queue("x-stream-max-segment-size-bytes", Kind::Hint, Argument),
        queue("x-stream-filter-size-bytes", Kind::Hint, Argument),
        exchange("alternate-exchange", Kind::Name, Argument),
        exchange("x-delayed-type", Kind::Name, ArgumentOnly),
        exchange("x-delayed-exchange", Kind::Flag, Argument),
        exchange("hash-header", Kind::Name, Argument),
        exchange("hash-property", Kind::Choice(&["correlation_id", "message_id", "timestamp"]), Argument),
        exchange("x-message-deduplication", Kind::Flag, Argument),
        exchange("x-deduplicate-by", DEDUPLICATE_BY, Argument),
        exchange("x-cache-ttl", POSITIVE_MS, Argument),
        exchange("x-cache-size", Kind::Hint, Argument),
        exchange("x-cache-persistence", Kind::Hint, Argument),
    ]
};

impl Setting {
    /// Its name in a policy.
    pub fn key(&self) -> &'static str {
        self.argument.strip_prefix("x-").unwrap_or(self.argument)
    }

    /// The setting that a policy sets with `key`.
    pub fn for_policy_key(key: &[u8]) -> Option<&'static Self> {
        let mut settings = SETTINGS.iter().filter(|setting| setting.combine != Combine::ArgumentOnly);
        settings
            .find(|setting| setting.key().as_bytes() == key || setting.plugins_key().map(str::as_bytes) == Some(key))
    }

    /// Its name in the policies of RabbitMQ's deduplication plugin, which keep the `x-`.
    pub(crate) fn plugins_key(&self) -> Option<&'static str> {
        Some(self.argument).filter(|name| *name == "x-message-deduplication" || name.starts_with("x-cache-"))
    }

    /// The value that a given one stands for. RabbitMQ's deduplication plugin takes its number as text too.
    pub(crate) fn read<'a>(&self, value: Value<'a>) -> Value<'a> {
        if self.argument == "x-cache-ttl" { integer_or_digits(value).map_or(value, Value::I64) } else { value }
    }

    /// Whether it means anything to a stream, or else to another queue.
    pub(crate) fn applies_to(&self, is_stream: bool) -> bool {
        match self.key() {
            "max-age" | "initial-cluster-size" | "stream-max-segment-size-bytes" | "stream-filter-size-bytes" => {
                is_stream
            }
            "queue-type" | "max-length-bytes" | "consumer-timeout" | "queue-leader-locator" => true,
            "message-deduplication" | "deduplicate-by" | "cache-ttl" | "cache-size" => true,
            _ => !is_stream,
        }
    }

    /// What the lower of two values is chosen by. As unsigned numbers the negative ones, which mean no limit, are last.
    pub(crate) fn magnitude(value: Value<'_>) -> Option<u64> {
        value.as_integer().map(i64::cast_unsigned).or_else(|| parse_age_ms(value.as_str()?))
    }

    /// Refuses a value with a phrase that starts with "must be".
    pub fn check(&self, value: Value<'_>) -> Result<(), String> {
        let value = self.read(value);
        let (fits, wanted) = match self.kind {
            Kind::Integer(low, high) | Kind::Milliseconds(low, high) => (
                value.as_integer().is_some_and(|n| (low..=high).contains(&n)),
                match (low, high) {
                    (i64::MIN, i64::MAX) => "an integer".to_owned(),
                    (1, i64::MAX) => "a positive integer".to_owned(),
                    (_, i64::MAX) => format!("an integer of at least {low}"),
                    _ => format!("an integer from {low} to {high}"),
                },
            ),
            Kind::Number(low, high) => {
                (value.as_number().is_some_and(|n| (low..=high).contains(&n)), format!("a number from {low} to {high}"))
            }
            Kind::Flag => (matches!(value, Value::Bool(_)), "true or false".to_owned()),
            Kind::Name if self.argument == "x-max-age" => (
                value.as_str().and_then(parse_age_ms).is_some_and(|age_ms| age_ms > 0),
                "a positive number with one of the units Y, M, D, h, m and s, such as 7D".to_owned(),
            ),
            Kind::Name => {
                (value.as_str().is_some_and(|name| name.len() <= 255), "text of at most 255 bytes".to_owned())
            }
            Kind::Choice(words) => {
                (value.as_str().is_some_and(|word| words.contains(&word)), format!("one of {}", words.join(", ")))
            }
            Kind::OrderingKey => (
                value.as_str().is_some_and(|key| {
                    key == "routing-key"
                        || key.strip_prefix("header:").is_some_and(|name| (1..=255).contains(&name.len()))
                }),
                "routing-key or header:NAME".to_owned(),
            ),
            Kind::Hint => return Ok(()),
        };
        if fits { Ok(()) } else { Err(format!("must be {wanted}, got {value}")) }
    }
}

/// The milliseconds in an age such as `7D`. As in RabbitMQ, a month has 30 days and a year 365.
#[doc(hidden)]
pub fn parse_age_ms(text: &str) -> Option<u64> {
    const DAY_S: u64 = 24 * 3600;
    let (digits, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit())?);
    let units = [("Y", 365 * DAY_S), ("M", 30 * DAY_S), ("D", DAY_S), ("h", 3600), ("m", 60), ("s", 1)];
    let (_, unit_s) = units.into_iter().find(|(name, _)| *name == unit)?;
    digits.parse::<u64>().ok()?.checked_mul(unit_s * 1000)
}
