//! Postcard in pieces, so that the records of a large part go to the disk or a socket from where they lie.

use bytes::Bytes;
use serde::Serialize;
use weirmq_core::Splices;

use crate::entry::{Entry, Payload, encode_into};

/// Smaller records are copied.
const SPLICE_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(crate) struct Encoded {
    bytes: Vec<u8>,
    splices: Splices<Bytes>,
}

impl Encoded {
    pub(crate) fn push(&mut self, value: &impl Serialize) {
        encode_into(value, &mut self.bytes);
    }

    /// Appends what `wrap` makes of the entry, which must end with it.
    pub(crate) fn push_entry<T: Serialize>(&mut self, mut entry: Entry, wrap: fn(Entry) -> T) {
        let records = match &mut entry.payload {
            Payload::Part(part) if part.records.len() >= SPLICE_BYTES => std::mem::take(&mut part.records),
            _ => return self.push(&wrap(entry)),
        };
        // The records are the last field, so the last byte is their length, zero.
        self.push(&wrap(entry));
        self.bytes.pop();
        self.push(&records.len());
        self.splices.push(self.bytes.len(), records);
    }

    pub(crate) fn len(&self) -> usize {
        self.bytes.len() + self.splices.bytes()
    }

    pub(crate) fn pieces(&self) -> Vec<&[u8]> {
        self.splices.pieces(&self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use weirmq_core::Timestamp;

    use super::*;
    use crate::entry::{EntryId, Part, Term, encode};

    #[test]
    fn the_pieces_are_the_plain_encoding() {
        let entry = |bytes: usize| {
            let (term, records) = (Term { number: 3, leader: 9 }, vec![bytes as u8; bytes].into());
            let part = Part { term, number: 5, is_first: true, is_last: false, at: Timestamp(7), records };
            Entry { id: EntryId { term, index: 300 }, payload: Payload::Part(part) }
        };
        let (mut encoded, mut plain) = (Encoded::default(), Vec::new());
        for bytes in [0, SPLICE_BYTES, 1, SPLICE_BYTES - 1, 300_001, 16_384] {
            encoded.push_entry(entry(bytes), Some);
            plain.extend(encode(&Some(entry(bytes))));
        }
        assert!(encoded.pieces().concat() == plain);
        assert_eq!((encoded.len(), encoded.splices.bytes()), (plain.len(), SPLICE_BYTES + 300_001 + 16_384));
    }
}
