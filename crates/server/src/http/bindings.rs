//! `/api/bindings`, and the bindings of one queue or exchange.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use url::form_urlencoded::byte_serialize;
use weirmq_core::settings::Subject;
use weirmq_core::{BindingRequest, Destination, Direction, ExchangeId, Hub};
use weirmq_wire::TableBuf;

use super::columns::paths;
use super::error::deleted;
use super::listing::{Copied, Row, write_rows};
use super::order::Order;
use super::share::Share;
use super::writer::{self, JSON, buffer_bytes};
use super::{Call, Problem, Reply};
use crate::binding_walk::{BindingWalk, Part};
use crate::forms::bindings::{Body, Named};
use crate::forms::json::merged;
use crate::walk::{self, Walk, keys};

/// A guess at what it takes to put a [`Part`] in order.
const PART_BYTES: usize = 64;

impl Row for Named {
    fn heap_bytes(&self) -> usize {
        Named::heap_bytes(self)
    }

    fn vhost_and_name(&self) -> (&str, &str) {
        (&self.vhost, &self.source)
    }

    fn render(&self) -> Value {
        merged(self.define(), json!({"properties_key": properties_key(&self.key, &self.arguments)}))
    }
}

fn encoded(text: &str) -> String {
    byte_serialize(text.as_bytes()).collect()
}

/// Tells a binding from others with the same ends: its key, then a tilde and a digest of any arguments.
fn properties_key(key: &str, arguments: &TableBuf) -> String {
    let mut entries: Vec<_> = arguments.as_table().iter().collect();
    entries.sort_by_key(|(name, _)| *name);
    let sorted: TableBuf = entries.into_iter().collect();
    match sorted.as_table().as_bytes() {
        [] if key.is_empty() => "~".to_owned(),
        [] => encoded(key),
        bytes => format!("{}~{}", encoded(key), BASE64_URL_SAFE_NO_PAD.encode(&digest(&SHA256, bytes).as_ref()[..9])),
    }
}

/// Puts the parts of one vhost in the order of their exchanges' names, and leaves out exchanges without bindings.
async fn by_source(call: &Call, parts: Vec<Part>) -> Vec<Part> {
    let name = |hub: &Hub, part| match part {
        Part::Implicit(_) => Some(Box::<str>::default()),
        Part::All(id) | Part::To(id, _) => {
            hub.exchange(id).filter(|source| !source.bindings().is_empty()).map(|source| source.spec().name[..].into())
        }
    };
    let mut named = call.app.engine.gather(&parts, |broker, part| Some((name(broker.hub(), part)?, part))).await;
    named.sort_by(|(a, _), (b, _)| a.cmp(b));
    named.into_iter().map(|(_, part)| part).collect()
}

/// The exchanges that are bound to it.
pub(super) fn sources_of(destination: Destination) -> Walk<Destination, ExchangeId> {
    Walk::<_, ExchangeId>::new(vec![destination], |broker, destination, last| {
        keys(broker.hub().source_ids_after(*destination, last.copied()))
    })
}

/// Answers with the bindings of `parts`, which are in the default order. In that order they are never held all at once.
async fn answer(call: &Call, parts: Vec<Part>, mut share: Share) -> Reply {
    let (app, mut walk) = (call.app.clone(), BindingWalk::new(parts));
    share.resize(&app, Direction::Out, walk.heap_bytes() + buffer_bytes(usize::MAX)).await;
    if Order::of(call)?.is_default() {
        let columns = paths(call, "columns").into();
        return writer::answer(JSON, async move |mut out| {
            let _share = share;
            out.open_list();
            while let Some(found) = walk.next_few(&app.engine).await {
                write_rows(&app, &mut out, found.into_iter().map(|(_, named)| named).collect(), &columns).await?;
            }
            out.text("]");
            out.finish().await
        })
        .await;
    }
    let (mut counting, mut count, mut bytes) = (walk.clone(), 0, 0);
    while let Some(found) = counting.next_few(&app.engine).await {
        count += found.len();
        bytes += found.iter().map(|(_, named)| named.heap_bytes()).sum::<usize>();
    }
    drop((counting, share));
    let collect = async move {
        let mut all = Vec::with_capacity(count);
        while let Some(found) = walk.next_few(&app.engine).await {
            all.extend(found.into_iter().map(|(_, named)| Copied(named)));
        }
        Ok(all)
    };
    call.list_counted(count, bytes, collect).await
}

pub(super) async fn list(call: Call) -> Reply {
    let vhosts = call.vhosts().await?;
    let (share, mut parts) = (call.app.share_for_ids(call.app.monitor.objects() * PART_BYTES).await, Vec::new());
    for id in vhosts {
        walk::queues(vec![id]).for_each(&call.app.engine, |queue| parts.push(Part::Implicit(queue))).await;
        let exchanges = walk::exchanges(vec![id]).collect(&call.app.engine).await;
        parts.extend(by_source(&call, exchanges.into_iter().map(Part::All).collect()).await);
        tokio::task::coop::consume_budget().await;
    }
    answer(&call, parts, share).await
}

pub(super) async fn of_source(call: Call) -> Reply {
    let id = call.exchange()?;
    if !call.exchange_name("exchange").is_empty() {
        return answer(&call, vec![Part::All(id)], Share::Free).await;
    }
    let share = call.app.share_for_ids(call.app.monitor.objects() * PART_BYTES).await;
    answer(&call, call.queue_ids().await?.into_iter().map(Part::Implicit).collect(), share).await
}

pub(super) async fn of_destination(call: Call) -> Reply {
    let (destination, implicit) = if call.given("queue").is_some() {
        call.queue().map(|id| (Destination::Queue(id), Some(Part::Implicit(id))))?
    } else {
        (Destination::Exchange(call.exchange()?), None)
    };
    let sources = sources_of(destination);
    let (mut count, mut parts) = (0, Vec::from_iter(implicit));
    sources.clone().for_each(&call.app.engine, |_| count += 1).await;
    let share = call.app.share(Direction::Out, count * PART_BYTES).await;
    sources.for_each(&call.app.engine, |source| parts.push(Part::To(source, destination))).await;
    answer(&call, by_source(&call, parts).await, share).await
}

/// The path's two ends.
pub(super) fn request<'a>(
    call: &'a Call,
    key: &'a str,
    arguments: &'a TableBuf,
) -> Result<BindingRequest<'a>, Problem> {
    let (subject, destination) = match call.path("kind") {
        "q" => (Subject::Queue, call.path("destination")),
        "e" => (Subject::Exchange, call.exchange_name("destination")),
        _ => return Err(Problem::missing()),
    };
    Ok(BindingRequest {
        source: call.exchange_name("exchange"),
        subject,
        destination,
        key,
        arguments: arguments.as_table(),
    })
}

/// The bindings between the path's two ends.
fn between(call: &Call) -> Result<Vec<Part>, Problem> {
    let (vhost, none) = (call.vhost()?, TableBuf::new());
    let (ends, broker) = (request(call, "", &none)?, call.app.engine.lock());
    let vhost = broker.hub().vhost(vhost)?;
    let destination = match ends.subject {
        Subject::Queue => vhost.queue(ends.destination).map(Destination::Queue),
        Subject::Exchange => vhost.exchange(ends.destination).map(Destination::Exchange),
    };
    Ok(match (vhost.exchange(ends.source), destination) {
        (_, Ok(Destination::Queue(id))) if ends.source.is_empty() => vec![Part::Implicit(id)],
        (Ok(source), Ok(destination)) => vec![Part::To(source, destination)],
        _ => Vec::new(),
    })
}

/// The one of those that the path names.
pub(super) async fn find(call: &Call) -> Result<Named, Problem> {
    let (mut walk, given) = (BindingWalk::new(between(call)?), call.path("key"));
    // Clients encode the key once more for the path, or leave it as it is.
    let is_named = |binding: &Named| {
        properties_key(&binding.key, &binding.arguments) == given
            || (binding.key == given && binding.arguments.as_table().is_empty())
    };
    while let Some(found) = walk.next_few(&call.app.engine).await {
        if let Some(binding) = found.into_iter().map(|(_, named)| named).find(is_named) {
            return Ok(binding);
        }
    }
    Err(Problem::missing())
}

pub(super) async fn list_between(call: Call) -> Reply {
    answer(&call, between(&call)?, Share::Free).await
}

pub(super) async fn get(call: Call) -> Reply {
    call.show(Some(find(&call).await?.render()))
}

pub(super) async fn post(call: Call) -> Reply {
    let actor = call.actor()?;
    let body = call.json_with_table("arguments", |body: &mut Body| &mut body.arguments).await?;
    let request = request(&call, &body.routing_key, &body.arguments)?;
    call.change(|hub| hub.bind(actor, request)).await?;
    let segment = |text: &str| encoded(text).replace('+', "%20").replace("%7E", "~");
    let location =
        format!("{}/{}", segment(request.destination), segment(&properties_key(request.key, &body.arguments)));
    Ok((StatusCode::CREATED, [(header::LOCATION, location)]).into_response())
}

pub(super) async fn delete(call: Call) -> Reply {
    let (actor, binding) = (call.actor()?, find(&call).await?);
    let request = request(&call, &binding.key, &binding.arguments)?;
    deleted(call.change(|hub| hub.unbind(actor, request)).await?)
}
