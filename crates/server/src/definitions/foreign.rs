//! What RabbitMQ's definitions may hold and WeirMQ has no use for. It is left out with a warning.

use weirmq_wire::TableBuf;

const EXCHANGE_TYPES: [&str; 8] = [
    "x-local-random",
    "x-random",
    "x-recent-history",
    "x-modulus-hash",
    "x-jms-topic",
    "x-federation-upstream",
    "x-lvc",
    "x-rtopic",
];

/// Prefixes of policy keys, and why they mean nothing here.
const POLICY_KEYS: [(&str, &str); 6] = [
    ("ha-", "mirroring is obsolete"),
    ("federation-", "there is no federation"),
    ("shards-per-node", "there is no sharding plugin"),
    ("routing-key", "there is no sharding plugin"),
    ("queue-type", "a policy cannot choose a queue's type"),
    ("max-priority", "a policy cannot give a queue priorities"),
];

pub(super) fn is_plugins_exchange_type(kind: &str) -> bool {
    EXCHANGE_TYPES.contains(&kind)
}

/// Takes those keys out of a policy's definition, and says why for each.
pub(super) fn strip_policy_keys(definition: &mut TableBuf) -> Vec<String> {
    let reason = |key: &[u8]| {
        POLICY_KEYS.iter().find(|(prefix, _)| key.starts_with(prefix.as_bytes())).map(|(_, reason)| reason)
    };
    let table = definition.as_table();
    let warnings = table
        .iter()
        .filter_map(|(key, _)| {
            Some(format!("left out the key {}, since {}", String::from_utf8_lossy(key), reason(key)?))
        })
        .collect();
    *definition = table.iter().filter(|(key, _)| reason(key).is_none()).collect();
    warnings
}
