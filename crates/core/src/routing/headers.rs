//! Matching a message's headers against a binding's arguments.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::Arc;

use slab::Slab;
use smallvec::SmallVec;
use weirmq_wire::{Table, Value};

use super::multiset::Multiset;
use super::{Binding, Destination};
use crate::error::{Error, refuse};
use crate::ids::Map;

const MODES: [&str; 4] = ["all", "any", "all-with-x", "any-with-x"];
/// Longer headers are put in a map, since searching them for each condition would take quadratic time.
const MAX_SEARCHED_BYTES: usize = 256;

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

fn needs_all(arguments: Table<'_>) -> bool {
    mode(arguments).starts_with("all")
}

/// The arguments that a message is compared with. A void one asks only that the header be there.
fn conditions(arguments: Table<'_>) -> impl Iterator<Item = (&[u8], Value<'_>)> {
    let with_x = mode(arguments).ends_with("-with-x");
    arguments.iter().filter(move |(name, _)| *name != b"x-match" && (with_x || !name.starts_with(b"x-")))
}

/// `header` gives the message's first value under a name.
fn matches<'h>(arguments: Table<'_>, header: impl Fn(&[u8]) -> Option<Value<'h>>) -> bool {
    let is_met = |(name, wanted): (&[u8], Value<'_>)| {
        header(name).is_some_and(|value| wanted == Value::Void || wanted.equivalent(&value))
    };
    let mut conditions = conditions(arguments);
    if needs_all(arguments) { conditions.all(is_met) } else { conditions.any(is_met) }
}

/// The bindings of a headers exchange, filed so that a message is compared only with those that it may match.
///
/// One that needs any of its conditions is filed under each. One that needs all is filed under the rarest.
#[derive(Default)]
pub(super) struct HeaderIndex {
    /// The bindings by number, and the number of each, with the hash that it is filed under if it needs all.
    bindings: Slab<Arc<Binding>>,
    places: BTreeMap<Arc<Binding>, (usize, Option<u64>)>,
    by_condition: Map<u64, Multiset<usize>>,
    /// Where those lead that need all of no conditions.
    unconditional: Multiset<Destination>,
}

impl HeaderIndex {
    /// Values that are equivalent have the same hash.
    fn hash(&self, name: &[u8], value: Value<'_>) -> u64 {
        let number = value.as_number().map(|number| (number + 0.0).to_bits());
        let integer = value.as_integer();
        self.by_condition.hasher().hash_one((name, integer, number, value.as_bytes(), value == Value::Void))
    }

    /// Each once.
    fn hashes_of(&self, binding: &Binding) -> Vec<u64> {
        let hashes = conditions(binding.arguments.as_table()).map(|(name, value)| self.hash(name, value));
        let mut seen = foldhash::HashSet::default();
        hashes.filter(|hash| seen.insert(*hash)).collect()
    }

    pub(super) fn add(&mut self, binding: &Binding) {
        let (mut hashes, mut rarest) = (self.hashes_of(binding), None);
        if needs_all(binding.arguments.as_table()) {
            rarest = hashes.into_iter().min_by_key(|hash| self.by_condition.get(hash).map_or(0, Multiset::len));
            if rarest.is_none() {
                return self.unconditional.insert(binding.destination);
            }
            hashes = Vec::from_iter(rarest);
        }
        let binding = Arc::new(binding.clone());
        let number = self.bindings.insert(binding.clone());
        self.places.insert(binding, (number, rarest));
        for hash in hashes {
            self.by_condition.entry(hash).or_default().insert(number);
        }
    }

    /// For a binding that it has.
    pub(super) fn remove(&mut self, binding: &Binding) {
        let Some((number, rarest)) = self.places.remove(binding) else {
            return self.unconditional.remove(binding.destination);
        };
        self.bindings.try_remove(number);
        for hash in rarest.map_or_else(|| self.hashes_of(binding), |hash| vec![hash]) {
            if let Entry::Occupied(mut filed) = self.by_condition.entry(hash) {
                filed.get_mut().remove(number);
                if filed.get().is_empty() {
                    filed.remove();
                }
            }
        }
        if self.places.is_empty() {
            (self.bindings, self.by_condition) = Default::default();
        }
    }

    /// Appends the destinations, perhaps with repeats. Returns the steps that this has taken, and gives up beyond
    /// `most_steps`.
    pub(super) fn matches(&self, headers: Table<'_>, most_steps: u64, found: &mut Vec<Destination>) -> u64 {
        self.unconditional.append_to(found);
        let offered = headers.iter().flat_map(|(name, value)| [self.hash(name, value), self.hash(name, Value::Void)]);
        let mut hashes: SmallVec<[u64; 16]> = offered.filter(|hash| self.by_condition.contains_key(hash)).collect();
        hashes.sort_unstable();
        hashes.dedup();
        let filed = || hashes.iter().filter_map(|hash| self.by_condition.get(hash));
        let mut steps = (headers.as_bytes().len() / 32 + filed().map(Multiset::len).sum::<usize>() / 4) as u64;
        if steps > most_steps {
            return steps;
        }
        let mut numbers: SmallVec<[usize; 16]> = filed().flat_map(Multiset::iter).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let by_name = (headers.as_bytes().len() > MAX_SEARCHED_BYTES && !numbers.is_empty()).then(|| by_name(headers));
        let header = |name: &[u8]| by_name.as_ref().map_or_else(|| headers.get(name), |map| map.get(name).copied());
        for binding in numbers.iter().filter_map(|number| self.bindings.get(*number)) {
            let arguments = binding.arguments.as_table();
            steps += 1 + arguments.as_bytes().len() as u64 / 32;
            if steps > most_steps {
                break;
            } else if matches(arguments, header) {
                found.push(binding.destination);
            }
        }
        steps
    }
}

fn by_name(headers: Table<'_>) -> Map<&[u8], Value<'_>> {
    let mut map = Map::default();
    for (name, value) in headers.iter() {
        map.entry(name).or_insert(value);
    }
    map
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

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
        let padding = "x".repeat(2 * MAX_SEARCHED_BYTES);
        for length in 0..padding.len() {
            let headers = draw_table(&mut random).with("padding", &padding[..length]);
            let mut found = Vec::new();
            index.matches(headers.as_table(), u64::MAX, &mut found);
            let matching = bindings
                .iter()
                .filter(|binding| matches(binding.arguments.as_table(), |name| headers.as_table().get(name)));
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
        assert_eq!(index.matches(table(7).as_table(), u64::MAX, &mut found), 2);
        assert_eq!(found, [Destination::Queue(QueueId(7))]);
    }
}
