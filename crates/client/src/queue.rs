//! A queue's description, and declaring it.

use std::collections::BTreeMap;
use std::time::Duration;

use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{Channel, ExchangeKind};

use crate::broker::Link;
use crate::field::{self, short};
use crate::{Field, Result};

/// RabbitMQ accepts arguments that it does not know, and silently does nothing about them.
const WEIRMQ_ONLY_PREFIXES: [&str; 9] = [
    "x-fairness-key",
    "x-key-rate-limit",
    "x-key-max-in-flight",
    "x-ordering-key",
    "x-rate-",
    "x-max-in-flight",
    "x-delayed-retry-",
    "x-message-deduplication",
    "x-deduplicate-by",
];

/// What tells the tenants of a [fair queue](Queue::fairness_key) apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FairnessKey<'a> {
    /// A message's routing key.
    RoutingKey,
    /// The value of this header.
    Header(&'a str),
}

/// A durable queue with its arguments and bindings. A plain name converts to [`Queue::new`].
///
/// ```
/// use weirmq_client::{Queue, lapin::ExchangeKind};
///
/// let queue = Queue::new("sms").argument("x-rate-limit", 10).bind("events", ExchangeKind::Topic, "sms.*");
/// assert_eq!(queue.name(), "sms");
/// ```
#[derive(Clone, Debug)]
pub struct Queue {
    name: String,
    existing: bool,
    arguments: BTreeMap<String, Field>,
    bindings: Vec<(String, ExchangeKind, String)>,
}

impl Queue {
    /// A queue to declare. Its dead letters go to the queue `NAME.dead`, which is declared with it,
    /// unless the argument `x-dead-letter-exchange` sends them elsewhere, or it is a stream.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), existing: false, arguments: BTreeMap::new(), bindings: Vec::new() }
    }

    /// A queue that is declared elsewhere. Arguments given here are not sent: they tell a worker that
    /// the broker orders or delays the queue's messages, or that it is fair. Without a dead-letter exchange, the
    /// broker drops what a worker dead-letters.
    pub fn existing(name: impl Into<String>) -> Self {
        Self { existing: true, ..Self::new(name) }
    }

    /// Sets an argument, such as `x-rate-limit` or `x-ordering-key`.
    #[must_use]
    pub fn argument(mut self, name: impl Into<String>, value: impl Into<Field>) -> Self {
        self.arguments.insert(name.into(), value.into());
        self
    }

    /// Serves the keys that have waiting messages in turn, each in its own order. WeirMQ only.
    #[must_use]
    pub fn fairness_key(self, key: FairnessKey<'_>) -> Self {
        match key {
            FairnessKey::RoutingKey => self.argument("x-fairness-key", "routing-key"),
            FairnessKey::Header(name) => self.argument("x-fairness-key", format!("header:{name}")),
        }
    }

    /// Delivers at most so many messages of each fairness key per `period`, which `x-rate-limit` then has too.
    #[must_use]
    pub fn key_rate_limit(self, messages: u32, period: Duration) -> Self {
        self.argument("x-key-rate-limit", messages).argument("x-rate-period", field::whole_ms(period))
    }

    /// Lets at most so many messages of each fairness key be unacknowledged at once.
    #[must_use]
    pub fn key_max_in_flight(self, messages: u32) -> Self {
        self.argument("x-key-max-in-flight", messages)
    }

    /// Declares a durable exchange and binds the queue to it.
    #[must_use]
    pub fn bind(mut self, exchange: impl Into<String>, kind: ExchangeKind, binding_key: impl Into<String>) -> Self {
        self.bindings.push((exchange.into(), kind, binding_key.into()));
        self
    }

    /// The queue's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn has(&self, argument: &str) -> bool {
        self.arguments.contains_key(argument)
    }

    pub(crate) fn is_stream(&self) -> bool {
        self.arguments.get("x-queue-type").is_some_and(|kind| field::text(&kind.0) == Some("stream"))
    }

    pub(crate) async fn declare(&self, link: &Link) -> Result<()> {
        if let Some(name) = self.arguments.keys().find(|name| WEIRMQ_ONLY_PREFIXES.iter().any(|p| name.starts_with(p)))
        {
            link.product.require_weirmq(&format!("the queue argument {name}"))?;
        }
        if self.name.is_empty() {
            return Err(crate::Error::Invalid("a queue name must not be empty".into()));
        }
        let name = short("a queue name", &self.name)?;
        let channel = link.connection.create_channel().await?;
        if self.existing {
            channel
                .queue_declare(name.clone(), QueueDeclareOptions::default().passive(), FieldTable::default())
                .await?;
        } else {
            let mut arguments = self.arguments.clone();
            if !self.has("x-dead-letter-exchange") && !self.is_stream() {
                let dead = format!("{name}.dead");
                declare_queue(&channel, &dead, FieldTable::default()).await?;
                arguments.insert("x-dead-letter-exchange".into(), "".into());
                arguments.insert("x-dead-letter-routing-key".into(), dead.into());
            }
            let arguments = field::table(arguments.iter().map(|(name, value)| (name.as_str(), value.clone())))?;
            declare_queue(&channel, &self.name, arguments).await?;
        }
        for (exchange, kind, key) in &self.bindings {
            declare_exchange(&channel, exchange, kind.clone(), FieldTable::default()).await?;
            let (exchange, key) = (short("an exchange name", exchange)?, short("a binding key", key)?);
            channel.queue_bind(name.clone(), exchange, key, QueueBindOptions::default(), FieldTable::default()).await?;
        }
        Ok(channel.close(200, "OK".into()).await?)
    }
}

impl From<&str> for Queue {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

pub(crate) async fn declare_queue(channel: &Channel, name: &str, arguments: FieldTable) -> Result<()> {
    channel.queue_declare(short("a queue name", name)?, QueueDeclareOptions::durable(), arguments).await?;
    Ok(())
}

pub(crate) async fn declare_exchange(
    channel: &Channel,
    name: &str,
    kind: ExchangeKind,
    arguments: FieldTable,
) -> Result<()> {
    let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
    Ok(channel.exchange_declare(short("an exchange name", name)?, kind, options, arguments).await?)
}
