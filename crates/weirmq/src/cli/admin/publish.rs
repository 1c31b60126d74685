//! `weirmq publish`: one message, now, later or repeatedly.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{ArgGroup, Args};
use serde_json::{Map, Value, json};
use weirmq_server::names::Place;

use super::files::Input;
use super::{Session, exchanges, outcomes};
use crate::cli::api::Route;
use crate::cli::output;
use crate::cli::values::{duration_ms, header, time_ms, warn_of_names};

pub(super) const EXAMPLES: &str = "Examples:
  weirmq publish orders '{\"order\": 7}'
  weirmq publish --exchange events order.paid --file order.json --header tenant=acme
  weirmq publish unpaid '{\"order\": 7}' --delay 30m --id order-7
  weirmq publish calls dentist --at 2030-01-31T09:00:00+08:00
  weirmq publish reports daily --cron '0 9 * * *' --timezone Europe/Berlin --id daily-report";

#[derive(Args)]
#[command(group(ArgGroup::new("when")), group(ArgGroup::new("rule").requires("id")))]
#[command(group(ArgGroup::new("held").multiple(true).args(["delay", "at", "every", "cron"])))]
pub(in crate::cli) struct Options {
    /// The routing key, which on the default exchange is a queue's name
    routing_key: String,
    /// The body [default: standard input]
    body: Option<OsString>,
    /// Take the body from a file
    #[arg(long, conflicts_with = "body")]
    file: Option<PathBuf>,
    /// The exchange
    #[arg(long, short, default_value = "amq.default", value_parser = exchanges::name)]
    exchange: String,
    /// Hold the message for this long, such as 30m
    #[arg(long, group = "when", value_name = "DURATION", value_parser = duration_ms)]
    delay: Option<u64>,
    /// Hold the message until this time, which ends in Z or an offset such as +08:00
    #[arg(long, group = "when", value_name = "TIME", value_parser = time_ms)]
    at: Option<u64>,
    /// Repeat the message at this interval, from --delay or --at if one is given
    #[arg(long, group = "rule", value_name = "DURATION", value_parser = duration_ms)]
    every: Option<u64>,
    /// Repeat the message at these times: five cron fields, or six with seconds
    #[arg(long, group = "rule", value_name = "EXPRESSION")]
    cron: Option<String>,
    /// The IANA time zone of --cron [default: UTC]
    #[arg(long, requires = "cron", conflicts_with = "every", value_name = "ZONE")]
    timezone: Option<String>,
    /// Repeat no later than this time
    #[arg(long, requires = "rule", value_name = "TIME", value_parser = time_ms)]
    until: Option<u64>,
    /// Name the held message, to replace or cancel it later
    #[arg(long, requires = "held")]
    id: Option<String>,
    /// Let the message expire after this long in a queue
    #[arg(long, value_name = "DURATION", value_parser = duration_ms)]
    ttl: Option<u64>,
    /// A header; may be repeated
    #[arg(long = "header", short = 'H', value_name = "NAME=VALUE", value_parser = header)]
    headers: Vec<(String, Value)>,
    /// The content-type property
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,
    /// The message-id property
    #[arg(long, value_name = "ID")]
    message_id: Option<String>,
    /// The priority, for a queue with x-max-priority
    #[arg(long)]
    priority: Option<u8>,
    /// Let a restart lose the message
    #[arg(long)]
    transient: bool,
}

impl Options {
    fn properties(&self) -> Map<String, Value> {
        let mut headers = given([
            ("x-opt-delivery-delay", json!(self.delay)),
            ("x-opt-delivery-time", json!(self.at)),
            ("x-schedule-id", json!(self.id)),
            ("x-schedule-every", json!(self.every)),
            ("x-schedule-cron", json!(self.cron)),
            ("x-schedule-timezone", json!(self.timezone)),
            ("x-schedule-until", json!(self.until)),
        ]);
        headers.extend(self.headers.iter().cloned());
        given([
            ("delivery_mode", json!(if self.transient { 1 } else { 2 })),
            ("expiration", json!(self.ttl.map(|ms| ms.to_string()))),
            ("content_type", json!(self.content_type)),
            ("message_id", json!(self.message_id)),
            ("priority", json!(self.priority)),
            ("headers", headers.into()),
        ])
    }
}

fn given<const N: usize>(fields: [(&str, Value); N]) -> Map<String, Value> {
    fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.to_owned(), value)).collect()
}

pub(super) fn run(session: &Session, options: &Options) -> Result<()> {
    let body = match &options.body {
        Some(body) => body.as_encoded_bytes().to_vec(),
        None => Input::open(options.file.as_deref())?.read_all()?,
    };
    warn_of_names(Place::Message, &options.routing_key, &options.headers);
    let is_for_later = options.at.or(options.delay).is_some();
    let repeats = options.every.is_some() || options.cron.is_some();
    if is_for_later || repeats {
        // RabbitMQ would pass over the header and deliver at once.
        let known = session.api.find(&Route::new(["scheduled"]))?;
        known.context("this broker cannot schedule messages, so nothing was published")?;
    }
    let message = json!({
        "routing_key": options.routing_key,
        "properties": options.properties(),
        "payload": BASE64_STANDARD.encode(body),
        "payload_encoding": "base64",
    });
    let route = session.one("exchanges", &options.exchange).and("publish").with("details", Some(true));
    let report = session.api.post(&route, &message)?;
    if session.json {
        output::json(&report)?;
    }
    let exchange = session.describe("exchange", &options.exchange);
    match outcomes::check(&report, &format!("the {exchange} routes {:?} to no queue", options.routing_key))? {
        Some(due) if repeats => session.done(format_args!("Scheduled to repeat, next at {due}")),
        None if repeats && !is_for_later => bail!("this broker cannot repeat messages, and has published it once"),
        Some(due) => session.done(format_args!("Scheduled for {due}")),
        None if report["outcome"] == "cancelled" => session.done("Cancelled the pending message"),
        None if is_for_later && report["outcome"].is_string() => {
            session.done("Published at once, because that time has passed")
        }
        None => session.done("Published"),
    }
}
