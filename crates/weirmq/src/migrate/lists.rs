//! The lists of a definitions file, and how to tell their entries apart whichever broker wrote them.

use serde_json::{Value, json};

/// A list of a definitions file.
pub(super) struct List {
    pub(super) name: &'static str,
    /// What one entry is called.
    pub(super) noun: &'static str,
    /// The fields that identify an entry.
    pub(super) key: &'static [&'static str],
    /// The fields in which a difference between the two sides is worth a word.
    pub(super) compared: &'static [&'static str],
}

const fn list(
    name: &'static str,
    noun: &'static str,
    key: &'static [&'static str],
    compared: &'static [&'static str],
) -> List {
    List { name, noun, key, compared }
}

const VHOST_SETTINGS: &[&str] = &["metadata/default_queue_type", "metadata/protected_from_deletion"];

/// Each comes after those that it refers to. Parameters come last, since a vhost may have more queues than its limit.
pub(super) const LISTS: [List; 10] = [
    list("users", "user", &["name"], &["password_hash", "tags"]),
    list("vhosts", "vhost", &["name"], VHOST_SETTINGS),
    list("permissions", "permission of", &["user", "vhost"], &["configure", "write", "read"]),
    list("topic_permissions", "topic permission of", &["user", "vhost", "exchange"], &["write", "read"]),
    list("global_parameters", "parameter", &["name"], &["value"]),
    list("policies", "policy", &["name", "vhost"], &["pattern", "apply-to", "priority", "definition"]),
    list("exchanges", "exchange", &["name", "vhost"], &["type"]),
    list("queues", "queue", &["name", "vhost"], &["durable", "arguments"]),
    list(
        "bindings",
        "binding",
        &["vhost", "source", "destination_type", "destination", "routing_key", "arguments"],
        &[],
    ),
    list("parameters", "parameter", &["name", "vhost", "component"], &["value"]),
];

pub(super) fn entries<'a>(file: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    file[list].as_array().into_iter().flatten()
}

pub(super) fn text<'a>(entry: &'a Value, field: &str) -> &'a str {
    entry[field].as_str().unwrap_or_default()
}

pub(super) fn title(noun: &str, entry: &Value) -> String {
    let name = entry["name"].as_str().unwrap_or(text(entry, "user"));
    match entry["vhost"].as_str() {
        Some(vhost) => format!("{noun} '{name}' in vhost '{vhost}'"),
        None => format!("{noun} '{name}'"),
    }
}

/// The fields in one spelling, whichever broker wrote them.
pub(super) fn canonical(entry: &Value, fields: &[&str]) -> String {
    let spell = |field: &&str| {
        let mut value = entry.pointer(&format!("/{field}")).cloned().unwrap_or_default();
        if VHOST_SETTINGS.contains(field) && (value == "classic" || value == "undefined" || value == false) {
            return Value::Null;
        }
        if let Some(table) = value.as_object_mut() {
            table.retain(|name, value| name != "x-queue-type" || value != "classic");
        }
        value.sort_all_objects();
        if value == json!({}) || value == json!([]) { Value::Null } else { value }
    };
    fields.iter().map(spell).collect::<Value>().to_string()
}
