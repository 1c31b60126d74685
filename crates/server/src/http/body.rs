//! Reading a request's body, within a share of memory and a time.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::time::{Instant, timeout_at};

use super::share::{FREE_BYTES, SMALL_BYTES, Share};
use super::{App, Problem};
use crate::forms::json::{VALUE_BYTES, count_values};
use weirmq_core::Direction;

/// For the whole body, without the wait for its share.
const TIMEOUT: Duration = Duration::from_secs(120);
/// A body is held as it came, as it is parsed, and as what is made of that.
const COPIES: usize = 3;

/// Reads a short body before its route is known. An answer to a request whose body is still on its way ends the
/// connection, and a client that reuses connections would lose its next request.
pub(super) async fn read_ahead(State(app): State<Arc<App>>, request: Request) -> Result<Request, Problem> {
    const SHORT_BYTES: usize = FREE_BYTES / COPIES;
    if !request.body().size_hint().exact().is_some_and(|bytes| (1..=SHORT_BYTES as u64).contains(&bytes)) {
        return Ok(request);
    }
    let (parts, body) = request.into_parts();
    Ok(Request::from_parts(parts, read(&app, body, SHORT_BYTES).await?.0.into()))
}

pub(super) async fn read(app: &App, body: Body, limit_bytes: usize) -> Result<(Vec<u8>, Share), Problem> {
    let (own_limit_bytes, limit_bytes) = (limit_bytes, limit_bytes.min(app.most_held_bytes()));
    let too_large = || {
        let cause = if limit_bytes < own_limit_bytes { ", which vm_memory_high_watermark sets" } else { "" };
        let reason = format!("the body is over this route's limit of {limit_bytes} bytes{cause}, or broke off");
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "bad_request", reason)
    };
    let too_slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, "bad_request", "the body took too long to arrive");
    if body.size_hint().lower() > limit_bytes as u64 {
        return Err(too_large());
    }
    let announced = body.size_hint().exact().map(|bytes| bytes as usize);
    let (mut parts, mut bytes) = (body.into_data_stream(), Vec::new());
    let (mut share, mut room_bytes, mut deadline) = (Share::Free, FREE_BYTES / COPIES, Instant::now() + TIMEOUT);
    loop {
        let part_deadline = deadline.min(Instant::now() + app.node.limits.memory_stall_timeout);
        let Some(part) = timeout_at(part_deadline, parts.next()).await.map_err(too_slow)? else { break };
        let part = part.map_err(|_| too_large())?;
        let length = bytes.len() + part.len();
        if length > limit_bytes {
            return Err(too_large());
        }
        // Only now, so that a body which is announced and never sent keeps nobody waiting.
        if length > room_bytes {
            let (small_bytes, began) = (SMALL_BYTES / COPIES, Instant::now());
            room_bytes = announced.unwrap_or(if length <= small_bytes { small_bytes } else { limit_bytes });
            drop(share);
            share = app.share(Direction::In, room_bytes * COPIES).await;
            deadline += began.elapsed();
            bytes.reserve_exact(room_bytes.saturating_sub(bytes.len()));
        }
        bytes.extend_from_slice(&part);
    }
    // Counting holds up this thread, and beside a long body the values matter less.
    let values = if bytes.len() <= SMALL_BYTES { count_values(&bytes) } else { 0 };
    share.resize(app, Direction::In, bytes.len() * COPIES + values * VALUE_BYTES).await;
    Ok((bytes, share))
}
