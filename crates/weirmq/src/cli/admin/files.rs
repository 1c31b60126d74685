//! The files that commands read and write. No name, or `-`, is the standard stream.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

use super::Session;
use crate::cli::output;

/// What some editors put before UTF-8.
pub(super) const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

fn named(path: Option<&Path>) -> Option<&Path> {
    path.filter(|path| *path != Path::new("-"))
}

/// A source of bytes.
pub(super) struct Input {
    pub(super) name: String,
    pub(super) reader: Box<dyn BufRead>,
    pub(super) bytes: Option<u64>,
}

impl Input {
    pub(super) fn open(path: Option<&Path>) -> Result<Self> {
        let Some(path) = named(path) else {
            return Ok(Self { name: "standard input".to_owned(), reader: Box::new(io::stdin().lock()), bytes: None });
        };
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let bytes = file.metadata().ok().filter(|about| about.is_file()).map(|about| about.len());
        Ok(Self { name: path.display().to_string(), reader: Box::new(BufReader::new(file)), bytes })
    }

    pub(super) fn read_all(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader.read_to_end(&mut bytes).with_context(|| format!("cannot read {}", self.name))?;
        Ok(bytes)
    }
}

/// A place for an export. A new file is private to its owner, since it holds messages or password hashes.
pub(super) struct Output<'a>(Option<(File, &'a Path)>);

impl<'a> Output<'a> {
    pub(super) fn create(session: &Session, path: Option<&'a Path>) -> Result<Self> {
        let Some(path) = named(path) else { return Ok(Self(None)) };
        if path.metadata().is_ok_and(|about| about.is_file() && about.len() > 0) {
            session.confirm(format_args!("overwrite {}", path.display()))?;
        }
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
        Ok(Self(Some((file.with_context(|| format!("cannot write {}", path.display()))?, path))))
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.0 {
            Some((file, path)) => file.write_all(bytes).with_context(|| format!("cannot write {}", path.display())),
            None => output::bytes(bytes),
        }
    }

    /// Syncs the file, because the next command may well delete the originals.
    pub(super) fn finish(self) -> Result<()> {
        match self.0 {
            Some((file, path)) if file.metadata()?.is_file() => {
                file.sync_all().with_context(|| format!("cannot write {}", path.display()))
            }
            _ => Ok(()),
        }
    }
}
