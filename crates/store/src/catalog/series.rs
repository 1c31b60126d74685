//! What a series has in tables, and a change to that.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::positions::{Positions, PositionsChange};
use crate::table::{Kind, Section};

#[derive(Default)]
pub(crate) struct StoredSeries {
    pub(crate) live: Positions,
    /// By [`Kind`], each in order of first key.
    sections: [Box<[Section]>; 2],
}

impl StoredSeries {
    pub(crate) fn sections(&self, kind: Kind) -> &[Section] {
        &self.sections[kind as usize]
    }

    pub(super) fn is_empty(&self) -> bool {
        self.sections.iter().all(|sections| sections.is_empty())
    }

    /// The change that gives it these sections, and with `live` those positions. `None` if it has them already.
    pub(crate) fn change_to(&self, live: Option<Positions>, sections: [Vec<Section>; 2]) -> Option<SeriesChange> {
        let is_gone = sections.iter().all(Vec::is_empty);
        let live = live.filter(|_| !is_gone).map_or(PositionsChange::None, |live| self.live.change_to(live));
        let sections = Kind::ALL.map(|kind| SectionsChange::between(self.sections(kind), &sections[kind as usize]));
        let is_same = matches!(live, PositionsChange::None) && sections.iter().all(SectionsChange::is_empty);
        (!is_same).then_some(SeriesChange { live, sections })
    }

    /// The change that makes it from nothing.
    pub(super) fn as_change(&self) -> SeriesChange {
        let sections = self.sections.clone().map(|added| SectionsChange { removed: Box::default(), added });
        SeriesChange { live: PositionsChange::Replace(self.live.clone()), sections }
    }

    /// Returns `None` if the change was not made for this series.
    pub(super) fn apply(&mut self, change: SeriesChange) -> Option<()> {
        self.live.apply(change.live)?;
        self.sections.iter_mut().zip(change.sections).try_for_each(|(sections, change)| change.apply(sections))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SeriesChange {
    live: PositionsChange,
    sections: [SectionsChange; 2],
}

impl SeriesChange {
    pub(crate) fn touches(&self, kind: Kind) -> bool {
        !self.sections[kind as usize].is_empty()
    }
}

#[derive(Serialize, Deserialize)]
struct SectionsChange {
    /// Their places in the old list, ascending.
    removed: Box<[usize]>,
    added: Box<[Section]>,
}

impl SectionsChange {
    fn between(old: &[Section], new: &[Section]) -> Self {
        // A growing backlog only appends.
        let same = old.iter().zip(new).take_while(|(old, new)| old == new).count();
        let mut added: BTreeSet<&Section> = new[same..].iter().collect();
        let removed = (same..old.len()).filter(|&i| !added.remove(&old[i])).collect();
        Self { removed, added: added.into_iter().copied().collect() }
    }

    fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }

    fn apply(self, sections: &mut Box<[Section]>) -> Option<()> {
        if self.is_empty() {
            return Some(());
        }
        if sections.is_empty() && self.removed.is_empty() {
            *sections = self.added;
        } else {
            let mut removed = self.removed.iter().peekable();
            let mut new = Vec::with_capacity(sections.len().checked_sub(removed.len())? + self.added.len());
            new.extend((0..).zip(&**sections).filter(|(i, _)| removed.next_if_eq(&i).is_none()).map(|(_, s)| *s));
            if removed.next().is_some() {
                return None;
            }
            new.extend(self.added);
            *sections = new.into();
        }
        sections.sort_by_key(|section| section.first);
        Some(())
    }
}
