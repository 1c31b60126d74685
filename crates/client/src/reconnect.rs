//! When to connect again after a loss, and to which node first.

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Duration, Instant, sleep};

use crate::broker::Link;
use crate::{Broker, Result};

/// A connection that has lasted this long was a success.
const STEADY: Duration = Duration::from_secs(1);

/// The first round after a success begins at once, since a leader that hands over has a successor already.
pub(crate) struct Reconnector {
    /// Between the later rounds, without end.
    waits: Option<ExponentialBackoff>,
    /// The node of the last link, or the first of the last round.
    node: usize,
    /// Until that link is lost.
    linked_at: Option<Instant>,
}

impl Reconnector {
    pub(crate) fn after(link: &Link) -> Self {
        Self { waits: None, node: link.node, linked_at: Some(Instant::now()) }
    }

    /// Says that the present link works.
    pub(crate) fn note_success(&mut self) {
        self.waits = None;
    }

    /// Waits its turn, and tries each node once.
    pub(crate) async fn try_round(&mut self, broker: &Broker) -> Result<Link> {
        if self.linked_at.take().is_some_and(|since| since.elapsed() > STEADY) {
            self.note_success();
        }
        match &mut self.waits {
            Some(waits) => sleep(waits.next().unwrap_or_default()).await,
            None => self.waits = Some(waits()),
        }
        self.node += 1;
        let link = broker.link(self.node).await?;
        (self.node, self.linked_at) = (link.node, Some(Instant::now()));
        Ok(link)
    }
}

fn waits() -> ExponentialBackoff {
    let waits = ExponentialBuilder::new().with_min_delay(Duration::from_millis(25));
    waits.with_max_delay(Duration::from_secs(3)).with_jitter().without_max_times().build()
}
