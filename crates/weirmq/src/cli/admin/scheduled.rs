//! `weirmq scheduled`: messages that wait for their time.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use serde_json::{Value, json};

use super::queues::{Paging, excerpted};
use super::table::{Column, Kind::*, cell};
use super::{Session, exchanges, outcomes, transfer};
use crate::cli::api::{Refusal, Route};
use crate::cli::values::{duration_ms, now_ms, time_ms};

pub(super) const EXAMPLES: &str = "With no command, counts the pending messages of each exchange.

Examples:
  weirmq scheduled list --exchange events
  weirmq scheduled reschedule order-7 --delay 2h
  weirmq scheduled cancel order-7 --yes";

const COUNTS: &[Column] = &[("Vhost", "/vhost", Text), ("Exchange", "/exchange", Text), ("Pending", "/count", Number)];

const COLUMNS: &[Column] = &[
    ("Due", "/due", TimeMs),
    ("Id", "/id", Text),
    ("Routing key", "/routing_key", Text),
    ("Size", "/payload_bytes", Bytes),
    ("Payload", "/payload", Excerpt),
];

const IF_ANY: &[Column] = &[("Repeats", "/repeats", Text)];

const FIELDS: &[Column] = &[
    ("Id", "/id", Text),
    ("Due", "/due", TimeMs),
    ("Repeats", "/repeats", Text),
    ("Next times", "/rule/next_times", TimeMs),
    ("Routing key", "/routing_key", Text),
    ("Has a route", "/has_route", Text),
    ("Properties", "/properties", Text),
    ("Encoding", "/payload_encoding", Text),
    ("Payload", "/payload", Text),
];

#[derive(Subcommand)]
pub(in crate::cli) enum Action {
    /// List an exchange's pending messages, soonest first
    List {
        #[command(flatten)]
        on: Exchange,
        /// Begin with those that are due at this time
        #[arg(long, value_name = "TIME", value_parser = time_ms)]
        since: Option<u64>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Look for an id on every exchange
    Find { id: String },
    /// Show a pending message, and if it repeats its rule and next times
    Show(Pending),
    /// Cancel a pending message or its repeats; if none is pending, it fails and says why
    Cancel(Pending),
    /// Give a pending message a new time
    #[command(group(ArgGroup::new("when").required(true)))]
    Reschedule {
        #[command(flatten)]
        pending: Pending,
        /// This long from now, such as 30m
        #[arg(long, group = "when", value_name = "DURATION", value_parser = duration_ms)]
        delay: Option<u64>,
        /// At this time, which ends in Z or an offset such as +08:00
        #[arg(long, group = "when", value_name = "TIME", value_parser = time_ms)]
        at: Option<u64>,
    },
    /// Route a pending message now; one that repeats gets an extra tick, and keeps its rule
    Release(Pending),
    /// Cancel all of an exchange's pending messages
    Purge(Exchange),
    /// Copy an exchange's pending messages out as JSON Lines, with their ids and due times
    Export {
        /// [default: standard output]
        file: Option<PathBuf>,
        #[command(flatten)]
        on: Exchange,
    },
    /// Schedule the messages of an export; those whose ids are pending already are passed over
    Import {
        /// [default: standard input]
        file: Option<PathBuf>,
        #[command(flatten)]
        on: Exchange,
        /// Start at this line, to go on after an error
        #[arg(long, default_value_t = 1, value_name = "N")]
        from_line: u64,
    },
}

#[derive(Args)]
pub(in crate::cli) struct Exchange {
    /// The exchange that holds the messages
    #[arg(long, short, default_value = "amq.default", value_parser = exchanges::name)]
    exchange: String,
}

#[derive(Args)]
pub(in crate::cli) struct Pending {
    /// The message's x-schedule-id
    id: String,
    #[command(flatten)]
    on: Exchange,
}

impl Pending {
    fn request<T>(&self, session: &Session, send: impl FnOnce(&Route) -> Result<T>) -> Result<T> {
        send(&session.one("scheduled", &self.on.exchange).and(&self.id)).map_err(|error| {
            if !Refusal::has(&error, 404) {
                return error;
            }
            let exchange = session.describe("exchange", &self.on.exchange);
            let why = outcomes::why_not_pending(Refusal::outcome(&error));
            error.context(format!("{:?} is not pending on the {exchange}: {why}", self.id))
        })
    }

    /// Asks first if routing it now would drop it.
    fn confirm_release(&self, session: &Session) -> Result<()> {
        let found = self.request(session, |route| session.api.find(&route.clone().with("truncate", Some(0))));
        if found.is_ok_and(|found| found.is_some_and(|message| message["has_route"] == false)) {
            session.confirm_in_terminal(format_args!("drop {:?}, which has no route to any queue", self.id))?;
        }
        Ok(())
    }

    /// When it is due, if it is still held after this report.
    fn check(&self, session: &Session, report: &Value) -> Result<Option<String>> {
        let exchange = session.describe("exchange", &self.on.exchange);
        outcomes::check(report, &format!("the {exchange} routes it to no queue"))
    }
}

fn with_rule_in_words(session: &Session, mut message: Value) -> Value {
    let rule = &message["rule"];
    if session.json || rule.is_null() {
        return message;
    }
    let period = match rule["every_ms"].as_u64() {
        Some(ms) => format!("every {}", humantime::format_duration(Duration::from_millis(ms))),
        None => format!("cron {} in {}", rule["cron"], rule["timezone"].as_str().unwrap_or("UTC")),
    };
    let end = rule["until"].as_u64().map(|_| format!(", until {}", cell(&rule["until"], TimeMs)));
    message["repeats"] = (period + &end.unwrap_or_default()).into();
    message
}

fn print(session: &Session, messages: Vec<Value>, columns: &[Column]) -> Result<()> {
    let messages = messages.into_iter().map(|message| with_rule_in_words(session, message));
    session.rows_with(messages.collect(), columns, IF_ANY)
}

pub(super) fn run(session: &Session, action: Option<Action>) -> Result<()> {
    let api = &session.api;
    let Some(action) = action else { return session.list(&session.all("scheduled"), COUNTS) };
    let lines_of = |on: &Exchange| session.one("exchanges", &on.exchange).and("scheduled");
    match action {
        Action::Export { file, on } => transfer::export(session, &lines_of(&on), file.as_deref()),
        Action::Import { file, on, from_line } => transfer::import(session, &lines_of(&on), file.as_deref(), from_line),
        Action::List { on, since, paging } => {
            let route = excerpted(session, session.one("scheduled", &on.exchange).with("since", since));
            paging.show(session, route, |items| print(session, items, COLUMNS))
        }
        Action::Find { id } => {
            let route = session.all("scheduled-messages").with("id", Some(id));
            print(session, api.page(&excerpted(session, route), None)?.items, &[&COUNTS[..2], COLUMNS].concat())
        }
        Action::Show(pending) => {
            session.record(&with_rule_in_words(session, pending.request(session, |route| api.get(route))?), FIELDS)
        }
        Action::Cancel(pending) => {
            let exchange = session.describe("exchange", &pending.on.exchange);
            session.confirm(format_args!("delete the scheduled message {:?} of the {exchange}", pending.id))?;
            pending.request(session, |route| api.delete(route))?;
            session.done(format_args!("Cancelled {:?}", pending.id))
        }
        Action::Reschedule { pending, delay, at } => {
            let body = if at.is_some() { json!({"due": at}) } else { json!({"delay_ms": delay}) };
            if at.is_some_and(|at| at <= now_ms()) {
                session
                    .confirm_in_terminal(format_args!("deliver {:?} at once, as that time has passed", pending.id))?;
                pending.confirm_release(session)?;
            }
            let report =
                pending.request(session, |route| api.put(&route.clone().with("details", Some(true)), &body))?;
            match pending.check(session, &report)? {
                Some(due) => session.done(format_args!("Rescheduled {:?} for {due}", pending.id)),
                None => session.done(format_args!("Released {:?} at once, because that time has passed", pending.id)),
            }
        }
        Action::Release(pending) => {
            pending.confirm_release(session)?;
            let release = |route: &Route| api.post(&route.and("release").with("details", Some(true)), &json!({}));
            match pending.check(session, &pending.request(session, release)?)? {
                Some(due) => {
                    session.done(format_args!("Released {:?} to an exchange that holds it until {due}", pending.id))
                }
                None => session.done(format_args!("Released {:?}", pending.id)),
            }
        }
        Action::Purge(Exchange { exchange }) => {
            let (route, exchange) = (session.one("scheduled", &exchange), session.describe("exchange", &exchange));
            session.destroy(&route, |messages| {
                format!("delete the {} of the {exchange}", messages.unwrap_or_else(|| "scheduled messages".to_owned()))
            })?;
            session.done(format_args!("Purged the {exchange}"))
        }
    }
}
