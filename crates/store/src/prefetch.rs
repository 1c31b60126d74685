//! Bringing scattered memory into the processor's cache before it is copied.

use std::hint;

/// So many pieces are best fetched together.
pub(crate) const PIECES_AT_ONCE: usize = 32;
const LINE_BYTES: usize = 64;
/// Beyond this the processor sees for itself what comes next.
const MAX_PIECE_BYTES: usize = 1024;

/// Reads a byte of each line. A loop this short waits for dozens of lines together, where copies wait for each in turn.
#[inline]
pub(crate) fn prefetch<'a>(pieces: impl Iterator<Item = &'a [u8]>) {
    let lines = pieces.flat_map(|piece| piece[..piece.len().min(MAX_PIECE_BYTES)].iter().step_by(LINE_BYTES));
    hint::black_box(lines.fold(0, |any, byte| any | byte));
}
