//! What finished dry runs have counted, so that a job can take exactly those messages.

use std::time::Duration;

use crate::error::Error;
use crate::ids::{JobId, QueueId, VhostId};
use crate::positions::PositionSet;

/// How long a preview can be confirmed.
pub(super) const PREVIEW_LIFE: Duration = Duration::from_secs(600);
/// A stretch of messages takes next to nothing, and scattered ones a bit for each message that they are among.
pub(super) const MAX_PREVIEW_BYTES: usize = 4 << 20;
/// Beyond this, the oldest previews expire early.
pub(super) const MAX_PREVIEWS_BYTES: usize = 16 << 20;

/// The messages that a dry run would have moved.
pub(super) struct Previewed {
    /// A queue that is declared again has another id, and uses the same positions for other messages.
    pub(super) queue: QueueId,
    pub(super) takes_kept: bool,
    pub(super) positions: PositionSet,
}

/// What has become of a dry run that is done.
pub(super) enum Preview {
    Open {
        previewed: Previewed,
        bytes: usize,
    },
    TooLarge,
    /// This job has taken its messages.
    Confirmed(JobId),
}

/// An operator's word to do what a dry run has shown. All but the rate has to be as it was there.
#[doc(hidden)]
#[derive(Clone, Copy, Debug)]
pub struct Confirmation<'a> {
    /// The dry run's name.
    pub preview: &'a str,
    /// Where the queue is.
    pub vhost: VhostId,
    /// Who has seen the preview.
    pub user: &'a str,
    /// The queue's name.
    pub queue: &'a str,
    /// Whether it replays, as opposed to discarding.
    pub replays: bool,
    /// The most that it moves in a second, if not what the dry run was given.
    pub rate: Option<f64>,
}

/// Why a confirmation has started no job.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConfirmError {
    /// The preview is too old or was stopped, its queue has gone, or there never was one of that name.
    Expired,
    /// It is still counting.
    Running,
    /// It is of another queue, action or user.
    Mismatch,
    /// Its messages were too many and too scattered to remember.
    TooLarge,
    /// As for any job.
    Refused(Error),
}

impl From<Error> for ConfirmError {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}
