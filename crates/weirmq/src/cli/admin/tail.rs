//! `weirmq tail`: messages as they come, with none taken from a consumer.

use std::collections::HashSet;
use std::time::Duration;
use std::{process, thread};

use anyhow::{Result, ensure};
use clap::{ArgGroup, Args};
use serde_json::{Value, json};

use super::Session;
use super::table::{Kind, cell};
use crate::cli::api::Route;
use crate::cli::nodes::OutcomeUnknown;
use crate::cli::output;
use crate::cli::values::{now_ms, past_ms};

pub(super) const EXAMPLES: &str =
    "A queue is looked at twice a second, so a message consumed in between is not seen. A stream keeps them all.
An exchange gets a temporary queue of its own, which sees everything unless 10,000 messages pile up in it.
While that queue is bound, what it matches counts as routed: it is not returned or sent to an alternate exchange.

Examples:
  weirmq tail dead --since 10m
  weirmq tail --exchange events --routing-key 'order.*' --json";

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long the temporary queue outlives a `tail` that was interrupted.
const COPY_EXPIRES_MS: u64 = 10_000;
const COPY_MAX_MESSAGES: u64 = 10_000;
const COPY_MAX_BYTES: u64 = 64 << 20;

#[derive(Args)]
#[command(group(ArgGroup::new("source").required(true)))]
pub(in crate::cli) struct Options {
    /// The queue to watch
    #[arg(group = "source")]
    queue: Option<String>,
    /// Watch an exchange instead
    #[arg(long, short, group = "source")]
    exchange: Option<String>,
    /// Only this routing key, or on a topic exchange this pattern
    #[arg(long, short = 'k', value_name = "KEY")]
    routing_key: Option<String>,
    /// Start with the queue's messages of this time or later, such as 10m
    #[arg(long, conflicts_with = "exchange", value_name = "TIME", value_parser = past_ms)]
    since: Option<u64>,
    /// Stop after this many messages
    #[arg(long, short = 'n', value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

pub(super) fn run(session: &Session, options: &Options) -> Result<()> {
    let mut printer = Printer { json: session.json, left: options.count.unwrap_or(u64::MAX) };
    match (&options.queue, &options.exchange) {
        (Some(queue), _) => follow_queue(session, queue, options, &mut printer),
        (None, exchange) => {
            let exchange = exchange.as_deref().unwrap_or_default();
            follow_exchange(session, exchange, options.routing_key.as_deref(), &mut printer)
        }
    }
}

struct Printer {
    json: bool,
    left: u64,
}

impl Printer {
    fn print(&mut self, message: &Value) -> Result<()> {
        if self.left == 0 {
            return Ok(());
        }
        self.left -= 1;
        if self.json {
            return output::line(message);
        }
        let time = cell(message.get("enqueued_at").unwrap_or(&now_ms().into()), Kind::TimeMs);
        let [key, payload] = ["routing_key", "payload"].map(|field| cell(&message[field], Kind::Text));
        let encoding = if message["payload_encoding"] == "base64" { "base64:" } else { "" };
        output::line(format_args!("{time}  {key}  {encoding}{payload}"))
    }
}

fn follow_queue(session: &Session, queue: &str, options: &Options, printer: &mut Printer) -> Result<()> {
    let (queue, since) = (session.one("queues", queue), options.since.unwrap_or_else(now_ms));
    // With priorities a new message can stand before the last page, so each round starts from the head.
    let appends = session.api.get(&queue)?["arguments"]["x-max-priority"].is_null();
    let route = queue.and("messages").with("since", Some(since)).with("routing_key", options.routing_key.as_ref());
    let (mut last_page, mut printed) = (None, Newest::default());
    while printer.left > 0 {
        let (mut cursor, before) = (last_page.clone(), printed.clone());
        loop {
            let page = session.api.page(&route, cursor.as_deref())?;
            for message in page.items.iter().filter(|message| !before.covers(message)) {
                printed.add(message);
                printer.print(message)?;
            }
            if page.next.is_none() || printer.left == 0 {
                break;
            }
            cursor = page.next;
        }
        last_page = cursor.filter(|_| appends);
        thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

/// The latest time at which a message was enqueued, and the positions of those with that time.
#[derive(Clone, Default)]
struct Newest(Option<u64>, HashSet<Option<u64>>);

impl Newest {
    fn covers(&self, message: &Value) -> bool {
        let time = message["enqueued_at"].as_u64();
        time < self.0 || (time == self.0 && self.1.contains(&message["position"].as_u64()))
    }

    fn add(&mut self, message: &Value) {
        let time = message["enqueued_at"].as_u64();
        if time > self.0 {
            *self = Self(time, HashSet::new());
        }
        if time == self.0 {
            self.1.insert(message["position"].as_u64());
        }
    }
}

fn follow_exchange(session: &Session, exchange: &str, key: Option<&str>, printer: &mut Printer) -> Result<()> {
    let api = &session.api;
    ensure!(!matches!(exchange, "" | "amq.default"), "the default exchange takes no binding; tail a queue instead");
    let about = api.get(&session.one("exchanges", exchange))?;
    let routing = about["arguments"].get("x-delayed-type").filter(|_| about["type"] == "x-delayed-message");
    let routing = routing.unwrap_or(&about["type"]).as_str().unwrap_or_default();
    ensure!(
        matches!(routing, "direct" | "fanout" | "topic" | "headers"),
        "a queue bound to an exchange of type {routing:?} could take messages from the others; tail a queue instead"
    );
    ensure!(routing != "direct" || key.is_some(), "{exchange:?} is a direct exchange, so give --routing-key");
    if let Some(alternate) = about["arguments"]["alternate-exchange"].as_str() {
        session.confirm(format_args!("keep what tail sees from reaching the alternate exchange {alternate:?}"))?;
    }

    let name = format!("weirmq.tail.{}.{}", now_ms(), process::id());
    let copy = session.one("queues", &name);
    let arguments = json!({
        "x-queue-type": "classic",
        "x-expires": COPY_EXPIRES_MS,
        "x-max-length": COPY_MAX_MESSAGES,
        "x-max-length-bytes": COPY_MAX_BYTES,
        "x-overflow": "drop-head",
    });
    api.put(&copy, &json!({"durable": true, "arguments": arguments}))?;
    let binding = Route::new(["bindings", session.vhost(), "e", exchange, "q", &name]);
    let followed = api.post(&binding, &json!({"routing_key": key.unwrap_or("#")})).and_then(|_| {
        output::note(format_args!("Watching {exchange:?}"));
        let request = json!({"count": 100, "ackmode": "ack_requeue_false", "encoding": "auto"});
        while printer.left > 0 {
            let messages: Vec<Value> = match api.post(&copy.and("get"), &request) {
                // The queue is this command's own, so asking again can harm nobody else.
                Err(error) if error.is::<OutcomeUnknown>() => {
                    output::note("An answer was lost, and with it perhaps some messages");
                    Vec::new()
                }
                answer => serde_json::from_value(answer?)?,
            };
            messages.iter().try_for_each(|message| printer.print(message))?;
            if messages.is_empty() {
                thread::sleep(POLL_INTERVAL);
            }
        }
        Ok(())
    });
    let deleted = api.delete(&copy);
    followed.and(deleted)
}
