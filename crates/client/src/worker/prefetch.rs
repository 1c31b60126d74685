//! How large a prefetch to ask for.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Prefetch, Worker};

/// Bounds the memory of a consumer whose handler takes next to no time.
const AUTO_CEILING: f64 = 2000.0;
/// Room for jitter in the network, the broker and the handler.
const HEADROOM: f64 = 1.5;
const ROUND_TRIPS_KEPT: usize = 8;

/// The prefetch to start with, and the tuner that adjusts it, if any.
pub(super) fn plan(options: &Worker) -> (u16, Option<Tuner>) {
    let slots = options.concurrency.saturating_mul(options.batch_size);
    let standard = slots.saturating_mul(4);
    match options.prefetch {
        None => (standard, None),
        Some(Prefetch::Fixed(count)) => (count, None),
        // Resizing means subscribing again, which could let another consumer in. And a sole consumer starves nobody.
        Some(Prefetch::Auto) if options.orders_alone() || options.queue.has("x-single-active-consumer") => {
            (standard.max(AUTO_CEILING as u16), None)
        }
        Some(Prefetch::Auto) => (standard, Some(Tuner::new(slots, standard))),
    }
}

pub(super) struct Tuner {
    /// How many messages the handlers hold at once.
    slots: u16,
    current: u16,
    round_trips: VecDeque<Duration>,
    handler_time: Duration,
    handler_calls: u32,
}

impl Tuner {
    fn new(slots: u16, current: u16) -> Self {
        Self { slots, current, round_trips: VecDeque::new(), handler_time: Duration::ZERO, handler_calls: 0 }
    }

    pub(super) fn note_handler_time(&mut self, took: Duration) {
        self.handler_time += took;
        self.handler_calls += 1;
    }

    /// A new prefetch, if the present one is too small or more than twice what is needed.
    pub(super) fn review(&mut self, round_trip: Duration) -> Option<u16> {
        // The least of several, because a probe also waits behind the deliveries that the prefetch lets in.
        self.round_trips.truncate(ROUND_TRIPS_KEPT - 1);
        self.round_trips.push_front(round_trip);
        let round_trip = self.round_trips.iter().min()?.as_secs_f64();
        let handler = std::mem::take(&mut self.handler_time).checked_div(std::mem::take(&mut self.handler_calls))?;

        // Little's law: a message is unacknowledged for one handler time plus one round trip.
        let slots = f64::from(self.slots);
        let needed = slots * (1.0 + round_trip / handler.as_secs_f64().max(1e-6));
        let target = (needed * HEADROOM).min(AUTO_CEILING).max(2.0 * slots).ceil() as u16;
        let too_small = f64::from(self.current) < 0.8 * f64::from(target);
        (too_small || self.current / 2 > target).then(|| {
            self.current = target;
            target
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn review(tuner: &mut Tuner, handler_us: u64, round_trip_us: u64) -> Option<u16> {
        tuner.note_handler_time(Duration::from_micros(handler_us));
        tuner.review(Duration::from_micros(round_trip_us))
    }

    #[test]
    fn the_prefetch_covers_a_round_trip_and_then_holds_still() {
        let mut tuner = Tuner::new(1, 4);
        assert_eq!(review(&mut tuner, 1000, 20_000), Some(32));
        assert_eq!(review(&mut tuner, 1100, 90_000), None);
    }

    #[test]
    fn the_prefetch_shrinks_when_the_handler_slows() {
        assert_eq!(review(&mut Tuner::new(4, 128), 1_000_000, 20_000), Some(8));
    }

    #[test]
    fn an_instant_handler_gets_the_ceiling_and_an_idle_one_no_change() {
        let mut tuner = Tuner::new(1, 4);
        assert_eq!(tuner.review(Duration::from_millis(20)), None);
        assert_eq!(review(&mut tuner, 0, 20_000), Some(2000));
    }
}
