//! Memory and disk, and the alarms that block publishers while either is short or the disk hangs.

use weirmq_core::Broker;

use crate::job::Measurement;

/// What the broker uses and has left.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resources {
    /// As last measured.
    pub measured: Measurement,
    /// The next journal file could not be prepared, which is the first sign of a full disk.
    pub(super) allocation_has_failed: bool,
    pub(super) checkpoint_has_failed: bool,
    pub(super) journal_is_full: bool,
    pub(super) sync_is_stalled: bool,
}

impl Resources {
    /// Whether memory is over its watermark.
    pub fn has_memory_alarm(&self) -> bool {
        self.measured.memory_bytes > self.measured.memory_limit_bytes
    }

    /// Whether the disk is short of space or has stalled.
    pub fn has_disk_alarm(&self) -> bool {
        self.is_disk_short() || self.sync_is_stalled
    }

    /// Whether a sync of the journal has been under way for seconds.
    pub fn is_disk_stalled(&self) -> bool {
        self.sync_is_stalled
    }

    pub(super) fn is_disk_short(&self) -> bool {
        self.measured.disk_free_bytes < self.measured.disk_limit_bytes
            || self.allocation_has_failed
            || self.checkpoint_has_failed
            || self.journal_is_full
    }

    /// In RabbitMQ's words, where it has any.
    fn alarm(&self) -> Option<&'static str> {
        match (self.is_disk_short(), self.has_memory_alarm()) {
            (true, true) => Some("low on disk & memory"),
            (true, false) => Some("low on disk"),
            (false, true) => Some("low on memory"),
            (false, false) => self.sync_is_stalled.then_some("waiting for a stalled disk"),
        }
    }

    /// Raises or ends the broker's alarm to match.
    pub(super) fn announce(&self, broker: &mut Broker) {
        let alarm = self.alarm();
        if alarm != broker.hub().alarm() {
            broker.set_alarm(alarm.map(str::to_owned));
        }
    }

    /// Logs a change of the alarm. Call it without holding the driver, since the log may be on the disk that hangs.
    pub(crate) fn log_change_from(&self, before: &Self) {
        let alarm = self.alarm();
        if alarm == before.alarm() {
            return;
        }
        let Measurement { memory_bytes, memory_limit_bytes, disk_free_bytes, disk_limit_bytes } = self.measured;
        match alarm {
            Some(reason) => tracing::warn!(
                memory_bytes,
                memory_limit_bytes,
                disk_free_bytes,
                disk_limit_bytes,
                "publishers are blocked: {reason}"
            ),
            None => tracing::info!("publishers are no longer blocked"),
        }
    }
}
