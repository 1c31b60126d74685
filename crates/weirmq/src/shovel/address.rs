//! Where an AMQP broker is, and the handshake with it.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio_rustls::TlsConnector;
use weirmq_nodes::uri::{AMQPScheme, AMQPUri, SASLMechanism};
use weirmq_nodes::{first_success, parse_urls, split_urls};
use weirmq_wire::{FRAME_MIN_BYTES, Method, TableBuf, Value};

use super::closed::Closed;
use super::link::{Event, Link};
use super::progress::Progress;
use crate::cli::tls::{Tls, dial};

/// The `product` by which these connections are told from those of applications.
pub(crate) const PRODUCT: &str = "weirmq shovel";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const HEARTBEAT_S: u16 = 30;
/// For a broker that sets no limit.
const FRAME_MAX_BYTES: u32 = 1 << 20;

/// It prints without the password.
#[derive(Clone)]
pub(crate) struct Address {
    /// One for each URL, and never none.
    nodes: Vec<Node>,
}

#[derive(Clone)]
struct Node {
    uri: AMQPUri,
    tls: Option<TlsConnector>,
}

impl Address {
    /// Takes one URL, or those of a cluster's nodes with commas between them.
    pub(crate) fn new(urls: &str, tls: &Tls) -> Result<Self> {
        let node = |uri: &AMQPUri| {
            Ok(Node { tls: (uri.scheme == AMQPScheme::AMQPS).then(|| tls.connector()).transpose()?, uri: uri.clone() })
        };
        Ok(Self { nodes: parse_urls(split_urls(urls))?.iter().map(node).collect::<Result<_>>()? })
    }

    pub(crate) fn in_vhost(&self, vhost: &str) -> Self {
        let mut address = self.clone();
        for node in &mut address.nodes {
            vhost.clone_into(&mut node.uri.vhost);
        }
        address
    }

    /// That of the first node. All have the same login and vhost.
    pub(crate) fn uri(&self) -> &AMQPUri {
        &self.nodes[0].uri
    }

    /// Whether both name the same vhost on some node.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.nodes.iter().any(|own| other.nodes.iter().any(|node| node.to_string() == own.to_string()))
    }

    /// Where brokers on these hosts usually have their management API.
    pub(crate) fn usual_api(&self) -> String {
        self.nodes.iter().map(Node::usual_api).collect::<Vec<_>>().join(",")
    }

    /// Connects to the first node that answers.
    pub(crate) async fn connect(&self, progress: &Progress) -> Result<Link> {
        let others: Vec<_> = self.nodes[1..].iter().map(|node| node.answer(progress)).collect();
        first_success(self.nodes[0].answer(progress), others).await?
    }
}

impl Node {
    /// A refusal is an answer too, and one that the other nodes would repeat.
    async fn answer(&self, progress: &Progress) -> Result<Result<Link>> {
        match self.connect(progress).await {
            Err(error) if !Closed::is_refusal(&error) => Err(error),
            answer => Ok(answer),
        }
    }

    fn usual_api(&self) -> String {
        let (scheme, port) = if self.tls.is_some() { ("https", 15671) } else { ("http", 15672) };
        let host = self.uri.authority.host.trim_matches(['[', ']']);
        if host.contains(':') { format!("{scheme}://[{host}]:{port}") } else { format!("{scheme}://{host}:{port}") }
    }

    async fn connect(&self, progress: &Progress) -> Result<Link> {
        let limit = self.uri.query.connection_timeout().unwrap_or(CONNECT_TIMEOUT);
        let opened = tokio::time::timeout(limit, self.handshake(progress)).await;
        opened.with_context(|| format!("the broker did not answer within {limit:?}"))?
    }

    async fn handshake(&self, progress: &Progress) -> Result<Link> {
        let AMQPUri { authority, vhost, query, .. } = &self.uri;
        let stream = dial(&authority.host, authority.port, self.tls.as_ref()).await?;
        let heartbeat = query.heartbeat.unwrap_or(HEARTBEAT_S);
        let mut link = Link::new(stream, Duration::from_secs(heartbeat.into()), self.to_string(), progress.clone());
        let Event::Start = link.next().await? else { bail!("the server's greeting is not AMQP 0-9-1") };

        let capabilities =
            ["authentication_failure_close", "basic.nack", "connection.blocked", "consumer_cancel_notify"];
        let capabilities = TableBuf::from_iter(capabilities.map(|name| (name, Value::Bool(true))));
        let properties = TableBuf::new().with("product", PRODUCT).with("capabilities", &capabilities);
        let (mechanism, response) = self.login();
        let (client_properties, response) = (properties.as_table(), response.as_slice());
        link.send(0, Method::ConnectionStartOk { client_properties, mechanism, response, locale: "en_US" });
        let Event::Tune { frame_max, channel_max } = link.next().await? else {
            bail!("the broker did not accept the login")
        };
        let limits = [Some(frame_max), query.frame_max].into_iter().flatten().filter(|limit| *limit > 0);
        let frame_max = limits.min().unwrap_or(FRAME_MAX_BYTES).max(FRAME_MIN_BYTES);
        link.set_frame_max(frame_max);
        link.send(0, Method::ConnectionTuneOk { channel_max, frame_max, heartbeat });
        link.call(0, Method::ConnectionOpen { virtual_host: vhost }).await?;
        link.start_heartbeats();
        Ok(link)
    }

    fn login(&self) -> (&'static str, Vec<u8>) {
        let userinfo = &self.uri.authority.userinfo;
        let (user, password) = (userinfo.username.as_str(), userinfo.password.as_str());
        match self.uri.query.auth_mechanism.unwrap_or_default() {
            SASLMechanism::External => ("EXTERNAL", Vec::new()),
            SASLMechanism::Anonymous => ("ANONYMOUS", Vec::new()),
            SASLMechanism::AMQPlain => {
                let table = TableBuf::new().with("LOGIN", user).with("PASSWORD", password);
                ("AMQPLAIN", table.as_table().as_bytes().to_vec())
            }
            _ => ("PLAIN", format!("\0{user}\0{password}").into_bytes()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.nodes.iter().map(Node::to_string).collect::<Vec<_>>().join(","))
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let AMQPUri { scheme, authority, vhost, .. } = &self.uri;
        write!(f, "{scheme}://{}:{}/", authority.host, authority.port)?;
        if vhost == "/" { Ok(()) } else { write!(f, "{}", vhost.escape_debug()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_is_expected_on_the_brokers_host() {
        let api = |url| Address::new(url, &Tls::default()).unwrap().usual_api();
        assert_eq!(api("amqp://a:b@old.example:5673/shop"), "http://old.example:15672");
        assert_eq!(api("amqps://[::1]"), "https://[::1]:15671");
        assert_eq!(api("amqp://one,amqp://two"), "http://one:15672,http://two:15672");
    }
}
