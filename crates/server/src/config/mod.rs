//! The broker's settings as plain typed values, and their defaults. [`Loader`] reads them from files and flags.

mod cluster_keys;
mod erlang;
mod extras;
mod foreign;
mod keys;
mod limits;
mod listener_keys;
mod listeners;
mod loader;
mod secret;
mod sheet;
mod sizes;
mod syntax;
#[cfg(test)]
mod tests;
mod tls_keys;
mod unknown;
mod values;
mod vhost_keys;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

pub use cluster_keys::ClusterSettings;
pub(crate) use cluster_keys::{check_node_address, check_node_name};
pub use extras::{AltNameKind, Extras, TlsExtras};
pub use limits::Limits;
pub use listeners::{Listeners, TlsOptions, TlsVersion};
pub use loader::{Loaded, Loader};
pub use secret::Secret;
pub use sheet::{Setting, Source};
pub use sizes::Threshold;

/// What `weirmq serve` can be told, besides its [`Limits`] and [`Extras`]. The default is a broker without flags.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// Where messages and definitions are stored.
    pub data_dir: PathBuf,
    /// AMQP listeners: `listeners.*` and `ssl_options.*`.
    pub amqp: Listeners,
    /// Listeners for the API, the console and `/metrics`: `management.*`.
    pub http: Listeners,
    /// Further listeners that serve metrics alone: `prometheus.*`. None by default.
    pub prometheus: Listeners,
    /// The SASL mechanisms offered, in order.
    pub auth_mechanisms: Vec<AuthMechanism>,
    /// Which part of a client certificate is the user name under EXTERNAL.
    pub ssl_cert_login_from: CertLogin,
    /// What is created in an empty data directory.
    pub first_start: FirstStart,
    /// Users who may log in from loopback only.
    pub loopback_users: BTreeSet<String>,
    /// A definitions file, or a directory of them, imported at every start.
    pub definitions_path: Option<PathBuf>,
    /// Publishing is blocked while the broker uses more memory than this.
    pub memory_high_watermark: Threshold,
    /// Publishing is blocked while the data directory's disk has less room than this.
    pub disk_free_limit: Threshold,
    /// How long a delivery may stay unacknowledged. `None` is for ever.
    pub consumer_timeout: Option<Duration>,
    /// The largest message body, in bytes.
    pub max_message_size: u64,
    /// The largest frame offered in `connection.tune`, in bytes. At least 4,096.
    pub frame_max: u32,
    /// The most channels on one connection. At least 1.
    pub channel_max: u16,
    /// The most AMQP connections. `None` leaves it to the limit on open files.
    pub connection_max: Option<u32>,
    /// The heartbeat timeout offered in `connection.tune`, in seconds; 0 offers none.
    pub heartbeat_s: u16,
    /// The time allowed for the AMQP handshake.
    pub handshake_timeout: Duration,
    /// The time allowed for the TLS handshake.
    pub ssl_handshake_timeout: Duration,
    /// The type of a queue declared without `x-queue-type`, unless its vhost says otherwise.
    pub default_queue_type: QueueType,
    /// The name shown to clients and in the console. `None` leaves the stored name as it is.
    pub cluster_name: Option<String>,
    /// What is logged, and how.
    pub log: Log,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            data_dir: PathBuf::from("weirmq-data"),
            amqp: Listeners::loopback(5672),
            http: Listeners::loopback(15672),
            prometheus: Listeners::default(),
            auth_mechanisms: vec![AuthMechanism::Plain, AuthMechanism::AmqPlain],
            ssl_cert_login_from: CertLogin::DistinguishedName,
            first_start: FirstStart::default(),
            loopback_users: BTreeSet::from(["guest".to_owned()]),
            definitions_path: None,
            memory_high_watermark: Threshold::Relative(0.6),
            disk_free_limit: Threshold::Absolute(50_000_000),
            consumer_timeout: Some(Duration::from_secs(30 * 60)),
            max_message_size: 16 << 20,
            frame_max: 131_072,
            channel_max: 2047,
            connection_max: None,
            heartbeat_s: 60,
            handshake_timeout: Duration::from_secs(10),
            ssl_handshake_timeout: Duration::from_secs(5),
            default_queue_type: QueueType::Classic,
            cluster_name: None,
            log: Log { level: tracing::level_filters::LevelFilter::INFO, format: LogFormat::Text },
        }
    }
}

/// The user and vhost created in an empty data directory.
#[derive(Clone, Debug, PartialEq)]
pub struct FirstStart {
    /// The user's name.
    pub user: String,
    /// The user's password.
    pub password: Secret,
    /// The user's tags.
    pub tags: BTreeSet<String>,
    /// The vhost's name.
    pub vhost: String,
    /// The pattern of what the user may configure in the vhost.
    pub configure: String,
    /// The pattern of what the user may write to.
    pub write: String,
    /// The pattern of what the user may read from.
    pub read: String,
}

impl Default for FirstStart {
    fn default() -> Self {
        Self {
            user: "guest".to_owned(),
            password: Secret::from("guest".to_owned()),
            tags: BTreeSet::from(["administrator".to_owned()]),
            vhost: "/".to_owned(),
            configure: ".*".to_owned(),
            write: ".*".to_owned(),
            read: ".*".to_owned(),
        }
    }
}

/// A SASL mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuthMechanism {
    /// `PLAIN`: a user name and a password.
    Plain,
    /// `AMQPLAIN`: the same, as a field table.
    AmqPlain,
    /// `EXTERNAL`: the name in a verified client certificate.
    External,
}

/// The part of a client certificate that names its user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CertLogin {
    /// The whole subject, as RabbitMQ writes it.
    DistinguishedName,
    /// The subject's common name.
    CommonName,
}

/// A queue type as clients name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueType {
    /// `classic`
    Classic,
    /// `quorum`
    Quorum,
}

/// Logging settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Log {
    /// The least severe level that is written.
    pub level: tracing::level_filters::LevelFilter,
    /// How a line looks.
    pub format: LogFormat,
}

/// How a log line looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    /// For people.
    Text,
    /// One JSON object a line.
    Json,
}
