//! What a management API knows of a vhost that AMQP does not tell: its queues, their settings, and scheduled messages.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use weirmq_core::Pattern;
use weirmq_wire::Table;

use super::address::Address;
use super::link::{ASK, Closed, Link};
use crate::cli::api::{Api, Refusal, Route};
use crate::cli::endpoint::Endpoint;
use crate::cli::tls::Tls;

const QUEUE_COLUMNS: &str = "name,exclusive,auto_delete,type,arguments,effective_policy_definition,\
                             messages_ready,messages_unacknowledged,messages_dlx,messages_retrying,consumers,paused,\
                             message_bytes_ready";
const QUORUM_DELIVERY_LIMIT: u64 = 20;

/// How often a queue takes a message back before it drops it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum ReturnLimit {
    #[default]
    Unknown,
    None,
    Times(u64),
}

/// What a move has to heed about a queue.
#[derive(Clone, Copy, Default)]
pub(crate) struct Traits {
    pub(super) return_limit: ReturnLimit,
    pub(super) is_auto_delete: bool,
    /// Whether it dead-letters by each message's own routing key.
    pub(super) needs_routing_key: bool,
    pub(super) max_length: Option<u32>,
}

/// A queue as the API lists it. RabbitMQ's counts are up to ten seconds old, and missing for a new queue.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Queue {
    pub(crate) name: String,
    pub(crate) exclusive: bool,
    auto_delete: bool,
    #[serde(rename = "type")]
    kind: String,
    arguments: Value,
    #[serde(rename = "effective_policy_definition")]
    policy: Value,
    #[serde(skip)]
    operator_policy: Value,
    pub(crate) messages_ready: u64,
    pub(crate) messages_unacknowledged: u64,
    pub(crate) messages_dlx: u64,
    pub(crate) messages_retrying: u64,
    pub(crate) message_bytes_ready: u64,
    pub(crate) consumers: u64,
    pub(crate) paused: bool,
}

impl Queue {
    /// Why its messages cannot go to a queue of the same name, if so.
    pub(crate) fn reason_to_skip(&self) -> Option<&'static str> {
        if self.is_stream() {
            Some("it is a stream")
        } else if self.exclusive {
            Some("it is exclusive to another connection")
        } else if self.name.starts_with("amq.") {
            Some("its name was generated")
        } else if self.has_line_break() {
            Some("its name has a line break")
        } else {
            None
        }
    }

    /// RabbitMQ imports such a name, but drops the break from what a client asks for.
    fn has_line_break(&self) -> bool {
        self.name.contains(['\r', '\n'])
    }

    /// Brings the ready messages and the consumers up to date, as far as AMQP can tell them.
    pub(crate) async fn recount(&mut self, link: &mut Link) -> Result<()> {
        if self.exclusive || self.has_line_break() {
            return Ok(());
        }
        let counts = match link.inspect(ASK, &self.name, Table::default()).await {
            Err(error) if Closed::is_missing_queue(&error) => Default::default(),
            counts => counts.with_context(|| format!("cannot count queue '{}'", self.name))?,
        };
        let listed = if self.is_stream() { self.messages_ready } else { 0 };
        (self.messages_ready, self.consumers) = (listed.max(counts.messages.into()), counts.consumers.into());
        Ok(())
    }

    /// The bytes beyond which it drops its first messages for new ones.
    pub(crate) fn displacing_limit_bytes(&self) -> Option<u64> {
        self.limit("max-length-bytes").filter(|_| self.text("overflow").is_none_or(|overflow| overflow == "drop-head"))
    }

    fn is_stream(&self) -> bool {
        self.kind == "stream"
    }

    fn values(&self, key: &str) -> impl Iterator<Item = &Value> {
        [self.arguments.get(format!("x-{key}")), self.policy.get(key), self.operator_policy.get(key)]
            .into_iter()
            .flatten()
    }

    /// A setting for which an argument wins over a policy.
    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        self.values(key).find_map(Value::as_str)
    }

    /// A setting for which the lowest value wins.
    pub(crate) fn limit(&self, key: &str) -> Option<u64> {
        self.values(key).filter_map(Value::as_u64).min()
    }

    pub(crate) fn traits(&self) -> Traits {
        let has_default = self.kind == "quorum" && self.values("delivery-limit").next().is_none();
        let return_limit = self.limit("delivery-limit").or(has_default.then_some(QUORUM_DELIVERY_LIMIT));
        Traits {
            return_limit: return_limit.map_or(ReturnLimit::None, ReturnLimit::Times),
            is_auto_delete: self.auto_delete,
            needs_routing_key: self.text("dead-letter-exchange").is_some()
                && self.text("dead-letter-routing-key").is_none(),
            max_length: self.limit("max-length").and_then(|limit| limit.try_into().ok()),
        }
    }
}

#[derive(Deserialize)]
struct Policy {
    pattern: String,
    #[serde(default, rename = "apply-to")]
    apply_to: String,
    #[serde(default)]
    priority: i64,
    definition: Value,
}

/// Policies in order of falling priority.
struct Policies(Vec<(Pattern, Policy)>);

impl Policies {
    fn definition_for(&self, queue: &Queue) -> Value {
        let applies = |(pattern, policy): &&(Pattern, Policy)| {
            let apply_to = policy.apply_to.as_str();
            (matches!(apply_to, "" | "all" | "queues") || apply_to.strip_suffix("_queues") == Some(&queue.kind))
                && pattern.matches(&queue.name)
        };
        self.0.iter().find(applies).map(|(_, policy)| policy.definition.clone()).unwrap_or_default()
    }
}

/// An exchange as the API lists it.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Exchange {
    name: String,
    messages_scheduled: u64,
    /// The count of RabbitMQ's delayed-message plugin, which WeirMQ gives too.
    messages_delayed: u64,
}

impl Exchange {
    pub(crate) fn name(&self) -> &str {
        if self.name.is_empty() { "amq.default" } else { &self.name }
    }

    pub(crate) fn scheduled(&self) -> u64 {
        self.messages_scheduled.max(self.messages_delayed)
    }
}

/// A management API, for a caller that must not block.
#[derive(Clone)]
pub(crate) struct Inventory(Arc<Api>);

impl Inventory {
    pub(crate) fn new(api: Api) -> Self {
        Self(Arc::new(api))
    }

    /// The API at `url` or in its usual place, with the AMQP login unless the URL has its own.
    pub(crate) fn beside(amqp: &Address, url: Option<&str>, tls: &Tls) -> Result<Self> {
        let mut endpoint = Endpoint::parse(url.unwrap_or(&amqp.usual_api()))?;
        if endpoint.url.username().is_empty() {
            let login = &amqp.uri().authority.userinfo;
            (endpoint.user, endpoint.password) = (login.username.clone(), login.password.clone());
        }
        Ok(Self::new(Api::with_tls(endpoint, tls)?))
    }

    pub(crate) async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Api) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let api = self.0.clone();
        tokio::task::spawn_blocking(move || work(&api)).await?
    }

    pub(crate) async fn get<T: DeserializeOwned + Send + 'static>(&self, route: Route) -> Result<T> {
        self.with(move |api| {
            serde_json::from_value(api.get(&route)?).with_context(|| format!("cannot read the answer to {route}"))
        })
        .await
    }

    /// In order of name.
    pub(crate) async fn queues(&self, vhost: &str) -> Result<Vec<Queue>> {
        let mut queues: Vec<Queue> =
            self.get(Route::new(["queues", vhost]).with("columns", Some(QUEUE_COLUMNS))).await?;
        // RabbitMQ lists a queue's policy as late as its counts, and a wait queue must be known for one at once.
        if let Some(policies) = self.policies("policies", vhost).await?
            && let Some(operator_policies) = self.policies("operator-policies", vhost).await?
        {
            for queue in &mut queues {
                queue.policy = policies.definition_for(queue);
                queue.operator_policy = operator_policies.definition_for(queue);
            }
        }
        queues.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(queues)
    }

    /// Nothing, if the user may not read them, or a pattern means nothing here.
    async fn policies(&self, kind: &str, vhost: &str) -> Result<Option<Policies>> {
        let mut policies: Vec<Policy> = match self.get(Route::new([kind, vhost])).await {
            Err(error) if error.is::<Refusal>() => return Ok(None),
            listed => listed?,
        };
        policies.sort_by_key(|policy| std::cmp::Reverse(policy.priority));
        let compiled = policies.into_iter().map(|policy| Some((Pattern::new(&policy.pattern).ok()?, policy)));
        Ok(compiled.collect::<Option<_>>().map(Policies))
    }

    /// The exchanges that hold messages until they are due.
    pub(crate) async fn holding_exchanges(&self, vhost: &str) -> Result<Vec<Exchange>> {
        let route = Route::new(["exchanges", vhost]).with("columns", Some("name,messages_scheduled,messages_delayed"));
        let exchanges: Vec<Exchange> = self.get(route).await?;
        Ok(exchanges.into_iter().filter(|exchange| exchange.scheduled() > 0).collect())
    }
}
