//! The bytes of the journal: a file's header, and the frames that carry batches.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::disk::{Access, Directory, Handle, PAGE};
use crate::format::{self, Name, PREAMBLE_BYTES, u32_at, u64_at};

pub(super) const HEAD_BYTES: usize = 56;
/// A file that lacks more than this is not filled up again. No journal file comes near that size.
const MAX_MISSING_BYTES: u64 = 1 << 30;
pub(super) const CUT_SHORT: &str = "the file is cut short";

/// The first page of a journal file.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct FileHeader {
    /// Begins every frame. It is new each time the file is recycled, and secret, so that neither an old frame nor a
    /// message body that imitates one can pass for a frame.
    pub(super) salt: u64,
    pub(super) bytes: u64,
}

impl FileHeader {
    pub(super) fn encode(&self, number: u64) -> Vec<u8> {
        let mut page = format::preamble();
        format::push_block(&mut page, number, &format::encode(self));
        page.resize(PAGE as usize, 0);
        page
    }
}

/// An open journal file.
pub(super) struct JournalFile {
    pub(super) number: u64,
    pub(super) header: FileHeader,
    pub(super) handle: Handle,
}

impl JournalFile {
    /// The file may be [cut short](Self::is_cut_short) after its header.
    pub(super) fn open(directory: &Directory, number: u64) -> Result<Self> {
        let handle = directory.open(Name::Journal(number), Access::Read)?;
        format::check_preamble(&handle, 0)?;
        let header: FileHeader = format::read_value(&handle, number, PREAMBLE_BYTES)?;
        if header.bytes <= PAGE || !header.bytes.is_multiple_of(PAGE) {
            return Err(handle.damage(PREAMBLE_BYTES, "the header is malformed"));
        }
        if header.bytes.saturating_sub(handle.opened_bytes()) > MAX_MISSING_BYTES {
            return Err(handle.damage(handle.opened_bytes(), CUT_SHORT));
        }
        Ok(Self { number, header, handle })
    }

    /// Whether the file lacks even its header.
    pub(super) fn is_empty(directory: &Directory, number: u64) -> Result<bool> {
        Ok(directory.open(Name::Journal(number), Access::Read)?.opened_bytes() == 0)
    }

    pub(super) fn is_cut_short(&self) -> bool {
        self.handle.opened_bytes() < self.header.bytes
    }

    /// Fills `buffer`, with zeros for what has been cut off.
    pub(super) fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let held = self.handle.opened_bytes().saturating_sub(offset).min(buffer.len() as u64);
        let (present, missing) = buffer.split_at_mut(held as usize);
        missing.fill(0);
        if present.is_empty() { Ok(()) } else { self.handle.read(offset, present) }
    }
}

/// The head of a frame. A batch is one frame, or several if it is large or crosses into the next file.
#[derive(Clone, Copy)]
pub(super) struct Head {
    /// The batch's number, from 1.
    pub(super) index: u64,
    /// The last batch that was synced when this frame was written.
    pub(super) synced_index: u64,
    /// Random at each start and raised at each append, so that a retry never writes the same frame again.
    pub(super) attempt: u32,
    /// The checksum of the previous frame's head. Frames left over from a torn tail do not link to their successors.
    pub(super) link: u32,
    pub(super) length: u32,
    pub(super) first: bool,
    pub(super) last: bool,
    pub(super) payload_checksum: u32,
}

/// Unused: in a cluster, each entry of a batch names its own term.
const TERM: u64 = 1;

impl Head {
    /// Writes the head to the start of `out`, and returns its checksum.
    pub(super) fn encode(&self, file: &JournalFile, out: &mut [u8]) -> u32 {
        let flags = u32::from(self.first) | u32::from(self.last) << 1;
        let wide = [file.header.salt, self.index, TERM, self.synced_index].map(u64::to_le_bytes);
        let narrow = [self.attempt, self.link, self.length, flags, self.payload_checksum].map(u32::to_le_bytes);
        out[..32].copy_from_slice(wide.as_flattened());
        out[32..52].copy_from_slice(narrow.as_flattened());
        let checksum = head_checksum(file, out);
        out[52..HEAD_BYTES].copy_from_slice(&checksum.to_le_bytes());
        checksum
    }

    /// The head at the start of `bytes` and its checksum, if there is an intact one.
    pub(super) fn decode(file: &JournalFile, bytes: &[u8]) -> Option<(Self, u32)> {
        let checksum = u32_at(bytes, 52);
        (u64_at(bytes, 0) == file.header.salt && checksum == head_checksum(file, bytes)).then(|| {
            let head = Self {
                index: u64_at(bytes, 8),
                synced_index: u64_at(bytes, 24),
                attempt: u32_at(bytes, 32),
                link: u32_at(bytes, 36),
                length: u32_at(bytes, 40),
                first: u32_at(bytes, 44) & 1 != 0,
                last: u32_at(bytes, 44) & 2 != 0,
                payload_checksum: u32_at(bytes, 48),
            };
            (head, checksum)
        })
    }
}

fn head_checksum(file: &JournalFile, head: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&file.number.to_le_bytes());
    hasher.update(&head[..52]);
    hasher.finalize()
}
