//! The rule by which a message repeats.

use std::time::{Duration, SystemTime};

use crate::Field;
use crate::field::whole_ms;

pub(crate) const EVERY_HEADER: &str = "x-schedule-every";
pub(crate) const CRON_HEADER: &str = "x-schedule-cron";

/// When a message repeats, for [`Message::repeat`](crate::Message::repeat). The broker refuses a rule that is invalid
/// or can never fire.
///
/// ```
/// use weirmq_client::{Message, Repeat};
///
/// let reminder = Message::new("stand-up").repeat("stand-up", Repeat::cron("0 9 * * MON-FRI").timezone("Asia/Tokyo"));
/// assert_eq!(reminder.body(), b"stand-up");
/// ```
#[derive(Clone, Debug)]
pub struct Repeat {
    period: (&'static str, Field),
    timezone: Option<String>,
    until: Option<SystemTime>,
}

impl Repeat {
    /// At a fixed interval of at least a second. The first tick is one interval from now, or at the time that
    /// `send_at` or `send_after` gives.
    pub fn every(interval: Duration) -> Self {
        Self { period: (EVERY_HEADER, whole_ms(interval).into()), timezone: None, until: None }
    }

    /// At the times that a cron expression names: five fields, or six with the seconds first.
    pub fn cron(expression: impl Into<String>) -> Self {
        Self { period: (CRON_HEADER, expression.into().into()), timezone: None, until: None }
    }

    /// The IANA time zone of a cron expression, such as `Europe/Berlin`. The default is UTC.
    #[must_use]
    pub fn timezone(self, name: impl Into<String>) -> Self {
        Self { timezone: Some(name.into()), ..self }
    }

    /// No tick is due later than this.
    #[must_use]
    pub fn until(self, end: SystemTime) -> Self {
        Self { until: Some(end), ..self }
    }

    pub(crate) fn headers(self) -> impl Iterator<Item = (&'static str, Field)> {
        let timezone = self.timezone.map(|name| ("x-schedule-timezone", name.into()));
        let until_ms = self.until.map(|end| whole_ms(end.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()));
        [Some(self.period), timezone, until_ms.map(|ms| ("x-schedule-until", ms.into()))].into_iter().flatten()
    }
}
