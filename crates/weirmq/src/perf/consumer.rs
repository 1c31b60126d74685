//! One consuming connection: it counts, times and acknowledges what each read brings.

use std::sync::Arc;

use anyhow::Result;
use weirmq_wire::{ContentHeader, Method, Table};

use super::Options;
use super::connection::{Address, Connection, Received};
use super::trial::{Phase, Trial};

/// A broker keeps deadlines in whole milliseconds, so less than that is not early.
const EARLY_US: u64 = 1000;

pub(super) async fn connect(address: &Address, options: &Options, queue: &str) -> Result<Connection> {
    let mut connection = address.connect().await?;
    if !options.auto_ack {
        connection.call(Method::BasicQos { prefetch_size: 0, prefetch_count: options.prefetch, global: false }).await?;
    }
    let (no_ack, [no_local, exclusive, no_wait], arguments) = (options.auto_ack, [false; 3], Table::default());
    let consumer_tag = "perf";
    connection
        .call(Method::BasicConsume { queue, consumer_tag, no_local, no_ack, exclusive, no_wait, arguments })
        .await?;
    Ok(connection)
}

pub(super) async fn run(mut connection: Connection, trial: Arc<Trial>) -> Result<()> {
    let (mut phase, mut delivery, mut stamps) = (trial.phase.subscribe(), Delivery::default(), Vec::new());
    while *phase.borrow_and_update() != Phase::Over {
        let mut last_tag = None;
        connection.frames(|received| {
            if delivery.take(received)? {
                last_tag = Some(delivery.tag);
                stamps.push(delivery.sent_unix_us.unwrap_or(0));
            }
            Ok(true)
        })?;
        if let Some(delivery_tag) = last_tag {
            if !trial.options.auto_ack {
                connection.send(Method::BasicAck { delivery_tag, multiple: true });
            }
            record(&trial, &stamps);
            stamps.clear();
        }
        tokio::select! {
            exchanged = connection.exchange() => exchanged?,
            _ = phase.changed() => {}
        }
    }
    connection.close().await
}

fn record(trial: &Trial, stamps: &[u64]) {
    let (now_us, delay_us) = (trial.now_us(), trial.options.delay.unwrap_or_default().as_micros() as u64);
    let mut tally = trial.tally();
    tally.consumed.add(stamps.len() as u64, now_us);
    // What an earlier run left in the queue says nothing about latency.
    for sent_us in stamps.iter().filter_map(|stamp| stamp.checked_sub(trial.start_unix_us)) {
        let due_us = sent_us.saturating_add(delay_us);
        tally.early += u64::from(due_us >= now_us + EARLY_US);
        tally.delivery_us.saturating_record(now_us.saturating_sub(due_us));
    }
}

/// The message whose frames are coming.
#[derive(Default)]
struct Delivery {
    tag: u64,
    missing_bytes: u64,
    sent_unix_us: Option<u64>,
}

impl Delivery {
    /// Whether this frame completes the message.
    fn take(&mut self, received: Received<'_>) -> Result<bool> {
        match received {
            Received::Method(Method::BasicDeliver { delivery_tag, .. }) => {
                *self = Self { tag: delivery_tag, ..Self::default() };
                return Ok(false);
            }
            Received::Method(_) => return Ok(false),
            Received::Header(header) => self.missing_bytes = ContentHeader::decode(header)?.body_bytes,
            Received::Body(body) => {
                self.sent_unix_us = self.sent_unix_us.or(body.first_chunk().copied().map(u64::from_be_bytes));
                self.missing_bytes = self.missing_bytes.saturating_sub(body.len() as u64);
            }
        }
        Ok(self.missing_bytes == 0)
    }
}
