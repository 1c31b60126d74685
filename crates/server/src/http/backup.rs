//! `POST /api/backup`: a checkpoint that is cut after the request, less the files that the client has.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use futures_util::stream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::{JoinError, spawn_blocking};
use weirmq_store::backup::{Inventory, Sender};

use super::{Call, Problem, Reply, Tag};

/// Each holds a few hundred KiB, and keeps the files of its checkpoint from being deleted.
const MAX_AT_ONCE: usize = 4;
/// Enough to list half a million files.
const MAX_REQUEST_BYTES: usize = 32 << 20;
const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(60);

/// Turns for backups.
pub(super) struct Backups(Arc<Semaphore>);

impl Default for Backups {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_AT_ONCE)))
    }
}

pub(super) async fn send(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    call.allow_parameters(&[])?;
    let request = call.bytes(MAX_REQUEST_BYTES).await?;
    let inventory = call.app.run_blocking(move || Inventory::parse(&request)).await;
    let inventory =
        inventory.map_err(|error| Problem::bad(format!("the body is not from `weirmq backup`: {error}")))?;
    let turn = call.app.backups.0.clone().try_acquire_owned().map_err(|_| {
        let reason = format!("{MAX_AT_ONCE} backups are running already");
        Problem::new(StatusCode::TOO_MANY_REQUESTS, "too_many_requests", reason)
    })?;

    let engine = call.app.engine.clone();
    if tokio::time::timeout(CHECKPOINT_TIMEOUT, engine.checkpoint()).await != Ok(true) {
        return Err(Problem::unavailable("the broker cannot write a checkpoint; its disk is full, slow or failing"));
    }
    let sender = spawn_blocking(move || engine.begin_backup(inventory)).await.map_err(Problem::unavailable)?;
    let sender = sender.ok_or_else(|| Problem::unavailable("the broker has stopped"))?.map_err(Problem::unavailable)?;
    tracing::info!(user = ?call.name, "a backup has begun");
    // A client that stalls or goes loses its connection, which drops the sender with its pins.
    let parts = stream::try_unfold((Box::new(sender), turn), next_part);
    Ok(([(header::CONTENT_TYPE, "application/octet-stream")], Body::from_stream(parts)).into_response())
}

type Running = (Box<Sender>, OwnedSemaphorePermit);

async fn next_part((mut sender, turn): Running) -> Result<Option<(Vec<u8>, Running)>, JoinError> {
    spawn_blocking(move || sender.next_part().map(|part| (part, (sender, turn)))).await
}
