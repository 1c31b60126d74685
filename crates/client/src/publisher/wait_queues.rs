//! Delays on a broker that has only TTLs and dead letters.
//!
//! Such a broker expires only the head of a queue, so every message in one wait queue must wait equally long.
//! Stage `n` is a queue whose TTL is 2ⁿ ticks, behind a headers exchange of the same name. A delay is written
//! in binary, one header per set bit. A message with the stage's header waits in its queue; any other goes
//! straight on by the alternate exchange. The routing key is never touched.

use std::collections::HashSet;

use lapin::options::{ExchangeDeclareOptions, QueueBindOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{Channel, Connection, ExchangeKind};

use super::window::{Due, Envelope};
use crate::Result;
use crate::field::{short, table};
use crate::queue::{declare_exchange, declare_queue};

const TICK_MS: u32 = 10;
/// Begins the name of every queue, exchange and header used here.
const PREFIX: &str = "weirmq.wait.";
/// The exchange after the last stage, and the header that names the message's own exchange.
const EXIT: &str = "weirmq.wait.to";

/// What has been declared on this connection.
#[derive(Default)]
pub(super) struct WaitQueues {
    stages: u32,
    exits: HashSet<ShortString>,
}

impl WaitQueues {
    /// Readdresses a message to the first stage that it needs.
    pub(super) async fn divert(&mut self, connection: &Connection, envelope: Envelope, due: Due) -> Result<Envelope> {
        self.prepare(connection, stages_for(ticks(due)), &envelope.exchange).await?;
        // Declaring took time.
        let ticks = ticks(due);
        let Some(first) = stages_for(ticks).checked_sub(1) else { return Ok(envelope) };

        // A message that is being sent again still has the headers of its last wait.
        let mut headers =
            envelope.properties.headers().as_ref().map(|headers| headers.inner().clone()).unwrap_or_default();
        headers.retain(|name, _| !name.as_str().starts_with(PREFIX));
        for stage in (0..=first).filter(|stage| ticks >> stage & 1 == 1) {
            headers.insert(stage_name(stage).into(), true.into());
        }
        headers.insert(EXIT.into(), AMQPValue::LongString(envelope.exchange.as_str().into()));
        let properties = envelope.properties.with_headers(headers.into());
        Ok(Envelope { exchange: stage_name(first).into(), properties, ..envelope })
    }

    async fn prepare(&mut self, connection: &Connection, stages: u32, target: &ShortString) -> Result<()> {
        if stages == 0 || (stages <= self.stages && self.exits.contains(target)) {
            return Ok(());
        }
        // A refused declaration closes its channel, which must not be the one with messages on it.
        let channel = connection.create_channel().await?;
        declare_exit(&channel, target).await?;
        self.exits.insert(target.clone());
        for stage in self.stages..stages {
            declare_stage(&channel, stage).await?;
            self.stages = stage + 1;
        }
        Ok(channel.close(200, "OK".into()).await?)
    }
}

fn ticks(due: Due) -> u128 {
    due.remaining().as_nanos().div_ceil(u128::from(TICK_MS) * 1_000_000)
}

fn stages_for(ticks: u128) -> u32 {
    u128::BITS - ticks.leading_zeros()
}

fn ttl_ms(stage: u32) -> i64 {
    i64::from(TICK_MS) << stage
}

fn stage_name(stage: u32) -> String {
    format!("{PREFIX}{}ms", ttl_ms(stage))
}

async fn declare_stage(channel: &Channel, stage: u32) -> Result<()> {
    let name = stage_name(stage);
    let next = stage.checked_sub(1).map_or_else(|| EXIT.to_owned(), stage_name);
    let onward = table([("alternate-exchange", next.as_str().into())])?;
    declare_exchange(channel, &name, ExchangeKind::Headers, onward).await?;
    declare_wait_queue(channel, &name, ttl_ms(stage), &next).await?;
    bind(channel, &name, &name, table([(name.as_str(), true.into())])?).await
}

/// Nothing can be bound to the default exchange, so messages leave through a queue that expires them at once.
async fn declare_exit(channel: &Channel, target: &ShortString) -> Result<()> {
    if !target.is_empty() {
        let passive = ExchangeDeclareOptions { passive: true, ..Default::default() };
        channel.exchange_declare(target.clone(), ExchangeKind::Direct, passive, FieldTable::default()).await?;
    }
    let name = format!("{EXIT}.{}", if target.is_empty() { "amq.default" } else { target.as_str() });
    declare_exchange(channel, EXIT, ExchangeKind::Headers, FieldTable::default()).await?;
    declare_wait_queue(channel, &name, 0, target.as_str()).await?;
    bind(channel, &name, EXIT, table([(EXIT, target.as_str().into())])?).await
}

async fn declare_wait_queue(channel: &Channel, name: &str, ttl_ms: i64, next: &str) -> Result<()> {
    let arguments = table([("x-message-ttl", ttl_ms.into()), ("x-dead-letter-exchange", next.into())])?;
    declare_queue(channel, name, arguments).await
}

async fn bind(channel: &Channel, queue: &str, exchange: &str, matching: FieldTable) -> Result<()> {
    let queue = short("a queue name", queue)?;
    Ok(channel.queue_bind(queue, exchange.into(), "".into(), QueueBindOptions::default(), matching).await?)
}
