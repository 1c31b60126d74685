//! Where one service listens, with and without TLS.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

/// The addresses of one service. Either list may be empty, and port 0 asks the system for a free port.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listeners {
    /// Addresses served without TLS.
    pub plain: Vec<SocketAddr>,
    /// Addresses served with TLS.
    pub tls: Vec<SocketAddr>,
    /// Present whenever `tls` is not empty.
    pub tls_options: Option<TlsOptions>,
}

impl Listeners {
    pub(super) fn loopback(port: u16) -> Self {
        Self { plain: vec![(Ipv4Addr::LOCALHOST, port).into()], ..Self::default() }
    }
}

/// The server's side of TLS. All files are PEM.
#[derive(Clone, Debug, PartialEq)]
pub struct TlsOptions {
    /// The server's certificate, then any intermediates.
    pub certfile: PathBuf,
    /// The server's private key.
    pub keyfile: PathBuf,
    /// The authorities that client certificates must chain to. Present whenever `verify_peer` is set.
    pub cacertfile: Option<PathBuf>,
    /// Whether to ask for a client certificate, and refuse one that does not verify.
    pub verify_peer: bool,
    /// Whether to refuse a client without a certificate. Set only with `verify_peer`.
    pub fail_if_no_peer_cert: bool,
    /// The protocol versions allowed. Never empty.
    pub versions: Vec<TlsVersion>,
}

/// A version of TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsVersion {
    /// TLS 1.2
    V1_2,
    /// TLS 1.3
    V1_3,
}
