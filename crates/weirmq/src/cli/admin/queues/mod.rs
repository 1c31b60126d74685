//! `weirmq queues`: the list of its actions, and those that are one request.

mod browse;
mod filters;
mod keys;
mod replay;

use std::cmp::Reverse;
use std::path::PathBuf;

use anyhow::{Context, Result};
pub(super) use browse::{Paging, excerpted};
use clap::{Args, Subcommand};
use filters::Filters;
use serde_json::{Value, json};
use weirmq_server::names::Place;

use super::table::{Column, Kind::*, cell};
use super::{Session, impact, transfer};
use crate::cli::api::Route;
use crate::cli::output;
use crate::cli::values::{duration_ms, object, setting, warn_of_names};

pub(super) const EXAMPLES: &str = "Examples:
  weirmq queues list --sort ready
  weirmq queues declare sms --arg x-rate-limit=10 --arg x-message-ttl=12h
  weirmq queues diagnose orders
  weirmq queues browse dead --origin orders --since 2h
  weirmq queues search --header order-id=7
  weirmq queues replay dead --origin orders --rate 100
  weirmq queues keys sms
  weirmq queues key sms acme --rate-limit 50
  weirmq queues pause sms --for 30s
  weirmq queues declare events --type stream --arg x-max-age=7D
  weirmq queues replay events --to orders --since 1d";

const COLUMNS: &[Column] = &[
    ("Vhost", "/vhost", Text),
    ("Name", "/name", Text),
    ("Type", "/type", Text),
    ("Ready", "/messages_ready", Number),
    ("Unacked", "/messages_unacknowledged", Number),
    ("Consumers", "/consumers", Number),
    ("In/s", "/message_stats/publish_details/rate", Number),
    ("Out/s", "/message_stats/deliver_get_details/rate", Number),
    ("Oldest", "/oldest_message_age_ms", DurationMs),
    ("Paused", "/paused", Text),
    ("Retrying", "/messages_retrying", Number),
    ("Kept", "/messages_kept", Number),
];

const DETAILS: &[Column] = &[
    ("Paused until", "/paused_until", TimeMs),
    ("Held until", "/retry_after/until", TimeMs),
    ("Held by", "/retry_after/user", Text),
    ("Keys", "/key_count", Number),
    ("Largest key", "/largest_key/key", Key),
    ("Of that key", "/largest_key/messages_ready", Number),
    ("First offset", "/first_offset", Number),
    ("Next offset", "/next_offset", Number),
    ("Size", "/message_bytes", Bytes),
    ("Durable", "/durable", Text),
    ("Arguments", "/arguments", Text),
    ("Policy", "/policy", Text),
];

const CONSUMERS: &[Column] = &[
    ("Consumer", "/consumer_tag", Text),
    ("Client", "/channel_details/client_name", Excerpt),
    ("Connection", "/channel_details/connection_name", Text),
    ("Prefetch", "/prefetch_count", Number),
    ("Holds", "/messages_unacknowledged", Number),
    ("No ack for", "/held_ms", DurationMs),
];

const READERS: &[Column] = &[("Offset", "/offset", Number), ("Lag", "/lag", Number)];

const SETTINGS: &[Column] =
    &[("Key", "/key", Text), ("Value", "/value", Text), ("Source", "/source", Text), ("Policy", "/policy", Text)];

const DIAGNOSIS: &[Column] = &[
    ("Cause", "/cause", Text),
    ("Summary", "/summary", Text),
    ("Advice", "/advice", Text),
    ("Empty in", "/drain_ms", DurationMs),
    ("Ready", "/evidence/messages_ready", Number),
    ("Unacked", "/evidence/messages_unacknowledged", Number),
    ("Retrying", "/evidence/messages_retrying", Number),
    ("Kept", "/evidence/messages_kept", Number),
    ("Consumers", "/evidence/consumers", Number),
    ("Prefetch", "/evidence/prefetch", Number),
    ("Published/s", "/evidence/publish_rate", Number),
    ("Delivered/s", "/evidence/deliver_rate", Number),
    ("Acked/s", "/evidence/ack_rate", Number),
    ("Redelivered/s", "/evidence/redeliver_rate", Number),
    ("Rate limit/s", "/evidence/rate_limit", Number),
    ("In-flight cap", "/evidence/max_in_flight", Number),
    ("Hot key", "/evidence/hot_key", Text),
    ("Keys", "/evidence/key_count", Number),
    ("Largest key", "/evidence/largest_key/key", Key),
    ("Of that key", "/evidence/largest_key/messages_ready", Number),
    ("Paused until", "/evidence/paused_until", TimeMs),
    ("Held until", "/evidence/retry_after/until", TimeMs),
    ("Held key", "/evidence/retry_after/key", Key),
    ("Held by", "/evidence/retry_after/user", Text),
    ("Held from", "/evidence/retry_after/peer", Text),
    ("Largest lag", "/evidence/stream/largest_lag", Number),
    ("Slowest reader", "/evidence/stream/slowest_reader", Text),
];

#[derive(Subcommand)]
pub(in crate::cli) enum Action {
    /// List queues
    List(Listing),
    /// Show one queue and its consumers, or a stream and the lag of its readers
    Show { name: String },
    /// Show the settings in force, and where each comes from
    Settings { name: String },
    /// Create a durable queue, or a stream
    Declare {
        name: String,
        /// [default: the vhost's]
        #[arg(long = "type", value_name = "TYPE", value_parser = ["classic", "quorum", "stream"])]
        kind: Option<String>,
        /// An argument; may be repeated
        #[arg(long = "arg", value_name = "NAME=VALUE", value_parser = setting)]
        arguments: Vec<(String, Value)>,
    },
    /// Delete a queue and its messages
    Delete { name: String },
    /// Delete a queue's ready and retrying messages
    Purge { name: String },
    /// Stop deliveries; publishing goes on
    Pause {
        name: String,
        /// Resume by itself after this long, such as 30s
        #[arg(long = "for", value_name = "DURATION", value_parser = duration_ms)]
        duration_ms: Option<u64>,
    },
    /// Let deliveries go on, after a pause or a Retry-After for the whole queue
    Resume { name: String },
    /// List the keys of a fair queue, the largest backlog first
    Keys {
        name: String,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show, limit, pause or reset one key of a fair queue
    Key {
        name: String,
        /// '' means the messages without a key
        key: String,
        #[command(flatten)]
        change: keys::Change,
    },
    /// Say why a queue is backing up, and what would help
    Diagnose { name: String },
    /// Show messages without changing anything
    Browse {
        name: String,
        #[command(flatten)]
        paging: Paging,
        #[command(flatten)]
        filters: Filters,
    },
    /// Look for messages in all the queues of a vhost
    Search {
        #[command(flatten)]
        paging: Paging,
        #[command(flatten)]
        filters: Filters,
    },
    /// Count dead letters by origin and reason
    Deaths { name: String },
    /// Send messages back to the queues that they died in, or copy a stream's to a queue
    Replay {
        name: String,
        /// Send them to this queue instead; a stream needs it
        #[arg(long, value_name = "QUEUE")]
        to: Option<String>,
        #[command(flatten)]
        job: replay::Job,
    },
    /// Delete the messages that pass the filters
    Discard {
        name: String,
        #[command(flatten)]
        job: replay::Job,
    },
    /// Copy messages out as JSON Lines
    Export {
        name: String,
        /// [default: standard output]
        file: Option<PathBuf>,
        #[command(flatten)]
        filters: Filters,
    },
    /// Append the messages of an export
    Import {
        name: String,
        /// [default: standard input]
        file: Option<PathBuf>,
        /// Start at this line, to go on after an error
        #[arg(long, default_value_t = 1, value_name = "N")]
        from_line: u64,
    },
}

#[derive(Args, Default)]
pub(in crate::cli) struct Listing {
    /// Only the queues whose names contain this
    text: Option<String>,
    /// Put the largest first
    #[arg(long, value_parser = ["ready", "unacked", "oldest"], value_name = "COLUMN")]
    sort: Option<String>,
}

pub(super) fn run(session: &Session, action: Option<Action>) -> Result<()> {
    let api = &session.api;
    let (route, describe) = (|name| session.one("queues", name), |name| session.describe("queue", name));
    match &action.unwrap_or(Action::List(Listing::default())) {
        Action::List(listing) => list(session, listing),
        Action::Show { name } => show(session, &existing(session, name)?),
        Action::Settings { name } => settings(session, &api.get(&route(name).and("settings"))?),
        Action::Declare { name, kind, arguments } => {
            warn_of_names(Place::Queue, name, arguments);
            let mut arguments = object(arguments);
            if let Some(kind) = kind {
                arguments["x-queue-type"] = json!(kind);
            }
            api.put(&route(name), &json!({"durable": true, "arguments": arguments}))?;
            session.done(format_args!("Declared the {}", describe(name)))
        }
        Action::Delete { name } => {
            let own = counted(&existing(session, name)?["messages"]);
            session
                .destroy(&route(name), |all| format!("delete the {} with {}", describe(name), all.unwrap_or(own)))?;
            session.done(format_args!("Deleted the {}", describe(name)))
        }
        Action::Purge { name } => {
            let ready = counted(&existing(session, name)?["messages_ready"]);
            let act = |all: Option<String>| format!("delete {} from the {}", all.unwrap_or(ready), describe(name));
            session.destroy(&route(name).and("contents"), act)?;
            session.done(format_args!("Purged the {}", describe(name)))
        }
        Action::Pause { name, duration_ms: Some(ms) } => {
            api.put(&route(name).and("pause"), &json!({"duration_ms": ms}))?;
            session.done(format_args!("Paused the {} for {}", describe(name), cell(&json!(ms), DurationMs)))
        }
        Action::Pause { name, duration_ms: None } => {
            api.put(&route(name).and("pause"), &json!({}))?;
            session.done(format_args!("Paused the {}", describe(name)))
        }
        Action::Resume { name } => {
            api.put(&route(name).and("resume"), &json!({}))?;
            session.done(format_args!("Resumed the {}", describe(name)))
        }
        Action::Keys { name, paging } => keys::list(session, name, paging),
        Action::Key { name, key, change } => change.run(session, name, key),
        Action::Diagnose { name } => session.record(&api.get(&route(name).and("diagnosis"))?, DIAGNOSIS),
        Action::Browse { name, paging, filters } => {
            paging.print(session, filters.narrow(route(name).and("messages")), browse::MESSAGES)
        }
        Action::Search { paging, filters } => {
            let columns = [&[("Queue", "/queue", Text)], browse::MESSAGES].concat();
            paging.print(session, filters.narrow(Route::new(["messages", session.vhost()])), &columns)
        }
        Action::Deaths { name } => browse::deaths(session, &route(name).and("deaths")),
        Action::Replay { name, to, job } => job.replay(session, name, to.as_deref()),
        Action::Discard { name, job } => job.discard(session, name),
        Action::Export { name, file, filters } => {
            transfer::export(session, &filters.narrow(route(name).and("export")), file.as_deref())?;
            let kept = api.find(&route(name))?.and_then(|queue| queue["messages_kept"].as_u64()).unwrap_or(0);
            if kept > 0 && !filters.given().any(|(name, _)| name == "state") {
                let letters = impact::counted(kept, "kept dead letter");
                output::warn(format_args!("this leaves out {letters}; see --state kept"));
            }
            Ok(())
        }
        Action::Import { name, file, from_line } => {
            transfer::import(session, &route(name).and("import"), file.as_deref(), *from_line)
        }
    }
}

fn existing(session: &Session, name: &str) -> Result<Value> {
    let queue = session.api.find(&session.one("queues", name))?;
    queue.with_context(|| format!("there is no {}", session.describe("queue", name)))
}

/// RabbitMQ has no count for a queue's first seconds.
fn counted(messages: &Value) -> String {
    messages.as_u64().map_or("all messages".to_owned(), |count| impact::counted(count, "message"))
}

fn show(session: &Session, queue: &Value) -> Result<()> {
    session.record(queue, &[COLUMNS, DETAILS].concat())?;
    let Some(consumers) = queue["consumer_details"].as_array().filter(|all| !all.is_empty() && !session.json) else {
        return Ok(());
    };
    output::line("")?;
    session.rows_with(consumers.clone(), CONSUMERS, READERS)
}

fn list(session: &Session, Listing { text, sort }: &Listing) -> Result<()> {
    let mut queues = session.api.list(&session.all("queues"))?;
    if let Some(text) = text {
        queues.retain(|queue| queue["name"].as_str().is_some_and(|name| name.contains(text)));
    }
    let column = COLUMNS.iter().find(|(title, ..)| sort.as_ref().is_some_and(|sort| title.eq_ignore_ascii_case(sort)));
    if let Some((_, pointer, _)) = column {
        queues.sort_by_key(|queue| Reverse(queue.pointer(pointer).and_then(Value::as_u64)));
    }
    session.rows(queues, COLUMNS)
}

fn settings(session: &Session, answer: &Value) -> Result<()> {
    if session.json {
        return output::json(answer);
    }
    session.rows(answer["items"].as_array().cloned().unwrap_or_default(), SETTINGS)?;
    if let pace @ Value::Object(_) = &answer["pace"] {
        let [limit, source, queue] = ["limit", "source", "queue"].map(|field| cell(&pace[field], Text));
        let source =
            if source == "group" { format!("queue {queue} of its rate group") } else { source.replace('_', " ") };
        output::note(format_args!(
            "The pace in force is {limit} in {}, from the {source}",
            cell(&pace["period_ms"], DurationMs)
        ));
    }
    for warning in answer["warnings"].as_array().into_iter().flatten() {
        output::warn(cell(&warning["reason"], Text));
    }
    for skipped in answer["skipped"].as_array().into_iter().flatten() {
        let [key, policy, reason] = ["key", "policy", "reason"].map(|field| cell(&skipped[field], Text));
        output::warn(format_args!("{key} of the policy {policy} is skipped: {reason}"));
    }
    Ok(())
}
