//! The memory that a request may use. Large amounts come from the broker's budget, and small ones never wait for them.
//!
//! A request that holds a share drops it before it waits for another of that direction.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{App, Problem};
use crate::engine::MemoryShare;
use weirmq_core::Direction;

/// The limit on connections bounds the sum of these.
pub(super) const FREE_BYTES: usize = 32 << 10;
pub(super) const SMALL_BYTES: usize = 2 << 20;
/// What the small shares have between them. When it is taken, they wait like large ones.
const ALL_SMALL_BYTES: usize = 16 << 20;
/// Enough for a message of the usual `max_message_size` as JSON, however low the watermark is.
const MIN_MOST_HELD_BYTES: usize = 33 << 20;
/// An id, with room for a second list of them.
const ID_BYTES: usize = 32;

pub(super) struct SmallShares(Arc<Semaphore>);

impl Default for SmallShares {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(ALL_SMALL_BYTES)))
    }
}

#[derive(Default)]
pub(super) enum Share {
    #[default]
    Free,
    Small(OwnedSemaphorePermit),
    Large(MemoryShare),
}

impl Share {
    /// Corrects an estimate. Only a share that is not of the broker's budget may have to wait, in order to grow.
    pub(super) async fn resize(&mut self, app: &App, direction: Direction, bytes: usize) {
        match self {
            Self::Large(share) => share.resize(bytes),
            Self::Small(permit) if bytes <= permit.num_permits() => drop(permit.split(permit.num_permits() - bytes)),
            Self::Free | Self::Small(_) => {
                *self = Self::Free;
                *self = app.share(direction, bytes).await;
            }
        }
    }
}

impl App {
    pub(super) async fn share(&self, direction: Direction, bytes: usize) -> Share {
        if bytes <= FREE_BYTES {
            Share::Free
        } else if bytes <= SMALL_BYTES
            && let Ok(permit) = self.small_shares.0.clone().try_acquire_many_owned(bytes as u32)
        {
            Share::Small(permit)
        } else {
            Share::Large(self.engine.reserve(direction, bytes).await)
        }
    }

    /// The most that one request may bring or fetch. It may overdraw the budget with a few copies of that.
    pub(super) fn most_held_bytes(&self) -> usize {
        let eighth = self.engine.resources().measured.memory_limit_bytes / 8;
        usize::try_from(eighth).unwrap_or(usize::MAX).max(MIN_MOST_HELD_BYTES)
    }

    /// What it takes to go through the ids of all that there is.
    pub(super) fn id_bytes(&self) -> usize {
        self.monitor.objects() * ID_BYTES
    }

    /// For an answer that does so, and needs `more_bytes` besides.
    pub(super) async fn share_for_ids(&self, more_bytes: usize) -> Share {
        self.share(Direction::Out, self.id_bytes() + more_bytes).await
    }

    /// Makes a part of an answer whose size shows only then. If there is no room, it is dropped, and made again once
    /// there is. So that few are without a share at once, `make` must not wait, except in [`Self::run_blocking`].
    pub(super) async fn with_share<T, F: Future<Output = Result<T, Problem>>>(
        &self,
        make: impl Fn() -> F,
        bytes_of: impl Fn(&T) -> usize,
    ) -> Result<(T, Share), Problem> {
        let first = make().await?;
        let bytes = bytes_of(&first);
        if let Some(share) = self.share(Direction::Out, bytes).now_or_never() {
            return Ok((first, share));
        }
        drop(first);
        let mut share = self.share(Direction::Out, bytes).await;
        let second = make().await?;
        share.resize(self, Direction::Out, bytes_of(&second)).await;
        Ok((second, share))
    }
}
