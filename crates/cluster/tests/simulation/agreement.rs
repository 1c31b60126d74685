//! Members whose checkpoints stand at the same index hold the same state there.
//!
//! Each cuts its checkpoints when it likes. So when a leader has cut one and keeps still, its followers are asked to.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use weirmq_core::{Answer, Key, ReadRequest, Timestamp};
use weirmq_engine::Driver;
use weirmq_simulator::{Checked, Tally, promise};

use crate::events::Event;
use crate::node::Engines;
use crate::replica::Engine;

const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// Followers have mostly heard of a commit by then, and have replayed it.
const STILL_TIME: Duration = Duration::from_millis(150);
const MAX_ASKS: u32 = 3;

#[derive(Default)]
pub(crate) struct Agreement {
    /// When all the members were last found to agree.
    pub(crate) unanimous_at: Option<Duration>,
    next_check_at: Duration,
    /// The leader's count of batches, and since when that and its checkpoint have stood.
    batches: u64,
    still_since: Duration,
    /// How often its followers have been asked since.
    asked: u32,
    leaders_note: Option<Vec<u8>>,
    /// Whether that is new, and not all members have been found at it.
    is_asking: bool,
    /// By a checkpoint's note, which names its index: the nodes that have been compared there.
    compared: BTreeMap<Vec<u8>, BTreeSet<usize>>,
    /// Every id that has been in a checkpoint, and when the first of its entries expires.
    keys: BTreeMap<Vec<u8>, Timestamp>,
    /// An entry that has expired by now may or may not be stored, and so may or may not hide an older one.
    latest_ms: u64,
}

impl Agreement {
    pub(crate) fn check(
        &mut self,
        now: Duration,
        engines: &mut Engines,
        members: &BTreeSet<usize>,
        leader: Option<u64>,
        tally: &mut Tally<Event>,
    ) -> Checked {
        if now < self.next_check_at {
            return Ok(());
        }
        self.next_check_at = now + CHECK_INTERVAL;
        if self.is_time_to_ask(now, leader.and_then(|id| engines.all.get(&id))) {
            let followers = engines.all.values_mut().filter(|engine| engine.machine.broker().is_following());
            followers.filter(|engine| engine.is_alive).for_each(|engine| engine.machine.want_checkpoint());
        }
        for engine in engines.all.values_mut() {
            for (key, expires) in engine.machine.stored_keys.drain(..) {
                self.keys.entry(key).and_modify(|first| *first = expires.min(*first)).or_insert(expires);
            }
            self.latest_ms = self.latest_ms.max(engine.machine.wall_ms());
        }

        let mut by_note = BTreeMap::<_, Vec<&Engine>>::new();
        let running = engines.all.values().filter(|engine| engine.is_alive && engine.machine.is_running());
        for engine in running.filter(|engine| !engine.machine.hardware.disk.is_down()) {
            by_note.entry(engine.machine.storage().note().unwrap_or_default()).or_default().push(engine);
        }
        for (note, alike) in
            by_note.into_iter().filter(|(note, alike)| !note.is_empty() && alike.len() >= members.len().min(2))
        {
            let is_leaders = self.leaders_note.as_ref() == Some(&note);
            let compared = self.compared.entry(note).or_default();
            let are_all = members.iter().all(|member| alike.iter().any(|engine| engine.node == *member));
            let count_before = compared.len();
            compared.extend(alike.iter().map(|engine| engine.node));
            if compared.len() > count_before {
                self.compare(&alike, tally)?;
                tally.add(Event::ComparisonsOfAll, are_all.into());
            }
            if are_all {
                self.unanimous_at = Some(now);
                self.is_asking &= !is_leaders;
            }
        }
        Ok(())
    }

    fn is_time_to_ask(&mut self, now: Duration, leader: Option<&Engine>) -> bool {
        let Some(Engine { machine, .. }) = leader else { return false };
        if self.batches != machine.activity.batches_taken {
            (self.batches, self.still_since, self.asked) = (machine.activity.batches_taken, now, 0);
        }
        let note = machine.storage().note();
        if std::mem::replace(&mut self.leaders_note, note.clone()) != note {
            // An empty batch is not counted, yet is an entry, and followers hear of its commit only by a heartbeat.
            (self.is_asking, self.still_since, self.asked) = (true, now, 0);
        }
        let is_time = self.is_asking && now >= self.still_since + STILL_TIME * (self.asked + 1);
        self.asked += u32::from(is_time);
        self.is_asking &= self.asked < MAX_ASKS;
        is_time
    }

    fn compare(&self, engines: &[&Engine], tally: &mut Tally<Event>) -> Checked {
        let first = self.state_of(engines[0])?;
        for engine in &engines[1..] {
            let state = self.state_of(engine)?;
            let [here, there] = [(&first, &state), (&state, &first)].map(|(own, other)| own.difference(other).next());
            let (one, other) = (engines[0].node, engine.node);
            promise!(state == first, "n{one} and n{other} differ at one index: {here:.300?} against {there:.300?}");
            tally.add(Event::Comparisons, 1);
        }
        tally.add(Event::ComparedMessages, first.iter().filter(|fact| fact.contains(" stores ")).count() as u64);
        Ok(())
    }

    /// What a start from its last checkpoint finds.
    fn state_of(&self, Engine { machine, .. }: &Engine) -> Result<BTreeSet<String>, String> {
        let restored = Driver::follow(machine.storage(), &machine.hardware.options, Timestamp(0));
        let outline = restored.map_err(|error| error.to_string())?.broker().outline();
        let lasting = self.keys.iter().filter(|(_, expires)| expires.0 > self.latest_ms);
        let (mut facts, keys) =
            (BTreeSet::from_iter(outline.facts), lasting.map(|(key, _)| Key::from_stored(key)).collect());
        for read in outline.reads.into_iter().chain([ReadRequest::Keys { keys, lookup: 0 }]) {
            match (machine.storage().read(&read).map_err(|error| error.to_string())?, read) {
                (Answer::Items(items), ReadRequest::Items { series, ranges, .. }) => {
                    let wanted: u64 = ranges.iter().map(|range| range.end - range.start).sum();
                    promise!(items.len() as u64 == wanted, "{series:?} has {wanted} messages, and {}", items.len());
                    facts.extend(items.into_iter().map(|item| {
                        let checksum = crc32fast::hash(&item.message.into_stored());
                        format!("{series:?} stores {} of {:?} as {checksum}", item.sequence, item.enqueued)
                    }));
                }
                (Answer::Timers(timers, _), ReadRequest::Timers { series, .. }) => {
                    facts.extend(timers.into_iter().map(|(key, message)| {
                        let checksum = message.map(|message| crc32fast::hash(&message.into_stored()));
                        format!("{series:?} stores {key:?} as {checksum:?}")
                    }));
                }
                (Answer::Keys(entries), ReadRequest::Keys { keys, .. }) => {
                    let found = keys.iter().zip(entries).filter_map(|(key, entry)| Some((key, entry?)));
                    facts.extend(found.map(|(key, entry)| format!("the id {key:?} has {entry:?}")));
                }
                (answer, read) => return Err(format!("{read:?} is answered with {answer:?}")),
            }
        }
        Ok(facts)
    }
}
