//! The file that makes a data directory a cluster member's: one small value, replaced in place.

use serde_bytes::{ByteBuf, Bytes};

use crate::disk::{Access, Directory, Handle, PAGE};
use crate::format::{self, Name, PREAMBLE_BYTES};
use crate::{Disk, Error, Result};

/// Holds the value twice, a page apart, and writes one copy at a time. So a write needs no new space, changes no
/// metadata, and cannot be torn.
pub struct MemberFile {
    directory: Directory,
    handle: Option<Handle>,
}

impl MemberFile {
    /// Whether the directory is a member's.
    pub fn exists(disk: &dyn Disk) -> Result<bool> {
        let names = disk.list().map_err(|cause| Error::Io { action: "list", path: disk.path().into(), cause })?;
        Ok(names.contains(&Name::Member.to_string()))
    }

    /// The file and its value, which is durable. There is neither before the first [`write`](Self::write).
    pub(crate) fn open(directory: &Directory) -> Result<(Self, Option<Vec<u8>>)> {
        let mut file = Self { directory: directory.clone(), handle: None };
        if !Self::exists(&*directory.disk)? {
            return Ok((file, None));
        }
        let stored = directory.open(Name::Member, Access::Read)?;
        let (value, other_copy) = match read_copy(&stored, 0) {
            Err(error) if error.is_damage() => (read_copy(&stored, PAGE)?, 0),
            first => (first?, PAGE),
        };
        // A write may have been interrupted, and the next one must find both copies alike.
        let handle = directory.open(Name::Member, Access::Write)?;
        handle.sync()?;
        write_copy(&handle, &encode(&value), other_copy)?;
        file.handle = Some(handle);
        Ok((file, Some(value)))
    }

    /// Replaces the value durably. After a crash meanwhile, it is the old one or the new.
    pub fn write(&mut self, value: &[u8]) -> Result<()> {
        let pages = encode(value);
        if let Some(handle) = &self.handle {
            return [0, PAGE].into_iter().try_for_each(|offset| write_copy(handle, &pages, offset));
        }
        let handle = self.directory.open(Name::NewMember, Access::Write)?;
        handle.write(0, &pages)?;
        handle.sync()?;
        self.directory.rename(Name::NewMember, Name::Member)?;
        self.directory.sync()?;
        self.handle = Some(handle.renamed(self.directory.path_of(Name::Member)));
        Ok(())
    }

    /// Deletes it durably.
    pub fn remove(self) -> Result<()> {
        self.directory.remove(Name::Member)?;
        self.directory.sync()
    }
}

fn encode(value: &[u8]) -> Vec<u8> {
    let mut pages = Vec::new();
    for end in [PAGE as usize, 2 * PAGE as usize] {
        pages.extend(format::preamble());
        format::push_block(&mut pages, 0, &format::encode(Bytes::new(value)));
        assert!(pages.len() <= end, "a member's value fits a page");
        pages.resize(end, 0);
    }
    pages
}

fn read_copy(file: &Handle, offset: u64) -> Result<Vec<u8>> {
    format::check_preamble(file, offset)?;
    format::read_value(file, 0, offset + PREAMBLE_BYTES).map(ByteBuf::into_vec)
}

fn write_copy(file: &Handle, pages: &[u8], offset: u64) -> Result<()> {
    file.write(offset, &pages[offset as usize..][..PAGE as usize])?;
    file.sync()
}
