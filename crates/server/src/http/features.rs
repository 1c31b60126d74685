//! What tools ask before they begin: the version, the feature flags, and things of which WeirMQ has none.

use serde_json::json;

use super::error::{done, ok};
use super::{Call, Problem, Reply, Tag};
use crate::forms::RABBITMQ_VERSION;

/// Every node of RabbitMQ 4.2 has these enabled, so a tool takes a missing one for a node that is too old.
/// Those of the stream protocol are left out.
const REQUIRED_FLAGS: &str = "classic_mirrored_queue_version classic_queue_type_delivery_support \
    direct_exchange_routing_v2 drop_unroutable_metric empty_basic_get_metric feature_flags_v2 \
    implicit_default_bindings listener_records_in_ets maintenance_mode_status message_containers quorum_queue \
    stream_filtering stream_queue tracking_records_in_ets user_limits virtual_host_metadata";
/// Of those that can be off in RabbitMQ, the ones that hold here.
const STABLE_FLAGS: &str =
    "detailed_queues_endpoint message_containers_deaths_v2 rabbitmq_4.0.0 rabbitmq_4.1.0 rabbitmq_4.2.0";

/// Each with its stability.
fn flags() -> impl Iterator<Item = (&'static str, &'static str)> {
    [(REQUIRED_FLAGS, "required"), (STABLE_FLAGS, "stable")]
        .into_iter()
        .flat_map(|(names, stability)| names.split(' ').map(move |name| (name, stability)))
}

pub(super) async fn version() -> Reply {
    ok(RABBITMQ_VERSION)
}

pub(super) async fn list_flags(call: Call) -> Reply {
    let show = |(name, stability)| {
        json!({
            "name": name,
            "desc": "A feature flag of RabbitMQ 4.2, reported for tools that check it",
            "doc_url": "",
            "state": "enabled",
            "stability": stability,
            "provided_by": "rabbit",
        })
    };
    call.list_few(flags().map(show)).await
}

pub(super) async fn enable_flag(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    if flags().any(|(name, _)| name == call.path("name")) { done() } else { Err(Problem::bad("unsupported")) }
}

/// Deprecated features, extensions of the console, and the shovels and federation links that run in the broker.
pub(super) async fn list_none(call: Call) -> Reply {
    call.given("vhost").map(|_| call.vhost()).transpose()?;
    call.list_few([]).await
}
