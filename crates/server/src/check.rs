//! Verifies a stopped broker's data directory, and copies what is intact to a new one.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use weirmq_core::{SeriesId, series_names};
use weirmq_store::OsDisk;

/// What is intact, and what is not.
pub struct Findings {
    /// Intact messages in segments.
    pub messages: u64,
    /// Intact timers.
    pub timers: u64,
    /// Intact ids.
    pub ids: u64,
    /// Intact journal batches.
    pub batches: u64,
    /// Each damaged place.
    pub damage: Vec<Damage>,
}

/// One damaged place.
pub struct Damage {
    /// Where it is, and what is wrong there.
    pub description: String,
    /// The queue or exchange whose messages were there, if that is known.
    pub owner: Option<String>,
    /// How many messages were there at most, if that is known.
    pub lost: Option<u64>,
}

/// Reads all of `data_dir`, and copies what is intact to `salvage`. `progress` is told the bytes done and in all.
pub fn run(data_dir: &Path, salvage: Option<&Path>, progress: &mut dyn FnMut(u64, u64)) -> Result<Findings> {
    let disk = Arc::new(OsDisk::open_existing(data_dir)?);
    let report = match salvage {
        None => weirmq_store::check(disk, progress)?,
        Some(target) => {
            ensure!(
                target.canonicalize().ok() != Some(data_dir.canonicalize()?),
                "--salvage needs another directory than --data-dir"
            );
            weirmq_store::salvage(disk, Arc::new(OsDisk::open(target)?), progress)?
        }
    };
    let owner_of = series_names(report.state.as_deref().unwrap_or_default());
    let damage = report.damage.iter().map(|damage| Damage {
        description: damage.to_string(),
        owner: damage.series().and_then(|series| owner_of(SeriesId(series))),
        lost: damage.positions.as_ref().map(|lost| lost.end.saturating_sub(lost.start)),
    });
    Ok(Findings {
        messages: report.items,
        timers: report.timers,
        ids: report.keys,
        batches: report.batches,
        damage: damage.collect(),
    })
}
