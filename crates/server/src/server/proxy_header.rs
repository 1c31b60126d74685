//! The header of the PROXY protocol, by which a load balancer names the client that it stands for.

use std::io;
use std::net::SocketAddr;

use ppp::{HeaderResult, v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

const TEXT_START: &[u8; 5] = b"PROXY";
const MAX_TEXT_BYTES: usize = 107;
const BINARY_START: &[u8; 5] = b"\r\n\r\n\0";
/// These end with the length of the rest.
const BINARY_FIXED_BYTES: usize = 16;
/// The protocol allows 64 KiB, which a stranger could make each connection hold. Balancers send a few hundred bytes.
const MAX_BINARY_BYTES: usize = 4096;

/// The two ends of the client's own connection.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Ends {
    pub(super) client: SocketAddr,
    pub(super) server: SocketAddr,
}

fn invalid(reason: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, reason.to_string())
}

/// Reads the header, of either version, and not a byte more. `None` if the balancer speaks for itself.
pub(super) async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<Ends>> {
    let mut header = Vec::new();
    read_up_to(stream, &mut header, TEXT_START.len()).await?;
    if header == TEXT_START {
        while !header.ends_with(b"\n") && header.len() < MAX_TEXT_BYTES {
            header.push(stream.read_u8().await?);
        }
        // The parser cuts the text at byte offsets.
        if !header.is_ascii() {
            return Err(invalid("its PROXY header is malformed: it is not ASCII"));
        }
    } else if header == BINARY_START {
        read_up_to(stream, &mut header, BINARY_FIXED_BYTES - 2).await?;
        let rest_bytes = stream.read_u16().await?;
        header.extend(rest_bytes.to_be_bytes());
        let length = BINARY_FIXED_BYTES + usize::from(rest_bytes);
        if length > MAX_BINARY_BYTES {
            return Err(invalid(format!("its PROXY header is longer than the limit of {MAX_BINARY_BYTES} bytes")));
        }
        read_up_to(stream, &mut header, length).await?;
    } else {
        return Err(invalid("it sent no PROXY header, which proxy_protocol = true demands of every connection"));
    }
    parse(&header)
}

async fn read_up_to(stream: &mut (impl AsyncRead + Unpin), header: &mut Vec<u8>, length: usize) -> io::Result<()> {
    let start = header.len();
    header.resize(length, 0);
    stream.read_exact(&mut header[start..]).await.map(drop)
}

fn parse(header: &[u8]) -> io::Result<Option<Ends>> {
    let malformed = |error: &dyn std::error::Error| invalid(format!("its PROXY header is malformed: {error}"));
    let (v4, v6) = match HeaderResult::parse(header) {
        HeaderResult::V1(header) => match header.map_err(|error| malformed(&error))?.addresses {
            v1::Addresses::Tcp4(ends) => (Some(ends), None),
            v1::Addresses::Tcp6(ends) => (None, Some(ends)),
            v1::Addresses::Unknown => (None, None),
        },
        HeaderResult::V2(header) => match header.map_err(|error| malformed(&error))? {
            v2::Header { command: v2::Command::Proxy, addresses: v2::Addresses::IPv4(ends), .. } => (Some(ends), None),
            v2::Header { command: v2::Command::Proxy, addresses: v2::Addresses::IPv6(ends), .. } => (None, Some(ends)),
            _ => (None, None),
        },
    };
    let v4 = v4.map(|ends| Ends {
        client: (ends.source_address, ends.source_port).into(),
        server: (ends.destination_address, ends.destination_port).into(),
    });
    Ok(v4.or(v6.map(|ends| Ends {
        client: (ends.source_address, ends.source_port).into(),
        server: (ends.destination_address, ends.destination_port).into(),
    })))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn binary(command: u8, family: u8, rest: &[u8]) -> Vec<u8> {
        [b"\r\n\r\n\0\r\nQUIT\n", &[0x20 | command, family][..], &(rest.len() as u16).to_be_bytes(), rest].concat()
    }

    #[tokio::test]
    async fn either_version_names_both_ends_and_leaves_the_rest_unread() {
        let ends = |client: &str, server: &str| {
            Some(Ends { client: client.parse().unwrap(), server: server.parse().unwrap() })
        };
        let with_extension = [192, 0, 2, 1, 192, 0, 2, 2, 0, 7, 0, 8, 4, 0, 1, 0];
        for (header, expected) in [
            (b"PROXY TCP4 192.0.2.1 192.0.2.2 7 8\r\n".to_vec(), ends("192.0.2.1:7", "192.0.2.2:8")),
            (b"PROXY TCP6 2001:db8::1 2001:db8::2 7 8\r\n".to_vec(), ends("[2001:db8::1]:7", "[2001:db8::2]:8")),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (binary(1, 0x11, &with_extension), ends("192.0.2.1:7", "192.0.2.2:8")),
            (binary(0, 0x11, &with_extension), None),
            (binary(0, 0, &[]), None),
        ] {
            let mut stream = &[&header[..], b"AMQP"].concat()[..];
            assert_eq!((read(&mut stream).await.unwrap(), stream), (expected, &b"AMQP"[..]));
        }
    }

    #[tokio::test]
    async fn anything_else_is_refused_by_name() {
        for (header, cause) in [
            (b"AMQP\0\0\x09\x01".to_vec(), "no PROXY header"),
            (b"PROXY TCP4 nowhere 192.0.2.2 7 8\r\n".to_vec(), "malformed"),
            (b"PROXY \r\xff\n".to_vec(), "malformed"),
            ("PROXY UNKNOWN \r\u{e9}\n".into(), "malformed"),
            (b"PROXY ".repeat(50), "malformed"),
            (binary(1, 0x11, &[1, 2]), "malformed"),
            (binary(1, 0x11, &[0; 5000]), "longer than the limit"),
        ] {
            let error = read(&mut &header[..]).await.unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
