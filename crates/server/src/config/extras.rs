//! The settings that adapt the broker to what stands around it: proxies, scrapers and certificate authorities.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use weirmq_core::VhostDefaults;

use super::{ClusterSettings, Secret};

/// They stand beside [`Config`](super::Config), since a new field there would break programs that name all of its own.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Extras {
    /// What the paths of the API and the console begin with: nothing, or such as `/mq`, without a slash at the end.
    pub path_prefix: String,
    /// A further path for the metrics, in the same form.
    pub metrics_path: Option<String>,
    /// The origins whose pages may use the API. `*` stands for all.
    pub cors_origins: Vec<String>,
    /// For how long a browser may keep the answer to a preflight.
    pub cors_max_age: Duration,
    /// How long a login to the console lasts, if not eight hours.
    pub login_session_timeout: Option<Duration>,
    /// Whether `/metrics` answers as `/metrics/per-object` does.
    pub return_per_object_metrics: bool,
    /// Whether each AMQP connection begins with a header of the PROXY protocol.
    pub proxy_protocol: bool,
    /// The listeners' addresses that were given as a port alone, and so stand for IPv6 too.
    pub dual_stack: Vec<SocketAddr>,
    /// More about the TLS of AMQP.
    pub amqp_tls: TlsExtras,
    /// The same for the API and the console.
    pub http_tls: TlsExtras,
    /// The same for the listeners of the metrics.
    pub prometheus_tls: TlsExtras,
    /// If an alternative name is the user's under EXTERNAL: its kind, and its place among those of that kind.
    pub login_alt_name: Option<(AltNameKind, usize)>,
    /// Whether a quorum queue may be declared again as a classic one.
    pub relaxes_quorum_redeclarations: bool,
    /// What a new vhost begins with.
    pub vhost_defaults: Arc<VhostDefaults>,
    /// Unless it is a single node.
    pub cluster: Option<ClusterSettings>,
}

/// What stands beside a service's [`TlsOptions`](super::TlsOptions).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TlsExtras {
    /// What the private key is encrypted with.
    pub password: Option<Secret>,
    /// The most intermediates between a client's certificate and its root.
    pub depth: Option<usize>,
    /// The cipher suites allowed, by IANA's numbers. Empty for all.
    pub ciphers: Vec<u16>,
}

/// A kind of subject alternative name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AltNameKind {
    /// A host's name.
    Dns,
    /// An IP address.
    Ip,
    /// An e-mail address.
    Email,
    /// A URI, such as a SPIFFE id.
    Uri,
    /// An `otherName`, such as a Windows principal.
    Other,
}
