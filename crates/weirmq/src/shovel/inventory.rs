//! What a management API knows of a vhost that AMQP does not tell: its queues, their settings, and scheduled messages.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use weirmq_core::Pattern;

use super::address::Address;
use super::queue::{QUEUE_COLUMNS, Queue};
use crate::cli::api::{Api, Refusal, Route};
use crate::cli::endpoint::Endpoint;
use crate::cli::tls::Tls;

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
pub(crate) struct ManagementApi(Arc<Api>);

impl ManagementApi {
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
