//! A Redis list or sorted set as a source.
//!
//! Items are read where they stand, and removed by value once they are confirmed. So there is no
//! second list to recover after a crash, and producers may go on pushing at either end.

use std::fmt;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, bail};
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, AsyncConnectionConfig, Client, RedisError};
use weirmq_client::Message;
use weirmq_client::lapin::BasicProperties;

use super::pump::{Item, Source};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const TIMEOUT: Duration = Duration::from_secs(30);
const PERSISTENT: u8 = 2;

/// A member that was given a new time while it was under way must stay for that time.
const REMOVE_UNLESS_RESCHEDULED: &str = "
    for i = 1, #ARGV, 2 do
        if tonumber(redis.call('ZSCORE', KEYS[1], ARGV[i]) or '') == tonumber(ARGV[i + 1]) then
            redis.call('ZREM', KEYS[1], ARGV[i])
        end
    end";

#[derive(Clone, Copy)]
pub(super) enum Shape {
    List { from_right: bool },
    SortedSet { milliseconds: bool },
}

pub(super) struct RedisKey {
    client: Client,
    key: String,
    shape: Shape,
}

impl RedisKey {
    pub(super) fn new(url: &str, key: &str, shape: Shape) -> Result<Self> {
        let client = Client::open(url).map_err(|error| anyhow!("expected a redis:// or rediss:// URL: {error}"))?;
        Ok(Self { client, key: key.to_owned(), shape })
    }
}

impl fmt::Display for RedisKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Redis key '{}' at {}", self.key.escape_debug(), self.client.get_connection_info().addr())
    }
}

pub(super) struct RedisSource {
    redis: MultiplexedConnection,
    key: String,
    shape: Shape,
    batch: isize,
    /// Stuck items stay at the front, so reading starts this far in.
    stuck: isize,
}

impl RedisSource {
    async fn count(&mut self) -> Result<isize> {
        Ok(match self.shape {
            Shape::List { .. } => self.redis.llen(&self.key).await?,
            Shape::SortedSet { .. } => self.redis.zcard(&self.key).await?,
        })
    }

    /// The wrong unit would send everything at once, or nothing ever.
    async fn check_unit(&mut self, milliseconds: bool) -> Result<()> {
        let earliest: Vec<(Vec<u8>, f64)> = self.redis.zrange_withscores(&self.key, 0, 0).await?;
        match earliest.first() {
            Some(&(_, score)) if milliseconds && (1e9..1e10).contains(&score) => {
                bail!("the score {score} looks like Unix seconds; leave out --milliseconds")
            }
            Some(&(_, score)) if !milliseconds && (1e12..1e13).contains(&score) => {
                bail!("the score {score} looks like Unix milliseconds; add --milliseconds")
            }
            _ => Ok(()),
        }
    }

    /// Values with their scores as Redis wrote them; a list has none.
    async fn read(&mut self) -> Result<Vec<(Vec<u8>, String)>> {
        let (first, last) = (self.stuck, self.stuck + self.batch - 1);
        match self.shape {
            Shape::List { from_right } => {
                let (start, stop) = if from_right { (-last - 1, -first - 1) } else { (first, last) };
                let mut values: Vec<Vec<u8>> = self.redis.lrange(&self.key, start, stop).await?;
                if from_right {
                    values.reverse();
                }
                Ok(values.into_iter().map(|value| (value, String::new())).collect())
            }
            Shape::SortedSet { milliseconds } => {
                let seconds = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?.as_secs_f64();
                let now = if milliseconds { seconds * 1000.0 } else { seconds };
                Ok(self.redis.zrangebyscore_limit_withscores(&self.key, "-inf", now, first, self.batch).await?)
            }
        }
    }
}

impl Source for RedisSource {
    type Address = RedisKey;
    /// The score.
    type Claim = String;

    async fn open(address: &RedisKey, batch: u16) -> Result<Self> {
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(Some(TIMEOUT)).set_response_timeout(Some(TIMEOUT));
        let redis = address.client.get_multiplexed_async_connection_with_config(&config).await?;
        let mut source =
            Self { redis, key: address.key.clone(), shape: address.shape, batch: batch as isize, stuck: 0 };
        source.count().await?;
        if let Shape::SortedSet { milliseconds } = source.shape {
            source.check_unit(milliseconds).await?;
        }
        Ok(source)
    }

    async fn take(&mut self) -> Result<Vec<Item<String>>> {
        let values = self.read().await?;
        if values.is_empty() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        let item = |(value, score)| {
            let message = Message::verbatim(value, BasicProperties::default().with_delivery_mode(PERSISTENT));
            Item { claim: score, routing_key: String::new(), message }
        };
        Ok(values.into_iter().map(item).collect())
    }

    /// A removal that failed is never repeated: if it did take effect, a second one would remove an equal, unsent item.
    async fn settle(&mut self, moved: Vec<Item<String>>, stuck: Vec<Item<String>>) -> Result<()> {
        self.stuck += stuck.len() as isize;
        if moved.is_empty() {
            return Ok(());
        }
        let mut removal = redis::pipe();
        match self.shape {
            Shape::List { from_right } => {
                for item in &moved {
                    removal.lrem(&self.key, if from_right { -1 } else { 1 }, item.message.body());
                }
            }
            Shape::SortedSet { .. } => {
                removal.cmd("EVAL").arg(REMOVE_UNLESS_RESCHEDULED).arg(1).arg(&self.key);
                for item in &moved {
                    removal.arg(item.message.body()).arg(&item.claim);
                }
            }
        }
        Ok(removal.exec_async(&mut self.redis).await?)
    }

    fn stuck(&self) -> usize {
        self.stuck as usize
    }

    fn offer_stuck_again(&mut self) {
        self.stuck = 0;
    }

    async fn is_drained(&mut self) -> Result<bool> {
        Ok(self.count().await? <= self.stuck)
    }

    async fn close(self) -> Result<()> {
        Ok(())
    }

    /// If Redis refuses removals, as a replica does, each new connection would send the same batch again.
    fn is_worth_reconnecting(error: &anyhow::Error) -> bool {
        error.downcast_ref().is_some_and(RedisError::is_io_error)
    }
}
