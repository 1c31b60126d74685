//! The large pieces of an encoding, which go to the disk or a socket from where they lie.

use std::sync::Arc;

/// Pieces, each with the offset in the other bytes at which it belongs.
#[doc(hidden)]
pub struct Splices<T = Arc<[u8]>> {
    pieces: Vec<(usize, T)>,
    bytes: usize,
}

impl<T> Default for Splices<T> {
    fn default() -> Self {
        Self { pieces: Vec::new(), bytes: 0 }
    }
}

impl<T: AsRef<[u8]>> Splices<T> {
    /// Adds a piece, at no lower an offset than the last.
    pub fn push(&mut self, offset: usize, piece: T) {
        self.bytes += piece.as_ref().len();
        self.pieces.push((offset, piece));
    }

    /// What they add to the other bytes.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The whole, in order.
    pub fn pieces<'a>(&'a self, others: &'a [u8]) -> Vec<&'a [u8]> {
        let (mut whole, mut start) = (Vec::with_capacity(2 * self.pieces.len() + 1), 0);
        for (offset, piece) in &self.pieces {
            whole.extend([&others[start..*offset], piece.as_ref()]);
            start = *offset;
        }
        whole.push(&others[start..]);
        whole
    }
}
