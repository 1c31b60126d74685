//! What the two sides of a backup say. Each message is its length (u32) and a value in postcard.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::digest::Digest;
use crate::format::{self, FORMAT_VERSION};

/// Enough to list a million files.
const MAX_BYTES: usize = 64 << 20;

/// The request: the files that the directory has. There may be two of one name.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) held: Vec<(String, u64, Digest)>,
}

/// The answer is the list of files, and then for each in turn either `Held` or all of its bytes.
#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    /// Their names and sizes.
    Files(Vec<(String, u64)>),
    /// The directory has this file already.
    Held(Digest),
    Bytes(ByteBuf),
    /// The sender is still comparing a file.
    Busy,
    /// The sender cannot go on, for this reason.
    Failed(String),
}

/// Each side begins with the preamble of its files, since it must understand the other's.
pub(super) fn read_preamble(stream: &mut dyn Read) -> io::Result<()> {
    let mut preamble = [0; format::PREAMBLE_BYTES as usize];
    stream.read_exact(&mut preamble)?;
    match format::version_in(&preamble) {
        Some(FORMAT_VERSION) => Ok(()),
        Some(other) => Err(invalid(format!(
            "the other side has storage format {other}, not {FORMAT_VERSION}; use the command of the broker's release"
        ))),
        None => Err(invalid("it is not a part of a WeirMQ backup")),
    }
}

pub(super) fn append(message: &impl Serialize, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend([0; 4]);
    format::append(message, out);
    let length = (out.len() - start - 4) as u32;
    out[start..][..4].copy_from_slice(&length.to_le_bytes());
}

pub(super) fn read<T: for<'a> Deserialize<'a>>(stream: &mut dyn Read) -> io::Result<T> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let (length, mut bytes) = (u32::from_le_bytes(length) as usize, Vec::new());
    if length > MAX_BYTES {
        return Err(invalid("a message is too long"));
    }
    // Memory is taken as the bytes come, and not because they were announced.
    if stream.take(length as u64).read_to_end(&mut bytes)? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    postcard::from_bytes(&bytes).map_err(|_| invalid("a message is malformed"))
}

pub(super) fn invalid(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.into())
}
