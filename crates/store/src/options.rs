//! The sizes that shape the store's files and caches.

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

/// Sizes of files, blocks and caches. None is part of the format: any store opens with any options.
#[derive(Clone, Debug)]
pub struct Options {
    /// The size of the first journal files.
    pub first_journal_file_bytes: u64,
    /// The size that journal files grow to under load. Twice this is kept ready ahead of the writer.
    pub journal_file_bytes: u64,
    /// The most that is written to the journal in one system call.
    pub frame_bytes: u64,
    /// Disk space held back for the time when the disk is full.
    pub reserve_bytes: u64,
    /// The size at which a block is closed.
    pub block_bytes: u64,
    /// The most blocks in a section, which has one index block and one line in the manifest.
    pub section_blocks: usize,
    /// How many small sections of one level there may be before they are joined.
    pub small_sections: u64,
    /// How much garbage in mostly dead files is left alone.
    pub garbage_bytes: u64,
    /// The size at which a block of keys is closed. A lookup reads one.
    pub key_block_bytes: u64,
    /// How many runs of keys of one level are merged into one.
    pub merge_key_runs: usize,
    /// How many timer runs of one level are merged into one.
    pub merge_runs: usize,
    /// The size of the file that one step of compaction writes.
    pub step_bytes: u64,
    /// The bound on the reader's caches.
    pub cache_bytes: u64,
    /// How many tables stay open.
    pub open_files: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            first_journal_file_bytes: 256 * KIB,
            journal_file_bytes: 8 * MIB,
            frame_bytes: MIB,
            reserve_bytes: 48 * MIB,
            block_bytes: 16 * KIB,
            section_blocks: 256,
            small_sections: 32_768,
            garbage_bytes: 32 * MIB,
            key_block_bytes: KIB / 2,
            merge_key_runs: 8,
            merge_runs: 32,
            step_bytes: 16 * MIB,
            cache_bytes: 6 * MIB,
            open_files: 160,
        }
    }
}

impl Options {
    /// Sizes so small that a few dozen messages cross every boundary. For tests and simulators.
    pub fn tiny() -> Self {
        Self {
            first_journal_file_bytes: 8 * KIB,
            journal_file_bytes: 16 * KIB,
            frame_bytes: 4 * KIB,
            reserve_bytes: 128 * KIB,
            block_bytes: 256,
            section_blocks: 3,
            small_sections: 16,
            garbage_bytes: 2 * KIB,
            key_block_bytes: 64,
            merge_key_runs: 3,
            merge_runs: 3,
            step_bytes: 4 * KIB,
            cache_bytes: 4 * KIB,
            open_files: 3,
        }
    }

    /// What is added to a series that has stored so much does not stay in the page cache.
    pub(crate) fn cached_series_bytes(&self) -> u64 {
        self.step_bytes.saturating_mul(64)
    }

    /// Shrinks what is allocated ahead, so that it leaves most of a small disk to messages.
    pub(crate) fn fitted_to(mut self, capacity_bytes: u64) -> Self {
        self.reserve_bytes = self.reserve_bytes.min(capacity_bytes / 8);
        self.journal_file_bytes = self.journal_file_bytes.min(capacity_bytes / 64).max(self.first_journal_file_bytes);
        self
    }
}
