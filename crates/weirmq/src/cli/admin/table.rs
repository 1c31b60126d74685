//! JSON objects as aligned text for people.

use std::time::{Duration, SystemTime};

use bytesize::ByteSize;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::cli::output::safe;

/// A title, a JSON pointer to the value, and how to show it.
pub(crate) type Column = (&'static str, &'static str, Kind);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Text,
    /// Text that is cut short in a table, such as a message's body.
    Excerpt,
    Number,
    Bytes,
    DurationMs,
    /// A time, or a list of them.
    TimeMs,
    /// A time with its milliseconds.
    ExactTimeMs,
    /// A fairness key, which is empty for the messages that have none.
    Key,
}

const EXCERPT_CHARS: usize = 80;
/// The year 10000, which RFC 3339 cannot write.
const END_OF_TIME_MS: u64 = 253_402_300_800_000;

/// One line for each object, under the titles. Numbers are set to the right.
pub(crate) fn rows(objects: &[Value], columns: &[Column]) -> String {
    let mut lines = vec![columns.iter().map(|(title, ..)| title.to_uppercase()).collect::<Vec<_>>()];
    lines.extend(objects.iter().map(|object| {
        columns.iter().map(|&(_, pointer, kind)| cell(object.pointer(pointer).unwrap_or(&Value::Null), kind)).collect()
    }));
    let widths: Vec<_> = (0..columns.len()).map(|n| lines.iter().map(|line| line[n].width()).max()).collect();
    let mut text = String::new();
    for line in lines {
        let cells = line.iter().zip(columns).zip(&widths).map(|((cell, (.., kind)), width)| {
            let gap = " ".repeat(width.unwrap_or(0) - cell.width());
            match kind {
                Kind::Number | Kind::Bytes | Kind::DurationMs => format!("{gap}{cell}  "),
                Kind::Text | Kind::Excerpt | Kind::TimeMs | Kind::ExactTimeMs | Kind::Key => format!("{cell}{gap}  "),
            }
        });
        text += cells.collect::<String>().trim_end();
        text.push('\n');
    }
    text
}

/// The columns, and before the last of them those of `sparse` in which some object has a value.
pub(super) fn with_filled(objects: &[Value], columns: &[Column], sparse: &[Column]) -> Vec<Column> {
    let is_filled =
        |(_, pointer, _): &&Column| objects.iter().filter_map(|it| it.pointer(pointer)).any(|it| !it.is_null());
    let (leading, last) = columns.split_at(columns.len().saturating_sub(1));
    leading.iter().chain(sparse.iter().filter(is_filled)).chain(last).copied().collect()
}

/// One line for each field that has a value.
pub(super) fn record(object: &Value, fields: &[Column]) -> String {
    let width = fields.iter().map(|(title, ..)| title.len()).max().unwrap_or(0);
    let lines = fields.iter().filter_map(|&(title, pointer, kind)| {
        let value = object.pointer(pointer).filter(|value| !value.is_null())?;
        Some(format!("{title:width$}  {}\n", cell(value, kind)))
    });
    lines.collect()
}

/// A value as one line that is safe for a terminal.
pub(crate) fn cell(value: &Value, kind: Kind) -> String {
    let text = match (kind, value.as_u64()) {
        (Kind::Bytes, Some(bytes)) => ByteSize(bytes).to_string(),
        (Kind::DurationMs, Some(ms)) => duration(ms),
        (Kind::TimeMs, Some(ms @ ..END_OF_TIME_MS)) => {
            humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_millis(ms)).to_string()
        }
        (Kind::ExactTimeMs, Some(ms @ ..END_OF_TIME_MS)) => {
            humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_millis(ms)).to_string()
        }
        (Kind::TimeMs, None) if let Some(times) = value.as_array() => {
            times.iter().map(|time| cell(time, kind)).collect::<Vec<_>>().join(", ")
        }
        (Kind::Key, None) if value == "" => "(no key)".to_owned(),
        (Kind::Number, None) if value.is_f64() => format!("{:.1}", value.as_f64().unwrap_or_default()),
        _ => plain(value),
    };
    match text.char_indices().nth(EXCERPT_CHARS).filter(|_| kind == Kind::Excerpt) {
        Some((end, _)) => format!("{}…", safe(&text[..end])),
        None => safe(&text).into_owned(),
    }
}

fn plain(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.to_owned(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        Value::Object(fields) => {
            let field = |(name, value): (_, &Value)| match value {
                Value::String(text) => format!("{name}={text}"),
                other => format!("{name}={other}"),
            };
            fields.iter().map(field).collect::<Vec<_>>().join(" ")
        }
    };
    if text.is_empty() { "-".to_owned() } else { text }
}

/// The two largest units, and no fraction of a second past the first.
fn duration(ms: u64) -> String {
    let duration = Duration::from_millis(if ms < 1000 { ms } else { ms - ms % 1000 });
    humantime::format_duration(duration).to_string().split(' ').take(2).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Kind::*, *};

    #[test]
    fn columns_line_up_around_wide_characters_and_gaps() {
        let objects = [json!({"name": "订单", "n": 1200}), json!({"name": "a\nb"})];
        let text = rows(&objects, &[("Name", "/name", Text), ("Ready", "/n", Number)]);
        assert_eq!(text, "NAME  READY\n订单   1200\na\\nb      -\n");
    }

    #[test]
    fn values_are_shown_in_their_units() {
        assert_eq!(cell(&json!(3_725_500), DurationMs), "1h 2m");
        assert_eq!(cell(&json!(1_798_236_000_000u64), TimeMs), "2026-12-25T22:00:00Z");
        assert_eq!(cell(&json!(u64::MAX), TimeMs), u64::MAX.to_string());
        assert_eq!(cell(&json!(1536), Bytes), "1.5 KiB");
        assert_eq!(cell(&json!("é".repeat(81)), Excerpt), "é".repeat(80) + "…");
    }
}
