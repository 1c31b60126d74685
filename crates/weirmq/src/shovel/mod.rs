//! `weirmq shovel`: moves messages from an AMQP queue or a Redis key to an AMQP broker.

mod amqp;
mod options;
mod progress;
mod pump;
mod redis;
mod vhost;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::watch;
use weirmq_client::{Broker, Publisher, PublisherOptions};

use self::amqp::{AmqpQueue, AmqpSource};
pub(crate) use self::options::Options;
use self::progress::Progress;
use self::pump::{Destination, Pump};
use self::redis::{RedisKey, RedisSource, Shape};

pub(crate) fn run(options: &Options) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(shovel(options))
}

async fn shovel(options: &Options) -> Result<()> {
    let target = options.broker(&options.to).context("--to")?;
    let origin = Origin::new(options, &target)?;
    let batch = options.batch_size();
    let settings = PublisherOptions::default().window(batch.into()).spacing(options.rate.unwrap_or_default());
    let publisher = Publisher::connect_with(&target, settings).await;
    let publisher = publisher.with_context(|| format!("cannot connect to the target {target}"))?;

    let progress = Progress::start(publisher.status());
    let until_empty = options.until_empty || options.all_queues;
    let mut pump = Pump { publisher, progress, batch, until_empty, stop: stop_on_signal()? };
    let destination = options.destination();
    let left = match origin {
        Origin::Queue(queue) => pump.run::<AmqpSource>(&queue, &destination).await,
        Origin::Redis(key) => pump.run::<RedisSource>(&key, &destination).await,
        Origin::Vhost(source) => vhost::drain(&mut pump, options, &source, &target).await,
    };
    pump.progress.finish();
    let left = left?;
    ensure!(!(until_empty && pump.is_stopping()), "stopped before the source was empty");
    if until_empty && left > 0 {
        bail!("{} could not be moved, and stayed at the source", progress::messages(left));
    }
    Ok(())
}

enum Origin {
    Queue(AmqpQueue),
    Redis(RedisKey),
    Vhost(Broker),
}

impl Origin {
    fn new(options: &Options, target: &Broker) -> Result<Self> {
        let redis = |key: &String, shape| RedisKey::new(&options.from, key, shape).context("--from").map(Self::Redis);
        if let Some(key) = &options.from_list {
            return redis(key, Shape::List { from_right: options.from_right });
        }
        if let Some(key) = &options.from_zset {
            return redis(key, Shape::SortedSet { milliseconds: options.milliseconds });
        }
        let broker = options.broker(&options.from).context("--from")?;
        let is_circle = broker.to_string() == target.to_string() && options.from_queue == options.to_queue;
        ensure!(!is_circle, "the source and the target are the same");
        Ok(match &options.from_queue {
            Some(name) => Self::Queue(AmqpQueue { broker, name: name.clone() }),
            None => Self::Vhost(broker),
        })
    }
}

impl Options {
    fn destination(&self) -> Destination {
        match &self.to_exchange {
            Some(exchange) => Destination { exchange: exchange.clone(), routing_key: self.routing_key.clone() },
            None => Destination { exchange: String::new(), routing_key: self.to_queue.clone() },
        }
    }
}

fn stop_on_signal() -> Result<watch::Receiver<bool>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (sender, stop) = watch::channel(false);
    tokio::spawn(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        sender.send_replace(true);
    });
    Ok(stop)
}
