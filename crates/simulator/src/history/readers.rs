//! Clients that read the stream, from anywhere in it.

use std::collections::VecDeque;

use weirmq_wire::{Method, TableBuf, Value};

use super::{History, messages};
use crate::client::{Client, Event};
use crate::model::Content;
use crate::plan::{STREAM, one_in, routing_key};
use crate::promise::Checked;
use crate::tally::Counter;

const MAX_READERS: usize = 4;

pub(super) struct Reader {
    pub(super) client: Client,
    /// It gets nothing below this offset, and exactly this one next if it `gets_all`.
    next: u64,
    gets_all: bool,
    /// The only label that it wants.
    label: Option<u8>,
    prefetch: usize,
    held: VecDeque<u64>,
}

impl History<'_> {
    fn stream_offsets(&self) -> std::ops::Range<u64> {
        self.machine.queue(STREAM).map_or(0..0, |stream| stream.offsets())
    }

    fn keeps_all(&self) -> bool {
        self.model.plan.features.stream.as_ref().is_some_and(|stream| stream.keeps_all())
    }

    pub(super) fn read_stream(&mut self) {
        let index = self.feature_random.usize(..MAX_READERS);
        if index >= self.readers.len() {
            return self.add_any_reader();
        } else if one_in(&mut self.feature_random, 20) {
            return self.machine.disconnect(self.readers.remove(index).client.id);
        }
        let reader = &mut self.readers[index];
        if let Some(delivery_tag) = reader.held.drain(..self.feature_random.usize(..=reader.held.len())).next_back() {
            reader.client.send(match self.feature_random.u8(..5) {
                0 => Method::BasicNack { delivery_tag, multiple: true, requeue: self.feature_random.bool() },
                _ => Method::BasicAck { delivery_tag, multiple: true },
            });
        }
    }

    fn add_any_reader(&mut self) {
        let (end, seconds) = (self.stream_offsets().end, self.machine.wall_ms() / 1000);
        let offset = self.feature_random.u64(..=end);
        let (start, first) = match self.feature_random.u8(..6) {
            0 => (Value::from("first"), Some(0)),
            1 => (Value::from("last"), None),
            2 => (Value::from("next"), None),
            3 => (Value::from("2s"), None),
            4 => (Value::Timestamp(seconds - self.feature_random.u64(..8)), None),
            _ => (Value::I64(offset as i64), Some(offset)),
        };
        let label = one_in(&mut self.feature_random, 4).then(|| self.feature_random.u8(1..4));
        self.add_reader(start, first, label);
    }

    fn add_reader(&mut self, start: Value<'_>, first: Option<u64>, label: Option<u8>) {
        let (mut client, prefetch) = (Client::connect(self.machine), self.feature_random.u16(1..20));
        let mut arguments = TableBuf::new().with("x-stream-offset", start);
        if let Some(label) = label {
            arguments.push("x-stream-filter", &*routing_key(label));
        }
        client.set_prefetch(prefetch, false);
        client.subscribe_with(STREAM, "reader", false, arguments.as_table());
        let gets_all = first.is_some() && label.is_none() && self.keeps_all();
        let (next, prefetch, held) = (first.unwrap_or(0), prefetch.into(), VecDeque::new());
        self.readers.push(Reader { client, next, gets_all, label, prefetch, held });
    }

    pub(super) fn hear_readers(&mut self) -> Checked {
        for index in 0..self.readers.len() {
            self.readers[index].client.read();
            while let Some(event) = self.readers[index].client.events.pop_front() {
                match event.method() {
                    Method::BasicDeliver { .. } => self.hear_offset(index, &event)?,
                    Method::BasicQosOk => {}
                    Method::ConnectionClose { .. } if !self.machine.is_running() => {}
                    other => return Err(format!("a reader got {other:?}")),
                }
            }
        }
        Ok(())
    }

    fn hear_offset(&mut self, index: usize, event: &Event) -> Checked {
        let number = |name| event.header(name).and_then(|value| value.as_integer()).map(i64::cast_unsigned);
        let offset = number("x-stream-offset").ok_or("a delivery from the stream has no offset")?;
        let content = match number("x-schedule-due") {
            Some(due_ms) => {
                let (count, version) = (number("x-schedule-missed").unwrap_or(1), event.text().parse().unwrap());
                self.tally.add(Counter::Ticks, 1);
                self.tally.add(Counter::MissedTicks, count - 1);
                Content::Tick { due_ms, count, version }
            }
            None => Content::Message(messages::number_of(&event.body)?),
        };
        let (keeps_all, reader) = (self.keeps_all(), &mut self.readers[index]);
        let is_next = if reader.gets_all { offset == reader.next } else { offset >= reader.next };
        promise!(is_next, "a reader at {} gets offset {offset}", reader.next);
        let is_wanted = reader.label.is_none_or(|label| number("label") == Some(label.into()));
        promise!(is_wanted, "{content:?} has passed the filter for {:?}", reader.label);
        (reader.next, reader.gets_all) = (offset + 1, keeps_all && reader.label.is_none());
        reader.held.push_back(event.tag());
        promise!(reader.held.len() <= reader.prefetch, "a reader is over its prefetch");
        self.tally.add(Counter::StreamDeliveries, 1);
        let is_prompt = self.is_draining && !self.machine.is_cluster();
        self.model.see_in_stream(offset, content, is_prompt.then(|| self.machine.wall_ms()))
    }

    /// At rest, a reader with credit has had everything.
    pub(super) fn check_readers(&self) -> Checked {
        let (offsets, plan) = (self.stream_offsets(), self.model.plan.features.stream.as_ref());
        for reader in self.readers.iter().filter(|reader| reader.gets_all && reader.held.len() < reader.prefetch) {
            promise!(reader.next == offsets.end, "a reader with credit stays at {} of {offsets:?}", reader.next);
        }
        let bytes = self.machine.queue(STREAM).map_or(0, |stream| stream.depth().waiting_bytes);
        promise!(plan.and_then(|plan| plan.max_bytes).is_none_or(|max| bytes <= max), "the stream holds {bytes} bytes");
        Ok(())
    }

    /// Reads the whole stream, and deletes it.
    pub(super) fn audit_stream(&mut self) -> Checked {
        if self.model.plan.features.stream.is_none() {
            return Ok(());
        }
        for reader in std::mem::take(&mut self.readers) {
            self.machine.disconnect(reader.client.id);
        }
        self.add_reader("first".into(), Some(0), None);
        self.settle()?;
        while let Some(delivery_tag) = std::mem::take(&mut self.readers[0].held).pop_back() {
            self.readers[0].client.send(Method::BasicAck { delivery_tag, multiple: true });
            self.settle()?;
        }
        self.check_readers()?;
        if self.keeps_all() {
            self.model.check_stream_is_whole(self.stream_offsets().end)?;
            self.model.check_ticks(self.repeater.since_ms, self.repeater.caught_up_ms)?;
        }
        self.machine.disconnect(self.readers.remove(0).client.id);
        self.machine.delete_queue(STREAM);
        Ok(())
    }
}
