//! What Prometheus scrapes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::*;

fn scrape(server: &Server, path: &str) -> String {
    let (status, _, text) = server.fetch(path);
    assert_eq!(status, 200, "{text}");
    text
}

#[track_caller]
fn assert_has(text: &str, lines: &[&str]) {
    let missing: Vec<_> = lines.iter().filter(|line| !text.lines().any(|found| found == **line)).collect();
    assert!(missing.is_empty(), "{missing:?}\n{text}");
}

#[test]
fn metrics_have_rabbitmqs_names_and_escape_their_labels() {
    let server = Server::start();
    server.declare("a%22b%5C", json!({}));
    server.publish("a\"b\\", "", json!({}));
    server.publish("nowhere", "", json!({}));
    server.publish("later", "", json!({"x-opt-delivery-delay": 3_600_000}));
    let totals = server.request("GET", "/metrics", &[], b"").2;
    for line in [
        "rabbitmq_queue_messages_ready 1",
        "rabbitmq_global_messages_received_total 3",
        "weirmq_scheduled_messages 1",
        "weirmq_messages_dropped_total{reason=\"unroutable\"} 1",
    ] {
        assert!(totals.lines().any(|found| found == line), "{line}\n{totals}");
    }
    assert!(
        totals.contains("weirmq_sync_seconds_bucket")
            && totals.contains("weirmq_timer_lateness_seconds_bucket{le=\"+Inf\"}")
    );
    let each = server.fetch("/metrics/per-object").2;
    assert!(each.contains(r#"rabbitmq_queue_messages{vhost="/",queue="a\"b\\"} 1"#), "{each}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_figures_of_rabbitmqs_dashboard_follow_what_clients_do() {
    let server = Server::start();
    for queue in ["q", "q", "gone"] {
        server.declare(queue, json!({}));
    }
    server.must("DELETE", "/queues/%2F/gone", Value::Null);
    let closed = server.broker().connect().await.unwrap();
    fill(&confirming(&closed).await, ("", "q"), 2, 100).await;
    closed.close(200, "".into()).await.unwrap();
    assert!(server.connect_as("guest:wrong", "%2F").await.is_err());
    let (publishing, consuming) = (server.channel().await, server.channel().await);
    fill(&publishing, ("", "q"), 1, 101).await;
    let _consumer =
        consuming.basic_consume("q".into(), "".into(), Default::default(), Default::default()).await.unwrap();
    let totals = scrape(&server, "/metrics");
    assert_has(
        &totals,
        &[
            "rabbitmq_connections_opened_total 3",
            "rabbitmq_connections_closed_total 1",
            "rabbitmq_channels_opened_total 3",
            "rabbitmq_channels_closed_total 1",
            "rabbitmq_queues_declared_total 3",
            "rabbitmq_queues_created_total 2",
            "rabbitmq_queues_deleted_total 1",
            "rabbitmq_global_publishers 1",
            "rabbitmq_global_consumers 1",
            "rabbitmq_global_messages_received_confirm_total 3",
            "rabbitmq_global_messages_confirmed_total 3",
            "rabbitmq_channel_messages_published_total 3",
            "rabbitmq_message_size_bytes_bucket{le=\"100\"} 2",
            "rabbitmq_message_size_bytes_bucket{le=\"1000\"} 3",
            "rabbitmq_message_size_bytes_sum 301",
            "rabbitmq_auth_attempts_failed_total{protocol=\"amqp091\"} 1",
        ],
    );
    for start in ["rabbitmq_build_info{rabbitmq_version=\"4.2.", "rabbitmq_erlang_uptime_seconds "] {
        assert!(totals.lines().any(|line| line.starts_with(start)), "{start}");
    }
    assert!(totals.contains("rabbitmq_endpoint=\"aggregated\""));
    let churn = &server.get("/overview")["churn_rates"];
    assert_eq!([&churn["connection_created"], &churn["channel_closed"], &churn["queue_created"]], [3, 1, 2]);

    // Prometheus refuses a scrape that names a metric or a series twice.
    let each = scrape(&server, "/metrics/per-object");
    let names: Vec<_> = each.lines().map(|line| line.rsplit_once(' ').unwrap().0).collect();
    assert_eq!(BTreeSet::from_iter(&names).len(), names.len());
    assert_eq!(names.iter().filter(|name| name.starts_with("rabbitmq_channel_consumers{")).count(), 2);
}

#[test]
fn detailed_metrics_have_only_the_families_and_the_vhosts_that_are_asked_for() {
    let server = Server::start();
    server.must("PUT", "/vhosts/other", json!({}));
    server.must("PUT", "/queues/other/elsewhere", json!({}));
    server.declare("q", json!({"x-queue-type": "quorum"}));
    server.publish("q", "", json!({}));
    let series = |query: &str| {
        let text = scrape(&server, &format!("/metrics/detailed?{query}"));
        let is_own =
            |line: &&str| !["#", "rabbitmq_identity_info", "rabbitmq_build_info"].iter().any(|it| line.starts_with(it));
        text.lines().filter(is_own).map(str::to_owned).collect::<Vec<_>>()
    };
    assert_eq!(
        series("family=queue_coarse_metrics&family=ra_metrics&family=vhost_status&vhost=%2F&vhost=missing"),
        [
            r#"rabbitmq_detailed_queue_messages{vhost="/",queue="q"} 1"#,
            r#"rabbitmq_detailed_queue_messages_ready{vhost="/",queue="q"} 1"#,
            r#"rabbitmq_detailed_queue_messages_unacked{vhost="/",queue="q"} 0"#,
            concat!(
                r#"rabbitmq_detailed_queue_info{vhost="/",queue="q","#,
                r#"queue_type="rabbit_quorum_queue",membership="leader"} 1"#
            ),
            r#"rabbitmq_cluster_vhost_status{vhost="/"} 1"#,
        ]
    );
    assert_eq!(series("family=queue_consumer_count").len(), 4);
    assert_eq!([series(""), series("family=queue_metrics&vhost=missing")].concat(), [""; 0]);
    assert_eq!(server.request("GET", "/metrics/detailed", &[], b"").0, 401);
}

#[test]
fn metrics_can_be_per_object_by_default_and_then_need_a_login() {
    let server = Server::with_config("prometheus.return_per_object_metrics = true");
    server.declare("q", json!({}));
    assert_has(&scrape(&server, "/metrics"), &[r#"rabbitmq_queue_messages{vhost="/",queue="q"} 0"#]);
    assert_eq!(server.request("GET", "/metrics", &[], b"").0, 401);
}
