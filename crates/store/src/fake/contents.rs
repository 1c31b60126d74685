//! A fake file's bytes: what reads see, and what a power cut would leave.

use fastrand::Rng;

enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Write(offset, data) => write(bytes, *offset, data),
            Self::Resize(length) => resize(bytes, *length),
        }
    }
}

/// As `Vec::resize`, which fills byte by byte in the unoptimised builds that simulators run in.
fn resize(bytes: &mut Vec<u8>, length: usize) {
    bytes.truncate(length);
    bytes.extend_from_slice(&vec![0; length - bytes.len()]);
}

fn write(bytes: &mut Vec<u8>, offset: usize, data: &[u8]) {
    resize(bytes, bytes.len().max(offset + data.len()));
    bytes[offset..offset + data.len()].copy_from_slice(data);
}

#[derive(Default)]
pub(super) struct Contents {
    pub(super) current: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

impl Contents {
    pub(super) fn durable(bytes: Vec<u8>) -> Self {
        Self { current: bytes.clone(), durable: bytes, unsynced: Vec::new() }
    }

    pub(super) fn write(&mut self, offset: usize, data: &[u8]) {
        self.change(Change::Write(offset, data.to_vec()));
    }

    pub(super) fn resize(&mut self, length: usize) {
        self.change(Change::Resize(length));
    }

    fn change(&mut self, change: Change) {
        change.apply(&mut self.current);
        self.unsynced.push(change);
    }

    pub(super) fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| change.apply(&mut self.durable));
    }

    /// Each unsynced change is lost, kept, or torn sector by sector, whatever became of those before it.
    pub(super) fn lose_power(&mut self, rng: &mut Rng, sector_bytes: usize) {
        for change in self.unsynced.drain(..) {
            match (rng.u8(..3), &change) {
                (0, _) => {}
                (1, Change::Write(offset, data)) => {
                    let (mut at, end) = (*offset, offset + data.len());
                    while at < end {
                        let next = (at + 1).next_multiple_of(sector_bytes).min(end);
                        if rng.bool() {
                            write(&mut self.durable, at, &data[at - offset..next - offset]);
                        }
                        at = next;
                    }
                }
                _ => change.apply(&mut self.durable),
            }
        }
        self.current.clone_from(&self.durable);
    }
}
