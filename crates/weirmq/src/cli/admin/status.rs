//! `weirmq status`: the broker at a glance, and an exit status for health checks.

use anyhow::{Result, ensure};
use serde_json::json;

use super::Session;
use super::table::{Column, Kind::*};
use crate::cli::api::{Refusal, Route};
use crate::cli::output;

pub(super) const EXAMPLES: &str = "The exit status is 1 during an alarm.

Examples:
  weirmq status
  weirmq status --url https://mq.example.com:15671 --user ops --json";

const FIELDS: &[Column] = &[
    ("Broker", "/overview/product_name", Text),
    ("Version", "/overview/product_version", Text),
    ("Name", "/overview/cluster_name", Text),
    ("Up for", "/nodes/0/uptime", DurationMs),
    ("Memory", "/nodes/0/mem_used", Bytes),
    ("Free disk", "/nodes/0/disk_free", Bytes),
    ("Alarm", "/alarm", Text),
    ("Connections", "/overview/object_totals/connections", Number),
    ("Consumers", "/overview/object_totals/consumers", Number),
    ("Queues", "/overview/object_totals/queues", Number),
    ("Ready", "/overview/queue_totals/messages_ready", Number),
    ("Unacknowledged", "/overview/queue_totals/messages_unacknowledged", Number),
    ("Scheduled", "/overview/messages_scheduled", Number),
    ("Published/s", "/overview/message_stats/publish_details/rate", Number),
    ("Delivered/s", "/overview/message_stats/deliver_get_details/rate", Number),
];

const ATTENTION: &[Column] = &[
    ("Vhost", "/vhost", Text),
    ("Needs attention", "/name", Text),
    ("Ready", "/evidence/messages_ready", Number),
    ("Why", "/summary", Text),
];

pub(super) fn run(session: &Session) -> Result<()> {
    let api = &session.api;
    let overview = api.get(&Route::new(["overview"]))?;
    // Only a user with the monitoring tag may see the nodes.
    let nodes = match api.list(&Route::new(["nodes"])) {
        Err(error) if Refusal::has(&error, 401) => Vec::new(),
        nodes => nodes?,
    };
    let alarm = match api.get(&Route::new(["health", "checks", "alarms"])) {
        Err(error) if Refusal::has(&error, 503) => true,
        answer => answer.map(|_| false)?,
    };
    // RabbitMQ has no such route.
    let attention = api.find(&session.all("attention").with("limit", Some(10)))?;
    let attention = attention.and_then(|page| page["items"].as_array().cloned()).unwrap_or_default();

    session.record(&json!({"overview": overview, "nodes": nodes, "alarm": alarm, "attention": attention}), FIELDS)?;
    if !session.json && !attention.is_empty() {
        output::line("")?;
        session.rows(attention, ATTENTION)?;
    }
    let short_of = |field| nodes.iter().any(|node| node[field] == true);
    let resource = match (short_of("mem_alarm"), short_of("disk_free_alarm")) {
        (true, true) => "memory and disk",
        (true, false) => "memory",
        (false, true) => "disk",
        (false, false) => "memory or disk",
    };
    ensure!(!alarm, "the broker is short of {resource}, and blocks publishers");
    Ok(())
}
