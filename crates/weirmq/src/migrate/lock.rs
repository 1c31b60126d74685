//! One migration at a time. Two would lose nothing, but would mix each queue's order, or pass messages back and forth.
//!
//! The lock is an exclusive queue at the source, so it ends with its process however that ends.

use std::time::Duration;

use anyhow::{Result, bail};
use weirmq_wire::{ReplyCode, Table};

use super::Migration;
use crate::shovel::closed::Closed;
use crate::shovel::link::{Link, QUERY_CHANNEL, declare_exclusive};

pub(super) const LOCK_QUEUE: &str = "weirmq.migrate";
/// A broker takes a moment to notice that the last run was killed.
const TRIES: u32 = 10;
const PAUSE: Duration = Duration::from_millis(200);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Lock {
    vhost: String,
    link: Link,
}

impl Lock {
    pub(super) async fn take(migration: &Migration<'_>, vhost: &str) -> Result<Self> {
        Ok(Self { vhost: vhost.to_owned(), link: declare(migration, vhost).await? })
    }

    /// Takes the lock again whenever its connection is lost, as in a restart of the source. It never returns.
    pub(super) async fn keep(&mut self, migration: &Migration<'_>) {
        loop {
            self.link.lost().await;
            self.link = loop {
                tokio::time::sleep(RETRY_INTERVAL).await;
                match declare(migration, &self.vhost).await {
                    Ok(link) => break link,
                    Err(error) => migration.progress.report(format!("{error:#}")),
                }
            };
        }
    }

    pub(super) async fn release(self) {
        // The queue goes with the connection in any case.
        drop(self.link.close().await);
    }
}

/// The queue lasts as long as the connection that this returns.
async fn declare(Migration { from, to, progress, .. }: &Migration<'_>, vhost: &str) -> Result<Link> {
    let is_locked = |error: &anyhow::Error| Closed::with(error, ReplyCode::ResourceLocked);
    let address = from.amqp.in_vhost(vhost);
    let connected = address.connect(progress).await;
    let mut link = connected.map_err(|error| error.context(format!("cannot connect to the source {address}")))?;
    let declaration = declare_exclusive(LOCK_QUEUE);
    for tried in 1..=TRIES {
        match link.call(QUERY_CHANNEL, declaration).await {
            Err(error) if is_locked(&error) && tried < TRIES => tokio::time::sleep(PAUSE).await,
            Err(error) if is_locked(&error) => bail!("another weirmq migrate is running from this source"),
            Err(error) if Closed::is_of_channel(&error) => {
                progress.say(&format!("cannot make sure that no other migration is running: {error}"));
                break;
            }
            Err(error) => return Err(error),
            Ok(_) => break,
        }
    }
    match to.amqp.in_vhost(vhost).connect(progress).await {
        Ok(mut other) => {
            if other.inspect(QUERY_CHANNEL, LOCK_QUEUE, Table::default()).await.is_err_and(|error| is_locked(&error)) {
                bail!("the source and the target are the same broker, or a migration is running from the target");
            }
            other.close().await?;
        }
        // The target may not have the vhost yet.
        Err(error) if Closed::with(&error, ReplyCode::NotAllowed) => {}
        Err(error) => return Err(error.context(format!("cannot connect to the target {}", to.amqp))),
    }
    Ok(link)
}
