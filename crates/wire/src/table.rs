//! Field tables and arrays. They stay encoded, which keeps their order and their types exactly.

use std::{fmt, iter};

use crate::field::{Field, Reader, Writer};
use crate::{DecodeError, Short, Value};

/// How deep tables and arrays may nest.
pub const MAX_TABLE_DEPTH: usize = 64;
/// Room to begin with, which spares most tables from growing.
const USUAL_TABLE_BYTES: usize = 128;

/// A borrowed table whose encoding is known to be valid.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Table<'a>(pub(crate) &'a [u8]);

/// A borrowed array whose encoding is known to be valid.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Array<'a>(pub(crate) &'a [u8]);

impl<'a> Table<'a> {
    /// Validates encoded entries, given without the length that precedes them on the wire.
    pub fn parse(entries: &'a [u8]) -> Result<Self, DecodeError> {
        validate(entries, true, 1).map(|()| Self(entries))
    }

    /// The encoded entries.
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Whether the table has no entry.
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// Names and values, in wire order.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        let mut reader = Reader::new(self.0);
        iter::from_fn(move || Some((reader.read::<Short<'_>>().ok()?.0, Value::read(&mut reader).ok()?)))
    }

    /// The first value under `name`.
    #[inline]
    pub fn get(self, name: impl AsRef<[u8]>) -> Option<Value<'a>> {
        let mut reader = Reader::new(self.0);
        while reader.read::<Short<'_>>().ok()?.0 != name.as_ref() {
            Value::read(&mut reader).ok()?;
        }
        Value::read(&mut reader).ok()
    }
}

impl<'a> Array<'a> {
    /// The values, in wire order.
    pub fn iter(self) -> impl Iterator<Item = Value<'a>> {
        let mut reader = Reader::new(self.0);
        iter::from_fn(move || Value::read(&mut reader).ok())
    }
}

fn validate(bytes: &[u8], named: bool, depth: usize) -> Result<(), DecodeError> {
    if depth > MAX_TABLE_DEPTH {
        return Err(DecodeError::TooDeep);
    }
    let mut reader = Reader::new(bytes);
    while !reader.rest().is_empty() {
        if named {
            reader.read::<Short<'_>>()?;
        }
        match Value::read(&mut reader)? {
            Value::Table(table) => validate(table.0, true, depth + 1)?,
            Value::Array(array) => validate(array.0, false, depth + 1)?,
            _ => {}
        }
    }
    Ok(())
}

impl<'a> Field<'a> for Table<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Self::parse(reader.read()?)
    }

    fn write(self, writer: &mut Writer<'_>) {
        writer.write(self.0);
    }
}

/// An owned table.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableBuf(Vec<u8>);

impl TableBuf {
    /// An empty table.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends an entry, whether or not the name is taken.
    pub fn push<'a>(&mut self, name: impl AsRef<[u8]>, value: impl Into<Value<'a>>) {
        value.into().write(Writer::new(&mut self.0).write(Short(name.as_ref())));
    }

    /// Removes every entry, and keeps the room.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// [`push`](Self::push), for building a table in one expression.
    pub fn with<'a>(mut self, name: impl AsRef<[u8]>, value: impl Into<Value<'a>>) -> Self {
        self.push(name, value);
        self
    }

    /// Borrows the table.
    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }
}

impl From<Table<'_>> for TableBuf {
    fn from(table: Table<'_>) -> Self {
        Self(table.0.to_vec())
    }
}

impl<'a, N: AsRef<[u8]>> FromIterator<(N, Value<'a>)> for TableBuf {
    fn from_iter<I: IntoIterator<Item = (N, Value<'a>)>>(entries: I) -> Self {
        entries
            .into_iter()
            .fold(Self(Vec::with_capacity(USUAL_TABLE_BYTES)), |table, (name, value)| table.with(name, value))
    }
}

impl<'a> From<&'a TableBuf> for Value<'a> {
    fn from(table: &'a TableBuf) -> Self {
        Self::Table(table.as_table())
    }
}

/// An owned array.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ArrayBuf(Vec<u8>);

impl ArrayBuf {
    /// Appends a value.
    pub fn push<'a>(&mut self, value: impl Into<Value<'a>>) {
        value.into().write(&mut Writer::new(&mut self.0));
    }

    /// Borrows the array.
    pub fn as_array(&self) -> Array<'_> {
        Array(&self.0)
    }
}

impl<'a> FromIterator<Value<'a>> for ArrayBuf {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let mut array = Self::default();
        values.into_iter().for_each(|value| array.push(value));
        array
    }
}

impl<'a> From<&'a ArrayBuf> for Value<'a> {
    fn from(array: &'a ArrayBuf) -> Self {
        Self::Array(array.as_array())
    }
}

impl fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(name, value)| (String::from_utf8_lossy(name), value))).finish()
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl fmt::Debug for TableBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_table().fmt(f)
    }
}
