//! `--all-queues`: empties each queue of a vhost into the target's queue of the same name.

use anyhow::{Context, Result};
use serde::Deserialize;
use weirmq_client::Broker;
use weirmq_client::lapin::uri::AMQPScheme;

use super::Options;
use super::amqp::{AmqpQueue, AmqpSource, ready_messages};
use super::progress::messages;
use super::pump::{Destination, Pump};
use crate::cli::api::{Api, Route};
use crate::cli::endpoint::Endpoint;

/// A queue as the management API lists it.
#[derive(Deserialize)]
struct Listed {
    name: String,
    #[serde(default)]
    exclusive: bool,
    #[serde(default)]
    auto_delete: bool,
    #[serde(default, rename = "type")]
    kind: String,
}

impl Listed {
    fn reason_to_skip(&self) -> Option<&'static str> {
        if self.exclusive {
            Some("it is exclusive to another connection")
        } else if self.auto_delete {
            Some("it is auto-delete, so consuming from it could delete it")
        } else if self.kind == "stream" {
            Some("it is a stream")
        } else {
            None
        }
    }
}

/// Returns how many messages it left in queues that it could have emptied.
pub(super) async fn drain(pump: &mut Pump, options: &Options, source: &Broker, target: &Broker) -> Result<u64> {
    let api = options.from_api.clone().unwrap_or_else(|| usual_api(source));
    let mut queues = list_queues(&api, options, source).context("cannot list the source's queues (see --from-api)")?;
    queues.retain(|queue| {
        let reason = queue.reason_to_skip();
        reason.inspect(|reason| pump.progress.say(&format!("skipping queue '{}': {reason}", queue.name))).is_none()
    });
    let mut names: Vec<String> = queues.into_iter().map(|queue| queue.name).collect();
    names.sort();

    // A message can expire into a queue that has been emptied already, so passes go on until one moves nothing.
    let mut left = 0;
    loop {
        let before_pass = pump.progress.moved();
        let mut emptied = Vec::new();
        for name in names {
            if pump.is_stopping() {
                return Ok(left);
            }
            match drain_queue(pump, &name, source, target).await? {
                0 => emptied.push(name),
                stuck => left += stuck,
            }
        }
        if pump.progress.moved() == before_pass {
            return Ok(left);
        }
        names = emptied;
    }
}

async fn drain_queue(pump: &mut Pump, name: &str, source: &Broker, target: &Broker) -> Result<u64> {
    let queue = AmqpQueue { broker: source.clone(), name: name.to_owned() };
    let waiting = count(source, name).await.with_context(|| format!("cannot read {queue}"))?.unwrap_or(0);
    if waiting == 0 {
        return Ok(0);
    }
    if count(target, name).await.with_context(|| format!("cannot reach the target {target}"))?.is_none() {
        pump.progress.say(&format!("the target has no queue '{name}': import the source's definitions first"));
        return Ok(waiting.into());
    }
    let before = pump.progress.moved();
    let destination = Destination { exchange: String::new(), routing_key: Some(name.to_owned()) };
    let left = pump.run::<AmqpSource>(&queue, &destination).await?;
    pump.progress.say(&format!("queue '{name}': moved {}", messages(pump.progress.moved() - before)));
    Ok(left)
}

/// The ready messages of a queue, if it exists. The API's own counts are seconds old.
async fn count(broker: &Broker, queue: &str) -> Result<Option<u32>> {
    const NOT_FOUND: u16 = 404;
    let connection = broker.connect().await?;
    let count = ready_messages(&connection.create_channel().await?, queue).await;
    connection.close(200, "OK".into()).await?;
    match count {
        Err(error) if super::amqp::reply_code(&error) == Some(NOT_FOUND) => Ok(None),
        count => count.map(Some),
    }
}

fn list_queues(url: &str, options: &Options, source: &Broker) -> Result<Vec<Listed>> {
    let (uri, mut endpoint) = (source.uri(), Endpoint::parse(url)?);
    if endpoint.url.username().is_empty() {
        (endpoint.user, endpoint.password) =
            (uri.authority.userinfo.username.clone(), uri.authority.userinfo.password.clone());
    }
    let route = Route::new(["queues", &uri.vhost]).with("columns", Some("name,exclusive,auto_delete,type"));
    Ok(serde_json::from_value(Api::new(endpoint, options.ca_file.as_deref())?.get(&route)?)?)
}

fn usual_api(broker: &Broker) -> String {
    let uri = broker.uri();
    let (scheme, port) = if uri.scheme == AMQPScheme::AMQPS { ("https", 15671) } else { ("http", 15672) };
    let host = &uri.authority.host;
    if host.contains(':') { format!("{scheme}://[{host}]:{port}") } else { format!("{scheme}://{host}:{port}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_is_expected_on_the_sources_host() {
        let api = |url| usual_api(&Broker::new(url).unwrap());
        assert_eq!(api("amqp://a:b@old.example:5673/shop"), "http://old.example:15672");
        assert_eq!(api("amqps://[::1]"), "https://[::1]:15671");
    }
}
