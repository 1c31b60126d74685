//! What a backup of a large backlog costs the broker and its other clients.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::broker::{Broker, anonymous_bytes, binary};
use crate::client::Client;
use crate::scaled;
use crate::stalls::{percentile, probe};

pub(crate) fn backup() {
    let (mut broker, count) = (Broker::start(json!({})), scaled(20_000_000));
    let directory = tempfile::tempdir().unwrap();
    broker.declare("durable", json!({}));
    Client::connect(&broker).publish(count, |_, _| {});
    sleep(Duration::from_secs(3));
    broker.peak_mb();
    println!("  {count} waiting: {} MB of memory, {} MB of disk", broker.peak_mb(), broker.disk_mb());
    measure("the first backup", &broker, directory.path(), count);
    Client::connect(&broker).publish(count / 100, |_, _| {});
    measure("again, with 1% more", &broker, directory.path(), count + count / 100);
    broker.restart("-KILL");
    measure("again, after a restart", &broker, directory.path(), count + count / 100);
}

fn measure(what: &str, broker: &Broker, directory: &Path, least_messages: u64) {
    let (is_done, mut outcome) = (AtomicBool::new(false), None);
    let (deliveries, confirms) = scope(|scope| {
        let confirms = scope.spawn(|| confirm_times(broker, &is_done));
        let deliveries = probe(broker, || outcome = Some(run(broker, directory)));
        is_done.store(true, Ordering::Relaxed);
        (deliveries, confirms.join().unwrap())
    });
    let (summary, peak_mb) = outcome.unwrap();
    assert!(summary["messages"].as_u64().unwrap() >= least_messages, "{summary}");
    let [copied_mb, all_mb] = ["copied_bytes", "bytes"].map(|field| summary[field].as_u64().unwrap() / 1_000_000);
    println!("  {what}: {deliveries}");
    println!(
        "    another queue's confirms: p99 {:.1?}, max {:.1?}",
        percentile(&confirms, 99),
        confirms[confirms.len() - 1],
    );
    println!("    copied {copied_mb} of {all_mb} MB, with {peak_mb} MB of memory in the command");
}

/// What the command prints, and its peak of anonymous memory.
fn run(broker: &Broker, directory: &Path) -> (Value, u64) {
    let mut command = Command::new(binary());
    command.args(["backup", "--json", "--url", &broker.http]).arg(directory).stdout(Stdio::piped());
    let (mut child, mut peak_bytes) = (command.spawn().unwrap(), 0);
    while child.try_wait().unwrap().is_none() {
        peak_bytes = peak_bytes.max(anonymous_bytes(child.id()).unwrap_or(0));
        sleep(Duration::from_millis(20));
    }
    (serde_json::from_reader(child.stdout.take().unwrap()).expect("the backup succeeds"), peak_bytes / 1_000_000)
}

/// How long a persistent message waits for its confirm, if one is due every millisecond. Sorted.
fn confirm_times(broker: &Broker, is_done: &AtomicBool) -> Vec<Duration> {
    let (mut client, mut times) = (Client::connect(broker), Vec::new());
    while !is_done.load(Ordering::Relaxed) {
        let began = Instant::now();
        client.publish(1, |_, draft| "durable".clone_into(&mut draft.key));
        times.extend(std::iter::successors(Some(began.elapsed()), |left| left.checked_sub(Duration::from_millis(1))));
        sleep(Duration::from_millis(1));
    }
    times.sort();
    times
}
