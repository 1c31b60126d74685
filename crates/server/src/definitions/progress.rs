//! How far an import has come, so that it can stop and go on in a later hold of the broker's lock.

use std::time::Instant;

/// Each slice goes through all the lists of the file in the same order, and is given the entries that are its own.
#[derive(Default)]
pub(crate) struct Progress {
    applied: usize,
    /// The applied entries that this slice has yet to pass.
    to_skip: usize,
    deadline: Option<Instant>,
    /// Whether this slice's time is up. It applies one entry in any case.
    is_late: bool,
    has_left_entries: bool,
    pub(super) warnings: Vec<String>,
}

impl Progress {
    pub(super) fn begin_slice(&mut self, deadline: Option<Instant>) {
        (self.to_skip, self.deadline, self.is_late, self.has_left_entries) = (self.applied, deadline, false, false);
    }

    /// Applies the entries of a list that fall to this slice.
    pub(super) fn each<T, E>(&mut self, entries: &[T], mut apply: impl FnMut(&T) -> Result<(), E>) -> Result<(), E> {
        let skipped = self.to_skip.min(entries.len());
        self.to_skip -= skipped;
        for entry in &entries[skipped..] {
            if self.is_late {
                self.has_left_entries = true;
                break;
            }
            apply(entry)?;
            self.applied += 1;
            self.is_late = self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        }
        Ok(())
    }

    /// Whether the last slice came to the end.
    pub(super) fn is_done(&self) -> bool {
        !self.has_left_entries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_with_no_time_apply_one_entry_each_in_order() {
        let (mut progress, mut slices) = (Progress::default(), Vec::new());
        while slices.is_empty() || !progress.is_done() {
            let mut slice = Vec::new();
            progress.begin_slice(Some(Instant::now()));
            for list in [&[1, 2][..], &[], &[3]] {
                let note = |entry: &i32| {
                    slice.push(*entry);
                    Ok::<_, ()>(())
                };
                progress.each(list, note).unwrap();
            }
            slices.push(slice);
        }
        assert_eq!(slices, [[1], [2], [3]]);
    }
}
