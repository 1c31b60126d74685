//! `/metrics`, under the names of RabbitMQ's plugin where the meaning is the same.

mod encode;
mod measures;
mod scrape;

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::text;
use prometheus_client::registry::Registry;

use self::scrape::Scrape;
use super::{App, Problem, Tag, Visitor, login};
use crate::listener::Service;

async fn respond(app: &App, is_per_object: bool) -> Response {
    let mut registry = Registry::default();
    registry.register(
        "weirmq_sync_seconds",
        "The time to write and sync a batch of the journal",
        app.engine.sync_seconds.clone(),
    );
    registry.register_collector(Box::new(Scrape::take(app, is_per_object).await));
    let encode = move || {
        let mut body = String::new();
        text::encode(&mut body, &registry).map(|()| body).map_err(Problem::unavailable)
    };
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], app.in_turn(encode).await)
        .into_response()
}

/// Totals name no queue, so they need no login.
pub(super) async fn totals(State(app): State<Arc<App>>) -> Response {
    respond(&app, false).await
}

/// As in RabbitMQ, a listener that exists for Prometheus asks for no login.
pub(super) async fn per_object(
    State(app): State<Arc<App>>,
    Extension(visitor): Extension<Visitor>,
    parts: Parts,
) -> Result<Response, Response> {
    if visitor.service != Service::Metrics && !Tag::Monitoring.is_held_by(&login::identify(&app, &parts).await?.1) {
        return Err(Problem::denied("Not monitor user").into_response());
    }
    Ok(respond(&app, true).await)
}
