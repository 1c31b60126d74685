//! The manifest: the small file that is replaced to make a change count, and the log of changes that it vouches for.

mod format1;
mod log;
mod log_reader;
mod log_writer;
mod state;

use serde::{Deserialize, Serialize};

use self::log::{Log, tag};
pub(crate) use self::log_reader::Copies;
use self::log_reader::LogReader;
use self::log_writer::LogWriter;
use self::state::RunWriter;
pub(crate) use self::state::{StateChange, StateReader};
use crate::catalog::{Catalog, Edit, Header};
use crate::disk::{Access, Directory, Handle, PAGE};
use crate::format::{self, BLOCK_HEAD_BYTES, Name, PREAMBLE_BYTES};
use crate::reserve::Claim;
use crate::volume::Volume;
use crate::{Damage, Error, Mark, Options, Result};

const CONTRADICTION: &str = "the catalog contradicts itself";

/// What each half of the file holds.
#[derive(Serialize, Deserialize)]
struct Root {
    header: Header,
    log: Log,
}

impl Root {
    /// The whole file.
    fn encode(&self) -> Vec<u8> {
        let mut content = format::encode(self);
        // Without a manifest no table can be read, so there are two copies, which share no sector.
        let before_content = PREAMBLE_BYTES as usize + BLOCK_HEAD_BYTES;
        content.resize((before_content + content.len()).next_multiple_of(PAGE as usize) - before_content, 0);
        let mut bytes = Vec::new();
        for _ in 0..2 {
            bytes.extend(format::preamble());
            format::push_block(&mut bytes, 0, &content);
        }
        bytes
    }
}

/// All that a manifest says.
pub(crate) struct Loaded {
    /// The file's format version, unless there is no file yet.
    pub(crate) version: Option<u32>,
    pub(crate) manifest: Manifest,
    pub(crate) catalog: Catalog,
    pub(crate) state: StateReader,
    /// To one half of the file, which the other has made up for.
    pub(crate) damage: Option<Damage>,
}

/// One half of the file.
enum Half {
    Current(Root),
    Format1(Box<Catalog>, Vec<u8>),
}

pub(crate) fn load(directory: &Directory, names: &[Name], copies: Copies) -> Result<Loaded> {
    let (mut catalog, mut log, mut version, mut damage) = (Catalog::default(), Log::default(), None, None);
    if names.contains(&Name::Manifest) {
        let half;
        (half, damage) = read_halves(&directory.open(Name::Manifest, Access::Read)?, copies)?;
        match half {
            Half::Current(root) => {
                catalog.set_header(root.header);
                (log, version) = (root.log, Some(format::FORMAT_VERSION));
            }
            Half::Format1(old, state) => {
                log.tail.push([&[tag::WHOLE_STATE], &state[..]].concat().into());
                (catalog, version) = (*old, Some(1));
            }
        }
    } else if names.iter().any(|name| name.holds_data()) && !names.contains(&Name::Journal(Mark::START.file)) {
        // Until the first checkpoint is done, the journal begins with its first file.
        return Err(Error::damage(directory.path_of(Name::Manifest), 0, "the file is missing"));
    }
    let mut reader = LogReader::new(directory, &log, copies);
    let places = reader.scan(Some(&mut |edit| catalog.apply(edit)))?;
    if !catalog.is_consistent() {
        return Err(Error::damage(directory.path_of(Name::Manifest), PREAMBLE_BYTES, CONTRADICTION));
    }
    let manifest = Manifest { next_number: log.number + 1, log, retry_at_bytes: 0 };
    Ok(Loaded { version, manifest, catalog, state: StateReader::new(reader, places)?, damage })
}

fn read_halves(file: &Handle, copies: Copies) -> Result<(Half, Option<Damage>)> {
    let first = read_half(file, 0);
    if copies == Copies::First || first.as_ref().is_err_and(|error| !error.is_damage()) {
        return Ok((first?, None));
    }
    match (first, read_half(file, file.opened_bytes() / 2)) {
        (Ok(half), Ok(_)) => Ok((half, None)),
        (Ok(half), Err(Error::Damage(damage))) | (Err(Error::Damage(damage)), Ok(half)) => Ok((half, Some(*damage))),
        (_, Err(error)) | (Err(error), _) => Err(error),
    }
}

fn read_half(file: &Handle, start: u64) -> Result<Half> {
    let offset = start + PREAMBLE_BYTES;
    if format::check_preamble(file, start)? <= 1 {
        return format1::read(file, offset).map(|(catalog, state)| Half::Format1(Box::new(catalog), state));
    }
    let root: Root = format::read_value(file, 0, offset)?;
    if root.log.is_plausible() { Ok(Half::Current(root)) } else { Err(file.damage(offset, CONTRADICTION)) }
}

/// Writes manifests. Each is durable after the directory's next sync.
pub(crate) struct Manifest {
    log: Log,
    /// For the files of a new log. One that has failed keeps its number, since its files may be yet to be deleted.
    next_number: u64,
    /// After a failure to write the log anew, how far it must grow before the next try.
    retry_at_bytes: u64,
}

impl Manifest {
    /// The files of its log.
    pub(crate) fn files(&self) -> Vec<Name> {
        self.log.files()
    }

    pub(crate) fn bytes(&self) -> u64 {
        2 * self.log.file_bytes
    }

    /// The files of its log, each with the number of its bytes that count.
    pub(crate) fn counted_files(&self) -> Vec<(Name, u64)> {
        self.files().into_iter().map(|name| (name, self.log.file_bytes)).collect()
    }

    /// The file `manifest`, as it would be with this header.
    pub(crate) fn encode(&self, header: Header) -> Vec<u8> {
        Root { header, log: self.log.clone() }.encode()
    }

    /// The same, and without this key of the state.
    pub(crate) fn encode_without(&self, header: Header, key: &[u8]) -> Vec<u8> {
        let mut log = self.log.clone();
        log.tail.push(state::deletion(key).into());
        Root { header, log }.encode()
    }

    /// Reads the state, from the log's copy where the log is damaged.
    pub(crate) fn state(&self, directory: &Directory) -> Result<StateReader> {
        let mut reader = LogReader::new(directory, &self.log, Copies::Either);
        let places = reader.scan(None)?;
        StateReader::new(reader, places)
    }

    /// Stores a change to `catalog`. The files that this may create are added to `begun`.
    pub(crate) fn append(
        &mut self,
        volume: &Volume,
        catalog: &Catalog,
        header: Header,
        edits: &[Edit],
        state: &StateChange,
        begun: &mut Vec<Name>,
    ) -> Result<()> {
        // Appending a large new state would only be followed by writing it again in a new log.
        let starts_anew = state.clears && state.bytes() > self.allowed_growth_bytes(&volume.options);
        let mut log = if starts_anew { Log::default() } else { self.log.clone() };
        let is_first = log.end_place() == 0;
        if log.file_bytes == 0 {
            self.number(&mut log, begun);
        }
        let mut writer = LogWriter::new(volume, Claim::Manifest, log);
        let written = if starts_anew { write_edits(&mut writer, catalog.as_edits()) } else { Ok(()) };
        let written = written.and_then(|()| write_edits(&mut writer, edits)).and_then(|()| state.write(&mut writer));
        let stored = written.and_then(|()| writer.finish()).and_then(|log| {
            let log = if is_first { as_base(log) } else { log };
            self.replace(volume, Claim::Manifest, Root { header, log })
        });
        stored.inspect_err(|_| _ = log_writer::cut_excess(volume, &self.log))
    }

    /// Whether the log is due to be [written anew](Self::rewrite). That costs at most three times what was added.
    pub(crate) fn is_outgrown(&self, options: &Options) -> bool {
        self.log.added_bytes > self.allowed_growth_bytes(options).max(self.retry_at_bytes)
    }

    fn allowed_growth_bytes(&self, options: &Options) -> u64 {
        (self.log.base_bytes / 2).max(32 * options.block_bytes)
    }

    /// Replaces the log with one that says the same without its history. Returns the damage that this has healed.
    pub(crate) fn rewrite(
        &mut self,
        volume: &Volume,
        claim: Claim,
        catalog: &Catalog,
        begun: &mut Vec<Name>,
    ) -> Result<Vec<Damage>> {
        self.retry_at_bytes = self.log.added_bytes + self.log.added_bytes / 4;
        let (mut state, mut log) = (self.state(&volume.directory)?, Log::default());
        self.number(&mut log, begun);
        let mut writer = LogWriter::new(volume, claim, log);
        write_edits(&mut writer, catalog.as_edits())?;
        let mut run = RunWriter::new(&mut writer)?;
        while let Some(part) = state.next()? {
            run.push(part)?;
        }
        self.replace(volume, claim, Root { header: catalog.header(), log: as_base(writer.finish()?) })?;
        Ok(state.take_damage())
    }

    fn number(&mut self, log: &mut Log, begun: &mut Vec<Name>) {
        log.number = self.next_number;
        self.next_number += 1;
        begun.extend(log.names());
    }

    fn replace(&mut self, volume: &Volume, claim: Claim, root: Root) -> Result<()> {
        store_as(volume, claim, &root.encode(), Name::Manifest)?;
        if root.log.number != self.log.number {
            self.retry_at_bytes = 0;
        }
        self.log = root.log;
        Ok(())
    }
}

/// Puts an encoded manifest in place under `name`.
pub(crate) fn store_as(
    Volume { directory, reserve, .. }: &Volume,
    claim: Claim,
    bytes: &[u8],
    name: Name,
) -> Result<()> {
    reserve.spend(claim, || write_as(directory, bytes, name))
}

/// The same, in a directory without a reserve.
pub(crate) fn write_as(directory: &Directory, bytes: &[u8], name: Name) -> Result<()> {
    directory.remove(Name::NewManifest)?;
    let file = directory.open(Name::NewManifest, Access::Write)?;
    file.write(0, bytes)?;
    file.sync()?;
    // The names of new files must be durable before a manifest that lists them can be.
    directory.sync()?;
    directory.rename(Name::NewManifest, name)
}

fn write_edits(writer: &mut LogWriter, edits: impl IntoIterator<Item = impl Serialize>) -> Result<()> {
    edits.into_iter().try_for_each(|edit| writer.push_item(tag::EDITS, &edit))
}

fn as_base(log: Log) -> Log {
    Log { base_bytes: log.file_bytes, added_bytes: 0, ..log }
}
