//! Memory and disk, and the alarms that hold publishers while either is short.

use std::path::PathBuf;

use sysinfo::{MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::Engine;
use crate::config::Config;

/// What the broker uses and has left.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Resources {
    pub(crate) memory_bytes: u64,
    pub(crate) memory_limit_bytes: u64,
    pub(crate) disk_free_bytes: u64,
    pub(crate) disk_limit_bytes: u64,
    /// The next journal file could not be prepared, which is the first sign of a full disk.
    pub(super) room_is_short: bool,
    pub(super) checkpoint_is_stuck: bool,
    pub(super) journal_is_stuck: bool,
}

impl Resources {
    pub(crate) fn has_memory_alarm(&self) -> bool {
        self.memory_bytes > self.memory_limit_bytes
    }

    pub(crate) fn has_disk_alarm(&self) -> bool {
        self.disk_free_bytes < self.disk_limit_bytes
            || self.room_is_short
            || self.checkpoint_is_stuck
            || self.journal_is_stuck
    }

    /// In RabbitMQ's words.
    fn alarm(&self) -> Option<&'static str> {
        match (self.has_disk_alarm(), self.has_memory_alarm()) {
            (true, true) => Some("low on disk & memory"),
            (true, false) => Some("low on disk"),
            (false, true) => Some("low on memory"),
            (false, false) => None,
        }
    }
}

/// Measures [`Resources`].
pub(super) struct Gauges {
    system: System,
    data_dir: PathBuf,
    memory_limit_bytes: u64,
    disk_limit_bytes: u64,
}

impl Gauges {
    pub(super) fn new(config: &Config) -> Self {
        let mut system = System::new();
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        let total_bytes = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
        let (memory_limit_bytes, disk_limit_bytes) =
            (config.memory_high_watermark.bytes(total_bytes), config.disk_free_limit.bytes(total_bytes));
        Self { system, data_dir: config.data_dir.clone(), memory_limit_bytes, disk_limit_bytes }
    }

    pub(super) fn measure(&mut self, resources: &mut Resources) {
        let (own, memory) =
            (Pid::from_u32(std::process::id()), ProcessRefreshKind::nothing().without_tasks().with_memory());
        self.system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, memory);
        // At least one byte, so that a watermark of zero blocks publishing wherever the size is unknown.
        resources.memory_bytes = self.system.process(own).map_or(0, |process| process.memory()).max(1);
        resources.disk_free_bytes =
            rustix::fs::statvfs(&self.data_dir).map_or(u64::MAX, |disk| disk.f_bavail * disk.f_frsize);
        (resources.memory_limit_bytes, resources.disk_limit_bytes) = (self.memory_limit_bytes, self.disk_limit_bytes);
    }
}

impl Engine {
    /// Changes what is known, and raises or ends the alarm to match.
    pub(super) fn update_resources<T>(&self, update: impl FnOnce(&mut Resources) -> T) -> T {
        let mut resources = self.resources.lock();
        let (before, value) = (resources.alarm(), update(&mut resources));
        if resources.alarm() != before {
            let Resources { memory_bytes, memory_limit_bytes, disk_free_bytes, disk_limit_bytes, .. } = *resources;
            match resources.alarm() {
                Some(reason) => tracing::warn!(
                    memory_bytes,
                    memory_limit_bytes,
                    disk_free_bytes,
                    disk_limit_bytes,
                    "publishers are blocked: {reason}"
                ),
                None => tracing::info!("publishers are no longer blocked"),
            }
            self.lock().set_alarm(resources.alarm().map(str::to_owned));
        }
        value
    }
}
