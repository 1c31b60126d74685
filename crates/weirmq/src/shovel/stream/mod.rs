//! Copying a stream into another, in order and with each message once.
//!
//! Nothing can be removed from the source, so the target says how far the copy has come: each copy carries a
//! [`Mark`], and every run goes on after the last. Nothing is resent on a guess. After a failure the target is asked.

mod mark;
mod reader;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::sleep;
use weirmq_wire::ReplyCode;

use self::mark::{Mark, digest};
use self::reader::{Entry, Original, Reader};
use super::address::Address;
use super::closed::Closed;
use super::destination::Destination;
use super::link::{Link, QUERY_CHANNEL, declare_exclusive};
use super::progress::Progress;
use super::pump::Left;
use super::queue::QueueProperties;
use super::source::{BATCH_BYTES, BATCH_GAP, IDLE_WAIT};
use super::target::Target;

/// A broker takes a moment to notice that the last run was killed.
const LOCK_TRIES: u32 = 25;
const LOCK_PAUSE: Duration = Duration::from_millis(200);

/// Why a copy cannot go on, although its connections are sound.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub(super) struct Obstacle {
    reason: String,
    is_passing: bool,
}

impl Obstacle {
    pub(super) fn lasting(reason: String) -> Self {
        Self { reason, is_passing: false }
    }
}

/// Where copies go, and at what pace.
#[derive(Clone)]
pub(crate) struct CopyTarget {
    pub(crate) address: Address,
    pub(crate) batch: u16,
    pub(crate) spacing: Duration,
    pub(crate) progress: Progress,
}

/// How far one run goes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extent {
    /// To the message that is the last when it begins.
    Present,
    /// Until it is stopped, unless the source is empty.
    Endless,
}

/// What has been learnt of the target, so that no stretch of it is searched twice.
#[derive(Clone, Copy, Default)]
struct Searched {
    end: u64,
    last_mark: Option<Mark>,
}

pub(crate) struct StreamCopy {
    from: String,
    to: String,
    copy_target: CopyTarget,
    /// The source's first offset that has not been dealt with, once that is known.
    next: Option<u64>,
    searched: Searched,
    /// Whether the copies in the source were made from the target, as on the way back from a migration.
    has_echoes: Option<bool>,
    copied: u64,
}

impl StreamCopy {
    pub(crate) fn new(from: &str, to: &str, copy_target: CopyTarget) -> Self {
        let (from, to) = (from.to_owned(), to.to_owned());
        Self { from, to, copy_target, next: None, searched: Searched::default(), has_echoes: None, copied: 0 }
    }

    pub(crate) fn copied(&self) -> u64 {
        self.copied
    }

    /// Fails unless the source is a stream.
    pub(super) async fn check_source(&self, link: &mut Link) -> Result<()> {
        Reader { link, name: &self.from }.require_stream().await
    }

    /// How many of the source's messages have yet to be dealt with.
    pub(crate) async fn count_left(&self, link: &mut Link) -> Result<u64> {
        let mut source = Reader { link, name: &self.from };
        let Some(last) = source.last_offset().await? else { return Ok(0) };
        self.count_until(&mut source, last).await
    }

    async fn count_until(&self, source: &mut Reader<'_>, last: u64) -> Result<u64> {
        let next = match self.next {
            Some(next) => next,
            None => source.first_from(0).await?.offset,
        };
        Ok((last + 1).saturating_sub(next))
    }

    /// Copies from the source at `link`. After an error that connection is of no more use.
    pub(crate) async fn run(
        &mut self,
        link: &mut Link,
        extent: Extent,
        is_stopping: impl Fn() -> bool,
    ) -> Result<Left> {
        let name = self.from.clone();
        let mut source = Reader { link, name: &name };
        let Some(last) = source.last_offset().await? else { return Ok(Left::default()) };
        if extent == Extent::Present && self.next == Some(last + 1) {
            return Ok(Left::default());
        }
        let CopyTarget { address, spacing, progress, .. } = self.copy_target.clone();
        let mut target =
            Target::new(address, Destination::moving_into(&self.to, QueueProperties::default()), spacing, progress);
        target.connect().await?;
        let obstacle = match self.copy(&mut source, &mut target, last, extent, is_stopping).await {
            Ok(()) => None,
            Err(error) if error.is::<Obstacle>() || Closed::is_of_channel(&error) => Some(error),
            Err(error) => return Err(error),
        };
        target.close().await;
        source.stop().await?;
        Ok(Left {
            messages: self.count_until(&mut source, last).await?,
            is_passing: obstacle
                .as_ref()
                .is_none_or(|error| error.downcast_ref().is_some_and(|it: &Obstacle| it.is_passing)),
            obstacle: obstacle.map(|error| format!("{error:#}")),
        })
    }

    async fn copy(
        &mut self,
        source: &mut Reader<'_>,
        target: &mut Target,
        last: u64,
        extent: Extent,
        is_stopping: impl Fn() -> bool,
    ) -> Result<()> {
        let mut next = self.find_start(source, target, last).await?;
        let (prefetch, began_at) = (2 * self.copy_target.batch, next);
        source.start_at(next, prefetch).await?;
        // The search may have used up a migration's turn, and each turn has to get somewhere.
        while (next <= last || extent == Extent::Endless) && !(is_stopping() && (next > began_at || next > last)) {
            let first = if next <= last { Some(source.expect().await?) } else { source.next(IDLE_WAIT).await? };
            let Some(first) = first else { continue };
            // RabbitMQ gives offsets to more than messages.
            if first.offset > next && source.link.has_move_extension() {
                self.report_gap(next, first.offset);
            }
            let batch = self.fill_batch(first, source).await?;
            if self.has_echoes.is_none() && batch.iter().any(|entry| Mark::on(&entry.message).is_some()) {
                let end = batch.last().map_or(last, |entry| entry.offset.max(last));
                self.has_echoes = Some(self.find_echoes(source, target, end).await?);
                source.start_at(next, prefetch).await?;
                continue;
            }
            let Some((offset, tag)) = batch.last().map(|entry| (entry.offset, entry.tag)) else { continue };
            self.append(batch, target).await?;
            source.acknowledge(tag);
            next = offset + 1;
            self.next = Some(next);
        }
        Ok(())
    }

    async fn fill_batch(&self, first: Entry, source: &mut Reader<'_>) -> Result<Vec<Entry>> {
        let mut bytes = first.message.bytes();
        let mut batch = vec![first];
        while batch.len() < self.copy_target.batch.into()
            && bytes < BATCH_BYTES
            && let Some(entry) = source.next(BATCH_GAP).await?
        {
            bytes += entry.message.bytes();
            batch.push(entry);
        }
        Ok(batch)
    }

    async fn append(&mut self, mut batch: Vec<Entry>, target: &mut Target) -> Result<()> {
        batch.retain(|entry| self.has_echoes != Some(true) || Mark::on(&entry.message).is_none());
        for entry in &mut batch {
            Mark::naming(entry.offset, &entry.message).put_on(&mut entry.message);
        }
        let messages: Vec<_> = batch.iter().map(|entry| &entry.message).collect();
        let mut done = 0;
        while let Some(first) = batch.get(done) {
            self.next = Some(first.offset);
            let appended = target.append(&messages[done..]).await;
            let count = appended.with_context(|| format!("the target did not take offset {}", first.offset))?;
            done += count;
            self.copied += count as u64;
            self.copy_target.progress.advance(count as u64);
        }
        Ok(())
    }

    /// Locks the target, and finds the source's offset that follows the last copy there.
    async fn find_start(&mut self, source: &mut Reader<'_>, target: &mut Target, last: u64) -> Result<u64> {
        // Should the search fail, the target may have been deleted, and all that is known of it is void.
        let (before, known_next) = (std::mem::take(&mut self.searched), self.next.take());
        let mut copies = Reader { link: target.link_to_read().await?, name: &self.to };
        copies.require_stream().await.context("the target")?;
        lock(copies.link, &self.to, &self.copy_target.progress).await?;
        let searched = match copies.last_offset().await.context("cannot read the target's stream")? {
            None => Searched::default(),
            Some(end) => {
                let known = if before.end <= end + 1 { before } else { Searched::default() };
                Searched { end: end + 1, last_mark: copies.last_mark(known.end, end).await?.or(known.last_mark) }
            }
        };
        let first = source.first_from(0).await?.offset;
        let mut next = match searched.last_mark {
            Some(mark) if matches!(source.find_original(mark, Some(last)).await?, Original::Absent) => {
                bail!(Obstacle::lasting(format!(
                    "the target's stream '{}' has copies of another stream, or of one that has been deleted since, \
                     so nothing tells where to go on",
                    self.to
                )))
            }
            Some(mark) => mark.offset + 1,
            None => first,
        };
        // What has been passed over as an echo has left no mark.
        if self.has_echoes == Some(true) && searched.end >= before.end {
            next = next.max(known_next.unwrap_or(0).min(last + 1));
        } else {
            self.has_echoes = self.has_echoes.filter(|_| searched.end >= before.end);
        }
        if first > next {
            self.report_gap(next, first);
        }
        (self.searched, self.next) = (searched, Some(next.max(first)));
        Ok(next.max(first))
    }

    /// A stream has copies of one other at most, so its last copy speaks for all.
    async fn find_echoes(&self, source: &mut Reader<'_>, target: &mut Target, last: u64) -> Result<bool> {
        let Some(mark) = source.last_mark(0, last).await? else { return Ok(false) };
        let mut copies = Reader { link: target.link_to_read().await?, name: &self.to };
        let end = copies.last_offset().await?;
        let original = copies.find_original(mark, end).await?;
        let note = match original {
            Original::Present => "passing over what was copied from the target",
            // They may as well be of a third stream, and a duplicate beats a loss.
            Original::Dropped => "its copies may be of messages that the target has dropped, and go there all the same",
            Original::Absent => return Ok(false),
        };
        self.copy_target.progress.say(&format!("stream '{}': {note}", self.from));
        Ok(matches!(original, Original::Present))
    }

    fn report_gap(&self, from: u64, end: u64) {
        self.copy_target.progress.say(&format!(
            "warning: the source dropped offsets {from} to {} of stream '{}' before they were copied",
            end - 1,
            self.from
        ));
    }
}

/// An exclusive queue on the connection that publishes. It keeps out a second copy, and makes this one wait until
/// the broker has dealt with all that a killed one had sent.
async fn lock(link: &mut Link, stream: &str, progress: &Progress) -> Result<()> {
    let queue = format!("weirmq.copy.{:016x}", digest(&[stream.as_bytes()]));
    let declaration = declare_exclusive(&queue);
    for _ in 0..LOCK_TRIES {
        match link.call(QUERY_CHANNEL, declaration).await {
            Err(error) if Closed::with(&error, ReplyCode::ResourceLocked) => sleep(LOCK_PAUSE).await,
            Err(error) if Closed::is_of_channel(&error) => {
                progress.report(format!("cannot make sure that nothing else copies into stream '{stream}': {error}"));
                return Ok(());
            }
            answer => return answer.map(drop),
        }
    }
    bail!(Obstacle { reason: format!("another command is copying into stream '{stream}'"), is_passing: true })
}
