//! `/api/definitions`.

use serde_json::json;

use super::error::{done, ok};
use super::{Call, Reply, Tag};
use crate::definitions::{Import, describe};

const MAX_FILE_BYTES: usize = 64 << 20;

pub(super) async fn export(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    call.given("vhost").map(|_| call.vhost()).transpose()?;
    let (copy, only) = (call.app.engine.lock().hub().copy_definitions(), call.given("vhost").map(str::to_owned));
    call.app.in_turn(move || ok(describe(&copy(), only.as_deref()))).await
}

pub(super) async fn import(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    call.given("vhost").map(|_| call.vhost()).transpose()?;
    let (bytes, only) = (call.bytes(MAX_FILE_BYTES).await?, call.given("vhost").map(str::to_owned));
    let import = call.app.in_turn(move || Import::parse(&bytes, only)).await?;
    let warnings = call.apply(|hub| import.apply(hub)).await??;
    if warnings.is_empty() { done() } else { ok(json!({"warnings": warnings})) }
}
