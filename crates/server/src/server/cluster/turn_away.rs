//! What a node says to an AMQP client when no engine can.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use weirmq_core::RABBITMQ_VERSION;
use weirmq_wire::{Method, PROTOCOL_HEADER, ReplyCode, TableBuf};

use super::super::connection::CLOSING_TIME;
use crate::node::Node;

pub(in crate::server) const LEADER_CHANGED: &str = "the cluster's leader has changed; connect again";
/// How long a client gets to end the connection itself after that. Some would report an early end, and not the reason.
pub(in crate::server) const ANSWER_TIME: Duration = Duration::from_millis(500);

/// `connection.close` with 320.
pub(in crate::server) fn close_frame(reason: &str) -> Vec<u8> {
    let (reply_code, reply_text) = (ReplyCode::ConnectionForced as u16, &format!("CONNECTION_FORCED - {reason}"));
    frame(Method::ConnectionClose { reply_code, reply_text, class_id: 0, method_id: 0 })
}

fn frame(method: Method<'_>) -> Vec<u8> {
    let mut frame = Vec::new();
    method.write_frame(&mut frame, 0);
    frame
}

/// Goes through the handshake without checking anything, since clients show a reason only at its end.
pub(super) async fn refuse(node: &Node, mut stream: impl AsyncRead + AsyncWrite + Unpin, reason: &str) {
    let refusing = async {
        stream.read_exact(&mut [0; PROTOCOL_HEADER.len()]).await?;
        let properties = TableBuf::new().with("product", "WeirMQ").with("version", RABBITMQ_VERSION);
        let (server_properties, mechanisms) = (properties.as_table(), b"PLAIN AMQPLAIN EXTERNAL");
        let start = Method::ConnectionStart {
            version_major: 0,
            version_minor: 9,
            server_properties,
            mechanisms,
            locales: b"en_US",
        };
        let tune = Method::ConnectionTune { channel_max: 1, frame_max: node.config.frame_max, heartbeat: 0 };
        for (frame, answers) in [(frame(start), 1), (frame(tune), 2), (close_frame(reason), 1)] {
            stream.write_all(&frame).await?;
            stream.flush().await?;
            for _ in 0..answers {
                skip_frame(&mut stream).await?;
            }
        }
        stream.shutdown().await
    };
    let _ = tokio::time::timeout(CLOSING_TIME, refusing).await;
}

async fn skip_frame(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
    stream.read_exact(&mut [0; 3]).await?;
    let rest = u64::from(stream.read_u32().await?) + 1;
    tokio::io::copy(&mut stream.take(rest), &mut tokio::io::sink()).await.map(drop)
}
