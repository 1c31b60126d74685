//! Measures a private broker on loopback, at full scale: `weirmq-bench [SCENARIO]…`. It needs Linux.
//!
//! The broker is the `weirmq` beside this program, or `WEIRMQ_BIN`. `SCALE=0.1` runs a tenth of each count.
//! `stream` and `ordinary-day` also measure the broker at `OTHER_AMQP_URL`, if that is set. The second needs its
//! process's id in `OTHER_PID`, and takes `QUEUE_TYPE=classic`.

mod backlogs;
mod backups;
mod broker;
mod client;
mod cluster;
mod crowds;
mod elections;
mod fairness;
mod features;
mod handovers;
mod large_bodies;
mod neighbours;
mod ordinary;
mod repeats;
mod stalls;
mod streams;
mod traces;
mod watermark;
mod workers;

const SCENARIOS: [(&str, fn()); 43] = [
    ("ordinary-day", ordinary::day),
    ("backlog", backlogs::backlog),
    ("parked", backlogs::parked),
    ("random-ttl", backlogs::random_ttl),
    ("many-queues", backlogs::many_queues),
    ("transient", backlogs::transient),
    ("idle", backlogs::idle),
    ("timer-burst", stalls::timer_burst),
    ("replay", stalls::replay),
    ("api", stalls::api),
    ("backup", backups::backup),
    ("quiet-queues", crowds::quiet_queues),
    ("policies", crowds::policies),
    ("users", crowds::users),
    ("expiring-queues", crowds::expiring_queues),
    ("topic-bindings", crowds::topic_bindings),
    ("header-bindings", crowds::header_bindings),
    ("leaving", crowds::leaving),
    ("transactions", crowds::transactions),
    ("wide-fanout", crowds::wide_fanout),
    ("priorities", crowds::priorities),
    ("failed-handler", crowds::failed_handler),
    ("small-container", large_bodies::small_container),
    ("mixes", watermark::mixes),
    ("large-scheduled", large_bodies::scheduled),
    ("kept-dead-letters", large_bodies::kept_dead_letters),
    ("schedule-ids", features::schedule_ids),
    ("deduplication", features::deduplication),
    ("ordering", features::ordering),
    ("pacing", features::pacing),
    ("topics", features::topics),
    ("fair", fairness::rates),
    ("fair-backlog", fairness::backlog),
    ("repeats", repeats::repeats),
    ("stream", streams::rates),
    ("stream-readers", streams::readers),
    ("trace", traces::trace),
    ("bystander", neighbours::bystander),
    ("scrape", neighbours::scrape),
    ("handover", handovers::handover),
    ("failover", handovers::with_backlog),
    ("elections", elections::under_load),
    ("workers", workers::ladder),
];

fn scaled(count: u64) -> u64 {
    (count as f64 * std::env::var("SCALE").map_or(1.0, |scale| scale.parse().expect("SCALE is a number"))) as u64
}

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let names = SCENARIOS.map(|(name, _)| name);
    if wanted.iter().any(|name| !names.contains(&name.as_str())) {
        eprintln!("usage: weirmq-bench [{}]...", names.join(" | "));
        std::process::exit(2);
    }
    broker::end_brokers_on_panic();
    for (name, run) in
        SCENARIOS.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        println!("{name}");
        run();
    }
}
