//! Per-key order: one message of a key is out at a time, and those behind it are remembered by position alone.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;

use super::KeySource;
use super::key_line::KeyLine;
use super::lane::Lane;
use crate::context::Context;
use crate::ids::Map;
use crate::message::Message;
use crate::positions::Positions;
use crate::wait::Wait;

/// With this many keys out or waiting to retry, no further key starts.
pub const MAX_BUSY_KEYS: usize = 500_000;
/// The first few messages behind a key stay in memory, since their turn is near.
const NEAR_WAITERS: u64 = 16;

/// Whether a ready message may go out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    Granted,
    /// It has been set aside until its key is free.
    PassedOver,
    TooManyKeys,
}

/// Keys are known by their hashes. Two that collide merely take turns.
pub(super) struct Ordering {
    by: KeySource,
    /// In a fair queue, each fairness key has ordering keys of its own.
    scope: Option<KeySource>,
    /// The priority of the one lane whose keys are tracked.
    lane: u8,
    /// The messages behind each busy key.
    waiters: Map<u64, Option<Box<KeyLine>>>,
    /// The key that each of these messages holds.
    holders: Map<u64, u64>,
    /// Messages that were out or retrying before their keys were tracked.
    unkeyed: Positions,
    /// The key with the longest line, as of when that last grew.
    hottest: (u64, Vec<u8>),
}

impl Ordering {
    /// Starts afresh on a lane in which nothing is passed over.
    pub(super) fn new(by: KeySource, scope: Option<KeySource>, lane: Option<&Lane>) -> Self {
        let unkeyed = lane.map(Lane::under_way).unwrap_or_default().into();
        let lane = lane.map_or(0, Lane::priority);
        let (waiters, holders) = (Map::default(), Map::default());
        Self { by, scope, lane, waiters, holders, unkeyed, hottest: Default::default() }
    }

    fn hash(&self, key: &[u8], message: &Message) -> u64 {
        match &self.scope {
            Some(scope) => self.waiters.hasher().hash_one((scope.fairness_key(message), key)),
            None => self.waiters.hasher().hash_one(key),
        }
    }

    #[inline]
    pub(super) fn lane(&self) -> u8 {
        self.lane
    }

    /// Learns which keys are busy. No message may be claimed before this succeeds.
    #[inline]
    pub(super) fn catch_up(&mut self, lane: &mut Lane, context: &mut Context) -> Result<(), Wait> {
        while let Some(sequence) = self.unkeyed.first() {
            context.require_slice()?;
            context.steps += 2;
            let message = lane.need_among(sequence, Some(&self.unkeyed), context)?.message;
            if let Some(hash) = self.by.key(message).map(|key| self.hash(&key, message)) {
                self.line_up(sequence, hash);
            }
            lane.release(sequence, context);
            self.unkeyed.remove(sequence);
        }
        Ok(())
    }

    /// Gives a ready message, which is at hand, its key.
    pub(super) fn claim(&mut self, sequence: u64, lane: &mut Lane, context: &mut Context) -> Claim {
        let Some(message) = lane.get(sequence).map(|entry| entry.message) else { return Claim::Granted };
        let Some(key) = self.by.key(message) else { return Claim::Granted };
        if self.holders.contains_key(&sequence) {
            return Claim::Granted;
        }
        context.steps += 1;
        let hash = self.hash(&key, message);
        if self.waiters.len() >= MAX_BUSY_KEYS && !self.waiters.contains_key(&hash) {
            return Claim::TooManyKeys;
        }
        let place = self.line_up(sequence, hash);
        if place == 0 {
            return Claim::Granted;
        }
        if hash != self.hottest.0 && place > self.line_length(self.hottest.0) {
            self.hottest = (hash, key.iter().copied().take(255).collect());
        }
        lane.pass_over(sequence);
        if place > NEAR_WAITERS {
            lane.release(sequence, context);
        }
        Claim::PassedOver
    }

    /// Returns the length of the key's line, which is zero if the message now holds the key.
    fn line_up(&mut self, sequence: u64, hash: u64) -> u64 {
        match self.waiters.entry(hash) {
            Entry::Vacant(free) => {
                free.insert(None);
                self.holders.insert(sequence, hash);
                0
            }
            Entry::Occupied(busy) => {
                let line = busy.into_mut().get_or_insert_default();
                line.insert(sequence);
                line.len()
            }
        }
    }

    /// The message has left the queue. If it held a key, the next in line gets it. Returns that one, if it was
    /// passed over and is ready again.
    pub(super) fn free(&mut self, sequence: u64, lane: &mut Lane, context: &mut Context) -> Option<u64> {
        self.unkeyed.remove(sequence);
        let hash = self.holders.remove(&sequence)?;
        let Entry::Occupied(mut busy) = self.waiters.entry(hash) else { return None };
        while let Some(line) = busy.get_mut()
            && let Some(next) = line.pop()
        {
            context.steps += 1;
            let was_ready = lane.is_ready(next);
            if lane.recall(next) {
                self.holders.insert(next, hash);
                return (!was_ready && lane.is_ready(next)).then_some(next);
            }
            // Those that have expired or been dropped meanwhile may be millions in a row.
            line.skip_to(lane.members().iter_from(next).next().unwrap_or(u64::MAX));
        }
        busy.remove();
        None
    }

    fn line_length(&self, hash: u64) -> u64 {
        self.waiters.get(&hash).and_then(Option::as_ref).map_or(0, |line| line.len())
    }

    /// A key with a long line, and the length of that line.
    pub(super) fn hottest(&self) -> (&[u8], u64) {
        (&self.hottest.1, self.line_length(self.hottest.0))
    }
}
