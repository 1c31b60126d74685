//! The messages that the broker moves by itself: dead letters, and scheduled messages that are due.
//!
//! Leaving one place and entering the next are records of the same batch, which makes each move atomic.

use super::{Exchange, Origin, Route, Sender, Sending};
use crate::agenda::Task;
use crate::context::Context;
use crate::error::CommandError;
use crate::ids::{ExchangeId, QueueId, VhostId};
use crate::message::Message;
use crate::queue::DeadLetter;
use crate::schedule::{self, Rule, ScheduleEntry, ScheduleHeaders};
use crate::storage::{Key, KeyCache, TimerKey};
use crate::time::Timestamp;
use crate::trace::{Event, EventKind, Party};
use crate::wait::{Traffic, Wait, Waiter};

/// Fails unless one more message may move now.
fn require_turn(context: &Context) -> Result<(), Wait> {
    context.require_room(Traffic::Move)?;
    context.require_quiet_slice()
}

/// The route of a move, which nobody can refuse. It is empty if its exchange or vhost is being deleted.
fn route_or_nowhere(sender: &mut Sender<'_>, task: Task, sending: Sending<'_>) -> Result<Route, Wait> {
    let route = match sender.route(Waiter::Task(task), sending) {
        Ok(route) => route,
        Err(CommandError::Refused(_)) => Route::default(),
        Err(CommandError::Wait(wait)) => return Err(wait),
    };
    sender.keys.release(Waiter::Task(task));
    Ok(route)
}

/// Sends the dead letters of a queue, until all have left or are kept.
pub(crate) fn send_dead_letters(sender: &mut Sender<'_>, id: QueueId) -> Result<(), Wait> {
    let Some(queue) = sender.queues.get_mut(id) else { return Ok(()) };
    let vhost = queue.spec().vhost;
    let (exchange, keeps) = queue.dead_letter_exchange().map_or((None, false), |(name, keeps)| {
        (sender.access.vhost(vhost).ok().and_then(|vhost| vhost.exchange_named(name.as_bytes())), keeps)
    });
    let lacks_exchange = keeps && exchange.is_none();
    queue.set_lacks_dead_letter_exchange(lacks_exchange);
    if lacks_exchange {
        return Err(Wait::Definitions(vhost));
    }
    // Reading the letter again could evict the message that a consumer waits for, and so on in turns.
    if sender.context.waiters.reasons_of(Waiter::Task(Task::Serve(id))).any(|wait| matches!(wait, Wait::Dispatch(_))) {
        return Ok(());
    }
    while let Some(queue) = sender.queues.get_mut(id).filter(|queue| queue.has_dead_letters()) {
        require_turn(sender.context)?;
        let Some(next) = queue.next_dead_letter(sender.context)? else { break };
        let (letter, body_bytes) = match &next {
            DeadLetter::Letter { letter, .. } => (letter, letter.body().len() as u64),
            DeadLetter::Probe { letter, body_bytes } => (letter, *body_bytes),
        };
        let route = match exchange {
            Some(exchange) => {
                let sending = Sending { exchange, message: letter, origin: Origin::DeadLetter, body_bytes };
                route_or_nowhere(sender, Task::Serve(id), sending)?
            }
            None => Route::default(),
        };
        let is_kept = keeps && watch_obstacles(sender, id, vhost, &route);
        settle_dead_letter(sender, id, next, (!is_kept).then_some(route));
    }
    Ok(())
}

/// Returns whether something is in the route's way. If so, the queue tries again when that may have changed.
fn watch_obstacles(sender: &mut Sender<'_>, id: QueueId, vhost: VhostId, route: &Route) -> bool {
    // A cycle never opens up, so keeping the letter would not help.
    if route.full().is_empty() && (route.leads_somewhere() || route.is_cycle()) {
        return false;
    }
    let retry = Waiter::Task(Task::RetryDeadLetters(id));
    sender.context.wait(retry, Wait::Definitions(vhost));
    if let Some(full) = route.full().first().and_then(|(full, _)| sender.queues.get_mut(*full)) {
        full.watch_size();
        sender.context.wait(retry, Wait::Space(full.id()));
    }
    true
}

/// Sends a letter on its route, or keeps it if it has none.
fn settle_dead_letter(sender: &mut Sender<'_>, id: QueueId, next: DeadLetter, route: Option<Route>) -> Option<()> {
    match (next, route) {
        (DeadLetter::Probe { .. }, route) => sender.queues.get_mut(id)?.dead_letter_probed(route.is_some()),
        (DeadLetter::Letter { position, letter, .. }, None) => {
            sender.queues.get_mut(id)?.keep_dead_letter(position, &letter, sender.context);
        }
        (DeadLetter::Letter { position, letter, is_durable }, Some(mut route)) => {
            let are_all_full = route.queues.is_empty() && !route.full().is_empty();
            route.awaits_sync |= is_durable;
            let has_arrived = route.leads_somewhere() && !are_all_full;
            if sender.context.tracer.is_on() {
                sender.queues.get(id)?.trace_dead_letter(position, &letter, route.leads_somewhere(), sender.context);
                sender.trace_route(&route, &letter, None, None);
            }
            sender.apply(route, &letter);
            sender.queues.get_mut(id)?.dead_letter_left(position, &letter, has_arrived, sender.context);
        }
    }
    Some(())
}

/// Routes the scheduled messages of an exchange that are due.
pub(crate) fn release_scheduled(sender: &mut Sender<'_>, id: ExchangeId) -> Result<(), Wait> {
    while let Some(exchange) = sender.topology.get_mut(id) {
        let Some((timer, message)) = exchange.schedule_mut().due(sender.context)? else { break };
        require_turn(sender.context)?;
        let (now, rule) = (sender.context.now.wall, Rule::of(&message));
        let tick = rule.map(|rule| rule.fire(&message, timer.due, now, &mut sender.context.steps));
        let (sent, after_release) = match &tick {
            Some(tick) => (&tick.message, AfterRelease::Repeats { held: &message, next: tick.next }),
            None => (&message, AfterRelease::None),
        };
        let route = route_or_nowhere(sender, Task::Release(id), Sending::new(id, sent, Origin::Release))?;
        sender.context.lateness.record(timer.due, now);
        release(sender, Release { exchange: id, timer, sent, after_release, by: None }, route);
    }
    Ok(())
}

/// A pending message that leaves its exchange, or a tick of one.
pub(crate) struct Release<'a> {
    pub(crate) exchange: ExchangeId,
    pub(crate) timer: TimerKey,
    pub(crate) sent: &'a Message,
    pub(crate) after_release: AfterRelease<'a>,
    /// The operator who has not waited for its time.
    pub(crate) by: Option<Party<'a>>,
}

/// What the exchange holds afterwards.
#[derive(Clone, Copy)]
pub(crate) enum AfterRelease<'a> {
    None,
    /// The same rule, with the same due time.
    Stays,
    /// The rule for its `next` tick, unless it has ended.
    Repeats {
        held: &'a Message,
        next: Option<Timestamp>,
    },
}

/// Sends a message on its route. Taking it out of its exchange and arming its next tick are part of the same batch.
#[inline]
pub(crate) fn release(sender: &mut Sender<'_>, release: Release<'_>, mut route: Route) {
    if sender.context.tracer.is_on() {
        trace_release(sender, &release, &route);
    }
    let Release { exchange: id, timer, sent, after_release, .. } = release;
    route.awaits_sync = true;
    let (queue_count, now) = (route.queue_count(), sender.context.now);
    let outcome = sender.apply(route, sent);
    let Some(exchange) = sender.topology.get_mut(id) else { return };
    if let AfterRelease::Repeats { held, next } = after_release {
        repeat(exchange, held, next, sender.keys, sender.context);
    }
    if !matches!(after_release, AfterRelease::Stays) {
        exchange.schedule_mut().remove(timer, sender.context);
    }
    exchange.counts_mut().routed += queue_count;
    exchange.counts_mut().unroutable += u64::from(!outcome.routed);
    if outcome.refused {
        exchange.warn_of_drop("its queue is full", now.uptime);
    } else if !outcome.routed {
        exchange.warn_of_drop("it has no route", now.uptime);
    }
}

/// The id needs no lookup: while a rule is pending, anything else under its id would have cancelled it.
fn repeat(
    exchange: &mut Exchange,
    held: &Message,
    next: Option<Timestamp>,
    keys: &mut KeyCache,
    context: &mut Context,
) {
    let entry = match next {
        Some(due) => {
            let timer = schedule::timer(due, exchange.schedule().next_sequence());
            exchange.schedule_mut().add(timer, held.clone(), context);
            ScheduleEntry::pending(timer, held, None)
        }
        None => ScheduleEntry::released(context.now.wall, None),
    };
    if let Ok(Some(id)) = ScheduleHeaders::of(held.headers()).id() {
        keys.put(Key::schedule(exchange.id(), id.as_bytes()), entry, context);
    }
}

#[cold]
fn trace_release(sender: &mut Sender<'_>, release: &Release<'_>, route: &Route) {
    let Release { exchange: id, timer, sent, after_release, by } = *release;
    let next = match after_release {
        AfterRelease::None => None,
        AfterRelease::Stays => Some(timer),
        AfterRelease::Repeats { next, .. } => {
            let exchange = sender.topology.get(id);
            next.zip(exchange).map(|(due, exchange)| schedule::timer(due, exchange.schedule().next_sequence()))
        }
    };
    let (next_position, due) = next.map(|next| (next.position(), next.due)).unzip();
    sender.trace_at(id, Event { next_position, due, ..Event::at(EventKind::Released, timer.position()) }, sent, by);
    sender.trace_route(route, sent, None, None);
    sender.trace_if_unroutable(id, route, sent, None);
}
