//! An AMQP connection with one channel: bytes out, frames in.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use weirmq_wire::{FRAME_MIN_BYTES, Frame, FrameKind, Method, PROTOCOL_HEADER, TableBuf, Value};

use super::Options;
use crate::cli::endpoint::{Endpoint, authorities, decode};
use crate::cli::output::{self, safe};
use crate::cli::tls::connector;

pub(super) const CHANNEL: u16 = 1;
const FRAME_MAX_BYTES: u32 = 128 << 10;
const READ_BYTES: usize = 64 << 10;
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

/// How to reach the broker.
pub(super) struct Address {
    host: String,
    port: u16,
    vhost: String,
    login: String,
    tls: Option<TlsConnector>,
}

impl Address {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let Endpoint { url, others, user, password } = Endpoint::parse(&options.url)?;
        if !others.is_empty() {
            bail!("perf measures one node, so its --url must be one URL");
        }
        let tls = match url.scheme() {
            "amqp" => None,
            "amqps" => Some(connector(authorities(options.cacert.as_deref())?, None)?),
            _ => bail!("perf speaks AMQP, so its --url must start with amqp:// or amqps://"),
        };
        Ok(Self {
            host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            port: url.port().unwrap_or(if tls.is_some() { 5671 } else { 5672 }),
            vhost: decode(url.path().strip_prefix('/').filter(|vhost| !vhost.is_empty()).unwrap_or("/"))?,
            login: format!("\0{user}\0{password}"),
            tls,
        })
    }

    /// Connects, logs in and opens the channel.
    pub(super) async fn connect(&self) -> Result<Connection> {
        let opened = timeout(REPLY_TIMEOUT, self.open()).await.context("no answer").flatten();
        opened.with_context(|| format!("cannot open an AMQP connection to {} port {}", self.host, self.port))
    }

    async fn open(&self) -> Result<Connection> {
        let socket = TcpStream::connect((self.host.as_str(), self.port)).await?;
        socket.set_nodelay(true)?;
        let mut connection = match &self.tls {
            Some(tls) => Connection::new(tokio::io::split(tls.connect(self.host.clone().try_into()?, socket).await?)),
            None => Connection::new(socket.into_split()),
        };
        connection.reply(|method| matches!(method, Method::ConnectionStart { .. }).then_some(())).await?;

        let capabilities = ["authentication_failure_close", "connection.blocked", "consumer_cancel_notify"];
        let capabilities: TableBuf = capabilities.into_iter().map(|name| (name, Value::Bool(true))).collect();
        let properties = TableBuf::new().with("product", "weirmq perf").with("capabilities", &capabilities);
        let (client_properties, response) = (properties.as_table(), self.login.as_bytes());
        connection.send(Method::ConnectionStartOk { client_properties, mechanism: "PLAIN", response, locale: "en_US" });
        let offered = connection.reply(|method| match method {
            Method::ConnectionTune { frame_max, .. } => Some(frame_max),
            _ => None,
        });
        if let offered @ 1.. = offered.await? {
            connection.frame_max = offered.clamp(FRAME_MIN_BYTES, FRAME_MAX_BYTES);
        }
        let frame_max = connection.frame_max;
        connection.send(Method::ConnectionTuneOk { channel_max: CHANNEL, frame_max, heartbeat: 0 });
        connection.call(Method::ConnectionOpen { virtual_host: &self.vhost }).await?;
        connection.call(Method::ChannelOpen).await?;
        Ok(connection)
    }
}

pub(super) struct Connection {
    reader: Box<dyn AsyncRead + Send + Unpin>,
    writer: Box<dyn AsyncWrite + Send + Unpin>,
    input: Vec<u8>,
    /// Frames to send. Append to it, and [`exchange`](Self::exchange) takes them from the front.
    pub(super) output: Vec<u8>,
    written: usize,
    pub(super) frame_max: u32,
}

impl Connection {
    fn new(halves: (impl AsyncRead + Send + Unpin + 'static, impl AsyncWrite + Send + Unpin + 'static)) -> Self {
        let (reader, writer) = (Box::new(halves.0), Box::new(halves.1));
        let output = PROTOCOL_HEADER.to_vec();
        Self { reader, writer, input: Vec::new(), output, written: 0, frame_max: FRAME_MAX_BYTES }
    }

    pub(super) fn send(&mut self, method: Method<'_>) {
        let is_connection_class = method.id().class == Method::ConnectionCloseOk.id().class;
        method.write_frame(&mut self.output, if is_connection_class { 0 } else { CHANNEL });
    }

    /// Sends a method and waits for its `-ok`.
    pub(super) async fn call(&mut self, method: Method<'_>) -> Result<()> {
        self.send(method);
        let name = method.name();
        self.reply(|reply| (reply.name().strip_suffix("_ok") == Some(name)).then_some(())).await
    }

    /// Says goodbye. The answer shows that the broker has read all that came before.
    pub(super) async fn close(mut self) -> Result<()> {
        self.call(Method::ChannelClose { reply_code: 200, reply_text: "", class_id: 0, method_id: 0 }).await?;
        self.call(Method::ConnectionClose { reply_code: 200, reply_text: "", class_id: 0, method_id: 0 }).await
    }

    /// Waits until some bytes have come, or all the output has gone. Safe to cancel.
    pub(super) async fn exchange(&mut self) -> Result<()> {
        self.input.reserve(READ_BYTES);
        let has_output = !self.output.is_empty();
        let write = async {
            while self.written < self.output.len() {
                self.written += self.writer.write(&self.output[self.written..]).await?;
            }
            self.writer.flush().await?;
            self.output.clear();
            self.written = 0;
            anyhow::Ok(())
        };
        tokio::select! {
            written = write, if has_output => written.context("the connection to the broker broke")?,
            read = self.reader.read_buf(&mut self.input) => {
                ensure!(read.context("the connection to the broker broke")? > 0, "the broker closed the connection");
            }
        }
        Ok(())
    }

    /// Hands each whole frame that has come to `handle`, for as long as that answers `true`.
    pub(super) fn frames(&mut self, mut handle: impl FnMut(Received<'_>) -> Result<bool>) -> Result<()> {
        let (mut used, mut wanted) = (0, true);
        while wanted
            && let Some(frame) = Frame::parse(&self.input[used..], self.frame_max).context("that is not AMQP 0-9-1")?
        {
            used += frame.wire_len();
            wanted = match frame.kind {
                FrameKind::Method => handle(Received::Method(unless_trouble(Method::decode(frame.payload)?)?))?,
                FrameKind::Body => handle(Received::Body(frame.payload))?,
                FrameKind::Header => handle(Received::Header(frame.payload))?,
                FrameKind::Heartbeat => true,
            };
        }
        self.input.drain(..used);
        Ok(())
    }

    /// Waits for the first method that `pick` takes.
    async fn reply<T>(&mut self, pick: impl Fn(Method<'_>) -> Option<T>) -> Result<T> {
        loop {
            let mut picked = None;
            self.frames(|received| {
                if let Received::Method(method) = received {
                    picked = pick(method);
                }
                Ok(picked.is_none())
            })?;
            if let Some(picked) = picked {
                return Ok(picked);
            }
            timeout(REPLY_TIMEOUT, self.exchange()).await.context("the broker does not answer")??;
        }
    }
}

pub(super) enum Received<'a> {
    Method(Method<'a>),
    Header(&'a [u8]),
    Body(&'a [u8]),
}

fn unless_trouble(method: Method<'_>) -> Result<Method<'_>> {
    match method {
        Method::ConnectionClose { reply_code, reply_text, .. }
        | Method::ChannelClose { reply_code, reply_text, .. } => {
            bail!("the broker answered {reply_code} {reply_text}")
        }
        Method::BasicCancel { .. } => bail!("the broker cancelled a consumer; was its queue deleted?"),
        Method::ConnectionBlocked { reason } => {
            output::warn(format_args!("the broker blocks a publisher: {}", safe(reason)));
        }
        _ => {}
    }
    Ok(method)
}
