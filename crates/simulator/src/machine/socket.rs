//! What a client and its task share.

/// The most that the server reads at once, and the same while memory is short.
const READ_BYTES: usize = 128 << 10;
const SPARING_READ_BYTES: usize = 4 << 10;

pub(crate) struct Socket {
    /// Sent by the client, and not yet read.
    pub(crate) inbound: Vec<u8>,
    /// If the network is slow, how much of that has arrived.
    pub(crate) arrived_bytes: Option<usize>,
    /// The most that one read brings.
    pub(crate) read_bytes: usize,
    /// Output shows here as soon as the task has it, so that a test knows it at the earliest time that a client could.
    pub(crate) outbound: Vec<u8>,
    /// Whether writes finish at once. Otherwise each lasts until someone takes its `unwritten_bytes`.
    pub(crate) is_fast: bool,
    pub(crate) unwritten_bytes: usize,
}

impl Socket {
    pub(crate) fn new(inbound: Vec<u8>) -> Self {
        Self {
            inbound,
            arrived_bytes: None,
            read_bytes: READ_BYTES,
            outbound: Vec::new(),
            is_fast: true,
            unwritten_bytes: 0,
        }
    }

    pub(super) fn is_writing(&self) -> bool {
        self.unwritten_bytes > 0
    }

    pub(super) fn readable_bytes(&self) -> usize {
        self.inbound.len().min(self.arrived_bytes.unwrap_or(usize::MAX))
    }

    /// Returns how much it has appended to `buffer`.
    pub(super) fn read(&mut self, buffer: &mut Vec<u8>, is_sparing: bool) -> usize {
        let most = self.read_bytes.min(if is_sparing { SPARING_READ_BYTES } else { READ_BYTES });
        let count = self.readable_bytes().min(most);
        buffer.extend_from_slice(&self.inbound[..count]);
        self.inbound.drain(..count);
        self.arrived_bytes = self.arrived_bytes.map(|bytes| bytes - count);
        count
    }
}
