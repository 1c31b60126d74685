//! What outlasts a process: the disk, the clocks and the configuration.

use std::time::Duration;

use weirmq_engine::{Host, Measurement, Options};
use weirmq_store::fake::FakeDisk;

const EPOCH_MS: u64 = 1_800_000_000_000;

/// What a machine is booted on. A clone shares the disk.
#[derive(Clone)]
pub struct Hardware {
    /// It holds the data directory.
    pub disk: FakeDisk,
    /// The virtual time, which runs on through restarts.
    pub elapsed: Duration,
    /// How far the calendar has been stepped.
    pub offset_ms: i64,
    /// The engine's configuration.
    pub options: Options,
    /// The broker checks itself after one hold in so many, since that takes as long as the broker is large.
    pub check_every: u64,
    /// Whether the gauge finds memory short when it next looks.
    pub is_memory_short: bool,
    /// The same for room on the disk.
    pub is_disk_short: bool,
}

impl Hardware {
    /// With budgets so small that a few dozen messages need the disk.
    pub fn new(seed: u64) -> Self {
        let broker = weirmq_core::Options {
            fresh_budget_bytes: 8 << 10,
            cold_budget_bytes: 4 << 10,
            seed,
            ..weirmq_core::Options::default()
        };
        Self {
            disk: FakeDisk::new(seed),
            elapsed: Duration::ZERO,
            offset_ms: 0,
            options: Options { broker, store: weirmq_store::Options::tiny(), ..Options::default() },
            check_every: 1,
            is_memory_short: false,
            is_disk_short: false,
        }
    }

    /// Ends every fault of the disk and of memory.
    pub fn heal(&mut self) {
        self.disk.fail_writes(0.0);
        self.disk.fail_syncs(0.0);
        self.disk.set_capacity(None);
        self.disk.revive();
        (self.is_memory_short, self.is_disk_short) = (false, false);
    }

    /// The calendar, in milliseconds since 1970.
    pub fn wall_ms(&self) -> u64 {
        (EPOCH_MS + self.elapsed.as_millis() as u64).saturating_add_signed(self.offset_ms)
    }
}

impl Host for Hardware {
    fn measure(&self) -> Measurement {
        Measurement {
            memory_bytes: if self.is_memory_short { 2 << 30 } else { 0 },
            memory_limit_bytes: 1 << 30,
            disk_free_bytes: if self.is_disk_short { 0 } else { 2 << 30 },
            disk_limit_bytes: 1 << 30,
        }
    }
}
