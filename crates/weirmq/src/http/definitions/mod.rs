//! Definitions: all of a broker but its messages, as RabbitMQ's JSON file.

mod foreign;
mod import;

use std::path::Path;

use anyhow::Context;
use serde_json::{Value, json};
use weirmq_core::settings::PolicyKind;
use weirmq_core::{Destination, Hub, Vhost};

pub(crate) use self::import::Import;
use super::error::{done, ok};
use super::json::merged;
use super::{
    Call, Problem, RABBITMQ_VERSION, Reply, Tag, VERSION, bindings, exchanges, parameters, permissions, policies,
    queues, users, vhosts,
};

const MAX_FILE_BYTES: usize = 64 << 20;

/// The lists that each vhost has a share of.
fn contents(hub: &Hub, vhost: &Vhost) -> [(&'static str, Vec<Value>); 5] {
    let name = &vhost.spec().name;
    let queues = vhost.queue_ids().into_iter().filter_map(|id| hub.queue(id)).filter(|queue| !queue.spec().exclusive);
    let exchanges = || vhost.exchange_ids().into_iter().filter_map(|id| hub.exchange(id));
    let own_exchanges =
        exchanges().filter(|exchange| !exchange.spec().name.is_empty() && !exchange.spec().name.starts_with("amq."));
    let is_exclusive = |destination| match destination {
        Destination::Queue(id) => hub.queue(id).is_some_and(|queue| queue.spec().exclusive),
        Destination::Exchange(_) => false,
    };
    let bindings = exchanges().flat_map(|source| {
        let shared = source.bindings().iter().filter(|binding| !is_exclusive(binding.destination));
        shared.filter_map(move |binding| Some(bindings::Named::new(hub, source, binding)?.define()))
    });
    [
        ("parameters", parameters::define(vhost)),
        ("policies", policies::define(vhost, PolicyKind::User)),
        ("queues", queues.map(|queue| queues::define(name, queue.spec())).collect()),
        ("exchanges", own_exchanges.map(|exchange| exchanges::define(name, exchange.spec())).collect()),
        ("bindings", bindings.collect()),
    ]
}

fn describe(hub: &Hub, only: Option<&str>) -> Value {
    let default_type = hub.options().default_queue_type;
    let mut file = json!({
        "rabbit_version": RABBITMQ_VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "product_name": "WeirMQ",
        "product_version": VERSION,
    });
    if only.is_none() {
        let each = |define: fn(&Vhost) -> Vec<Value>| hub.vhosts().flat_map(define).collect::<Value>();
        let access = json!({
            "users": hub.users().iter().map(users::define).collect::<Value>(),
            "vhosts": hub.vhosts().map(|vhost| vhosts::define(vhost.spec(), default_type)).collect::<Value>(),
            "permissions": each(permissions::define), "topic_permissions": each(permissions::define_topics),
            "global_parameters": parameters::define_global(hub),
        });
        file = merged(file, access);
    }
    let mut lists: [(&str, Vec<Value>); 5] =
        ["parameters", "policies", "queues", "exchanges", "bindings"].map(|name| (name, Vec::new()));
    for vhost in hub.vhosts().filter(|vhost| only.is_none_or(|name| name == vhost.spec().name)) {
        lists.iter_mut().zip(contents(hub, vhost)).for_each(|((_, all), (_, own))| all.extend(own));
    }
    for (name, mut items) in lists {
        items
            .iter_mut()
            .filter(|_| only.is_some())
            .for_each(|item| _ = item.as_object_mut().map(|item| item.remove("vhost")));
        file[name] = items.into();
    }
    file
}

pub(super) async fn export(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    call.given("vhost").map(|_| call.vhost()).transpose()?;
    let (copy, only) = (call.app.engine.lock().hub().copy_definitions(), call.given("vhost").map(str::to_owned));
    call.app.in_turn(move || ok(describe(&copy(), only.as_deref()))).await
}

pub(super) async fn import(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    call.given("vhost").map(|_| call.vhost()).transpose()?;
    let (bytes, only) = (call.bytes(MAX_FILE_BYTES).await?, call.given("vhost").map(str::to_owned));
    let import = call.app.in_turn(move || Import::parse(&bytes, only)).await?;
    let warnings = call.apply(|hub| import.apply(hub)).await??;
    if warnings.is_empty() { done() } else { ok(json!({"warnings": warnings})) }
}

/// The definitions in a file, or in each file of a directory in order of name.
pub(crate) fn read(path: &Path) -> anyhow::Result<Vec<Import>> {
    let about = |path: &Path| format!("cannot import the definitions in {}", path.display());
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        files = path
            .read_dir()
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .with_context(|| about(path))?;
        files.retain(|file| file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")));
        files.sort();
    }
    let parse = |file: &Path| anyhow::Ok(Import::parse(&std::fs::read(file)?, None)?);
    files.iter().map(|file| parse(file).with_context(|| about(file))).collect()
}

impl Problem {
    /// Says which part of a file is at fault. Whatever its cause, that makes the file a bad one.
    fn within(self, part: impl std::fmt::Display) -> Self {
        Self::bad(format!("{part}: {}", self.reason))
    }
}
