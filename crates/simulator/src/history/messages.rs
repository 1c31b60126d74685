//! Drawing messages, and putting them on the wire.

use fastrand::Rng;
use weirmq_wire::{ArrayBuf, Properties, Short, TableBuf, Value};

use crate::client::Client;
use crate::model::Envelope;
use crate::plan::{LABELS, Place, Plan, STREAM, one_in, routing_key, sometimes};

/// So few that messages often share one.
pub(super) const SHARED_IDS: u64 = 40;

/// The longest body, which takes three frames.
pub(super) const MAX_PADDING_BYTES: u16 = 9000;

/// A body says which message it is, and how long it has to be.
fn body(number: usize, padding_bytes: u16) -> Vec<u8> {
    [&(number as u32).to_le_bytes()[..], &padding_bytes.to_le_bytes(), &vec![number as u8; padding_bytes.into()]]
        .concat()
}

pub(super) fn number_of(bytes: &[u8]) -> Result<usize, String> {
    let head = bytes.first_chunk().map(|&[a, b, c, d, e, f]| (u32::from_le_bytes([a, b, c, d]) as usize, [e, f]));
    head.filter(|(number, padding)| *number < 1 << 20 && body(*number, u16::from_le_bytes(*padding)) == bytes)
        .map(|(number, _)| number)
        .ok_or_else(|| format!("a body is damaged: {bytes:?}"))
}

pub(super) fn draw_padding(plan: &Plan, random: &mut Rng) -> u16 {
    let is_large = one_in(random, if plan.is_tight { 6 } else { 97 });
    random.u16(..if is_large { MAX_PADDING_BYTES } else { 150 })
}

/// A persistent message with an id of its own, and nothing else.
pub(super) fn plain(to: Place, number: usize) -> Envelope {
    let id = Some(SHARED_IDS + number as u64);
    Envelope {
        to,
        label: 0,
        padding_bytes: (number * 31 % 150) as u16,
        is_persistent: true,
        delay_ms: None,
        ttl_ms: None,
        priority: None,
        key: None,
        header_id: id,
        message_id: id,
        is_copied: false,
    }
}

pub(super) fn draw(plan: &Plan, number: usize, random: &mut Rng) -> Envelope {
    let mixed_exchanges = plan.wide_fanout.unwrap_or(plan.exchanges.len());
    let to = match plan.wide_fanout {
        Some(wide) if one_in(random, 30) => Place::Exchange(wide),
        _ if random.bool() => Place::Exchange(random.usize(..mixed_exchanges)),
        _ => Place::Queue(random.usize(..plan.mixed_queues)),
    };
    // A full queue drops a message that is released into it, and nobody is told.
    let may_wait = !matches!(to, Place::Queue(queue) if plan.queues[queue].refuses());
    let is_persistent = !one_in(random, 6);
    let mut draw_id = || match random.u8(..4) {
        0 if is_persistent => Some(random.u64(..SHARED_IDS)),
        1 if is_persistent => Some(SHARED_IDS + number as u64),
        _ => None,
    };
    let (header_id, message_id) = (draw_id(), draw_id());
    Envelope {
        to,
        label: random.u8(..LABELS),
        padding_bytes: draw_padding(plan, random),
        is_persistent,
        delay_ms: sometimes(random, 4, 1..3000).or_else(|| sometimes(random, 16, 5000..7000)).filter(|_| may_wait),
        ttl_ms: sometimes(random, 4, 1..2500),
        priority: random.bool().then(|| random.u8(1..4)),
        key: (!one_in(random, 5)).then(|| random.u8(1..5)),
        header_id,
        message_id,
        is_copied: plan.features.stream.is_some()
            && may_wait
            && matches!(to, Place::Queue(_))
            && !number.is_multiple_of(4),
    }
}

/// It is mandatory, so an unroutable one comes back.
pub(super) fn publish(client: &mut Client, plan: &Plan, number: usize, envelope: &Envelope, schedule_id: Option<&str>) {
    let label_key = routing_key(envelope.label);
    let (route, honours_x_delay) = match envelope.to {
        Place::Queue(queue) => (("", &*plan.queues[queue].name), false),
        Place::Exchange(index) => ((&*plan.exchanges[index].name, &*label_key), plan.exchanges[index].honours_x_delay),
    };
    let integer = |number: u64| Value::I64(number as i64);
    let stream: ArrayBuf = [Value::from(STREAM)].into_iter().collect();
    let headers = [
        ("CC", envelope.is_copied.then(|| Value::from(&stream))),
        ("x-stream-filter-value", (envelope.is_copied && envelope.label > 0).then(|| Value::from(&*label_key))),
        (if honours_x_delay { "x-delay" } else { "x-opt-delivery-delay" }, envelope.delay_ms.map(integer)),
        ("x-schedule-id", schedule_id.map(Value::from)),
        ("label", Some(Value::U8(envelope.label))),
        ("key", envelope.key.map(Value::U8)),
        ("x-deduplication-header", envelope.header_id.map(integer)),
    ];
    let headers: TableBuf = headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
    let [expiration, message_id] = [envelope.ttl_ms, envelope.message_id].map(|number| number.map(|n| n.to_string()));
    let properties = Properties {
        headers: Some(headers.as_table()),
        delivery_mode: Some(if envelope.is_persistent { 2 } else { 1 }),
        priority: envelope.priority,
        expiration: expiration.as_ref().map(|text| Short(text.as_bytes())),
        message_id: message_id.as_ref().map(|text| Short(text.as_bytes())),
        correlation_id: Some(Short(label_key.as_bytes())),
        timestamp: Some(envelope.label.into()),
        ..Properties::default()
    };
    client.publish(route, true, properties, &body(number, envelope.padding_bytes));
}
