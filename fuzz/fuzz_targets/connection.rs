//! Two logged-in connections say anything, between ticks of the clock. Nothing may panic or spin, and what the broker
//! has journaled must replay.
//!
//! Names and arguments come from short lists, so that the steps meet each other. A step can also be raw bytes.

#![no_main]

use std::ops::ControlFlow;

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use weirmq_core::settings::SETTINGS;
use weirmq_core::{Broker, ConnectionId, Intake, Now, Options, Patterns, Peer, Progress, Recovering, User, VhostSpec};
use weirmq_wire::{
    ArrayBuf, Method, PROTOCOL_HEADER, Properties, Short, Table, TableBuf, Value, write_body, write_content_header,
};

const NAMES: [&str; 8] = ["", "a", "b", "c", "1", "a.#", "amq.topic", "amq.rabbitmq.reply-to"];
const KINDS: [&str; 7] =
    ["direct", "fanout", "topic", "headers", "x-consistent-hash", "x-delayed-message", "x-message-deduplication"];
const WORDS: [&str; 8] = [
    "quorum",
    "reject-publish",
    "reject-publish-dlx",
    "at-least-once",
    "routing-key",
    "header:CC",
    "message-id",
    "topic",
];
const HEADERS: [&str; 11] = [
    "x-delay",
    "x-opt-delivery-delay",
    "x-opt-delivery-time",
    "x-schedule-id",
    "x-schedule-cancel",
    "x-deduplication-header",
    "CC",
    "BCC",
    "x-death",
    "x-priority",
    "x-match",
];

fn table(input: &mut Unstructured<'_>, names: &[&str]) -> Result<TableBuf> {
    let mut table = TableBuf::new();
    for _ in 0..input.int_in_range(0..=4)? {
        let keys: ArrayBuf = [Value::from(*input.choose(&NAMES)?)].into_iter().collect();
        let value = match input.int_in_range(0..=7)? {
            0..=2 => Value::I64(input.int_in_range(0..=4)?),
            3 => Value::I64(input.arbitrary()?),
            4 => Value::Bool(true),
            5 => (*input.choose(&NAMES)?).into(),
            6 => (*input.choose(&WORDS)?).into(),
            _ => (&keys).into(),
        };
        table.push(input.choose(names)?, value);
    }
    Ok(table)
}

fn say(input: &mut Unstructured<'_>, out: &mut Vec<u8>) -> Result<()> {
    let (channel, [x, y, z], number) =
        (input.int_in_range(1..=2)?, input.arbitrary::<[bool; 3]>()?, input.int_in_range(0..=9u16)?);
    let (queue, exchange, choice, delivery_tag) =
        (*input.choose(&NAMES)?, *input.choose(&NAMES)?, input.int_in_range(0..=27)?, number.into());
    let settings: Vec<_> = SETTINGS.iter().map(|setting| setting.argument).collect();
    let arguments = table(input, if choice < 3 { &settings } else { &HEADERS })?;
    let (arguments, no_wait) = (arguments.as_table(), false);
    let method = match choice {
        0 | 1 => Method::QueueDeclare {
            queue,
            passive: number == 9,
            durable: x,
            exclusive: y,
            auto_delete: z,
            no_wait,
            arguments,
        },
        2 => Method::ExchangeDeclare {
            exchange,
            kind: input.choose(&KINDS)?,
            passive: false,
            durable: x,
            auto_delete: y,
            internal: false,
            no_wait,
            arguments,
        },
        3 => Method::QueueBind { queue, exchange, routing_key: input.choose(&NAMES)?, no_wait, arguments },
        4 => Method::ExchangeBind {
            destination: queue,
            source: exchange,
            routing_key: input.choose(&NAMES)?,
            no_wait,
            arguments,
        },
        5 => Method::QueueUnbind { queue, exchange, routing_key: input.choose(&NAMES)?, arguments },
        6 => Method::QueueDelete { queue, if_unused: x, if_empty: y, no_wait },
        7 => Method::ExchangeDelete { exchange, if_unused: x, no_wait },
        8 => Method::QueuePurge { queue, no_wait },
        9 => Method::BasicConsume {
            queue,
            consumer_tag: exchange,
            no_local: false,
            no_ack: x,
            exclusive: y,
            no_wait,
            arguments,
        },
        10 => Method::BasicCancel { consumer_tag: exchange, no_wait },
        11 => Method::BasicGet { queue, no_ack: x },
        12 => Method::BasicAck { delivery_tag, multiple: x },
        13 => Method::BasicNack { delivery_tag, multiple: x, requeue: y },
        14 => Method::BasicQos { prefetch_size: 0, prefetch_count: number, global: x },
        15 => *input.choose(&[
            Method::TxSelect,
            Method::TxCommit,
            Method::TxRollback,
            Method::ConfirmSelect { no_wait },
        ])?,
        16 => Method::BasicRecover { requeue: true },
        17 | 18 => {
            Method::ChannelClose { reply_code: 200, reply_text: "", class_id: 0, method_id: 0 }
                .write_frame(out, channel);
            Method::ChannelOpen
        }
        19 => {
            out.extend(input.bytes(usize::from(number) * 4)?);
            return Ok(());
        }
        _ => Method::BasicPublish {
            exchange: Short(exchange.as_bytes()),
            routing_key: Short(queue.as_bytes()),
            mandatory: x,
            immediate: false,
        },
    };
    method.write_frame(out, channel);
    if let Method::BasicPublish { .. } = method {
        let mut text = || input.choose(&NAMES).ok().filter(|text| !text.is_empty()).map(|text| Short(text.as_bytes()));
        let (reply_to, message_id, mut encoded) = (text(), text(), Vec::new());
        let (delivery_mode, expiration) = (y.then_some(2), z.then_some(Short(b"2")));
        Properties {
            headers: Some(arguments),
            priority: Some(number as u8),
            delivery_mode,
            expiration,
            reply_to,
            message_id,
            ..Properties::default()
        }
        .encode(&mut encoded);
        write_content_header(out, channel, number.into(), &encoded);
        write_body(out, channel, &vec![7; number.into()], 4096);
    }
    Ok(())
}

struct Client {
    id: ConnectionId,
    intake: Intake,
    unsent: Vec<u8>,
}

fn connect(broker: &mut Broker) -> Client {
    let (address, mut unsent) = (([127, 0, 0, 1], 1).into(), PROTOCOL_HEADER.to_vec());
    let (id, intake) = broker.connect(Peer { address, local: address, tls: Vec::new(), certified_user: None });
    Method::ConnectionStartOk {
        client_properties: Table::default(),
        mechanism: "PLAIN",
        response: b"\0u\0",
        locale: "",
    }
    .write_frame(&mut unsent, 0);
    Method::ConnectionTuneOk { channel_max: 3, frame_max: 4096, heartbeat: 0 }.write_frame(&mut unsent, 0);
    Method::ConnectionOpen { virtual_host: "/" }.write_frame(&mut unsent, 0);
    (1..=2).for_each(|channel| Method::ChannelOpen.write_frame(&mut unsent, channel));
    Client { id, intake, unsent }
}

fn settle(broker: &mut Broker, client: &mut Client, follower: &mut Recovering) {
    for _ in 0..100_000 {
        let taken = if client.intake.wants_input() { client.intake.feed(&client.unsent) } else { 0 };
        client.unsent.drain(..taken);
        if let Progress::Login(_) = broker.receive(client.id, &mut client.intake) {
            broker.log_in(client.id, true);
        }
        broker.work();
        let mut batch = Vec::new();
        let index = broker.take_batch(&mut batch);
        follower.replay(&batch).unwrap();
        broker.synced(index);
        broker.take_woken().for_each(drop);
        broker.take_outgoing(client.id).0.encode();
        broker.check().unwrap();
        if taken == 0 && !client.intake.has_commands() && !broker.next_wake().now {
            return;
        }
    }
    panic!("the broker never comes to rest");
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (options, mut now) = (Options { max_message_bytes: 1000, ..Options::default() }, Now::default());
    let (mut broker, mut follower) = (Recovering::new(options.clone()).start(now), Recovering::new(options));
    let (hub, [configure, write, read]) = (broker.hub_mut(), [".*"; 3].map(str::to_owned));
    let vhost = hub.put_vhost(VhostSpec { name: "/".to_owned(), ..VhostSpec::default() });
    hub.set_user("u", Some(User::default()));
    hub.set_permission(vhost, "u", Some(Patterns { configure, write, read })).unwrap();
    let (mut clients, mut input) = ([connect(&mut broker), connect(&mut broker)], Unstructured::new(bytes));
    let _ = input.arbitrary_loop(Some(300), Some(300), |input| {
        let client = &mut clients[usize::from(input.arbitrary::<bool>()?)];
        match input.int_in_range(0..=15)? {
            0 => {
                broker.disconnect(client.id);
                *client = connect(&mut broker);
            }
            1 => {
                let ms = *input.choose(&[1, 5, 20_000])?;
                (now.wall.0, now.uptime.0) = (now.wall.0 + ms, now.uptime.0 + ms * 1_000_000);
                broker.advance(now);
            }
            _ => say(input, &mut client.unsent)?,
        }
        settle(&mut broker, client, &mut follower);
        Ok(if input.is_empty() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    });
    follower.start(now).work();
    let mut restored = Recovering::new(Options::default());
    for (key, value) in broker.begin_checkpoint().state.filter_map(|(key, value)| Some((key, value?))) {
        restored.restore(&key, &value).unwrap();
    }
});
