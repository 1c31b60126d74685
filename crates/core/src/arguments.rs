//! The account of long arguments. They stay in memory for as long as their queue, exchange, binding or consumer does.

use weirmq_wire::TableBuf;

use crate::error::{Error, refuse};

/// So much of each table is part of what its owner takes anyway.
const FREE_BYTES: usize = 1 << 10;

pub(crate) struct ArgumentAccount {
    limit_bytes: usize,
    used_bytes: usize,
}

fn counted_bytes(arguments: &TableBuf) -> usize {
    arguments.as_table().as_bytes().len().saturating_sub(FREE_BYTES)
}

impl ArgumentAccount {
    pub(crate) fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, used_bytes: 0 }
    }

    /// Refuses long arguments for which there is no room. A recovery does not ask.
    pub(crate) fn require_room(&self, arguments: &TableBuf) -> Result<(), Error> {
        let (bytes, limit_bytes) = (counted_bytes(arguments), self.limit_bytes);
        if bytes > 0 && self.used_bytes + bytes > limit_bytes {
            refuse!(
                PreconditionFailed,
                "the arguments of all queues, exchanges, bindings and consumers, beyond {FREE_BYTES} bytes each, are \
                 over the limit of {limit_bytes} bytes; shorten these, or raise argument_memory_limit"
            );
        }
        Ok(())
    }

    pub(crate) fn add(&mut self, arguments: &TableBuf) {
        self.used_bytes += counted_bytes(arguments);
    }

    /// It saturates because a salvage may have lost the record that added them.
    pub(crate) fn remove(&mut self, arguments: &TableBuf) {
        self.used_bytes = self.used_bytes.saturating_sub(counted_bytes(arguments));
    }
}
