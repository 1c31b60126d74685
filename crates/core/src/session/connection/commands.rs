//! Carrying out a connection's commands in order, until one has to wait.

use weirmq_wire::{Method, MethodId};

use super::look_ahead::may_load_more;
use super::{Connection, Stage};
use crate::agenda::Task;
use crate::budget::{Direction, Holder};
use crate::error::{CommandError, Error, refusal, refuse};
use crate::hub::Hub;
use crate::session::intake::Command;
use crate::session::publisher::Mode;
use crate::session::{Channel, Intake, Login};
use crate::wait::Wait;

/// How far a run of commands has come.
pub(crate) enum Step {
    /// As far as it can before others have had their turn.
    Paused,
    Parked(Wait),
    Login(Login),
}

/// Why a command was not carried out, and the method at fault.
type Failure = (CommandError, MethodId);

impl Connection {
    /// Takes note of what has happened since its last turn.
    #[inline]
    pub(crate) fn begin_turn(&mut self, intake: &Intake, hub: &mut Hub) {
        self.received_bytes = intake.received_bytes();
        self.link.unfinished_bytes = intake.half_sent_bytes().0;
        self.link.input_share.note_traffic(self.received_bytes, &mut hub.context);
        if self.is_held_up() {
            self.link.input_share.note_progress(&mut hub.context);
        }
        if self.link.is_blocked() && hub.alarm().is_none() {
            self.link.set_blocked(None);
        }
    }

    /// Settles its account with the broker, and has it woken for what it is `parked` on.
    #[inline]
    pub(crate) fn end_turn(&mut self, parked: Option<Wait>, intake: &mut Intake, hub: &mut Hub) {
        let (waiter, context) = (self.link.waiter(), &mut hub.context);
        self.parked = parked.or(self.link.is_blocked().then_some(Wait::Alarm));
        if let Some(wait) = self.parked {
            context.wait(waiter, wait);
        }
        if self.link.input_share.is_waiting() && parked != Some(Wait::Memory) {
            self.link.input_share.release(context);
        }
        let held_bytes = intake.queued_bytes() + intake.half_sent_bytes().0 + self.link.transaction_bytes;
        self.link.input_share.set(held_bytes, context);
        self.link.charge_output(context);
        context.memory.unpin(waiter);
        // What was set aside for a command lasts through its other waits, unless those may be long.
        let may_wait_long = matches!(self.parked, Some(Wait::Output | Wait::Alarm));
        // Whoever is in the way of its input may in turn be waiting for that memory. Its place in line stays, since
        // a publish that an alarm had held can wait for output in front of the command that waits for input.
        let step = Holder::Step(waiter, Direction::Out);
        let waits_for_input = self.link.input_share.is_waiting() && !context.budget.is_waiting(step);
        if self.parked.is_none() || may_wait_long || waits_for_input {
            context.release_share(step);
        }
        if !intake.has_commands() || may_wait_long {
            hub.keys.release(waiter);
        }
        intake.allow_read_ahead(self.link.is_blocked() && context.budget.is_ample());
        intake.allow_reading_on(matches!(parked, Some(Wait::Keys(_))) && may_load_more(&hub.keys, context));
        if let Some(queue) = self.owed_service.take() {
            context.agenda.soon(Task::Serve(queue));
        }
        self.call_back(0, hub);
        self.send(hub);
    }

    /// Carries out the next command, and the publishes and settlements that follow it.
    pub(crate) fn run(&mut self, intake: &mut Intake, hub: &mut Hub) -> Step {
        if !self.link.is_blocked() {
            intake.release_held();
        }
        if matches!(self.parked, Some(Wait::Keys(lookup)) if !hub.keys.is_reading(lookup)) {
            intake.prefetch();
        }
        let last_lookup = hub.keys.last_lookup();
        loop {
            if self.link.is_blocked() && !self.may_pass_held_publishes(intake) {
                return Step::Parked(Wait::Alarm);
            }
            let Some((number, command)) = intake.next_command() else { break };
            if self.link.outbox.is_overfull(&hub.context) && !matches!(command, Command::Settle { .. }) {
                return Step::Parked(Wait::Output);
            }
            // Boxed, because copying a result of that size for every publish shows in a profile.
            let failure = match self.channels.get_mut(&number) {
                Some(channel) if !matches!(command, Command::Method(_)) => {
                    let was_replying = !channel.replies.is_empty();
                    let failure = channel.execute(command, &mut self.link, hub).err().map(Box::new);
                    if !was_replying && !channel.replies.is_empty() {
                        self.replying.push(number);
                    }
                    failure
                }
                _ if matches!(command, Command::Reserve) => {
                    self.reserve(intake, hub).err().map(|wait| Box::new((wait.into(), MethodId::default())))
                }
                _ => match self.control(number, command, hub) {
                    Ok(Some(login)) => {
                        intake.finish_command();
                        return Step::Login(login);
                    }
                    result => result.err().map(Box::new),
                },
            };
            let is_done = failure.is_none();
            if let Some(failure) = failure {
                match *failure {
                    (CommandError::Wait(Wait::Slice), _) => return Step::Paused,
                    (CommandError::Wait(Wait::Alarm), _) if !self.link.is_blocked() => {
                        self.link.set_blocked(hub.alarm());
                        intake.allow_read_ahead(hub.context.budget.is_ample());
                        continue;
                    }
                    (CommandError::Wait(wait), _) => {
                        if matches!(wait, Wait::Keys(_)) {
                            self.look_ahead(hub.keys.last_lookup() != last_lookup, intake, hub);
                        }
                        return Step::Parked(wait);
                    }
                    (CommandError::Refused(error), at) => self.fail(number, &error, at, hub),
                }
            }
            if is_done
                && intake.has_run_next()
                && let Some(channel) = self.channels.get_mut(&number)
            {
                channel.publish_run(intake, hub);
            } else {
                intake.finish_command();
            }
            if number == 0 && self.stage == Stage::Open {
                intake.open(self.link.client.frame_max, self.link.client.channel_max);
            }
            if hub.context.slice_is_over() || !hub.context.notices.is_empty() || intake.has_method_next() {
                break;
            }
        }
        Step::Paused
    }

    /// Sets the next publishes of a blocked connection aside. Returns whether the command after them may go first.
    #[cold]
    fn may_pass_held_publishes(&self, intake: &mut Intake) -> bool {
        intake.hold_publishes();
        let has_room = intake.has_room_to_read_ahead(intake.half_sent_bytes().1);
        let is_transactional = |channel: &Channel| matches!(channel.publisher.mode, Mode::Transaction(_));
        match intake.next_command() {
            Some((number, Command::Settle { .. })) => !self.channel(number).is_some_and(is_transactional),
            // Confirms are numbered in the order of the publishes.
            Some((number, Command::RetryAfter(_))) => {
                !(self.channel(number).is_some_and(Channel::confirms) && intake.holds_publish_of(number))
            }
            Some((_, Command::Reserve)) => has_room,
            _ => false,
        }
    }

    /// Takes a share of the memory budget for the messages that have begun to arrive.
    fn reserve(&mut self, intake: &mut Intake, hub: &mut Hub) -> Result<(), Wait> {
        if hub.alarm().is_some() && !self.link.is_blocked() && self.stage == Stage::Open {
            return Err(Wait::Alarm);
        }
        let (held_bytes, whole_bytes) = intake.half_sent_bytes();
        let other_bytes = intake.queued_bytes() + self.link.transaction_bytes;
        // The share of the last message goes back first, so that the next takes its place in line.
        if !self.link.input_share.is_waiting() {
            self.link.input_share.set(other_bytes + held_bytes, &mut hub.context);
        }
        self.link.input_share.reserve(other_bytes + whole_bytes, &mut hub.context)?;
        self.link.unfinished_bytes = whole_bytes;
        intake.grant_share();
        Ok(())
    }

    /// Everything but a publish or a settlement on a channel that exists.
    #[inline(never)]
    fn control(&mut self, number: u16, command: &mut Command, hub: &mut Hub) -> Result<Option<Login>, Failure> {
        hub.context.steps += 8;
        self.flush(hub);
        let method = match &*command {
            Command::Method(payload) => {
                Some(Method::decode(payload).map_err(|error| (Error::from(error).into(), MethodId::default()))?)
            }
            _ => None,
        };
        let result = match (&self.stage, &*command, method) {
            (Stage::Closing, _, Some(Method::ConnectionCloseOk)) | (Stage::Closing, Command::Refuse(_), _)
                if number == 0 =>
            {
                self.stage = Stage::Closed;
                Ok(None)
            }
            (_, _, Some(Method::ConnectionClose { .. })) if number == 0 => {
                self.agree_to_close(hub).map(|()| None).map_err(CommandError::from)
            }
            (Stage::Closing | Stage::Leaving | Stage::CloseAnswered | Stage::Closed, ..) => Ok(None),
            (_, Command::Greet(is_ours), _) => {
                self.greet(*is_ours, hub);
                Ok(None)
            }
            (_, Command::Refuse(refusal), _) if number == 0 => Err(refusal.0.clone().into()),
            (_, _, Some(method)) if number == 0 => self.continue_handshake(method, hub).map_err(CommandError::from),
            (_, _, Some(Method::ChannelOpen)) if !self.channels.contains_key(&number) => {
                self.open_channel(number, hub).map(|()| None).map_err(CommandError::from)
            }
            (_, _, Some(method @ (Method::ChannelClose { .. } | Method::ChannelCloseOk))) => {
                self.close_channel(number, method, hub).map(|()| None)
            }
            _ => match self.channels.get_mut(&number) {
                Some(channel) => {
                    let result = channel.execute(command, &mut self.link, hub);
                    self.note_replies(number);
                    return result.map(|()| None);
                }
                None => Err(refusal!(ChannelError, "expected 'channel.open'").into()),
            },
        };
        result.map_err(|failure| (failure, method.map(|method| method.id()).unwrap_or_default()))
    }

    fn open_channel(&mut self, number: u16, hub: &mut Hub) -> Result<(), Error> {
        let (open, max) = (self.channels.len(), self.link.client.channel_max);
        if open >= max.into() {
            refuse!(NotAllowed, "number of channels opened ({open}) has reached the negotiated channel_max ({max})");
        }
        hub.open_connections.open_channel(
            &self.link.client.user,
            &hub.access,
            hub.context.limits.max_totals.channels,
        )?;
        hub.context.activity.channels_opened += 1;
        self.channels.insert(number, Box::new(Channel::new(self.link.id, number)));
        self.link.outbox.method(number, Method::ChannelOpenOk);
        Ok(())
    }

    /// The channel ends once its confirms are sent and all that it held is back.
    fn close_channel(&mut self, number: u16, method: Method<'_>, hub: &mut Hub) -> Result<(), CommandError> {
        let is_answer = method == Method::ChannelCloseOk;
        let channel = match self.channels.get_mut(&number) {
            // When both sides close at once, the client's answer comes after its request has been granted.
            None if is_answer => return Ok(()),
            None => refuse!(ChannelError, "expected 'channel.open'"),
            Some(channel) if is_answer && !channel.is_closing() => {
                refuse!(CommandInvalid, "channel.close-ok answers no channel.close")
            }
            Some(channel) => channel,
        };
        channel.require_replies_sent(&self.link, hub)?;
        channel.abandon(&mut self.link, hub);
        self.link.leftovers.clean_up(hub);
        if !self.link.leftovers.is_empty() {
            return Err(Wait::CleanUp(self.link.id).into());
        }
        self.channels.remove(&number);
        hub.context.activity.channels_closed += 1;
        hub.open_connections.close_channels(&self.link.client.user, 1);
        if !is_answer {
            self.link.outbox.method(number, Method::ChannelCloseOk);
        }
        Ok(())
    }
}
