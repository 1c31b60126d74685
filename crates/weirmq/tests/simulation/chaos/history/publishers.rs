//! Clients that publish: with confirms or in transactions, now or later, and that cancel.

use std::collections::{BTreeMap, VecDeque};

use weirmq_wire::{Method, Properties, Short, TableBuf, Value};

use super::{History, body};
use crate::chaos::model::{Answer, Checked, Sent};
use crate::chaos::plan::FANOUT;
use crate::client::Client;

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
}

impl History {
    pub(super) fn publish(&mut self) {
        if self.publishers.len() < 3 {
            let (mut client, is_transactional) = (Client::connect(&mut self.machine.broker), self.random.u8(..4) == 0);
            client.send(if is_transactional { Method::TxSelect } else { Method::ConfirmSelect { no_wait: true } });
            let (requests, answered, returned, scheduled) = Default::default();
            self.publishers.push(Publisher {
                client,
                serial: self.random.u64(..),
                is_transactional,
                requests,
                answered,
                returned,
                scheduled,
            });
        }
        let index = self.random.usize(..self.publishers.len());
        if self.publishers[index].requests.len() > 20 {
            return;
        } else if !self.publishers[index].is_transactional {
            let request = if self.random.u8(..12) == 0 { self.cancel(index) } else { self.send(index, None) };
            return self.publishers[index].requests.push_back(request);
        }
        let transaction = Some(self.model.sent.len());
        let messages: Vec<usize> =
            (0..self.random.u8(1..5)).flat_map(|_| self.send(index, transaction).messages).collect();
        if self.random.u8(..5) == 0 {
            self.publishers[index].client.send(Method::TxRollback);
            messages.iter().for_each(|number| self.model.sent[*number].answer = Answer::Void);
        } else {
            self.publishers[index].client.send(Method::TxCommit);
            self.publishers[index].requests.push_back(Request { messages, displaced: None });
        }
    }

    fn cancel(&mut self, index: usize) -> Request {
        let (publisher, queue) = (&mut self.publishers[index], self.random.usize(..self.model.plans.len()));
        let headers = TableBuf::new().with("x-schedule-cancel", &*format!("{}-{queue}", publisher.serial));
        let place = publisher.answered + publisher.requests.len() as u64;
        publisher.client.publish(
            ("", ""),
            true,
            Properties { headers: Some(headers.as_table()), ..Properties::default() },
            &place.to_le_bytes(),
        );
        let displaced =
            publisher.scheduled.remove(&queue).inspect(|number| self.model.sent[*number].is_optional = true);
        Request { messages: Vec::new(), displaced }
    }

    fn send(&mut self, index: usize, transaction: Option<usize>) -> Request {
        let (publisher, plans, random, number) =
            (&mut self.publishers[index], &self.model.plans, &mut self.random, self.model.sent.len());
        let (queue, fans_out, is_persistent) = (random.usize(..plans.len()), random.u8(..4) == 0, random.u8(..6) > 0);
        let mut maybe = |one_in: u8, below: u64| (random.u8(..one_in) == 0).then(|| random.u64(1..below));
        // A full queue drops a message that is released into it, and nobody is told.
        let delay_ms = maybe(4, 3000).filter(|_| fans_out || !plans[queue].refuses);
        let sent = Sent {
            connection: publisher.serial,
            targets: (0..plans.len())
                .filter(|target| if fans_out { !plans[*target].refuses } else { *target == queue })
                .collect(),
            is_persistent,
            sent_ms: self.machine.hardware.wall_ms(),
            delay_ms,
            ttl_ms: maybe(4, 2500),
            key: maybe(1, 6).map(|key| key as u8).filter(|key| *key < 5),
            duplicate_id: maybe(4, 40).map(|id| id as u8).filter(|_| is_persistent),
            transaction,
            ..Sent::default()
        };
        let is_named = delay_ms.is_some() && !fans_out && transaction.is_none() && maybe(2, 2).is_some();
        let (id, expiration) = (format!("{}-{queue}", publisher.serial), sent.ttl_ms.map(|ttl_ms| ttl_ms.to_string()));
        let headers = [
            ("x-opt-delivery-delay", delay_ms.map(|delay_ms| Value::I64(delay_ms as i64))),
            ("x-schedule-id", is_named.then(|| id.as_str().into())),
            ("key", sent.key.map(Value::U8)),
            ("x-deduplication-header", sent.duplicate_id.map(Value::U8)),
        ];
        let headers: TableBuf = headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        let properties = Properties {
            headers: Some(headers.as_table()),
            delivery_mode: Some(if is_persistent { 2 } else { 1 }),
            priority: maybe(2, 4).map(|priority| priority as u8),
            expiration: expiration.as_ref().map(|text| Short(text.as_bytes())),
            ..Properties::default()
        };
        publisher.client.publish(
            (if fans_out { FANOUT } else { "" }, &plans[queue].name),
            false,
            properties,
            &body(number),
        );
        self.model.sent.push(sent);
        let displaced = is_named.then(|| publisher.scheduled.insert(queue, number)).flatten();
        Request {
            messages: vec![number],
            displaced: displaced.inspect(|number| self.model.sent[*number].is_optional = true),
        }
    }

    pub(super) fn hear_publishers(&mut self) -> Checked {
        for index in (0..self.publishers.len()).rev() {
            while let Some(event) = self.publishers[index].client.events.pop_front() {
                let publisher = &mut self.publishers[index];
                let (count, accepted) = match event.method() {
                    Method::BasicAck { delivery_tag, .. } => (delivery_tag - publisher.answered, true),
                    Method::BasicNack { .. } => (1, false),
                    Method::TxCommitOk => (1, true),
                    Method::BasicReturn { .. } => {
                        publisher.returned.push(u64::from_le_bytes(event.body[..].try_into().unwrap()));
                        continue;
                    }
                    Method::TxSelectOk | Method::TxRollbackOk => continue,
                    Method::ChannelClose { reply_text: "PRECONDITION_FAILED - partial tx completion", .. } => {
                        let publisher = self.publishers.remove(index);
                        self.machine.broker.disconnect(publisher.client.id);
                        publisher
                            .requests
                            .iter()
                            .flat_map(|request| &request.messages)
                            .try_for_each(|number| self.model.void(*number))?;
                        break;
                    }
                    other => return Err(format!("a publisher got {other:?}")),
                };
                (0..count).try_for_each(|_| self.answer(index, accepted))?;
            }
        }
        Ok(())
    }

    fn answer(&mut self, index: usize, accepted: bool) -> Checked {
        let (publisher, model) = (&mut self.publishers[index], &mut self.model);
        let Request { messages, displaced } = publisher.requests.pop_front().ok_or("an answer to nothing")?;
        let is_too_late = publisher.returned.contains(&publisher.answered);
        publisher.answered += 1;
        for number in &messages {
            (model.sent[*number].answer, model.sent[*number].confirmed_by_ms) =
                (Answer::Confirmed, Some(model.latest_ms));
            if accepted { model.tally.confirmed += 1 } else { model.void(*number)? }
        }
        let Some(number) = displaced else { return Ok(()) };
        let was_not_due = model.latest_ms < model.sent[number].sent_ms + model.sent[number].delay_ms.unwrap_or(0);
        if is_too_late && was_not_due {
            return Err(format!("the cancellation of {number} was in time, and is said to be too late"));
        } else if is_too_late {
            model.sent[number].is_optional = false;
        } else if messages.is_empty() || was_not_due {
            model.tally.cancelled += 1;
            model.void(number)?;
        }
        Ok(())
    }
}
