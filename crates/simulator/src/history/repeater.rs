//! A service that declares the same rule whenever it starts, and in the end cancels it twice.

use weirmq_wire::{Method, Properties, TableBuf, Value};

use super::History;
use crate::client::Client;
use crate::plan::STREAM;
use crate::promise::Checked;

const ID: &str = "rule";

#[derive(Default)]
pub(super) struct Repeater {
    pub(super) client: Option<Client>,
    /// How often it has declared the rule.
    version: u64,
    /// The latest time that the calendar had shown at the first confirm.
    pub(super) since_ms: Option<u64>,
    /// A time at which the rule was known to have fired all that was due.
    pub(super) caught_up_ms: u64,
    /// Those of the cancellations that have been returned.
    outcomes: Vec<String>,
}

impl History<'_> {
    fn send_as_repeater(&mut self, headers: &TableBuf, body: &str) {
        let client = self.repeater.client.get_or_insert_with(|| {
            let mut client = Client::connect(self.machine);
            client.send(Method::ConfirmSelect { no_wait: true });
            client
        });
        let properties = Properties { headers: Some(headers.as_table()), ..Properties::default() };
        client.publish(("", STREAM), true, properties, body.as_bytes());
    }

    pub(super) fn declare_rule(&mut self) {
        let Some(rule) = self.model.plan.features.rule else { return };
        let headers = TableBuf::new().with("x-schedule-id", ID);
        let headers = match rule.is_cron {
            true => headers.with("x-schedule-cron", &*format!("*/{} * * * * *", rule.period_ms / 1000)),
            false => headers.with("x-schedule-every", Value::I64(rule.period_ms as i64)),
        };
        self.repeater.version += 1;
        self.send_as_repeater(&headers, &self.repeater.version.to_string());
    }

    pub(super) fn hear_repeater(&mut self) -> Checked {
        let Some(client) = &mut self.repeater.client else { return Ok(()) };
        client.read();
        for event in client.events.drain(..) {
            match (event.method(), event.header("x-schedule-outcome")) {
                (Method::BasicAck { .. }, _) => _ = self.repeater.since_ms.get_or_insert(self.model.latest_ms),
                (Method::BasicReturn { .. }, Some(outcome)) => {
                    self.repeater.outcomes.push(outcome.as_str().unwrap().to_owned())
                }
                (Method::ConnectionBlocked { .. } | Method::ConnectionUnblocked, _) => {}
                (Method::ConnectionClose { .. }, _) if !self.machine.is_running() => {}
                (other, _) => return Err(format!("the declarer of a rule got {other:?}")),
            }
        }
        Ok(())
    }

    /// The broker must be at rest.
    pub(super) fn cancel_rule(&mut self) -> Checked {
        if self.model.plan.features.rule.is_none() {
            return Ok(());
        }
        self.repeater.caught_up_ms = self.machine.wall_ms();
        self.declare_rule();
        for _ in 0..2 {
            self.send_as_repeater(&TableBuf::new().with("x-schedule-cancel", ID), "");
        }
        self.settle()?;
        let outcomes = &self.repeater.outcomes;
        promise!(outcomes == &["cancelled"], "of two cancellations of a rule, these are returned: {outcomes:?}");
        Ok(())
    }
}
