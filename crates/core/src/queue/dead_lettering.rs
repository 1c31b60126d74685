//! How a queue gives up its dead letters, one at a time, or keeps them.

use super::Queue;
use super::dead_letter_cursor::Candidate;
use crate::agenda::Task;
use crate::context::Context;
use crate::ids::Position;
use crate::message::Message;
use crate::wait::Wait;

/// What a queue wants to send to its dead-letter exchange.
pub(crate) enum DeadLetter {
    /// The dead message at this position, as it leaves. `is_durable` says whether a crash would bring it back.
    Letter { position: Position, letter: Message, is_durable: bool },
    /// Only the question whether a kept letter could leave now.
    Probe { letter: Message, body_bytes: u64 },
}

impl Queue {
    #[inline]
    pub(crate) fn has_dead_letters(&self) -> bool {
        self.dead_letters.is_some()
    }

    /// Whether expiry may go on. It waits while many dead letters have yet to leave, so that they keep their order.
    #[inline]
    pub(crate) fn has_room_for_dead_letters(&self) -> bool {
        self.dead_letters.as_ref().is_none_or(|cursor| cursor.has_room())
    }

    /// The name of its dead-letter exchange, and whether it keeps the letters that find no place.
    pub(crate) fn dead_letter_exchange(&self) -> Option<(&str, bool)> {
        self.settings.dead_lettering.as_ref().map(|settings| (settings.exchange.as_str(), settings.at_least_once))
    }

    pub(crate) fn dead_letter_routing_key(&self) -> Option<&str> {
        self.settings.dead_lettering.as_ref()?.routing_key.as_deref()
    }

    pub(crate) fn set_lacks_dead_letter_exchange(&mut self, lacks_exchange: bool) {
        if let Some(cursor) = &mut self.dead_letters {
            cursor.set_lacks_exchange(lacks_exchange);
        }
    }

    /// A target of the kept dead letters may have changed.
    pub(crate) fn retry_dead_letters(&mut self, context: &mut Context) {
        if let Some(cursor) = &mut self.dead_letters {
            cursor.retry();
            context.agenda.soon(Task::Serve(self.id));
        }
    }

    /// What to send next. It stays the next until it [has left](Self::dead_letter_left) or is kept.
    pub(crate) fn next_dead_letter(&mut self, context: &mut Context) -> Result<Option<DeadLetter>, Wait> {
        while let Some(cursor) = &mut self.dead_letters {
            context.require_slice()?;
            context.steps += 2;
            let position = match cursor.next() {
                Some(Candidate::Letter(position, _)) => position,
                Some(Candidate::Probe(letter, body_bytes)) => {
                    return Ok(Some(DeadLetter::Probe { letter: letter.clone(), body_bytes }));
                }
                None => break,
            };
            let Some(dead_lettering) = &self.settings.dead_lettering else {
                self.remove_dead_letter(position, 0, context);
                continue;
            };
            if dead_lettering
                .routing_key
                .as_ref()
                .is_some_and(|key| cursor.keep_behind_others(position, key.as_bytes()))
            {
                continue;
            }
            let (lane, sequence) = (self.backlog.lane(position.lane()), position.sequence());
            let (reason, is_durable) = (lane.reason(sequence), lane.is_durable(sequence));
            let message = match cursor.next() {
                Some(Candidate::Letter(_, Some(alike))) => lane.need_among(sequence, Some(alike), context)?.message,
                _ => lane.need(sequence, context)?.message,
            };
            if dead_lettering.routing_key.is_none() && cursor.keep_behind_others(position, message.routing_key()) {
                lane.release(sequence, context);
                continue;
            }
            context.steps += 10 + message.as_stored().len() as u64 / 1024;
            let letter = dead_lettering.letter(message, &self.spec.name, reason, context.now.wall);
            return Ok(Some(DeadLetter::Letter { position, letter, is_durable }));
        }
        Ok(None)
    }

    /// The probe that came last could leave, or could not.
    pub(crate) fn dead_letter_probed(&mut self, has_passed: bool) {
        match &mut self.dead_letters {
            Some(cursor) if has_passed => cursor.probe_has_passed(),
            Some(cursor) => cursor.probe_has_failed(),
            None => {}
        }
    }

    pub(crate) fn keep_dead_letter(&mut self, position: Position, letter: &Message, context: &mut Context) {
        if let Some(cursor) = &mut self.dead_letters {
            cursor.keep(position, letter, &context.dead_letter_groups);
        }
        self.backlog.lane(position.lane()).release(position.sequence(), context);
    }

    /// The letter has been sent, and has arrived somewhere or has been dropped.
    pub(crate) fn dead_letter_left(
        &mut self,
        position: Position,
        letter: &Message,
        has_arrived: bool,
        context: &mut Context,
    ) {
        self.remove_dead_letter(position, letter.body().len() as u64, context);
        if has_arrived {
            self.counts.dead_lettered += 1;
            return;
        }
        self.counts.dead_letters_dropped += 1;
        if context.now.uptime.is_time_to_warn(&mut self.rare.get_or_insert_default().warned) {
            let (exchange, total) = (String::from_utf8_lossy(letter.exchange()), self.counts.dead_letters_dropped);
            tracing::warn!(queue = ?self.spec.name, ?exchange, total, "dropped a dead letter that no queue takes");
        }
    }

    /// Whether a dead letter stays until it can leave.
    pub(super) fn keeps_dead_letters(&self) -> bool {
        self.dead_letter_exchange().is_some_and(|(_, keeps)| keeps)
    }

    /// An operator takes a kept letter away. One that waited behind it may be able to leave.
    pub(super) fn withdraw_dead_letter(&mut self, position: Position, bytes: u64, context: &mut Context) {
        self.backlog.remove_dead(position, bytes, context);
        if self.backlog.dead_count() == 0 {
            self.dead_letters = None;
        } else if let Some(cursor) = &mut self.dead_letters {
            context.steps += cursor.withdraw(position);
            cursor.retry();
        }
    }

    fn remove_dead_letter(&mut self, position: Position, bytes: u64, context: &mut Context) {
        self.backlog.remove_dead(position, bytes, context);
        if self.backlog.dead_count() == 0 {
            self.dead_letters = None;
        } else if let Some(cursor) = &mut self.dead_letters {
            cursor.remove(position);
        }
    }
}
