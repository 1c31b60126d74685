//! Looking for messages in all the queues of a vhost.

use weirmq_core::{Position, Queue, QueueId, Right};

use super::browse::{MessagePage, end_page};
use super::scan::Scan;
use crate::http::writer::{self, JSON};
use crate::http::{Call, Problem, Reply};

/// So many queues are passed over in one hold of the lock, and a request has so many holds.
const QUEUES_PER_HOLD: usize = 128;
const MAX_HOLDS: usize = 4096;

/// Where to go on from. Queues come oldest first, so none is met twice whatever is declared meanwhile.
#[derive(Clone, Copy)]
struct Cursor {
    queue: QueueId,
    position: Position,
}

impl Cursor {
    fn at(queue: u64) -> Self {
        Self { queue: QueueId(queue), position: Position::FRONT }
    }

    fn parse(text: &str) -> Option<Self> {
        let (queue, position) = text.split_once('-')?;
        Some(Self { queue: QueueId(queue.parse().ok()?), position: Position(position.parse().ok()?) })
    }
}

/// What the next few queues have to offer.
enum Next {
    Scan(Scan),
    NothingBefore(Cursor),
    End,
}

fn next_queue(call: &Call, from: Cursor) -> Result<Next, Problem> {
    let actor = call.actor()?;
    let broker = call.app.engine.lock();
    let hub = broker.hub();
    let is_open = |queue: &&Queue| {
        let depth = queue.depth();
        depth.ready + depth.retrying + depth.unacknowledged + depth.dead_letters_pending > 0
            && hub.find_queue(actor, Some(Right::Read), &queue.spec().name).is_ok()
    };
    let mut ids = hub.vhost(actor.vhost)?.queue_ids_after(from.queue.0.checked_sub(1).map(QueueId));
    let Some(queue) = ids.by_ref().take(QUEUES_PER_HOLD).filter_map(|id| hub.queue(id)).find(is_open) else {
        return Ok(ids.next().map_or(Next::End, |id| Next::NothingBefore(Cursor::at(id.0))));
    };
    Ok(Next::Scan(Scan::of(&call.app, queue, if queue.id() == from.queue { from.position } else { Position::FRONT })))
}

/// A queue that is deleted meanwhile just has no more messages.
fn unless_deleted<T>(result: Result<Option<T>, Problem>) -> Result<Option<T>, Problem> {
    result.or_else(|problem| if problem.status == 404 { Ok(None) } else { Err(problem) })
}

pub(in crate::http) async fn messages(call: Call) -> Reply {
    call.vhost()?;
    let mut page = MessagePage::new(&call, &[])?;
    let first = call.query.get("cursor").map_or(Some(Cursor::at(0)), |text| Cursor::parse(text));
    let mut next = Some(first.ok_or_else(Problem::bad_cursor)?);
    writer::answer(JSON, async move |mut out| {
        out.open_items();
        let mut last = None;
        for _ in 0..MAX_HOLDS {
            let Some(from) = next.filter(|_| !page.is_full() && !last.as_ref().is_some_and(Scan::is_spent)) else {
                break;
            };
            next = match next_queue(&call, from)? {
                Next::End => None,
                Next::NothingBefore(cursor) => Some(cursor),
                Next::Scan(scan) => {
                    let scan = scan.after(last.take());
                    let scan = last.insert(scan);
                    unless_deleted(scan.narrow(&call, &page.filter).await.map(Some))?;
                    while !page.is_full()
                        && !scan.is_spent()
                        && let Some(found) = unless_deleted(scan.next().await)?
                    {
                        page.offer(&mut out, &found).await?;
                    }
                    let rest = unless_deleted(scan.next_position().await)?;
                    Some(rest.map_or(Cursor::at(scan.queue.0 + 1), |position| Cursor { queue: scan.queue, position }))
                }
            };
            tokio::task::yield_now().await;
        }
        let next = next.map(|cursor| format!("{}-{}", cursor.queue.0, cursor.position.0));
        end_page(out, next, last.map_or(0, |scan| scan.scanned)).await
    })
    .await
}
