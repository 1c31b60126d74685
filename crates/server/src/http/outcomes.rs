//! What became of a message that an operator has published, released or rescheduled.

use serde_json::{Value, json};
use weirmq_core::{Destination, Held, Hub, QueueId, SendReport};

/// A message can reach any number of queues.
const MAX_NAMED: usize = 100;

fn outcome(report: &SendReport) -> &'static str {
    match report {
        SendReport { is_cancellation: true, has_displaced: true, .. } => "cancelled",
        SendReport { is_cancellation: true, .. } => "nothing_to_cancel",
        _ if !report.queues.is_empty() => "queued",
        _ if !report.held.is_empty() => "scheduled",
        _ if report.is_reply => "replied",
        _ if !report.full.is_empty() => "full",
        _ if !report.duplicates.is_empty() => "duplicate",
        _ => "unroutable",
    }
}

pub(super) fn render(hub: &Hub, report: &SendReport) -> Value {
    let names = |ids: &[QueueId]| -> Value {
        ids.iter().take(MAX_NAMED).filter_map(|id| hub.name_of(Destination::Queue(*id))).collect()
    };
    let duplicate = |place: &Destination| {
        let kind = if matches!(place, Destination::Queue(_)) { "queue" } else { "exchange" };
        json!({"type": kind, "name": hub.name_of(*place)})
    };
    let held = |Held { exchange, due, has_route }: &Held| {
        let exchange = hub.name_of(Destination::Exchange(*exchange));
        json!({"exchange": exchange, "due": due.0, "has_route": has_route})
    };
    json!({
        "routed": report.routed,
        "outcome": outcome(report),
        "schedule_outcome": report.missed.map(|outcome| outcome.name()),
        "queue_count": report.queues.len(),
        "queues": names(&report.queues),
        "full": names(&report.full),
        "duplicates": report.duplicates.iter().take(MAX_NAMED).map(duplicate).collect::<Value>(),
        "held": report.held.iter().take(MAX_NAMED).map(held).collect::<Value>(),
        "replaced": report.has_displaced && !report.is_cancellation,
    })
}
