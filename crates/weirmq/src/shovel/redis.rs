//! A Redis list or sorted set as a source.
//!
//! Items are read where they stand, and removed by value once they are confirmed. So there is no
//! second list to recover after a crash, and producers may go on pushing at either end.

use std::fmt;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail};
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, AsyncConnectionConfig, Client, ConnectionAddr, RedisError};
use tokio_rustls::TlsConnector;

use super::message::Message;
use super::source::{BATCH_BYTES, Backlog, Demand, Item, MAX_STUCK, Source};
use crate::cli::tls::{Tls, dial};

const TIMEOUT: Duration = Duration::from_secs(30);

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

pub(super) struct RedisSource {
    client: Client,
    tls: Option<TlsConnector>,
    redis: Option<MultiplexedConnection>,
    key: String,
    shape: Shape,
    batch: u16,
    /// The size of the largest item in the last batch.
    item_bytes: usize,
    /// Stuck items stay at the front, so reading starts this far in.
    stuck: isize,
}

impl fmt::Display for RedisSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Redis key '{}' at {}", self.key.escape_debug(), self.client.get_connection_info().addr())
    }
}

impl RedisSource {
    pub(super) fn new(url: &str, key: &str, shape: Shape, batch: u16, tls: &Tls) -> Result<Self> {
        let client = Client::open(url).map_err(|error| anyhow!("expected a redis:// or rediss:// URL: {error}"))?;
        let has_tls = matches!(client.get_connection_info().addr(), ConnectionAddr::TcpTls { .. });
        let tls = has_tls.then(|| tls.connector()).transpose()?;
        Ok(Self { client, tls, redis: None, key: key.to_owned(), shape, batch, item_bytes: 0, stuck: 0 })
    }

    fn redis(&self) -> Result<MultiplexedConnection> {
        self.redis.clone().context("the connection is gone")
    }

    async fn open(&self) -> Result<MultiplexedConnection> {
        let (info, config) = (self.client.get_connection_info(), AsyncConnectionConfig::new());
        let config = config.set_connection_timeout(Some(TIMEOUT)).set_response_timeout(Some(TIMEOUT));
        // The library's own TLS fails on a machine whose certificate store cannot be read, whatever else it is given.
        let ConnectionAddr::TcpTls { host, port, .. } = info.addr() else {
            return Ok(self.client.get_multiplexed_async_connection_with_config(&config).await?);
        };
        let stream =
            tokio::time::timeout(TIMEOUT, dial(host, *port, self.tls.as_ref())).await.context("no answer")??;
        let (redis, driver) = MultiplexedConnection::new_with_config(info.redis_settings(), stream, config).await?;
        tokio::spawn(driver);
        Ok(redis)
    }

    /// The wrong unit would send everything at once, or nothing ever.
    async fn check_unit(&mut self, milliseconds: bool) -> Result<()> {
        let earliest: Vec<(Vec<u8>, f64)> = self.redis()?.zrange_withscores(&self.key, 0, 0).await?;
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
    async fn read(&mut self, count: isize) -> Result<Vec<(Vec<u8>, String)>> {
        let (first, last) = (self.stuck, self.stuck + count - 1);
        match self.shape {
            Shape::List { from_right } => {
                let (start, stop) = if from_right { (-last - 1, -first - 1) } else { (first, last) };
                let mut values: Vec<Vec<u8>> = self.redis()?.lrange(&self.key, start, stop).await?;
                if from_right {
                    values.reverse();
                }
                Ok(values.into_iter().map(|value| (value, String::new())).collect())
            }
            Shape::SortedSet { milliseconds } => {
                let seconds = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH)?.as_secs_f64();
                let now = if milliseconds { seconds * 1000.0 } else { seconds };
                Ok(self.redis()?.zrangebyscore_limit_withscores(&self.key, "-inf", now, first, count).await?)
            }
        }
    }
}

impl Source for RedisSource {
    /// The score.
    type Claim = String;
    /// A member is waited for until it is due.
    const STALL_TIMEOUT: Duration = Duration::MAX;

    async fn connect(&mut self) -> Result<()> {
        (self.redis, self.stuck) = (Some(self.open().await?), 0);
        match self.shape {
            Shape::SortedSet { milliseconds } => self.check_unit(milliseconds).await,
            Shape::List { .. } => Ok(()),
        }
    }

    async fn take(&mut self, demand: Demand) -> Result<Vec<Item<String>>> {
        let count = match demand {
            Demand::AtMost(0) => return Ok(Vec::new()),
            Demand::AtMost(count) => count,
            Demand::Flow => self.batch,
        };
        let fitting = BATCH_BYTES / self.item_bytes.max(1);
        let values = self.read(fitting.clamp(1, count.into()) as isize).await?;
        self.item_bytes = values.iter().map(|(value, _)| value.len()).max().unwrap_or(self.item_bytes);
        Ok(values.into_iter().map(|(value, claim)| Item { claim, message: Message::persistent(value) }).collect())
    }

    fn has_more_on_its_way(&self) -> bool {
        false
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
                    removal.lrem(&self.key, if from_right { -1 } else { 1 }, &item.message.body);
                }
            }
            Shape::SortedSet { .. } => {
                removal.cmd("EVAL").arg(REMOVE_UNLESS_RESCHEDULED).arg(1).arg(&self.key);
                for item in &moved {
                    removal.arg(&item.message.body).arg(&item.claim);
                }
            }
        }
        Ok(removal.exec_async(&mut self.redis()?).await?)
    }

    fn stuck(&self) -> usize {
        self.stuck as usize
    }

    fn holds_too_much(&self) -> bool {
        self.stuck() >= MAX_STUCK
    }

    fn may_drop_returns(&self) -> bool {
        false
    }

    fn offer_stuck_again(&mut self) {
        self.stuck = 0;
    }

    async fn backlog(&mut self) -> Result<Backlog> {
        let count: u64 = match self.shape {
            Shape::List { .. } => self.redis()?.llen(&self.key).await?,
            Shape::SortedSet { .. } => self.redis()?.zcard(&self.key).await?,
        };
        Ok(Backlog { ready: count.saturating_sub(self.stuck() as u64), delayed: 0, is_paused: false, consumers: 0 })
    }

    async fn give_back(&mut self) -> Result<()> {
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        Ok(())
    }

    /// If Redis refuses removals, as a replica does, each new connection would send the same batch again.
    fn is_worth_reconnecting(error: &anyhow::Error) -> bool {
        error.downcast_ref().is_some_and(RedisError::is_io_error)
    }
}
