//! Where a history takes place: on a single node, or on a cluster.

use std::ops::DerefMut;
use std::time::Duration;

use fastrand::Rng;

use crate::client::Client;
use crate::machine::Machine;
use crate::promise::Checked;
use crate::tally::Counter;

/// What a fault leaves to the history.
pub enum Disturbance {
    /// Nothing is left to do.
    Done,
    /// It may raise an alarm that takes a while to end.
    Lasting,
    /// The process is to be ended, and another is to serve.
    Restart,
    /// The calendar is to jump forwards or back.
    StepClock,
    /// Clients send nothing for so long.
    Wait(Duration),
    /// The members of a cluster are to be compared.
    Compare,
}

/// A single node or a cluster, which dereferences to the machine that the clients are connected to.
///
/// The provided methods suit a single node.
pub trait Site: DerefMut<Target = Machine> {
    /// Whether the machine is the leader of a cluster.
    fn is_cluster(&self) -> bool;

    /// What has been declared is durable, so faults may begin.
    fn begin(&mut self);

    /// Returns how much has passed, which is less if the clients should be heard first.
    fn pass_some(&mut self, time: Duration) -> Result<Duration, String>;

    /// Causes a random fault.
    fn disturb(&mut self, random: &mut Rng) -> Result<Disturbance, String>;

    /// Ends every fault.
    fn heal(&mut self) -> Checked;

    /// Whether the clients have to leave the machine, whatever its engine says.
    fn is_lost(&self) -> bool;

    /// The clients are about to leave the machine. Returns what has become of it.
    fn end(&mut self) -> Result<Counter, String>;

    /// Has another machine serve. Returns whether none has run in between. The clients stay with the old one.
    fn replace(&mut self, clients: Vec<Client>, random: &mut Rng) -> Result<bool, String>;

    /// Whether the machine waits for something that only time brings, such as a commit.
    fn is_waiting(&self) -> bool {
        false
    }

    /// Whether all is well again since the faults have ended. It fails if that takes too long.
    fn has_recovered(&mut self) -> Result<bool, String> {
        Ok(true)
    }

    /// No fault follows, so the machine has no reason to be lost.
    fn expect_calm(&mut self) {}

    /// What has to hold once all is drained and idle.
    fn check_end(&self) -> Checked {
        Ok(())
    }
}
