//! No checkpoint holds a batch that is not committed, since a later leader may never have that.

use weirmq_core::BatchIndex;
use weirmq_engine::Driver;
use weirmq_simulator::{Checked, promise};

/// Of one engine.
#[derive(Default)]
pub(crate) struct Cuts {
    /// The number of the last cut, and of the last batch that it holds.
    last: Option<(u64, BatchIndex)>,
    is_broken: bool,
}

impl Cuts {
    /// Lets the cluster act on the driver. Only such acts cut and commit, so it sees a checkpoint written between two.
    pub(crate) fn watch(&mut self, driver: &mut Driver, act: impl FnOnce(&mut Driver)) {
        let (next_cut, (_, committed)) = (driver.next_cut(), driver.broker().batches());
        if let Some((cut, _)) = self.last.filter(|(_, batch)| *batch > committed) {
            // This asks for no other, since that cut has ended or is on its way.
            self.is_broken |= driver.demand_checkpoint(cut) == Some(true);
        }
        act(driver);
        if driver.next_cut() > next_cut {
            self.last = Some((next_cut, driver.broker().batches().0));
        }
    }

    pub(crate) fn check(&self) -> Checked {
        promise!(!self.is_broken, "a checkpoint holds a batch that is not committed");
        Ok(())
    }
}
