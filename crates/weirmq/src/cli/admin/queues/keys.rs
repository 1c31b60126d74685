//! The keys of a fair queue: listing them, and overriding the limits of one.

use anyhow::{Result, ensure};
use clap::Args;
use serde_json::{Value, json};

use super::{Paging, existing};
use crate::cli::admin::Session;
use crate::cli::admin::table::{Column, Kind::*};
use crate::cli::api::Route;

const COLUMNS: &[Column] = &[
    ("Key", "/key", Key),
    ("Ready", "/messages_ready", Number),
    ("Unacked", "/messages_unacknowledged", Number),
    ("Retrying", "/messages_retrying", Number),
    ("Oldest", "/oldest_message_age_ms", DurationMs),
    ("Rate limit", "/rate_limit", Number),
    ("In-flight cap", "/max_in_flight", Number),
    ("Held back", "/held_back", Text),
    ("Overrides", "/overrides", Text),
];

const HOLD: &[Column] = &[("Held until", "/retry_after/until", TimeMs), ("Held by", "/retry_after/user", Text)];

#[derive(Args)]
pub(in crate::cli) struct Change {
    /// Give the key this rate limit, per the queue's x-rate-period
    #[arg(long, value_name = "N")]
    rate_limit: Option<u64>,
    /// Let so many of its messages be unacknowledged at once
    #[arg(long, value_name = "N")]
    max_in_flight: Option<u64>,
    /// Stop its deliveries
    #[arg(long, conflicts_with = "resume")]
    pause: bool,
    /// End its pause
    #[arg(long)]
    resume: bool,
    /// End all its overrides, and a Retry-After that holds it
    #[arg(long, conflicts_with_all = ["rate_limit", "max_in_flight", "pause", "resume"])]
    reset: bool,
}

fn keys_of(session: &Session, queue: &str) -> Result<Route> {
    let is_fair = !existing(session, queue)?["key_count"].is_null();
    ensure!(is_fair, "the {} has no keys, since it has no x-fairness-key", session.describe("queue", queue));
    Ok(session.one("queues", queue).and("keys"))
}

pub(super) fn list(session: &Session, queue: &str, paging: &Paging) -> Result<()> {
    paging.show(session, keys_of(session, queue)?, |mut keys| {
        for group in keys.iter_mut().filter(|key| key["key"].is_null() && !session.json) {
            group["key"] = "(several that share a turn)".into();
        }
        session.rows_with(keys, COLUMNS, HOLD)
    })
}

impl Change {
    /// Shows the key, if there is nothing to change.
    pub(super) fn run(&self, session: &Session, queue: &str, key: &str) -> Result<()> {
        // In the query, since a path cannot hold every key.
        let route = keys_of(session, queue)?.with("key", Some(key));
        let named = format!("key {key:?} of the {}", session.describe("queue", queue));
        if self.reset {
            session.api.delete(&route)?;
            return session.done(format_args!("Reset the {named}"));
        }
        let mut current = session.api.get(&route)?;
        let paused = (self.pause || self.resume).then_some(self.pause);
        let given = [
            ("rate-limit", json!(self.rate_limit)),
            ("max-in-flight", json!(self.max_in_flight)),
            ("paused", json!(paused)),
        ];
        if given.iter().all(|(_, value)| value.is_null()) {
            return session.record(&current, &[COLUMNS, HOLD].concat());
        }
        // The request replaces them all.
        let mut overrides: Value = current["overrides"].take();
        for (name, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
            overrides[name] = value;
        }
        session.api.put(&route, &overrides)?;
        let verb = paused.map_or("Changed the limits of", |is_paused| if is_paused { "Paused" } else { "Resumed" });
        session.done(format_args!("{verb} the {named}"))
    }
}
