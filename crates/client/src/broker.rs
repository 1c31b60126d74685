//! Where a broker is, how to connect to it, and which product it is.

use std::{fmt, io, time::Duration};

use amq_protocol::frame::{AMQPFrame, parse_frame};
use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::{AsyncReadExt, AsyncWriteExt};
use lapin::Connection;
use lapin::protocol::{AMQPClass, connection::AMQPMethod};
use lapin::tcp::{AMQPUriTcpExt, OwnedTLSConfig};
use lapin::uri::AMQPUri;

use crate::{Error, Queue, Result, field, transport};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_GREETING_BYTES: usize = 64 * 1024;

/// The address and credentials of a broker. It holds no connection, and prints without the password.
///
/// ```
/// let broker = weirmq_client::Broker::new("amqps://shop:secret@mq.example.com/orders")?;
/// assert_eq!(broker.to_string(), "amqps://mq.example.com:5671/orders");
/// # Ok::<(), weirmq_client::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Broker {
    uri: AMQPUri,
    trusted_pem: Option<String>,
}

impl Broker {
    /// Reads an `amqp://` or `amqps://` URL. Without a vhost it means `/`.
    pub fn new(url: &str) -> Result<Self> {
        let mut uri: AMQPUri = url.parse().map_err(|reason| Error::Invalid(format!("invalid AMQP URL: {reason}")))?;
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        Ok(Self { uri, trusted_pem: None })
    }

    /// Trusts these PEM certificates for `amqps://`, beside the system's.
    #[must_use]
    pub fn trust(mut self, pem: impl Into<String>) -> Self {
        self.trusted_pem = Some(pem.into());
        self
    }

    /// The parsed URL.
    pub fn uri(&self) -> &AMQPUri {
        &self.uri
    }

    /// Opens a plain lapin connection, for what this library does not cover. It does not reconnect.
    ///
    /// lapin holds routing keys, header names and short properties as text, and would fail the connection on other
    /// bytes. On this one each such byte arrives as `%XX`.
    pub async fn connect(&self) -> Result<Connection> {
        self.in_time(async { Ok(transport::connect(self.uri.clone(), self.tls()).await?) }).await
    }

    /// Declares a queue once. A [`Worker`](crate::Worker) declares its own.
    pub async fn declare(&self, queue: &Queue) -> Result<()> {
        let link = self.link().await?;
        let declared = queue.declare(&link).await;
        link.close().await;
        declared
    }

    pub(crate) async fn link(&self) -> Result<Link> {
        let connection = self.connect().await?;
        Ok(Link { connection, product: self.in_time(self.product()).await? })
    }

    /// lapin discards the server's properties, so they are read from the greeting of a second connection.
    async fn product(&self) -> Result<Product> {
        let (tls, runtime) = (self.tls(), lapin::runtime::default_runtime()?);
        let mut stream = self.uri.connect_with_config_async(tls.as_ref(), &runtime).await?;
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

    async fn in_time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.uri.query.connection_timeout().unwrap_or(CONNECT_TIMEOUT);
        tokio::time::timeout(limit, work).await.map_err(|_| Error::TimedOut(limit))?
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let AMQPUri { scheme, authority, vhost, .. } = &self.uri;
        let vhost = if vhost == "/" { "" } else { vhost };
        write!(f, "{scheme}://{}:{}/{}", authority.host, authority.port, vhost.escape_debug())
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
}

impl Link {
    /// Once the broker has answered the close, it has seen everything that was sent before it.
    pub(crate) async fn close(self) {
        let closed = tokio::time::timeout(CLOSE_TIMEOUT, self.connection.close(200, "OK".into())).await;
        tracing::debug!(?closed, "closed the connection");
    }
}

/// The waits between attempts to reconnect, without end.
pub(crate) struct Backoff(backon::ExponentialBackoff);

impl Backoff {
    pub(crate) fn new() -> Self {
        let waits = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(25))
            .with_max_delay(Duration::from_secs(3))
            .with_jitter()
            .without_max_times();
        Self(waits.build())
    }

    pub(crate) async fn wait(&mut self) {
        tokio::time::sleep(self.0.next().unwrap_or_default()).await;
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
