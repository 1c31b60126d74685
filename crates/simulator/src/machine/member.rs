//! The engine of a cluster's member, which the cluster drives between the machine's own steps.

use std::ops::{Deref, DerefMut};

use weirmq_core::Now;
use weirmq_engine::{Driver, Storage};

use super::{Machine, Runner};

/// The driver, unless it is lent to the cluster.
pub(super) struct DriverSlot(Option<Box<Driver>>);

impl DriverSlot {
    pub(super) fn new(driver: Driver) -> Self {
        Self(Some(Box::new(driver)))
    }
}

impl Deref for DriverSlot {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        self.0.as_ref().expect("it is not lent")
    }
}

impl DerefMut for DriverSlot {
    fn deref_mut(&mut self) -> &mut Driver {
        self.0.as_mut().expect("it is not lent")
    }
}

impl Machine {
    /// The engine's files.
    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// Whether any of its workers has a step to take.
    pub fn can_work(&self) -> bool {
        self.workers.keys().any(|worker| self.can_step(Runner::Worker(*worker)))
    }

    /// Hands the driver to the cluster, with the time that its holds have to give it.
    pub fn lend_driver(&mut self) -> (Box<Driver>, Now) {
        (self.driver.0.take().expect("it is not lent"), self.now())
    }

    /// If the cluster `has_held` the driver, that ends as the machine's own holds do.
    pub fn return_driver(&mut self, driver: Box<Driver>, has_held: bool) {
        self.driver.0 = Some(driver);
        if has_held {
            self.take_lock();
            let (taken, committed) = self.broker().batches();
            self.activity.batches_taken = taken.0;
            (self.activity.batches_synced, self.activity.batches_reported) = (committed.0, committed.0);
            self.release_lock();
        }
    }
}
