//! The primitive fields that methods, tables and properties are made of.

use crate::DecodeError;

/// A short string that need not be UTF-8, such as a routing key. Encoding keeps its first 255 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Short<'a>(pub &'a [u8]);

impl<'a> Short<'a> {
    /// What encoding keeps.
    #[inline]
    pub fn cut(self) -> &'a [u8] {
        &self.0[..self.0.len().min(u8::MAX.into())]
    }
}

/// Takes fields off the front of a slice.
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    /// Neighbouring flags share an octet: that octet, and the mask of the next flag in it.
    flags: (u8, u8),
}

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, flags: (0, 0) }
    }

    #[inline]
    pub(crate) fn read<T: Field<'a>>(&mut self) -> Result<T, DecodeError> {
        T::read(self)
    }

    #[inline]
    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub(crate) fn finish(self) -> Result<(), DecodeError> {
        if self.rest.is_empty() { Ok(()) } else { Err(DecodeError::TrailingBytes) }
    }

    #[inline]
    fn take(&mut self, count: usize) -> Result<&'a [u8], DecodeError> {
        self.flags = (0, 0);
        self.rest.split_off(..count).ok_or(DecodeError::Truncated)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        self.take(N)?.try_into().map_err(|_| DecodeError::Truncated)
    }
}

/// Appends fields to a buffer.
pub(crate) struct Writer<'b> {
    out: &'b mut Vec<u8>,
    /// The mask of the next flag in the last octet, or zero if that octet takes no more.
    next_flag: u8,
}

impl<'b> Writer<'b> {
    #[inline]
    pub(crate) fn new(out: &'b mut Vec<u8>) -> Self {
        Self { out, next_flag: 0 }
    }

    #[inline]
    pub(crate) fn write<'a>(&mut self, field: impl Field<'a>) -> &mut Self {
        field.write(self);
        self
    }

    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.next_flag = 0;
        self.out.extend_from_slice(bytes);
    }
}

/// A type with an AMQP encoding.
pub(crate) trait Field<'a>: Copy {
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError>;
    fn write(self, writer: &mut Writer<'_>);
}

macro_rules! big_endian {
    ($($number:ty),*) => {$(
        impl Field<'_> for $number {
            #[inline]
            fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                reader.array().map(Self::from_be_bytes)
            }

            #[inline]
            fn write(self, writer: &mut Writer<'_>) {
                writer.put(&self.to_be_bytes());
            }
        }
    )*};
}
big_endian!(u8, u16, u32, u64, i8, i16, i32, i64, f32, f64);

impl Field<'_> for bool {
    #[inline]
    fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let (octet, mask) = if reader.flags.1 == 0 { (reader.read()?, 1) } else { reader.flags };
        reader.flags = (octet, mask << 1);
        Ok(octet & mask != 0)
    }

    #[inline]
    fn write(self, writer: &mut Writer<'_>) {
        match writer.out.last_mut() {
            Some(octet) if writer.next_flag != 0 => {
                *octet |= writer.next_flag * u8::from(self);
                writer.next_flag <<= 1;
            }
            _ => {
                writer.out.push(self.into());
                writer.next_flag = 2;
            }
        }
    }
}

impl<'a> Field<'a> for Short<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let length: u8 = reader.read()?;
        reader.take(length.into()).map(Short)
    }

    #[inline(always)]
    fn write(self, writer: &mut Writer<'_>) {
        writer.write(self.cut().len() as u8).put(self.cut());
    }
}

/// A short string of text. A longer one is cut, since reply texts quote names of any length.
impl<'a> Field<'a> for &'a str {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        str::from_utf8(reader.read::<Short<'_>>()?.0).map_err(|_| DecodeError::NotUtf8)
    }

    #[inline]
    fn write(self, writer: &mut Writer<'_>) {
        writer.write(Short(&self.as_bytes()[..self.floor_char_boundary(u8::MAX.into())]));
    }
}

/// A long string.
impl<'a> Field<'a> for &'a [u8] {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let length: u32 = reader.read()?;
        reader.take(length as usize)
    }

    #[inline]
    fn write(self, writer: &mut Writer<'_>) {
        writer.write(self.len() as u32).put(self);
    }
}
