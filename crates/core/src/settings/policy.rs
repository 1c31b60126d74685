//! Policies: settings for every queue or exchange whose name matches a pattern.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weirmq_wire::TableBuf;

use super::Setting;
use crate::access::Pattern;
use crate::error::{Error, refuse};
use crate::ids::after;

/// Who a policy is for. An operator policy caps what arguments and ordinary policies ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PolicyKind {
    /// An ordinary policy.
    User,
    /// An operator policy.
    Operator,
}

/// What a policy can match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "named as in RabbitMQ's apply-to")]
pub enum ApplyTo {
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

/// A policy as it is given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicySpec {
    /// A regular expression, found anywhere in a name.
    pub pattern: String,
    /// What it can match.
    pub apply_to: ApplyTo,
    /// Of the policies that match, only the highest applies.
    pub priority: i64,
    /// Values by policy key.
    #[serde(with = "crate::storage::record::table")]
    pub definition: TableBuf,
}

impl PolicySpec {
    /// Refuses a bad pattern, an unknown key or a bad value.
    pub fn check(&self) -> Result<(), Error> {
        Pattern::new(&self.pattern)?;
        if self.definition.as_table().is_empty() {
            refuse!(PreconditionFailed, "a policy's definition must have at least one key");
        }
        for (key, value) in self.definition.as_table().iter() {
            let name = String::from_utf8_lossy(key);
            match Setting::for_policy_key(key).map(|setting| setting.check(value)) {
                Some(Ok(())) => {}
                Some(Err(problem)) => refuse!(PreconditionFailed, "the policy key '{name}' {problem}"),
                None => refuse!(PreconditionFailed, "'{name}' is not a recognised policy setting"),
            }
        }
        Ok(())
    }
}

/// A policy that is in place.
#[derive(Debug)]
pub struct Policy {
    /// Its name.
    pub name: String,
    /// What it says.
    pub spec: PolicySpec,
    pattern: Pattern,
}

/// The policies of one kind in one vhost.
#[derive(Debug, Default)]
pub struct Policies {
    by_name: BTreeMap<String, Policy>,
    /// The sum of their patterns' weights.
    weight: u64,
}

impl Policies {
    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Policy> {
        self.by_name.values()
    }

    /// Those whose names follow `last`.
    #[doc(hidden)]
    pub fn after(&self, last: Option<&str>) -> impl Iterator<Item = &Policy> + use<'_> {
        self.by_name.range::<str, _>(after(last)).map(|(_, policy)| policy)
    }

    /// The policy of this name.
    pub fn get(&self, name: &str) -> Option<&Policy> {
        self.by_name.get(name)
    }

    pub(crate) fn set(&mut self, name: String, spec: Option<PolicySpec>) {
        if let Some(old) = self.by_name.remove(&name) {
            self.weight -= Pattern::weight(&old.spec.pattern);
        }
        if let Some(spec) = spec {
            self.weight += Pattern::weight(&spec.pattern);
            self.by_name.insert(name.clone(), Policy { name, pattern: Pattern::checked(&spec.pattern), spec });
        }
    }

    /// The steps that [`matching`](Self::matching) takes.
    pub(crate) fn matching_steps(&self) -> u64 {
        self.weight / 4
    }

    /// The policy for an exchange or a queue, which `class` says as narrowly as it can. A tie goes to the first name.
    pub(crate) fn matching(&self, name: &str, class: ApplyTo) -> Option<&Policy> {
        let covers = |apply_to| match apply_to {
            ApplyTo::All => true,
            ApplyTo::Queues => class != ApplyTo::Exchanges,
            narrow => narrow == class,
        };
        let mut best: Option<&Policy> = None;
        for policy in self.iter().filter(|policy| covers(policy.spec.apply_to)) {
            if best.is_none_or(|best| policy.spec.priority > best.spec.priority) && policy.pattern.matches(name) {
                best = Some(policy);
            }
        }
        best
    }
}
