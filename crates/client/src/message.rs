//! A message to publish, and where it goes.

use lapin::BasicProperties;
use lapin::types::FieldTable;
use serde::Serialize;

use crate::field::{self, short};
use crate::{Error, Field, Repeat, Result};

pub(crate) const DEDUPLICATION_HEADER: &str = "x-deduplication-header";
const PERSISTENT: u8 = 2;

/// Where a message goes: a queue's name, or `(exchange, routing key)`.
#[derive(Clone, Debug)]
pub struct Route {
    pub(crate) exchange: String,
    pub(crate) routing_key: String,
}

impl From<&str> for Route {
    fn from(queue: &str) -> Self {
        ("", queue).into()
    }
}

impl From<(&str, &str)> for Route {
    fn from((exchange, routing_key): (&str, &str)) -> Self {
        Self { exchange: exchange.into(), routing_key: routing_key.into() }
    }
}

/// A message to publish. It is persistent and carries an id, unless made by [`Message::verbatim`].
#[derive(Clone, Debug)]
pub struct Message {
    body: Vec<u8>,
    properties: BasicProperties,
    headers: Vec<(String, Field)>,
    id: Option<String>,
    verbatim: bool,
}

impl Message {
    /// A message with this body.
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self { verbatim: false, ..Self::verbatim(body, BasicProperties::default().with_delivery_mode(PERSISTENT)) }
    }

    /// A message whose body is `value` as JSON.
    pub fn json(value: &impl Serialize) -> Result<Self> {
        let body = serde_json::to_vec(value).map_err(Error::Json)?;
        Ok(Self::new(body).properties(|properties| properties.with_content_type("application/json".into())))
    }

    /// A message with exactly these properties and no id of its own, for passing one on unchanged.
    pub fn verbatim(body: impl Into<Vec<u8>>, properties: BasicProperties) -> Self {
        Self { body: body.into(), properties, headers: Vec::new(), id: None, verbatim: true }
    }

    /// Sets the id by which duplicates are known, in place of a random one.
    /// It travels as `message-id` and as `x-deduplication-header`.
    #[must_use]
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Names the message while it is scheduled, so that it can be cancelled, or replaced by sending
    /// the same name again. WeirMQ only.
    #[must_use]
    pub fn schedule_id(self, id: impl Into<String>) -> Self {
        self.header("x-schedule-id", id.into())
    }

    /// Makes the message repeat until its schedule id is [cancelled](crate::Publisher::cancel). Sending the same id
    /// and rule again replaces the body and keeps the next due time, so every instance of a service can send it at
    /// its start. WeirMQ only.
    #[must_use]
    pub fn repeat(self, schedule_id: impl Into<String>, rule: Repeat) -> Self {
        rule.headers().fold(self.schedule_id(schedule_id), |message, (name, value)| message.header(name, value))
    }

    /// Sets a header.
    #[must_use]
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Field>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Changes any other property.
    #[must_use]
    pub fn properties(mut self, change: impl FnOnce(BasicProperties) -> BasicProperties) -> Self {
        self.properties = change(self.properties);
        self
    }

    /// The body.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// Fixes the id, so that every resend carries the same one.
    pub(crate) fn seal(self) -> Result<(Vec<u8>, BasicProperties)> {
        let Self { body, mut properties, mut headers, mut id, verbatim } = self;
        if id.is_none() && !verbatim {
            let given = properties.message_id().as_ref().map(ToString::to_string);
            id = Some(given.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()));
        }
        if let Some(id) = id {
            properties = properties.with_message_id(short("a message id", &id)?);
            headers.insert(0, (DEDUPLICATION_HEADER.into(), id.into()));
        }
        if !headers.is_empty() {
            let added = field::table(headers.iter().map(|(name, value)| (name.as_str(), value.clone())))?;
            properties = with_headers(properties, &added);
        }
        Ok((body, properties))
    }
}

pub(crate) fn with_headers(properties: BasicProperties, added: &FieldTable) -> BasicProperties {
    let mut headers = properties.headers().clone().unwrap_or_default();
    for (name, value) in added {
        headers.insert(name.clone(), value.clone());
    }
    properties.with_headers(headers)
}

pub(crate) fn has_header(properties: &BasicProperties, name: &str) -> bool {
    properties.headers().as_ref().is_some_and(|headers| headers.contains_key(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_travels_as_a_property_and_as_a_header() {
        let (_, properties) = Message::new("").id("order-7").seal().unwrap();
        assert_eq!(properties.message_id(), &Some("order-7".into()));
        let headers = properties.headers().clone().unwrap();
        assert_eq!(field::text(&headers.inner()[DEDUPLICATION_HEADER]), Some("order-7"));
    }

    #[test]
    fn a_verbatim_message_gains_nothing() {
        let properties = BasicProperties::default().with_priority(3);
        assert_eq!(Message::verbatim("", properties.clone()).seal().unwrap().1, properties);
    }

    #[test]
    fn an_overlong_id_is_an_error() {
        let error = Message::new("").id("x".repeat(256)).seal().unwrap_err();
        assert_eq!(error.to_string(), "a message id must be at most 255 bytes, got 256");
    }
}
