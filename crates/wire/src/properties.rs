//! The properties of a message.

use crate::field::{Reader, Writer};
use crate::{DecodeError, Short, Table};

/// A row is: the bit that says the property is present, its name, its type.
macro_rules! properties {
    ($($bit:literal $field:ident: $type:ty,)*) => {
        /// The properties of the basic class, named as in the specification.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        #[allow(missing_docs, reason = "the specification documents each field")]
        pub struct Properties<'a> {
            $(pub $field: Option<$type>,)*
        }

        impl<'a> Properties<'a> {
            /// Reads and validates the property list of a content header.
            #[inline(always)]
            pub fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
                let mut reader = Reader::new(bytes);
                let present: u16 = reader.read()?;
                let properties = Self {
                    $($field: if present & 1 << $bit == 0 { None } else { Some(reader.read()?) },)*
                };
                reader.finish().map(|()| properties)
            }

            /// Appends the property list.
            pub fn encode(&self, out: &mut Vec<u8>) {
                let mut writer = Writer::new(out);
                writer.write(0 $(| u16::from(self.$field.is_some()) << $bit)*);
                $(if let Some(value) = self.$field {
                    writer.write(value);
                })*
            }
        }
    };
}

properties! {
    15 content_type: Short<'a>,
    14 content_encoding: Short<'a>,
    13 headers: Table<'a>,
    12 delivery_mode: u8,
    11 priority: u8,
    10 correlation_id: Short<'a>,
    9 reply_to: Short<'a>,
    8 expiration: Short<'a>,
    7 message_id: Short<'a>,
    6 timestamp: u64,
    5 kind: Short<'a>,
    4 user_id: Short<'a>,
    3 app_id: Short<'a>,
    2 cluster_id: Short<'a>,
}

impl<'a> Properties<'a> {
    /// The headers of a property list that [`decode`](Self::decode) has accepted before, without checking them again.
    #[inline]
    pub fn headers_of(accepted: &'a [u8]) -> Option<Table<'a>> {
        let mut reader = Reader::new(accepted);
        let present: u16 = reader.read().ok().filter(|present| present & 1 << 13 != 0)?;
        for _ in 0..(present >> 14).count_ones() {
            reader.read::<Short<'_>>().ok()?;
        }
        reader.read().ok().map(Table)
    }

    /// The same for its timestamp.
    #[doc(hidden)]
    #[inline]
    pub fn timestamp_of(accepted: &'a [u8]) -> Option<u64> {
        let mut reader = Reader::new(accepted);
        let present: u16 = reader.read().ok().filter(|present| present & 1 << 6 != 0)?;
        for bit in (7..16).rev().filter(|bit| present & 1 << bit != 0) {
            match bit {
                13 => reader.read::<&[u8]>().map(drop),
                11 | 12 => reader.read::<u8>().map(drop),
                _ => reader.read::<Short<'_>>().map(drop),
            }
            .ok()?;
        }
        reader.read().ok()
    }
}
