//! What the broker says has become of a message, in words.

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::table::{Kind, cell};
use crate::cli::output::{self, safe};

fn list(items: &Value, name: impl Fn(&Value) -> String) -> String {
    items.as_array().into_iter().flatten().map(name).collect::<Vec<_>>().join(", ")
}

/// Why a schedule id names no pending message, given the broker's word for it.
pub(super) fn why_not_pending(outcome: Option<&str>) -> &'static str {
    match outcome {
        Some("cancelled") => "it has been cancelled already",
        Some("released") => "it has been released, so it is too late",
        Some(_) => "that id is unknown: it was never used there, or too long ago",
        None => "it is unknown, or already due",
    }
}

/// Fails if the message was dropped or refused, and warns of whatever else did not go as the sender may think.
/// Returns when it is due, if it is held. `no_route` says where it has found no queue.
pub(super) fn check(report: &Value, no_route: &str) -> Result<Option<String>> {
    let full = list(&report["full"], Value::to_string);
    let seen =
        list(&report["duplicates"], |place| format!("the {} {}", cell(&place["type"], Kind::Text), place["name"]));
    match report["outcome"].as_str() {
        Some("duplicate") => bail!("the message was dropped as a duplicate, which {seen} had seen before"),
        Some("full") => bail!("the message was dropped: there is no room in {full}"),
        Some("nothing_to_cancel") => {
            bail!("nothing was cancelled: {}", why_not_pending(report["schedule_outcome"].as_str()))
        }
        _ => ensure!(report["routed"] == true, "the message was dropped: {no_route}"),
    }
    ensure!(full.is_empty(), "the message has reached only some of its queues: there is no room in {full}");
    let warn = |text: String| output::warn(safe(&text));
    if !seen.is_empty() {
        warn(format!("it was left out as a duplicate by {seen}"));
    }
    if report["replaced"] == true {
        warn("it has replaced the pending message with that id".to_owned());
    }
    for held in report["held"].as_array().into_iter().flatten().filter(|held| held["has_route"] == false) {
        warn(format!(
            "the exchange {} has no route for it, and will drop it unless one comes in time",
            held["exchange"]
        ));
    }
    Ok(report["held"].get(0).map(|held| cell(&held["due"], Kind::TimeMs)))
}
