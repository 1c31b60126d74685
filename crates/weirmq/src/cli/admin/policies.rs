//! `weirmq policies`.

use anyhow::Result;
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use weirmq_server::names::Place;

use super::table::{Column, Kind::*, cell};
use super::{Session, impact};
use crate::cli::api::{Refusal, Route};
use crate::cli::output::{self, safe};
use crate::cli::values::{object, setting, warn_of_names};

pub(super) const EXAMPLES: &str = "Examples:
  weirmq policies
  weirmq policies set paced '^sms\\.' rate-limit=10 message-ttl=12h dead-letter-exchange=dead
  weirmq policies set cap '.*' max-length=1000000 --operator";

const COLUMNS: &[Column] = &[
    ("Vhost", "/vhost", Text),
    ("Name", "/name", Text),
    ("Pattern", "/pattern", Text),
    ("Applies to", "/apply-to", Text),
    ("Priority", "/priority", Number),
    ("Definition", "/definition", Text),
];

#[derive(Subcommand)]
pub(in crate::cli) enum Action {
    /// List policies
    List(Level),
    /// Create or replace a policy
    Set {
        name: String,
        /// A regular expression for the names that it applies to
        pattern: String,
        /// The settings
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = setting)]
        definition: Vec<(String, Value)>,
        /// queues, classic_queues, quorum_queues, streams, exchanges or all [default: all, or queues with --operator]
        #[arg(long, value_name = "KIND")]
        apply_to: Option<String>,
        /// Of the policies that match, the highest alone applies
        #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
        priority: i64,
        /// Fail if there is one of that name
        #[arg(long)]
        new: bool,
        #[command(flatten)]
        level: Level,
    },
    /// Delete a policy
    Delete {
        name: String,
        #[command(flatten)]
        level: Level,
    },
}

#[derive(Args, Default)]
pub(in crate::cli) struct Level {
    /// Act on operator policies, which bound what other policies and arguments set
    #[arg(long)]
    operator: bool,
}

impl Level {
    fn kind(&self) -> &'static str {
        if self.operator { "operator-policies" } else { "policies" }
    }
}

pub(super) fn run(session: &Session, action: Option<Action>) -> Result<()> {
    match action.unwrap_or(Action::List(Level::default())) {
        Action::List(level) => session.list(&session.all(level.kind()), COLUMNS),
        Action::Set { name, pattern, definition, apply_to, priority, new, level } => {
            warn_of_names(Place::Policy, &name, &definition);
            let apply_to = apply_to.as_deref().unwrap_or(if level.operator { "queues" } else { "all" });
            let definition = object(&definition);
            let body =
                json!({"pattern": pattern, "definition": definition, "apply-to": apply_to, "priority": priority});
            let route = session.one(level.kind(), &name);
            announce(session, &route, &body)?;
            if let Some(old) = session.set(route, &body, new)? {
                let [definition, kind, pattern] =
                    ["definition", "apply-to", "pattern"].map(|field| cell(&old[field], Text));
                output::note(format_args!(
                    "This replaces {definition}, which applied to {kind} that match '{pattern}'"
                ));
            }
            session.done(format_args!("Set the {}", session.describe("policy", &name)))
        }
        Action::Delete { name, level } => {
            session.delete(session.one(level.kind(), &name), session.describe("policy", &name))
        }
    }
}

/// Says what setting a policy will do. If messages would go, a person is asked, and a script is only told.
fn announce(session: &Session, route: &Route, policy: &Value) -> Result<()> {
    let impact = match session.api.post(&route.under("impact"), policy) {
        // RabbitMQ cannot tell, and a bad policy is about to be refused anyway.
        Err(error) if [400, 404, 405].iter().any(|status| Refusal::has(&error, *status)) => return Ok(()),
        answer => answer?,
    };
    if let Some(rival) = impact["outranked_by"].as_str() {
        let warning = format!("it applies to no queue, since others such as {rival:?} outrank it; see --priority");
        output::warn(safe(&warning));
    }
    let losses = impact::consequences_of_policy(&impact).join("; ");
    if losses.is_empty() {
        Ok(())
    } else if session.can_ask() {
        session.confirm(losses)
    } else {
        output::note(format_args!("This will {}.", safe(&losses)));
        Ok(())
    }
}
