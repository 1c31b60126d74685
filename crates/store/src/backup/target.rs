//! The directory that a backup is written to. At every moment it holds either the last backup or the new one.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::sync::Arc;

use super::digest::{self, Digest};
use super::message::{self, Answer, Request};
use crate::catalog::Header;
use crate::check::check_tables;
use crate::disk::{Access, Directory, Disk};
use crate::format::{self, Name};
use crate::journal::begin_afresh;
use crate::manifest::{self, Copies};
use crate::snapshot::{finish_install, staging};
use crate::{Error, Report, Result};

/// What a file system of its own has when it is empty.
const LOST_AND_FOUND: &str = "lost+found";
/// A file is synced after every so many bytes, so that a broker on the same disk never queues behind many more.
const SYNC_BYTES: u64 = 4 << 20;

/// What a directory holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    /// Nothing.
    Nothing,
    /// A backup, or the beginning of one.
    Backup,
    /// A backup that a broker has since been started on.
    UsedBackup,
    /// Data of a broker or of a cluster's member that is no backup.
    Data,
    /// Files that are not WeirMQ's.
    Other,
}

impl Contents {
    /// Looks, and changes nothing.
    pub fn of(disk: &dyn Disk) -> Result<Self> {
        let all = disk.list().map_err(|cause| Error::Io { action: "list", path: disk.path().into(), cause })?;
        let names: Vec<Name> = all.iter().filter_map(|name| Name::parse(name)).collect();
        Ok(if names.contains(&Name::Member) {
            Self::Data
        } else if names.contains(&Name::UsedBackup) {
            Self::UsedBackup
        } else if names.contains(&Name::Backup) {
            Self::Backup
        } else if names.iter().any(|name| name.holds_data()) {
            Self::Data
        } else if all.iter().all(|name| name == LOST_AND_FOUND) {
            Self::Nothing
        } else {
            Self::Other
        })
    }
}

/// What a backup is busy with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Reading the files that the directory has.
    Reading,
    /// Receiving the others.
    Copying,
    /// Verifying all of them together.
    Verifying,
}

/// Told the stage, how many of its bytes are done, and of how many.
type Progress<'a> = &'a mut dyn FnMut(Stage, u64, u64);

/// A backup that is finished.
#[derive(Clone, Debug)]
pub struct Summary {
    /// What it holds.
    pub report: Report,
    /// The broker's time at which it was cut.
    pub at_ms: u64,
    /// Its size.
    pub bytes: u64,
    /// How much of that was not in the directory yet.
    pub copied_bytes: u64,
}

/// Sizes and digests by name.
type Held = BTreeMap<Name, (u64, Digest)>;

/// One run of a backup.
pub struct Target {
    directory: Directory,
    staged: Directory,
    /// The files of the last backup.
    in_place: Held,
    /// Those that an interrupted run has left.
    left_over: Held,
}

impl Target {
    /// Reads all that the directory has. It must be empty or a backup, [used](Contents::UsedBackup) or not.
    pub fn open(disk: Arc<dyn Disk>, progress: Progress) -> Result<Self> {
        if matches!(Contents::of(&*disk)?, Contents::Data | Contents::Other) {
            let cause = io::Error::new(io::ErrorKind::DirectoryNotEmpty, "it is neither empty nor a backup");
            return Err(Error::Io { action: "back up into", path: disk.path().into(), cause });
        }
        let directory = Directory { disk };
        if directory.list()?.contains(&Name::InstallManifest) {
            finish_install(&directory)?;
        }
        let staged = staging::staged(&directory);
        let (own, others) = (reusable(&directory)?, reusable(&staged)?);
        let (mut done_bytes, total_bytes) = (0, own.values().chain(others.values()).sum());
        let mut advance = |bytes| {
            done_bytes += bytes;
            progress(Stage::Reading, done_bytes, total_bytes);
        };
        let in_place = digests(&directory, own.into_keys(), &mut advance)?;
        let left_over = digests(&staged, others.into_keys(), &mut advance)?;
        Ok(Self { directory, staged, in_place, left_over })
    }

    /// What the broker needs to know, as an [`Inventory`](super::Inventory).
    pub fn request(&self) -> Vec<u8> {
        let held = self.in_place.iter().chain(&self.left_over);
        let held = held.map(|(name, &(bytes, digest))| (name.to_string(), bytes, digest)).collect();
        let mut bytes = format::preamble();
        message::append(&Request { held }, &mut bytes);
        bytes
    }

    /// Takes in the broker's answer, verifies the whole, and only then lets it replace the last backup.
    pub fn receive(self, stream: &mut dyn Read, progress: Progress) -> Result<Summary> {
        let files = self.read_list(stream)?;
        self.prepare(&files)?;
        let bytes = files.iter().fold(0_u64, |sum, (_, bytes)| sum.saturating_add(*bytes));
        let (mut done_bytes, mut copied_bytes) = (0, 0);
        for &(name, size) in &files {
            let is_copied = self.receive_file(stream, name, size, &mut |offset| {
                progress(Stage::Copying, done_bytes + offset, bytes);
            })?;
            done_bytes += size;
            copied_bytes += if is_copied { size } else { 0 };
            progress(Stage::Copying, done_bytes, bytes);
        }
        let view = staging::installed(&self.directory);
        let mut report = check_tables(view.disk, &mut |done, all| progress(Stage::Verifying, done, all))?;
        if !report.damage.is_empty() {
            return Err(Error::Damage(Box::new(report.damage.swap_remove(0))));
        }
        Ok(Summary { at_ms: self.install(&files)?, report, bytes, copied_bytes })
    }

    fn read_list(&self, stream: &mut dyn Read) -> Result<Vec<(Name, u64)>> {
        message::read_preamble(stream).map_err(|cause| self.broken(cause))?;
        let Answer::Files(files) = self.next_answer(stream)? else { return Err(self.malformed()) };
        let parse =
            |(name, bytes): (String, u64)| Some((Name::parse(&name).filter(|it| it.is_of_checkpoint())?, bytes));
        let files: Option<Vec<_>> = files.into_iter().map(parse).collect();
        files.filter(|files| files.iter().any(|(name, _)| *name == Name::Manifest)).ok_or_else(|| self.malformed())
    }

    /// Marks the directory as a backup, and deletes what was left over and is of no use.
    fn prepare(&self, files: &[(Name, u64)]) -> Result<()> {
        if Contents::of(&*self.directory.disk)? == Contents::Nothing {
            self.directory.open(Name::Backup, Access::Write)?.sync()?;
        }
        self.directory.sync()?;
        let wanted: BTreeSet<&(Name, u64)> = files.iter().collect();
        let is_wanted = |name| self.left_over.get(&name).is_some_and(|(bytes, _)| wanted.contains(&(name, *bytes)));
        self.staged.list()?.into_iter().filter(|name| !is_wanted(*name)).try_for_each(|name| self.staged.remove(name))
    }

    /// Returns whether it had to be copied. `progress` is told how far that has come.
    fn receive_file(
        &self,
        stream: &mut dyn Read,
        name: Name,
        size: u64,
        progress: &mut dyn FnMut(u64),
    ) -> Result<bool> {
        let mut answer = self.next_answer(stream)?;
        if let Answer::Held(digest) = answer {
            if self.in_place.get(&name) == Some(&(size, digest)) {
                self.staged.remove(name)?;
            } else if self.left_over.get(&name) == Some(&(size, digest)) {
                self.staged.open(name, Access::Write)?.sync()?;
            } else {
                return Err(self.malformed());
            }
            return Ok(false);
        }
        self.staged.remove(name)?;
        let (file, mut offset) = (self.staged.open(name, Access::Write)?, 0);
        loop {
            let Answer::Bytes(piece) = answer else { return Err(self.malformed()) };
            let end = offset + piece.len() as u64;
            if end > size {
                return Err(self.malformed());
            }
            file.write(offset, &piece)?;
            if end == size {
                return file.sync().map(|()| true);
            }
            file.write_behind(offset, piece.len() as u64);
            if end / SYNC_BYTES > offset / SYNC_BYTES {
                file.sync()?;
            }
            offset = end;
            progress(offset);
            answer = self.next_answer(stream)?;
        }
    }

    /// Gives the staged checkpoint an empty journal, and makes it the one that counts. Returns its time.
    fn install(&self, files: &[(Name, u64)]) -> Result<u64> {
        let (directory, view) = (&self.directory, staging::installed(&self.directory));
        let loaded = manifest::load(&view, &view.list()?, Copies::First)?;
        let mut needed = loaded.catalog.files();
        needed.extend(loaded.manifest.files());
        // A file that was not compared could be another table of the same name.
        if !needed.is_subset(&files.iter().map(|(name, _)| *name).collect()) {
            return Err(self.malformed());
        }
        let header = Header { mark: begin_afresh(directory)?, ..loaded.catalog.header() };
        manifest::write_as(directory, &loaded.manifest.encode(header), Name::InstallManifest)?;
        finish_install(directory)?;

        needed.extend([Name::Manifest, Name::Journal(header.mark.file), Name::Backup]);
        for name in directory.list()?.into_iter().filter(|name| !needed.contains(name)) {
            match name {
                Name::UsedBackup => directory.rename(name, Name::Backup)?,
                _ => directory.remove(name)?,
            }
        }
        directory.sync().map(|()| header.now_ms)
    }

    fn next_answer(&self, stream: &mut dyn Read) -> Result<Answer> {
        loop {
            match message::read(stream).map_err(|cause| self.broken(cause))? {
                Answer::Busy => {}
                Answer::Failed(reason) => return Err(self.broken(message::invalid(format!("on the broker, {reason}")))),
                answer => return Ok(answer),
            }
        }
    }

    fn malformed(&self) -> Error {
        self.broken(message::invalid("the broker's answer is malformed"))
    }

    fn broken(&self, cause: io::Error) -> Error {
        Error::Io { action: "receive a backup in", path: self.directory.disk.path().into(), cause }
    }
}

/// The sizes of the files that a later checkpoint may have too.
fn reusable(directory: &Directory) -> Result<BTreeMap<Name, u64>> {
    let names = directory.list()?.into_iter().filter(|name| name.is_of_checkpoint() && *name != Name::Manifest);
    names.map(|name| Ok((name, directory.open(name, Access::Read)?.opened_bytes()))).collect()
}

/// A file that the disk cannot read is left out, and so is copied again.
fn digests(directory: &Directory, names: impl Iterator<Item = Name>, advance: &mut dyn FnMut(u64)) -> Result<Held> {
    let mut held = Held::new();
    for name in names {
        match digest::of_file(directory, name, advance) {
            Err(error) if error.is_damage() => {}
            found => _ = held.insert(name, found?),
        }
    }
    Ok(held)
}
