//! What a member needs from the process around it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;
use weirmq_core::{Hub, Timestamp};
use weirmq_engine::{Driver, Engine, Storage};

/// A connection to a peer that has proved that it knows the secret.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + Sync> Stream for S {}

/// Threads, sockets and the calendar: the server's, or a simulator's.
pub trait Host: Send + Sync + 'static {
    /// The time on this machine.
    fn wall(&self) -> Timestamp;
    /// Runs work that waits for the disk, or takes long.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);
    /// Connects to `host:port`.
    fn dial(&self, address: &str) -> BoxFuture<'static, io::Result<Box<dyn Stream>>>;
    /// Starts the workers of a follower, other than the journal's. It takes the place of the last one. This may block.
    fn start_engine(&self, driver: Driver, storage: Arc<Storage>) -> io::Result<Arc<dyn Replica>>;
    /// Lets a new leader change the definitions. `is_first` if no broker has led before. This may block.
    fn prepare(&self, hub: &mut Hub, is_first: bool) -> io::Result<()>;
    /// Storage has failed, and only a recovery can go on.
    fn fail(&self, cause: &str);
}

/// A member's running engine.
pub trait Replica: Send + Sync {
    /// Gives the driver the time, acts on it, and wakes whoever then has something to do.
    fn drive_once(&self, act: &mut dyn FnMut(&mut Driver));
    /// Returns once the journal's worker has been woken.
    fn journal_is_due(&self) -> BoxFuture<'_, ()>;
    /// A batch has taken so long to be committed.
    fn record_commit(&self, took: Duration);
    /// Waits for the workers of a retired engine. This may block.
    fn join(&self);
}

impl dyn Replica {
    pub(crate) fn drive<T>(&self, act: impl FnOnce(&mut Driver) -> T) -> T {
        let (mut act, mut value) = (Some(act), None);
        self.drive_once(&mut |driver| value = act.take().map(|act| act(driver)));
        value.expect("a replica acts once")
    }
}

impl dyn Host {
    /// Runs blocking work, and waits for its result. It goes on if the caller gives up.
    pub(crate) async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (done, result) = oneshot::channel();
        self.spawn_blocking(Box::new(move || _ = done.send(work())));
        match result.await {
            Ok(value) => value,
            // The process is ending, and drops this task next.
            Err(_) => std::future::pending().await,
        }
    }
}

impl Replica for Engine {
    fn drive_once(&self, act: &mut dyn FnMut(&mut Driver)) {
        self.drive(act);
    }

    fn journal_is_due(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.journal_is_due())
    }

    fn record_commit(&self, took: Duration) {
        self.sync_seconds.observe(took.as_secs_f64());
    }

    fn join(&self) {
        self.stop();
    }
}
