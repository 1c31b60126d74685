//! The codec against `amq-protocol`, on seeded random input.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame, parse_frame};
use amq_protocol::protocol::BasicProperties;
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use weirmq_wire::{
    ArrayBuf, ContentHeader, Deliver, Frame, Method, MethodId, Properties, Publish, Short, Table, TableBuf, Value,
};

fn config(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn encode(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(Vec::new())).unwrap().into_inner().0
}

fn any_table(values: impl Strategy<Value = AMQPValue>) -> impl Strategy<Value = FieldTable> {
    btree_map("[a-zé]{0,6}".prop_map(Into::into), values, 0..5).prop_map(FieldTable::from)
}

fn any_value() -> impl Strategy<Value = AMQPValue> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(AMQPValue::Boolean),
        any::<i8>().prop_map(AMQPValue::ShortShortInt),
        any::<u8>().prop_map(AMQPValue::ShortShortUInt),
        any::<i16>().prop_map(AMQPValue::ShortInt),
        any::<u16>().prop_map(AMQPValue::ShortUInt),
        any::<i32>().prop_map(AMQPValue::LongInt),
        any::<u32>().prop_map(AMQPValue::LongUInt),
        any::<i64>().prop_map(AMQPValue::LongLongInt),
        any::<f32>().prop_map(AMQPValue::Float),
        any::<f64>().prop_map(AMQPValue::Double),
        any::<(u8, u32)>().prop_map(|(scale, value)| AMQPValue::DecimalValue(DecimalValue { scale, value })),
        any::<Vec<u8>>().prop_map(|bytes| AMQPValue::LongString(bytes.into())),
        any::<Vec<u8>>().prop_map(|bytes| AMQPValue::ByteArray(bytes.into())),
        any::<u64>().prop_map(AMQPValue::Timestamp),
        Just(AMQPValue::Void),
    ];
    leaf.prop_recursive(3, 20, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(|items| AMQPValue::FieldArray(items.into())),
            any_table(inner).prop_map(AMQPValue::FieldTable)
        ]
    })
}

/// What our decoder makes of a value, in the oracle's terms.
fn translate(value: Value<'_>) -> AMQPValue {
    match value {
        Value::Bool(flag) => AMQPValue::Boolean(flag),
        Value::I8(n) => AMQPValue::ShortShortInt(n),
        Value::U8(n) => AMQPValue::ShortShortUInt(n),
        Value::I16(n) => AMQPValue::ShortInt(n),
        Value::U16(n) => AMQPValue::ShortUInt(n),
        Value::I32(n) => AMQPValue::LongInt(n),
        Value::U32(n) => AMQPValue::LongUInt(n),
        Value::I64(n) => AMQPValue::LongLongInt(n),
        Value::F32(n) => AMQPValue::Float(n),
        Value::F64(n) => AMQPValue::Double(n),
        Value::Decimal { scale, digits } => AMQPValue::DecimalValue(DecimalValue { scale, value: digits }),
        Value::Text(bytes) => AMQPValue::LongString(bytes.to_vec().into()),
        Value::Bytes(bytes) => AMQPValue::ByteArray(bytes.to_vec().into()),
        Value::Timestamp(seconds) => AMQPValue::Timestamp(seconds),
        Value::Array(array) => {
            assert_eq!(array.iter().collect::<ArrayBuf>().as_array(), array);
            AMQPValue::FieldArray(array.iter().map(translate).collect::<Vec<_>>().into())
        }
        Value::Table(table) => AMQPValue::FieldTable(translate_table(table)),
        Value::Void => AMQPValue::Void,
    }
}

fn translate_table(table: Table<'_>) -> FieldTable {
    assert_eq!(table.iter().collect::<TableBuf>().as_table(), table);
    let mut theirs = FieldTable::default();
    table.iter().for_each(|(name, value)| _ = theirs.insert(str::from_utf8(name).unwrap().into(), translate(value)));
    theirs
}

/// Every method that our decoder knows.
fn method_ids() -> Vec<MethodId> {
    let ids = (0..100).flat_map(|class| (0..130).map(move |method| MethodId { class, method }));
    let head = |id: &MethodId| [id.class.to_be_bytes(), id.method.to_be_bytes()].concat();
    ids.filter(|id| !matches!(Method::decode(&head(id)), Err(weirmq_wire::DecodeError::UnknownMethod(_)))).collect()
}

/// Ours is `QueueBind { queue: "a", no_wait: true }`, and theirs has the same fields somewhere in its text.
fn has_same_fields(ours: &str, theirs: &str) -> bool {
    let plain = |text: &str| text.replace(['_', '"'], "").replace("ShortString", "").replace(['(', ')'], "");
    let (ours, theirs) = (plain(ours), plain(theirs));
    let fields = ours.split_once('{').map_or("", |(_, fields)| fields).split([',', '}']).map(str::trim);
    fields.filter(|field| field.contains(": ") && !field.contains(['{', '['])).all(|field| theirs.contains(field))
}

proptest! {
    #![proptest_config(config(500))]

    #[test]
    fn properties_and_tables_mean_the_same_and_encode_to_the_same_bytes(
        headers in any_table(any_value()), text in "[ -~]{0,40}",
        priority: u8, timestamp: u64, body_size: u64, present: [bool; 5],
    ) {
        let setters: [&dyn Fn(BasicProperties) -> BasicProperties; 5] = [
            &|all| all.with_headers(headers.clone()),
            &|all| all.with_priority(priority).with_delivery_mode(2),
            &|all| all.with_timestamp(timestamp).with_content_type("t".into()).with_content_encoding("e".into()),
            &|all| all.with_expiration(text.as_str().into()).with_reply_to("r".into()).with_correlation_id("c".into()),
            &|all| {
                let named = all.with_message_id("m".into()).with_type("k".into()).with_user_id("u".into());
                named.with_app_id("a".into()).with_cluster_id("x".into())
            },
        ];
        let chosen = setters.iter().zip(present).filter(|(_, present)| *present);
        let properties = chosen.fold(BasicProperties::default(), |all, (set, _)| set(all));
        let bytes = encode(&AMQPFrame::Header(7, AMQPContentHeader { class_id: 60, body_size, properties }));
        let header = ContentHeader::decode(Frame::parse(&bytes, u32::MAX)?.unwrap().payload)?;
        let ours = Properties::decode(header.properties)?;
        prop_assert_eq!(ours.headers.map(translate_table), present[0].then_some(headers));
        prop_assert_eq!(Properties::headers_of(header.properties), ours.headers);
        prop_assert_eq!(
            (header.body_bytes, ours.priority, ours.timestamp),
            (body_size, present[1].then_some(priority), present[2].then_some(timestamp))
        );
        prop_assert_eq!(
            (ours.expiration, ours.user_id),
            (present[3].then_some(Short(text.as_bytes())), present[4].then_some(Short(b"u")))
        );
        let (mut encoded, mut frame) = (Vec::new(), Vec::new());
        ours.encode(&mut encoded);
        weirmq_wire::write_content_header(&mut frame, 7, body_size as usize, &encoded);
        prop_assert_eq!(frame, bytes);
    }

    #[test]
    fn the_hand_coded_publish_agrees_with_the_table(arguments in vec(0u8..4, 0..9)) {
        let payload = [&[0, 60, 0, 40], &arguments[..]].concat();
        let by_hand = Publish::parse(&payload).map(|Publish { exchange, routing_key, mandatory, immediate }| {
            Method::BasicPublish { exchange, routing_key, mandatory, immediate }
        });
        prop_assert_eq!(by_hand, Method::decode(&payload).ok());
    }

    #[test]
    fn the_hand_coded_deliver_agrees_with_the_table(
        names in vec(vec(any::<u8>(), 0..300), 3), delivery_tag: u64, redelivered: bool, channel: u16,
    ) {
        let [consumer_tag, exchange, routing_key] = [0, 1, 2].map(|index| Short(&names[index]));
        let (mut by_hand, mut by_table) = (Vec::new(), Vec::new());
        Deliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key }.write_frame(&mut by_hand, channel);
        Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key }
            .write_frame(&mut by_table, channel);
        prop_assert_eq!(by_hand, by_table);
    }

    #[test]
    fn any_bytes_are_decoded_or_refused_without_a_panic(bytes in vec(prop_oneof![0u8..4, any::<u8>()], 0..60)) {
        let _ = (Frame::parse(&bytes, 4096), Method::decode(&bytes), Properties::decode(&bytes));
        if let Ok(table) = Table::parse(&bytes) {
            prop_assert_eq!(table.iter().collect::<TableBuf>().as_table().iter().count(), table.iter().count());
        }
    }
}

#[test]
fn every_method_has_the_oracles_fields_and_bytes() {
    let ids = method_ids();
    assert_eq!(ids.len(), 66);
    for id in ids {
        let compared = std::cell::Cell::new(0);
        // Mostly zeros, so that lengths are short and many inputs are whole methods.
        let arguments = vec(prop_oneof![8 => Just(0u8), 3 => 1u8..4, 1 => 4u8..32], 40);
        proptest!(config(250), |(arguments in arguments)| {
            let payload = [&id.class.to_be_bytes()[..], &id.method.to_be_bytes(), &arguments].concat();
            let shortest = (4..=payload.len()).find_map(|end| Method::decode(&payload[..end]).ok());
            let Some(ours) = shortest else { return Ok(()) };
            let mut bytes = Vec::new();
            ours.write_frame(&mut bytes, if id.class == 10 { 0 } else { 3 });
            let (rest, theirs) = parse_frame(&bytes[..]).unwrap();
            // The oracle reads a name with a zero byte in it, and does not write one.
            if gen_frame(&theirs)(WriteContext::from(Vec::new())).is_err() {
                return Ok(());
            }
            prop_assert!(rest.is_empty() && encode(&theirs).len() == bytes.len(), "{ours:?} is not {theirs:?}");
            // The oracle passes over the fields that RabbitMQ does not use.
            let is_partly_ignored = matches!(ours, Method::BasicQos { .. } | Method::AccessRequestOk { .. });
            let is_same = encode(&theirs) == bytes && has_same_fields(&format!("{ours:?}"), &format!("{theirs:?}"));
            prop_assert!(is_partly_ignored || is_same, "{ours:?} is not {theirs:?}");
            compared.set(compared.get() + 1);
        });
        assert!(compared.get() >= 5, "{id:?}");
    }
}
