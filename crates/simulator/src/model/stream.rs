//! The stream: an offset means one message for ever, each message has one offset, and a rule's ticks neither drift nor
//! go missing.

use std::collections::BTreeMap;

use super::{Answer, Model};
use crate::promise::Checked;

/// What is at an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Content {
    Message(usize),
    /// It stands for `count` ticks, and has the body of the rule's declaration with this `version`.
    Tick {
        due_ms: u64,
        count: u64,
        version: u64,
    },
}

#[derive(Default)]
pub(crate) struct Stream {
    contents: BTreeMap<u64, Content>,
    offsets: BTreeMap<Content, u64>,
}

impl Model {
    /// `wall_ms` is the time of the delivery, if that is known.
    pub(crate) fn see_in_stream(&mut self, offset: u64, content: Content, wall_ms: Option<u64>) -> Checked {
        let known = *self.stream.contents.entry(offset).or_insert(content);
        promise!(known == content, "offset {offset} was {known:?}, and is now {content:?}");
        let first = *self.stream.offsets.entry(content).or_insert(offset);
        promise!(first == offset, "{content:?} is at the offsets {first} and {offset}");
        let sent = match content {
            Content::Message(number) => &self.sent[number],
            Content::Tick { due_ms, .. } => {
                promise!(due_ms <= self.latest_ms, "{content:?} has come early");
                return Ok(());
            }
        };
        promise!(sent.envelope.is_copied && sent.answer != Answer::Void, "{sent:?} does not belong in the stream");
        promise!(self.latest_ms >= sent.due_ms(), "{sent:?} was released early");
        let max_age_ms = self.plan.features.stream.as_ref().and_then(|stream| stream.max_age_ms);
        let entered_by_ms = sent.confirmed_by_ms.filter(|_| sent.envelope.delay_ms.is_none());
        if let Some(((entered_by_ms, max_age_ms), wall_ms)) = entered_by_ms.zip(max_age_ms).zip(wall_ms) {
            promise!(wall_ms <= entered_by_ms + max_age_ms, "{sent:?} is read after its age");
        }
        Ok(())
    }

    /// Once a reader has had all of a stream that keeps all.
    pub(crate) fn check_stream_is_whole(&self, end: u64) -> Checked {
        promise!(self.stream.contents.keys().copied().eq(0..end), "the offsets below {end} are not dense");
        let mut last_by_publisher = BTreeMap::new();
        for (number, sent) in self.sent.iter().enumerate().filter(|(_, sent)| sent.envelope.is_copied) {
            let offset = self.stream.offsets.get(&Content::Message(number));
            let is_promised = sent.answer == Answer::Confirmed && !sent.is_optional;
            // What a queue has kept was stored in the same batch.
            let is_stored =
                sent.envelope.is_persistent && sent.targets.iter().any(|queue| self.is_stored(number, *queue));
            promise!(offset.is_some() || !(is_promised || is_stored), "{number} is not in the stream: {sent:?}");
            promise!(offset.is_none() || sent.answer != Answer::Void, "{number} is void, and in the stream");
            if let Some(offset) = offset.filter(|_| sent.envelope.delay_ms.is_none()) {
                let last = last_by_publisher.insert(sent.publisher, offset);
                promise!(last.is_none_or(|last| last < offset), "{number} has overtaken another in the stream");
            }
        }
        Ok(())
    }

    fn is_stored(&self, number: usize, queue: usize) -> bool {
        self.ledger.now.stages.contains_key(&(number, queue))
    }

    /// Then the ticks are all known too. The rule was there `since` one time, and had caught up at another.
    pub(crate) fn check_ticks(&self, since_ms: Option<u64>, caught_up_ms: u64) -> Checked {
        let Some(rule) = self.plan.features.rule else { return Ok(()) };
        let mut last = None;
        for content in self.stream.contents.values() {
            let Content::Tick { due_ms, count, version } = *content else { continue };
            promise!(!rule.is_cron || due_ms % rule.period_ms == 0, "{content:?} is at no time of its rule");
            if let Some((last_due_ms, last_version)) = last.replace((due_ms, version)) {
                promise!(due_ms == last_due_ms + count * rule.period_ms, "{content:?} follows a tick at {last_due_ms}");
                promise!(version >= last_version, "{content:?} has an older body than the tick before");
            }
        }
        let known_ms = last.map(|(due_ms, _)| due_ms).or(since_ms.map(|since_ms| since_ms + 1));
        promise!(
            known_ms.is_none_or(|at| at + rule.period_ms > caught_up_ms),
            "{rule:?} is at {last:?} from {since_ms:?} until {caught_up_ms}"
        );
        Ok(())
    }
}
