//! Opens a stopped member's data directory, to make it a single node's.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
pub use weirmq_cluster::Survivor;
use weirmq_store::OsDisk;

/// The directory is locked until the survivor is dropped.
pub fn open(data_dir: &Path) -> Result<Survivor> {
    Ok(Survivor::open(Arc::new(OsDisk::open_existing(data_dir)?), &crate::engine::Options::default())?)
}
