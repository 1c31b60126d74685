//! Random timers, late reads and checkpoints, checked against one sorted map of the timers that have yet to fire.

use fastrand::Rng;

use super::*;
use crate::message::Parts;
use crate::options::{Limits, Options};

const SERIES: SeriesId = SeriesId(256);

/// A checkpoint that is under way.
enum Cut {
    Taken { timers: Timers, stored_from: Option<TimerKey> },
    OnDisk,
}

/// What the disk has found, on its way back.
struct Found {
    epoch: u64,
    timers: Vec<Timer>,
    next: Option<TimerKey>,
}

struct Trial {
    timeline: Timeline,
    context: Context,
    pending: Timers,
    next_sequence: u64,
    disk: Timers,
    cut: Option<Cut>,
    found: Option<Found>,
}

impl Trial {
    fn new() -> Self {
        Self {
            timeline: Timeline::default(),
            context: Context::new(Options::default(), Limits::default()),
            pending: Timers::new(),
            next_sequence: 0,
            disk: Timers::new(),
            cut: None,
            found: None,
        }
    }

    fn step(&mut self, random: &mut Rng) {
        match random.u8(..200) {
            0 if random.u8(..8) == 0 => (0..2 * SORTED_AT_ONCE).for_each(|_| self.add(random)),
            0..38 => self.add(random),
            38 => self.list(random),
            39 => self.context.now.wall.0 += random.u64(..FAR_MS),
            40..60 => self.context.now.wall.0 += random.u64(..400),
            60..130 => _ = self.fire(),
            130..170 => self.read(random),
            170..174 => self.cancel(random),
            174 => {
                self.timeline.clear(&mut self.context.memory);
                self.pending.clear();
            }
            _ => self.checkpoint(random),
        }
    }

    fn add(&mut self, random: &mut Rng) {
        self.next_sequence += 1;
        let due = self.context.now.wall.after(random.u64(..2 * FAR_MS));
        let key = TimerKey { due, sequence: self.next_sequence, note: 0 };
        let message = random.bool().then(|| Parts { body: &key.sequence.to_le_bytes(), ..Parts::default() }.assemble());
        self.pending.insert(key, message.clone());
        match message {
            Some(message) => assert!(self.timeline.add_new(key, message, &mut self.context) <= due),
            None => self.timeline.add(key, None, &mut self.context.memory),
        }
    }

    /// Up to the end of what is listed, every pending timer is there or on the disk.
    fn list(&self, random: &mut Rng) {
        let from = TimerKey { due: self.context.now.wall.after(random.u64(..FAR_MS)), ..TimerKey::default() };
        let count = random.usize(1..20);
        let listed = self.timeline.unstored_from(from, count);
        assert!(listed.len() <= count && listed.is_sorted_by(|a, b| from <= a.0 && a.0 < b.0));
        let end = listed.get(count - 1).map(|(key, _)| *key);
        for (key, message) in self.pending.range(from..).take_while(|(key, _)| end.is_none_or(|end| **key <= end)) {
            assert!(listed.contains(&(*key, message.as_ref())) || self.disk.contains_key(key), "{key:?} is missing");
        }
    }

    fn cancel(&mut self, random: &mut Rng) {
        if let Some(key) = random.choice(self.pending.keys().copied()) {
            self.pending.remove(&key);
            self.timeline.remove(key, &mut self.context.memory);
        }
    }

    /// Returns whether it has to be called again at once. A timer that was cancelled may come up, and is skipped.
    fn fire(&mut self) -> bool {
        let (now, first) = (self.context.now.wall, self.pending.keys().next().copied());
        match self.timeline.due(SERIES, false, &mut self.context) {
            Ok(Some(key)) => {
                assert!(key.due <= now && first.is_none_or(|first| key <= first), "{key:?} is early, or out of order");
                if let Some(message) = self.pending.remove(&key) {
                    assert_eq!(self.timeline.message(key), message.as_ref());
                }
                self.timeline.remove(key, &mut self.context.memory);
                return true;
            }
            Ok(None) => {
                let wake_at = self.timeline.wake_at();
                assert!(wake_at.is_none_or(|at| at > now), "it would spin");
                let is_in_time = |first: TimerKey| self.is_reading() || wake_at.is_some_and(|at| at <= first.due);
                assert!(first.is_none_or(|first| first.due > now && is_in_time(first)), "{first:?} is late");
            }
            Err(Wait::Slice) => return true,
            Err(_) => assert!(self.is_reading(), "it waits for no read"),
        }
        false
    }

    fn is_reading(&self) -> bool {
        !self.context.reads.is_empty() || self.found.is_some()
    }

    fn read(&mut self, random: &mut Rng) {
        if let Some(Found { epoch, timers, next }) = self.found.take() {
            self.timeline.loaded(epoch, timers, next, &mut self.context);
        } else if let Some(ReadRequest::Timers { from, epoch, .. }) = self.context.reads.pop_front() {
            let mut stored = self.disk.range(from..).map(|(key, message)| (*key, message.clone()));
            let timers = stored.by_ref().take(random.usize(1..8)).collect();
            self.found = Some(Found { epoch, timers, next: stored.next().map(|(key, _)| key) });
        }
    }

    fn checkpoint(&mut self, random: &mut Rng) {
        match self.cut.take() {
            None => {
                let stored_from = self.timeline.stored_from();
                let timers: Vec<Timer> = self.timeline.freeze().collect();
                assert!(timers.is_sorted_by_key(|(key, _)| *key));
                self.cut = Some(Cut::Taken { timers: timers.into_iter().collect(), stored_from });
                self.context.memory.cut();
            }
            Some(slow @ Cut::Taken { .. }) if random.bool() => self.cut = Some(slow),
            Some(Cut::Taken { .. }) if random.u8(..4) == 0 => self.timeline.thaw(&mut self.context.memory),
            Some(Cut::Taken { timers, stored_from }) => {
                self.disk.retain(|key, _| stored_from.is_some_and(|from| *key >= from));
                self.disk.extend(timers);
                self.cut = Some(Cut::OnDisk);
            }
            Some(Cut::OnDisk) => drop(self.timeline.checkpoint_written(&mut self.context.memory)),
        }
    }
}

#[test]
fn every_timer_fires_in_order_and_on_time_wherever_it_is() {
    for seed in 0..100 {
        let (mut trial, mut random) = (Trial::new(), Rng::with_seed(seed));
        for _ in 0..1500 {
            trial.step(&mut random);
            assert_eq!(trial.timeline.fresh_bytes(), trial.context.memory.held_bytes().0, "seed {seed}");
        }
        trial.context.now.wall.0 += 2 * FAR_MS;
        while trial.fire() || trial.is_reading() {
            trial.read(&mut random);
        }
        assert!(trial.pending.is_empty(), "seed {seed}");
        assert_eq!((trial.timeline.first(), trial.timeline.fresh_bytes()), (None, 0), "seed {seed}");
    }
}

#[test]
fn a_near_timer_fires_while_many_far_ones_are_being_sorted() {
    let Trial { mut timeline, mut context, .. } = Trial::new();
    let (message, start) = (Parts::default().assemble(), context.now.wall);
    let key = |after_ms, sequence| TimerKey { due: start.after(after_ms), sequence, note: 0 };
    for sequence in 0..4 * SORTED_AT_ONCE as u64 {
        timeline.add_new(key(FAR_MS + sequence, sequence), message.clone(), &mut context);
    }
    let near = key(FAR_MS - READ_AHEAD_MS, u64::MAX);
    timeline.add_new(near, message, &mut context);
    context.now.wall = near.due;
    assert_eq!(timeline.due(SERIES, true, &mut context), Ok(Some(near)));
    timeline.remove(near, &mut context.memory);
    let mut next = || timeline.due(SERIES, true, &mut context);
    assert_eq!([next(), next(), next()], [Err(Wait::Slice), Err(Wait::Slice), Ok(None)]);
    assert_eq!(timeline.wake_at(), Some(start.after(FAR_MS)));
}
