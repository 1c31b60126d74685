//! The check at the end: whatever was promised, or has partly happened, has reached all its queues.

use std::collections::{BTreeMap, BTreeSet};

use super::sent::Id;
use super::{Answer, Model};
use crate::plan::Place;
use crate::promise::Checked;

struct Audit<'a> {
    model: &'a Model,
    /// The messages that were sent under each id.
    numbers_by_id: BTreeMap<Id, Vec<usize>>,
}

impl Model {
    /// Once everything has been consumed.
    pub(crate) fn check_losses(&self) -> Checked {
        let mut audit = Audit { model: self, numbers_by_id: BTreeMap::new() };
        for (number, sent) in self.sent.iter().enumerate().filter(|(_, sent)| sent.answer != Answer::Void) {
            let places = sent.exchange().into_iter().chain(sent.targets.iter().copied().map(Place::Queue));
            for (id, _) in places.filter_map(|place| sent.id_at(place, &self.plan)) {
                audit.numbers_by_id.entry(id).or_default().push(number);
            }
        }
        // What has left a trace in the last life, or in a sync before it, was stored.
        let traced = self.ledger.now.stages.keys().map(|(number, _)| *number);
        let stored: BTreeSet<usize> = traced.filter(|number| self.sent[*number].envelope.is_persistent).collect();
        let committed: BTreeSet<usize> = stored.iter().filter_map(|number| self.sent[*number].transaction).collect();
        for (number, sent) in self.sent.iter().enumerate().filter(|(_, sent)| sent.envelope.is_persistent) {
            let is_promised = sent.answer == Answer::Confirmed && !sent.is_optional;
            let is_committed = sent.transaction.is_some_and(|transaction| committed.contains(&transaction));
            let is_whole = match stored.contains(&number) {
                true => audit.has_passed_exchange(number),
                false if is_promised || is_committed => {
                    audit.has_passed_exchange(number) || audit.was_dropped_at_exchange(number)
                }
                false => true,
            };
            promise!(is_whole, "{number} is lost: {sent:?}");
        }
        Ok(())
    }
}

impl Audit<'_> {
    fn has_passed_exchange(&self, number: usize) -> bool {
        let sent = &self.model.sent[number];
        let is_accounted_for = |queue: &usize| {
            self.has_left(number, *queue)
                || self.is_duplicate(number, Place::Queue(*queue), |other| self.has_left(other, *queue))
        };
        match sent.hashed(&self.model.plan) {
            Some(_) => sent.targets.is_empty() || sent.targets.iter().any(is_accounted_for),
            None => sent.targets.iter().all(is_accounted_for),
        }
    }

    /// An exchange remembers a message that it holds or routes, and not an unroutable one.
    fn was_dropped_at_exchange(&self, number: usize) -> bool {
        let was_taken = |other: usize| {
            let sent = &self.model.sent[other];
            (sent.envelope.delay_ms.is_some() || !sent.targets.is_empty()) && self.has_passed_exchange(other)
        };
        self.model.sent[number].exchange().is_some_and(|place| self.is_duplicate(number, place, was_taken))
    }

    fn has_left(&self, number: usize, queue: usize) -> bool {
        self.model.finished.contains(&(number, queue))
            || self.model.discarded_below.get(&queue).is_some_and(|end| number < *end)
    }

    /// Whether another message with its id was taken here, and can have come within the window before it.
    fn is_duplicate(&self, number: usize, place: Place, was_taken: impl Fn(usize) -> bool) -> bool {
        let sent = &self.model.sent;
        let Some((id, deduplication)) = sent[number].id_at(place, &self.model.plan) else { return false };
        let (earliest_ms, latest_ms) = sent[number].arrival_ms(place);
        self.numbers_by_id.get(&id).into_iter().flatten().any(|other| {
            let (other_earliest_ms, other_latest_ms) = sent[*other].arrival_ms(place);
            *other != number
                && other_earliest_ms <= latest_ms
                && earliest_ms <= other_latest_ms.saturating_add(deduplication.window_ms)
                && was_taken(*other)
        })
    }
}
