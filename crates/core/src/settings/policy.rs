//! Policies: settings for every queue or exchange whose name matches a pattern.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weirmq_wire::TableBuf;

use super::Setting;
use crate::access::Pattern;
use crate::error::{Error, refuse};
use crate::ids::{Map, after};
use crate::queue::{QueueSpec, QueueType};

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

impl ApplyTo {
    pub(crate) fn class_of(queue: &QueueSpec) -> Self {
        if queue.is_stream() { Self::Streams } else { Self::class_of_type(queue.kind) }
    }

    pub(crate) fn class_of_type(kind: QueueType) -> Self {
        if kind == QueueType::Quorum { Self::QuorumQueues } else { Self::ClassicQueues }
    }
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

impl Policy {
    /// One that is not in place, to ask what it would do.
    #[doc(hidden)]
    pub fn proposed(name: String, spec: PolicySpec) -> Result<Self, Error> {
        spec.check()?;
        Ok(Self { name, pattern: Pattern::checked(&spec.pattern), spec })
    }

    /// Whether it is for this queue, even if another outranks it.
    #[doc(hidden)]
    pub fn matches(&self, queue: &QueueSpec) -> bool {
        self.covers(ApplyTo::class_of(queue)) && self.pattern.matches(&queue.name)
    }

    fn covers(&self, class: ApplyTo) -> bool {
        match self.spec.apply_to {
            ApplyTo::All => true,
            ApplyTo::Queues => class != ApplyTo::Exchanges,
            narrow => narrow == class,
        }
    }

    fn rank(&self) -> (i64, Reverse<&str>) {
        (self.spec.priority, Reverse(&self.name))
    }
}

/// A policy that may be set or deleted.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct PolicyChange<'a> {
    /// Its kind.
    pub kind: PolicyKind,
    /// Its name.
    pub name: &'a str,
    /// What takes the place of any policy of that name.
    pub new: Option<&'a Policy>,
}

/// The policies of one kind in one vhost.
#[derive(Debug, Default)]
pub struct Policies {
    by_name: BTreeMap<String, Arc<Policy>>,
    /// By the length of their patterns' prefix and then by that prefix, so that a name is tried on few of them.
    by_prefix: BTreeMap<usize, Map<Box<[u8]>, Group>>,
}

/// The policies whose patterns have the same prefix.
#[derive(Debug, Default)]
struct Group {
    policies: Vec<Arc<Policy>>,
    /// The sum of their patterns' weights.
    weight: u64,
}

impl Policies {
    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Policy> {
        self.by_name.values().map(Arc::as_ref)
    }

    /// Those whose names follow `last`.
    #[doc(hidden)]
    pub fn after(&self, last: Option<&str>) -> impl Iterator<Item = &Policy> + use<'_> {
        self.by_name.range::<str, _>(after(last)).map(|(_, policy)| policy.as_ref())
    }

    /// The policy of this name.
    pub fn get(&self, name: &str) -> Option<&Policy> {
        self.by_name.get(name).map(Arc::as_ref)
    }

    pub(crate) fn set(&mut self, name: String, spec: Option<PolicySpec>) {
        if let Some(old) = self.by_name.remove(&name) {
            self.unfile(&old);
        }
        if let Some(spec) = spec {
            let policy = Arc::new(Policy { name: name.clone(), pattern: Pattern::checked(&spec.pattern), spec });
            let prefix = policy.pattern.prefix().as_bytes();
            let group = self.by_prefix.entry(prefix.len()).or_default().entry(prefix.into()).or_default();
            group.weight += Pattern::weight(&policy.spec.pattern);
            group.policies.push(policy.clone());
            self.by_name.insert(name, policy);
        }
    }

    fn unfile(&mut self, old: &Arc<Policy>) {
        let prefix = old.pattern.prefix().as_bytes();
        let Entry::Occupied(mut groups) = self.by_prefix.entry(prefix.len()) else { return };
        let Some(group) = groups.get_mut().get_mut(prefix) else { return };
        group.weight -= Pattern::weight(&old.spec.pattern);
        group.policies.retain(|policy| !Arc::ptr_eq(policy, old));
        if group.policies.is_empty() {
            groups.get_mut().remove(prefix);
        }
        if groups.get().is_empty() {
            groups.remove();
        }
    }

    /// Those whose prefix the name starts with.
    fn groups(&self, name: &str) -> impl Iterator<Item = &Group> {
        self.by_prefix.range(..=name.len()).filter_map(|(length, groups)| groups.get(name.as_bytes().get(..*length)?))
    }

    /// The steps that [`matching`](Self::matching) takes.
    pub(crate) fn matching_steps(&self, name: &str) -> u64 {
        (self.by_prefix.len().min(name.len()) as u64 + self.groups(name).map(|group| group.weight).sum::<u64>()) / 4
    }

    /// The policy for an exchange or a queue, which `class` says as narrowly as it can. A tie goes to the first name.
    pub(crate) fn matching(&self, name: &str, class: ApplyTo) -> Option<&Policy> {
        self.matching_after(name, class, None)
    }

    /// The same after a change.
    pub(crate) fn matching_after<'a>(
        &'a self,
        name: &str,
        class: ApplyTo,
        change: Option<PolicyChange<'a>>,
    ) -> Option<&'a Policy> {
        let mut best: Option<&Policy> = None;
        let stays = |policy: &&Policy| change.is_none_or(|change| change.name != policy.name);
        let staying = self.groups(name).flat_map(|group| &group.policies).map(Arc::as_ref).filter(stays);
        for policy in staying.chain(change.and_then(|change| change.new)).filter(|policy| policy.covers(class)) {
            if best.is_none_or(|best| policy.rank() > best.rank()) && policy.pattern.matches(name) {
                best = Some(policy);
            }
        }
        best
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(pattern: &str, priority: i64) -> Option<PolicySpec> {
        Some(PolicySpec { pattern: pattern.to_owned(), apply_to: ApplyTo::All, priority, definition: TableBuf::new() })
    }

    #[test]
    fn finds_what_trying_every_policy_finds() {
        let (mut random, mut policies) = (fastrand::Rng::with_seed(1), Policies::default());
        for _ in 0..2000 {
            let pattern = random.choice(["", "^a", "^ab", "^ab$", "^b.a", "b", "a$", "^é"]).unwrap();
            policies.set(random.u8(..8).to_string(), spec(pattern, random.i64(0..2)).filter(|_| random.bool()));
            for name in ["a", "ab", "abb", "bba", "é", "c"] {
                let matching = policies.iter().filter(|policy| policy.pattern.matches(name));
                let best = matching.min_by_key(|policy| -policy.spec.priority).map(|policy| &policy.name);
                assert_eq!(policies.matching(name, ApplyTo::Exchanges).map(|policy| &policy.name), best);
            }
        }
    }

    #[test]
    fn the_policies_of_other_tenants_cost_a_name_nothing() {
        let mut policies = Policies::default();
        for tenant in 0..10_000 {
            policies.set(tenant.to_string(), spec(&format!(r"^tenant{tenant}\.\w+"), 0));
        }
        assert_eq!(policies.matching("tenant7.orders", ApplyTo::ClassicQueues).unwrap().name, "7");
        assert_eq!(policies.matching_steps("tenant7.orders"), 1);
    }
}
