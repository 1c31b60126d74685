//! Turning the short strings of a message into the UTF-8 that lapin insists on.
//!
//! Each byte that is not text becomes `%XX`, so that different ids stay different. The result is never longer than a
//! short string may be.

use std::borrow::Cow;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};

use weirmq_wire::{
    ArrayBuf, ContentHeader, Frame, FrameKind, Method, Properties, Short, Table, TableBuf, Value, write_content_header,
};

const MAX_FRAME_BYTES: u32 = 256 << 20;
const MAX_SHORT_BYTES: usize = 255;
const DIGEST_CHARS: usize = 16;

/// Appends the whole frames at the front of `bytes` to `out`, and returns how many bytes those were.
pub(super) fn escape_frames(bytes: &[u8], out: &mut Vec<u8>) -> usize {
    let mut rest = bytes;
    loop {
        let length = match Frame::parse(rest, MAX_FRAME_BYTES) {
            Ok(Some(frame)) if escape_frame(frame, out).is_some() => {
                rest = &rest[frame.wire_len()..];
                continue;
            }
            Ok(Some(frame)) => frame.wire_len(),
            // What is not AMQP is for lapin to refuse, in its own words.
            Err(_) => rest.len(),
            Ok(None) => return bytes.len() - rest.len(),
        };
        out.extend_from_slice(&rest[..length]);
        rest = &rest[length..];
    }
}

/// Appends an escaped copy, unless the frame is good as it is.
fn escape_frame(Frame { kind, channel, payload }: Frame<'_>, out: &mut Vec<u8>) -> Option<()> {
    match kind {
        FrameKind::Method => escape_method(Method::decode(payload).ok()?, channel, out),
        FrameKind::Header => escape_header(ContentHeader::decode(payload).ok()?, channel, out),
        FrameKind::Body | FrameKind::Heartbeat => None,
    }
}

fn escape_method(method: Method<'_>, channel: u16, out: &mut Vec<u8>) -> Option<()> {
    let texts = route_of(&mut { method })?.map(|short| text(short.0));
    if texts.iter().all(|text| matches!(text, Cow::Borrowed(_))) {
        return None;
    }
    let mut escaped = method;
    route_of(&mut escaped)?.into_iter().zip(&texts).for_each(|(short, text)| *short = Short(text));
    escaped.write_frame(out, channel);
    Some(())
}

/// The exchange and the routing key of a method that brings a message.
fn route_of<'a, 'b>(method: &'b mut Method<'a>) -> Option<[&'b mut Short<'a>; 2]> {
    match method {
        Method::BasicDeliver { exchange, routing_key, .. }
        | Method::BasicGetOk { exchange, routing_key, .. }
        | Method::BasicReturn { exchange, routing_key, .. } => Some([exchange, routing_key]),
        _ => None,
    }
}

fn escape_header(header: ContentHeader<'_>, channel: u16, out: &mut Vec<u8>) -> Option<()> {
    let mut properties = Properties::decode(header.properties).ok()?;
    let texts = shorts(&mut properties).map(|short| short.map(|short| text(short.0)));
    let has_good_names = properties.headers.is_none_or(|headers| has_text_names(Value::Table(headers)));
    if has_good_names && texts.iter().flatten().all(|text| matches!(text, Cow::Borrowed(_))) {
        return None;
    }
    let headers = properties.headers.map(escape_table);
    let mut properties = Properties { headers: headers.as_ref().map(TableBuf::as_table), ..properties };
    for (short, text) in shorts(&mut properties).into_iter().zip(&texts) {
        *short = text.as_deref().map(Short);
    }
    let mut encoded = Vec::new();
    properties.encode(&mut encoded);
    write_content_header(out, channel, header.body_bytes.try_into().ok()?, &encoded);
    Some(())
}

fn shorts<'a, 'b>(all: &'b mut Properties<'a>) -> [&'b mut Option<Short<'a>>; 10] {
    let Properties { content_type, content_encoding, correlation_id, reply_to, expiration, message_id, .. } = all;
    let (kind, user_id, app_id, cluster_id) = (&mut all.kind, &mut all.user_id, &mut all.app_id, &mut all.cluster_id);
    [
        content_type,
        content_encoding,
        correlation_id,
        reply_to,
        expiration,
        message_id,
        kind,
        user_id,
        app_id,
        cluster_id,
    ]
}

fn has_text_names(value: Value<'_>) -> bool {
    match value {
        Value::Table(table) => table.iter().all(|(name, value)| is_text(name) && has_text_names(value)),
        Value::Array(array) => array.iter().all(has_text_names),
        _ => true,
    }
}

fn escape_table(table: Table<'_>) -> TableBuf {
    let mut escaped = TableBuf::new();
    table.iter().for_each(|(name, value)| with_escaped(value, &mut |value| escaped.push(text(name), value)));
    escaped
}

fn with_escaped(value: Value<'_>, take: &mut dyn FnMut(Value<'_>)) {
    match value {
        Value::Table(table) => take(Value::Table(escape_table(table).as_table())),
        Value::Array(array) => {
            let mut escaped = ArrayBuf::default();
            array.iter().for_each(|item| with_escaped(item, &mut |item| escaped.push(item)));
            take(Value::Array(escaped.as_array()));
        }
        _ => take(value),
    }
}

fn is_text(bytes: &[u8]) -> bool {
    str::from_utf8(bytes).is_ok()
}

fn text(bytes: &[u8]) -> Cow<'_, [u8]> {
    if is_text(bytes) {
        return bytes.into();
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += &chunk.valid().replace('%', "%25");
        chunk.invalid().iter().for_each(|byte| _ = write!(text, "%{byte:02X}"));
    }
    if text.len() > MAX_SHORT_BYTES {
        let mut digest = DefaultHasher::new();
        bytes.hash(&mut digest);
        text.truncate(text.floor_char_boundary(MAX_SHORT_BYTES - DIGEST_CHARS));
        _ = write!(text, "{:0DIGEST_CHARS$x}", digest.finish());
    }
    text.into_bytes().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_that_are_not_text_are_escaped_and_stay_distinct() {
        assert_eq!(*text("50% é".as_bytes()), *"50% é".as_bytes());
        assert_eq!(*text(b"50%\xff\xfe"), *b"50%25%FF%FE");
        let (one, mut other) = ([0xff; 255], [0xff; 255]);
        other[254] = 0xfe;
        assert_eq!((text(&one).len(), text(&one) == text(&other)), (255, false));
    }
}
