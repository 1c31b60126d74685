//! A TCP proxy on loopback that adds latency, or cuts connections at moments that a seed chooses.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

/// Enough for a client to connect and declare before its connection is cut.
const SPARED_BYTES: u64 = 2000;

pub(crate) struct Proxy {
    pub(crate) url: String,
    pub(crate) cuts: Arc<AtomicU64>,
}

impl Proxy {
    /// `delay` is added in each direction. With a seed, each connection is cut after some thousands of bytes.
    pub(crate) async fn start(target: &str, delay: Duration, seed: Option<u64>) -> Self {
        let (listener, target, cuts) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), target.to_owned(), Arc::<AtomicU64>::default());
        let proxy = Self { url: format!("amqp://{}", listener.local_addr().unwrap()), cuts: cuts.clone() };
        let mut random = seed.map(fastrand::Rng::with_seed);
        tokio::spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                let far = TcpStream::connect(&target).await.unwrap();
                [&near, &far].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
                let [up, down] =
                    [(); 2].map(|()| random.as_mut().map_or(u64::MAX, |random| random.u64(SPARED_BYTES..30_000)));
                let ((near_in, near_out), (far_in, far_out), cuts) =
                    (near.into_split(), far.into_split(), cuts.clone());
                tokio::spawn(async move {
                    let is_cut = tokio::select! {
                        is_cut = forward(near_in, far_out, delay, up) => is_cut,
                        is_cut = forward(far_in, near_out, delay, down) => is_cut,
                    };
                    cuts.fetch_add(is_cut.into(), Ordering::Relaxed);
                });
            }
        });
        proxy
    }
}

/// Returns whether it was the limit that ended it.
async fn forward(from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration, limit_bytes: u64) -> bool {
    let (mut from, (sender, mut pieces)) = (from.take(limit_bytes), tokio::sync::mpsc::unbounded_channel());
    let read = async {
        let (sender, mut buffer) = (sender, vec![0; 64 << 10]);
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let _ = sender.send((Instant::now() + delay, buffer[..length].to_vec()));
        }
    };
    let write = async {
        while let Some((due, piece)) = pieces.recv().await {
            if !delay.is_zero() {
                tokio::time::sleep_until(due).await;
            }
            let _ = to.write_all(&piece).await;
        }
    };
    tokio::join!(read, write);
    from.limit() == 0
}
