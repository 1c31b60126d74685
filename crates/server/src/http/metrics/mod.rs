//! `/metrics`, under the names of RabbitMQ's plugin where the meaning is the same.

mod encode;
mod measures;
mod node;
mod objects;
mod scope;

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};

use self::objects::Groups;
use self::scope::Scope;
use super::writer::{self, buffer_bytes};
use super::{App, Problem, RequestSource, Tag, login};
use crate::listener::Service;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

async fn respond(app: Arc<App>, scope: Scope) -> Response {
    let answer = writer::answer(OPEN_METRICS, async move |mut out| {
        let _share = app.share_for_ids(if scope.names_objects() { buffer_bytes(usize::MAX) } else { 0 }).await;
        let groups = Groups::gather(&app, &scope).await;
        node::write(&app, &mut out, &scope, &groups).await?;
        groups.write(&app, &mut out, &scope).await?;
        out.text("# EOF\n");
        out.finish().await
    });
    answer.await.into_response()
}

/// Totals name no queue, so they need no login. Nor does a listener that exists for Prometheus, as in RabbitMQ.
async fn serve(app: Arc<App>, source: RequestSource, parts: &Parts, scope: Scope) -> Result<Response, Response> {
    let needs_login = scope.names_objects() && source.service != Service::Metrics;
    if needs_login && !Tag::Monitoring.is_held_by(&login::identify(&app, parts).await?.1) {
        return Err(Problem::denied("Not monitor user").into_response());
    }
    Ok(respond(app, scope).await)
}

pub(super) async fn totals(
    State(app): State<Arc<App>>,
    Extension(source): Extension<RequestSource>,
    parts: Parts,
) -> impl IntoResponse {
    let scope = if app.node.extras.return_per_object_metrics { Scope::PerObject } else { Scope::Totals };
    serve(app, source, &parts, scope).await
}

pub(super) async fn per_object(
    State(app): State<Arc<App>>,
    Extension(source): Extension<RequestSource>,
    parts: Parts,
) -> impl IntoResponse {
    serve(app, source, &parts, Scope::PerObject).await
}

pub(super) async fn detailed(
    State(app): State<Arc<App>>,
    Extension(source): Extension<RequestSource>,
    parts: Parts,
) -> impl IntoResponse {
    serve(app, source, &parts, Scope::detailed(parts.uri.query().unwrap_or_default())).await
}
