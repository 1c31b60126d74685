//! `weirmq shovel`: moves messages from an AMQP queue or stream, or a Redis key, to an AMQP broker.

pub(crate) mod address;
pub(crate) mod amqp;
pub(crate) mod closed;
mod destination;
pub(crate) mod inventory;
mod known_answers;
pub(crate) mod link;
mod message;
mod options;
mod own_exchange;
pub(crate) mod progress;
pub(crate) mod pump;
pub(crate) mod queue;
mod redis;
pub(crate) mod source;
pub(crate) mod stop;
pub(crate) mod stream;
pub(crate) mod target;
mod vhost;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::time::sleep;

use self::address::Address;
use self::amqp::AmqpSource;
use self::closed::Closed;
use self::destination::{Destination, Entry};
use self::inventory::ManagementApi;
pub(crate) use self::options::Options;
use self::progress::{Progress, messages};
use self::pump::Pump;
use self::queue::QueueProperties;
use self::redis::{RedisSource, Shape};
use self::source::Source;
use self::stop::Stop;
use self::stream::{CopyTarget, Extent, Obstacle, StreamCopy};
use self::target::Target;
use self::vhost::Vhost;
use crate::cli::output;

/// Between two tries to copy a stream.
const STREAM_PAUSE: Duration = Duration::from_secs(1);

pub(crate) fn run(options: &Options) -> Result<()> {
    stop::block_on(async {
        let shovel = Shovel { options, progress: Progress::start(), stop: Stop::on_signal(None)? };
        let left = shovel.stop.bound(shovel.run()).await.unwrap_or(Ok(0));
        let summary = shovel.progress.finish();
        if left.is_ok() || shovel.progress.moved() > 0 {
            // A closed pipe is no reason to call the move a failure.
            drop(output::line(summary));
        }
        let (left, until_empty) = (left?, options.until_empty || options.all_queues);
        ensure!(!(until_empty && shovel.stop.is_asked()), "stopped before the source was empty");
        if left > 0 {
            bail!("{} could not be moved, and stayed at the source", messages(left));
        }
        Ok(())
    })
}

struct Shovel<'a> {
    options: &'a Options,
    progress: Progress,
    stop: Stop,
}

impl Shovel<'_> {
    /// Returns how many messages it was meant to move and has left.
    async fn run(&self) -> Result<u64> {
        let Self { options, progress, stop } = self;
        let [from_tls, to_tls] = options.tls.load()?;
        let to = Address::new(&options.to, &to_tls).context("--to")?;
        let (batch, spacing) = (options.batch_size(), options.rate.unwrap_or_default());
        let target = Target::new(to.clone(), options.destination(), spacing, progress.clone());
        if let Some((key, shape)) = options.redis_key() {
            let source = RedisSource::new(&options.from, key, shape, batch, &from_tls).context("--from")?;
            return self.run_one(Pump::new(source, target, batch, progress.clone())).await;
        }
        let from = Address::new(&options.from, &from_tls).context("--from")?;
        let is_circle = from.overlaps(&to)
            && options.from_queue.as_ref().or(options.from_stream.as_ref()) == options.to_queue.as_ref();
        ensure!(!is_circle, "the source and the target are the same");
        if let Some(queue) = &options.from_queue {
            let source = AmqpSource::new(from, queue, batch, progress.clone());
            return self.run_one(Pump::new(source, target, batch, progress.clone())).await;
        }
        let copy_target = CopyTarget { address: to.clone(), batch, spacing, progress: progress.clone() };
        if let (Some(stream), Some(into)) = (&options.from_stream, &options.to_queue) {
            return self.run_stream(&from, target, StreamCopy::new(stream, into, copy_target)).await;
        }
        let inventory = ManagementApi::beside(&from, options.from_api.as_deref(), &from_tls).context("--from-api")?;
        let mut pump = Pump::between(from.clone(), to, batch, spacing, progress).await?;
        let left = Vhost { name: &from.uri().vhost, inventory, copy_target, progress, stop }.drain(&mut pump).await?;
        pump.close().await.map(|()| left)
    }

    async fn run_stream(&self, from: &Address, mut target: Target, mut copy: StreamCopy) -> Result<u64> {
        let Self { options, progress, stop } = self;
        // Only the first connections fail at once.
        target.connect().await?;
        target.close().await;
        let mut link = from.connect(progress).await.with_context(|| format!("cannot connect to the source {from}"))?;
        copy.check_source(&mut link).await.context("cannot read the source")?;
        let extent = if options.until_empty { Extent::Present } else { Extent::Endless };
        while !stop.is_asked() {
            match copy.run(&mut link, extent, || stop.is_asked()).await {
                Ok(left) => {
                    if let Some(obstacle) = &left.obstacle {
                        progress.report(format!("the stream is not copied further, because {obstacle}"));
                    }
                    if options.until_empty {
                        return link.close().await.map(|()| left.messages);
                    }
                }
                Err(error) if error.is::<Obstacle>() || Closed::is_refusal(&error) => return Err(error),
                Err(error) => {
                    progress.report(format!("reconnecting: {error:#}"));
                    link = loop {
                        sleep(STREAM_PAUSE).await;
                        match from.connect(progress).await {
                            Ok(link) => break link,
                            Err(error) => progress.report(format!("reconnecting to the source {from}: {error:#}")),
                        }
                    };
                    continue;
                }
            }
            if !stop.is_asked() {
                sleep(STREAM_PAUSE).await;
            }
        }
        Ok(0)
    }

    async fn run_one<S: Source>(&self, mut pump: Pump<S>) -> Result<u64> {
        pump.target.connect().await?;
        let opened = async {
            pump.source.connect().await?;
            pump.source.backlog().await
        };
        let opened = opened.await;
        opened.with_context(|| format!("cannot read {}", pump.source))?;
        let (until_empty, is_stopping) = (self.options.until_empty, || self.stop.is_asked());
        let left = loop {
            let outcome = match until_empty {
                true => pump.drain(is_stopping).await,
                false => pump.follow(is_stopping).await.map(|()| pump::Left::default()),
            };
            match outcome {
                Ok(left) => break left,
                Err(error) => pump.recover(error, until_empty).await?,
            }
        };
        if let Some(obstacle) = &left.obstacle {
            self.progress.say(&format!("{} keeps {}: {obstacle}", pump.source, messages(left.messages)));
        }
        pump.close().await.map(|()| left.messages)
    }
}

impl Options {
    fn redis_key(&self) -> Option<(&str, Shape)> {
        let list = self.from_list.as_deref().map(|key| (key, Shape::List { from_right: self.from_right }));
        list.or(self.from_zset.as_deref().map(|key| (key, Shape::SortedSet { milliseconds: self.milliseconds })))
    }

    fn destination(&self) -> Destination {
        match (&self.to_exchange, &self.to_queue) {
            (Some(name), _) => Destination::Exchange { name: name.clone(), routing_key: self.routing_key.clone() },
            (None, Some(name)) if self.from_queue.is_some() => {
                // One that runs for good is a publisher like any other, and may feed a queue that keeps the latest.
                let entry = if self.until_empty { Entry::Relay } else { Entry::RelayWithOverflow };
                Destination::Queue { name: name.clone(), traits: QueueProperties::default(), entry }
            }
            // An item from Redis has no exchange or key to keep.
            (None, queue) => Destination::Exchange { name: String::new(), routing_key: queue.clone() },
        }
    }
}
