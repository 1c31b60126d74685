//! The wake-ups that concern more tasks than one slice can take, and how far each has come.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::wait::{Wait, Waiter, Waiters};

struct Progress {
    last_reason: Wait,
    /// Those who wait again stay behind this, so a pass comes to an end.
    last_woken: Option<(Wait, Waiter)>,
    /// Whether the same has happened again since the pass began.
    has_pass_left: bool,
}

/// By their first reasons.
#[derive(Default)]
pub(crate) struct PendingWakeUps(BTreeMap<Wait, Progress>);

impl PendingWakeUps {
    /// Leaves those who still wait for these reasons for later.
    pub(crate) fn defer(&mut self, reasons: RangeInclusive<Wait>) {
        let new = Progress { last_reason: *reasons.end(), last_woken: None, has_pass_left: false };
        self.0.entry(*reasons.start()).and_modify(|known| known.has_pass_left = true).or_insert(new);
    }

    /// Takes out the next waiter to wake.
    pub(crate) fn pop(&mut self, waiters: &mut Waiters) -> Option<Waiter> {
        loop {
            let mut entry = self.0.first_entry()?;
            let reasons = *entry.key()..=entry.get().last_reason;
            let progress = entry.get_mut();
            progress.last_woken = waiters.pop_after(&reasons, progress.last_woken);
            if let Some((_, waiter)) = progress.last_woken {
                return Some(waiter);
            } else if !std::mem::take(&mut progress.has_pass_left) {
                entry.remove();
            }
        }
    }

    /// Whether those who wait for this are yet to hear that it has happened.
    pub(crate) fn covers(&self, wait: Wait) -> bool {
        self.0.range(..=wait).any(|(_, progress)| wait <= progress.last_reason)
    }
}
