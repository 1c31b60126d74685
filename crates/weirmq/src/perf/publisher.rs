//! One publishing connection: as many messages as its rate, its window and the socket allow.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep_until};
use weirmq_wire::{FRAME_OVERHEAD_BYTES, Method, Properties, Short, TableBuf, Value, write_body, write_content_header};

use super::confirms::Unconfirmed;
use super::connection::{Address, CHANNEL, Connection, Received};
use super::trial::{Phase, Trial};
use super::{Options, STAMP_BYTES};

const BATCH_BYTES: usize = 64 << 10;

pub(super) async fn connect(address: &Address, options: &Options) -> Result<Connection> {
    let mut connection = address.connect().await?;
    if options.confirm.is_some() {
        connection.call(Method::ConfirmSelect { no_wait: false }).await?;
    }
    Ok(connection)
}

pub(super) async fn run(mut connection: Connection, trial: Arc<Trial>, index: u16) -> Result<()> {
    let (options, mut phase) = (&trial.options, trial.phase.subscribe());
    let share = Share { index: index.into(), publishers: options.publishers.into() };
    let (mut message, stamp_at) = encode(&trial, connection.frame_max);
    let batch = (BATCH_BYTES / message.len()).max(1) as u64;
    let quota = options.count.map_or(u64::MAX, |count| share.of(count));
    let (mut sent, mut unconfirmed) = (0, Unconfirmed::default());
    loop {
        let publishing = sent < quota && *phase.borrow_and_update() == Phase::Publishing;
        if !publishing && unconfirmed.count() == 0 {
            break;
        }
        let room = options.confirm.map_or(u64::MAX, |window| u64::from(window) - unconfirmed.count());
        let mut wake = None;
        if publishing && room > 0 && connection.output.is_empty() {
            let now_us = trial.now_us();
            let due = options.rate.map_or(u64::MAX, |rate| share.due_by(now_us, rate));
            let messages = batch.min(room).min(quota - sent).min(due.saturating_sub(sent));
            message[stamp_at..][..STAMP_BYTES].copy_from_slice(&(trial.start_unix_us + now_us).to_be_bytes());
            (0..messages).for_each(|_| connection.output.extend_from_slice(&message));
            sent += messages;
            unconfirmed.add(if options.confirm.is_some() { messages } else { 0 }, now_us);
            trial.tally().published.add(messages, now_us);
            wake = options.rate.filter(|_| messages == 0).map(|rate| trial.start + share.time_of(sent, rate));
        }
        tokio::select! {
            exchanged = connection.exchange() => exchanged?,
            () = async { sleep_until(wake.unwrap_or_else(Instant::now)).await }, if wake.is_some() => {}
            _ = phase.changed() => {}
        }
        read_confirms(&mut connection, &mut unconfirmed, &trial)?;
    }
    connection.close().await?;
    // Only now has the broker taken what lay in the sockets' buffers.
    let mut tally = trial.tally();
    tally.published.last_us = trial.now_us();
    Ok(())
}

fn read_confirms(connection: &mut Connection, unconfirmed: &mut Unconfirmed, trial: &Trial) -> Result<()> {
    let (now_us, mut tally) = (trial.now_us(), trial.tally());
    connection.frames(|received| {
        match received {
            Received::Method(Method::BasicAck { delivery_tag, multiple }) => {
                unconfirmed.settle(delivery_tag, multiple, |sent_us| {
                    tally.confirmed.add(1, now_us);
                    tally.confirm_us.saturating_record(now_us - sent_us);
                });
            }
            Received::Method(Method::BasicNack { delivery_tag, multiple, .. }) => {
                unconfirmed.settle(delivery_tag, multiple, |_| tally.nacked += 1);
            }
            _ => {}
        }
        Ok(true)
    })
}

/// The frames of one message, and where in them the body starts.
fn encode(trial: &Trial, frame_max: u32) -> (Vec<u8>, usize) {
    let Trial { options, topology, .. } = trial;
    let headers = options.delay.map(|delay| TableBuf::new().with("x-delay", Value::I64(delay.as_millis() as i64)));
    let (headers, delivery_mode) = (headers.as_ref().map(TableBuf::as_table), options.persistent.then_some(2));
    let (mut properties, mut frames) = (Vec::new(), Vec::new());
    Properties { headers, delivery_mode, ..Properties::default() }.encode(&mut properties);

    let (exchange, routing_key) = (Short(topology.exchange.as_bytes()), Short(topology.queue.as_bytes()));
    Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false }
        .write_frame(&mut frames, CHANNEL);
    write_content_header(&mut frames, CHANNEL, options.size as usize, &properties);
    // All of a frame's overhead but its end octet stands before the payload.
    let body_at = frames.len() + FRAME_OVERHEAD_BYTES - 1;
    write_body(&mut frames, CHANNEL, &vec![b'.'; options.size as usize], frame_max);
    (frames, body_at)
}

/// Publishers take the trial's messages in turn, so that together they keep an even pace.
struct Share {
    index: u64,
    publishers: u64,
}

impl Share {
    /// How many of the trial's first `messages` are this publisher's.
    fn of(&self, messages: u64) -> u64 {
        messages.saturating_sub(self.index).div_ceil(self.publishers)
    }

    fn due_by(&self, now_us: u64, rate: u32) -> u64 {
        self.of((u128::from(now_us) * u128::from(rate) / 1_000_000) as u64 + 1)
    }

    /// When this publisher's next message is due, after it has sent `sent`.
    fn time_of(&self, sent: u64, rate: u32) -> Duration {
        let earlier_messages = u128::from(sent * self.publishers + self.index);
        Duration::from_micros((earlier_messages * 1_000_000).div_ceil(rate.into()) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::Share;

    const SHARES: [Share; 3] =
        [Share { index: 0, publishers: 3 }, Share { index: 1, publishers: 3 }, Share { index: 2, publishers: 3 }];

    #[test]
    fn shares_add_up_to_the_count() {
        assert_eq!(SHARES.map(|share| share.of(10)), [4, 3, 3]);
        assert_eq!(SHARES.map(|share| share.of(1)), [1, 0, 0]);
    }

    #[test]
    fn a_message_is_due_at_its_time_and_not_before() {
        for (share, sent) in SHARES.iter().zip([1, 20, 300]) {
            let time_us = share.time_of(sent, 7).as_micros() as u64;
            assert_eq!([share.due_by(time_us - 1, 7), share.due_by(time_us, 7)], [sent, sent + 1]);
        }
    }
}
