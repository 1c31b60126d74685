//! A queue, as it is declared.

use serde::Deserialize;
use serde_json::{Value, json};
use weirmq_core::{Declaration, QueueSpec};
use weirmq_wire::TableBuf;

use super::json::{self, merged};

pub(crate) fn define(vhost: &str, spec: &QueueSpec) -> Value {
    let arguments = merged(json::table(&spec.arguments), json!({"x-queue-type": spec.type_name()}));
    json!({
        "name": spec.name,
        "vhost": vhost,
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "arguments": arguments,
    })
}

#[derive(Deserialize)]
pub(crate) struct Body {
    /// Without it, the API makes a transient one and a definitions file a durable one.
    #[serde(default, deserialize_with = "json::optional_flag")]
    pub(crate) durable: Option<bool>,
    #[serde(default, deserialize_with = "json::flag")]
    auto_delete: bool,
    #[serde(default, deserialize_with = "json::arguments")]
    pub(crate) arguments: TableBuf,
}

impl Body {
    pub(crate) fn declaration<'a>(&'a self, name: &'a str) -> Declaration<'a> {
        Declaration {
            name,
            durable: self.durable.unwrap_or(false),
            exclusive: false,
            auto_delete: self.auto_delete,
            arguments: self.arguments.as_table(),
        }
    }
}
