//! Random rates, groups and late wake-ups, checked against the list of the times of all deliveries.

use fastrand::Rng;

use super::*;
use crate::options::{Limits, Options};

const VHOST: VhostId = VhostId(1);
const MS: u64 = 1_000_000;

/// Queues in one group. Each is served as the broker does it.
struct Trial {
    pacers: Pacers,
    context: Context,
    pacer: Option<u64>,
    rates: Vec<Rate>,
    backlogs: Vec<u64>,
    deliveries: Vec<(Uptime, usize)>,
}

fn draw_rate(period_ms: u64, random: &mut Rng) -> Rate {
    let burst = if random.bool() { 0 } else { random.u64(..20) };
    Rate { limit: random.u64(5..400), period_ms, burst, group: Some("group".to_owned()) }
}

impl Trial {
    fn draw(random: &mut Rng) -> Self {
        let (period_ms, count) = (random.u64(200..3000), random.usize(1..5));
        let mut trial = Self {
            pacers: Pacers::default(),
            context: Context::new(Options::default(), Limits::default()),
            pacer: None,
            rates: (0..count).map(|_| draw_rate(period_ms, random)).collect(),
            backlogs: vec![0; count],
            deliveries: Vec::new(),
        };
        for (queue, rate) in trial.rates.iter().enumerate() {
            trial.pacer = trial.pacers.assign(VHOST, QueueId(queue as u64), None, Some(rate), &mut trial.context);
        }
        trial
    }

    fn limit(&self) -> u64 {
        self.rates.iter().map(|rate| rate.limit).min().unwrap()
    }

    fn period_ns(&self) -> u64 {
        self.rates[0].period_ms * MS
    }

    fn publish(&mut self, queue: usize, count: u64) {
        self.backlogs[queue] += count;
        self.serve(queue);
    }

    fn serve(&mut self, queue: usize) {
        let (id, now) = (QueueId(queue as u64), self.context.now.uptime);
        let pacer = self.pacers.get_mut(self.pacer).unwrap();
        while self.backlogs[queue] > 0 {
            if !pacer.admits(id, now) {
                return pacer.enlist(id, &mut self.context);
            }
            pacer.spend(now);
            self.backlogs[queue] -= 1;
            self.deliveries.push((now, queue));
        }
        pacer.rest();
    }

    /// Lets time pass, and wakes up to `late_ns` after each time that the agenda asks for.
    fn pass(&mut self, time_ns: u64, late_ns: u64, random: &mut Rng) {
        let end = Uptime(self.context.now.uptime.0 + time_ns);
        loop {
            self.context.agenda.advance(self.context.now);
            while self.context.agenda.pop().is_some() {
                if let Some(queue) = self.pacers.get_mut(self.pacer).unwrap().next_turn(self.context.now.uptime) {
                    self.serve(queue.0 as usize);
                }
                self.pacers.get_mut(self.pacer).unwrap().plan(&mut self.context);
            }
            assert_eq!(self.pacers.check(|_| self.pacer), Ok(()));
            if self.context.now.uptime == end {
                return;
            }
            let wake = self.context.agenda.next().uptime;
            assert!(wake.is_some() || self.backlogs.iter().all(|count| *count == 0), "a backlog is forgotten");
            self.context.now.uptime = wake.map_or(end, |at| end.min(Uptime(at.0 + random.u64(..=late_ns))));
        }
    }

    fn count_of(&self, queue: usize) -> usize {
        self.deliveries.iter().filter(|(_, other)| *other == queue).count()
    }
}

#[test]
fn no_window_holds_more_than_the_lowest_limit_and_burst() {
    for seed in 0..100 {
        let mut random = Rng::with_seed(seed);
        let mut trial = Trial::draw(&mut random);
        for _ in 0..40 {
            trial.publish(random.usize(..trial.rates.len()), random.u64(..trial.limit()));
            let late_ns = random.choice([0, MS, 50 * MS]).unwrap();
            trial.pass(random.u64(..trial.period_ns()), late_ns, &mut random);
        }
        let most = (trial.limit() + trial.rates.iter().map(|rate| rate.burst).min().unwrap()) as usize;
        for window in trial.deliveries.windows(most + 1) {
            assert!(window[most].0.0 - window[0].0.0 >= trial.period_ns(), "seed {seed}");
        }
    }
}

#[test]
fn backlogs_share_97_percent_of_the_limit_evenly_although_wake_ups_are_late() {
    for seed in 0..100 {
        let mut random = Rng::with_seed(seed);
        let mut trial = Trial::draw(&mut random);
        trial.pacers.exhaust(Uptime(0));
        for queue in 0..trial.rates.len() {
            trial.publish(queue, 1 << 20);
        }
        trial.pass(20 * trial.period_ns(), MS / 2, &mut random);
        let (count, allowed) = (trial.deliveries.len() as u64, 20 * trial.limit());
        assert!((allowed * 97 / 100..=allowed).contains(&count), "seed {seed}: {count} of {allowed}");
        assert!((1..trial.rates.len()).all(|queue| trial.count_of(queue).abs_diff(trial.count_of(0)) <= 1));
    }
}

#[test]
fn a_group_has_the_lowest_rate_of_those_who_are_in_it_now() {
    let (mut pacers, mut random) = (Pacers::default(), Rng::with_seed(1));
    let mut context = Context::new(Options::default(), Limits::default());
    let mut queues: [(Option<Rate>, Option<u64>); 6] = Default::default();
    for _ in 0..3000 {
        let (index, group) = (random.usize(..queues.len()), random.choice([None, Some("a"), Some("b")]).unwrap());
        let rate = Rate { group: group.map(str::to_owned), ..draw_rate(1000, &mut random) };
        let rate = Some(rate).filter(|_| random.u8(..4) > 0);
        let pacer = pacers.assign(VHOST, QueueId(index as u64), queues[index].1, rate.as_ref(), &mut context);
        queues[index] = (rate, pacer);
        assert_eq!(pacers.check(|queue| queues[queue.0 as usize].1), Ok(()));
        for (index, (rate, pacer)) in queues.iter().enumerate() {
            let expected = rate.as_ref().map(|rate| {
                let others = queues.iter().filter_map(|(other, _)| other.as_ref());
                let fellows = others.filter(|other| rate.group.is_some() && other.group == rate.group);
                (fellows.map(|other| other.limit).fold(rate.limit, u64::min) as f64, false)
            });
            assert_eq!(pacers.allowance(*pacer, QueueId(index as u64)), expected);
        }
    }
}
