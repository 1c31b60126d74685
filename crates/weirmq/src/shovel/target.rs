//! The receiving broker: checking that it will take messages, publishing them, and learning the outcome of each.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, sleep, sleep_until};
use weirmq_wire::{Method, Table, TableBuf};

use super::address::Address;
use super::closed::Closed;
use super::destination::Destination;
use super::known_answers::KnownAnswers;
use super::link::{Counts, DATA_CHANNEL, Event, Link, QUERY_CHANNEL};
use super::message::Message;
use super::own_exchange::{goes_direct, make_own_exchange, own_exchange};
use super::progress::Progress;
use super::queue::QueueProperties;
use super::stream::Obstacle;

const RECONNECT_INTERVAL: Duration = Duration::from_secs(1);
/// A timer wakes up to this much late, which a rate makes up for.
const LATE: Duration = Duration::from_millis(2);

/// What a target can take now.
pub(crate) struct Capacity {
    /// Nothing means that no limit is known.
    pub(crate) messages: Option<u32>,
    pub(crate) consumers: u32,
}

/// Why a message has not been moved.
#[derive(Clone)]
pub(super) enum Fault {
    /// A nack, which later messages would get too.
    Full,
    Refused(String),
}

type SendResult = Result<(), Fault>;

pub(crate) struct Target {
    address: Address,
    progress: Progress,
    destination: Destination,
    spacing: Duration,
    next_publish: Instant,
    link: Option<Link>,
    last_tag: u64,
    /// Whether the open channel has been prepared for this destination.
    is_checked: bool,
    /// For a broker without the extension: whether it has let us make the queue's own exchange.
    has_own_exchange: Option<bool>,
    known_answers: KnownAnswers,
}

impl Target {
    pub(crate) fn new(address: Address, destination: Destination, spacing: Duration, progress: Progress) -> Self {
        Self {
            address,
            progress,
            destination,
            spacing,
            next_publish: Instant::now(),
            link: None,
            last_tag: 0,
            is_checked: false,
            has_own_exchange: None,
            known_answers: KnownAnswers::default(),
        }
    }

    /// Turns to another queue, on the same connection.
    pub(super) fn select_queue(&mut self, name: &str, traits: QueueProperties) {
        self.destination = Destination::moving_into(name, traits);
        (self.is_checked, self.has_own_exchange) = (false, None);
    }

    /// Fails at once, where every later attempt goes on until the broker is back.
    pub(crate) async fn connect(&mut self) -> Result<()> {
        let connected = self.address.connect(&self.progress).await;
        self.link = Some(connected.with_context(|| format!("cannot connect to the target {}", self.address))?);
        Ok(())
    }

    pub(super) async fn close(self) {
        if let Some(link) = self.link {
            // All that was sent has been confirmed, so nothing depends on the answer.
            drop(link.close().await);
        }
    }

    /// Finds out, without sending a message, what the target would take, or why it would refuse them all.
    pub(crate) async fn check(&mut self) -> Result<Capacity, String> {
        self.ask_until_answered(Self::prepare).await
    }

    /// The messages and the consumers of its queue. Unlike a check, this makes nothing.
    pub(crate) async fn counts(&mut self) -> Result<Counts, String> {
        self.ask_until_answered(async |target| {
            let Destination::Queue { name, .. } = &target.destination else { return Ok(Counts::default()) };
            let link = connected(&mut target.link, &target.address, &target.progress).await?;
            find_queue(link, name).await
        })
        .await
    }

    /// Asks until the broker answers or refuses.
    async fn ask_until_answered<T>(&mut self, ask: impl AsyncFn(&mut Self) -> Result<T>) -> Result<T, String> {
        loop {
            match ask(self).await {
                Ok(answer) => return Ok(answer),
                Err(error) => {
                    if let Some(refusal) = self.recover(&error).await {
                        return Err(refusal);
                    }
                }
            }
        }
    }

    /// Returns the broker's words if it has refused. After any other error it waits a little.
    async fn recover(&mut self, error: &anyhow::Error) -> Option<String> {
        // The queue may have been deleted, and its exchange with it.
        (self.is_checked, self.has_own_exchange) = (false, None);
        if !Closed::is_of_channel(error) {
            self.link = None;
        }
        if Closed::is_refusal(error) {
            return Some(format!("the target refuses: {error:#}"));
        }
        self.progress.report(format!("reconnecting to the target {}: {error:#}", self.address));
        sleep(RECONNECT_INTERVAL).await;
        None
    }

    async fn prepare(&mut self) -> Result<Capacity> {
        let link = connected(&mut self.link, &self.address, &self.progress).await?;
        if !link.is_open(DATA_CHANNEL) {
            link.call(DATA_CHANNEL, Method::ConfirmSelect { no_wait: false }).await?;
            self.last_tag = 0;
        }
        let (counts, messages) = match &self.destination {
            Destination::Queue { name, entry, .. } if link.has_move_extension() => {
                let counts =
                    link.inspect(DATA_CHANNEL, name, TableBuf::new().with("x-move", entry.word()).as_table()).await?;
                (counts, Some(counts.messages).filter(|room| *room < u32::MAX))
            }
            Destination::Queue { name, traits, .. } => {
                let counts = find_queue(link, name).await?;
                if !self.is_checked {
                    test_publish(link, "", Some(name)).await?;
                }
                if traits.needs_routing_key && self.has_own_exchange != Some(true) {
                    let made = make_own_exchange(link, name).await;
                    made.context("the queue dead-letters by each message's routing key, which takes an exchange")?;
                    self.has_own_exchange = Some(true);
                }
                (counts, traits.max_length.map(|limit| limit.saturating_sub(counts.messages)))
            }
            Destination::Exchange { name, routing_key } => {
                if let Some(queue) = routing_key.as_ref().filter(|_| name.is_empty()) {
                    find_queue(link, queue).await?;
                }
                test_publish(link, name, routing_key.as_deref()).await?;
                (Counts::default(), None)
            }
        };
        self.is_checked = true;
        Ok(Capacity { messages, consumers: counts.consumers })
    }

    /// Publishes until each message has been confirmed or refused. With `must_move`, one whose `user_id` the broker
    /// refuses goes without it.
    pub(super) async fn send(&mut self, messages: &[&Message], must_move: bool) -> Vec<SendResult> {
        self.known_answers.forget_refused_users();
        let (mut results, mut most) = (vec![None; messages.len()], messages.len());
        while let Some(first) = results.iter().position(Option::is_none) {
            if !self.is_checked
                && let Err(refusal) = self.check().await
            {
                return results
                    .into_iter()
                    .map(|result| result.unwrap_or(Err(Fault::Refused(refusal.clone()))))
                    .collect();
            }
            let open = (first..messages.len()).filter(|index| results[*index].is_none()).take(most);
            let mut group: Vec<_> = open.take_while(|index| self.known_answers.cover(messages[*index])).collect();
            if group.is_empty() {
                group.push(first);
            }
            let Err(error) = self.publish(messages, &group, must_move, &mut results).await else {
                if matches!(results[first], Some(Ok(()))) {
                    self.known_answers.note_accepted(messages[first]);
                }
                continue;
            };
            match self.recover(&error).await {
                // So a link that keeps breaking still brings confirms.
                None => most = group.len().div_ceil(2),
                Some(_) if group.len() > 1 => most = 1,
                Some(refusal) if self.known_answers.note_refused(messages[first], &refusal) => {}
                Some(refusal) => results[first] = Some(Err(Fault::Refused(refusal))),
            }
        }
        results.into_iter().flatten().collect()
    }

    /// Publishes the first few of these once, and returns how many. For a stream, where none may be passed over or
    /// sent twice: after an error, the caller has to find out which have arrived.
    pub(super) async fn append(&mut self, messages: &[&Message]) -> Result<usize> {
        if !self.is_checked {
            self.prepare().await?;
        }
        let link = self.link.as_ref().context("the connection is gone")?;
        let is_safe = |message: &&&Message| self.known_answers.cover(message) && link.fits(&message.properties);
        let group: Vec<_> = (0..messages.iter().take_while(is_safe).count().max(1)).collect();
        let mut results = vec![None; group.len()];
        if let Err(error) = self.publish(messages, &group, true, &mut results).await {
            self.is_checked = false;
            let is_lone_refusal = group.len() == 1 && Closed::is_of_channel(&error);
            let has_other_way = is_lone_refusal && self.known_answers.note_refused(messages[0], &error.to_string());
            return if has_other_way { Ok(0) } else { Err(error) };
        }
        let taken = results.iter().take_while(|result| matches!(result, Some(Ok(())))).count();
        let Some(fault) = results.get(taken) else {
            self.known_answers.note_accepted(messages[0]);
            return Ok(taken);
        };
        let reason = if let Some(Err(Fault::Refused(reason))) = fault { reason } else { "it answered with a nack" };
        if results[taken..].iter().any(|result| matches!(result, Some(Ok(())))) {
            self.progress.say(&format!("warning: the target's stream lacks a message and has later ones: {reason}"));
        }
        bail!(Obstacle::lasting(reason.to_owned()))
    }

    /// The connection, for reading on it. The next publish prepares a new channel.
    pub(super) async fn link_to_read(&mut self) -> Result<&mut Link> {
        self.is_checked = false;
        let link = self.link.as_mut().context("the connection is gone")?;
        link.abandon_work().await.map(|()| link)
    }

    async fn publish(
        &mut self,
        messages: &[&Message],
        group: &[usize],
        must_move: bool,
        results: &mut [Option<SendResult>],
    ) -> Result<()> {
        // Before the first publish, since a question's answer must not be mistaken for the fate of one.
        self.provide_own_exchange(group.iter().map(|index| messages[*index])).await?;
        let mut unconfirmed = BTreeMap::new();
        for &index in group {
            if !self.spacing.is_zero() {
                sleep_until(self.next_publish).await;
                self.next_publish = self.next_publish.max(Instant::now() - LATE) + self.spacing;
            }
            match self.write(messages[index], must_move) {
                Ok(routing_key) => {
                    self.last_tag += 1;
                    unconfirmed.insert(self.last_tag, Sent { index, routing_key, is_returned: false });
                }
                Err(reason) => results[index] = Some(Err(Fault::Refused(reason))),
            }
        }
        let link = self.link.as_mut().context("the connection is gone")?;
        while !unconfirmed.is_empty() {
            match link.next().await? {
                Event::Returned(returned) => mark_returned(&returned, messages, &mut unconfirmed),
                Event::Confirm { tag, multiple, is_accepted } => {
                    for (_, sent) in unconfirmed.extract_if(if multiple { 0 } else { tag }..=tag, |_, _| true) {
                        results[sent.index] = Some(match (sent.is_returned, is_accepted) {
                            (true, _) => Err(Fault::Refused(self.destination.no_route(&sent.routing_key))),
                            (false, true) => Ok(()),
                            (false, false) => Err(Fault::Full),
                        });
                    }
                }
                _ => bail!("the broker sent something other than a confirm"),
            }
        }
        Ok(())
    }

    async fn provide_own_exchange(&mut self, mut messages: impl Iterator<Item = &Message>) -> Result<()> {
        let (Destination::Queue { name, .. }, Some(link)) = (&self.destination, &mut self.link) else { return Ok(()) };
        if link.has_move_extension() || self.has_own_exchange.is_some() || messages.all(|one| goes_direct(one, name)) {
            return Ok(());
        }
        self.has_own_exchange = Some(match make_own_exchange(link, name).await {
            Ok(()) => true,
            Err(error) if Closed::is_of_channel(&error) => {
                self.progress.report(format!("messages for queue '{name}' lose their routing key: {error}"));
                false
            }
            Err(error) => return Err(error),
        });
        Ok(())
    }

    /// Returns the routing key that the message went with.
    fn write(&mut self, message: &Message, must_move: bool) -> Result<Vec<u8>, String> {
        let link = self.link.as_mut().ok_or("the connection is gone")?;
        let (own, mut hides_cc) = (message.routing_key.as_slice(), false);
        let (exchange, routing_key): (Cow<'_, [u8]>, &[u8]) = match &self.destination {
            Destination::Queue { .. } if link.has_move_extension() && self.known_answers.refuses_exchange(message) => {
                let name = String::from_utf8_lossy(&message.exchange);
                self.progress.report(format!(
                    "the target's user may not write to exchange '{name}', so its messages arrive as if by the \
                     default exchange, with their routing keys"
                ));
                (Cow::default(), own)
            }
            Destination::Queue { .. } if link.has_move_extension() => (message.exchange.as_slice().into(), own),
            Destination::Queue { name, .. } if self.has_own_exchange == Some(true) && !goes_direct(message, name) => {
                (own_exchange(name).into_bytes().into(), own)
            }
            Destination::Queue { name, .. } => {
                hides_cc = message.header("CC").is_some();
                (Cow::default(), name.as_bytes())
            }
            Destination::Exchange { name, routing_key } => {
                (name.as_bytes().into(), routing_key.as_ref().map_or(own, String::as_bytes))
            }
        };
        let refused_user = self.known_answers.refused_user(message);
        if let Some(user) = refused_user.map(String::from_utf8_lossy) {
            let cause = format!("the target's user needs the tag impersonator for the user_id '{user}'");
            if !must_move {
                return Err(cause);
            }
            self.progress.report(format!(
                "{cause}. The source may drop what is given back, so it goes in the header x-original-user-id"
            ));
        }
        let properties = match refused_user.is_some() || hides_cc {
            true => Cow::from(message.properties_without(refused_user.is_some(), hides_cc)),
            false => Cow::from(&message.properties),
        };
        if !link.fits(&properties) {
            return Err("its properties are larger than the target's frame_max".to_owned());
        }
        link.publish(DATA_CHANNEL, [&exchange, routing_key], &properties, &message.body);
        if !self.spacing.is_zero() {
            link.flush();
        }
        Ok(routing_key.to_vec())
    }
}

struct Sent {
    index: usize,
    routing_key: Vec<u8>,
    is_returned: bool,
}

/// A return has no tag. If it could be any of several messages, all count as returned: a copy beats a loss.
fn mark_returned(returned: &Message, messages: &[&Message], unconfirmed: &mut BTreeMap<u64, Sent>) {
    let may_be = |sent: &&mut Sent| !sent.is_returned && messages[sent.index].body == returned.body;
    let is_same = |sent: &&mut Sent| {
        sent.routing_key == returned.routing_key && messages[sent.index].properties == returned.properties
    };
    match unconfirmed.values_mut().filter(may_be).find(is_same) {
        Some(sent) => sent.is_returned = true,
        None => unconfirmed.values_mut().filter(may_be).for_each(|sent| sent.is_returned = true),
    }
}

async fn connected<'a>(link: &'a mut Option<Link>, address: &Address, progress: &Progress) -> Result<&'a mut Link> {
    Ok(match link {
        Some(link) => link,
        None => link.insert(address.connect(progress).await?),
    })
}

/// A user may well publish to a queue that they may not look at.
async fn find_queue(link: &mut Link, name: &str) -> Result<Counts> {
    match link.inspect(QUERY_CHANNEL, name, Table::default()).await {
        Err(error) if Closed::is_of_channel(&error) && !Closed::is_missing_queue(&error) => Ok(Counts::default()),
        found => found,
    }
}

/// Publishes in a transaction and rolls it back, which tests the exchange and the rights, and waits out an alarm.
async fn test_publish(link: &mut Link, exchange: &str, routing_key: Option<&str>) -> Result<()> {
    link.call(QUERY_CHANNEL, Method::TxSelect).await?;
    let route = [exchange, routing_key.unwrap_or_default()].map(str::as_bytes);
    link.publish(QUERY_CHANNEL, route, &Message::persistent(Vec::new()).properties, &[]);
    match link.call(QUERY_CHANNEL, Method::TxRollback).await {
        // The messages' own keys may well be allowed.
        Err(error) if routing_key.is_none() && error.to_string().contains("access to topic") => Ok(()),
        answer => answer.map(drop),
    }
}
