//! The metrics of the broker as a whole.

use prometheus_client::encoding::text;
use prometheus_client::registry::Registry;
use weirmq_cluster::MemberRow;
use weirmq_core::{Activity, Counts, Lateness};

use super::encode::{Histogram, Kind, Metric, labels};
use super::objects::{Groups, Subject};
use super::scope::Scope;
use crate::forms::{RABBITMQ_VERSION, VERSION};
use crate::http::quorum::NodeState;
use crate::http::writer::Writer;
use crate::http::{App, Problem, auth, cluster, nodes, quorum};

/// Name, help and value.
type Figure = (&'static str, &'static str, u64);

fn write_figures(out: &mut Writer, scope: &Scope, families: &[&str], kind: Kind, figures: &[Figure]) {
    for (name, help, value) in figures {
        if let Some(name) = scope.name(name, families) {
            Metric::begin(out, &name, help, kind).series(out, "", value);
        }
    }
}

pub(super) async fn write(app: &App, out: &mut Writer, scope: &Scope, groups: &Groups) -> Result<(), Problem> {
    let (cluster_name, activity, lateness) = {
        let broker = app.engine.lock();
        (broker.hub().cluster_name().to_owned(), *broker.hub().activity(), *broker.hub().lateness())
    };
    let version = ("weirmq_version", VERSION);
    let identity = [
        ("rabbitmq_node", app.node.name()),
        ("rabbitmq_cluster", &cluster_name),
        ("rabbitmq_endpoint", scope.endpoint()),
        version,
    ];
    Metric::begin(out, "rabbitmq_identity_info", "The broker's names", Kind::Gauge).series(out, &labels(&identity), 1);
    let build = labels(&[("rabbitmq_version", RABBITMQ_VERSION), version]);
    Metric::begin(out, "rabbitmq_build_info", "The broker's versions", Kind::Gauge).series(out, &build, 1);
    write_resources(app, out, scope).await;
    write_figures(out, scope, &["connection_churn_metrics"], Kind::Counter, &churn(&activity));
    write_logins(app, out, scope);
    if scope.is_detailed() {
        return Ok(());
    }
    let (delivering, publishing) = (&groups.sum(Subject::Queue).counts, &groups.sum(Subject::Exchange).counts);
    write_figures(out, scope, &[], Kind::Gauge, &populations(groups));
    write_figures(out, scope, &[], Kind::Counter, &published(publishing, &activity));
    write_figures(out, scope, &[], Kind::Counter, &delivered(delivering));
    write_members(app, out, scope);
    write_drops(out, publishing, delivering);
    write_histograms(app, out, &activity, &lateness)
}

#[rustfmt::skip]
async fn write_resources(app: &App, out: &mut Writer, scope: &Scope) {
    let (resources, admission, roster) = (app.engine.resources(), &app.node.admission, app.roster());
    let unreachable = (roster.members.len() - roster.online.len()) as u64;
    let (measured, sockets) = (resources.measured, admission.amqp_connections() as u64);
    let (uptime_ms, is_full) = (app.node.started.elapsed().as_millis() as u64, sockets >= admission.amqp_limit as u64);
    let mut used = vec![
        ("rabbitmq_process_resident_memory_bytes", "Memory in use", measured.memory_bytes),
        ("rabbitmq_disk_space_available_bytes", "Free space for the data directory", measured.disk_free_bytes),
        ("rabbitmq_process_open_tcp_sockets", "Open AMQP sockets", sockets),
    ];
    let files = nodes::open_files(app).await;
    used.extend(files.map(|count| ("rabbitmq_process_open_fds", "Open files and sockets", count as u64)));
    write_figures(out, scope, &["node_coarse_metrics"], Kind::Gauge, &used);
    write_figures(out, scope, &["node_metrics"], Kind::Gauge, &[
        ("rabbitmq_resident_memory_limit_bytes", "The memory high watermark", measured.memory_limit_bytes),
        ("rabbitmq_disk_space_available_limit_bytes", "The limit on free space", measured.disk_limit_bytes),
        ("rabbitmq_process_max_fds", "The limit on open files", admission.file_limit),
        ("rabbitmq_process_max_tcp_sockets", "The limit on AMQP sockets", admission.amqp_limit as u64),
        ("rabbitmq_erlang_uptime_seconds", "The time since the start", uptime_ms / 1000),
    ]);
    write_figures(out, scope, &[], Kind::Gauge, &[
        ("rabbitmq_alarms_memory_used_watermark", "1 during a memory alarm", resources.has_memory_alarm().into()),
        ("rabbitmq_alarms_free_disk_space_watermark", "1 during a disk alarm", resources.has_disk_alarm().into()),
        ("rabbitmq_alarms_file_descriptor_limit", "1 while new connections are refused", is_full.into()),
        ("rabbitmq_unreachable_cluster_peers_count", "Other nodes that do not answer", unreachable),
        ("weirmq_data_bytes", "The size of the data directory", app.engine.usage().total_bytes()),
        ("weirmq_uptime_seconds", "The time since the start", uptime_ms / 1000),
    ]);
}

fn write_members(app: &App, out: &mut Writer, scope: &Scope) {
    let Some(overview) = app.node.member.as_ref().map(|member| member.overview()) else { return };
    let figures = [
        ("weirmq_cluster_has_leader", "1 while this node knows of a leader", overview.leader.is_some().into()),
        ("weirmq_cluster_is_leader", "1 while this node leads", app.node.leads().into()),
        ("weirmq_cluster_spare_nodes", "How many more nodes can be lost", quorum::spare_nodes(&overview) as u64),
        ("weirmq_cluster_term", "Rises with each election", overview.term),
    ];
    write_figures(out, scope, &[], Kind::Gauge, &figures);
    let changes = ("weirmq_cluster_elections", "Elections that this node has seen won", overview.leader_changes);
    write_figures(out, scope, &[], Kind::Counter, &[changes]);
    let mut write = |name, help, value: fn(&MemberRow) -> Option<u64>| {
        let metric = Metric::begin(out, name, help, Kind::Gauge);
        for (row, value) in overview.members.iter().filter_map(|row| Some((row, value(row)?))) {
            metric.series(out, &labels(&[("member", &row.name), ("role", cluster::role_name(row.role))]), value);
        }
    };
    write("weirmq_cluster_member_running", "1 while the member answers", |row| Some(row.is_running.into()));
    write("weirmq_cluster_member_ok", "1 while it votes, has caught up and reaches the others", |row| {
        Some((NodeState::of(row) == NodeState::Ok).into())
    });
    write("weirmq_cluster_member_lag_bytes", "How much it lacks of the leader's log", |row| row.lag_bytes);
    write("weirmq_cluster_member_clock_skew_milliseconds", "How far its clock is from this node's", |row| {
        row.clock_skew_ms.map(i64::unsigned_abs)
    });
}

fn churn(activity: &Activity) -> [Figure; 7] {
    [
        ("rabbitmq_connections_opened", "Connections opened", activity.connections_opened),
        ("rabbitmq_connections_closed", "Connections closed", activity.connections_closed),
        ("rabbitmq_channels_opened", "Channels opened", activity.channels_opened),
        ("rabbitmq_channels_closed", "Channels closed", activity.channels_closed),
        ("rabbitmq_queues_declared", "Declarations of queues, new or not", activity.queues_declared),
        ("rabbitmq_queues_created", "Queues created", activity.queues_created),
        ("rabbitmq_queues_deleted", "Queues deleted", activity.queues_deleted),
    ]
}

fn write_logins(app: &App, out: &mut Writer, scope: &Scope) {
    let attempts = auth::attempts(app);
    let mut write = |name, help, count: fn(u64, u64) -> u64| {
        let Some(name) = scope.name(name, &["auth_attempt_metrics"]) else { return };
        let metric = Metric::begin(out, &name, help, Kind::Counter);
        for (protocol, accepted, refused) in attempts {
            metric.series(out, &labels(&[("protocol", protocol)]), count(accepted, refused));
        }
    };
    write("rabbitmq_auth_attempts", "Logins tried", |accepted, refused| accepted + refused);
    write("rabbitmq_auth_attempts_succeeded", "Logins accepted", |accepted, _| accepted);
    write("rabbitmq_auth_attempts_failed", "Logins refused", |_, refused| refused);
}

fn populations(groups: &Groups) -> [Figure; 6] {
    let (queues, channels) = (groups.sum(Subject::Queue), groups.sum(Subject::Channel));
    [
        ("rabbitmq_connections", "Open connections", groups.sum(Subject::Connection).objects),
        ("rabbitmq_channels", "Open channels", channels.objects),
        ("rabbitmq_queues", "Queues", queues.objects),
        ("rabbitmq_consumers", "Consumers", queues.consumers),
        ("rabbitmq_global_consumers", "Consumers", queues.consumers),
        ("rabbitmq_global_publishers", "Open channels that have published", channels.publishers),
    ]
}

#[rustfmt::skip]
fn published(counts: &Counts, activity: &Activity) -> [Figure; 6] {
    [
        ("rabbitmq_global_messages_received", "Messages from publishers", counts.published),
        ("rabbitmq_global_messages_received_confirm", "Those that asked for a confirm", activity.confirms_asked),
        ("rabbitmq_global_messages_confirmed", "Messages confirmed to publishers", activity.confirms_sent),
        ("rabbitmq_global_messages_routed", "Copies routed to queues", counts.routed),
        ("rabbitmq_global_messages_unroutable_dropped", "Unroutable messages that were dropped", counts.unroutable),
        ("rabbitmq_global_messages_unroutable_returned", "Unroutable messages that were returned", counts.returned),
    ]
}

#[rustfmt::skip]
fn delivered(counts: &Counts) -> [Figure; 12] {
    [
        ("rabbitmq_global_messages_delivered", "Messages delivered or fetched", counts.handed_out()),
        ("rabbitmq_global_messages_delivered_consume_manual_ack", "Deliveries that need an ack", counts.delivered),
        ("rabbitmq_global_messages_delivered_consume_auto_ack", "Deliveries that need none", counts.delivered_no_ack),
        ("rabbitmq_global_messages_delivered_get_manual_ack", "Gets that need an ack", counts.got),
        ("rabbitmq_global_messages_delivered_get_auto_ack", "Gets that need none", counts.got_no_ack),
        ("rabbitmq_global_messages_get_empty", "Gets that found nothing", counts.got_empty),
        ("rabbitmq_global_messages_redelivered", "Redeliveries", counts.redelivered),
        ("rabbitmq_global_messages_acknowledged", "Acknowledgements", counts.acked),
        ("rabbitmq_global_messages_dead_lettered_expired", "Messages that expired", counts.expired),
        ("rabbitmq_global_messages_dead_lettered_rejected", "Messages that consumers rejected", counts.rejected),
        ("rabbitmq_global_messages_dead_lettered_maxlen", "Messages that a length limit pushed out", counts.overflowed),
        ("rabbitmq_global_messages_dead_lettered_delivery_limit", "Messages out of attempts", counts.exhausted),
    ]
}

fn write_drops(out: &mut Writer, publishing: &Counts, delivering: &Counts) {
    let metric =
        Metric::begin(out, "weirmq_messages_dropped", "Messages that no consumer will get, by reason", Kind::Counter);
    for (reason, count) in [
        ("unroutable", publishing.unroutable),
        ("duplicate", publishing.duplicates + delivering.duplicates),
        ("queue_full", delivering.refused),
        ("dead_letter_unroutable", delivering.dead_letters_dropped),
        ("no_dead_letter_exchange", delivering.discarded),
    ] {
        metric.series(out, &labels(&[("reason", reason)]), count);
    }
}

fn write_histograms(app: &App, out: &mut Writer, activity: &Activity, lateness: &Lateness) -> Result<(), Problem> {
    let bounds = &Activity::SIZE_BOUNDS.map(|bytes| bytes.to_string());
    let sizes = Histogram { bounds, counts: &activity.sizes, sum: activity.published_bytes as f64 };
    sizes.write(out, "rabbitmq_message_size_bytes", "The sizes of published bodies");

    let bounds = &Lateness::BOUNDS_MS.map(|bound_ms| format!("{:?}", bound_ms as f64 / 1000.0));
    let timers = Histogram { bounds, counts: &lateness.counts, sum: lateness.total_ms as f64 / 1000.0 };
    timers.write(out, "weirmq_timer_lateness_seconds", "How late timers have fired");

    let (mut registry, mut syncs) = (Registry::default(), String::new());
    let help = "The time to write and sync a batch of the journal, and in a cluster to commit it";
    registry.register("weirmq_sync_seconds", help, app.engine.sync_seconds.clone());
    text::encode_registry(&mut syncs, &registry).map_err(Problem::unavailable)?;
    out.text(&syncs);
    Ok(())
}
