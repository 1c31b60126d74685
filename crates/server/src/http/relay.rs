//! A request to the member of a cluster. The leader answers under its lease, and a follower passes the request on to
//! it, unless that is about the follower itself.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use hyper::Request;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use weirmq_cluster::Member;

use super::sites::{Site, Sites};
use super::{Problem, RequestSource, login};
use crate::listener::Service;
use crate::route::{self, Client, Relay, Route};

/// The paths under `/api` at which each node speaks for itself.
const OWN_PATHS: [&str; 4] = ["cluster", "nodes", "health", "healthchecks"];

pub(super) async fn answer(
    sites: &Sites,
    member: Arc<Member>,
    source: RequestSource,
    request: Request<Incoming>,
) -> Response {
    let site = sites.site();
    if source.is_relayed {
        return answer_as_leader(&site, source, request).await;
    } else if is_for_this_node(&site, &member, source, &request) {
        return site.answer(source, request).await;
    }
    drop(site);
    let client = Client::Http { address: source.address, has_tls: source.has_tls };
    match route::find_within(leader_timeout(request.headers()), &member, &sites.current, &client).await {
        Ok(Route::Here(_)) => answer_as_leader(&sites.site(), source, request).await,
        Ok(Route::Relay(relay)) => forward(member, relay, request).await.unwrap_or_else(leader_changed),
        Err(reason) => Problem::no_leader(reason).into_response(),
    }
}

/// A client that would rather know soon that there is no leader says `Prefer: wait=SECONDS` (RFC 7240).
fn leader_timeout(headers: &HeaderMap) -> Duration {
    let lines = headers.get_all("prefer").iter().filter_map(|line| line.to_str().ok());
    let wait = lines.flat_map(|line| line.split(',')).find_map(|wish| wish.trim().strip_prefix("wait=")?.parse().ok());
    wait.map_or(route::LEADER_TIMEOUT, |seconds: u64| Duration::from_secs(seconds.max(1)).min(route::LEADER_TIMEOUT))
}

fn is_for_this_node(site: &Site, member: &Member, source: RequestSource, request: &Request<Incoming>) -> bool {
    let Some(path) = site.path_of(source, request).filter(|_| source.service == Service::Http) else { return true };
    let Some(rest) = path.strip_prefix("/api/") else { return true };
    let is_own = rest.split('/').next().is_some_and(|first| OWN_PATHS.contains(&first)) && request.method().is_safe();
    let (app, headers, has_leader) = (&site.app, request.headers(), member.leader().borrow().is_some());
    if !headers.contains_key(header::AUTHORIZATION) && login::tokens(headers).next().is_some() {
        // Only a leader is sure of a session. Without one, the console may still read how the cluster stands.
        let is_for_watching = (is_own || rest == "whoami") && request.method().is_safe();
        return is_for_watching && !has_leader && app.sessions.find(&app.node, login::tokens(headers)).is_some();
    }
    // A node that is catching up knows no user yet.
    let needs_leader = headers.contains_key(header::AUTHORIZATION) && app.engine.lock().hub().users().is_empty();
    is_own && !(needs_leader && has_leader)
}

/// What the engine has said is sent only while no other can be leading.
async fn answer_as_leader(site: &Site, source: RequestSource, request: Request<Incoming>) -> Response {
    let engine = site.app.engine.clone();
    let answering = async {
        if engine.lock().is_following() || !engine.await_lease().await {
            return None;
        }
        let response = site.answer(source, request).await;
        engine.await_lease().await.then_some(response)
    };
    let response = tokio::select! {
        biased;
        response = answering => response,
        _ = engine.retired() => None,
    };
    response.map_or_else(leader_changed, |response| cut_short_by(response, async move { engine.retired().await }))
}

/// `None` if the leader has gone meanwhile.
async fn forward(
    member: Arc<Member>,
    Relay { leader, stream }: Relay,
    mut request: Request<Incoming>,
) -> Option<Response> {
    // These are between the client and this node.
    request.headers_mut().remove(header::EXPECT);
    request.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("keep-alive"));
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.ok()?;
    // Ending this fails the request, or the rest of its answer.
    tokio::spawn(async move {
        tokio::select! {
            biased;
            _ = connection => {}
            _ = route::until_replaced(&member, &leader) => {}
        }
    });
    let mut response = sender.send_request(request).await.ok()?;
    response.headers_mut().remove(header::CONNECTION);
    response.headers_mut().remove(header::TRANSFER_ENCODING);
    Some(response.map(Body::new))
}

/// Makes an answer that is still being written fail at `end`, where it would otherwise hang.
fn cut_short_by(response: Response, end: impl Future<Output = ()> + Send + 'static) -> Response {
    if response.body().size_hint().exact().is_some() {
        return response;
    }
    response.map(|body| {
        Body::from_stream(stream::unfold(Some((body.into_data_stream(), Box::pin(end))), async |state| {
            let (mut chunks, mut end) = state?;
            tokio::select! {
                biased;
                _ = &mut end => Some((Err(axum::Error::new(io::Error::other("the leader has changed"))), None)),
                chunk = chunks.next() => Some((chunk?, Some((chunks, end)))),
            }
        }))
    })
}

fn leader_changed() -> Response {
    Problem::leader_changed().into_response()
}
