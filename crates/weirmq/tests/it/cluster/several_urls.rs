//! The library, the shovel and the command line, given the URLs of all nodes.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use weirmq_client::{Broker, Delivery, Message, Outcome, Publisher, Queue, Verdict, Worker};

use super::*;
use crate::backup::Load;
use crate::harness::{Background, FIXED_PORT, finish, weirmq};

const KEYS: u64 = 7;

impl Cluster {
    /// Its nodes come back on the same ports.
    fn with_fixed_ports() -> Self {
        Self::whole(configs("").map(|config| {
            let (amqp, http) = (free_port(), free_port());
            let listeners = format!("{FIXED_PORT} = 127.0.0.1:{amqp}\nmanagement.tcp.ip = 127.0.0.1");
            Server::with_config(&format!("{config}\n{listeners}\nmanagement.tcp.port = {http}"))
        }))
    }

    /// All nodes, beginning with this one.
    fn urls(&self, scheme: &str, first: usize) -> String {
        [0, 1, 2].map(|step| self.nodes[(first + step) % 3].url(scheme)).join(",")
    }

    /// Ends the leader, calls `meanwhile`, and starts it again.
    fn lose_leader(&mut self, signal: Signal, meanwhile: impl FnOnce()) {
        let leader = self.await_leader();
        self.nodes[leader].stop(signal);
        meanwhile();
        self.nodes[leader].start_again();
    }

    /// Unlike `await_whole`, this allows for the lag that a load brings.
    fn await_leader(&self) -> usize {
        eventually(|| {
            let leaders = self.nodes.each_ref().map(|node| leader_in(&view_of(node)));
            leaders[0].filter(|_| leaders.iter().all(|leader| *leader == leaders[0]))
        })
    }
}

/// Publishes the numbers from zero on, with many unconfirmed, until it is told to stop. Returns how many.
async fn publish_numbers(publisher: Publisher, is_over: Arc<AtomicBool>) -> u64 {
    let mut receipts = Vec::new();
    while !is_over.load(SeqCst) {
        let number = receipts.len() as u64;
        let message = Message::new(number.to_string()).header("key", (number % KEYS).to_string().as_str());
        receipts.push(publisher.send("q", message).await.unwrap());
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    let outcomes = futures_util::future::join_all(receipts).await;
    assert!(outcomes.iter().all(|outcome| *outcome == Outcome::Confirmed));
    outcomes.len() as u64
}

#[test]
fn a_publisher_and_a_worker_lose_nothing_and_reorder_no_key_while_leaders_are_killed() {
    let (mut cluster, runtime) = (Cluster::with_fixed_ports(), tokio::runtime::Runtime::new().unwrap());
    let first = cluster.await_whole();
    let broker =
        Broker::cluster(cluster.urls("amqp", first).split(',').map(|url| format!("{url}?heartbeat=2"))).unwrap();
    // For each key, the numbers in the order in which they were first handled.
    let (handled, is_over) = (Arc::new(Mutex::new(BTreeMap::<u64, Vec<u64>>::new())), Arc::<AtomicBool>::default());
    let (busy_keys, overlaps) = (Arc::<AtomicU64>::default(), Arc::<AtomicU64>::default());
    let shared = (handled.clone(), busy_keys, overlaps.clone());
    let handler = move |delivery: Delivery| {
        let (handled, busy_keys, overlaps) = shared.clone();
        async move {
            let number: u64 = delivery.json().unwrap();
            let bit = 1 << (number % KEYS);
            overlaps.fetch_add(u64::from(busy_keys.fetch_or(bit, SeqCst) & bit != 0), SeqCst);
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..8))).await;
            let mut handled = handled.lock();
            let numbers = handled.entry(number % KEYS).or_default();
            if !numbers.contains(&number) {
                numbers.push(number);
            }
            busy_keys.fetch_and(!bit, SeqCst);
            Verdict::Done
        }
    };
    let worker = || {
        let queue = Queue::new("q")
            .argument("x-ordering-key", "header:key")
            .argument("x-message-deduplication", true)
            .argument("x-cache-ttl", 3_600_000);
        let key = |delivery: &Delivery| delivery.header_text("key").map(str::to_owned);
        Worker::new(&broker, queue).consumers(2).concurrency(4).key(key)
    };
    let running = eventually(|| runtime.block_on(worker().start(handler.clone())).ok());
    let publisher = eventually(|| runtime.block_on(Publisher::connect(&broker)).ok());
    let publishing = runtime.spawn(publish_numbers(publisher, is_over.clone()));

    let count = || handled.lock().values().map(Vec::len).sum::<usize>() as u64;
    let progress = || {
        let before = count();
        eventually(|| (count() >= before + 100).then_some(()));
    };
    // A machine that vanishes closes no connection.
    progress();
    cluster.nodes[first].signal(Signal::STOP);
    progress();
    cluster.nodes[first].crash();
    for signal in [Signal::KILL, Signal::TERM, Signal::KILL] {
        progress();
        cluster.lose_leader(signal, progress);
    }
    is_over.store(true, SeqCst);
    let published = runtime.block_on(publishing).unwrap();
    eventually(|| (count() >= published).then_some(()));
    runtime.block_on(running.shutdown());
    let expected = (0..KEYS).map(|key| (key, (key..published).step_by(KEYS as usize).collect()));
    assert_eq!((&*handled.lock(), overlaps.load(SeqCst)), (&expected.collect(), 0));
}

#[test]
fn the_shovel_and_the_command_line_go_on_through_other_nodes() {
    let mut cluster = Cluster::with_fixed_ports();
    let mut definitions = Load::definitions();
    definitions["bindings"].as_array_mut().unwrap()[0]["destination"] = "source".into();
    definitions["queues"].as_array_mut().unwrap().push(json!({"name": "source", "durable": true}));
    must_with_retries(&cluster.nodes[0], "POST", "/definitions/%2F", definitions);
    let leader = cluster.await_whole();
    let (amqp, http) = (cluster.urls("amqp", leader), cluster.urls("http", leader));
    let run = |words: &str| finish(weirmq().env("WEIRMQ_URL", &http).args(words.split(' ')), "");
    let count = |queue: &str| {
        let (succeeded, output, errors) = run(&format!("queues show {queue} --json"));
        assert!(succeeded, "{errors}");
        serde_json::from_str::<Value>(&output).unwrap()["messages"].as_u64().unwrap()
    };
    let progress = || {
        let before = count("left");
        eventually(|| (count("left") >= before + 50).then_some(()));
    };
    let mut shovel = weirmq();
    shovel.args(["shovel", "--from", &amqp, "--from-queue", "source", "--to", &amqp, "--to-queue", "left"]);
    let shovel = Background::start(shovel.stdout(Stdio::null()).stderr(Stdio::null()));
    let load = Load::start(Broker::new(&amqp).unwrap());
    for _ in 0..2 {
        progress();
        cluster.lose_leader(Signal::KILL, progress);
    }
    let confirmed = load.progress();
    drop(load);
    eventually(|| (count("source") == 0 && count("left") == count("right")).then_some(()));
    Load::assert_held(&cluster.nodes[0], confirmed);
    drop(shovel);

    cluster.nodes[leader].signal(Signal::STOP);
    let (succeeded, _, errors) =
        eventually(|| Some(run("queues declare past-the-frozen")).filter(|run| !run.2.contains("may or may not")));
    assert!(succeeded, "{errors}");
}

/// Stands for a node that is ready, and ends each other request with this answer. Returns its URL and those requests.
fn failing_node(answer: &'static str) -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<String>>>::default());
    let (url, seen) = (format!("http://{}", listener.local_addr().unwrap()), requests.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let first = lines.next().unwrap_or_default();
            lines.find(String::is_empty);
            let (is_probe, has_failed) = (first.contains("ready-to-serve"), !seen.lock().is_empty());
            if !is_probe {
                seen.lock().push(first);
            }
            let (status, body) = if is_probe && !has_failed { (200, "{}") } else { (503, answer) };
            if !body.is_empty() {
                let _ = write!(
                    stream,
                    "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                    body.len()
                );
            }
            // Unread input would reset the connection before the answer is read.
            let _ = stream.shutdown(std::net::Shutdown::Write);
            let _ = std::io::copy(&mut stream, &mut std::io::sink());
        }
    });
    (url, requests)
}

#[test]
fn a_change_is_repeated_only_if_it_cannot_have_taken_effect() {
    let server = Server::start();
    server.declare("q", json!({}));
    let answers = [("", false), (r#"{"code": "leader_changed"}"#, false), (r#"{"code": "no_leader"}"#, true)];
    for (answer, is_safe) in answers {
        let run = |words: &str| {
            let (url, requests) = failing_node(answer);
            let outcome = server.run(&format!("{words} --url {url},{}", server.url("http")), "");
            assert_eq!(requests.lock().len(), 1, "{words}");
            outcome
        };
        assert!(run("queues").0, "{answer}");
        let (succeeded, _, errors) = run("queues pause q");
        assert_eq!((succeeded, errors.contains("may or may not have been done")), (is_safe, !is_safe), "{errors}");
        assert_eq!(server.get("/queues/%2F/q")["paused"], is_safe);
    }
}

#[test]
fn urls_that_disagree_or_lead_nowhere_are_refused_without_showing_a_password() {
    let refusal = |words: &str| {
        let (succeeded, _, errors) = finish(weirmq().args(words.split(' ')), "");
        assert!(!succeeded && !errors.contains("hunter2"), "{errors}");
        errors
    };
    let [one, two] = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
    assert!(refusal(&format!("queues --url http://a:hunter2@{one},http://{two}")).contains("the same login"));
    let errors = refusal(&format!("queues --url http://a:hunter2@{one},http://a:hunter2@{two}"));
    assert!(errors.contains(&one) && errors.contains(&two), "{errors}");
    let shovel = |from: &str, to: &str| refusal(&format!("shovel --from {from} --from-queue q --to {to} --to-queue q"));
    assert!(shovel(&format!("amqp://{one}/a,amqp://{two}/b"), &format!("amqp://{one}")).contains("login and vhost"));
    assert!(shovel(&format!("amqp://{one},amqp://{two}"), &format!("amqp://{two}")).contains("are the same"));
    assert!(Broker::cluster([""; 0]).is_err());
}
