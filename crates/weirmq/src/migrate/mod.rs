//! `weirmq migrate`: moves a whole broker to another while its clients move over.

mod definitions;
mod differences;
mod dry_run;
mod follow;
mod lists;
mod lock;
mod options;
mod pool;
mod rabbitmq;
mod report;
mod side;
mod tracked;
mod waits;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::time::{Instant, sleep, timeout};
use weirmq_core::Pattern;

use self::definitions::Definitions;
use self::follow::Migrator;
use self::lists::{entries, text};
use self::lock::Lock;
pub(crate) use self::options::{EXAMPLES, Options};
use self::report::Report;
use self::side::Side;
use crate::cli::admin::table::{Kind, cell};
use crate::cli::output;
use crate::shovel::progress::{Progress, messages};
use crate::shovel::stop::{self, Stop};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(60);
const COUNT_TIMEOUT: Duration = Duration::from_secs(60);
const COUNT_TIMEOUT_PER_STREAM: Duration = Duration::from_secs(3);
const COUNT_TIMEOUT_PER_QUEUE: Duration = Duration::from_millis(100);

/// What all parts of a migration share.
struct Migration<'a> {
    options: &'a Options,
    from: Side,
    to: Side,
    progress: Progress,
    stop: Stop,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    stop::block_on(async {
        let (progress, stop) = (Progress::start(), Stop::on_signal(options.timeout)?);
        let outcome = migrate(options, &progress, &stop).await;
        progress.finish();
        outcome
    })
}

async fn migrate(options: &Options, progress: &Progress, stop: &Stop) -> Result<()> {
    let early = "stopped before any message was moved";
    let [from_tls, to_tls] = options.tls.load()?;
    let opened = stop.bound(async {
        let from = Side::open(&options.from, options.from_api.as_deref(), &from_tls).await.context("--from")?;
        let to = Side::open(&options.to, options.to_api.as_deref(), &to_tls).await.context("--to")?;
        ensure!(from.amqp.to_string() != to.amqp.to_string(), "the source and the target are the same broker");
        let (migration, mut definitions) =
            (Migration { options, from, to, progress: progress.clone(), stop: stop.clone() }, Definitions::default());
        definitions.read(&migration).await?;
        Ok((migration, definitions))
    });
    let (migration, mut definitions) = opened.await.context(early)??;
    let open_vhost = migration.check_rights(&definitions)?;
    if options.dry_run {
        return stop.bound(dry_run::run(&migration, &definitions)).await.context("stopped")?;
    }
    let prepared = stop.bound(async {
        let lock = match &open_vhost {
            Some(vhost) => Some(Lock::take(&migration, vhost).await?),
            None => None,
        };
        definitions.copy(&migration, &HashSet::new()).await.map(|_| lock)
    });
    let mut lock = prepared.await.context(early)??;
    let mut follower = Migrator::new(&migration, definitions);
    let locked = async {
        match &mut lock {
            Some(lock) => lock.keep(&migration).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        _ = stop.bound(follower.run()) => {}
        () = locked => {}
    }
    // What is still held after this goes back when the connections end.
    _ = timeout(CLOSE_TIMEOUT, follower.close()).await;
    if let Some(lock) = lock {
        lock.release().await;
    }
    migration.conclude(&follower).await
}

impl Migration<'_> {
    /// Refuses to begin unless the source's user may read every queue. Returns a vhost that they have access to.
    fn check_rights(&self, definitions: &Definitions) -> Result<Option<String>> {
        let (vhosts, user, source) = (definitions.vhosts(self), self.from.user.as_str(), &definitions.source);
        if let Some(unknown) = self.options.named_vhosts().iter().find(|name| !vhosts.contains(name)) {
            bail!("the source has no vhost '{unknown}'");
        }
        let mut first_open = None;
        for vhost in &vhosts {
            let permission = entries(source, "permissions").find(|it| it["user"] == user && it["vhost"] == **vhost);
            let pattern = permission.map(|it| text(it, "read")).filter(|it| !it.is_empty()).map(Pattern::new);
            // A pattern that means nothing here is for the broker to judge.
            let may_read = |name: &str| pattern.as_ref().is_some_and(|it| it.iter().all(|it| it.matches(name)));
            let mut names = entries(source, "queues").filter(|it| it["vhost"] == **vhost).map(|it| text(it, "name"));
            if let Some(name) = names.find(|name| !self.options.excludes(name) && !may_read(name)) {
                bail!(
                    "user '{user}' may not read queue '{name}' in vhost '{vhost}' at the source. \
                     Grant that, or leave it out with --exclude or --vhost"
                );
            }
            first_open = first_open.or(permission.map(|_| vhost.clone()));
        }
        Ok(first_open)
    }

    /// Prints the table, and fails if anything is left.
    async fn conclude(&self, follower: &Migrator<'_>) -> Result<()> {
        let vhosts = follower.definitions.vhosts(self);
        let streams = follower.queues.values().filter(|tracked| tracked.copy.is_some()).count() as u32;
        let limit =
            COUNT_TIMEOUT + COUNT_TIMEOUT_PER_QUEUE * follower.queues.len() as u32 + COUNT_TIMEOUT_PER_STREAM * streams;
        let count = async || {
            let report = timeout(limit, Report::count(self, &vhosts, &follower.queues)).await.context("no answer");
            report.flatten().context("cannot count what is left at the source")
        };
        let mut report = count().await;
        // Only RabbitMQ's statistics show its clients, and what they have not acknowledged. A run that has ended by
        // itself has waited for those already.
        let is_cut_short = self.options.once || self.stop.is_asked();
        let hangs_on_statistics =
            |report: &Report| (is_cut_short || report.clients.is_some()) && report.left == report.unacknowledged;
        if !self.from.is_weirmq() && report.as_ref().is_ok_and(hangs_on_statistics) {
            self.progress.say("waiting for the source's statistics, to count what its clients hold");
            sleep(self.from.lag()).await;
            report = count().await;
        }
        if report.as_ref().is_ok_and(|report| report.left == 0) {
            // A message may have expired or fallen due into a queue that had been counted already.
            report = count().await;
        }
        let summary = self.progress.finish();
        let mut report = report.inspect_err(|_| output::note(&summary))?;
        let (left, clients) = (report.left, report.clients.take());
        // A closed pipe must not hide the verdict.
        drop(output::line(format_args!("{}{summary}", report.table())));
        clients.iter().for_each(|clients| self.progress.say(&format!("warning: {clients}")));
        ensure!(left == 0, "the source still has {}; run the command again to go on", messages(left));
        follower.fault().map_or(Ok(()), |fault| bail!("no message is left, but {fault}"))
    }
}

/// The time until then, rounded up.
fn in_words(end: Instant) -> String {
    let seconds = end.saturating_duration_since(Instant::now()).as_secs() + 1;
    cell(&(seconds * 1000).into(), Kind::DurationMs)
}
