//! Following every queue of every vhost, until the source is empty and its clients have gone.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use tokio::time::{Instant, sleep};

use super::definitions::{Definitions, Place};
use super::pool::Pool;
use super::side::Client;
use super::tracked::{State, Tracked};
use super::waits::Chains;
use super::{Migration, in_words};
use crate::shovel::progress::messages;

const QUEUES_AT_ONCE: usize = 8;
const PAUSE: Duration = Duration::from_millis(100);
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);
const DEFINITIONS_INTERVAL: Duration = Duration::from_secs(30);
/// An idle queue is looked at more rarely by this much for each queue and each vhost, which bounds the source's load.
const REST_PER_QUEUE: Duration = Duration::from_millis(1);
const REST_PER_VHOST: Duration = Duration::from_millis(50);

pub(super) struct Migrator<'a> {
    migration: &'a Migration<'a>,
    pub(super) definitions: Definitions,
    pub(super) queues: BTreeMap<Place, Tracked>,
    pool: Pool,
    clients: Vec<Client>,
    scheduled: u64,
    /// Why the last refresh failed, if it did.
    fault: Option<String>,
    next_refresh: Instant,
    next_copy: Instant,
}

impl<'a> Migrator<'a> {
    /// The definitions have just been copied.
    pub(super) fn new(migration: &'a Migration<'a>, definitions: Definitions) -> Self {
        Self {
            migration,
            definitions,
            queues: BTreeMap::new(),
            pool: Pool::default(),
            clients: Vec::new(),
            scheduled: 0,
            fault: None,
            next_refresh: Instant::now(),
            next_copy: Instant::now() + DEFINITIONS_INTERVAL,
        }
    }

    pub(super) async fn run(&mut self) {
        let Migration { options, from, progress, stop, .. } = self.migration;
        let mut calm_since = None;
        while !stop.is_asked() {
            // The last round looks at everything afresh, so that nothing which came late is missed.
            let lag = if options.once { Duration::ZERO } else { from.lag() };
            let is_last = calm_since.is_some_and(|since: Instant| since.elapsed() >= lag);
            if is_last || Instant::now() >= self.next_refresh {
                let began = Instant::now();
                self.fault = self.refresh_lists(is_last).await.err().map(|error| format!("{error:#}"));
                self.fault.iter().for_each(|fault| progress.report(fault.clone()));
                self.next_refresh = Instant::now() + REFRESH_INTERVAL.max(4 * began.elapsed());
            }
            let before = progress.moved();
            self.visit_queues(is_last).await;
            let has_moved = progress.moved() > before;
            progress.set_status(self.status());
            let is_calm = self.is_calm() && (options.once || !has_moved);
            if is_calm && is_last {
                break;
            }
            calm_since = calm_since.or(Some(Instant::now())).filter(|_| is_calm);
            if !has_moved {
                sleep(PAUSE).await;
            }
        }
    }

    /// Gives back what is stuck, and closes the connections.
    pub(super) async fn close(&mut self) {
        for ((vhost, name), tracked) in &mut self.queues {
            if let Err(error) = tracked.release().await {
                self.migration.progress.say(&format!("queue '{name}' in vhost '{vhost}': {error:#}"));
            }
        }
        self.pool.shrink_to(0).await;
    }

    pub(super) fn fault(&self) -> Option<&str> {
        self.fault.as_deref()
    }

    fn is_calm(&self) -> bool {
        let mut queues = self.queues.values();
        if self.migration.options.once {
            return !queues.any(|tracked| tracked.state == State::Moving || tracked.is_newly_stuck);
        }
        let is_busy = |tracked: &Tracked| {
            let has_dead_letters = tracked.queue.messages_dlx > 0 && tracked.state != State::Excluded;
            tracked.state.is_pending() || tracked.is_newly_stuck || has_dead_letters
        };
        self.fault.is_none() && self.clients.is_empty() && self.scheduled == 0 && !queues.any(is_busy)
    }

    /// Reads both brokers' lists, and copies the definitions that have appeared at the source.
    async fn refresh_lists(&mut self, must_copy: bool) -> Result<()> {
        let migration @ Migration { from, to, options, .. } = self.migration;
        let is_newly_stuck = self.queues.values().any(|tracked| tracked.is_newly_stuck);
        // The last refresh may have failed on a vhost that has been deleted since.
        let is_due = must_copy || is_newly_stuck || self.fault.is_some() || Instant::now() >= self.next_copy;
        let copied = if is_due { self.copy_definitions().await } else { Ok(()) };
        let (mut scheduled, mut listed) = (0, HashSet::new());
        for vhost in self.definitions.vhosts(migration) {
            let queues = from.queues(&vhost).await?;
            let theirs = to.queues(&vhost).await?;
            let mut at_target: HashMap<_, _> = theirs.into_iter().map(|queue| (queue.name.clone(), queue)).collect();
            let mut chains = Chains::new(&self.definitions.source, &vhost, &queues);
            for queue in &queues {
                let place = (vhost.clone(), queue.name.clone());
                let tracked = self.queues.entry(place.clone()).or_insert_with(|| Tracked::new(queue.clone()));
                (tracked.queue, tracked.at_target) = (queue.clone(), at_target.remove(&queue.name));
                tracked.wait_after = chains.after(queue);
                if tracked.state == State::Empty && queue.messages_ready > 0 {
                    tracked.next_visit = Instant::now();
                }
                listed.insert(place);
            }
            scheduled += from.api.holding_exchanges(&vhost).await?.iter().map(|it| it.scheduled()).sum::<u64>();
        }
        // One that has been deleted is kept for the table, if anything of it has moved.
        self.queues.retain(|place, tracked| listed.contains(place) || tracked.moved() > 0);
        for (_, tracked) in self.queues.iter_mut().filter(|(place, _)| !listed.contains(*place)) {
            (tracked.state, tracked.queue.messages_dlx) = (State::Empty, 0);
            tracked.next_visit = Instant::now() + DEFINITIONS_INTERVAL;
        }
        self.scheduled = scheduled;
        self.clients = from.clients(options).await?;
        copied
    }

    /// A stuck queue may be one that the target lacks: it is auto-delete, or has been deleted there.
    async fn copy_definitions(&mut self) -> Result<()> {
        let mut stuck = HashSet::new();
        for (place, tracked) in &mut self.queues {
            tracked.is_newly_stuck = false;
            if matches!(tracked.state, State::Stuck(_)) && tracked.queue.reason_to_skip().is_none() {
                stuck.insert(place.clone());
            }
        }
        self.next_copy = Instant::now() + DEFINITIONS_INTERVAL;
        self.definitions.read(self.migration).await?;
        for place in self.definitions.copy(self.migration, &stuck).await? {
            self.queues.entry(place).and_modify(|tracked| tracked.next_visit = Instant::now());
        }
        Ok(())
    }

    async fn visit_queues(&mut self, visits_idle: bool) {
        let (migration, pool, now) = (self.migration, &self.pool, Instant::now());
        let vhosts = self.queues.keys().map(|(vhost, _)| vhost).collect::<HashSet<_>>().len();
        let rest = PAUSE + REST_PER_QUEUE * self.queues.len() as u32 + REST_PER_VHOST * vhosts as u32;
        let is_due = |tracked: &Tracked| tracked.next_visit <= now || (visits_idle && tracked.held == 0);
        let due = self.queues.iter_mut().filter(|(_, tracked)| is_due(tracked) && !migration.stop.is_asked());
        let visits =
            futures_util::stream::iter(due).for_each_concurrent(QUEUES_AT_ONCE, |((vhost, _), tracked)| async move {
                let before = tracked.moved();
                tracked.visit(migration, vhost, pool).await;
                if tracked.moved() == before {
                    tracked.next_visit = tracked.next_visit.max(Instant::now() + rest);
                }
            });
        visits.await;
    }

    /// What it is waiting for.
    fn status(&self) -> String {
        let sum = |counts: fn(&State) -> bool| {
            self.queues.values().filter(|tracked| counts(&tracked.state)).map(|tracked| tracked.waiting).sum::<u64>()
        };
        let ends = self.queues.values().filter_map(|tracked| match tracked.state {
            State::RunningOut(end) | State::FirstExpiring(end) => Some(end),
            _ => None,
        });
        let timed = format!("in wait queues, for about {}", ends.max().map(in_words).unwrap_or_default());
        let dead_letters = self.queues.values().map(|tracked| tracked.queue.messages_dlx).sum();
        let counts = [
            (sum(|state| matches!(state, State::Moving | State::Delayed(_))), "to go"),
            (sum(|state| matches!(state, State::RunningOut(_) | State::FirstExpiring(_))), &timed),
            (sum(|state| *state == State::WithConsumers), "with the source's consumers"),
            (self.scheduled, "scheduled"),
            (dead_letters, "waiting to be dead-lettered"),
            (sum(|state| matches!(state, State::Stuck(_))), "stuck"),
        ];
        let counts = counts.into_iter().filter(|(count, _)| *count > 0);
        let parts = counts.map(|(count, what)| format!("{} {what}", messages(count)));
        let parts: Vec<_> = parts.chain(describe_clients(&self.clients)).collect();
        if parts.is_empty() {
            "nothing more to move; making sure that it stays so".to_owned()
        } else {
            parts.join("; ")
        }
    }
}

pub(super) fn describe_clients(clients: &[Client]) -> Option<String> {
    Some(match clients {
        [] => return None,
        [only] => format!("1 client is connected to the source: {}", only.describe()),
        [first, ..] => format!("{} clients are connected to the source, such as {}", clients.len(), first.describe()),
    })
}
