//! Ending a move on a signal, with time for what is under way.

use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;

/// How long the batches that are under way may take to finish.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Stop(watch::Receiver<bool>);

impl Stop {
    /// It comes with SIGINT or SIGTERM, or once `limit` has passed.
    pub(crate) fn on_signal(limit: Option<Duration>) -> Result<Self> {
        let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let (sender, stop) = watch::channel(false);
        tokio::spawn(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                () = sleep(limit.unwrap_or(Duration::MAX)) => {}
            }
            sender.send_replace(true);
        });
        Ok(Self(stop))
    }

    pub(crate) fn is_asked(&self) -> bool {
        *self.0.borrow()
    }

    /// Runs work that heeds the stop. It is dropped if it does not end soon after, as when a broker is unreachable.
    pub(crate) async fn bound<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let overdue = async {
            drop(self.0.clone().wait_for(|is_asked| *is_asked).await);
            sleep(GRACE).await;
        };
        tokio::select! {
            outcome = work => Some(outcome),
            () = overdue => None,
        }
    }
}

/// Runs a move on one thread.
pub(crate) fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A request to an API that does not answer must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
