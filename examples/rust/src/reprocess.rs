//! Keep events in a stream, and process some of them again after a bug.

use anyhow::{Context, Result};
use futures_util::StreamExt;
use weirmq_client::lapin::types::FieldTable;
use weirmq_client::{Message, Queue};

use crate::demo::{Demo, texts, weirmq};

/// Those at the offsets 2 to 4.
const MISHANDLED: [&str; 3] = ["event 2", "event 3", "event 4"];

async fn history(demo: &Demo) -> Result<Queue> {
    let stream = Queue::new(demo.name("events")).argument("x-queue-type", "stream").argument("x-max-age", "7D");
    let stream = demo.declare(stream).await?;
    for number in 0..6 {
        demo.send(stream.name(), Message::new(format!("event {number}"))).await?;
    }
    Ok(stream)
}

pub(crate) async fn usual_way(demo: &Demo) -> Result<()> {
    // A second program reads from an offset, or from a time such as "1D", and has to stop by itself.
    let (stream, connection) = (history(demo).await?, demo.broker.connect().await?);
    let (channel, mut start) = (connection.create_channel().await?, FieldTable::default());
    start.insert("x-stream-offset".into(), 2i64.into());
    channel.basic_qos(100, Default::default()).await?;
    let mut reader = channel.basic_consume(stream.name().into(), "".into(), Default::default(), start).await?;
    for expected in MISHANDLED {
        let event = reader.next().await.context("the reader was cancelled")??;
        assert_eq!(event.data, expected.as_bytes());
        event.ack(Default::default()).await?;
    }
    Ok(connection.close(200, "OK".into()).await?)
}

pub(crate) async fn weirmq_way(demo: &Demo) -> Result<()> {
    // The broker copies the range to the queue of the mended workers. --since and --until take times.
    let (stream, work) = (history(demo).await?, demo.declare(Queue::new(demo.name("work"))).await?);
    weirmq(&["queues", "replay", stream.name(), "--to", work.name(), "--from-offset=2", "--to-offset=4"])?;
    assert_eq!(texts(&demo.take(work.name(), 3).await?), MISHANDLED);
    Ok(())
}
