//! The rule by which a scheduled message repeats.

use serde_json::{Value, json};
use weirmq_core::{Message, Rule, Timestamp};

const NEXT_TIMES: usize = 5;

/// It is null for a message that is released once.
pub(super) fn show(message: &Message, due: Timestamp) -> Value {
    let Some(rule) = Rule::of(message) else { return Value::Null };
    let header = |name| message.headers().get(name).and_then(|value| value.as_str());
    let cron = header("x-schedule-cron").filter(|_| rule.every_ms().is_none());
    let times = std::iter::successors(Some(due), |tick| rule.after(*tick)).take(NEXT_TIMES);
    json!({
        "every_ms": rule.every_ms(),
        "cron": cron,
        "timezone": cron.map(|_| header("x-schedule-timezone").unwrap_or("UTC")),
        "until": rule.until().map(|until| until.0),
        "next_times": times.map(|time| time.0).collect::<Value>(),
    })
}
