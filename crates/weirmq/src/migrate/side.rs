//! One broker of a migration: its API, its AMQP port, and what it holds.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;
use weirmq_nodes::uri::SASLMechanism;

use super::Options;
use super::lock::LOCK_QUEUE;
use crate::cli::api::{Api, Route};
use crate::cli::endpoint::Endpoint;
use crate::cli::tls::Tls;
use crate::shovel::address::{Address, PRODUCT};
use crate::shovel::inventory::ManagementApi;
use crate::shovel::progress::Progress;
use crate::shovel::queue::Queue;

/// RabbitMQ's queues report every five seconds, and its API gathers their reports as often.
const RABBITMQ_LAG: Duration = Duration::from_secs(11);
const WEIRMQ_LAG: Duration = Duration::from_secs(1);

pub(super) struct Side {
    pub(super) amqp: Address,
    pub(super) api: ManagementApi,
    /// Who logs in over AMQP.
    pub(super) user: String,
    overview: Value,
}

/// An application's connection.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Client {
    vhost: Value,
    pub(super) protocol: Value,
    user: Value,
    peer_host: Value,
    client_properties: Value,
}

impl Client {
    pub(super) fn describe(&self) -> String {
        let [user, host] = [&self.user, &self.peer_host].map(|field| field.as_str().unwrap_or("unknown"));
        format!("'{user}' at {host}")
    }
}

impl Side {
    pub(super) async fn open(url: &str, api_url: Option<&str>, tls: &Tls) -> Result<Self> {
        let (amqp, api) = match url.split_once("://").map(|(scheme, _)| scheme) {
            Some("amqp" | "amqps") => {
                let amqp = Address::new(url, tls)?;
                ensure!(amqp.uri().vhost == "/", "leave the vhost out of the URL, and choose it with --vhost");
                (Some(amqp.clone()), ManagementApi::beside(&amqp, api_url, tls)?)
            }
            Some("http" | "https") => {
                ensure!(api_url.is_none(), "with the API's URL given apart, this one must be the AMQP URL");
                (None, ManagementApi::new(Api::with_tls(Endpoint::parse(url)?, tls)?))
            }
            _ => bail!("the URL must start with http://, https://, amqp:// or amqps://"),
        };
        let me: Value = api.get(Route::new(["whoami"])).await?;
        let name = me["name"].as_str().unwrap_or_default();
        let is_administrator = match &me["tags"] {
            Value::Array(tags) => tags.iter().any(|tag| tag == "administrator"),
            tags => tags.as_str().is_some_and(|tags| tags.split(',').any(|tag| tag == "administrator")),
        };
        ensure!(is_administrator, "user '{name}' needs the tag administrator, to read and write the definitions");
        let overview: Value = api.get(Route::new(["overview"])).await?;
        let amqp = amqp.map_or_else(|| Address::new(&listed_amqp_url(url, &overview)?, tls), Ok)?;
        let user = match amqp.uri().query.auth_mechanism {
            Some(SASLMechanism::External) => name.to_owned(),
            _ => amqp.uri().authority.userinfo.username.clone(),
        };
        Ok(Self { amqp, api, user, overview })
    }

    pub(super) fn is_weirmq(&self) -> bool {
        self.overview["product_name"] == "WeirMQ"
    }

    /// For how long it must look empty before that is believed.
    pub(super) fn lag(&self) -> Duration {
        if self.is_weirmq() { WEIRMQ_LAG } else { RABBITMQ_LAG }
    }

    /// One field of each item in a list of the overview.
    pub(super) fn listed(&self, list: &str, field: &str) -> Vec<&str> {
        self.overview[list].as_array().into_iter().flatten().filter_map(|item| item[field].as_str()).collect()
    }

    /// Those in the vhosts that move.
    pub(super) async fn clients(&self, options: &Options) -> Result<Vec<Client>> {
        let columns = "vhost,user,peer_host,protocol,client_properties.product";
        let mut all: Vec<Client> = self.api.get(Route::new(["connections"]).with("columns", Some(columns))).await?;
        all.retain(|client| client.client_properties["product"] != PRODUCT);
        all.retain(|client| client.vhost.as_str().is_none_or(|vhost| options.covers(vhost)));
        Ok(all)
    }

    pub(super) async fn queues(&self, vhost: &str) -> Result<Vec<Queue>> {
        let mut queues = self.api.queues(vhost).await?;
        queues.retain(|queue| !(queue.exclusive && queue.name == LOCK_QUEUE));
        Ok(queues)
    }

    /// Its queues, with the ready messages and the consumers of the wanted ones as they are now.
    pub(super) async fn list_queues(
        &self,
        vhost: &str,
        is_wanted: impl Fn(&str) -> bool,
        progress: &Progress,
    ) -> Result<Vec<Queue>> {
        let mut queues = self.queues(vhost).await?;
        if self.is_weirmq() || !queues.iter().any(|queue| is_wanted(&queue.name)) {
            return Ok(queues);
        }
        let mut link = self.amqp.in_vhost(vhost).connect(progress).await?;
        for queue in queues.iter_mut().filter(|queue| is_wanted(&queue.name)) {
            queue.recount(&mut link).await?;
        }
        link.close().await.map(|()| queues)
    }
}

/// The AMQP listener that a broker reports, on the host of its API and with the same login.
fn listed_amqp_url(api_url: &str, overview: &Value) -> Result<String> {
    let api = Endpoint::parse(api_url)?.url;
    let port_of = |protocol: &str| {
        let mut listeners = overview["listeners"].as_array()?.iter();
        listeners.find(|listener| listener["protocol"] == protocol)?["port"].as_u64()
    };
    // A password that came over TLS never goes out without it.
    let plain = port_of("amqp").filter(|_| api.scheme() == "http").map(|port| ("amqp", port));
    let (scheme, port) = plain.or_else(|| Some(("amqps", port_of("amqp/ssl")?))).context(
        "the broker lists no AMQP port that is as secure as this URL; \
         give its AMQP URL here, and the API's in --from-api or --to-api",
    )?;
    let user = Some(api.username()).filter(|user| !user.is_empty()).unwrap_or("guest");
    let (password, host) = (api.password().unwrap_or("guest"), api.host_str().unwrap_or_default());
    Ok(format!("{scheme}://{user}:{password}@{host}:{port}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_amqp_port_is_the_listed_one_and_never_less_secure_than_the_api() {
        let plain = json!({"listeners": [{"protocol": "http", "port": 1}, {"protocol": "amqp", "port": 2}]});
        assert_eq!(listed_amqp_url("http://a:p%40@[::1]:1/x", &plain).unwrap(), "amqp://a:p%40@[::1]:2");
        assert!(listed_amqp_url("https://a:p@localhost", &plain).is_err());
        let secure = json!({"listeners": [{"protocol": "amqp/ssl", "port": 3}]});
        assert_eq!(listed_amqp_url("https://localhost", &secure).unwrap(), "amqps://guest:guest@localhost:3");
    }
}
