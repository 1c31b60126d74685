//! Matching a message's headers against a binding's arguments.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::Arc;

use smallvec::SmallVec;
use weirmq_wire::{Table, Value};

use super::{Binding, Destination};
use crate::error::{Error, refuse};
use crate::ids::Map;

const MODES: [&str; 4] = ["all", "any", "all-with-x", "any-with-x"];

pub(super) fn check(arguments: Table<'_>) -> Result<(), Error> {
    match arguments.get("x-match") {
        Some(mode) if !mode.as_str().is_some_and(|mode| MODES.contains(&mode)) => {
            refuse!(
                PreconditionFailed,
                "Invalid x-match field value {mode}; expected all, any, all-with-x, or any-with-x"
            )
        }
        _ => Ok(()),
    }
}

fn mode(arguments: Table<'_>) -> &str {
    arguments.get("x-match").and_then(|mode| mode.as_str()).unwrap_or("all")
}

/// The arguments that a message is compared with. A void one asks only that the header be there.
fn conditions(arguments: Table<'_>) -> impl Iterator<Item = (&[u8], Value<'_>)> {
    let with_x = mode(arguments).ends_with("-with-x");
    arguments.iter().filter(move |(name, _)| *name != b"x-match" && (with_x || !name.starts_with(b"x-")))
}

fn matches(arguments: Table<'_>, headers: Table<'_>) -> bool {
    let is_met = |(name, wanted): (&[u8], Value<'_>)| {
        headers.get(name).is_some_and(|value| wanted == Value::Void || wanted.equivalent(&value))
    };
    let mut conditions = conditions(arguments);
    if mode(arguments).starts_with("any") { conditions.any(is_met) } else { conditions.all(is_met) }
}

/// The bindings of a headers exchange, filed so that a message is compared only with those that it may match.
///
/// One that needs any of its conditions is filed under each. One that needs all is filed under the rarest.
#[derive(Default)]
pub(super) struct HeaderIndex {
    by_condition: Map<u64, BTreeSet<Arc<Binding>>>,
    /// Those that need all of no conditions.
    unconditional: BTreeSet<Binding>,
}

impl HeaderIndex {
    /// Values that are equivalent have the same hash.
    fn hash(&self, name: &[u8], value: Value<'_>) -> u64 {
        let number = value.as_number().map(|number| (number + 0.0).to_bits());
        let integer = value.as_integer();
        self.by_condition.hasher().hash_one((name, integer, number, value.as_bytes(), value == Value::Void))
    }

    fn hashes_of(&self, binding: &Binding) -> Vec<u64> {
        conditions(binding.arguments.as_table()).map(|(name, value)| self.hash(name, value)).collect()
    }

    pub(super) fn add(&mut self, binding: &Binding) {
        let mut hashes = self.hashes_of(binding);
        if mode(binding.arguments.as_table()).starts_with("all") {
            let rarest = hashes.into_iter().min_by_key(|hash| self.by_condition.get(hash).map_or(0, BTreeSet::len));
            if rarest.is_none() {
                self.unconditional.insert(binding.clone());
            }
            hashes = Vec::from_iter(rarest);
        }
        let binding = Arc::new(binding.clone());
        for hash in hashes {
            self.by_condition.entry(hash).or_default().insert(binding.clone());
        }
    }

    pub(super) fn remove(&mut self, binding: &Binding) {
        self.unconditional.remove(binding);
        for hash in self.hashes_of(binding) {
            if let Entry::Occupied(mut filed) = self.by_condition.entry(hash) {
                filed.get_mut().remove(binding);
                if filed.get().is_empty() {
                    filed.remove();
                }
            }
        }
    }

    /// Appends the destinations, perhaps with repeats. Returns the steps that this has taken.
    pub(super) fn matches(&self, headers: Table<'_>, found: &mut Vec<Destination>) -> usize {
        found.extend(self.unconditional.iter().map(|binding| binding.destination));
        let offered = headers.iter().flat_map(|(name, value)| [self.hash(name, value), self.hash(name, Value::Void)]);
        let mut hashes: SmallVec<[u64; 16]> = offered.filter(|hash| self.by_condition.contains_key(hash)).collect();
        hashes.sort_unstable();
        hashes.dedup();
        let header_steps = headers.as_bytes().len() / 256;
        let mut steps = header_steps;
        for binding in hashes.iter().filter_map(|hash| self.by_condition.get(hash)).flatten() {
            let arguments = binding.arguments.as_table();
            steps += (1 + header_steps) * (1 + arguments.as_bytes().len() / 64);
            if matches(arguments, headers) {
                found.push(binding.destination);
            }
        }
        steps
    }
}

#[cfg(test)]
mod tests {
    use weirmq_wire::TableBuf;

    use super::*;
    use crate::ids::QueueId;

    fn draw_table(random: &mut fastrand::Rng) -> TableBuf {
        let values = [
            Value::Void,
            Value::I8(1),
            Value::I64(1),
            Value::F32(0.0),
            Value::F64(-0.0),
            Value::Text(b"a"),
            Value::Bytes(b"a"),
            Value::Bool(true),
            Value::Bool(false),
        ];
        let names = ["a", "b", "c", "x-d"];
        (0..random.usize(..4)).map(|_| (names[random.usize(..4)], values[random.usize(..values.len())])).collect()
    }

    #[test]
    fn finds_what_a_comparison_with_every_binding_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut index = HeaderIndex::default();
        let bindings: Vec<_> = (0..300)
            .map(|number| {
                let arguments = draw_table(&mut random).with("x-match", MODES[random.usize(..4)]);
                Binding::new(Destination::Queue(QueueId(number)), "", arguments.as_table())
            })
            .collect();
        bindings.iter().for_each(|binding| index.add(binding));
        for headers in (0..500).map(|_| draw_table(&mut random)) {
            let mut found = Vec::new();
            index.matches(headers.as_table(), &mut found);
            let matching = bindings.iter().filter(|binding| matches(binding.arguments.as_table(), headers.as_table()));
            assert_eq!(BTreeSet::from_iter(found), matching.map(|binding| binding.destination).collect());
        }
        bindings.iter().for_each(|binding| index.remove(binding));
        assert!(index.by_condition.is_empty() && index.unconditional.is_empty());
    }

    #[test]
    fn a_condition_that_all_bindings_share_costs_nothing() {
        let table = |tenant: u64| TableBuf::new().with("kind", "order").with("tenant", Value::I64(tenant as i64));
        let mut index = HeaderIndex::default();
        for tenant in 0..10_000 {
            index.add(&Binding::new(Destination::Queue(QueueId(tenant)), "", table(tenant).as_table()));
        }
        let mut found = Vec::new();
        assert_eq!(index.matches(table(7).as_table(), &mut found), 2);
        assert_eq!(found, [Destination::Queue(QueueId(7))]);
    }
}
