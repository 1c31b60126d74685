//! Not a broker: the least that answers one publisher and one consumer, to show what a machine and a load generator
//! allow. It has one queue whatever its name, checks nothing, and recovers nothing.
//!
//! `weirmq-bare serve --data-dir DIRECTORY --amqp-listen ADDRESS` ignores any other flag.

mod journal;
mod queue;

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::Mutex;

use weirmq_wire::{ContentHeader, Frame, FrameKind, Method, PROTOCOL_HEADER, Publish, Table};

use self::journal::Journal;
use self::queue::Queue;

const FRAME_MAX: u32 = 128 << 10;
const READ_BYTES: usize = 4 * FRAME_MAX as usize;

fn main() -> io::Result<()> {
    let flag = |name: &str| {
        let value = std::env::args().skip_while(|argument| argument != name).nth(1);
        value.ok_or_else(|| io::Error::other(format!("{name} is missing")))
    };
    let (journal, queue) = (Journal::create(Path::new(&flag("--data-dir")?))?, Mutex::default());
    let listener = TcpListener::bind(flag("--amqp-listen")?)?;
    std::thread::scope(|scope| {
        scope.spawn(|| journal.run().expect("the journal can be written"));
        loop {
            let (socket, _) = listener.accept()?;
            let (journal, queue) = (&journal, &queue);
            let session =
                Session { socket, journal, queue, has_confirms: false, prefetch: 0, published: 0, missing: 0 };
            scope.spawn(move || session.serve());
        }
    })
}

struct Session<'a> {
    socket: TcpStream,
    journal: &'a Journal,
    queue: &'a Mutex<Queue>,
    has_confirms: bool,
    prefetch: u16,
    published: u64,
    /// Of the body that is being read.
    missing: u64,
}

impl Session<'_> {
    fn serve(mut self) -> io::Result<()> {
        self.socket.set_nodelay(true)?;
        self.socket.read_exact(&mut [0; PROTOCOL_HEADER.len()])?;
        let (server_properties, mechanisms, locales) = (Table::default(), b"PLAIN", b"en_US");
        self.send(
            0,
            Method::ConnectionStart { version_major: 0, version_minor: 9, server_properties, mechanisms, locales },
        )?;
        let (mut input, mut end) = (vec![0; READ_BYTES], 0);
        while let read @ 1.. = self.socket.read(&mut input[end..])? {
            end += read;
            let published = self.published;
            let taken = self.take(&input[..end])?;
            if self.has_confirms && (self.published > published || self.missing > 0) {
                self.journal.append(&input[..taken], self.published, self.published == published + 1)?;
            }
            input.copy_within(taken..end, 0);
            end -= taken;
        }
        Ok(())
    }

    /// Acts on the whole frames at the start of `input`, and returns their size.
    fn take(&mut self, input: &[u8]) -> io::Result<usize> {
        let (mut queue, mut taken) = (self.queue.lock().unwrap(), 0);
        while let Some(frame) = Frame::parse(&input[taken..], FRAME_MAX).map_err(io::Error::other)? {
            let encoded = &input[taken..][..frame.wire_len()];
            taken += encoded.len();
            match frame.kind {
                FrameKind::Method if Publish::parse(frame.payload).is_some() => queue.begin_message(),
                FrameKind::Method => self.answer(frame, &mut queue)?,
                FrameKind::Header => {
                    self.missing = ContentHeader::decode(frame.payload).map_err(io::Error::other)?.body_bytes;
                    queue.append(encoded);
                }
                FrameKind::Body => {
                    self.missing -= frame.payload.len() as u64;
                    queue.append(encoded);
                    if self.missing == 0 {
                        self.published += 1;
                        queue.end_message();
                    }
                }
                FrameKind::Heartbeat => {}
            }
        }
        queue.deliver()?;
        Ok(taken)
    }

    fn answer(&mut self, frame: Frame<'_>, queue: &mut Queue) -> io::Result<()> {
        let answer = match Method::decode(frame.payload).map_err(io::Error::other)? {
            Method::ConnectionStartOk { .. } => {
                Method::ConnectionTune { channel_max: 1, frame_max: FRAME_MAX, heartbeat: 0 }
            }
            Method::ConnectionOpen { .. } => Method::ConnectionOpenOk,
            Method::ConnectionClose { .. } => Method::ConnectionCloseOk,
            Method::ChannelOpen => Method::ChannelOpenOk,
            Method::ChannelClose { .. } => Method::ChannelCloseOk,
            Method::QueueDeclare { queue, .. } => Method::QueueDeclareOk { queue, message_count: 0, consumer_count: 0 },
            Method::BasicQos { prefetch_count, .. } => {
                self.prefetch = prefetch_count;
                Method::BasicQosOk
            }
            Method::ConfirmSelect { .. } => {
                self.has_confirms = true;
                self.journal.confirm_to(self.socket.try_clone()?);
                Method::ConfirmSelectOk
            }
            Method::BasicConsume { consumer_tag, .. } => {
                queue.subscribe(self.socket.try_clone()?, self.prefetch);
                Method::BasicConsumeOk { consumer_tag }
            }
            Method::BasicAck { delivery_tag, .. } => {
                queue.acknowledge(delivery_tag);
                return Ok(());
            }
            _ => return Ok(()),
        };
        self.send(frame.channel, answer)
    }

    fn send(&mut self, channel: u16, method: Method<'_>) -> io::Result<()> {
        let mut frame = Vec::new();
        method.write_frame(&mut frame, channel);
        self.socket.write_all(&frame)
    }
}
