//! `/api/scheduled`: page, finding, cancelling and moving scheduled messages.

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::{
    Actor, Answer, CommandError, ExchangeId, Held, Hub, Message, RequestId, Right, SCHEDULE_ID, Schedule,
    ScheduledName, SendReport, TimerKey, Timestamp,
};

use super::{PAGE_BYTES, SCAN_BYTES, rule};
use crate::forms::json::merged;
use crate::http::error::{done, ok};
use crate::http::message_json::{Style, answer_bytes};
use crate::http::share::Share;
use crate::http::writer::{self, JSON, Writer, buffer_bytes};
use crate::http::{Call, Problem, Reply, outcomes};
use crate::walk;
use weirmq_core::Direction;

pub(super) const READ_BYTES: usize = 256 << 10;
const COUNTED_AT_ONCE: usize = 64;
/// A guess at one exchange's count in an answer.
const COUNT_BYTES: usize = 64;

type Pending = (TimerKey, Message);

pub(super) fn schedule(hub: &Hub, id: ExchangeId) -> Result<&Schedule, Problem> {
    Ok(hub.exchange(id).ok_or_else(Problem::missing)?.schedule())
}

async fn write(out: &mut Writer, (timer, message): &Pending, more: Value, style: Style) -> Result<(), Problem> {
    let id = message.headers().get(SCHEDULE_ID).and_then(|id| id.as_str());
    let own = json!({"id": id, "due": timer.due.0, "rule": rule::show(message, timer.due)});
    tokio::task::coop::consume_budget().await;
    style.write(out, merged(own, more), message).await
}

/// The next few pending messages, and the key to go on from.
pub(super) struct Stretch {
    pub(super) pending: Vec<Pending>,
    pub(super) next: Option<TimerKey>,
}

pub(super) async fn stretch(
    call: &Call,
    id: ExchangeId,
    from: TimerKey,
    max_bytes: usize,
) -> Result<(Stretch, Share), Problem> {
    let read = || async move {
        let page = schedule(call.app.engine.lock().hub(), id)?.page(from, max_bytes);
        let Answer::Timers(timers, unread) = call.app.read(page.read.clone()).await? else {
            unreachable!("timers were asked for")
        };
        let (pending, next) = schedule(call.app.engine.lock().hub(), id)?.complete_page(page, timers, unread);
        Ok(Stretch { pending, next })
    };
    call.app.with_share(read, |stretch| answer_bytes(stretch.pending.iter().map(|(_, message)| message))).await
}

pub(in crate::http) async fn counts(call: Call) -> Reply {
    let share = call.app.share_for_ids(buffer_bytes(call.app.monitor.objects() * COUNT_BYTES)).await;
    let ids = walk::exchanges(call.vhosts().await?).collect(&call.app.engine).await;
    let count = |hub: &Hub, id| {
        let exchange = hub.exchange(id).filter(|exchange| exchange.schedule().count() > 0)?;
        Some(json!({
            "vhost": hub.vhost(exchange.spec().vhost).ok()?.spec().name,
            "exchange": exchange.spec().name,
            "count": exchange.schedule().count(),
        }))
    };
    writer::answer(JSON, async move |mut out| {
        let _share = share;
        out.open_list();
        for ids in ids.chunks(COUNTED_AT_ONCE) {
            for found in call.app.engine.gather(ids, |broker, id| count(broker.hub(), id)).await {
                out.item(&found.to_string()).await?;
            }
            tokio::task::coop::consume_budget().await;
        }
        out.text("]");
        out.finish().await
    })
    .await
}

pub(in crate::http) async fn list(call: Call) -> Reply {
    let id = call.find_exchange(Right::Read).await?;
    call.allow_parameters(&["cursor", "limit", "since", "truncate", "typed"])?;
    let (limit, style) = (call.page_limit()?, Style::asked(&call)?);
    let (due, sequence) = match call.query.get("cursor") {
        Some(cursor) => cursor
            .split_once('-')
            .and_then(|(due, sequence)| due.parse().ok().zip(sequence.parse().ok()))
            .ok_or_else(Problem::bad_cursor)?,
        None => (call.parameter("since")?.unwrap_or(0), 0),
    };
    writer::answer(JSON, async move |mut out| {
        let actor = call.actor()?;
        let mut next = Some(TimerKey { due: Timestamp(due), sequence, note: 0 });
        let (mut listed, mut bytes, mut read_bytes) = (0, 0, 0);
        out.open_items();
        'page: while let Some(from) = next.filter(|_| read_bytes < SCAN_BYTES) {
            let (stretch, _share) = stretch(&call, id, from, READ_BYTES).await?;
            (next, read_bytes) = (stretch.next, read_bytes + READ_BYTES as u64);
            for pending @ (timer, message) in &stretch.pending {
                if listed == limit || bytes >= PAGE_BYTES {
                    next = Some(*timer);
                    break 'page;
                }
                // A topic permission hides the keys that the user could not bind to either.
                if call.app.engine.lock().hub().authorize_key(actor, Right::Read, id, message.routing_key()).is_ok() {
                    bytes += message.body().len().min(style.truncate.unwrap_or(usize::MAX));
                    listed += 1;
                    out.begin_item();
                    write(&mut out, pending, Value::Null, style).await?;
                }
            }
        }
        let count = schedule(call.app.engine.lock().hub(), id)?.count();
        let next = next.map(|timer| format!("{}-{}", timer.due.0, timer.sequence));
        out.close_items(&json!({"next": next, "count": count}));
        out.finish().await
    })
    .await
}

fn name_in(call: &Call) -> ScheduledName<'_> {
    ScheduledName { exchange: call.exchange_name("exchange"), id: call.path("id") }
}

/// The message with this id, and its exchange.
async fn find(
    call: &Call,
    (actor, right): (Actor<'_>, Right),
    name: ScheduledName<'_>,
) -> Result<(ExchangeId, Pending, Share), Problem> {
    let mut last_tried = None;
    loop {
        let mut outcome = None;
        let look_up = |hub: &mut Hub, request| {
            outcome = hub.try_find_outcome(request, actor, right, name)?;
            hub.try_find_scheduled(request, actor, right, name)
        };
        let found = call.ask_as_request(look_up).await;
        let (id, timer) = found.map_err(|problem| Problem { outcome, ..problem })?;
        let (stretch, mut share) = stretch(call, id, timer, 1).await?;
        let first = { stretch.pending }.into_iter().next();
        match first {
            Some(found) if found.0 == timer => {
                share.resize(&call.app, Direction::Out, answer_bytes([&found.1].into_iter())).await;
                return Ok((id, found, share));
            }
            _ if last_tried.replace(timer) == Some(timer) => return Err(Problem::missing()),
            // It was replaced while it was being read.
            _ => {}
        }
    }
}

pub(in crate::http) async fn get(call: Call) -> Reply {
    let (id, pending, share) = find(&call, (call.actor()?, Right::Read), name_in(&call)).await?;
    let (style, has_route) = (Style::asked(&call)?, call.app.engine.lock().hub_mut().has_route(id, &pending.1));
    writer::answer(JSON, async move |mut out| {
        let _share = share;
        write(&mut out, &pending, json!({"has_route": has_route}), style).await?;
        out.finish().await
    })
    .await
}

/// Looks for an id on every exchange that the user may read.
pub(in crate::http) async fn search(call: Call) -> Reply {
    call.allow_parameters(&["id", "truncate", "typed"])?;
    let wanted = call.query.get("id").cloned().ok_or_else(Problem::no_message_id)?;
    let (style, mut walk) = (Style::asked(&call)?, walk::exchanges(call.vhosts().await?));
    let if_holding = |hub: &Hub, id| {
        let spec = hub.exchange(id).filter(|exchange| exchange.schedule().count() > 0)?.spec();
        Some((spec.vhost, hub.vhost(spec.vhost).ok()?.spec().name.clone(), spec.name.clone()))
    };
    writer::answer(JSON, async move |mut out| {
        out.open_items();
        while let Some(ids) = walk.next_page(&call.app.engine).await {
            for (id, vhost, exchange) in call.app.engine.gather(&ids, |broker, id| if_holding(broker.hub(), id)).await {
                let actor = Actor { vhost: id, user: Some(&call.name), connection: None };
                match find(&call, (actor, Right::Read), ScheduledName { exchange: &exchange, id: &wanted }).await {
                    Ok((_, pending, _share)) => {
                        out.begin_item();
                        write(&mut out, &pending, json!({"vhost": vhost, "exchange": exchange}), style).await?;
                    }
                    Err(problem) if problem.status == 404 || problem.status == 401 => {}
                    Err(problem) => return Err(problem),
                }
                tokio::task::coop::consume_budget().await;
            }
        }
        out.text("]}");
        out.finish().await
    })
    .await
}

pub(in crate::http) async fn cancel(call: Call) -> Reply {
    check_plain_change(&call, &[]).await?;
    let (actor, name, mut outcome) = (call.actor()?, name_in(&call), None);
    let cancel = |hub: &mut Hub, request| {
        outcome = hub.try_find_outcome(request, actor, Right::Write, name)?;
        hub.try_cancel_scheduled(request, actor, name)
    };
    let result = call.change_as_request(cancel).await;
    result.map_err(|problem| Problem { outcome, ..problem }).and(done())
}

/// Checks a change that takes no fields.
async fn check_plain_change(call: &Call, parameters: &[&str]) -> Result<(), Problem> {
    call.find_exchange(Right::Write).await?;
    call.allow_parameters(parameters)?;
    call.allow_no_fields().await
}

pub(in crate::http) async fn purge(call: Call) -> Reply {
    check_plain_change(&call, &[]).await?;
    let actor = call.actor()?;
    call.change(|hub| hub.purge_scheduled(actor, call.exchange_name("exchange"))).await.and(done())
}

/// Gives the path's message another due time, or routes it at once if that has come.
async fn move_to(call: &Call, due: impl Fn(Timestamp) -> Timestamp) -> Reply {
    let (actor, name) = (call.actor()?, name_in(call));
    loop {
        let (exchange, (timer, message), _share) = find(call, (actor, Right::Write), name).await?;
        let mut asked_at = None;
        let attempt = |hub: &mut Hub, request: RequestId| {
            let asked_at = *asked_at.get_or_insert(hub.now().wall);
            let due = due(hub.now().wall);
            let report = if due <= hub.now().wall {
                hub.try_release(request, actor, name, (timer, &message), asked_at)?
            } else {
                hub.try_reschedule(request, actor, name, (timer, &message), due)?.then(|| {
                    let held = vec![Held { exchange, due, has_route: hub.has_route(exchange, &message) }];
                    SendReport { routed: true, held, ..SendReport::default() }
                })
            };
            Ok::<_, CommandError>(report.map(|report| outcomes::render(hub, &report)))
        };
        if let Some(report) = call.change_as_request(attempt).await? {
            return if call.flag("details") { ok(report) } else { done() };
        }
    }
}

pub(in crate::http) async fn reschedule(call: Call) -> Reply {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct When {
        due: Option<u64>,
        delay_ms: Option<u64>,
    }
    call.find_exchange(Right::Write).await?;
    call.allow_parameters(&["details"])?;
    match call.json().await? {
        When { due: Some(due), delay_ms: None } => move_to(&call, |_| Timestamp(due)).await,
        When { due: None, delay_ms: Some(delay_ms) } => move_to(&call, |now| now.after(delay_ms)).await,
        _ => Err(Problem::bad("give either due or delay_ms")),
    }
}

pub(in crate::http) async fn release(call: Call) -> Reply {
    check_plain_change(&call, &["details"]).await?;
    move_to(&call, |now| now).await
}
