//! Clients that publish: with confirms or in transactions, now or later, and that cancel and send again.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use weirmq_wire::{Method, Properties, TableBuf};

use super::{History, messages};
use crate::client::{Client, Event};
use crate::model::{Answer, Envelope};
use crate::plan::{LABELS, Place, one_in};
use crate::promise::Checked;
use crate::tally::Counter;

const PUBLISHERS: usize = 3;
const WINDOW: usize = 20;
/// Its frames come between those of the first channel.
const SIDE_CHANNEL: u16 = 2;
/// How many copies a burst to the wide fanout makes, at most.
const BURST_COPIES: usize = 7000;

/// What an answer is awaited for.
struct Request {
    /// None for a cancellation.
    messages: Vec<usize>,
    /// The message that had the same schedule id.
    displaced: Option<usize>,
}

pub(super) struct Publisher {
    pub(super) client: Client,
    /// Unlike the connection's id, it is not used again after a restart.
    serial: u64,
    is_transactional: bool,
    requests: VecDeque<Request>,
    answered: u64,
    /// The cancellations that have been returned, by their place among the requests.
    returned: Vec<u64>,
    /// The last message under each of its schedule ids.
    scheduled: BTreeMap<usize, usize>,
    /// All the messages of the side channel, and how many are confirmed.
    side_messages: Vec<usize>,
    side_confirmed: usize,
}

impl Publisher {
    pub(super) fn awaits_answer(&self) -> bool {
        !self.requests.is_empty() || self.side_confirmed < self.side_messages.len()
    }

    pub(super) fn unanswered(self) -> impl Iterator<Item = usize> {
        self.requests.into_iter().flat_map(|request| request.messages)
    }

    fn schedule_id(&self, queue: usize) -> String {
        format!("{}-{queue}", self.serial)
    }
}

impl History<'_> {
    pub(super) fn publish(&mut self) {
        if !self.machine.is_running() {
            return;
        } else if self.publishers.len() < PUBLISHERS {
            self.add_publisher();
        }
        let index = self.random.usize(..self.publishers.len());
        if self.publishers[index].requests.len() > WINDOW {
            return;
        }
        let start = self.publishers[index].client.unread_bytes();
        self.send_request(index);
        if one_in(&mut self.random, if self.model.plan.is_tight { 5 } else { 40 }) {
            self.send_on_the_side(index, start);
        }
    }

    /// Sends a message on the side channel, amid the frames that follow so many unread bytes.
    fn send_on_the_side(&mut self, index: usize, start: usize) {
        let (publisher, model) = (&mut self.publishers[index], &mut self.model);
        let queue = self.random.usize(..model.plan.mixed_queues);
        if model.plan.queues[queue].refuses() {
            return;
        }
        let padding_bytes = self.random.u16(..messages::MAX_PADDING_BYTES);
        let envelope = Envelope { padding_bytes, ..messages::plain(Place::Queue(queue), model.sent.len()) };
        // Order holds within each channel, so the model takes this one for another publisher.
        let number = model.send(envelope, !publisher.serial, self.machine.wall_ms());
        publisher
            .client
            .on_channel(SIDE_CHANNEL, |client| messages::publish(client, &model.plan, number, &envelope, None));
        publisher.client.interleave_from(start, &mut self.random);
        publisher.side_messages.push(number);
        self.tally.add(Counter::Interleaved, 1);
    }

    fn send_request(&mut self, index: usize) {
        if self.publishers[index].is_transactional {
            return self.transact(index);
        }
        match self.random.u8(..120) {
            0..10 => self.cancel(index),
            10..12 => self.burst(index),
            12..50 if !self.unanswered.is_empty() => self.resend(index),
            _ => self.send_one(index),
        }
    }

    fn add_publisher(&mut self) {
        let (mut client, is_transactional) = (Client::connect(self.machine), one_in(&mut self.random, 4));
        client.send(if is_transactional { Method::TxSelect } else { Method::ConfirmSelect { no_wait: true } });
        client.on_channel(SIDE_CHANNEL, |client| {
            client.send(Method::ChannelOpen);
            client.send(Method::ConfirmSelect { no_wait: true });
        });
        if one_in(&mut self.random, 3) {
            client.limit_reads(self.random.usize(1000..64_000));
        }
        self.publishers.push(Publisher {
            client,
            serial: self.random.u64(..),
            is_transactional,
            requests: VecDeque::new(),
            answered: 0,
            returned: Vec::new(),
            scheduled: BTreeMap::new(),
            side_messages: Vec::new(),
            side_confirmed: 0,
        });
    }

    pub(super) fn drop_publisher(&mut self) {
        if let Some(index) = self.random.choice(0..self.publishers.len()) {
            let publisher = self.publishers.remove(index);
            self.machine.disconnect(publisher.client.id);
            self.unanswered.extend(publisher.unanswered());
        }
    }

    /// Returns the message's number.
    fn send(&mut self, index: usize, envelope: Envelope, schedule_id: Option<&str>) -> usize {
        let (publisher, model) = (&mut self.publishers[index], &mut self.model);
        let number = model.send(envelope, publisher.serial, self.machine.wall_ms());
        messages::publish(&mut publisher.client, &model.plan, number, &envelope, schedule_id);
        number
    }

    fn await_answer(&mut self, index: usize, messages: Vec<usize>, displaced: Option<usize>) {
        if let Some(number) = displaced {
            self.model.sent[number].is_optional = true;
        }
        self.publishers[index].requests.push_back(Request { messages, displaced });
    }

    fn send_one(&mut self, index: usize) {
        let envelope = messages::draw(&self.model.plan, self.model.sent.len(), &mut self.random);
        let named_queue = match envelope.to {
            Place::Queue(queue) if envelope.delay_ms.is_some() && self.random.bool() => Some(queue),
            _ => None,
        };
        let schedule_id = named_queue.map(|queue| self.publishers[index].schedule_id(queue));
        let number = self.send(index, envelope, schedule_id.as_deref());
        let displaced = named_queue.and_then(|queue| self.publishers[index].scheduled.insert(queue, number));
        self.await_answer(index, vec![number], displaced);
    }

    fn resend(&mut self, index: usize) {
        let Some(earlier) = self.unanswered.pop() else { return };
        let number = self.send(index, self.model.sent[earlier].envelope, None);
        self.model.sent[number].original = self.model.sent[earlier].original;
        self.await_answer(index, vec![number], None);
        self.tally.add(Counter::Resent, 1);
    }

    /// A deep window of messages to the wide fanout.
    fn burst(&mut self, index: usize) {
        let Some(wide) = self.model.plan.wide_fanout.filter(|_| self.bursts_left > 0) else { return };
        let width = self.model.plan.queues.len() - self.model.plan.mixed_queues;
        for _ in 0..self.random.usize(BURST_COPIES * 2 / 3..BURST_COPIES) / width {
            let number = self.send(index, messages::plain(Place::Exchange(wide), self.model.sent.len()), None);
            self.await_answer(index, vec![number], None);
        }
        self.bursts_left -= 1;
        self.wants_rest = self.random.bool();
        self.tally.add(Counter::Bursts, 1);
    }

    fn transact(&mut self, index: usize) {
        let first = self.model.sent.len();
        for number in first..first + self.random.usize(1..5) {
            let mut envelope = messages::draw(&self.model.plan, number, &mut self.random);
            if number > first && self.random.bool() {
                // The same ids again, perhaps by another route.
                envelope = Envelope { label: self.random.u8(..LABELS), ..self.model.sent[number - 1].envelope };
            }
            self.send(index, envelope, None);
            self.model.sent[number].transaction = Some(first);
        }
        if one_in(&mut self.random, 5) {
            self.publishers[index].client.send(Method::TxRollback);
            for sent in &mut self.model.sent[first..] {
                sent.answer = Answer::Void;
            }
        } else {
            self.publishers[index].client.send(Method::TxCommit);
            self.await_answer(index, (first..self.model.sent.len()).collect(), None);
        }
    }

    fn cancel(&mut self, index: usize) {
        let (publisher, queue) = (&mut self.publishers[index], self.random.usize(..self.model.plan.mixed_queues));
        let headers = TableBuf::new().with("x-schedule-cancel", &*publisher.schedule_id(queue));
        let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
        let place = publisher.answered + publisher.requests.len() as u64;
        publisher.client.publish(("", ""), true, properties, &place.to_le_bytes());
        let displaced = publisher.scheduled.remove(&queue);
        self.await_answer(index, Vec::new(), displaced);
    }

    pub(super) fn hear_publishers(&mut self) -> Checked {
        for index in (0..self.publishers.len()).rev() {
            self.publishers[index].client.read();
            while let Some(event) = self.publishers[index].client.events.pop_front() {
                match event.method() {
                    Method::BasicAck { delivery_tag, .. } if event.channel == SIDE_CHANNEL => {
                        let publisher = &mut self.publishers[index];
                        for place in
                            mem::replace(&mut publisher.side_confirmed, delivery_tag as usize)..delivery_tag as usize
                        {
                            self.confirm(self.publishers[index].side_messages[place]);
                        }
                    }
                    Method::ChannelOpenOk => {}
                    Method::BasicAck { delivery_tag, .. } => {
                        while self.publishers[index].answered < delivery_tag {
                            self.answer(index, true)?;
                        }
                    }
                    Method::BasicNack { .. } => self.answer(index, false)?,
                    Method::TxCommitOk => self.answer(index, true)?,
                    Method::BasicReturn { .. } => self.hear_return(index, &event)?,
                    Method::ConnectionBlocked { .. } => self.tally.add(Counter::Blocked, 1),
                    Method::TxSelectOk | Method::TxRollbackOk | Method::ConnectionUnblocked => {}
                    Method::ConnectionClose { .. } if !self.machine.is_running() => {}
                    Method::ChannelClose { reply_text: "PRECONDITION_FAILED - partial tx completion", .. } => {
                        let publisher = self.publishers.remove(index);
                        self.machine.disconnect(publisher.client.id);
                        publisher.unanswered().try_for_each(|number| self.model.void(number))?;
                        break;
                    }
                    other => return Err(format!("a publisher got {other:?}")),
                }
            }
        }
        Ok(())
    }

    fn hear_return(&mut self, index: usize, event: &Event) -> Checked {
        if event.header("x-schedule-cancel").is_some() {
            self.publishers[index].returned.push(u64::from_le_bytes(event.body[..].try_into().unwrap()));
            return Ok(());
        }
        let sent = &self.model.sent[messages::number_of(&event.body)?];
        promise!(sent.targets.is_empty() && sent.envelope.delay_ms.is_none(), "{sent:?} is returned");
        self.tally.add(Counter::Returned, 1);
        Ok(())
    }

    fn answer(&mut self, index: usize, is_accepted: bool) -> Checked {
        let publisher = &mut self.publishers[index];
        let Request { messages, displaced } = publisher.requests.pop_front().ok_or("an answer to nothing")?;
        let is_too_late = publisher.returned.contains(&publisher.answered);
        publisher.answered += 1;
        for number in &messages {
            if is_accepted {
                self.confirm(*number);
            } else {
                self.tally.add(Counter::Refused, 1);
                self.model.nack(*number)?;
            }
        }
        let model = &mut self.model;
        let Some(number) = displaced else { return Ok(()) };
        let was_not_due = model.latest_ms < model.sent[number].due_ms();
        if is_too_late {
            promise!(!was_not_due, "the cancellation of {number} was in time, and is said to be too late");
            model.sent[number].is_optional = false;
        } else if messages.is_empty() || was_not_due {
            self.tally.add(Counter::Cancelled, 1);
            model.void(number)?;
        }
        Ok(())
    }
}
