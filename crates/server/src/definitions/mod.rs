//! Definitions: all of a broker but its messages, as RabbitMQ's JSON file.

mod check;
mod export;
mod foreign;
mod import;
mod preview;
mod progress;
mod step;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::path::Path;

use anyhow::Context;

pub(crate) use self::export::{Sink, export, preamble};
pub(crate) use self::import::Import;
pub use self::preview::preview_definitions;

/// Why a file was not imported.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Error(String);

impl Error {
    /// Says which part of a file is at fault.
    fn within(part: impl Display, cause: impl Display) -> Self {
        Self(format!("{part}: {cause}"))
    }
}

/// The definitions in a file, or in each file of a directory in order of name.
pub(crate) fn read(path: &Path) -> anyhow::Result<Vec<Import>> {
    let about = |path: &Path| format!("cannot import the definitions in {}", path.display());
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        files = path
            .read_dir()
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .with_context(|| about(path))?;
        files.retain(|file| file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")));
        files.sort();
    }
    let parse = |file: &Path| anyhow::Ok(Import::parse(&std::fs::read(file)?, None)?);
    files.iter().map(|file| parse(file).with_context(|| about(file))).collect()
}
