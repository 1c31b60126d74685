//! Writing a definitions file.

use serde_json::{Value, json};
use weirmq_core::settings::PolicyKind;
use weirmq_core::{Destination, Hub, Vhost};

use crate::forms::json::merged;
use crate::forms::{
    RABBITMQ_VERSION, VERSION, bindings, exchanges, parameters, permissions, policies, queues, users, vhosts,
};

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

/// The whole file, or the part of one vhost.
pub(crate) fn describe(hub: &Hub, only: Option<&str>) -> Value {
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
