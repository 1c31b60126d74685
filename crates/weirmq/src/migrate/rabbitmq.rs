//! Making definitions acceptable to RabbitMQ, for the way back.

use serde_json::{Value, json};

use super::lists::{text, title};
use super::side::Side;

/// The arguments that RabbitMQ refuses on a classic queue, and on a quorum queue.
const NOT_CLASSIC: [&str; 6] = [
    "x-delivery-limit",
    "x-dead-letter-strategy",
    "x-quorum-initial-group-size",
    "x-target-group-size",
    "x-max-in-memory-length",
    "x-max-in-memory-bytes",
];
const NOT_QUORUM: [&str; 4] = ["x-max-priority", "x-queue-mode", "x-queue-version", "x-queue-master-locator"];
/// Prefixes of WeirMQ's own settings. RabbitMQ ignores them as arguments, and refuses them in a policy.
const OURS: [&str; 11] = [
    "fairness-key",
    "key-rate-limit",
    "key-max-in-flight",
    "delayed-retry-",
    "delayed-exchange",
    "rate-",
    "max-in-flight",
    "ordering-key",
    "message-deduplication",
    "deduplicate-by",
    "cache-",
];
/// What else RabbitMQ takes only as an argument.
const NOT_IN_POLICIES: [&str; 4] =
    ["single-active-consumer", "quorum-initial-group-size", "hash-header", "hash-property"];
const IN_OPERATOR_POLICIES: [&str; 10] = [
    "delivery-limit",
    "expires",
    "max-in-memory-bytes",
    "max-in-memory-length",
    "max-length",
    "max-length-bytes",
    "message-ttl",
    "overflow",
    "queue-version",
    "target-group-size",
];

fn is_ours(key: &str) -> bool {
    OURS.iter().any(|prefix| key.starts_with(prefix))
}

/// Changes an entry of a list as RabbitMQ needs, and says how. Returns whether it is to be imported at all.
pub(super) fn adapt(list: &str, entry: &mut Value, target: &Side, notes: &mut Vec<String>) -> bool {
    match list {
        "users" if text(entry, "hashing_algorithm").starts_with("weirmq_") => {
            notes.push(format!("{}: set a new password, since RabbitMQ cannot read its hash", title("user", entry)));
            entry["password_hash"] = json!("");
            entry["hashing_algorithm"] = json!("rabbit_password_hashing_sha256");
            true
        }
        "exchanges" if !target.listed("exchange_types", "name").contains(&text(entry, "type")) => {
            let (title, kind) = (title("exchange", entry), text(entry, "type"));
            notes.push(format!("{title}: left out with its bindings, since the target lacks the plugin for {kind}"));
            false
        }
        "exchanges" => {
            note_ignored("exchange", entry, notes);
            true
        }
        "queues" => {
            let is_quorum = entry["type"] == "quorum" || entry["arguments"]["x-queue-type"] == "quorum";
            let refused: &[&str] = if is_quorum { &NOT_QUORUM } else { &NOT_CLASSIC };
            note_ignored("queue", entry, notes);
            strip(&title("queue", entry), entry.get_mut("arguments"), |key| refused.contains(&key), notes);
            true
        }
        "policies" => {
            // The deduplication plugin's keys keep their `x-`.
            let has_plugin = target.listed("exchange_types", "name").contains(&"x-message-deduplication");
            let is_refused =
                |key: &str| is_ours(key) || NOT_IN_POLICIES.contains(&key) || (key.starts_with("x-") && !has_plugin);
            strip(&title("policy", entry), entry.get_mut("definition"), is_refused, notes)
        }
        "parameters" if entry["component"] == "operator_policy" => {
            let (title, is_refused) =
                (title("operator policy", entry), |key: &str| !IN_OPERATOR_POLICIES.contains(&key));
            strip(&title, entry.pointer_mut("/value/definition"), is_refused, notes)
        }
        _ => true,
    }
}

fn note_ignored(noun: &str, entry: &Value, notes: &mut Vec<String>) {
    let names = entry["arguments"].as_object().into_iter().flat_map(|arguments| arguments.keys());
    let ignored: Vec<_> =
        names.map(String::as_str).filter(|name| name.strip_prefix("x-").is_some_and(is_ours)).collect();
    if !ignored.is_empty() {
        notes.push(format!("{}: RabbitMQ itself does not act on {}", title(noun, entry), ignored.join(", ")));
    }
}

/// Returns whether any key is left.
fn strip(title: &str, table: Option<&mut Value>, is_refused: impl Fn(&str) -> bool, notes: &mut Vec<String>) -> bool {
    let Some(table) = table.and_then(Value::as_object_mut) else { return false };
    let refused: Vec<_> = table.keys().map(String::as_str).filter(|key| is_refused(key)).collect();
    if !refused.is_empty() {
        notes.push(format!("{title}: left out {}, which RabbitMQ refuses there", refused.join(", ")));
    }
    table.retain(|key, _| !is_refused(key));
    !table.is_empty()
}
