//! Reading a long answer from a broker that may freeze or vanish. ureq can only limit the time of a whole body.

use std::io::{self, Cursor, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

const PIECE_BYTES: usize = 64 << 10;
const PIECES_AHEAD: usize = 4;

/// Fails once nothing has come for too long. The thread that was reading is then left to its fate.
pub(super) struct ReadTimeout {
    pieces: Receiver<io::Result<Vec<u8>>>,
    piece: Cursor<Vec<u8>>,
    timeout: Duration,
}

impl ReadTimeout {
    pub(super) fn new(mut source: impl Read + Send + 'static, timeout: Duration) -> Self {
        let (sender, pieces) = mpsc::sync_channel(PIECES_AHEAD);
        thread::spawn(move || {
            let mut buffer = vec![0; PIECE_BYTES];
            loop {
                let piece = match source.read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    read => read.map(|count| buffer[..count].to_vec()),
                };
                let has_failed = piece.is_err();
                if sender.send(piece).is_err() || has_failed {
                    return;
                }
            }
        });
        Self { pieces, piece: Cursor::default(), timeout }
    }
}

impl Read for ReadTimeout {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 {
            self.piece = match self.pieces.recv_timeout(self.timeout) {
                Ok(piece) => Cursor::new(piece?),
                Err(RecvTimeoutError::Disconnected) => return Ok(0),
                Err(RecvTimeoutError::Timeout) => {
                    let problem = format!("nothing has come for {} s", self.timeout.as_secs());
                    return Err(io::Error::new(io::ErrorKind::TimedOut, problem));
                }
            };
        }
        self.piece.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn what_has_come_is_read_and_then_silence_is_an_error() {
        let (source, mut sink) = io::pipe().unwrap();
        sink.write_all(b"abc").unwrap();
        let (mut reader, mut start) = (ReadTimeout::new(source, Duration::from_secs(60)), [0; 3]);
        reader.read_exact(&mut start).unwrap();
        reader.timeout = Duration::from_millis(10);
        assert_eq!((&start, reader.read(&mut [0]).unwrap_err().kind()), (b"abc", io::ErrorKind::TimedOut));
    }
}
