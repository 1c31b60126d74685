//! How long a publisher with the Rust library waits when a cluster's leader is stopped, killed or frozen.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use tokio::runtime::Runtime;
use weirmq_client::{Broker, Message, Outcome, Publisher};

use crate::backlogs::park;
use crate::broker::{Process, signal};
use crate::client::Client;
use crate::cluster::{Cluster, NODES};
use crate::scaled;

/// So many tasks each wait for one confirm at a time.
const SENDERS: usize = 16;

pub(crate) fn handover() {
    let (mut cluster, runtime) = (Cluster::start(), Runtime::new().unwrap());
    let arguments = json!({"x-message-deduplication": true, "x-cache-ttl": 3_600_000});
    cluster.nodes[cluster.settle()].declare("q", arguments);
    let confirmed = Arc::<AtomicU64>::default();
    for signal in ["-TERM", "-KILL"] {
        let mut waits = HashMap::<bool, Vec<u64>>::new();
        for round in 0..scaled(18) as usize {
            // It begins at the leader, at the node after it, and at the one before it in turn.
            let (leader, is_direct) = (cluster.settle(), round % NODES == 0);
            let urls = (0..NODES).map(|step| cluster.nodes[(leader + round + step) % NODES].url());
            let publisher = runtime.block_on(Publisher::connect(&Broker::cluster(urls).unwrap())).unwrap();
            let sending = (0..SENDERS).map(|_| runtime.spawn(longest_wait(publisher.clone(), confirmed.clone())));
            let sending: Vec<_> = sending.collect();
            sleep(Duration::from_millis(500));
            cluster.nodes[leader].stop(signal);
            sleep(Duration::from_millis(1000));
            runtime.block_on(publisher.close());
            let longest = sending.into_iter().map(|task| runtime.block_on(task).unwrap()).max().unwrap();
            waits.entry(is_direct).or_default().push(longest.as_millis() as u64);
            cluster.nodes[leader] = cluster.launch(leader);
            sleep(Duration::from_millis(1000));
        }
        for (place, is_direct) in [("the leader", true), ("a follower", false)] {
            let mut waits = waits.remove(&is_direct).unwrap_or_default();
            waits.sort_unstable();
            println!(
                "  kill {signal}, connected to {place}: the longest wait for a confirm in each round, in ms: {waits:?}"
            );
        }
    }
    let stored = cluster.nodes[cluster.settle()].count("q", "messages");
    assert_eq!(stored, confirmed.load(Ordering::Relaxed));
    println!("  {stored} messages were confirmed, and as many are stored");
}

/// The leader is frozen or killed while it holds a deep queue, and then a long schedule.
pub(crate) fn with_backlog() {
    lose_leaders("waiting", |leader, count| Client::connect(leader).publish(count, |_, _| {}));
    lose_leaders("scheduled", park);
}

/// `fill` publishes so many messages, and returns their rate.
fn lose_leaders(kind: &str, fill: fn(&Process, u64) -> f64) {
    let (mut cluster, runtime, count) = (Cluster::start(), Runtime::new().unwrap(), scaled(20_000_000));
    let first = &cluster.nodes[cluster.settle()];
    first.declare("q", json!({}));
    let rate = fill(first, count);
    let peaks_mb: Vec<_> = cluster.nodes.iter().map(|node| node.peak_mb()).collect();
    println!("  {count} {kind} at {rate:.0}/s; the nodes' memory, in MB: {peaks_mb:?}");
    for how in ["-STOP", "-KILL"].repeat(3) {
        let leader = cluster.settle();
        let followers = (1..NODES).map(|step| cluster.nodes[(leader + step) % NODES].url());
        let publisher = runtime.block_on(Publisher::connect(&Broker::cluster(followers).unwrap())).unwrap();
        let sending = runtime.spawn(longest_wait(publisher.clone(), Arc::default()));
        sleep(Duration::from_millis(500));
        signal(cluster.nodes[leader].pid(), how);
        sleep(Duration::from_secs(2));
        runtime.block_on(publisher.close());
        println!("  kill {how}: the longest wait for a confirm was {:.0?}", runtime.block_on(sending).unwrap());
        cluster.nodes[leader].stop("-KILL");
        cluster.nodes[leader] = cluster.launch(leader);
        sleep(Duration::from_secs(2));
    }
}

/// Sends one message after another until the publisher is closed.
async fn longest_wait(publisher: Publisher, confirmed: Arc<AtomicU64>) -> Duration {
    let (mut longest, mut last) = (Duration::ZERO, Instant::now());
    while let Ok(receipt) = publisher.send("q", Message::new([0; 100])).await {
        assert_eq!(receipt.await, Outcome::Confirmed);
        confirmed.fetch_add(1, Ordering::Relaxed);
        longest = longest.max(last.elapsed());
        last = Instant::now();
    }
    longest
}
