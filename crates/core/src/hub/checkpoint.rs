//! Cutting a checkpoint, and carrying on once it has been written or has failed.

use std::borrow::Cow;
use std::sync::Arc;

use super::Hub;
use crate::agenda::Task;
use crate::ids::sorted;
use crate::settings::PolicyKind;
use crate::storage::Cut;
use crate::storage::record::{Change, Record};

/// Less garbage than this is not worth a checkpoint.
const WORTH_RECLAIMING_BYTES: u64 = 1 << 20;

impl Hub {
    /// Whether memory is filling with what only a checkpoint can move to disk.
    pub(crate) fn needs_checkpoint(&self) -> bool {
        self.context.memory.fresh_bytes() >= self.context.options.fresh_budget_bytes / 4 * 3
    }

    /// Whether a checkpoint would let the store free space.
    pub(crate) fn has_garbage(&self) -> bool {
        self.context.memory.garbage_bytes() >= WORTH_RECLAIMING_BYTES
            || self.keys.may_hold_garbage(self.context.now.wall)
    }

    pub(crate) fn cut(&mut self) -> Cut {
        let definitions =
            self.encoded.take().unwrap_or_else(|| self.encode_definitions(|change| self.is_lasting(change)));
        let mut state = self.encoded.insert(definitions).clone();
        let mut streams = Vec::new();
        let (queues, exchanges) = (sorted(self.queues.keys()), sorted(self.exchanges.keys()));
        for id in &queues {
            let backlog = &mut self.queues.get_mut(id).expect("it has just been listed").backlog;
            for lane in backlog.lanes_mut() {
                if let Some(lane_state) = lane.state() {
                    Record::Lane { stream: lane.stream(), state: Box::new(lane_state) }.append_to(&mut state);
                }
                streams.extend(lane.freeze());
            }
            if backlog.durable_bytes() > 0 {
                Record::QueueBytes { queue: *id, bytes: backlog.durable_bytes() }.append_to(&mut state);
            }
        }
        for id in &exchanges {
            let schedule = &mut self.exchanges.get_mut(id).expect("it has just been listed").schedule;
            if let Some(schedule_state) = schedule.state() {
                Record::Schedule { exchange: *id, state: Box::new(schedule_state) }.append_to(&mut state);
            }
            streams.extend(schedule.freeze());
        }
        Record::NextId(self.next_id).append_to(&mut state);
        Record::KeysStored { until: self.keys.written_until() }.append_to(&mut state);
        streams.sort_unstable_by_key(|stream| stream.id);
        let mut key_scopes: Vec<u64> = queues.iter().map(|id| id.0).chain(exchanges.iter().map(|id| id.0)).collect();
        key_scopes.sort_unstable();
        self.context.memory.cut();
        self.context.agenda.resume();
        let at = self.context.now.wall;
        Cut { at, state, streams, keys: self.keys.freeze(at), key_scopes }
    }

    /// Makes a hub with the same definitions and no messages. The slow half of that needs no access to this one.
    pub fn copy_definitions(&self) -> impl FnOnce() -> Self + Send + use<> {
        let (options, definitions) = (self.context.options.clone(), self.encode_definitions(|_| true));
        move || {
            let mut copy = Self::new(options);
            copy.replay(&definitions, &mut Default::default()).expect("encoded here");
            copy
        }
    }

    /// The changes that make the present definitions out of none, each after those that it refers to.
    fn encode_definitions(&self, is_wanted: impl Fn(&Change) -> bool) -> Vec<u8> {
        let mut out = Vec::new();
        let mut put = |change: Change| {
            if is_wanted(&change) {
                Record::Changed(Cow::Owned(change)).append_to(&mut out);
            }
        };
        self.parameters.iter().for_each(|(name, value)| put(Change::Parameter(name.clone(), Some(value.clone()))));
        self.users.iter().for_each(|(name, user)| put(Change::User(name.clone(), Some(user.clone()))));
        for (&vhost, known) in &self.vhosts {
            put(Change::Vhost(vhost, Some(known.spec.clone())));
            for (user, patterns) in known.permissions.iter() {
                put(Change::Permission { vhost, user: user.to_owned(), patterns: Some(patterns.clone()) });
            }
            for (user, exchange, patterns) in known.permissions.topics() {
                let (user, exchange) = (user.to_owned(), exchange.to_owned());
                put(Change::TopicPermission { vhost, user, exchange, patterns: Some(patterns.clone()) });
            }
            for kind in [PolicyKind::User, PolicyKind::Operator] {
                for policy in known.policies(kind).iter() {
                    put(Change::Policy { vhost, kind, name: policy.name.clone(), spec: Some(policy.spec.clone()) });
                }
            }
        }
        let exchanges = sorted(self.exchanges.keys());
        exchanges.iter().for_each(|id| put(Change::Exchange(*id, Some(self.exchanges[id].spec.clone()))));
        for queue in sorted(self.queues.keys()).iter().map(|id| &self.queues[id]) {
            put(Change::Queue(queue.id, Some(queue.spec.clone())));
            if queue.controls != Default::default() {
                put(Change::Controls(queue.id, queue.controls.clone()));
            }
        }
        for id in exchanges {
            self.exchanges[&id].bindings().iter().for_each(|binding| put(Change::Bound(id, binding.clone())));
        }
        out
    }

    /// The last cut is on disk. Returns what it had frozen, which is slow to free.
    pub(crate) fn commit(&mut self) -> Vec<Arc<dyn Send + Sync>> {
        let mut frozen = vec![self.keys.commit()];
        for id in sorted(self.queues.keys()) {
            let before = frozen.len();
            let lanes = self.queues.get_mut(&id).expect("it has just been listed").backlog.lanes_mut();
            frozen.extend(lanes.iter_mut().flat_map(|lane| lane.commit()));
            // Its next timers are now on disk alone, and have to be read before they are due.
            if frozen.len() > before {
                self.context.agenda.soon(Task::Serve(id));
            }
        }
        for id in sorted(self.exchanges.keys()) {
            frozen.extend(self.exchanges.get_mut(&id).and_then(|exchange| exchange.schedule.commit(&mut self.context)));
        }
        frozen
    }

    /// The last cut could not be written, so what it had frozen waits for the next.
    pub(crate) fn thaw(&mut self) {
        let context = &mut self.context;
        self.keys.thaw(&mut context.memory);
        self.queues.values_mut().flat_map(|queue| queue.backlog.lanes_mut()).for_each(|lane| lane.thaw(context));
        self.exchanges.values_mut().for_each(|exchange| exchange.schedule.timeline.thaw(&mut context.memory));
        context.memory.add_garbage(u64::MAX);
    }
}
