//! Large bodies that arrive cut at any place.

use weirmq_wire::{DecodeError, HEARTBEAT_FRAME, Method, PROTOCOL_HEADER, Short, write_body, write_content_header};

use super::*;

const FRAME_MAX: u32 = 128 << 10;

fn body() -> Vec<u8> {
    (0..300_000u32).map(|place| (place % 251) as u8).collect()
}

fn publish(announced_bytes: usize, body: &[u8]) -> Vec<u8> {
    let (mut bytes, exchange, routing_key) = (Vec::new(), Short(b""), Short(b"q"));
    Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false }.write_frame(&mut bytes, 1);
    write_content_header(&mut bytes, 1, announced_bytes, &[0, 0]);
    write_body(&mut bytes, 1, body, FRAME_MAX);
    bytes
}

#[derive(Default)]
struct Read {
    bodies: Vec<Vec<u8>>,
    refusals: Vec<String>,
    /// The most that the caller had to keep while a body had its share.
    kept_bytes: usize,
}

/// Feeds an intake so many bytes at a time, and grants every share.
fn read(bytes: &[u8], step_bytes: usize) -> Read {
    let (mut intake, mut read, mut unread) =
        (Intake::new(&Options::default(), &Limits::default()), Read::default(), Vec::new());
    intake.feed(PROTOCOL_HEADER);
    intake.open(FRAME_MAX, 1);
    for piece in bytes.chunks(step_bytes) {
        unread.extend_from_slice(piece);
        unread.drain(..intake.feed(&unread));
        while let Some((_, command)) = intake.next_command() {
            match command {
                Command::Publish { message, .. } => read.bodies.push(message.body().to_vec()),
                Command::Refuse(refusal) => read.refusals.push(refusal.0.to_string()),
                Command::Reserve => intake.grant_share(),
                _ => {}
            }
            intake.finish_command();
            unread.drain(..intake.feed(&unread));
        }
        if intake.has_share() {
            read.kept_bytes = read.kept_bytes.max(unread.len());
        }
    }
    read
}

#[test]
fn a_body_with_a_share_is_taken_as_it_comes() {
    let bytes = [publish(body().len(), &body()), HEARTBEAT_FRAME.to_vec()].concat().repeat(2);
    for step_bytes in [1, 7, 4096, 65_537, FRAME_MAX as usize] {
        let read = read(&bytes, step_bytes);
        assert!(read.bodies == [body(), body()] && read.refusals.is_empty());
        assert!(read.kept_bytes < 8, "{} bytes were kept", read.kept_bytes);
    }
}

#[test]
fn a_body_whose_last_frame_is_wrong_is_not_published() {
    let mut bad_end = publish(body().len(), &body());
    *bad_end.last_mut().unwrap() = 0;
    let too_long = publish(body().len() - 1, &body());
    for (bytes, cause) in [(bad_end, DecodeError::BadFrameEnd(0).to_string()), (too_long, "longer than".to_owned())] {
        for step_bytes in [1, 4096] {
            let read = read(&bytes, step_bytes);
            assert!(read.bodies.is_empty());
            assert!(matches!(&read.refusals[..], [refusal] if refusal.contains(&cause)), "{:?}", read.refusals);
        }
    }
}
