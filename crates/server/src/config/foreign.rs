//! RabbitMQ's keys that WeirMQ ignores, and what to say about each.

/// A reason, and the keys that it is given for. A `*` at either end stands for any text. The first match counts.
const IGNORED: &[(&str, &[&str])] = &[
    ("WeirMQ has no MQTT", &["mqtt.*", "web_mqtt.*"]),
    ("WeirMQ has no STOMP", &["stomp.*", "web_stomp.*"]),
    ("WeirMQ has no stream protocol, and serves streams over AMQP 0-9-1", &["stream.*"]),
    ("WeirMQ has no AMQP 1.0", &["amqp1_0.*", "session_max_per_connection", "link_max_per_session"]),
    ("WeirMQ does not have that plugin", &["federation.*", "shovel.*", "tracing.*", "event_exchange.*", "aws.*"]),
    ("the log goes to standard error, as log.console.level and .formatter say", &["log.*"]),
    ("WeirMQ has no anonymous login", &["anonymous_login_*"]),
    ("new passwords are hashed with argon2id", &["password_hashing_module"]),
    ("definitions are read from definitions.local.path alone, at every start", &["definitions.*"]),
    (
        "WeirMQ has no trust store, so only ssl_options.cacertfile, .verify and .fail_if_no_peer_cert judge clients",
        &["trust_store.*"],
    ),
    ("WeirMQ does not have this limit; see connection_max", &["ranch_connection_max", "runtime_parameters.*"]),
    (
        "a default policy needs one of expires, message_ttl, max_length, max_length_bytes and delivery_limit, and has \
         no use for others",
        &["default_policies.*"],
    ),
    ("a default user has vhost_pattern, password, tags, configure, write and read", &["default_users.*"]),
    ("every type of queue and exchange that WeirMQ has is enabled", &["queue_types.*", "exchange_types.*"]),
    ("WeirMQ keeps the features that RabbitMQ deprecates", &["deprecated_features.*"]),
    ("WeirMQ adds no headers to the messages that it takes in", &["message_interceptors.*"]),
    (
        "it is about RabbitMQ's own clustering",
        &[
            "cluster_formation.*",
            "cluster_keepalive_interval",
            "cluster_partition_handling*",
            "cluster_tags.*",
            "distribution.*",
            "management.restrictions.quorum_queue_replica_operations.disabled",
            "mirroring_sync_*",
            "net_ticktime",
            "node_tags.*",
            "prevent_startup_if_node_was_reset",
            "queue_leader_locator",
            "queue_master_locator",
        ],
    ),
    (
        "it tunes RabbitMQ's storage",
        &[
            "classic_queue.*",
            "message_store_shutdown_timeout",
            "metadata_store.*",
            "mnesia_table_loading_*",
            "queue_index_embed_msgs_below",
            "quorum_queue.commands_soft_limit",
            "quorum_queue.compute_checksums",
            "quorum_queue.continuous_membership_reconciliation.*",
            "quorum_queue.initial_cluster_size",
            "raft.*",
            "vm_memory_high_watermark_paging_ratio",
        ],
    ),
    (
        "it tunes Erlang's runtime and sockets",
        &[
            "*delegate_count",
            "background_gc_*",
            "credentials_obfuscation.*",
            "default_worker_pool_size",
            "erlang.*",
            "hipe_compile",
            "initial_frame_max",
            "memory_monitor_interval",
            "num_acceptors.*",
            "reverse_dns_lookups",
            "socket_writer.*",
            "sysmon_handler.*",
            "tcp_listen_options*",
            "vhost_restart_strategy",
            "vm_memory_calculation_strategy",
        ],
    ),
    (
        "it tunes how RabbitMQ gathers statistics",
        &[
            "*.filter_aggregated_queue_metrics_pattern",
            "collect_statistics*",
            "management.db_cache_multiplier",
            "management.disable_stats",
            "management.enable_queue_totals",
            "management.rates_mode",
            "management.sample_retention_policies.*",
            "management_agent.*",
        ],
    ),
    (
        "WeirMQ's TLS has no such choice, and never renegotiates",
        &[
            "*.bypass_pem_cache",
            "*.client_renegotiation",
            "*.dh",
            "*.dhfile",
            "*.honor_cipher_order",
            "*.honor_ecc_order",
            "*.log_alert",
            "*.log_level",
            "*.reuse_sessions",
            "*.secure_renegotiate",
        ],
    ),
    (
        "WeirMQ's HTTP server has no such setting",
        &[
            "*.backlog",
            "*.compress",
            "*.idle_timeout",
            "*.inactivity_timeout",
            "*.max_keepalive",
            "*.request_timeout",
            "*.shutdown_timeout",
            "management.csp.*",
            "management.headers.*",
            "management.hsts.*",
            "management.http.*",
            "management.http_log_dir",
            "management.require_auth_for_api_reference",
        ],
    ),
    ("WeirMQ's name and banner are fixed", &["product.*", "motd_file"]),
];

/// Why a key in lower case is ignored, if it is one of RabbitMQ's that can be.
pub(super) fn reason_to_ignore(key: &str) -> Option<&'static str> {
    let matches = |pattern: &&str| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(end), _) => key.ends_with(end),
        (_, Some(start)) => key.starts_with(start),
        _ => key == *pattern,
    };
    IGNORED.iter().find(|(_, patterns)| patterns.iter().any(matches)).map(|(reason, _)| *reason)
}
