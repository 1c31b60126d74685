//! Checkpoints: the tables and the edits that an update comes to.

use std::collections::BTreeSet;
use std::io;

use super::{Archive, Draft};
use crate::catalog::{Edit, Positions, StoredSeries};
use crate::format::Name;
use crate::keys::{KeyBatch, KeyIndex, KeyTable};
use crate::manifest::StateChange;
use crate::prefetch::{PIECES_AT_ONCE, prefetch};
use crate::reserve::Claim;
use crate::table::{Entry, Kind, Section, Writer};
use crate::volume::Volume;
use crate::{Coverage, Error, Item, KeyWrite, Result, Series, Timer, TimerKey, Update};

/// Each takes far more memory in an update than in the catalog.
const SERIES_AT_ONCE: usize = 1024;

impl Archive {
    /// Stores a checkpoint, and frees the journal before its mark and the files that hold only garbage.
    ///
    /// After a failure the last checkpoint stands, and the next one must bring all of this one's changes again.
    #[doc(hidden)]
    pub fn update(
        &mut self,
        update: Update<impl IntoIterator<Item = Series>, impl IntoIterator<Item = KeyWrite>>,
    ) -> Result<()> {
        self.store(update, None)
    }

    /// [`update`](Self::update), with a state in one piece that comes before the entries.
    pub(crate) fn store(
        &mut self,
        update: Update<impl IntoIterator<Item = Series>, impl IntoIterator<Item = KeyWrite>>,
        whole: Option<Vec<u8>>,
    ) -> Result<()> {
        self.check_order(&update)?;
        let Update { mark, now_ms, state, series, keys, coverage } = update;
        let clears = matches!(coverage, Coverage::Everything { .. });
        let timer_sections = self.reader.catalog().extra_sections(Kind::Timers);
        self.change(StateChange { clears, whole, entries: state }, |draft| {
            (draft.header.mark, draft.header.now_ms) = (mark, now_ms);
            let listed = write_series(draft, &mut series.into_iter())?;
            if clears {
                drop_unlisted(draft, &listed)?;
            }
            write_keys(draft, &KeyBatch::of(keys.into_iter()), coverage)
        })?;
        self.keep_up_with_timers(timer_sections, now_ms);
        Ok(())
    }

    fn check_order<S, K>(&self, update: &Update<S, K>) -> Result<()> {
        let problem = if update.mark.index() < self.reader.catalog().header().mark.index() {
            "its mark is before that of the last one"
        } else if !update.state.is_sorted_by(|a, b| a.0 < b.0) {
            "the keys of its state do not ascend"
        } else {
            return Ok(());
        };
        Err(out_of_order(&self.volume, problem))
    }
}

fn out_of_order(volume: &Volume, problem: &str) -> Error {
    let cause = io::Error::new(io::ErrorKind::InvalidInput, problem);
    Error::Io { action: "store a checkpoint in", path: volume.directory.disk.path().into(), cause }
}

fn drop_unlisted(draft: &mut Draft, listed: &[u64]) -> Result<()> {
    let catalog = draft.catalog;
    for (&id, old) in catalog.series() {
        if listed.binary_search(&id).is_err() {
            for kind in Kind::ALL {
                draft.surviving((id, old), kind, &Positions::default(), None)?;
            }
            draft.set_series(id, None, [Vec::new(), Vec::new()]);
        }
    }
    Ok(())
}

/// Returns the ids of the series.
fn write_series(draft: &mut Draft, listed: &mut dyn Iterator<Item = Series>) -> Result<Vec<u64>> {
    let mut writers = Kind::ALL.map(|kind| draft.begin_table(Claim::Table, kind, None));
    let (mut listed, mut ids) = (listed.peekable(), Vec::new());
    while listed.peek().is_some() {
        draft.expect_edits(listed.size_hint().0);
        let mut some: Vec<Series> = listed.by_ref().take(SERIES_AT_ONCE).collect();
        // No series after the last one with items could share a payload, so a lone backlog pays nothing for sharing.
        let last_with_items = some.iter_mut().rposition(has_items).filter(|_| listed.peek().is_none());
        for (index, series) in some.into_iter().enumerate() {
            if ids.last().is_some_and(|last| *last >= series.id) {
                return Err(out_of_order(draft.volume, "its series do not ascend"));
            }
            ids.push(series.id);
            write_one_series(draft, &mut writers, series, Some(index) != last_with_items)?;
        }
    }
    writers.into_iter().try_for_each(|writer| draft.finish_table(writer))?;
    Ok(ids)
}

fn write_one_series(draft: &mut Draft, [segment, run]: &mut [Writer; 2], series: Series, lends: bool) -> Result<()> {
    let (id, live, unknown) = (series.id, Positions::from(series.live), StoredSeries::default());
    let old = (id, draft.catalog.series().get(&id).unwrap_or(&unknown));

    let mut items = draft.surviving(old, Kind::Items, &live, Some(TimerKey::MIN))?;
    let start = segment.bytes();
    push_items(segment, &live, series.items, lends)?;
    let added = draft.end_series(segment, id, &live)?;
    // The far end of a deep backlog would only push out of the page cache what is needed sooner.
    if added.first().is_some_and(|first| bytes_ahead_of(first, &live) >= draft.volume.options.cached_series_bytes()) {
        segment.keep_out_of_cache(start);
    }
    items.extend(added);
    draft.fold(segment, id, &mut items)?;

    let mut timers = draft.surviving(old, Kind::Timers, &live, series.timers_from)?;
    push_timers(run, &live, series.timers)?;
    timers.extend(draft.end_series(run, id, &live)?);
    draft.set_series(id, Some(live), [items, timers]);
    Ok(())
}

/// What the items before a section take, if they are of the size of its own. Lists hide the true sum.
fn bytes_ahead_of(section: &Section, live: &Positions) -> u64 {
    let count = live.count(0..=section.span.0).saturating_sub(1);
    count.saturating_mul(section.bytes / section.span_live.max(1))
}

fn has_items(series: &mut Series) -> bool {
    let mut items = std::mem::replace(&mut series.items, Box::new(std::iter::empty())).peekable();
    let has_any = items.peek().is_some();
    if has_any {
        series.items = Box::new(items);
    }
    has_any
}

fn push_items(writer: &mut Writer, live: &Positions, items: impl Iterator<Item = Item>, lend: bool) -> Result<()> {
    items.filter(|item| live.contains(item.position)).try_for_each(|item| {
        let entry = Entry::new(TimerKey::of_item(item.position), item.enqueued_ms, Some(item.payload));
        writer.push(live, entry, lend)
    })
}

fn push_timers(writer: &mut Writer, live: &Positions, timers: impl Iterator<Item = Timer>) -> Result<()> {
    let mut previous = None;
    let mut timers =
        timers.filter(|timer| live.contains(timer.key.position) && previous.replace(timer.key) != Some(timer.key));
    let mut some = Vec::new();
    loop {
        some.extend(timers.by_ref().take(PIECES_AT_ONCE));
        if some.is_empty() {
            return Ok(());
        }
        // The messages lie in memory in the order of their arrival.
        prefetch(some.iter().filter_map(|timer| timer.payload.as_deref()));
        for timer in some.drain(..) {
            writer.push(live, Entry::new(timer.key, timer.key.due_ms, timer.payload), false)?;
        }
    }
}

fn write_keys(draft: &mut Draft, writes: &KeyBatch, coverage: Coverage) -> Result<()> {
    let (index, now_ms) = (draft.catalog.keys(), draft.header.now_ms);
    let (added, dropped): (BTreeSet<u64>, BTreeSet<u64>) = match coverage {
        Coverage::Changes { dropped_scopes } => {
            let dropped = BTreeSet::from_iter(dropped_scopes);
            (&writes.scopes - &dropped, dropped)
        }
        Coverage::Everything { live_scopes } => {
            let live = BTreeSet::from_iter(live_scopes);
            let dropped = &index.scopes - &live;
            (live, dropped)
        }
    };
    for &scope in added.iter().filter(|scope| !index.scopes.contains(scope)) {
        draft.push(Edit::AddScope(scope));
    }
    for &scope in dropped.iter().filter(|scope| index.scopes.contains(scope)) {
        draft.push(Edit::RemoveScope(scope));
    }

    let unexpired = index.tables.iter().filter(|table| !table.has_expired(now_ms));
    if writes.is_empty() && unexpired.clone().count() == index.tables.len() {
        return Ok(());
    }
    let mut tables: Vec<KeyTable> = unexpired.cloned().collect();
    if !writes.is_empty() {
        if tables.is_empty() {
            draft.header.key_seed = draft.volume.directory.disk.random();
        }
        let newest = KeyIndex { seed: draft.header.key_seed, now_ms, scopes: added, tables: Vec::new() };
        tables.extend(writes.write_table(&newest, draft.sink(Claim::Table, Name::Keys))?);
    }
    draft.push(Edit::KeyTables(tables));
    Ok(())
}
