//! An AMQP connection that leaves messages as bytes, and reads no further ahead than it is asked to.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};
use weirmq_wire::{
    ContentHeader, FRAME_MIN_BYTES, FRAME_OVERHEAD_BYTES, Frame, FrameKind, HEARTBEAT_FRAME, Method, PROTOCOL_HEADER,
    Short, Table, Value, write_body, write_content_header,
};

use super::closed::Closed;
use super::message::Message;
use super::progress::Progress;
use crate::cli::tls::Stream;

/// The channel that carries messages.
pub(crate) const DATA_CHANNEL: u16 = 1;
/// The channel for questions. A refusal closes its channel, which on the other would give back all that is held.
pub(crate) const QUERY_CHANNEL: u16 = 2;
const READ_BYTES: usize = 64 << 10;
/// Brokers cannot split properties, so they send header frames beyond the agreed size.
const MAX_FRAME_BYTES: u32 = 16 << 20;
const MAX_BODY_BYTES: u64 = 2 << 30;
/// What a content header holds before its properties.
const CONTENT_HEAD_BYTES: usize = 12;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// The numbers in a `queue.declare-ok`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(crate) messages: u32,
    pub(crate) consumers: u32,
}

pub(super) enum Event {
    Start,
    Tune {
        frame_max: u32,
        channel_max: u16,
    },
    Delivery {
        tag: u64,
        redelivered: bool,
        is_fetched: bool,
        message: Message,
    },
    Returned(Message),
    Confirm {
        tag: u64,
        multiple: bool,
        is_accepted: bool,
    },
    NothingToFetch,
    /// Our cancellation has taken effect.
    CancelConfirmed,
    /// The broker has cancelled the consumer.
    CancelledByBroker,
    Answer(Counts),
}

enum Output {
    Frames(Vec<u8>),
    Heartbeats(Duration),
}

pub(crate) struct Link {
    reader: ReadHalf<Box<dyn Stream>>,
    input: Vec<u8>,
    used_bytes: usize,
    heard_at: Instant,
    heartbeat: Duration,
    output: Vec<u8>,
    outbox: UnboundedSender<Output>,
    writer: JoinHandle<()>,
    frame_max: u32,
    has_move_extension: bool,
    is_open: [bool; 3],
    /// A delivery or a return whose content is on its way, with the size of its body once that is known.
    unfinished: Option<(Event, Option<usize>)>,
    /// What came while an answer was awaited.
    early: VecDeque<Event>,
    peer: String,
    progress: Progress,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.writer.abort();
    }
}

/// A task of its own, so that heartbeats go on while the other side is waited for. The reader notices a failure.
async fn write(mut socket: WriteHalf<Box<dyn Stream>>, mut outbox: UnboundedReceiver<Output>) {
    let mut pause = Duration::MAX;
    loop {
        let bytes = match timeout(pause, outbox.recv()).await {
            Ok(Some(Output::Frames(bytes))) => bytes,
            Ok(Some(Output::Heartbeats(interval))) => {
                pause = interval;
                continue;
            }
            Ok(None) => return,
            Err(_) => HEARTBEAT_FRAME.to_vec(),
        };
        if socket.write_all(&bytes).await.is_err() || socket.flush().await.is_err() {
            return;
        }
    }
}

impl Link {
    pub(super) fn new(stream: Box<dyn Stream>, heartbeat: Duration, peer: String, progress: Progress) -> Self {
        let ((reader, socket), (outbox, queued)) = (tokio::io::split(stream), unbounded_channel());
        Self {
            reader,
            input: Vec::new(),
            used_bytes: 0,
            heard_at: Instant::now(),
            heartbeat,
            output: PROTOCOL_HEADER.to_vec(),
            outbox,
            writer: tokio::spawn(write(socket, queued)),
            frame_max: FRAME_MIN_BYTES,
            has_move_extension: false,
            is_open: [true, false, false],
            unfinished: None,
            early: VecDeque::new(),
            peer,
            progress,
        }
    }

    pub(super) fn set_frame_max(&mut self, bytes: u32) {
        self.frame_max = bytes;
    }

    pub(super) fn start_heartbeats(&mut self) {
        if !self.heartbeat.is_zero() {
            _ = self.outbox.send(Output::Heartbeats(self.heartbeat / 2));
        }
    }

    pub(super) fn has_move_extension(&self) -> bool {
        self.has_move_extension
    }

    pub(super) fn peer(&self) -> &str {
        &self.peer
    }

    pub(super) fn is_open(&self, channel: u16) -> bool {
        self.is_open[usize::from(channel)]
    }

    /// Whether a message has begun to arrive.
    pub(super) fn is_receiving(&self) -> bool {
        self.unfinished.is_some()
    }

    /// Whether properties of this size fit a frame.
    pub(super) fn fits(&self, properties: &[u8]) -> bool {
        properties.len() + CONTENT_HEAD_BYTES + FRAME_OVERHEAD_BYTES <= self.frame_max as usize
    }

    /// It goes out with the next [`flush`](Self::flush), or the next wait for the broker.
    pub(super) fn send(&mut self, channel: u16, method: Method<'_>) {
        method.write_frame(&mut self.output, channel);
    }

    /// A mandatory publish to an exchange with a routing key.
    pub(super) fn publish(&mut self, channel: u16, route: [&[u8]; 2], properties: &[u8], body: &[u8]) {
        let [exchange, routing_key] = route.map(Short);
        self.send(channel, Method::BasicPublish { exchange, routing_key, mandatory: true, immediate: false });
        write_content_header(&mut self.output, channel, body.len(), properties);
        write_body(&mut self.output, channel, body, self.frame_max);
    }

    pub(super) fn flush(&mut self) {
        if !self.output.is_empty() {
            _ = self.outbox.send(Output::Frames(std::mem::take(&mut self.output)));
        }
    }

    /// Sends a method and waits for its answer. It opens the channel if need be.
    pub(crate) async fn call(&mut self, channel: u16, method: Method<'_>) -> Result<Counts> {
        self.open(channel).await?;
        self.send(channel, method);
        self.answer().await
    }

    pub(super) async fn open(&mut self, channel: u16) -> Result<()> {
        if !self.is_open(channel) {
            self.send(channel, Method::ChannelOpen);
            self.answer().await?;
            self.is_open[usize::from(channel)] = true;
        }
        Ok(())
    }

    /// Closes the work channel, and discards what was on its way there.
    pub(super) async fn abandon_work(&mut self) -> Result<()> {
        if self.is_open(DATA_CHANNEL) {
            self.send(
                DATA_CHANNEL,
                Method::ChannelClose { reply_code: 200, reply_text: "OK", class_id: 0, method_id: 0 },
            );
            while !matches!(self.receive().await?, Event::Answer(_)) {}
            self.is_open[usize::from(DATA_CHANNEL)] = false;
        }
        self.early.clear();
        Ok(())
    }

    /// A passive declaration.
    pub(crate) async fn inspect(&mut self, channel: u16, queue: &str, arguments: Table<'_>) -> Result<Counts> {
        let (durable, exclusive, auto_delete, no_wait) = (false, false, false, false);
        let method = Method::QueueDeclare { queue, passive: true, durable, exclusive, auto_delete, no_wait, arguments };
        self.call(channel, method).await
    }

    /// Once the broker has answered, it has seen everything that was sent before.
    pub(crate) async fn close(mut self) -> Result<()> {
        let goodbye = async {
            let (reply_code, reply_text, class_id, method_id) = (200, "OK", 0, 0);
            if self.is_open(DATA_CHANNEL) {
                self.call(DATA_CHANNEL, Method::ChannelClose { reply_code, reply_text, class_id, method_id }).await?;
            }
            self.call(0, Method::ConnectionClose { reply_code, reply_text, class_id, method_id }).await.map(drop)
        };
        timeout(CLOSE_TIMEOUT, goodbye).await.context("the broker did not answer the close")?
    }

    /// Waits for the end of a connection that is only held open.
    pub(crate) async fn lost(&mut self) {
        while self.next().await.is_ok() {}
    }

    async fn answer(&mut self) -> Result<Counts> {
        loop {
            match self.receive().await? {
                Event::Answer(counts) => return Ok(counts),
                event => self.early.push_back(event),
            }
        }
    }

    /// Safe to cancel.
    pub(super) async fn next(&mut self) -> Result<Event> {
        match self.early.pop_front() {
            Some(event) => Ok(event),
            None => self.receive().await,
        }
    }

    async fn receive(&mut self) -> Result<Event> {
        loop {
            let input = std::mem::take(&mut self.input);
            let event = self.parse(&input);
            self.input = input;
            self.flush();
            if let Some(event) = event? {
                return Ok(event);
            }
            self.input.drain(..std::mem::take(&mut self.used_bytes));
            self.input.reserve(READ_BYTES);
            let read = self.reader.read_buf(&mut self.input);
            let read = match self.heartbeat.is_zero() {
                true => read.await,
                false => {
                    let in_time = timeout_at(self.heard_at + 3 * self.heartbeat, read).await;
                    in_time.with_context(|| format!("{} fell silent", self.peer))?
                }
            };
            let read_bytes = read.with_context(|| format!("the connection to {} broke", self.peer))?;
            ensure!(read_bytes > 0, "{} closed the connection", self.peer);
            self.heard_at = Instant::now();
        }
    }

    fn parse(&mut self, input: &[u8]) -> Result<Option<Event>> {
        while let Some(frame) =
            Frame::parse(&input[self.used_bytes..], MAX_FRAME_BYTES).context("the server does not speak AMQP 0-9-1")?
        {
            self.used_bytes += frame.wire_len();
            let event = match frame.kind {
                FrameKind::Method => self.take_method(frame.channel, Method::decode(frame.payload)?)?,
                FrameKind::Header | FrameKind::Body => self.take_content(frame)?,
                FrameKind::Heartbeat => None,
            };
            if event.is_some() {
                return Ok(event);
            }
        }
        Ok(None)
    }

    fn take_method(&mut self, channel: u16, method: Method<'_>) -> Result<Option<Event>> {
        let named = |exchange: Short<'_>, routing_key: Short<'_>| Message {
            exchange: exchange.0.to_vec(),
            routing_key: routing_key.0.to_vec(),
            ..Message::default()
        };
        let event = match method {
            Method::BasicDeliver { delivery_tag: tag, redelivered, exchange, routing_key, .. }
            | Method::BasicGetOk { delivery_tag: tag, redelivered, exchange, routing_key, .. } => {
                let is_fetched = matches!(method, Method::BasicGetOk { .. });
                let delivery = Event::Delivery { tag, redelivered, is_fetched, message: named(exchange, routing_key) };
                self.unfinished = Some((delivery, None));
                return Ok(None);
            }
            Method::BasicReturn { exchange, routing_key, .. } => {
                self.unfinished = Some((Event::Returned(named(exchange, routing_key)), None));
                return Ok(None);
            }
            Method::BasicAck { delivery_tag: tag, multiple } => Event::Confirm { tag, multiple, is_accepted: true },
            Method::BasicNack { delivery_tag: tag, multiple, .. } => {
                Event::Confirm { tag, multiple, is_accepted: false }
            }
            Method::BasicGetEmpty => Event::NothingToFetch,
            Method::BasicCancelOk { .. } => Event::CancelConfirmed,
            Method::BasicCancel { .. } => Event::CancelledByBroker,
            Method::QueueDeclareOk { message_count: messages, consumer_count: consumers, .. } => {
                Event::Answer(Counts { messages, consumers })
            }
            Method::ConnectionStart { server_properties, .. } => {
                self.has_move_extension = matches!(server_properties.get("capabilities"),
                    Some(Value::Table(all)) if all.get("weirmq.move") == Some(Value::Bool(true)));
                Event::Start
            }
            Method::ConnectionTune { frame_max, channel_max, .. } => Event::Tune { frame_max, channel_max },
            Method::ConnectionBlocked { reason } => {
                self.progress.report(format!("{} has stopped taking messages: {reason}", self.peer));
                return Ok(None);
            }
            Method::ConnectionUnblocked => {
                self.progress.report(format!("{} is taking messages again", self.peer));
                return Ok(None);
            }
            Method::ConnectionClose { reply_code: code, reply_text, .. }
            | Method::ChannelClose { reply_code: code, reply_text, .. } => {
                let is_connection = channel == 0;
                self.send(channel, if is_connection { Method::ConnectionCloseOk } else { Method::ChannelCloseOk });
                if let Some(is_open) = self.is_open.get_mut(usize::from(channel)).filter(|_| !is_connection) {
                    *is_open = false;
                }
                if channel == DATA_CHANNEL {
                    // Its tags mean nothing on the next channel.
                    self.early.clear();
                }
                return Err(Closed { code, text: reply_text.to_owned(), is_connection }.into());
            }
            _ if method.name().ends_with("_ok") => Event::Answer(Counts::default()),
            _ => bail!("the broker sent an unexpected {}", method.name()),
        };
        Ok(Some(event))
    }

    fn take_content(&mut self, frame: Frame<'_>) -> Result<Option<Event>> {
        let Some((Event::Delivery { message, .. } | Event::Returned(message), size)) = &mut self.unfinished else {
            bail!("the broker sent content without a method")
        };
        match (frame.kind, *size) {
            (FrameKind::Header, None) => {
                let header = ContentHeader::decode(frame.payload)?;
                ensure!(header.body_bytes <= MAX_BODY_BYTES, "a message is larger than the limit of 2 GiB");
                message.properties = header.properties.to_vec();
                message.body.try_reserve_exact(header.body_bytes as usize).context("no memory for a message")?;
                *size = Some(header.body_bytes as usize);
            }
            (FrameKind::Body, Some(size)) if message.body.len() + frame.payload.len() <= size => {
                message.body.extend_from_slice(frame.payload);
            }
            _ => bail!("the broker sent content that does not match its header"),
        }
        let is_whole = *size == Some(message.body.len());
        Ok(self.unfinished.take_if(|_| is_whole).map(|(event, _)| event))
    }
}

/// Declares a queue that serves as a lock, for as long as its connection lasts.
pub(crate) fn declare_exclusive(queue: &str) -> Method<'_> {
    Method::QueueDeclare {
        queue,
        passive: false,
        durable: false,
        exclusive: true,
        auto_delete: false,
        no_wait: false,
        arguments: Table::default(),
    }
}
