//! The last elections. Each winner notes its own and the members tell each other, so the list lasts while any runs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weirmq_core::Timestamp;

use crate::entry::Term;

const MAX_ELECTIONS: usize = 20;

/// A node has become the leader.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Election {
    /// The number of its term.
    pub term: u64,
    /// Its name.
    pub leader: String,
    /// When it began to serve.
    pub at: Timestamp,
}

#[derive(Default)]
pub(crate) struct Elections {
    known: BTreeMap<Term, Election>,
    changes: u64,
}

impl Elections {
    /// Adds those that it does not know, and forgets the oldest.
    pub(crate) fn learn(&mut self, told: &BTreeMap<Term, Election>) {
        // What a node hears first is history, and no change that it has seen.
        let newest = self.known.last_key_value().map(|(term, _)| *term);
        for (term, election) in told {
            self.known.entry(*term).or_insert_with(|| election.clone());
            self.changes += u64::from(newest.is_some_and(|newest| *term > newest));
        }
        while self.known.len() > MAX_ELECTIONS {
            self.known.pop_first();
        }
    }

    pub(crate) fn known(&self) -> &BTreeMap<Term, Election> {
        &self.known
    }

    /// How many have followed the first leader that this process knew of.
    pub(crate) fn changes(&self) -> u64 {
        self.changes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(terms: impl Iterator<Item = u64>, at: u64) -> BTreeMap<Term, Election> {
        let election = |term| Election { term, leader: "a".to_owned(), at: Timestamp(at) };
        terms.map(|number| (Term { number, leader: 1 }, election(number))).collect()
    }

    #[test]
    fn each_election_counts_once_and_only_the_newest_are_kept() {
        let mut elections = Elections::default();
        elections.learn(&told(1..=15, 100));
        assert_eq!(elections.changes(), 0);
        for _ in 0..2 {
            elections.learn(&told(1..=25, 200));
        }
        assert_eq!(elections.changes(), 10);
        assert_eq!(*elections.known(), told(6..=15, 100).into_iter().chain(told(16..=25, 200)).collect());
    }
}
