//! `/api/auth`: how to log in, how often that has failed, and hashing a password.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::json;

use super::error::ok;
use super::{App, Call, Reply, Tag};
use crate::passwords;

/// The checks of a password that came over HTTP.
#[derive(Default)]
pub(super) struct Logins {
    accepted: AtomicU64,
    refused: AtomicU64,
}

impl Logins {
    pub(super) fn count(&self, is_accepted: bool) {
        if is_accepted { &self.accepted } else { &self.refused }.fetch_add(1, Ordering::Relaxed);
    }
}

/// Each protocol, with its accepted and its refused logins.
pub(super) fn attempts(app: &App) -> [(&'static str, u64, u64); 2] {
    let (amqp, http) = (*app.engine.lock().hub().activity(), &app.logins);
    [
        ("amqp091", amqp.logins_accepted, amqp.logins_refused),
        ("http", http.accepted.load(Ordering::Relaxed), http.refused.load(Ordering::Relaxed)),
    ]
}

pub(super) async fn methods() -> Reply {
    ok(json!({"oauth_enabled": false}))
}

pub(super) async fn list_attempts(call: Call) -> Reply {
    call.require(Tag::Monitoring)?;
    call.require_known_node()?;
    let show = |(protocol, accepted, refused)| {
        json!({
            "protocol": protocol,
            "auth_attempts": accepted + refused,
            "auth_attempts_succeeded": accepted,
            "auth_attempts_failed": refused,
        })
    };
    call.list_few(attempts(&call.app).map(show)).await
}

/// In RabbitMQ's default scheme, since the caller will send the hash back without naming one.
pub(super) async fn hash_password(call: Call) -> Reply {
    call.require(Tag::Administrator)?;
    let stored = passwords::hash_with_sha256(call.path("password").as_bytes());
    ok(json!({"ok": passwords::export(Some(&stored)).1}))
}
