//! Definitions that WeirMQ accepts, and follows otherwise than RabbitMQ does.

use serde_json::Value;

use super::lists::{entries, text};

/// What an operator should know before these move from RabbitMQ.
pub(super) fn notes(definitions: &Value) -> Vec<String> {
    let named =
        |kind: &str, entry: &Value| format!("{kind} '{}' in vhost '{}'", text(entry, "name"), text(entry, "vhost"));
    let queues_beside = |policy: &Value, is_wanted: &dyn Fn(&Value) -> bool| {
        entries(definitions, "queues").any(|queue| queue["vhost"] == policy["vhost"] && is_wanted(queue))
    };
    let mut notes = Vec::new();
    for exchange in entries(definitions, "exchanges").filter(|exchange| exchange["type"] == "x-consistent-hash") {
        notes.push(format!(
            "{} will hash keys differently, so a key may go to another queue",
            named("exchange", exchange)
        ));
    }
    for policy in entries(definitions, "policies") {
        let (name, definition) = (named("policy", policy), &policy["definition"]);
        let applies_to = |kind: &str| ["all", "queues", kind].contains(&text(policy, "apply-to"));
        if !definition["delivery-limit"].is_null()
            && applies_to("classic_queues")
            && queues_beside(policy, &|queue| kind_of(queue) == "classic")
        {
            notes.push(format!("the delivery-limit of {name} will also hold for the classic queues that it matches"));
        }
        let has_other_overflow = |queue: &Value| {
            let own = &queue["arguments"]["x-overflow"];
            kind_of(queue) == "quorum" && !own.is_null() && *own != definition["overflow"]
        };
        if !definition["overflow"].is_null()
            && applies_to("quorum_queues")
            && queues_beside(policy, &has_other_overflow)
        {
            notes.push(format!("the overflow of {name} will give way to a quorum queue's own x-overflow"));
        }
    }
    notes
}

fn kind_of(queue: &Value) -> &str {
    queue["type"].as_str().or(queue["arguments"]["x-queue-type"].as_str()).unwrap_or("classic")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_definitions_that_will_act_differently_are_named() {
        let policy = |name: &str, vhost: &str, to: &str, keys: Value| -> Value {
            json!({"name": name, "vhost": vhost, "apply-to": to, "definition": keys})
        };
        let definitions = json!({
            "exchanges": [
                {"name": "shards", "vhost": "/", "type": "x-consistent-hash"},
                {"name": "events", "vhost": "/", "type": "topic"},
            ],
            "queues": [
                {"name": "plain", "vhost": "/", "arguments": {}},
                {"name": "safe", "vhost": "b", "arguments": {"x-queue-type": "quorum", "x-overflow": "drop-head"}},
            ],
            "policies": [
                policy("limit", "/", "queues", json!({"delivery-limit": 5, "overflow": "reject-publish"})),
                policy("narrow", "/", "quorum_queues", json!({"delivery-limit": 5})),
                policy("refuse", "b", "all", json!({"delivery-limit": 5, "overflow": "reject-publish"})),
                policy("same", "b", "all", json!({"overflow": "drop-head"})),
            ],
        });
        let expected = [
            "exchange 'shards' in vhost '/' will hash keys differently, so a key may go to another queue",
            "the delivery-limit of policy 'limit' in vhost '/' will also hold for the classic queues that it matches",
            "the overflow of policy 'refuse' in vhost 'b' will give way to a quorum queue's own x-overflow",
        ];
        assert_eq!(notes(&definitions), expected);
    }
}
