//! Writes the publisher's bytes round and round one file, and confirms after each sync.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Condvar, Mutex, MutexGuard};

use memmap2::MmapMut;
use weirmq_wire::Method;

const FILE_BYTES: usize = 128 << 20;
const BATCH_BYTES: usize = 16 << 20;
const SECTOR_BYTES: usize = 512;
/// A lone message up to this size is written by the thread that has read it.
const SMALL_BYTES: usize = 2 << 10;

pub(crate) struct Journal {
    file: File,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    open: MmapMut,
    open_bytes: usize,
    /// `None` while it is being written.
    spare: Option<MmapMut>,
    offset: usize,
    publisher: Option<TcpStream>,
    published: u64,
    confirmed: u64,
}

fn buffer() -> io::Result<MmapMut> {
    let buffer = MmapMut::map_anon(BATCH_BYTES)?;
    #[cfg(target_os = "linux")]
    buffer.advise(memmap2::Advice::HugePage)?;
    Ok(buffer)
}

impl Journal {
    /// The file is written once ahead, so that no sync has to store metadata.
    pub(crate) fn create(directory: &Path) -> io::Result<Self> {
        fs::create_dir_all(directory)?;
        let (file, zeros) = (File::create(directory.join("journal"))?, buffer()?);
        #[cfg(target_os = "linux")]
        rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::DIRECT)?;
        (0..FILE_BYTES as u64).step_by(BATCH_BYTES).try_for_each(|offset| file.write_all_at(&zeros, offset))?;
        file.sync_all()?;
        let (open, spare) = (buffer()?, Some(zeros));
        let state = State { open, open_bytes: 0, spare, offset: 0, publisher: None, published: 0, confirmed: 0 };
        Ok(Self { file, state: Mutex::new(state), changed: Condvar::new() })
    }

    pub(crate) fn confirm_to(&self, publisher: TcpStream) {
        self.state.lock().unwrap().publisher = Some(publisher);
    }

    /// With these bytes, so many messages are whole.
    pub(crate) fn append(&self, bytes: &[u8], published: u64, is_lone: bool) -> io::Result<()> {
        let is_full = |state: &mut State| state.open_bytes + bytes.len() > BATCH_BYTES;
        let mut state = self.changed.wait_while(self.state.lock().unwrap(), is_full).unwrap();
        let start = state.open_bytes;
        state.open[start..][..bytes.len()].copy_from_slice(bytes);
        (state.open_bytes, state.published) = (start + bytes.len(), published);
        if is_lone && state.open_bytes <= SMALL_BYTES && state.spare.is_some() {
            return self.write(state);
        }
        drop(state);
        self.changed.notify_all();
        Ok(())
    }

    pub(crate) fn run(&self) -> io::Result<()> {
        loop {
            let is_idle = |state: &mut State| state.published == state.confirmed || state.spare.is_none();
            self.write(self.changed.wait_while(self.state.lock().unwrap(), is_idle).unwrap())?;
            self.changed.notify_all();
        }
    }

    fn write(&self, mut state: MutexGuard<'_, State>) -> io::Result<()> {
        let spare = state.spare.take().expect("nobody else is writing");
        let (batch, published) = (std::mem::replace(&mut state.open, spare), state.published);
        let bytes = std::mem::take(&mut state.open_bytes).next_multiple_of(SECTOR_BYTES);
        let offset = if state.offset + bytes > FILE_BYTES { 0 } else { state.offset };
        state.offset = offset + bytes;
        drop(state);

        self.file.write_all_at(&batch[..bytes], offset as u64)?;
        self.file.sync_data()?;

        let (mut state, mut confirm) = (self.state.lock().unwrap(), Vec::new());
        (state.spare, state.confirmed) = (Some(batch), published);
        Method::BasicAck { delivery_tag: published, multiple: true }.write_frame(&mut confirm, 1);
        state.publisher.as_mut().expect("it has asked for confirms").write_all(&confirm)
    }
}
