//! Large buffers for entries, used again and again. New ones of ever different sizes would each fault their pages in.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

/// The allocator reuses smaller ones well.
const MIN_BYTES: usize = 32 << 10;
const MAX_FREE_BYTES: usize = 6 << 20;

#[derive(Clone, Default)]
pub(crate) struct Buffers(Arc<Mutex<Vec<Vec<u8>>>>);

/// Goes back among the free ones when it is dropped.
struct Lent {
    buffer: Vec<u8>,
    lender: Buffers,
}

impl Buffers {
    /// An empty one with room for so many bytes, and for less than twice as many.
    pub(crate) fn take(&self, bytes: usize) -> Vec<u8> {
        if bytes < MIN_BYTES {
            return Vec::with_capacity(bytes);
        }
        let mut free = self.0.lock();
        match free.iter().rposition(|buffer| (bytes..2 * bytes).contains(&buffer.capacity())) {
            Some(newest) => free.remove(newest),
            None => Vec::with_capacity(bytes + bytes / 4),
        }
    }

    /// The contents of a buffer, which is free again once nothing refers to them.
    pub(crate) fn share(&self, buffer: Vec<u8>) -> Bytes {
        let lent = Lent { buffer, lender: self.clone() };
        // The log holds them for a while, and counts them by their length.
        let is_well_used = 3 * lent.buffer.len() >= lent.buffer.capacity();
        if is_well_used { Bytes::from_owner(lent) } else { Bytes::copy_from_slice(&lent.buffer) }
    }

    /// Gives the free ones back to the allocator.
    pub(crate) fn release(&self) {
        drop(mem::take(&mut *self.0.lock()));
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if self.buffer.capacity() < MIN_BYTES {
            return;
        }
        self.buffer.clear();
        let mut free = self.lender.0.lock();
        free.push(mem::take(&mut self.buffer));
        while free.iter().map(Vec::capacity).sum::<usize>() > MAX_FREE_BYTES {
            free.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(buffers: &Buffers, room_bytes: usize, bytes: usize) -> Bytes {
        let mut buffer = buffers.take(room_bytes);
        assert!(buffer.is_empty() && (room_bytes..2 * room_bytes).contains(&buffer.capacity()));
        buffer.resize(bytes, 7);
        buffers.share(buffer)
    }

    #[test]
    fn a_buffer_is_used_again_only_when_nothing_refers_to_it() {
        let buffers = Buffers::default();
        let first = filled(&buffers, 100_000, 100_000);
        let (address, end) = (first.as_ptr(), first.slice(99_000..));
        drop(first);
        assert!(buffers.0.lock().is_empty() && end == [7; 1000][..]);
        drop(end);
        assert_eq!(filled(&buffers, 90_000, 90_000).as_ptr(), address);
    }

    #[test]
    fn few_bytes_keep_no_middling_buffer() {
        let few = filled(&Buffers::default(), MIN_BYTES - 1, 10);
        assert_eq!(few.try_into_mut().map(|own| own.capacity()), Ok(10));
    }

    #[test]
    fn few_bytes_keep_no_large_buffer_and_the_free_ones_are_bounded() {
        let buffers = Buffers::default();
        let few = filled(&buffers, 100_000, 10);
        assert_eq!((few.len(), buffers.0.lock().len()), (10, 1));
        drop((0..20).map(|_| filled(&buffers, 1 << 20, 1 << 20)).collect::<Vec<_>>());
        assert_eq!(buffers.0.lock().len(), 4);
        drop(filled(&buffers, MAX_FREE_BYTES, MAX_FREE_BYTES));
        assert!(buffers.0.lock().is_empty());
    }
}
