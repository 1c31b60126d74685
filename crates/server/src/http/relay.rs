//! A request to the member of a cluster. The leader answers under its lease, and a follower passes the request on to it,
//! unless that is about the follower itself.

use std::io;
use std::sync::Arc;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use hyper::Request;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use weirmq_cluster::Member;

use super::sites::{Site, Sites};
use super::{Problem, Visitor};
use crate::listener::Service;
use crate::route::{self, Client, Relay, Route};

/// The paths under `/api` at which each node speaks for itself.
const OWN_PATHS: [&str; 4] = ["cluster", "nodes", "health", "healthchecks"];

pub(super) async fn answer(
    sites: &Sites,
    member: Arc<Member>,
    visitor: Visitor,
    request: Request<Incoming>,
) -> Response {
    let site = sites.site();
    if visitor.is_relayed {
        return answer_as_leader(&site, visitor, request).await;
    } else if is_for_this_node(&site, &member, visitor, &request) {
        return site.answer(visitor, request).await;
    }
    drop(site);
    let client = Client::Http { address: visitor.address, has_tls: visitor.has_tls };
    match route::find(&member, &sites.current, &client).await {
        Ok(Route::Here(_)) => answer_as_leader(&sites.site(), visitor, request).await,
        Ok(Route::Relay(relay)) => pass_on(member, relay, request).await.unwrap_or_else(leader_changed),
        Err(reason) => Problem::unavailable(reason).into_response(),
    }
}

fn is_for_this_node(site: &Site, member: &Member, visitor: Visitor, request: &Request<Incoming>) -> bool {
    let Some(path) = site.path_of(visitor, request).filter(|_| visitor.service == Service::Http) else { return true };
    let Some(rest) = path.strip_prefix("/api/") else { return true };
    // Only the leader knows the console's sessions, and a node that is catching up knows no user yet.
    let (headers, has_leader) = (request.headers(), member.leader().borrow().is_some());
    let needs_leader = match headers.contains_key(header::AUTHORIZATION) {
        true => site.app.engine.lock().hub().users().is_empty(),
        false => headers.contains_key(header::COOKIE),
    };
    rest.split('/').next().is_some_and(|first| OWN_PATHS.contains(&first)) && !(needs_leader && has_leader)
}

/// What the engine has said is sent only while no other can be leading.
async fn answer_as_leader(site: &Site, visitor: Visitor, request: Request<Incoming>) -> Response {
    let engine = site.app.engine.clone();
    let answering = async {
        if engine.lock().is_following() || !engine.await_lease().await {
            return None;
        }
        let response = site.answer(visitor, request).await;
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
async fn pass_on(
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
    Problem::unavailable("the cluster's leader has changed, and the request may or may not have taken effect")
        .into_response()
}
