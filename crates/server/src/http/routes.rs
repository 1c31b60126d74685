//! Every route, in one table.

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use axum::routing::{MethodRouter, delete, get, post, put};
use weirmq_core::settings::PolicyKind;

use super::inspect::{browse, diagnosis, jobs, scheduled, scheduled_transfer, transfer};
use super::{
    App, Problem, auth, bindings, body, connections, consumers, cors, definitions, exchanges, features, health, login,
    messages, metrics, nodes, overview, parameters, permissions, policies, queues, users, vhosts,
};

type Route = (&'static str, MethodRouter<Arc<App>>);

/// The paths under `/api`. Each handler checks the rights that it needs.
#[rustfmt::skip]
fn table() -> Vec<Route> {
    vec![
        ("/login", post(login::log_in)),
        ("/logout", post(login::log_out)),
        ("/whoami", get(login::whoami)),
        ("/overview", get(overview::overview)),
        ("/nodes", get(nodes::list)),
        ("/nodes/{node}", get(nodes::get)),
        ("/nodes/{node}/memory", get(nodes::memory)),
        ("/nodes/{node}/memory/relative", get(nodes::memory_in_percent)),
        ("/auth/attempts/{node}", get(auth::list_attempts)),
        ("/auth/hash_password/{password}", get(auth::hash_password)),
        ("/feature-flags", get(features::list_flags)),
        ("/feature-flags/{name}/enable", put(features::enable_flag)),
        ("/deprecated-features", get(features::list_none)),
        ("/deprecated-features/used", get(features::list_none)),
        ("/extensions", get(features::list_none)),
        ("/shovels", get(features::list_none)),
        ("/shovels/{vhost}", get(features::list_none)),
        ("/federation-links", get(features::list_none)),
        ("/federation-links/{vhost}", get(features::list_none)),
        ("/cluster-name", get(parameters::cluster_name).put(parameters::put_cluster_name)),
        ("/aliveness-test/{vhost}", get(health::aliveness)),
        ("/healthchecks/node", get(health::node)),
        ("/healthchecks/node/{node}", get(health::node)),
        ("/health/checks/quorum-queues-without-elected-leaders/{*scope}", get(health::leaders)),
        ("/health/checks/{check}", get(health::check)),
        ("/health/checks/{check}/{argument}", get(health::check)),
        ("/health/checks/{check}/{argument}/{unit}", get(health::check)),
        ("/all-configuration", get(definitions::export).post(definitions::import).put(definitions::import)),
        ("/definitions", get(definitions::export).post(definitions::import).put(definitions::import)),
        ("/definitions/{vhost}", get(definitions::export).post(definitions::import).put(definitions::import)),

        ("/connections", get(connections::list)),
        ("/connections/{connection}", get(connections::get).delete(connections::close)),
        ("/connections/{connection}/channels", get(connections::channels)),
        ("/connections/username/{user}", get(connections::list).delete(connections::close)),
        ("/channels", get(connections::channels)),
        ("/channels/{channel}", get(connections::get_channel)),
        ("/consumers", get(consumers::list)),
        ("/consumers/{vhost}", get(consumers::list)),

        ("/exchanges", get(exchanges::list)),
        ("/exchanges/{vhost}", get(exchanges::list)),
        ("/exchanges/{vhost}/{exchange}", get(exchanges::get).put(exchanges::put).delete(exchanges::delete)),
        ("/exchanges/{vhost}/{exchange}/publish", post(messages::publish)),
        ("/exchanges/{vhost}/{exchange}/due", get(scheduled::due)),
        ("/exchanges/{vhost}/{exchange}/scheduled", get(scheduled_transfer::export).post(scheduled_transfer::import)),
        ("/exchanges/{vhost}/{exchange}/bindings/source", get(bindings::of_source)),
        ("/exchanges/{vhost}/{exchange}/bindings/destination", get(bindings::of_destination)),

        ("/queues", get(queues::list)),
        ("/queues/detailed", get(queues::list)),
        ("/rebalance/queues", post(queues::rebalance)),
        ("/queues/{vhost}", get(queues::list)),
        ("/queues/{vhost}/{queue}", get(queues::get).put(queues::put).delete(queues::delete)),
        ("/queues/{vhost}/{queue}/bindings", get(bindings::of_destination)),
        ("/queues/{vhost}/{queue}/contents", delete(queues::purge)),
        ("/queues/{vhost}/{queue}/get", post(messages::get)),
        ("/queues/{vhost}/{queue}/pause", put(queues::pause)),
        ("/queues/{vhost}/{queue}/resume", put(queues::resume)),
        ("/queues/{vhost}/{queue}/settings", get(queues::settings).put(queues::put_settings)),
        ("/queues/{vhost}/{queue}/messages", get(browse::messages)),
        ("/queues/{vhost}/{queue}/deaths", get(browse::deaths)),
        ("/queues/{vhost}/{queue}/replay", post(jobs::replay)),
        ("/queues/{vhost}/{queue}/discard", post(jobs::discard)),
        ("/queues/{vhost}/{queue}/export", get(transfer::export)),
        ("/queues/{vhost}/{queue}/import", post(transfer::import)),
        ("/queues/{vhost}/{queue}/diagnosis", get(diagnosis::one)),
        ("/queues/{vhost}/{queue}/history", get(diagnosis::history)),
        ("/attention", get(diagnosis::attention)),
        ("/attention/{vhost}", get(diagnosis::attention)),
        ("/history", get(diagnosis::history)),
        ("/jobs", get(jobs::list)),
        ("/jobs/{id}", get(jobs::get).delete(jobs::cancel)),

        ("/scheduled", get(scheduled::counts)),
        ("/scheduled/{vhost}", get(scheduled::counts)),
        ("/scheduled/{vhost}/{exchange}", get(scheduled::list).delete(scheduled::purge)),
        ("/scheduled/{vhost}/{exchange}/{id}",
            get(scheduled::get).put(scheduled::reschedule).delete(scheduled::cancel)),
        ("/scheduled/{vhost}/{exchange}/{id}/release", post(scheduled::release)),

        ("/bindings", get(bindings::list)),
        ("/bindings/{vhost}", get(bindings::list)),
        ("/bindings/{vhost}/e/{exchange}/{kind}/{destination}", get(bindings::list_between).post(bindings::post)),
        ("/bindings/{vhost}/e/{exchange}/{kind}/{destination}/{key}", get(bindings::get).delete(bindings::delete)),

        ("/vhosts", get(vhosts::list)),
        ("/vhosts/{vhost}", get(vhosts::get).put(vhosts::put).delete(vhosts::delete)),
        ("/vhosts/{vhost}/start/{node}", post(vhosts::start)),
        ("/vhosts/{vhost}/deletion/protection", post(vhosts::protect).delete(vhosts::unprotect)),
        ("/vhosts/{vhost}/connections", get(connections::list)),
        ("/vhosts/{vhost}/channels", get(connections::channels)),
        ("/vhosts/{vhost}/permissions", get(permissions::list)),
        ("/vhosts/{vhost}/topic-permissions", get(permissions::list_topics)),
        ("/vhost-limits", get(vhosts::limits)),
        ("/vhost-limits/{vhost}", get(vhosts::limits)),
        ("/vhost-limits/{vhost}/{limit}", put(vhosts::put_limit).delete(vhosts::delete_limit)),

        ("/users", get(users::list)),
        ("/users/without-permissions", get(users::without_permissions)),
        ("/users/bulk-delete", post(users::delete_many)),
        ("/users/{user}", get(users::get).put(users::put).delete(users::delete)),
        ("/users/{user}/permissions", get(permissions::list)),
        ("/users/{user}/topic-permissions", get(permissions::list_topics)),
        ("/user-limits", get(users::limits)),
        ("/user-limits/{user}", get(users::limits)),
        ("/user-limits/{user}/{limit}", put(users::put_limit).delete(users::delete_limit)),
        ("/permissions", get(permissions::list)),
        ("/permissions/{vhost}/{user}", get(permissions::get).put(permissions::put).delete(permissions::delete)),
        ("/topic-permissions", get(permissions::list_topics)),
        ("/topic-permissions/{vhost}/{user}",
            get(permissions::get_topics).put(permissions::put_topic).delete(permissions::delete_topics)),
        ("/topic-permissions/{vhost}/{user}/{exchange}",
            get(permissions::get_topics).delete(permissions::delete_topics)),

        ("/policies", policy_list(PolicyKind::User)),
        ("/policies/{vhost}", policy_list(PolicyKind::User)),
        ("/policies/{vhost}/{name}", policy(PolicyKind::User)),
        ("/operator-policies", policy_list(PolicyKind::Operator)),
        ("/operator-policies/{vhost}", policy_list(PolicyKind::Operator)),
        ("/operator-policies/{vhost}/{name}", policy(PolicyKind::Operator)),
        ("/parameters", get(parameters::list)),
        ("/parameters/{component}", get(parameters::list)),
        ("/parameters/{component}/{vhost}", get(parameters::list)),
        ("/parameters/{component}/{vhost}/{name}",
            get(parameters::get).put(parameters::put).delete(parameters::delete)),
        ("/global-parameters", get(parameters::list_global)),
        ("/global-parameters/{name}",
            get(parameters::list_global).put(parameters::put_global).delete(parameters::delete_global)),
    ]
}

/// Those that need no login, as in RabbitMQ, where probes rely on that. They name nothing in the broker.
fn open_table() -> Vec<Route> {
    vec![
        ("/auth", get(auth::methods)),
        ("/version", get(features::version)),
        ("/health/checks/is-in-service", get(health::passes)),
        ("/health/checks/reached-target-cluster-size", get(health::passes)),
        ("/health/checks/below-node-connection-limit", get(health::has_room)),
        ("/health/checks/ready-to-serve-clients", get(health::has_room)),
    ]
}

fn policy_list(kind: PolicyKind) -> MethodRouter<Arc<App>> {
    get(move |call| policies::list(call, kind))
}

fn policy(kind: PolicyKind) -> MethodRouter<Arc<App>> {
    get(move |call| policies::get(call, kind))
        .put(move |call| policies::put(call, kind))
        .delete(move |call| policies::delete(call, kind))
}

/// The paths under `/api` that need a login, for the test that tries each of them without the right to.
pub fn route_table() -> Vec<&'static str> {
    table().into_iter().map(|(path, _)| path).collect()
}

pub(super) fn metrics() -> Router<Arc<App>> {
    Router::new()
        .route("/metrics", get(metrics::totals))
        .route("/metrics/per-object", get(metrics::per_object))
        .route("/metrics/detailed", get(metrics::detailed))
}

pub(super) fn api(app: &Arc<App>) -> Router<Arc<App>> {
    let routes = table()
        .into_iter()
        .chain(open_table())
        .fold(metrics(), |router, (path, methods)| router.route(&format!("/api{path}"), methods));
    let routes = routes
        .route("/health", get(health::alive))
        .fallback(async || Problem::missing())
        .layer(axum::middleware::map_request_with_state(app.clone(), body::read_ahead))
        .layer(axum::middleware::map_response(as_data));
    match cors::layer(&app.node.extras) {
        Some(layer) => routes.layer(layer),
        None => routes,
    }
}

/// Answers hold users' text, which no browser may take for a page or keep.
async fn as_data(mut response: Response) -> Response {
    let headers = [
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
