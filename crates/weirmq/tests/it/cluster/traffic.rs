//! A publisher that goes on while the cluster is changed under it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::watch;
use weirmq_client::lapin::types::{AMQPValue, FieldTable};
use weirmq_client::lapin::{self, Connection};

use super::*;
use crate::harness::{persistent, send};

/// Publishes the numbers from zero on to the queue `traffic`, each until it is confirmed.
pub(super) struct Traffic {
    urls: watch::Sender<Vec<String>>,
    progress: Arc<Progress>,
    thread: JoinHandle<()>,
}

#[derive(Default)]
struct Progress {
    confirmed: AtomicU64,
    is_ending: AtomicBool,
}

impl Traffic {
    pub(super) fn start(nodes: &[Server]) -> Self {
        declare_deduplicating(&nodes[0], "traffic");
        let ((urls, known), progress) = (watch::channel(Vec::<String>::new()), Arc::<Progress>::default());
        let shared = progress.clone();
        let publish = async move {
            // It also ends when a failed test drops its side.
            while !shared.is_ending.load(Ordering::SeqCst) && known.has_changed().is_ok() {
                let urls = known.borrow().clone();
                for url in urls {
                    let _ = tokio::time::timeout(Duration::from_secs(3), publish_to(&url, &shared)).await;
                }
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let thread = std::thread::spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(publish));
        let traffic = Self { urls, progress, thread };
        traffic.flows_through(nodes);
        traffic
    }

    /// Sends it to these nodes from now on, and waits for some more confirms.
    #[track_caller]
    pub(super) fn flows_through(&self, nodes: &[Server]) {
        self.urls.send_replace(nodes.iter().map(|node| node.url("amqp").to_owned()).collect());
        let before = self.progress.confirmed.load(Ordering::SeqCst);
        eventually(|| (self.progress.confirmed.load(Ordering::SeqCst) > before + 5).then_some(()));
    }

    /// Stops it, and returns how many were confirmed.
    pub(super) fn end(self) -> u64 {
        self.progress.is_ending.store(true, Ordering::SeqCst);
        self.thread.join().unwrap();
        self.progress.confirmed.load(Ordering::SeqCst)
    }
}

async fn publish_to(url: &str, progress: &Progress) -> lapin::Result<()> {
    let connection = Connection::connect(url, Default::default()).await?;
    let channel = connection.create_channel().await?;
    channel.confirm_select(Default::default()).await?;
    while !progress.is_ending.load(Ordering::SeqCst) {
        let (number, mut headers) = (progress.confirmed.load(Ordering::SeqCst).to_string(), FieldTable::default());
        headers.insert("x-deduplication-header".into(), AMQPValue::LongString(number.as_str().into()));
        if send(&channel, ("", "traffic"), number.as_bytes(), persistent().with_headers(headers)).await? {
            progress.confirmed.fetch_add(1, Ordering::SeqCst);
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}

/// Each confirmed number is there once and in order, and at most one more.
#[track_caller]
pub(super) fn assert_all_arrived(node: &Server, confirmed: u64) {
    let stored: Vec<u64> = node.all_bodies("traffic").iter().map(|body| body.parse().unwrap()).collect();
    assert!(stored.iter().copied().eq(0..confirmed) || stored.iter().copied().eq(0..=confirmed), "{stored:?}");
}
