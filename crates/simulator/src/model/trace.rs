//! The trace of a message agrees with what its clients saw, wherever it does not say that it has a gap.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use weirmq_core::settings::Subject;
use weirmq_core::{EventKind, TraceResult};

use super::{Answer, Model, Sighting, Source};

/// A delivery that is not late was made this shortly before it was seen.
const SEEN_WITHIN_MS: u64 = 50;

/// What clients have seen and done.
#[derive(Default)]
pub(crate) struct Observed {
    /// By message and queue, when each delivery may have been made.
    deliveries: BTreeMap<(usize, Source), Vec<RangeInclusive<u64>>>,
    acks: BTreeMap<(usize, Source), usize>,
    /// Whether any delivery may have gone unseen.
    pub(crate) has_missed_some: bool,
    /// Gaps are then no stretches of one time.
    pub(crate) has_clock_stepped: bool,
}

impl Observed {
    pub(super) fn note_delivery(&mut self, sighting: &Sighting<'_>, sent_ms: u64) {
        let earliest_ms = if sighting.is_late { sent_ms } else { sighting.wall_ms - SEEN_WITHIN_MS };
        let delivery = sighting.delivery;
        self.deliveries.entry((delivery.number, delivery.source)).or_default().push(earliest_ms..=sighting.wall_ms);
    }

    pub(super) fn note_ack(&mut self, number: usize, source: Source) {
        *self.acks.entry((number, source)).or_default() += 1;
    }
}

/// How much of a story could be judged.
#[derive(Default)]
pub(crate) struct Judged {
    pub(crate) deliveries: u64,
    pub(crate) is_whole: bool,
}

impl Model {
    /// Once everything has been consumed. The story is that of an id which no other messages than these have.
    pub(crate) fn check_story(&self, numbers: &[usize], story: &TraceResult) -> Result<Judged, String> {
        let has_gap = |times: &RangeInclusive<u64>| {
            let overlaps = |from_ms: u64, until_ms: u64| from_ms <= *times.end() && *times.start() <= until_ms;
            story.gaps.iter().any(|gap| self.observed.has_clock_stepped || overlaps(gap.start.0, gap.end.0))
        };
        let first = &self.sent[numbers[0]];
        let is_whole = !has_gap(&(first.sent_ms - SEEN_WITHIN_MS..=u64::MAX));
        let mut judged = Judged { deliveries: 0, is_whole };
        let is_confirmed = numbers.iter().any(|number| self.sent[*number].answer == Answer::Confirmed);
        promise!(!(is_whole && is_confirmed && story.events.is_empty()), "{numbers:?} have left no trace");
        promise!(story.now.iter().all(|place| place.state == "stored"), "{numbers:?} are still at {:?}", story.now);

        for source in
            (0..self.plan.queues.len()).flat_map(|queue| [false, true].map(|is_dead| Source { queue, is_dead }))
        {
            let name = source.name(&self.plan);
            let there = story.events.iter().filter(|event| event.subject == Subject::Queue && event.name == name);
            let kinds: Vec<EventKind> = there.map(|event| event.kind).collect();
            let count = |wanted: &[EventKind]| kinds.iter().filter(|kind| wanted.contains(kind)).count();
            let seen =
                || numbers.iter().filter_map(|number| self.observed.deliveries.get(&(*number, source))).flatten();
            let acks: usize = numbers.iter().filter_map(|number| self.observed.acks.get(&(*number, source))).sum();
            let (delivered, covered) = (count(&[EventKind::Delivered]), seen().filter(|times| !has_gap(times)).count());
            let broken = |what: &str| format!("the trace of {numbers:?} in {name} {what}: {kinds:?}");
            promise!(delivered >= covered, "{}", broken("lacks a delivery"));
            judged.deliveries += covered as u64;
            if !self.observed.has_missed_some {
                promise!(delivered <= seen().count(), "{}", broken("has a delivery that nobody saw"));
                promise!(count(&[EventKind::Acknowledged]) <= acks, "{}", broken("has an ack that nobody sent"));
            }
            if is_whole {
                use EventKind::{Acknowledged, DeadLettered, Discarded, Dropped, Enqueued, Replayed};
                let arrived =
                    kinds.iter().take_while(|kind| **kind != EventKind::Delivered).any(|kind| *kind == Enqueued);
                promise!(delivered == 0 || arrived, "{}", broken("has a delivery before the arrival"));
                let endings = count(&[Acknowledged, DeadLettered, Dropped, Replayed, Discarded]);
                promise!(endings >= count(&[Enqueued]), "{}", broken("has no end"));
            }
        }
        Ok(judged)
    }
}
