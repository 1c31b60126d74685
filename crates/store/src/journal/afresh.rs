//! An empty journal, for a checkpoint that has come without one.

use super::Mark;
use super::frame::FileHeader;
use crate::Result;
use crate::disk::{Access, Directory, PAGE};
use crate::format::Name;

/// Adds the smallest journal file, and returns the mark at its start. It is durable after the directory's next sync.
///
/// It follows the files that there are, so until a manifest has that mark, it is only room for the old journal.
pub(crate) fn begin_afresh(directory: &Directory) -> Result<Mark> {
    let next = |name| if let Name::Journal(number) = name { Some(number + 1) } else { None };
    let number = directory.list()?.into_iter().filter_map(next).max().unwrap_or(Mark::START.file);
    let mut bytes = FileHeader { salt: directory.disk.random(), bytes: 2 * PAGE }.encode(number);
    bytes.resize(2 * PAGE as usize, 0);
    let spare = Name::Spare(0);
    directory.remove(spare)?;
    let file = directory.open(spare, Access::Write)?;
    file.write(0, &bytes)?;
    file.sync()?;
    directory.rename(spare, Name::Journal(number))?;
    Ok(Mark { file: number, ..Mark::START })
}
