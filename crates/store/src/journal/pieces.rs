//! What is left to write of a batch.

/// So much is copied at once, and is still in the processor's cache for its checksum.
const STEP_BYTES: usize = 16 << 10;

pub(super) struct Pieces<'a> {
    current: &'a [u8],
    later: std::slice::Iter<'a, &'a [u8]>,
    bytes: usize,
}

impl<'a> Pieces<'a> {
    pub(super) fn new(pieces: &'a [&'a [u8]]) -> Self {
        Self { current: &[], later: pieces.iter(), bytes: pieces.iter().map(|piece| piece.len()).sum() }
    }

    pub(super) fn len(&self) -> usize {
        self.bytes
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    /// Fills `out` with the next bytes, and returns their checksum.
    pub(super) fn move_into(&mut self, out: &mut [u8]) -> u32 {
        let (mut hasher, mut filled) = (crc32fast::Hasher::new(), 0);
        self.bytes -= out.len();
        while filled < out.len() {
            if self.current.is_empty() {
                self.current = self.later.next().expect("the pieces add up to their length");
            }
            let (step, rest) = self.current.split_at(self.current.len().min(out.len() - filled).min(STEP_BYTES));
            out[filled..][..step.len()].copy_from_slice(step);
            hasher.update(step);
            (self.current, filled) = (rest, filled + step.len());
        }
        hasher.finalize()
    }
}
