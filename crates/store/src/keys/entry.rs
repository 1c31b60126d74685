//! One entry of a table of keys: its key, its value and its expiry time in postcard.
//!
//! A lookup passes over several entries and a merge copies millions, so only what is needed of each is decoded.

use serde_bytes::Bytes;

use crate::{KeyValue, KeyWrite, format};

/// Of a u64, at seven bits to the byte.
const MAX_INTEGER_BYTES: usize = 10;

#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(super) key: &'a [u8],
    value: &'a [u8],
    expiry: &'a [u8],
    /// All of it, as it is stored.
    pub(super) encoded: &'a [u8],
}

impl<'a> Entry<'a> {
    pub(super) fn append(write: &KeyWrite, out: &mut Vec<u8>) {
        format::append(&(Bytes::new(&write.key), Bytes::new(&write.value), write.expires_ms), out);
    }

    /// The entry that `bytes` begin with, unless it is cut short or malformed.
    #[inline(always)]
    pub(super) fn first_in(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes;
        let (key, value) = (take_bytes(&mut rest)?, take_bytes(&mut rest)?);
        let last = rest.iter().take(MAX_INTEGER_BYTES).position(|byte| is_last_of_integer(*byte))?;
        let expiry = rest.split_off(..=last)?;
        Some(Self { key, value, expiry, encoded: &bytes[..bytes.len() - rest.len()] })
    }

    pub(super) fn scope(&self) -> u64 {
        super::scope_of(self.key)
    }

    #[inline]
    pub(super) fn expires_ms(&self) -> u64 {
        self.expiry.iter().rev().fold(0, |high, byte| high << 7 | u64::from(byte & 0x7f))
    }

    pub(super) fn to_value(self) -> KeyValue {
        (self.value.to_vec(), self.expires_ms())
    }
}

#[inline(always)]
fn is_last_of_integer(byte: u8) -> bool {
    byte < 0x80
}

#[inline(always)]
fn take_bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    match rest.split_first()? {
        (&length, after) if is_last_of_integer(length) => {
            *rest = after;
            rest.split_off(..usize::from(length))
        }
        _ => format::take(rest),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_reads_back_and_no_part_of_an_entry_passes_for_one() {
        for (key_bytes, value_bytes, expires_ms) in
            [(0, 0, 0), (127, 128, 128), (128, 127, 1 << 41), (300, 9, u64::MAX)]
        {
            let write = KeyWrite { key: vec![0xee; key_bytes], value: vec![1; value_bytes], expires_ms };
            let mut bytes = Vec::new();
            Entry::append(&write, &mut bytes);
            let length = bytes.len();
            assert!((0..length).all(|cut| Entry::first_in(&bytes[..cut]).is_none()));
            bytes.push(7);
            let entry = Entry::first_in(&bytes).unwrap();
            assert_eq!((entry.key, entry.encoded.len()), (&write.key[..], length));
            assert_eq!(entry.to_value(), (write.value, expires_ms));
        }
    }

    #[test]
    fn an_expiry_that_is_too_long_for_an_integer_is_malformed() {
        let bytes = [&[0, 0][..], &[0x80; 10], &[1]].concat();
        assert!(Entry::first_in(&bytes).is_none());
    }
}
