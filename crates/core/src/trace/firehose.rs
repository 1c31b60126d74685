//! RabbitMQ's firehose: a copy of each publish and each delivery goes to the vhost's `amq.rabbitmq.trace`.

use weirmq_wire::{ArrayBuf, Properties, Short, TableBuf, Value};

use super::{Owner, Party};
use crate::context::{Context, Notice};
use crate::hub::Hub;
use crate::ids::{RequestId, VhostId};
use crate::message::{Message, Parts, note, strings};
use crate::routing::{Origin, Plan, Sending};
use crate::wait::{Traffic, Waiter};

const EXCHANGE: &str = "amq.rabbitmq.trace";
/// Further copies of one step, such as a commit, are left out.
const MAX_WAITING: usize = 4096;

/// A copy that is yet to be made.
pub(crate) struct PlannedCopy {
    vhost: VhostId,
    routing_key: Vec<u8>,
    /// Those that the message does not give.
    headers: TableBuf,
    of: Message,
}

pub(crate) fn copy_publish(vhost: VhostId, message: &Message, by: Party<'_>, queues: &ArrayBuf, context: &mut Context) {
    let routing_key = [b"publish.", message.exchange()].concat();
    plan(
        PlannedCopy { vhost, routing_key, headers: about(by).with("routed_queues", queues), of: message.clone() },
        context,
    );
}

pub(crate) fn copy_delivery(queue: Owner<'_>, message: &Message, to: Party<'_>, is_again: bool, context: &mut Context) {
    let routing_key = [b"deliver.", queue.name.as_bytes()].concat();
    let headers = about(to).with("redelivered", Value::I32(is_again.into()));
    plan(PlannedCopy { vhost: queue.vhost, routing_key, headers, of: message.clone() }, context);
}

fn about(party: Party<'_>) -> TableBuf {
    let connection = party.addresses.map_or("HTTP".to_owned(), |(peer, local)| format!("{peer} -> {local}"));
    TableBuf::new()
        .with("connection", connection.as_str())
        .with("channel", Value::I32(party.channel.into()))
        .with("user", party.user)
}

fn plan(copy: PlannedCopy, context: &mut Context) {
    context.steps += 4;
    if copy.of.exchange() != EXCHANGE.as_bytes() && context.notices.len() < MAX_WAITING {
        context.notices.push_back(Notice::Firehose(Box::new(copy)));
    }
}

/// Routes a copy. One that would have to wait is left out, so that watching holds up nobody.
pub(crate) fn send(copy: &PlannedCopy, hub: &mut Hub) -> Option<()> {
    let vhost = hub.vhost(copy.vhost).ok()?;
    let exchange = hub.exchange(vhost.exchange_named(EXCHANGE.as_bytes())?)?;
    if exchange.bindings().is_empty() || hub.alarm().is_some() || !hub.context.has_room(Traffic::Move) {
        return None;
    }
    let (of, exchange) = (&copy.of, exchange.id());
    let further_keys = strings(of.headers().get("CC")).chain(strings(of.notes().get(note::BCC)));
    let keys: ArrayBuf = [of.routing_key()].into_iter().chain(further_keys).map(Value::Text).collect();
    let headers = (copy.headers.clone())
        .with("exchange_name", Value::Text(of.exchange()))
        .with("routing_keys", &keys)
        .with("properties", &table_of(of.properties()))
        .with("node", hub.cluster_name())
        .with("vhost", vhost.spec().name.as_str());
    let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
    let routing_key = &copy.routing_key;
    let message = Parts { exchange: EXCHANGE.as_bytes(), routing_key, properties, body: of.body(), ..Parts::default() };
    let (message, nobody) = (message.assemble(), Waiter::Request(RequestId(0)));
    hub.context.steps += 16 + of.body().len() as u64 / 1024;
    let Ok(Plan::Route(route)) = hub.sender().plan(nobody, Sending::new(exchange, &message, Origin::Release), None)
    else {
        return None;
    };
    hub.sender().apply(route, &message);
    Some(())
}

fn table_of<'a>(given: Properties<'a>) -> TableBuf {
    let text = |text: Option<Short<'a>>| text.map(|text| Value::Text(text.0));
    let number = |number: Option<u8>| number.map(|number| Value::I32(number.into()));
    let fields = [
        ("content_type", text(given.content_type)),
        ("content_encoding", text(given.content_encoding)),
        ("headers", given.headers.map(Value::Table)),
        ("delivery_mode", number(given.delivery_mode)),
        ("priority", number(given.priority)),
        ("correlation_id", text(given.correlation_id)),
        ("reply_to", text(given.reply_to)),
        ("expiration", text(given.expiration)),
        ("message_id", text(given.message_id)),
        ("timestamp", given.timestamp.map(|seconds| Value::I64(seconds.cast_signed()))),
        ("type", text(given.kind)),
        ("user_id", text(given.user_id)),
        ("app_id", text(given.app_id)),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name.as_bytes(), value?))).collect()
}
