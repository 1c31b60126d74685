//! `/metrics`, under the names of RabbitMQ's plugin where the meaning is the same.

mod encode;
mod measures;
mod objects;
mod scrape;

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::text;
use prometheus_client::registry::Registry;

use self::scrape::Scrape;
use super::writer::{self, buffer_bytes};
use super::{App, Problem, Tag, Visitor, login};
use crate::listener::Service;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

async fn respond(app: Arc<App>, is_per_object: bool) -> Response {
    let answer = writer::answer(OPEN_METRICS, async move |mut out| {
        let _share = app.share_for_ids(if is_per_object { buffer_bytes(usize::MAX) } else { 0 }).await;
        let (scrape, [mut queues, mut exchanges]) = Scrape::take(&app).await;
        if !is_per_object {
            (queues.ids, exchanges.ids) = (Vec::new(), Vec::new());
        }
        let (mut registry, mut totals) = (Registry::default(), String::new());
        let help = "The time to write and sync a batch of the journal";
        registry.register("weirmq_sync_seconds", help, app.engine.sync_seconds.clone());
        registry.register_collector(Box::new(scrape));
        text::encode_registry(&mut totals, &registry).map_err(Problem::unavailable)?;
        out.text(&totals);
        objects::write(&app.engine, &mut out, &queues, &exchanges).await?;
        out.text("# EOF\n");
        out.finish().await
    });
    answer.await.into_response()
}

/// Totals name no queue, so they need no login.
pub(super) async fn totals(State(app): State<Arc<App>>) -> Response {
    respond(app, false).await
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
    Ok(respond(app, true).await)
}
