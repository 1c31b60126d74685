//! `weirmq trace`: what has happened to a message, and the switch of a vhost's trace.

use anyhow::{Result, bail};
use clap::Args;
use serde_json::{Value, json};

use super::Session;
use super::table::{Column, Kind::*, cell};
use crate::cli::api::{MAX_PAGE_ITEMS, Refusal, Route};
use crate::cli::output;
use crate::cli::values::{duration_ms, size_bytes};

pub(super) const EXAMPLES: &str = "With no id, shows whether the vhost's trace is on.

Examples:
  weirmq trace --on --keep 7d
  weirmq trace order-1234
  weirmq trace -- --an-id-with-hyphens
  weirmq trace --off";

const DEFAULT_KEEP_MS: u64 = 24 * 3600 * 1000;

const SETTINGS: &[Column] = &[
    ("Keeps", "/keep_ms", DurationMs),
    ("At most", "/max_bytes", Bytes),
    ("Queues", "/pattern", Text),
    ("On since", "/since", TimeMs),
    ("Size", "/bytes", Bytes),
];

const TIMELINE: &[Column] = &[
    ("Time", "/at", ExactTimeMs),
    ("Event", "/event", Text),
    ("Where", "/place", Text),
    ("Details", "/details", Text),
];

// The switches are flags, since a subcommand's name could be somebody's id.
#[derive(Args)]
pub(in crate::cli) struct Options {
    /// A message id, correlation id, schedule id or deduplication id
    #[arg(conflicts_with_all = ["on", "off"], allow_negative_numbers = true)]
    id: Option<String>,
    /// Show at most this many events
    #[arg(long, short = 'n', default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    /// Go on from where an earlier command stopped
    #[arg(long, requires = "id", allow_hyphen_values = true)]
    cursor: Option<String>,
    /// Turn the trace on, or change the settings that are given
    #[arg(long, conflicts_with = "off")]
    on: bool,
    /// Keep events for this long [default: 1d]
    #[arg(long, requires = "on", conflicts_with_all = ["id", "off"])]
    #[arg(value_name = "DURATION", value_parser = duration_ms)]
    keep: Option<u64>,
    /// Use at most this much disk [default: 4GiB]
    #[arg(long, requires = "on", conflicts_with_all = ["id", "off"], value_name = "SIZE", value_parser = size_bytes)]
    max_bytes: Option<u64>,
    /// Trace only the queues whose names match this regular expression [default: all]
    #[arg(long, requires = "on", conflicts_with_all = ["id", "off"])]
    pattern: Option<String>,
    /// Turn the trace off, and delete its events
    #[arg(long)]
    off: bool,
}

pub(super) fn run(session: &Session, options: &Options) -> Result<()> {
    if let Some(id) = &options.id {
        return search(session, id, options);
    }
    let (api, vhost) = (&session.api, session.vhost());
    let route = Route::new(["vhosts", vhost, "trace"]);
    let current = api.get(&route)?;
    let is_on = current["enabled"] == true;
    if options.on {
        let settings = json!({
            "keep_ms": options.keep.or(current["keep_ms"].as_u64()).unwrap_or(DEFAULT_KEEP_MS),
            "max_bytes": options.max_bytes.or(current["max_bytes"].as_u64()),
            "pattern": options.pattern.as_deref().or(current["pattern"].as_str()),
        });
        api.put(&route, &settings)?;
        let keep = cell(&settings["keep_ms"], DurationMs);
        return session.done(format_args!("The trace of the vhost {vhost:?} is on, and keeps events for {keep}"));
    }
    if options.off && is_on {
        session.confirm(format_args!("delete the events that the trace of the vhost {vhost:?} has"))?;
        api.delete(&route)?;
    }
    let state = if is_on && !options.off { "on" } else { "off" };
    session.done(format_args!("The trace of the vhost {vhost:?} is {state}"))?;
    if options.off { Ok(()) } else { session.record(&current, SETTINGS) }
}

fn search(session: &Session, id: &str, options: &Options) -> Result<()> {
    // In the query, since a path cannot hold every id.
    let route = Route::new(["trace", session.vhost()]).with("id", Some(id));
    let (mut events, mut cursor, mut is_partial) = (Vec::new(), options.cursor.clone(), false);
    let mut story = loop {
        let wanted = (options.limit as usize).saturating_sub(events.len()).min(MAX_PAGE_ITEMS);
        let page = match session.api.page(&route.clone().with("limit", Some(wanted)), cursor.as_deref()) {
            Err(error) if Refusal::has_code(&error, "trace_off") => {
                bail!("the trace of the vhost {:?} is off; `weirmq trace --on` records from then on", session.vhost())
            }
            page => page?,
        };
        events.extend(page.items);
        is_partial |= page.rest["partial"] == true;
        cursor = page.next;
        if cursor.is_none() || events.len() >= options.limit as usize {
            break page.rest;
        }
    };
    story["partial"] = is_partial.into();
    if session.json {
        story["items"] = events.into();
        return output::json(&story);
    }
    if events.is_empty() {
        session.done(format_args!("The trace has no event of {id:?}."))?;
    } else {
        session.rows_with(timeline(&events), TIMELINE, &[("Message", "/message_id", Text)])?;
        output::line("")?;
    }
    conclusion(&story, !events.is_empty()).iter().try_for_each(output::line)
}

/// A correlation id may cover many messages, and only then does each line name its own.
fn timeline(events: &[Value]) -> Vec<Value> {
    let has_several = events.windows(2).any(|pair| pair[0]["message_id"] != pair[1]["message_id"]);
    let line = |event: &Value| {
        json!({
            "at": event["at"],
            "event": event["event"].as_str().map(|name| name.replace('_', "-")),
            "place": place(event),
            "message_id": has_several.then_some(&event["message_id"]),
            "details": details(event),
        })
    };
    events.iter().map(line).collect()
}

fn exchange(of: &Value) -> String {
    if of["exchange"] == "" { "amq.default".to_owned() } else { cell(&of["exchange"], Text) }
}

fn place(of: &Value) -> String {
    match of["queue"].is_null() {
        true => format!("exchange {}", exchange(of)),
        false => format!("queue {}", cell(&of["queue"], Text)),
    }
}

fn details(event: &Value) -> Vec<String> {
    let given = |field: &str, kind| Some(cell(&event[field], kind)).filter(|_| !event[field].is_null());
    let key = given("routing_key", Text).filter(|_| event["routing_key"] != "");
    let is_arrival = matches!(event["event"].as_str(), Some("enqueued" | "duplicate" | "refused"));
    let peer = given("peer", Text).map(|peer| format!(" at {peer}")).unwrap_or_default();
    let parts = [
        given("reason", Text).map(|reason| reason.replace('_', " ")),
        given("attempt", Number).map(|attempt| format!("attempt {attempt}")),
        given("due", TimeMs).map(|due| format!("due {due}")),
        (is_arrival && !event["queue"].is_null()).then(|| format!("from {}", exchange(event))),
        key.filter(|_| is_arrival || event["queue"].is_null()).map(|key| format!("key {key}")),
        given("user", Text).map(|user| format!("by {user}{peer}")),
        given("consumer_tag", Text).map(|tag| format!("consumer {tag}")),
    ];
    parts.into_iter().flatten().collect()
}

/// Where the message is, and how far the answer can be trusted.
fn conclusion(story: &Value, has_events: bool) -> Vec<String> {
    let list = |field: &str| story[field].as_array().into_iter().flatten();
    let whereabouts = |now: &Value| {
        let due = now["due"].as_u64().map(|_| format!(", due {}", cell(&now["due"], TimeMs))).unwrap_or_default();
        let name = now["message_id"].as_str().filter(|_| list("now").count() > 1);
        let name = name.map(|_| format!(" ({})", cell(&now["message_id"], Text))).unwrap_or_default();
        format!("Now: {} in {}{due}{name}.", cell(&now["state"], Text), place(now))
    };
    let mut lines: Vec<_> = list("now").map(whereabouts).collect();
    if !story["next"].is_null() {
        lines.push(format!("For later events, and where it is now, add --cursor {}", cell(&story["next"], Text)));
    } else if lines.is_empty() && has_events {
        lines.push("Now: in no queue or schedule that you can see in the trace.".to_owned());
    }
    lines.push(format!("The trace reaches back to {}.", cell(&story["reaches_back_to"], TimeMs)));
    lines.extend(list("gaps").map(|gap| {
        let [from, until] = ["from", "until"].map(|end| cell(&gap[end], ExactTimeMs));
        format!("Gap: events from {from} until {until} may be missing.")
    }));
    if story["partial"] == true {
        lines.push("So many messages had this id at once that not all were followed.".to_owned());
    }
    lines
}
