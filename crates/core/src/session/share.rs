//! A connection's share of the memory budget in one direction. It covers what exceeds the unshared allowance.

use crate::budget::Holder;
use crate::context::Context;
use crate::wait::Wait;

/// Less traffic than this is no progress, so that heartbeats or a trickle cannot keep memory from others.
const PROGRESS_BYTES: u64 = 16 << 10;

pub(super) struct Share {
    holder: Holder,
    bytes: usize,
    is_waiting: bool,
    /// The connection's traffic in this direction when it last made progress.
    progress_at_bytes: u64,
}

/// Shares come in steps, so that most messages need not change them.
#[inline]
fn share_for(held_bytes: usize, context: &Context) -> usize {
    let step = context.limits.unshared_bytes.max(1);
    if held_bytes <= step { 0 } else { (held_bytes - step).next_multiple_of(step) }
}

impl Share {
    pub(super) fn new(holder: Holder) -> Self {
        Self { holder, bytes: 0, is_waiting: false, progress_at_bytes: 0 }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub(super) fn is_waiting(&self) -> bool {
        self.is_waiting
    }

    /// Makes it cover so much, before that is taken.
    #[inline]
    pub(super) fn reserve(&mut self, held_bytes: usize, context: &mut Context) -> Result<(), Wait> {
        let bytes = share_for(held_bytes, context);
        if bytes > self.bytes || self.is_waiting {
            self.is_waiting = true;
            context.reserve(self.holder, bytes)?;
            self.is_waiting = false;
            self.bytes = self.bytes.max(bytes);
        }
        Ok(())
    }

    /// Makes it cover what is really held.
    #[inline]
    pub(super) fn set(&mut self, held_bytes: usize, context: &mut Context) {
        // Most calls change nothing, and this spares them a division.
        if held_bytes > self.bytes && held_bytes - self.bytes <= context.limits.unshared_bytes {
            return;
        }
        let bytes = share_for(held_bytes, context);
        if bytes != self.bytes {
            self.bytes = bytes;
            context.set_share(self.holder, bytes);
        }
    }

    /// Gives it up, with its place in line.
    pub(super) fn release(&mut self, context: &mut Context) {
        self.bytes = 0;
        self.is_waiting = false;
        context.release_share(self.holder);
    }

    /// So many bytes have passed in all.
    #[inline]
    pub(super) fn note_traffic(&mut self, total_bytes: u64, context: &mut Context) {
        if total_bytes >= self.progress_at_bytes + PROGRESS_BYTES {
            self.progress_at_bytes = total_bytes;
            self.note_progress(context);
        }
    }

    #[inline]
    pub(super) fn note_progress(&self, context: &mut Context) {
        if self.bytes > 0 {
            context.budget.note_progress(self.holder, context.now.uptime);
        }
    }
}
