//! One call of the user's handler, guarded against panics, time-outs and duplicates.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};

use super::lanes::Item;
use super::{Job, Verdict};
use crate::{Delivery, IdStore, StoreError};

pub(super) const STORE_RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) type Handler = Box<dyn Fn(Vec<Delivery>) -> BoxFuture<'static, Vec<Verdict>> + Send + Sync>;

/// [`IdStore`] in a form that can be boxed, and that turns a panic into an error.
pub(super) trait AnyIdStore: Send + Sync {
    fn contains<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<bool, StoreError>>;
    fn remember<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<(), StoreError>>;
}

impl<S: IdStore> AnyIdStore for S {
    fn contains<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<bool, StoreError>> {
        guard_store(async move { IdStore::contains(self, id).await }).boxed()
    }

    fn remember<'a>(&'a self, id: &'a str) -> BoxFuture<'a, Result<(), StoreError>> {
        guard_store(async move { IdStore::remember(self, id).await }).boxed()
    }
}

async fn guard_store<T>(call: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
    AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(|_| Err("the store panicked".into()))
}

pub(super) struct Finished {
    /// No verdict means that the store of ids failed, and the handler did not see the message.
    pub(super) verdicts: Vec<(Item<Delivery>, Option<Verdict>)>,
    pub(super) took: Duration,
}

pub(super) async fn run(job: Arc<Job>, mut batch: Vec<Item<Delivery>>) -> Finished {
    let started = Instant::now();
    let store = job.options.finished_ids.as_deref();
    let mut verdicts = Vec::with_capacity(batch.len());
    if let Some(store) = store {
        let lookups = join_all(batch.iter().map(|item| is_finished(store, &item.message))).await;
        for (item, finished) in std::mem::take(&mut batch).into_iter().zip(lookups) {
            match finished {
                Some(false) => batch.push(item),
                Some(true) => verdicts.push((item, Some(Verdict::Done))),
                None => verdicts.push((item, None)),
            }
        }
    }
    if !batch.is_empty() {
        let answers = call(&job, batch.iter().map(|item| item.message.clone()).collect()).await;
        let answers = answers.unwrap_or_else(|fault| {
            tracing::warn!(queue = ?job.options.queue.name(), id = ?batch[0].message.id(), "the handler {fault}");
            vec![Verdict::Retry; batch.len()]
        });
        if let Some(store) = store {
            let done = batch.iter().zip(&answers).filter(|(_, verdict)| **verdict == Verdict::Done);
            join_all(done.map(|(item, _)| remember(store, &item.message))).await;
        }
        verdicts.extend(batch.into_iter().zip(answers.into_iter().map(Some)));
    }
    Finished { verdicts, took: started.elapsed() }
}

async fn call(job: &Job, batch: Vec<Delivery>) -> Result<Vec<Verdict>, String> {
    let expected = batch.len();
    let call = AssertUnwindSafe(async { (job.handler)(batch).await }).catch_unwind();
    let returned = match job.options.timeout {
        Some(limit) => tokio::time::timeout(limit, call).await.map_err(|_| format!("took longer than {limit:?}"))?,
        None => call.await,
    };
    let verdicts = returned.map_err(|_| "panicked")?;
    if verdicts.len() != expected {
        return Err(format!("gave {} verdicts for {expected} messages", verdicts.len()));
    }
    Ok(verdicts)
}

async fn is_finished(store: &dyn AnyIdStore, delivery: &Delivery) -> Option<bool> {
    let Some(id) = delivery.id() else { return Some(false) };
    store.contains(id).await.inspect_err(|error| tracing::warn!(?id, %error, "cannot look up an id")).ok()
}

/// The work is done either way, so a failure here must not cause a retry.
async fn remember(store: &dyn AnyIdStore, delivery: &Delivery) {
    if let Some(id) = delivery.id()
        && let Err(error) = store.remember(id).await
    {
        tracing::warn!(?id, %error, "cannot remember an id");
    }
}
