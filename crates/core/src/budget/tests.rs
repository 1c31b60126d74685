//! Random requests for memory, checked against a list of shares and a list of waits.

use fastrand::Rng;

use super::*;

const LIMIT_BYTES: usize = 1000;

struct Trial {
    budget: MemoryBudget,
    /// The oldest first.
    shares: Vec<(Holder, usize)>,
    /// In order of arrival, each with the size that it wants.
    waits: Vec<(Holder, usize)>,
}

fn size_in(list: &[(Holder, usize)], holder: Holder) -> Option<usize> {
    list.iter().find(|(other, _)| *other == holder).map(|(_, bytes)| *bytes)
}

fn set_in(list: &mut Vec<(Holder, usize)>, holder: Holder, bytes: usize) {
    match list.iter_mut().find(|(other, _)| *other == holder) {
        Some(entry) => entry.1 = bytes,
        None => list.push((holder, bytes)),
    }
    list.retain(|(_, bytes)| *bytes > 0);
}

impl Trial {
    fn new() -> Self {
        Self { budget: MemoryBudget::new(LIMIT_BYTES), shares: Vec::new(), waits: Vec::new() }
    }

    fn used_bytes(&self) -> usize {
        self.shares.iter().map(|(_, bytes)| bytes).sum()
    }

    fn oldest(&self, direction: Direction) -> Option<Holder> {
        self.shares.iter().map(|(holder, _)| *holder).find(|holder| holder.direction() == direction)
    }

    /// The first in line if it fits, or else one that must not be kept waiting.
    fn next_to_grant(&self) -> Option<(Holder, usize)> {
        let (first, bytes) = *self.waits.first()?;
        let missing_bytes = bytes.saturating_sub(size_in(&self.shares, first).unwrap_or(0));
        if self.used_bytes() + missing_bytes.min(LIMIT_BYTES / 2) <= LIMIT_BYTES {
            return Some((first, bytes));
        }
        [Direction::In, Direction::Out].into_iter().find_map(|direction| {
            let mut line = self.waits.iter().copied().filter(|(holder, _)| holder.direction() == direction);
            line.find(|(holder, _)| self.oldest(direction).is_none_or(|oldest| oldest == *holder))
        })
    }

    /// Ends the waits that can end, and compares. `asker` learns of its grant from its call, and is not woken.
    fn compare(&mut self, asker: Option<Holder>) {
        let mut expected = BTreeSet::new();
        while let Some((holder, bytes)) = self.next_to_grant() {
            self.waits.retain(|(other, _)| *other != holder);
            let bytes = bytes.max(size_in(&self.shares, holder).unwrap_or(0));
            set_in(&mut self.shares, holder, bytes);
            expected.extend(Some(holder).filter(|holder| Some(*holder) != asker));
        }
        assert_eq!(std::iter::from_fn(|| self.budget.pop_granted()).collect::<BTreeSet<_>>(), expected);
        assert_eq!((self.budget.used_bytes(), self.budget.is_contended()), (self.used_bytes(), !self.waits.is_empty()));
        assert_eq!(self.budget.check(), Ok(()));
    }

    fn reserve(&mut self, holder: Holder, bytes: usize) {
        let is_granted = self.budget.reserve(holder, bytes, Uptime(0));
        if size_in(&self.waits, holder).is_some() || bytes > size_in(&self.shares, holder).unwrap_or(0) {
            set_in(&mut self.waits, holder, bytes);
        }
        self.compare(Some(holder));
        assert_eq!(is_granted, size_in(&self.waits, holder).is_none());
    }

    fn shrink(&mut self, holder: Holder, random: &mut Rng) {
        let bytes = random.usize(..=size_in(&self.shares, holder).unwrap_or(0));
        self.budget.set(holder, bytes, Uptime(0));
        set_in(&mut self.shares, holder, bytes);
        self.compare(None);
    }

    fn release(&mut self, holder: Holder) {
        self.budget.release(holder, Uptime(0));
        self.waits.retain(|(other, _)| *other != holder);
        set_in(&mut self.shares, holder, 0);
        self.compare(None);
    }

    fn step(&mut self, largest_bytes: usize, random: &mut Rng) {
        let id = ConnectionId(random.u64(..12));
        let holder = if random.bool() { Holder::Input(id) } else { Holder::Output(id) };
        match random.u8(..6) {
            0..3 => self.reserve(holder, random.usize(1..=largest_bytes)),
            3 => self.shrink(holder, random),
            _ => self.release(holder),
        }
    }
}

#[test]
fn only_the_oldest_of_each_direction_and_one_huge_share_pass_the_limit() {
    for seed in 0..60 {
        let (mut trial, mut random) = (Trial::new(), Rng::with_seed(seed));
        let largest_bytes = random.usize(100..3 * LIMIT_BYTES);
        for _ in 0..400 {
            trial.step(largest_bytes, &mut random);
            let younger = trial.shares.iter().filter(|(holder, _)| trial.oldest(holder.direction()) != Some(*holder));
            let younger_bytes: usize = younger.map(|(_, bytes)| bytes).sum();
            assert!(younger_bytes <= LIMIT_BYTES.max(LIMIT_BYTES / 2 + largest_bytes), "seed {seed}");
        }
    }
}

#[test]
fn every_wait_ends_if_those_who_do_not_wait_finish() {
    for seed in 0..200 {
        let (mut trial, mut random) = (Trial::new(), Rng::with_seed(seed));
        for _ in 0..60 {
            trial.step(2 * LIMIT_BYTES, &mut random);
        }
        while !trial.waits.is_empty() {
            let obstacles: Vec<_> = trial.budget.obstacles().collect();
            let (holder, _) = random.choice(obstacles).unwrap_or_else(|| panic!("seed {seed} is a deadlock"));
            assert_eq!(size_in(&trial.waits, holder), None);
            trial.release(holder);
        }
    }
}

#[test]
fn a_holder_is_an_obstacle_since_its_last_progress_or_since_others_wait() {
    let (mut budget, [holder, other]) = (MemoryBudget::new(LIMIT_BYTES), [1, 2].map(ConnectionId).map(Holder::Input));
    assert!(budget.reserve(holder, LIMIT_BYTES, Uptime(1)));
    assert_eq!(budget.obstacles().count(), 0);
    assert!(!budget.reserve(other, 1, Uptime(5)));
    assert!(budget.obstacles().eq([(holder, Uptime(5))]));
    budget.note_progress(holder, Uptime(9));
    assert!(budget.obstacles().eq([(holder, Uptime(9))]));
}
