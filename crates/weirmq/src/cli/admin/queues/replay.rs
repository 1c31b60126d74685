//! Starting the jobs that replay or discard messages.

use anyhow::{Context, Result};
use clap::Args;
use serde_json::{Value, json};

use super::filters::Filters;
use crate::cli::admin::impact::counted;
use crate::cli::admin::{Session, jobs};
use crate::cli::api::Route;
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
    /// Take exactly the messages that the dry run with this id has counted
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["positions", "limit", "dry_run", "Filters"])]
    preview: Option<String>,
    /// Print the job's id and return at once
    #[arg(long)]
    detach: bool,
    #[command(flatten)]
    filters: Filters,
}

impl Job {
    pub(super) fn replay(&self, session: &Session, queue: &str, to: Option<&str>) -> Result<()> {
        self.run(session, &session.one("queues", queue).and("replay"), &self.body(to))
    }

    /// Where it has to ask, it counts first, and then deletes the messages that it has counted.
    pub(super) fn discard(&self, session: &Session, queue: &str) -> Result<()> {
        let (route, mut body) = (session.one("queues", queue).and("discard"), self.body(None));
        if self.dry_run || session.has_consent() {
            return self.run(session, &route, &body);
        }
        body["dry_run"] = true.into();
        let id = self.preview.clone().map_or_else(|| start(session, &route, &body), Ok)?;
        let preview = jobs::follow(session, &id)?;
        jobs::require_done(&preview)?;
        let [count, staying] = ["moved", "skipped"].map(|field| preview[field].as_u64().unwrap_or(0));
        let rest = if staying > 0 { format!(", and leave {staying} that are held or kept") } else { String::new() };
        let queue = session.describe("queue", queue);
        session.confirm(format_args!("delete {} of the {queue}{rest}", counted(count, "message")))?;
        self.run(session, &route, &json!({"preview": id, "rate": self.rate}))
    }

    fn body(&self, to: Option<&str>) -> Value {
        let fields = [
            ("preview", json!(self.preview)),
            ("positions", json!(self.positions)),
            ("limit", json!(self.limit)),
            ("rate", json!(self.rate)),
            ("dry_run", json!(self.dry_run)),
            ("to", json!(to)),
        ];
        fields.into_iter().filter(|(_, value)| !value.is_null()).chain(self.filters.given()).collect()
    }

    fn run(&self, session: &Session, route: &Route, body: &Value) -> Result<()> {
        let id = start(session, route, body)?;
        match (self.detach, session.json) {
            (true, true) => output::json(&json!({"id": id})),
            (true, false) => output::line(safe(&id)),
            (false, _) => {
                output::note(format_args!("The job runs in the broker. To stop it: weirmq jobs cancel {}", safe(&id)));
                jobs::watch(session, &id)
            }
        }
    }
}

/// Returns the job's id.
fn start(session: &Session, route: &Route, body: &Value) -> Result<String> {
    Ok(session.api.post(route, body)?["id"].as_str().context("the broker did not name the job")?.to_owned())
}
