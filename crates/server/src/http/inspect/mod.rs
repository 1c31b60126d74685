//! What WeirMQ adds for whoever is on call: browsing, replays, scheduled messages and diagnoses.

pub(super) mod browse;
pub(super) mod dead_letter_routes;
pub(super) mod diagnosis;
pub(super) mod due;
mod filter;
pub(super) mod jobs;
mod needle;
mod rule;
mod scan;
pub(super) mod scheduled;
pub(super) mod scheduled_transfer;
pub(super) mod search;
pub(super) mod transfer;

use weirmq_core::{Answer, ReadRequest};

use super::{App, Call, Problem};

const DEFAULT_PAGE_ITEMS: usize = 100;
const MAX_PAGE_ITEMS: usize = 1000;
/// A page ends once it holds this much.
const PAGE_BYTES: usize = 8 << 20;
/// One request examines no more than this.
const SCAN_MESSAGES: u64 = 100_000;
const SCAN_BYTES: u64 = 64 << 20;

impl Call {
    pub(super) fn page_limit(&self) -> Result<usize, Problem> {
        match self.parameter("limit")?.unwrap_or(DEFAULT_PAGE_ITEMS) {
            limit @ 1..=MAX_PAGE_ITEMS => Ok(limit),
            limit => Err(Problem::bad(format!("limit must be from 1 to {MAX_PAGE_ITEMS}, got {limit}"))),
        }
    }
}

impl App {
    /// Reads from the store past the broker, so that looking evicts nothing that consumers need.
    pub(super) async fn read(&self, read: ReadRequest) -> Result<Answer, Problem> {
        let engine = self.engine.clone();
        match self.run_blocking(move || engine.read(&read)).await {
            Answer::Damaged(reason) => {
                Err(Problem::new(axum::http::StatusCode::INTERNAL_SERVER_ERROR, "damaged", reason))
            }
            answer => Ok(answer),
        }
    }
}
