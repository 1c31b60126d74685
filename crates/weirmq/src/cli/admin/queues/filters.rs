//! The flags that pick some of a queue's messages.

use clap::Args;
use serde_json::{Value, json};

use crate::cli::api::Route;
use crate::cli::values::past_ms;

#[derive(Args)]
#[command(next_help_heading = "Filters")]
pub(in crate::cli) struct Filters {
    /// With exactly this routing key
    #[arg(long, short = 'k', value_name = "KEY")]
    routing_key: Option<String>,
    /// Of a fair queue, with this fairness key; '' means those without one
    #[arg(long)]
    key: Option<String>,
    /// Of a stream, from this offset on
    #[arg(long, value_name = "N")]
    from_offset: Option<u64>,
    /// Of a stream, up to and including this offset
    #[arg(long, value_name = "N")]
    to_offset: Option<u64>,
    /// With this header, or with this value in it
    #[arg(long, short = 'H', value_name = "NAME[=VALUE]")]
    header: Option<String>,
    /// With this text in the body
    #[arg(long, value_name = "TEXT")]
    contains: Option<String>,
    /// With this message-id property
    #[arg(long, value_name = "ID")]
    message_id: Option<String>,
    /// With this correlation-id property
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,
    /// Enqueued at or after this time, or this long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = past_ms)]
    since: Option<u64>,
    /// Enqueued before this time, or this long ago
    #[arg(long, value_name = "TIME", value_parser = past_ms)]
    until: Option<u64>,
    /// That last died in this queue
    #[arg(long, value_name = "QUEUE")]
    origin: Option<String>,
    /// That last died for this reason
    #[arg(long, value_parser = ["rejected", "expired", "maxlen", "delivery_limit", "republished"])]
    reason: Option<String>,
    /// In this state
    #[arg(long, value_parser = ["ready", "unacknowledged", "retrying", "kept"])]
    state: Option<String>,
}

impl Filters {
    /// The filters that were given, under the API's names.
    pub(super) fn given(&self) -> impl Iterator<Item = (&'static str, Value)> + use<> {
        let all = [
            ("routing_key", json!(self.routing_key)),
            ("key", json!(self.key)),
            ("from_offset", json!(self.from_offset)),
            ("to_offset", json!(self.to_offset)),
            ("header", json!(self.header)),
            ("contains", json!(self.contains)),
            ("message_id", json!(self.message_id)),
            ("correlation_id", json!(self.correlation_id)),
            ("since", json!(self.since)),
            ("until", json!(self.until)),
            ("origin", json!(self.origin)),
            ("reason", json!(self.reason)),
            ("state", json!(self.state)),
        ];
        all.into_iter().filter(|(_, value)| !value.is_null())
    }

    /// Adds the filters to a route's query.
    pub(super) fn narrow(&self, route: Route) -> Route {
        self.given().fold(route, |route, (name, value)| route.with(name, value.as_str()).with(name, value.as_u64()))
    }
}
