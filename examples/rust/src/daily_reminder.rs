//! A reminder every day at 09:00 local time. So that it can be watched, "09:00" is a moment from now.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use weirmq_client::{CancelOutcome, Message, Queue, Repeat};

use crate::demo::{Demo, confirmed, dead_letter_to};

const ZONE: &str = "Asia/Tokyo";
const ZONE_OFFSET_S: u64 = 9 * 3600;
const DAY_S: u64 = 24 * 3600;

/// In Unix seconds.
fn soon() -> Result<u64> {
    Ok(SystemTime::UNIX_EPOCH.elapsed()?.as_secs() + 2)
}

pub(crate) async fn usual_way(demo: &Demo) -> Result<()> {
    let reminders = demo.declare(Queue::new(demo.name("reminders"))).await?;
    let waiting = demo.declare(dead_letter_to(Queue::new(demo.name("reminders.wait")), reminders.name())).await?;
    let schedule = async |due_s| {
        let delay = Duration::from_secs(due_s).saturating_sub(SystemTime::UNIX_EPOCH.elapsed()?);
        let expiration = (delay.as_millis() + 1).to_string();
        let reminder = Message::new("stand-up").properties(|it| it.with_expiration(expiration.into()));
        confirmed(demo.publisher.send(waiting.name(), reminder).await?).await
    };
    // Exactly one process may begin the chain, and the handler has to keep it going. Where the clocks change, it
    // also needs a time zone library.
    let nine = soon()?;
    schedule(nine).await?;
    demo.take(reminders.name(), 1).await?;
    assert!(SystemTime::UNIX_EPOCH.elapsed()?.as_secs() >= nine);
    schedule(nine + DAY_S).await
}

pub(crate) async fn weirmq_way(demo: &Demo) -> Result<()> {
    let reminders = demo.declare(Queue::new(demo.name("reminders"))).await?;
    let (name, nine) = (reminders.name(), soon()?);
    let local = (nine + ZONE_OFFSET_S) % DAY_S;
    // "0 9 * * *" in real life.
    let rule = Repeat::cron(format!("{} {} {} * * *", local % 60, local / 60 % 60, local / 3600)).timezone(ZONE);
    // Each instance of a service can declare it at its start.
    for _instance in 0..2 {
        demo.send(name, Message::new("stand-up").repeat(name, rule.clone())).await?;
    }
    let tick = &demo.take(name, 1).await?[0];
    assert_eq!(tick.due(), Some(SystemTime::UNIX_EPOCH + Duration::from_secs(nine)));

    // Tomorrow's is pending by now.
    assert_eq!(demo.publisher.cancel_with_outcome(name, name).await?, CancelOutcome::Cancelled);
    Ok(())
}
