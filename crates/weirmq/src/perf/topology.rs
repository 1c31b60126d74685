//! The queue of a trial, and the exchange that delays its messages.

use std::process;

use anyhow::Result;
use weirmq_wire::{Method, Table, TableBuf};

use super::Options;
use super::connection::Address;
use crate::cli::values::now_ms;

#[derive(Clone)]
pub(super) struct Topology {
    pub(super) queue: String,
    /// Empty for the default exchange.
    pub(super) exchange: String,
}

impl Topology {
    /// The prefix keeps a trial from ever consuming an application's messages.
    pub(super) fn new(options: &Options) -> Self {
        let name = options.keep.clone().unwrap_or_else(|| format!("{}.{}", now_ms(), process::id()));
        let queue = format!("weirmq.perf.{name}");
        Self { exchange: if options.delay.is_some() { queue.clone() } else { String::new() }, queue }
    }

    pub(super) async fn declare(&self, address: &Address, queue_type: &str) -> Result<()> {
        let Self { queue, exchange } = self;
        let (durable, [passive, exclusive, auto_delete, internal, no_wait]) = (true, [false; 5]);
        let mut connection = address.connect().await?;
        // First, because a broker without this type refuses it, and then nothing is left behind.
        if !exchange.is_empty() {
            let table = TableBuf::new().with("x-delayed-type", "direct");
            let (kind, arguments) = ("x-delayed-message", table.as_table());
            let declare =
                Method::ExchangeDeclare { exchange, kind, passive, durable, auto_delete, internal, no_wait, arguments };
            connection.call(declare).await?;
        }
        let table = TableBuf::new().with("x-queue-type", queue_type);
        let arguments = table.as_table();
        let declare = Method::QueueDeclare { queue, passive, durable, exclusive, auto_delete, no_wait, arguments };
        connection.call(declare).await?;
        if !exchange.is_empty() {
            let arguments = Table::default();
            connection.call(Method::QueueBind { queue, exchange, routing_key: queue, no_wait, arguments }).await?;
        }
        connection.close().await
    }

    pub(super) async fn delete(&self, address: &Address) -> Result<()> {
        let Self { queue, exchange } = self;
        let mut connection = address.connect().await?;
        if !exchange.is_empty() {
            connection.call(Method::ExchangeDelete { exchange, if_unused: false, no_wait: false }).await?;
        }
        connection.call(Method::QueueDelete { queue, if_unused: false, if_empty: false, no_wait: false }).await?;
        connection.close().await
    }
}
