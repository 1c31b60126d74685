//! An exchange, as it is declared.

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::{ExchangeDeclaration, ExchangeSpec};
use weirmq_wire::TableBuf;

use super::json;

pub(crate) fn define(vhost: &str, spec: &ExchangeSpec) -> Value {
    json!({
        "name": spec.name, "vhost": vhost, "type": spec.kind, "durable": spec.durable, "auto_delete": spec.auto_delete,
        "internal": spec.internal, "arguments": json::table(&spec.arguments),
    })
}

#[derive(Deserialize)]
pub(crate) struct Body {
    #[serde(rename = "type")]
    kind: Option<String>,
    /// Without it, the API makes a transient one and a definitions file a durable one.
    #[serde(default, deserialize_with = "json::optional_flag")]
    pub(crate) durable: Option<bool>,
    #[serde(default, deserialize_with = "json::flag")]
    auto_delete: bool,
    #[serde(default, deserialize_with = "json::flag")]
    internal: bool,
    #[serde(default, deserialize_with = "json::arguments")]
    pub(crate) arguments: TableBuf,
}

impl Body {
    pub(crate) fn declaration<'a>(&'a self, name: &'a str) -> ExchangeDeclaration<'a> {
        let Self { durable, auto_delete, internal, .. } = *self;
        ExchangeDeclaration {
            name,
            kind: self.kind.as_deref().unwrap_or("direct"),
            durable: durable.unwrap_or(false),
            auto_delete,
            internal,
            arguments: self.arguments.as_table(),
        }
    }
}
