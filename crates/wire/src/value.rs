//! The values of tables and arrays, under the type octets that RabbitMQ and its clients use.

use std::fmt;

use crate::field::{Reader, Writer};
use crate::{Array, DecodeError, Table};

/// One value. Each wire type has a variant, so that a value is encoded again as it came.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the numeric variants are their Rust types")]
pub enum Value<'a> {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    /// `digits` divided by ten to the power of `scale`.
    Decimal {
        scale: u8,
        digits: u32,
    },
    /// A long string, which is usually but not always UTF-8.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    /// Seconds since 1970.
    Timestamp(u64),
    Array(Array<'a>),
    Table(Table<'a>),
    Void,
}

impl<'a> Value<'a> {
    /// The value of an integer of any width.
    pub fn as_integer(&self) -> Option<i64> {
        match *self {
            Self::I8(n) => Some(n.into()),
            Self::U8(n) => Some(n.into()),
            Self::I16(n) => Some(n.into()),
            Self::U16(n) => Some(n.into()),
            Self::I32(n) => Some(n.into()),
            Self::U32(n) => Some(n.into()),
            Self::I64(n) => Some(n),
            _ => None,
        }
    }

    /// The value of an integer, a float or a decimal.
    pub fn as_number(&self) -> Option<f64> {
        match *self {
            Self::F32(n) => Some(n.into()),
            Self::F64(n) => Some(n),
            Self::Decimal { scale, digits } => Some(f64::from(digits as i32) / 10f64.powi(scale.into())),
            _ => self.as_integer().map(|n| n as f64),
        }
    }

    /// The content of a long string or a byte array.
    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        match *self {
            Self::Text(bytes) | Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The content of a long string or a byte array, if it is UTF-8.
    pub fn as_str(&self) -> Option<&'a str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    /// Equality that overlooks the width of numbers, which differs from one client library to the next.
    pub fn equivalent(&self, other: &Value<'_>) -> bool {
        match (self.as_integer(), other.as_integer()) {
            (Some(a), Some(b)) => a == b,
            (None, None) if self.as_number().is_some() => self.as_number() == other.as_number(),
            (None, None) if self.as_bytes().is_some() => self.as_bytes() == other.as_bytes(),
            _ => self == other,
        }
    }

    /// Reads one value without looking inside a nested table or array.
    #[inline(always)]
    pub(crate) fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(match reader.read()? {
            b't' => Self::Bool(reader.read::<u8>()? != 0),
            b'b' => Self::I8(reader.read()?),
            b'B' => Self::U8(reader.read()?),
            b's' => Self::I16(reader.read()?),
            b'u' => Self::U16(reader.read()?),
            b'I' => Self::I32(reader.read()?),
            b'i' => Self::U32(reader.read()?),
            b'l' | b'L' => Self::I64(reader.read()?),
            b'f' => Self::F32(reader.read()?),
            b'd' => Self::F64(reader.read()?),
            b'D' => Self::Decimal { scale: reader.read()?, digits: reader.read()? },
            b'S' => Self::Text(reader.read()?),
            b'x' => Self::Bytes(reader.read()?),
            b'T' => Self::Timestamp(reader.read()?),
            b'A' => Self::Array(Array(reader.read()?)),
            b'F' => Self::Table(Table(reader.read()?)),
            b'V' => Self::Void,
            other => return Err(DecodeError::UnknownFieldType(other)),
        })
    }

    pub(crate) fn write(self, writer: &mut Writer<'_>) {
        match self {
            Self::Bool(flag) => writer.write(b't').write(u8::from(flag)),
            Self::I8(n) => writer.write(b'b').write(n),
            Self::U8(n) => writer.write(b'B').write(n),
            Self::I16(n) => writer.write(b's').write(n),
            Self::U16(n) => writer.write(b'u').write(n),
            Self::I32(n) => writer.write(b'I').write(n),
            Self::U32(n) => writer.write(b'i').write(n),
            Self::I64(n) => writer.write(b'l').write(n),
            Self::F32(n) => writer.write(b'f').write(n),
            Self::F64(n) => writer.write(b'd').write(n),
            Self::Decimal { scale, digits } => writer.write(b'D').write(scale).write(digits),
            Self::Text(bytes) => writer.write(b'S').write(bytes),
            Self::Bytes(bytes) => writer.write(b'x').write(bytes),
            Self::Timestamp(seconds) => writer.write(b'T').write(seconds),
            Self::Array(array) => writer.write(b'A').write(array.0),
            Self::Table(table) => writer.write(b'F').write(table.0),
            Self::Void => writer.write(b'V'),
        };
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text.as_bytes())
    }
}

/// For error messages: text is quoted and escaped, and containers are only named.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::I64(n) => write!(f, "{n}"),
            Self::Text(bytes) | Self::Bytes(bytes) => write!(f, "{:?}", String::from_utf8_lossy(bytes)),
            Self::Timestamp(seconds) => write!(f, "the timestamp {seconds}"),
            Self::Array(_) => f.write_str("an array"),
            Self::Table(_) => f.write_str("a table"),
            _ => match self.as_number() {
                Some(n) => write!(f, "{n}"),
                None => f.write_str("void"),
            },
        }
    }
}
