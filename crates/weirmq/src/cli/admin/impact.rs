//! What the broker says that an act will take with it, in words.

use serde_json::Value;

const MAX_NAMED: usize = 10;

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The messages that an object, or all of them together, will lose.
fn losses(counts: &Value) -> Vec<String> {
    let kinds = [
        ("messages_ready", "message"),
        ("messages_retrying", "retrying message"),
        ("messages_unacknowledged", "unacknowledged message"),
        ("messages_kept", "kept dead letter"),
        ("messages_scheduled", "scheduled message"),
    ];
    let displaced = amounts(counts, &[("messages_displaced", "message")]).pop();
    amounts(counts, &kinds).into_iter().chain(displaced.map(|messages| format!("up to {messages}"))).collect()
}

fn amounts(counts: &Value, kinds: &[(&str, &str)]) -> Vec<String> {
    let amount = |(field, noun): &(&str, &str)| Some(counted(counts[field].as_u64().filter(|count| *count > 0)?, noun));
    kinds.iter().filter_map(amount).collect()
}

fn rows<'a>(impact: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> {
    impact[list].as_array().into_iter().flatten()
}

/// The messages that are destroyed in all, to go after "with".
pub(super) fn messages(impact: &Value) -> String {
    Some(losses(&impact["totals"]).join(", ")).filter(|text| !text.is_empty()).unwrap_or_else(|| counted(0, "message"))
}

/// What else happens, each to go after "this will".
pub(super) fn consequences(impact: &Value) -> Vec<String> {
    describe(impact, impact["totals"]["policies"] == 1)
}

/// What setting a policy does, in the same form.
pub(super) fn consequences_of_policy(impact: &Value) -> Vec<String> {
    describe(impact, true)
}

/// Where a policy is the subject, the queues that lose messages have not been named yet.
fn describe(impact: &Value, is_of_policy: bool) -> Vec<String> {
    let mut deleted = Vec::new();
    for (list, noun) in [("queues", "queue"), ("exchanges", "exchange")] {
        for row in rows(impact, list) {
            let (name, lost) = (format!("{noun} {} in vhost {}", row["name"], row["vhost"]), losses(row).join(", "));
            let with = if lost.is_empty() { String::new() } else { format!(" with {lost}") };
            deleted.extend(match row["why"].as_str() {
                Some("exclusive") => Some(format!("delete the exclusive {name}{with}")),
                Some("auto_delete") => Some(format!("delete the auto-delete {name}{with}")),
                Some("in_vhost") if !lost.is_empty() => Some(format!("delete the {name}{with}")),
                Some("emptied") if row["messages_displaced"].as_u64() > Some(0) => {
                    Some(format!("drop or dead-letter {lost} of the {name}"))
                }
                Some("emptied") if is_of_policy => Some(format!("drop {lost} of the {name}")),
                _ => None,
            });
        }
    }
    let closed = rows(impact, "connections").map(|row| {
        let client = row["client_name"].as_str().map(|name| format!(" of the client {name:?}")).unwrap_or_default();
        format!("close the connection {}{client} of user {} in vhost {}", row["name"], row["user"], row["vhost"])
    });
    let (closed, totals) = (Vec::from_iter(closed), &impact["totals"]);
    let is_cut =
        deleted.len().max(closed.len()) > MAX_NAMED || rows(impact, "queues").any(|row| row["why"] == "in_vhost");
    let mut all: Vec<_> = deleted.into_iter().take(MAX_NAMED).chain(closed.into_iter().take(MAX_NAMED)).collect();
    if is_cut {
        let things = amounts(totals, &[("queues", "queue"), ("exchanges", "exchange"), ("connections", "connection")]);
        all.push(format!("in all, remove {}", [things, losses(totals)].concat().join(", ")));
    }
    all.extend(amounts(totals, &[("consumers", "consumer")]).pop().map(|consumers| format!("cancel {consumers}")));
    let requeued = amounts(totals, &[("messages_requeued", "unacknowledged message")]).pop();
    all.extend(requeued.map(|messages| format!("put {messages} back")));
    all
}
