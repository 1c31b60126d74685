//! Every route, in one table.

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::response::Response;
use axum::routing::{MethodRouter, delete, get, post, put};
use weirmq_core::settings::PolicyKind;

use super::impact::{self, Act};
use super::inspect::{
    browse, dead_letter_routes, diagnosis, due, jobs, scheduled, scheduled_transfer, search, transfer,
};
use super::{
    App, Call, Problem, Reply, auth, backup, bindings, body, cluster, connections, consumers, cors, definitions,
    exchanges, features, health, keys, login, members, messages, metrics, nodes, overview, parameters, permissions,
    policies, queues, settings, trace, users, vhosts,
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
        ("/cluster", get(cluster::get)),
        ("/cluster/nodes/{node}", put(members::put).delete(members::delete)),
        ("/cluster/transfer", post(members::transfer)),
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
        ("/backup", post(backup::send)),

        ("/connections", get(connections::list)),
        ("/connections/{connection}", confirmed(Act::Close, connections::close).get(connections::get)),
        ("/connections/{connection}/channels", get(connections::channels)),
        ("/connections/username/{user}", confirmed(Act::Close, connections::close).get(connections::list)),
        ("/channels", get(connections::channels)),
        ("/channels/{channel}", get(connections::get_channel)),
        ("/consumers", get(consumers::list)),
        ("/consumers/{vhost}", get(consumers::list)),

        ("/exchanges", get(exchanges::list)),
        ("/exchanges/{vhost}", get(exchanges::list)),
        ("/exchanges/{vhost}/{exchange}",
            confirmed(Act::DeleteExchange, exchanges::delete).get(exchanges::get).put(exchanges::put)),
        ("/exchanges/{vhost}/{exchange}/publish", post(messages::publish)),
        ("/exchanges/{vhost}/{exchange}/due", get(due::chart)),
        ("/exchanges/{vhost}/{exchange}/scheduled", get(scheduled_transfer::export).post(scheduled_transfer::import)),
        ("/exchanges/{vhost}/{exchange}/bindings/source", get(bindings::of_source)),
        ("/exchanges/{vhost}/{exchange}/bindings/destination", get(bindings::of_destination)),

        ("/queues", get(queues::list)),
        ("/queues/detailed", get(queues::list)),
        ("/rebalance/queues", post(queues::rebalance)),
        ("/queues/{vhost}", get(queues::list)),
        ("/queues/{vhost}/{queue}", confirmed(Act::DeleteQueue, queues::delete).get(queues::get).put(queues::put)),
        ("/queues/{vhost}/{queue}/bindings", get(bindings::of_destination)),
        ("/queues/{vhost}/{queue}/contents", confirmed(Act::PurgeQueue, queues::purge)),
        ("/queues/{vhost}/{queue}/get", post(messages::get)),
        ("/queues/{vhost}/{queue}/pause", put(queues::pause)),
        ("/queues/{vhost}/{queue}/resume", put(queues::resume)),
        ("/queues/{vhost}/{queue}/settings", get(settings::of_queue).put(settings::put_overrides)),
        ("/queues/{vhost}/{queue}/keys", get(keys::get).put(keys::put).delete(keys::delete)),
        ("/queues/{vhost}/{queue}/keys/{key}", get(keys::get).put(keys::put).delete(keys::delete)),
        ("/queues/{vhost}/{queue}/messages", get(browse::messages)),
        ("/queues/{vhost}/{queue}/deaths", get(browse::deaths)),
        ("/queues/{vhost}/{queue}/replay", post(jobs::replay)),
        ("/queues/{vhost}/{queue}/discard", post(jobs::discard)),
        ("/queues/{vhost}/{queue}/export", get(transfer::export)),
        ("/queues/{vhost}/{queue}/import", post(transfer::import)),
        ("/queues/{vhost}/{queue}/diagnosis", get(diagnosis::one)),
        ("/queues/{vhost}/{queue}/history", get(diagnosis::history)),
        ("/messages/{vhost}", get(search::messages)),
        ("/trace/{vhost}", get(trace::search)),
        ("/trace/{vhost}/{id}", get(trace::search)),
        ("/dead-letter-routes", get(dead_letter_routes::list)),
        ("/dead-letter-routes/{vhost}", get(dead_letter_routes::list)),
        ("/settings", get(settings::table)),
        ("/check-names", get(settings::check_names)),
        ("/attention", get(diagnosis::attention)),
        ("/attention/{vhost}", get(diagnosis::attention)),
        ("/history", get(diagnosis::history)),
        ("/jobs", get(jobs::list)),
        ("/jobs/{id}", get(jobs::get).delete(jobs::cancel)),

        ("/scheduled", get(scheduled::counts)),
        ("/scheduled/{vhost}", get(scheduled::counts)),
        ("/scheduled/{vhost}/{exchange}", confirmed(Act::PurgeScheduled, scheduled::purge).get(scheduled::list)),
        ("/scheduled/{vhost}/{exchange}/{id}",
            get(scheduled::get).put(scheduled::reschedule).delete(scheduled::cancel)),
        ("/scheduled/{vhost}/{exchange}/{id}/release", post(scheduled::release)),
        ("/scheduled-messages", get(scheduled::search)),
        ("/scheduled-messages/{vhost}", get(scheduled::search)),

        ("/impact/queues/{vhost}/{queue}", impact_of(Act::DeleteQueue)),
        ("/impact/queues/{vhost}/{queue}/contents", impact_of(Act::PurgeQueue)),
        ("/impact/exchanges/{vhost}/{exchange}", impact_of(Act::DeleteExchange)),
        ("/impact/scheduled/{vhost}/{exchange}", impact_of(Act::PurgeScheduled)),
        ("/impact/bindings/{vhost}/e/{exchange}/{kind}/{destination}/{key}", impact_of(Act::Unbind)),
        ("/impact/connections/{connection}", impact_of(Act::Close)),
        ("/impact/connections/username/{user}", impact_of(Act::Close)),
        ("/impact/vhosts/{vhost}", impact_of(Act::DeleteVhost)),
        ("/impact/users/{user}", impact_of(Act::DeleteUser)),
        ("/impact/permissions/{vhost}/{user}", impact_of(Act::Revoke)),
        ("/impact/policies/{vhost}/{name}", policy_impact(PolicyKind::User)),
        ("/impact/operator-policies/{vhost}/{name}", policy_impact(PolicyKind::Operator)),

        ("/bindings", get(bindings::list)),
        ("/bindings/{vhost}", get(bindings::list)),
        ("/bindings/{vhost}/e/{exchange}/{kind}/{destination}", get(bindings::list_between).post(bindings::post)),
        ("/bindings/{vhost}/e/{exchange}/{kind}/{destination}/{key}",
            confirmed(Act::Unbind, bindings::delete).get(bindings::get)),

        ("/vhosts", get(vhosts::list)),
        ("/vhosts/{vhost}", confirmed(Act::DeleteVhost, vhosts::delete).get(vhosts::get).put(vhosts::put)),
        ("/vhosts/{vhost}/start/{node}", post(vhosts::start)),
        ("/vhosts/{vhost}/deletion/protection", post(vhosts::protect).delete(vhosts::unprotect)),
        ("/vhosts/{vhost}/trace", get(trace::get).put(trace::put).delete(trace::delete)),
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
        ("/users/{user}", confirmed(Act::DeleteUser, users::delete).get(users::get).put(users::put)),
        ("/users/{user}/permissions", get(permissions::list)),
        ("/users/{user}/topic-permissions", get(permissions::list_topics)),
        ("/user-limits", get(users::limits)),
        ("/user-limits/{user}", get(users::limits)),
        ("/user-limits/{user}/{limit}", put(users::put_limit).delete(users::delete_limit)),
        ("/permissions", get(permissions::list)),
        ("/permissions/{vhost}/{user}",
            confirmed(Act::Revoke, permissions::delete).get(permissions::get).put(permissions::put)),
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
        ("/health/checks/is-in-service", get(health::has_leader)),
        ("/health/checks/reached-target-cluster-size", get(health::has_target_size)),
        ("/health/checks/below-node-connection-limit", get(health::is_below_connection_limit)),
        ("/health/checks/ready-to-serve-clients", get(health::is_ready)),
    ]
}

fn policy_list(kind: PolicyKind) -> MethodRouter<Arc<App>> {
    get(move |call| policies::list(call, kind))
}

fn policy(kind: PolicyKind) -> MethodRouter<Arc<App>> {
    confirmed(Act::DeletePolicy(kind), move |call| policies::delete(call, kind))
        .get(move |call| policies::get(call, kind))
        .put(move |call| policies::put(call, kind))
}

fn policy_impact(kind: PolicyKind) -> MethodRouter<Arc<App>> {
    impact_of(Act::DeletePolicy(kind)).post(move |call| impact::show_for_policy(call, kind))
}

fn impact_of(act: Act) -> MethodRouter<Arc<App>> {
    get(move |call| impact::show(call, act))
}

/// A `DELETE` that can be held to the impact that was announced for it.
fn confirmed<F: Future<Output = Reply> + Send>(
    act: Act,
    handler: impl Fn(Call) -> F + Copy + Send + Sync + 'static,
) -> MethodRouter<Arc<App>> {
    delete(move |call| async move { handler(impact::confirm(call, act).await?).await })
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
        .route("/health/ready", get(health::has_caught_up))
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
