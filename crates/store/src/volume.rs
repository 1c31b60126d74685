//! What all that writes to the data directory shares.

use crate::disk::{Access, Directory, Handle};
use crate::format::Name;
use crate::reserve::{Claim, Reserve};
use crate::{Options, Result};

/// The disk is given this much at a time, between which the journal's syncs get their turn.
const WRITE_BEHIND_BYTES: u64 = 1 << 20;

pub(crate) struct Volume {
    pub(crate) directory: Directory,
    pub(crate) reserve: Reserve,
    pub(crate) options: Options,
}

impl Volume {
    /// Writes to the file `name`, and opens it first unless `file` is it. A full disk gets what `claim` allows.
    pub(crate) fn write(
        &self,
        claim: Claim,
        name: Name,
        file: &mut Option<Handle>,
        mut offset: u64,
        bytes: &[u8],
    ) -> Result<()> {
        for piece in bytes.chunks(WRITE_BEHIND_BYTES as usize) {
            let end = offset + piece.len() as u64;
            self.reserve.spend(claim, || {
                let file = match &mut *file {
                    Some(file) => file,
                    empty => empty.insert(self.directory.open(name, Access::Write)?),
                };
                file.write(offset, piece)?;
                let [from, to] = [offset, end].map(|offset| offset / WRITE_BEHIND_BYTES * WRITE_BEHIND_BYTES);
                if to > from {
                    file.write_behind(from, to - from);
                }
                Ok(())
            })?;
            offset = end;
        }
        Ok(())
    }
}
