//! Starting the jobs that replay or discard messages.

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Value, json};

use super::filters::Filters;
use crate::cli::admin::{Session, jobs};
use crate::cli::output::{self, safe};

#[derive(Args)]
pub(in crate::cli) struct Job {
    /// Only the messages at these positions, as `browse` shows them
    #[arg(long, value_delimiter = ',', value_name = "N,...")]
    positions: Option<Vec<u64>>,
    /// Stop after this many
    #[arg(long, short = 'n')]
    limit: Option<u64>,
    /// Messages per second [default: as fast as other traffic allows]
    #[arg(long)]
    rate: Option<u64>,
    /// Count what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the job's id and return at once
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    filters: Filters,
}

impl Job {
    pub(super) fn replay(&self, session: &Session, queue: &str, to: Option<&str>) -> Result<()> {
        self.start(session, queue, "replay", to)
    }

    pub(super) fn discard(&self, session: &Session, queue: &str) -> Result<()> {
        if !self.dry_run {
            let narrowed = self.positions.is_some() || self.limit.is_some() || self.filters.given().next().is_some();
            let which = if narrowed { "the chosen" } else { "all" };
            session.confirm(format_args!("delete {which} messages of the {}", session.describe("queue", queue)))?;
        }
        self.start(session, queue, "discard", None)
    }

    fn start(&self, session: &Session, queue: &str, kind: &str, to: Option<&str>) -> Result<()> {
        let fields = [
            ("positions", json!(self.positions)),
            ("limit", json!(self.limit)),
            ("rate", json!(self.rate)),
            ("dry_run", json!(self.dry_run)),
            ("to", json!(to)),
        ];
        let body: Value =
            fields.into_iter().filter(|(_, value)| !value.is_null()).chain(self.filters.given()).collect();
        let answer = session.api.post(&session.one("queues", queue).and(kind), &body)?;
        let id = answer["id"].as_str().context("the broker did not name the job")?;
        match (self.detach, session.json) {
            (true, true) => output::json(&answer),
            (true, false) => output::line(safe(id)),
            (false, _) => {
                output::note(format_args!("The job runs in the broker. To stop it: weirmq jobs cancel {}", safe(id)));
                jobs::watch(session, id)
            }
        }
    }
}
