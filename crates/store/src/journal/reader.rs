//! Reading the journal while it is being written, and keeping it past a checkpoint for that.

use std::ops::ControlFlow;
use std::sync::Arc;

use super::{JournalPool, Mark, Scan};
use crate::Result;
use crate::format::Name;

/// Reads synced batches, from any thread.
#[derive(Clone)]
pub struct JournalReader {
    pub(super) pool: Arc<JournalPool>,
}

impl JournalReader {
    /// Hands over each batch between two points with the point after it, until `each` has had enough.
    pub fn read(&self, from: Mark, until: Mark, mut each: impl FnMut(Mark, &[u8]) -> ControlFlow<()>) -> Result<()> {
        let names: Vec<Name> = (from.file..=until.file).map(Name::Journal).collect();
        let mut scan = Scan::new(&self.pool.volume.directory, &names, from);
        while scan.end().index < until.index {
            let (after, batch) = scan.next_synced()?;
            if each(after, batch).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Keeps the journal from this point on, whatever the checkpoints cover. That does not outlast a restart.
    pub fn keep_from(&self, mark: Mark) {
        self.pool.keep_from(mark.file);
    }
}
