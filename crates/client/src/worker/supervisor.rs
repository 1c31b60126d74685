//! Keeps a worker's consumers running across lost connections.
//!
//! The consumers share a connection and start again together, after their last handler has returned.
//! So a redelivered message never runs beside its earlier delivery, and no tag outlives its channel.

use std::sync::Arc;

use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};

use super::consumer::{Consumer, Order};
use super::{Job, retry_after};
use crate::broker::Link;
use crate::reconnect::Reconnector;
use crate::{Error, Result};

pub(super) async fn start(job: Arc<Job>, stop: oneshot::Receiver<()>) -> Result<JoinHandle<()>> {
    let session = Session::open(&job, job.options.broker.link(0).await?).await?;
    Ok(tokio::spawn(supervise(job, session, stop)))
}

async fn supervise(job: Arc<Job>, mut session: Session, mut stop: oneshot::Receiver<()>) {
    let mut reconnector = Reconnector::after(&session.link);
    loop {
        let Some(mut reason) = session.run(&mut stop).await else { return };
        session = loop {
            tracing::warn!(
                queue = ?job.options.queue.name(),
                broker = %job.options.broker,
                ?reason,
                "the worker is reconnecting"
            );
            let opening = async { Session::open(&job, reconnector.try_round(&job.options.broker).await?).await };
            tokio::select! {
                biased;
                _ = &mut stop => return,
                opened = opening => match opened {
                    Ok(session) => break session,
                    Err(error) => reason = error.to_string(),
                },
            }
        };
    }
}

/// One connection and its consumers.
struct Session {
    link: Link,
    consumers: Vec<Consumer>,
}

impl Session {
    async fn open(job: &Arc<Job>, link: Link) -> Result<Self> {
        let options = &job.options;
        if options.orders_alone() && options.consumers > 1 {
            link.product.require_weirmq("keeping keys in order across consumers")?;
            return Err(Error::Invalid(
                "to keep keys in order across consumers, give the queue the argument x-ordering-key".into(),
            ));
        }
        options.queue.declare(&link).await?;
        let has_retry_after = retry_after::is_offered(&link, &options.queue).await?;
        let mut consumers = Vec::new();
        for _ in 0..options.consumers {
            consumers.push(Consumer::open(job.clone(), &link.connection, has_retry_after).await?);
        }
        Ok(Self { link, consumers })
    }

    /// Returns why the session failed, or nothing if it was told to stop.
    async fn run(self, stop: &mut oneshot::Receiver<()>) -> Option<String> {
        let orders = watch::Sender::new(Order::Work);
        let mut consumers: JoinSet<_> =
            self.consumers.into_iter().map(|consumer| consumer.run(orders.clone())).collect();
        let failure = tokio::select! {
            biased;
            _ = stop => None,
            Some(ended) = consumers.join_next() => Some(ended.unwrap_or_else(|error| Some(error.to_string()))),
        };
        orders
            .send_modify(|order| *order = (*order).max(if failure.is_some() { Order::Abandon } else { Order::Finish }));
        let mut reasons = Vec::new();
        while let Some(ended) = consumers.join_next().await {
            reasons.extend(ended.ok().flatten());
        }
        self.link.close().await;
        failure.map(|first| first.or(reasons.pop()).unwrap_or_default())
    }
}
