//! `/api/bindings`, and the bindings of one queue or exchange.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use url::form_urlencoded::byte_serialize;
use weirmq_core::settings::Subject;
use weirmq_core::{BindingRequest, Destination, Exchange, Hub, Vhost};
use weirmq_wire::TableBuf;

use super::error::deleted;
use super::listing::Row;
use super::{Call, Problem, Reply};
use crate::forms::bindings::{Body, Named};
use crate::forms::json::merged;

impl Row for Named {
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

fn from(hub: &Hub, source: Option<&Exchange>) -> Vec<Named> {
    source
        .into_iter()
        .flat_map(|source| source.bindings().iter().filter_map(|binding| Named::new(hub, source, binding)))
        .collect()
}

fn to(hub: &Hub, destination: Destination) -> Vec<Named> {
    let bound = hub
        .sources(destination)
        .flat_map(|source| source.bindings_to(destination).filter_map(|binding| Named::new(hub, source, binding)));
    Named::implicit(hub, destination).into_iter().chain(bound).collect()
}

pub(super) async fn list(call: Call) -> Reply {
    let ends = |vhost: &Vhost| {
        vhost
            .queue_ids()
            .into_iter()
            .map(Destination::Queue)
            .chain(vhost.exchange_ids().into_iter().map(Destination::Exchange))
    };
    let destinations = call.in_each_vhost(ends)?;
    call.list(call.app.engine.gather(&destinations, |broker, destination| to(broker.hub(), destination)).await).await
}

pub(super) async fn of_source(call: Call) -> Reply {
    let id = call.exchange()?;
    let mut bindings = call.app.engine.gather(&[id], |broker, id| from(broker.hub(), broker.hub().exchange(id))).await;
    if call.exchange_name("exchange").is_empty() {
        let queues = call.in_each_vhost(Vhost::queue_ids)?;
        bindings =
            call.app.engine.gather(&queues, |broker, id| Named::implicit(broker.hub(), Destination::Queue(id))).await;
    }
    call.list(bindings).await
}

pub(super) async fn of_destination(call: Call) -> Reply {
    let destination = if call.given("queue").is_some() {
        Destination::Queue(call.queue()?)
    } else {
        Destination::Exchange(call.exchange()?)
    };
    let bindings = to(call.app.engine.lock().hub(), destination);
    call.list(bindings).await
}

/// The path's two ends.
fn request<'a>(call: &'a Call, key: &'a str, arguments: &'a TableBuf) -> Result<BindingRequest<'a>, Problem> {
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

/// The bindings between the path's two ends, or the one that it names.
fn between(call: &Call) -> Result<Vec<Named>, Problem> {
    let (vhost, none) = (call.vhost()?, TableBuf::new());
    let (ends, broker) = (request(call, "", &none)?, call.app.engine.lock());
    let vhost = broker.hub().vhost(vhost)?;
    let destination = match ends.subject {
        Subject::Queue => vhost.queue(ends.destination).map(Destination::Queue),
        Subject::Exchange => vhost.exchange(ends.destination).map(Destination::Exchange),
    };
    // Clients encode the key once more for the path, or leave it as it is.
    let is_named = |binding: &Named, given: &str| {
        properties_key(&binding.key, &binding.arguments) == given || (binding.key == given && binding.arguments == none)
    };
    let mut bindings = destination.map(|destination| to(broker.hub(), destination)).unwrap_or_default();
    bindings.retain(|binding| {
        binding.source == ends.source && call.given("key").is_none_or(|given| is_named(binding, given))
    });
    Ok(bindings)
}

pub(super) async fn list_between(call: Call) -> Reply {
    call.list(between(&call)?).await
}

pub(super) async fn get(call: Call) -> Reply {
    call.show(between(&call)?.first().map(Row::render))
}

pub(super) async fn post(call: Call) -> Reply {
    let (actor, body) = (call.actor()?, call.json::<Body>().await?);
    let request = request(&call, &body.routing_key, &body.arguments)?;
    call.change(|hub| hub.bind(actor, request)).await?;
    let segment = |text: &str| encoded(text).replace('+', "%20").replace("%7E", "~");
    let location =
        format!("{}/{}", segment(request.destination), segment(&properties_key(request.key, &body.arguments)));
    Ok((StatusCode::CREATED, [(header::LOCATION, location)]).into_response())
}

pub(super) async fn delete(call: Call) -> Reply {
    let (actor, binding) = (call.actor()?, between(&call)?.into_iter().next().ok_or_else(Problem::missing)?);
    let request = request(&call, &binding.key, &binding.arguments)?;
    deleted(call.change(|hub| hub.unbind(actor, request)).await?)
}
