//! Stores that remember which messages are finished.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Why a store could not answer.
pub type StoreError = Box<dyn std::error::Error + Send + Sync>;

/// Remembers the ids of finished messages, for [`Worker::skip_duplicates`](crate::Worker::skip_duplicates).
pub trait IdStore: Send + Sync + 'static {
    /// Whether `id` was remembered. While this fails, the message waits and uses up no attempt.
    fn contains(&self, id: &str) -> impl Future<Output = Result<bool, StoreError>> + Send;

    /// Remembers `id`. It is called only after the handler has answered done.
    fn remember(&self, id: &str) -> impl Future<Output = Result<(), StoreError>> + Send;
}

/// The most recent ids, in this process. Clones share them.
///
/// ```
/// use weirmq_client::{IdStore, MemoryStore, StoreError};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), StoreError> {
/// let store = MemoryStore::new(2);
/// for id in ["a", "b", "b", "c"] {
///     store.remember(id).await?;
/// }
/// assert!(!store.contains("a").await?);
/// assert!(store.contains("b").await? && store.contains("c").await?);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct MemoryStore {
    capacity: usize,
    recent: Arc<Mutex<Recent>>,
}

#[derive(Debug, Default)]
struct Recent {
    ids: HashSet<Arc<str>>,
    oldest_first: VecDeque<Arc<str>>,
}

impl MemoryStore {
    /// A store that forgets its oldest id once it holds more than `capacity`.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, recent: Arc::default() }
    }

    fn recent(&self) -> MutexGuard<'_, Recent> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl IdStore for MemoryStore {
    async fn contains(&self, id: &str) -> Result<bool, StoreError> {
        Ok(self.recent().ids.contains(id))
    }

    async fn remember(&self, id: &str) -> Result<(), StoreError> {
        let (id, mut recent) = (Arc::<str>::from(id), self.recent());
        if recent.ids.insert(id.clone()) {
            recent.oldest_first.push_back(id);
        }
        if recent.ids.len() > self.capacity
            && let Some(oldest) = recent.oldest_first.pop_front()
        {
            recent.ids.remove(&oldest);
        }
        Ok(())
    }
}

/// Ids in Redis, shared by all workers and kept across restarts. Needs the `redis` feature.
#[cfg(feature = "redis")]
#[derive(Clone)]
pub struct RedisStore {
    redis: redis::aio::ConnectionManager,
    prefix: String,
    keep_ms: u64,
}

#[cfg(feature = "redis")]
impl RedisStore {
    /// Connects to `url`. Each id becomes the key `PREFIX` + id, which expires after `keep`.
    pub async fn connect(url: &str, prefix: impl Into<String>, keep: std::time::Duration) -> Result<Self, StoreError> {
        let keep_ms = u64::try_from(keep.as_millis())?.max(1);
        let redis = redis::Client::open(url)?.get_connection_manager().await?;
        Ok(Self { redis, prefix: prefix.into(), keep_ms })
    }
}

#[cfg(feature = "redis")]
impl IdStore for RedisStore {
    async fn contains(&self, id: &str) -> Result<bool, StoreError> {
        Ok(redis::AsyncCommands::exists(&mut self.redis.clone(), format!("{}{id}", self.prefix)).await?)
    }

    async fn remember(&self, id: &str) -> Result<(), StoreError> {
        let key = format!("{}{id}", self.prefix);
        Ok(redis::AsyncCommands::pset_ex(&mut self.redis.clone(), key, 1, self.keep_ms).await?)
    }
}
