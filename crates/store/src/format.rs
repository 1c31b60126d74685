//! What all of the store's files share: their names, their first bytes, and the checksummed block.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::disk::Handle;
use crate::{Error, Result};

/// The version of the storage format that this release writes, and the newest that it reads.
pub const FORMAT_VERSION: u32 = 2;

const MAGIC: &[u8; 8] = b"WeirMQ\r\n";
/// The magic number, the version, and a checksum of the two, which tells a newer version from a damaged one.
pub(crate) const PREAMBLE_BYTES: u64 = 16;
/// A block's checksum and length.
pub(crate) const BLOCK_HEAD_BYTES: usize = 8;

const PAST_THE_END: &str = "the block runs past the end of the file";

/// A file of the data directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Name {
    Manifest,
    NewManifest,
    /// The manifest of a snapshot whose files are being moved into place.
    InstallManifest,
    Member,
    NewMember,
    /// An empty file that says that the directory is a backup.
    Backup,
    /// The same, once a broker has been started on it.
    UsedBackup,
    ManifestLog(u64),
    ManifestCopy(u64),
    Reserve,
    Journal(u64),
    /// A journal file that is still being allocated.
    Spare(u64),
    Segment(u64),
    Timers(u64),
    Keys(u64),
}

impl Name {
    /// Returns `None` for a file that is not ours, which is then left alone.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let number = text.rsplit_once('-').and_then(|(_, digits)| digits.parse::<u64>().ok());
        let kinds = [
            Self::ManifestLog,
            Self::ManifestCopy,
            Self::Journal,
            Self::Spare,
            Self::Segment,
            Self::Timers,
            Self::Keys,
        ];
        let numbered = number.map(|number| kinds.map(|kind| kind(number)));
        let plain = [
            Self::Manifest,
            Self::NewManifest,
            Self::InstallManifest,
            Self::Member,
            Self::NewMember,
            Self::Backup,
            Self::UsedBackup,
            Self::Reserve,
        ];
        plain.into_iter().chain(numbered.into_iter().flatten()).find(|name| name.to_string() == text)
    }

    /// Whether such a file shows that the store has been used.
    pub(crate) fn holds_data(self) -> bool {
        !matches!(self, Self::NewManifest | Self::NewMember | Self::Reserve | Self::Spare(_))
    }

    /// Whether such a file is a part of a checkpoint.
    pub(crate) fn is_of_checkpoint(self) -> bool {
        use Name::{Keys, Manifest, ManifestCopy, ManifestLog, Segment, Timers};
        matches!(self, Manifest | ManifestLog(_) | ManifestCopy(_) | Segment(_) | Timers(_) | Keys(_))
    }

    /// What the checksums of its blocks begin with.
    pub(crate) fn number(self) -> u64 {
        match self {
            Self::Manifest | Self::NewManifest | Self::InstallManifest => 0,
            Self::Member | Self::NewMember | Self::Backup | Self::UsedBackup | Self::Reserve => 0,
            Self::ManifestLog(number)
            | Self::ManifestCopy(number)
            | Self::Journal(number)
            | Self::Spare(number)
            | Self::Segment(number)
            | Self::Timers(number)
            | Self::Keys(number) => number,
        }
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Manifest => f.write_str("manifest"),
            Self::NewManifest => f.write_str("manifest.new"),
            Self::InstallManifest => f.write_str("manifest.install"),
            Self::Member => f.write_str("member"),
            Self::NewMember => f.write_str("member.new"),
            Self::Backup => f.write_str("backup.unused"),
            Self::UsedBackup => f.write_str("backup.used"),
            Self::ManifestLog(number) => write!(f, "manifest-log-{number:010}"),
            Self::ManifestCopy(number) => write!(f, "manifest-copy-{number:010}"),
            Self::Reserve => f.write_str("reserve"),
            Self::Journal(number) => write!(f, "journal-{number:010}"),
            Self::Spare(number) => write!(f, "spare-{number:010}"),
            Self::Segment(number) => write!(f, "segment-{number:010}"),
            Self::Timers(number) => write!(f, "timers-{number:010}"),
            Self::Keys(number) => write!(f, "keys-{number:010}"),
        }
    }
}

/// The bytes that every file begins with.
pub(crate) fn preamble() -> Vec<u8> {
    let mut bytes = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// Refuses a file that is not ours, or is of a newer format. Returns its format version.
pub(crate) fn check_preamble(file: &Handle, offset: u64) -> Result<u32> {
    let mut bytes = [0; PREAMBLE_BYTES as usize];
    file.read(offset, &mut bytes)?;
    match version_in(&bytes) {
        None => Err(file.damage(offset, "it does not begin as a WeirMQ file does")),
        Some(found) if found > FORMAT_VERSION => Err(Error::NewerFormat { path: file.path(), found }),
        Some(found) => Ok(found),
    }
}

/// The format version, if these bytes are a preamble.
pub(crate) fn version_in(bytes: &[u8; PREAMBLE_BYTES as usize]) -> Option<u32> {
    (bytes.starts_with(MAGIC) && crc32fast::hash(&bytes[..12]) == u32_at(bytes, 12)).then(|| u32_at(bytes, 8))
}

pub(crate) fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|i| bytes[at + i]))
}

pub(crate) fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|i| bytes[at + i]))
}

/// The checksum covers where the block belongs, so an intact block in the wrong place is damage too.
fn block_checksum(file_number: u64, offset: u64, content: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update([file_number, offset].map(u64::to_le_bytes).as_flattened());
    hasher.update(content);
    hasher.finalize()
}

pub(crate) fn block_head(file_number: u64, offset: u64, content: &[u8]) -> [u8; BLOCK_HEAD_BYTES] {
    let length = u32::try_from(content.len()).expect("a block is under 4 GiB");
    let mut head = [0; BLOCK_HEAD_BYTES];
    head[..4].copy_from_slice(&block_checksum(file_number, offset, content).to_le_bytes());
    head[4..].copy_from_slice(&length.to_le_bytes());
    head
}

/// Appends a block to `file`, which holds a file's bytes from its start.
pub(crate) fn push_block(file: &mut Vec<u8>, file_number: u64, content: &[u8]) {
    file.extend(block_head(file_number, file.len() as u64, content));
    file.extend_from_slice(content);
}

/// Reads and verifies a block, and returns it with its head. If `guess_bytes` is enough, that is one read.
pub(crate) fn read_block(file: &Handle, file_number: u64, offset: u64, guess_bytes: u64) -> Result<Vec<u8>> {
    let available = file.opened_bytes().saturating_sub(offset);
    let mut block = vec![0; (guess_bytes.min(available) as usize).max(BLOCK_HEAD_BYTES)];
    file.read(offset, &mut block)?;
    let (read, length) = (block.len(), BLOCK_HEAD_BYTES + u32_at(&block, 4) as usize);
    if length as u64 > available {
        return Err(file.damage(offset, PAST_THE_END));
    }
    block.resize(length, 0);
    if length > read {
        file.read(offset + read as u64, &mut block[read..])?;
    }
    verify(file, file_number, offset, block.split_at(BLOCK_HEAD_BYTES))?;
    Ok(block)
}

/// Reads and verifies the content of a block of this `length`, straight into the memory that it stays in.
pub(crate) fn read_content(file: &Handle, file_number: u64, offset: u64, length: u32) -> Result<Arc<[u8]>> {
    if BLOCK_HEAD_BYTES as u64 + u64::from(length) > file.opened_bytes().saturating_sub(offset) {
        return Err(file.damage(offset, PAST_THE_END));
    }
    let mut head = [0; BLOCK_HEAD_BYTES];
    let mut content: Arc<[u8]> = std::iter::repeat_n(0, length as usize).collect();
    file.read(offset, &mut head)?;
    file.read(offset + BLOCK_HEAD_BYTES as u64, Arc::make_mut(&mut content))?;
    verify(file, file_number, offset, (&head, &content))?;
    Ok(content)
}

/// Verifies a block that has been read with its head, and returns its content.
pub(crate) fn content_of<'a>(file: &Handle, file_number: u64, offset: u64, block: &'a [u8]) -> Result<&'a [u8]> {
    let (head, content) = block.split_at(BLOCK_HEAD_BYTES.min(block.len()));
    verify(file, file_number, offset, (head, content)).map(|()| content)
}

fn verify(file: &Handle, file_number: u64, offset: u64, (head, content): (&[u8], &[u8])) -> Result<()> {
    if block_head(file_number, offset, content) != head {
        return Err(file.damage(offset, "the block's checksum is wrong"));
    }
    Ok(())
}

/// Reads a block that holds one value.
pub(crate) fn read_value<T: DeserializeOwned>(file: &Handle, file_number: u64, offset: u64) -> Result<T> {
    let block = read_block(file, file_number, offset, 4096)?;
    postcard::from_bytes(&block[BLOCK_HEAD_BYTES..]).map_err(|_| file.damage(offset, "the block is malformed"))
}

/// The value that `bytes` begin with, which are moved past it.
#[inline]
pub(crate) fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(bytes).ok()?;
    *bytes = rest;
    Some(value)
}

pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data always encodes")
}

#[inline]
pub(crate) fn append(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("plain data always encodes");
}
