//! Reading a stream on any AMQP broker: its ends, single messages, and ranges.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::time::{Instant, timeout};
use weirmq_wire::{Method, ReplyCode, Table, TableBuf, Value};

use super::Obstacle;
use super::mark::{Mark, OFFSET_HEADER};
use crate::shovel::closed::Closed;
use crate::shovel::link::{DATA_CHANNEL, Event, Link, QUERY_CHANNEL};
use crate::shovel::message::Message;

/// RabbitMQ does not say where a stream ends, and its count is seconds old. So this much silence marks the end.
const QUIET: Duration = Duration::from_millis(250);
/// The same before the first message, which it has to look for.
const FIRST_QUIET: Duration = Duration::from_secs(1);
/// A stream that is not quiet for this long may be growing.
const BUSY: Duration = Duration::from_secs(1);
/// For how long a message that is known to exist may take.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const SEARCH_PREFETCH: u16 = 200;

pub(super) struct Entry {
    pub(super) offset: u64,
    pub(super) tag: u64,
    pub(super) message: Message,
}

/// What a stream has to say about the original that a mark names.
pub(super) enum Original {
    Present,
    /// Retention has dropped that offset.
    Dropped,
    /// It has another message there, or none yet.
    Absent,
}

/// Each start begins on a fresh work channel.
pub(super) struct Reader<'a> {
    pub(super) link: &'a mut Link,
    pub(super) name: &'a str,
}

impl Reader<'_> {
    pub(super) async fn start_at(&mut self, offset: u64, prefetch: u16) -> Result<()> {
        self.start(Value::I64(offset.try_into()?), prefetch).await
    }

    async fn start(&mut self, from: Value<'_>, prefetch_count: u16) -> Result<()> {
        self.stop().await?;
        self.link.call(DATA_CHANNEL, Method::BasicQos { prefetch_size: 0, prefetch_count, global: false }).await?;
        let arguments = TableBuf::new().with(OFFSET_HEADER, from);
        let consume = Method::BasicConsume {
            queue: self.name,
            consumer_tag: "weirmq-shovel",
            no_local: false,
            no_ack: false,
            exclusive: false,
            no_wait: false,
            arguments: arguments.as_table(),
        };
        self.link.call(DATA_CHANNEL, consume).await.map(drop)
    }

    pub(super) async fn stop(&mut self) -> Result<()> {
        self.link.abandon_work().await
    }

    /// The next message, unless it takes longer than this to begin.
    pub(super) async fn next(&mut self, patience: Duration) -> Result<Option<Entry>> {
        let event = loop {
            match timeout(patience, self.link.next()).await {
                Ok(event) => break event?,
                Err(_) if self.link.is_receiving() => {}
                Err(_) => return Ok(None),
            }
        };
        let Event::Delivery { tag, message, .. } = event else { bail!("the broker cancelled the reader") };
        let offset = message.header(OFFSET_HEADER).and_then(|offset| u64::try_from(offset.as_integer()?).ok());
        Ok(Some(Entry { offset: offset.ok_or_else(|| self.not_a_stream())?, tag, message }))
    }

    /// The next message, which is known to exist.
    pub(super) async fn expect(&mut self) -> Result<Entry> {
        Ok(self.next(READ_TIMEOUT).await?.ok_or_else(|| self.gives_nothing())?)
    }

    /// Lets more come. It removes nothing.
    pub(super) fn acknowledge(&mut self, delivery_tag: u64) {
        self.link.send(DATA_CHANNEL, Method::BasicAck { delivery_tag, multiple: true });
        self.link.flush();
    }

    /// WeirMQ ignores an offset for any other queue and would hand out its messages, so its type is found by
    /// declaring it again. RabbitMQ refuses the offset.
    pub(super) async fn require_stream(&mut self) -> Result<()> {
        self.link.inspect(QUERY_CHANNEL, self.name, Table::default()).await?;
        if !self.link.has_move_extension() {
            return Ok(());
        }
        let arguments = TableBuf::new().with("x-queue-type", "stream");
        let (passive, durable, exclusive, auto_delete, no_wait) = (false, true, false, false, false);
        let (queue, arguments) = (self.name, arguments.as_table());
        let declaration = Method::QueueDeclare { queue, passive, durable, exclusive, auto_delete, no_wait, arguments };
        let Err(error) = self.link.call(QUERY_CHANNEL, declaration).await else { return Ok(()) };
        let differs_in = |property| error.to_string().contains(&format!("arg '{property}'"));
        let is_other = ["x-queue-type", "durable", "auto_delete"].into_iter().any(differs_in);
        ensure!(!(is_other && Closed::with(&error, ReplyCode::PreconditionFailed)), self.not_a_stream());
        if Closed::is_of_channel(&error) { Ok(()) } else { Err(error) }
    }

    /// The offset of the last message, unless there is none.
    pub(super) async fn last_offset(&mut self) -> Result<Option<u64>> {
        let is_exact = self.link.has_move_extension();
        if is_exact && self.count().await? == 0 {
            return Ok(None);
        }
        self.start("last".into(), SEARCH_PREFETCH).await?;
        let last = match self.first_if_any().await? {
            Some(entry) if !is_exact => Some(self.read_to_end(entry).await?),
            entry => entry.map(|entry| entry.offset),
        };
        self.stop().await.map(|()| last)
    }

    async fn count(&mut self) -> Result<u32> {
        Ok(self.link.inspect(QUERY_CHANNEL, self.name, Table::default()).await?.messages)
    }

    async fn first_if_any(&mut self) -> Result<Option<Entry>> {
        let began = Instant::now();
        loop {
            let entry = self.next_unless_quiet(FIRST_QUIET).await?;
            if entry.is_some() || self.count().await? == 0 {
                return Ok(entry);
            }
            ensure!(began.elapsed() < READ_TIMEOUT, self.gives_nothing());
        }
    }

    /// Silence counts only from a channel that answers.
    async fn next_unless_quiet(&mut self, quiet: Duration) -> Result<Option<Entry>> {
        if let Some(entry) = self.next(quiet).await? {
            return Ok(Some(entry));
        }
        self.link.inspect(DATA_CHANNEL, self.name, Table::default()).await?;
        self.next(QUIET / 10).await
    }

    /// RabbitMQ's `last` begins with the first message of the last chunk.
    async fn read_to_end(&mut self, mut entry: Entry) -> Result<u64> {
        loop {
            let began = Instant::now();
            while began.elapsed() < BUSY {
                self.acknowledge(entry.tag);
                match self.next_unless_quiet(QUIET).await? {
                    Some(next) => entry = next,
                    None => return Ok(entry.offset),
                }
            }
            // A message that is published from now on is beyond all that were there.
            self.start("next".into(), 1).await?;
            if let Some(new) = self.next(QUIET).await? {
                return Ok(new.offset);
            }
            self.start_at(entry.offset, SEARCH_PREFETCH).await?;
            entry = self.expect().await?;
        }
    }

    /// The first message at this offset or later. There has to be one.
    pub(super) async fn first_from(&mut self, offset: u64) -> Result<Entry> {
        self.start_at(offset, 1).await?;
        let entry = self.expect().await?;
        self.stop().await.map(|()| entry)
    }

    /// Looks for an original in a stream whose last offset is `last`.
    pub(super) async fn find_original(&mut self, mark: Mark, last: Option<u64>) -> Result<Original> {
        if last.is_none_or(|last| last < mark.offset) {
            return Ok(Original::Absent);
        }
        let entry = self.first_from(mark.offset).await?;
        Ok(if Mark::naming(entry.offset, &entry.message) == mark {
            Original::Present
        } else if self.first_from(0).await?.offset > mark.offset {
            Original::Dropped
        } else {
            Original::Absent
        })
    }

    /// The mark of the last copy from offset `floor` to `last`. Streams are read forwards only, so this reads ever
    /// longer stretches from the end.
    pub(super) async fn last_mark(&mut self, floor: u64, last: u64) -> Result<Option<Mark>> {
        let floor = floor.max(self.first_from(0).await?.offset);
        let (mut end, mut length, mut found) = (last + 1, 1, None);
        while end > floor && found.is_none() {
            let start = end.saturating_sub(length).max(floor);
            self.start_at(start, SEARCH_PREFETCH).await?;
            loop {
                let entry = self.expect().await?;
                found = Mark::on(&entry.message).or(found);
                if entry.offset + 1 >= end {
                    break;
                }
                if entry.tag % u64::from(SEARCH_PREFETCH / 2) == 0 {
                    self.acknowledge(entry.tag);
                }
            }
            (end, length) = (start, length.saturating_mul(8));
        }
        self.stop().await.map(|()| found)
    }

    fn not_a_stream(&self) -> Obstacle {
        Obstacle::lasting(format!("queue '{}' at {} is not a stream", self.name, self.link.peer()))
    }

    fn gives_nothing(&self) -> Obstacle {
        Obstacle::lasting(format!("stream '{}' at {} gives no messages; is it paused?", self.name, self.link.peer()))
    }
}
