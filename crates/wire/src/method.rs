//! Every method of AMQP 0-9-1 and of RabbitMQ's extensions, in one table.

use crate::field::{Reader, Writer};
use crate::frame::write_method_frame;
use crate::{DecodeError, Short, Table};

/// The numbers that identify a method on the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MethodId {
    /// Connection, channel, exchange and so on.
    pub class: u16,
    /// The method within its class.
    pub method: u16,
}

/// A row is: ids, name, variant, [reserved fields before], {fields}, [reserved fields after].
macro_rules! methods {
    ($($class:literal $method:literal $name:literal $variant:ident
        [$($before:ty),*] $({ $($field:ident: $type:ty),* })? $([$($after:ty),*])?;)*) => {
        /// A method with its arguments, named as in the specification. Reserved fields are left out.
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[allow(missing_docs, reason = "the specification documents each field")]
        pub enum Method<'a> {
            $(#[doc = concat!("`", $name, "`")] $variant $({ $($field: $type),* })?,)*
        }

        impl<'a> Method<'a> {
            /// Reads the payload of a method frame.
            #[inline]
            pub fn decode(payload: &'a [u8]) -> Result<Self, DecodeError> {
                let mut reader = Reader::new(payload);
                let method = match (reader.read()?, reader.read()?) {
                    $(($class, $method) => {
                        $(reader.read::<$before>()?;)*
                        let method = Self::$variant $({ $($field: reader.read()?),* })?;
                        $($(reader.read::<$after>()?;)*)?
                        method
                    })*
                    (class, method) => return Err(DecodeError::UnknownMethod(MethodId { class, method })),
                };
                reader.finish().map(|()| method)
            }

            /// Appends the method as a whole frame.
            #[inline]
            pub fn write_frame(&self, out: &mut Vec<u8>, channel: u16) {
                write_method_frame(out, channel, |out| {
                    let mut writer = Writer::new(out);
                    match *self {
                        $(Self::$variant $({ $($field),* })? => {
                            writer.write(($class as u32) << 16 | $method);
                            $(writer.write(<$before>::default());)*
                            $($(writer.write($field);)*)?
                            $($(writer.write(<$after>::default());)*)?
                        })*
                    }
                });
            }

            /// The method's numbers.
            pub fn id(&self) -> MethodId {
                match self {
                    $(Self::$variant { .. } => MethodId { class: $class, method: $method },)*
                }
            }

            /// The method's name, such as `basic.publish`.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $name,)*
                }
            }
        }
    };
}

methods! {
    10 10 "connection.start" ConnectionStart [] {
        version_major: u8, version_minor: u8, server_properties: Table<'a>, mechanisms: &'a [u8], locales: &'a [u8]
    };
    10 11 "connection.start_ok" ConnectionStartOk [] {
        client_properties: Table<'a>, mechanism: &'a str, response: &'a [u8], locale: &'a str
    };
    10 20 "connection.secure" ConnectionSecure [] { challenge: &'a [u8] };
    10 21 "connection.secure_ok" ConnectionSecureOk [] { response: &'a [u8] };
    10 30 "connection.tune" ConnectionTune [] { channel_max: u16, frame_max: u32, heartbeat: u16 };
    10 31 "connection.tune_ok" ConnectionTuneOk [] { channel_max: u16, frame_max: u32, heartbeat: u16 };
    10 40 "connection.open" ConnectionOpen [] { virtual_host: &'a str } [Short<'_>, bool];
    10 41 "connection.open_ok" ConnectionOpenOk [Short<'_>];
    10 50 "connection.close" ConnectionClose [] { reply_code: u16, reply_text: &'a str, class_id: u16, method_id: u16 };
    10 51 "connection.close_ok" ConnectionCloseOk [];
    10 60 "connection.blocked" ConnectionBlocked [] { reason: &'a str };
    10 61 "connection.unblocked" ConnectionUnblocked [];
    10 70 "connection.update_secret" ConnectionUpdateSecret [] { new_secret: &'a [u8], reason: &'a str };
    10 71 "connection.update_secret_ok" ConnectionUpdateSecretOk [];

    20 10 "channel.open" ChannelOpen [Short<'_>];
    20 11 "channel.open_ok" ChannelOpenOk [&[u8]];
    20 20 "channel.flow" ChannelFlow [] { active: bool };
    20 21 "channel.flow_ok" ChannelFlowOk [] { active: bool };
    20 40 "channel.close" ChannelClose [] { reply_code: u16, reply_text: &'a str, class_id: u16, method_id: u16 };
    20 41 "channel.close_ok" ChannelCloseOk [];

    30 10 "access.request" AccessRequest [] {
        realm: &'a str, exclusive: bool, passive: bool, active: bool, write: bool, read: bool
    };
    30 11 "access.request_ok" AccessRequestOk [] { ticket: u16 };

    40 10 "exchange.declare" ExchangeDeclare [u16] {
        exchange: &'a str, kind: &'a str, passive: bool, durable: bool, auto_delete: bool, internal: bool,
        no_wait: bool, arguments: Table<'a>
    };
    40 11 "exchange.declare_ok" ExchangeDeclareOk [];
    40 20 "exchange.delete" ExchangeDelete [u16] { exchange: &'a str, if_unused: bool, no_wait: bool };
    40 21 "exchange.delete_ok" ExchangeDeleteOk [];
    40 30 "exchange.bind" ExchangeBind [u16] {
        destination: &'a str, source: &'a str, routing_key: &'a str, no_wait: bool, arguments: Table<'a>
    };
    40 31 "exchange.bind_ok" ExchangeBindOk [];
    40 40 "exchange.unbind" ExchangeUnbind [u16] {
        destination: &'a str, source: &'a str, routing_key: &'a str, no_wait: bool, arguments: Table<'a>
    };
    40 51 "exchange.unbind_ok" ExchangeUnbindOk [];

    50 10 "queue.declare" QueueDeclare [u16] {
        queue: &'a str, passive: bool, durable: bool, exclusive: bool, auto_delete: bool, no_wait: bool,
        arguments: Table<'a>
    };
    50 11 "queue.declare_ok" QueueDeclareOk [] { queue: &'a str, message_count: u32, consumer_count: u32 };
    50 20 "queue.bind" QueueBind [u16] {
        queue: &'a str, exchange: &'a str, routing_key: &'a str, no_wait: bool, arguments: Table<'a>
    };
    50 21 "queue.bind_ok" QueueBindOk [];
    50 30 "queue.purge" QueuePurge [u16] { queue: &'a str, no_wait: bool };
    50 31 "queue.purge_ok" QueuePurgeOk [] { message_count: u32 };
    50 40 "queue.delete" QueueDelete [u16] { queue: &'a str, if_unused: bool, if_empty: bool, no_wait: bool };
    50 41 "queue.delete_ok" QueueDeleteOk [] { message_count: u32 };
    50 50 "queue.unbind" QueueUnbind [u16] {
        queue: &'a str, exchange: &'a str, routing_key: &'a str, arguments: Table<'a>
    };
    50 51 "queue.unbind_ok" QueueUnbindOk [];

    60 10 "basic.qos" BasicQos [] { prefetch_size: u32, prefetch_count: u16, global: bool };
    60 11 "basic.qos_ok" BasicQosOk [];
    60 20 "basic.consume" BasicConsume [u16] {
        queue: &'a str, consumer_tag: &'a str, no_local: bool, no_ack: bool, exclusive: bool, no_wait: bool,
        arguments: Table<'a>
    };
    60 21 "basic.consume_ok" BasicConsumeOk [] { consumer_tag: &'a str };
    60 30 "basic.cancel" BasicCancel [] { consumer_tag: &'a str, no_wait: bool };
    60 31 "basic.cancel_ok" BasicCancelOk [] { consumer_tag: &'a str };
    60 40 "basic.publish" BasicPublish [u16] {
        exchange: Short<'a>, routing_key: Short<'a>, mandatory: bool, immediate: bool
    };
    60 50 "basic.return" BasicReturn [] {
        reply_code: u16, reply_text: &'a str, exchange: Short<'a>, routing_key: Short<'a>
    };
    60 60 "basic.deliver" BasicDeliver [] {
        consumer_tag: Short<'a>, delivery_tag: u64, redelivered: bool, exchange: Short<'a>, routing_key: Short<'a>
    };
    60 70 "basic.get" BasicGet [u16] { queue: &'a str, no_ack: bool };
    60 71 "basic.get_ok" BasicGetOk [] {
        delivery_tag: u64, redelivered: bool, exchange: Short<'a>, routing_key: Short<'a>, message_count: u32
    };
    60 72 "basic.get_empty" BasicGetEmpty [Short<'_>];
    60 80 "basic.ack" BasicAck [] { delivery_tag: u64, multiple: bool };
    60 90 "basic.reject" BasicReject [] { delivery_tag: u64, requeue: bool };
    60 100 "basic.recover_async" BasicRecoverAsync [] { requeue: bool };
    60 110 "basic.recover" BasicRecover [] { requeue: bool };
    60 111 "basic.recover_ok" BasicRecoverOk [];
    60 120 "basic.nack" BasicNack [] { delivery_tag: u64, multiple: bool, requeue: bool };

    85 10 "confirm.select" ConfirmSelect [] { no_wait: bool };
    85 11 "confirm.select_ok" ConfirmSelectOk [];

    90 10 "tx.select" TxSelect [];
    90 11 "tx.select_ok" TxSelectOk [];
    90 20 "tx.commit" TxCommit [];
    90 21 "tx.commit_ok" TxCommitOk [];
    90 30 "tx.rollback" TxRollback [];
    90 31 "tx.rollback_ok" TxRollbackOk [];
}
