//! What a backup asks of the engine: a new checkpoint, and then its files.

use std::time::Duration;

use weirmq_store::backup::{Inventory, Sender};

use super::Engine;

const POLL_EVERY: Duration = Duration::from_millis(5);

impl Engine {
    /// Waits until a checkpoint holds all that has happened so far. Returns false if that could not be written.
    /// If the engine ends first, this stays pending.
    pub async fn checkpoint(&self) -> bool {
        let cut = self.lock().state().driver.next_cut();
        loop {
            if let Some(is_written) = self.lock().state().driver.demand_checkpoint(cut) {
                return is_written;
            }
            tokio::time::sleep(POLL_EVERY).await;
        }
    }

    /// Pins the last checkpoint, unless the engine has stopped. It blocks.
    pub fn begin_backup(&self, inventory: Inventory) -> Option<weirmq_store::Result<Sender>> {
        self.storage.read().as_ref().map(|storage| storage.begin_backup(inventory))
    }
}
