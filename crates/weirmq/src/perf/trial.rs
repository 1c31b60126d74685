//! One trial from start to end: connect, publish, wait for the last messages, report, clean up.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use tokio::signal::ctrl_c;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, interval};

use super::connection::Address;
use super::report::{self, Live};
use super::tally::Tally;
use super::topology::Topology;
use super::{Options, consumer, publisher};

const DEFAULT_TIME: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// How long to wait for messages or confirms when none come.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// A queue that is being drained counts as empty after this much silence.
const DRAINED_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Publishing,
    Draining,
    Over,
}

/// What the publishers and consumers share.
pub(super) struct Trial {
    pub(super) options: Options,
    pub(super) topology: Topology,
    pub(super) phase: watch::Sender<Phase>,
    pub(super) start: Instant,
    pub(super) start_unix_us: u64,
    tally: Mutex<Tally>,
}

impl Trial {
    pub(super) fn now_us(&self) -> u64 {
        self.start.elapsed().as_micros() as u64
    }

    pub(super) fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) async fn run(options: Options) -> Result<()> {
    let (address, topology, keep) = (Address::new(&options)?, Topology::new(&options), options.keep.is_some());
    topology.declare(&address, &options.queue_type).await?;
    let measured = measure(&address, options, topology.clone()).await;
    let deleted = if keep { Ok(()) } else { topology.delete(&address).await };
    measured.and(deleted.with_context(|| format!("the queue {} is left behind", topology.queue)))
}

async fn measure(address: &Address, options: Options, topology: Topology) -> Result<()> {
    let (mut publishing, mut consuming) = (Vec::new(), Vec::new());
    for _ in 0..options.publishers {
        publishing.push(publisher::connect(address, &options).await?);
    }
    for _ in 0..options.consumers {
        consuming.push(consumer::connect(address, &options, &topology.queue).await?);
    }
    let (phase, tally) = (watch::Sender::new(Phase::Publishing), Mutex::new(Tally::new()?));
    let start_unix_us = SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as u64;
    let trial = Arc::new(Trial { options, topology, phase, tally, start: Instant::now(), start_unix_us });
    let mut publishers = publishing.into_iter().zip(0..).map(|(to, n)| publisher::run(to, trial.clone(), n)).collect();
    let mut consumers = consuming.into_iter().map(|from| consumer::run(from, trial.clone())).collect();

    let outcome = supervise(&trial, &mut publishers, &mut consumers).await;
    trial.phase.send_replace(Phase::Over);
    publishers.shutdown().await;
    let reported = report::summary(&trial.options, &trial.tally());
    // Their last acks matter only to a queue that is kept.
    if outcome.is_ok() && trial.options.keep.is_some() {
        consumers.join_all().await.into_iter().collect::<Result<()>>()?;
    }
    outcome.and(reported)
}

type Workers = JoinSet<Result<()>>;

/// Returns when the trial is over, by its limits or by Ctrl-C.
async fn supervise(trial: &Trial, publishers: &mut Workers, consumers: &mut Workers) -> Result<()> {
    let options = &trial.options;
    let only_drains = options.publishers == 0;
    let time = options.time.or((options.count.is_none() && !only_drains).then_some(DEFAULT_TIME));
    let (mut checks, mut live, mut interrupted) = (interval(CHECK_INTERVAL), Live::default(), pin!(ctrl_c()));
    loop {
        tokio::select! {
            _ = checks.tick() => {}
            Some(ended) = publishers.join_next() => ended??,
            Some(ended) = consumers.join_next() => ended??,
            signal = &mut interrupted => return Ok(signal?),
        }
        let (tally, elapsed) = (trial.tally(), trial.start.elapsed());
        live.show(&tally, elapsed);
        let time_is_up = time.is_some_and(|time| elapsed >= time);
        let last_us = tally.published.last_us.max(tally.confirmed.last_us).max(tally.consumed.last_us);
        let silence = elapsed.saturating_sub(Duration::from_micros(last_us) + options.delay.unwrap_or_default());
        if only_drains {
            if time_is_up || (time.is_none() && silence >= DRAINED_AFTER) {
                return Ok(());
            }
        } else if publishers.is_empty() {
            let missing = if options.consumers == 0 { 0 } else { tally.undelivered() };
            if missing == 0 {
                return Ok(());
            }
            ensure!(silence < IDLE_TIMEOUT, "{missing} messages were published and have not been delivered");
        } else if time_is_up {
            trial.phase.send_if_modified(|phase| std::mem::replace(phase, Phase::Draining) != Phase::Draining);
            ensure!(silence < IDLE_TIMEOUT, "the broker has stopped taking or confirming messages");
        }
    }
}
