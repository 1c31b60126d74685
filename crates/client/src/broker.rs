//! Where a broker is, how to connect to it, and which product it is.

use std::{fmt, io, time::Duration};

use amq_protocol::frame::{AMQPFrame, parse_frame};
use futures_util::{AsyncReadExt, AsyncWriteExt};
use lapin::Connection;
use lapin::protocol::{AMQPClass, connection::AMQPMethod};
use lapin::tcp::{AMQPUriTcpExt, OwnedTLSConfig};
use lapin::uri::AMQPUri;
use weirmq_nodes::{first_success, parse_urls, split_urls};

use crate::error::refusal;
use crate::{Error, Queue, Result, field, transport};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_GREETING_BYTES: usize = 64 * 1024;

/// The address and credentials of a broker or a cluster. It holds no connection, and prints without the password.
///
/// ```
/// let broker = weirmq_client::Broker::new("amqps://shop:secret@mq.example.com/orders")?;
/// assert_eq!(broker.to_string(), "amqps://mq.example.com:5671/orders");
/// # Ok::<(), weirmq_client::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Broker {
    /// One for each node, and never none.
    uris: Vec<AMQPUri>,
    trusted_pem: Option<String>,
}

impl Broker {
    /// Reads an `amqp://` or `amqps://` URL. Without a vhost it means `/`.
    ///
    /// Several URLs with commas between them are the nodes of a [`cluster`](Self::cluster).
    pub fn new(url: &str) -> Result<Self> {
        Self::cluster(split_urls(url))
    }

    /// Reads the URLs of a cluster's nodes, which must agree in the login and the vhost.
    ///
    /// A connection goes to the first node that answers. After a lost one, the others are tried first. With more than
    /// one node, a URL without `?heartbeat=` asks for 5 seconds, so that a machine that has vanished is soon given up.
    ///
    /// ```
    /// let broker = weirmq_client::Broker::cluster(["amqp://shop:secret@mq1", "amqp://shop:secret@mq2"])?;
    /// assert_eq!(broker.to_string(), "amqp://mq1:5672/,amqp://mq2:5672/");
    /// # Ok::<(), weirmq_client::Error>(())
    /// ```
    pub fn cluster(urls: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let uris = parse_urls(urls).map_err(|invalid| Error::Invalid(invalid.to_string()))?;
        Ok(Self { uris, trusted_pem: None })
    }

    /// Trusts these PEM certificates for `amqps://`, beside the system's.
    #[must_use]
    pub fn trust(mut self, pem: impl Into<String>) -> Self {
        self.trusted_pem = Some(pem.into());
        self
    }

    /// The parsed URL, or the first of a cluster's.
    pub fn uri(&self) -> &AMQPUri {
        &self.uris[0]
    }

    /// All parsed URLs.
    pub fn uris(&self) -> &[AMQPUri] {
        &self.uris
    }

    /// Opens a plain lapin connection, for what this library does not cover. It does not reconnect.
    ///
    /// lapin holds routing keys, header names and short properties as text, and would fail the connection on other
    /// bytes. On this one each such byte arrives as `%XX`.
    pub async fn connect(&self) -> Result<Connection> {
        match &self.uris[..] {
            [only] => self.connect_to(only).await,
            _ => Ok(self.link(0).await?.connection),
        }
    }

    /// Declares a queue once. A [`Worker`](crate::Worker) declares its own.
    pub async fn declare(&self, queue: &Queue) -> Result<()> {
        let link = self.link(0).await?;
        let declared = queue.declare(&link).await;
        link.close().await;
        declared
    }

    /// Tries each node at most once, beginning with the one at this place in the list, which wraps around.
    pub(crate) async fn link(&self, first_node: usize) -> Result<Link> {
        let mut nodes: Vec<usize> = (0..self.uris.len()).map(|step| (first_node + step) % self.uris.len()).collect();
        loop {
            // A node greets only once it can serve, and unlike lapin's handshake, a greeting can be dropped half-way.
            let greeting = |node: usize| async move {
                let uri = &self.uris[node];
                Ok::<_, Error>((node, in_time(uri, self.product(uri)).await?))
            };
            let others: Vec<_> = nodes[1..].iter().copied().map(greeting).collect();
            let (node, product) = first_success(greeting(nodes[0]), others).await?;
            nodes.retain(|other| *other != node);
            match self.connect_to(&self.uris[node]).await {
                Ok(connection) => return Ok(Link { connection, product, node }),
                Err(Error::Amqp(error)) if refusal(&error).is_some() => return Err(error.into()),
                Err(error) if nodes.is_empty() => return Err(error),
                Err(error) => tracing::debug!(%error, "trying another node"),
            }
        }
    }

    async fn connect_to(&self, uri: &AMQPUri) -> Result<Connection> {
        in_time(uri, async { Ok(transport::connect(uri.clone(), self.tls()).await?) }).await
    }

    /// lapin discards the server's properties, so they are read from the greeting of a second connection.
    async fn product(&self, uri: &AMQPUri) -> Result<Product> {
        let (tls, runtime) = (self.tls(), lapin::runtime::default_runtime()?);
        let mut stream = uri.connect_with_config_async(tls.as_ref(), &runtime).await?;
        stream.write_all(b"AMQP\0\0\x09\x01").await?;
        stream.flush().await?;

        let not_amqp = || io::Error::new(io::ErrorKind::InvalidData, "the server's greeting is not AMQP 0-9-1");
        let mut frame = vec![0; 7];
        stream.read_exact(&mut frame).await?;
        let payload_bytes = u32::from_be_bytes([frame[3], frame[4], frame[5], frame[6]]) as usize;
        if payload_bytes > MAX_GREETING_BYTES {
            return Err(not_amqp().into());
        }
        frame.resize(7 + payload_bytes + 1, 0);
        stream.read_exact(&mut frame[7..]).await?;
        let Ok((_, AMQPFrame::Method(_, AMQPClass::Connection(AMQPMethod::Start(start))))) = parse_frame(&frame[..])
        else {
            return Err(not_amqp().into());
        };
        let name = start.server_properties.inner().get("product").and_then(field::text);
        Ok(Product(name.unwrap_or("unnamed").to_owned()))
    }

    fn tls(&self) -> OwnedTLSConfig {
        OwnedTLSConfig { identity: None, cert_chain: self.trusted_pem.clone() }
    }
}

async fn in_time<T>(uri: &AMQPUri, work: impl Future<Output = Result<T>>) -> Result<T> {
    let limit = uri.query.connection_timeout().unwrap_or(CONNECT_TIMEOUT);
    tokio::time::timeout(limit, work).await.map_err(|_| Error::TimedOut(limit))?
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (place, AMQPUri { scheme, authority, vhost, .. }) in self.uris.iter().enumerate() {
            let (comma, vhost) = (if place == 0 { "" } else { "," }, if vhost == "/" { "" } else { vhost });
            write!(f, "{comma}{scheme}://{}:{}/{}", authority.host, authority.port, vhost.escape_debug())?;
        }
        Ok(())
    }
}

/// What a broker calls itself.
#[derive(Clone, Debug)]
pub(crate) struct Product(String);

impl Product {
    pub(crate) fn is_weirmq(&self) -> bool {
        self.0 == "WeirMQ"
    }

    pub(crate) fn require_weirmq(&self, feature: &str) -> Result<()> {
        if self.is_weirmq() {
            return Ok(());
        }
        Err(Error::Unsupported { feature: feature.into(), product: self.0.clone() })
    }
}

/// A connection, and the product at its other end. That can change between connections, in a migration.
pub(crate) struct Link {
    pub(crate) connection: Connection,
    pub(crate) product: Product,
    /// Its place in the list of URLs.
    pub(crate) node: usize,
}

impl Link {
    /// Once the broker has answered the close, it has seen everything that was sent before it.
    pub(crate) async fn close(self) {
        let closed = tokio::time::timeout(CLOSE_TIMEOUT, self.connection.close(200, "OK".into())).await;
        tracing::debug!(?closed, "closed the connection");
    }
}

/// Polls a lapin command once, which queues its frames, so commands reach the wire in the order of the calls.
pub(crate) fn in_call_order<T: Send + 'static>(
    command: impl Future<Output = T> + Send + 'static,
) -> futures_util::future::BoxFuture<'static, T> {
    let mut command = Box::pin(command);
    match futures_util::FutureExt::now_or_never(&mut command) {
        Some(output) => Box::pin(std::future::ready(output)),
        None => command,
    }
}
