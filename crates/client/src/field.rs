//! Plain Rust values as AMQP names, header values and queue arguments.

use std::time::Duration;

use lapin::types::{AMQPValue, FieldTable, ShortString};

use crate::{Error, Result};

/// The value of a header or a queue argument: text, a number, a boolean or any [`AMQPValue`].
#[derive(Clone, Debug)]
pub struct Field(pub(crate) AMQPValue);

macro_rules! field_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Field {
            fn from(value: $source) -> Self {
                Self(AMQPValue::$variant(value.into()))
            }
        }
    )*};
}

field_from!(&str => LongString, String => LongString, bool => Boolean, f64 => Double);
field_from!(i32 => LongLongInt, u32 => LongLongInt, i64 => LongLongInt);

impl From<AMQPValue> for Field {
    fn from(value: AMQPValue) -> Self {
        Self(value)
    }
}

/// `ShortString::from` panics on long text, and names come from users.
pub(crate) fn short(what: &str, text: &str) -> Result<ShortString> {
    if text.contains('\0') {
        return Err(Error::Invalid(format!("{what} must not contain a NUL character")));
    }
    ShortString::try_new(text)
        .map_err(|_| Error::Invalid(format!("{what} must be at most 255 bytes, got {}", text.len())))
}

pub(crate) fn table<'a>(entries: impl IntoIterator<Item = (&'a str, Field)>) -> Result<FieldTable> {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert(short("the name of a header or argument", name)?, value.0);
    }
    Ok(table)
}

/// Rounded up, so that nothing is early.
pub(crate) fn whole_ms(span: Duration) -> i64 {
    i64::try_from(span.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX)
}

pub(crate) fn integer(value: &AMQPValue) -> Option<i64> {
    Some(match *value {
        AMQPValue::ShortShortInt(n) => n.into(),
        AMQPValue::ShortShortUInt(n) => n.into(),
        AMQPValue::ShortInt(n) => n.into(),
        AMQPValue::ShortUInt(n) => n.into(),
        AMQPValue::LongInt(n) => n.into(),
        AMQPValue::LongUInt(n) => n.into(),
        AMQPValue::LongLongInt(n) => n,
        _ => return None,
    })
}

pub(crate) fn text(value: &AMQPValue) -> Option<&str> {
    str::from_utf8(value.as_long_string()?.as_bytes()).ok()
}
