//! Large payloads. Each is a block of its own, so that finding a key never reads one.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// Payloads that nobody else holds any more are let go each time that this much has been lent.
const SWEEP_BYTES: usize = 4 << 20;

/// Where in its table a large payload's block is.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct PayloadPlace {
    pub(super) offset: u64,
    pub(super) length: u32,
}

/// The table and the offset that a large payload was read from.
pub(super) type Origin = (u64, u64);

/// The large payloads that a new table has, and that later entries may share.
#[derive(Default)]
pub(super) struct WrittenPayloads {
    /// Holding each payload keeps its address from being reused.
    by_address: FxHashMap<usize, (PayloadPlace, Arc<[u8]>)>,
    by_origin: FxHashMap<Origin, PayloadPlace>,
    unswept_bytes: usize,
}

impl WrittenPayloads {
    pub(super) fn find(&self, payload: &Arc<[u8]>, origin: Option<Origin>) -> Option<PayloadPlace> {
        match origin {
            Some(origin) => self.by_origin.get(&origin).copied(),
            None => self.by_address.get(&payload.as_ptr().addr()).map(|(place, _)| *place),
        }
    }

    /// Remembers a payload that was copied from a table, or with `lend` one that somebody else holds too.
    pub(super) fn note(&mut self, payload: &Arc<[u8]>, origin: Option<Origin>, place: PayloadPlace, lend: bool) {
        if let Some(origin) = origin {
            self.by_origin.insert(origin, place);
        } else if lend && Arc::strong_count(payload) > 1 {
            self.unswept_bytes += payload.len();
            if self.unswept_bytes >= SWEEP_BYTES {
                self.by_address.retain(|_, (_, held)| Arc::strong_count(held) > 1);
                self.unswept_bytes = 0;
            }
            self.by_address.insert(payload.as_ptr().addr(), (place, payload.clone()));
        }
    }
}
