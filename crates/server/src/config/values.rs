//! The kinds of value that a key can have: how each is read, and how it is written back.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use tracing::level_filters::LevelFilter;
use weirmq_core::Pattern;
use weirmq_core::settings::ApplyTo;

use super::syntax::quote;
use super::{AltNameKind, AuthMechanism, CertLogin, LogFormat, QueueType, Secret, TlsVersion};

pub(super) trait Value: Sized {
    /// Whether the text must stay out of messages.
    const SECRET: bool = false;

    /// The error finishes the sentence "it must be …".
    fn parse(text: &str) -> Result<Self, String>;

    /// The text for a file, or `None` for a secret.
    fn show(&self) -> Option<String>;
}

/// Implements [`Value`] for a type with a fixed set of words. The first word for a value is the one shown.
macro_rules! words {
    ($type:ty: $($word:literal => $value:expr),+ $(,)?) => {
        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                let found = [$(($word, $value)),+].into_iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
                found.map(|(_, value)| value).ok_or_else(|| [$($word),+].join(" or "))
            }

            fn show(&self) -> Option<String> {
                [$(($word, $value)),+].into_iter().find(|(_, value)| value == self).map(|(word, _)| word.to_owned())
            }
        }
    };
}

/// The word `none`, which empties a family of keys.
#[derive(PartialEq)]
pub(super) struct Nothing;

/// The only authentication back end.
#[derive(PartialEq)]
pub(super) struct InternalBackend;

/// Whether a TLS client is asked for its certificate.
#[derive(PartialEq)]
pub(super) struct VerifyPeer(pub(super) bool);

/// Whether the listeners that nobody has configured are on every interface.
#[derive(PartialEq)]
pub(super) struct OnAllInterfaces(pub(super) bool);

/// The part of a client certificate that names its user.
#[derive(PartialEq)]
pub(super) enum LoginFrom {
    Subject(CertLogin),
    AltName,
}

words!(bool: "true" => true, "false" => false, "on" => true, "off" => false);
words!(Nothing: "none" => Nothing);
words!(InternalBackend: "internal" => InternalBackend, "rabbit_auth_backend_internal" => InternalBackend);
words!(VerifyPeer: "verify_peer" => VerifyPeer(true), "verify_none" => VerifyPeer(false));
words!(AuthMechanism: "PLAIN" => Self::Plain, "AMQPLAIN" => Self::AmqPlain, "EXTERNAL" => Self::External);
words!(OnAllInterfaces: "loopback" => OnAllInterfaces(false), "all_interfaces" => OnAllInterfaces(true));
words!(LoginFrom:
    "distinguished_name" => Self::Subject(CertLogin::DistinguishedName),
    "common_name" => Self::Subject(CertLogin::CommonName),
    "subject_alternative_name" => Self::AltName, "subject_alt_name" => Self::AltName,
);
words!(AltNameKind:
    "dns" => Self::Dns, "ip" => Self::Ip, "email" => Self::Email, "uri" => Self::Uri, "other_name" => Self::Other,
);
words!(QueueType:
    "classic" => Self::Classic, "quorum" => Self::Quorum,
    "rabbit_classic_queue" => Self::Classic, "rabbit_quorum_queue" => Self::Quorum,
);
words!(ApplyTo:
    "all" => Self::All, "queues" => Self::Queues, "classic_queues" => Self::ClassicQueues,
    "quorum_queues" => Self::QuorumQueues, "streams" => Self::Streams,
);
words!(TlsVersion: "tlsv1.2" => Self::V1_2, "tlsv1.3" => Self::V1_3);
words!(LogFormat: "plaintext" => Self::Text, "text" => Self::Text, "json" => Self::Json);
words!(LevelFilter:
    "debug" => Self::DEBUG, "info" => Self::INFO, "notice" => Self::INFO, "warning" => Self::WARN, "warn" => Self::WARN,
    "error" => Self::ERROR, "critical" => Self::ERROR, "alert" => Self::ERROR, "emergency" => Self::ERROR,
    "none" => Self::OFF,
);

/// A whole number within bounds.
pub(super) struct Integer<const MIN: u64, const MAX: u64>(pub(super) u64);

impl<const MIN: u64, const MAX: u64> Value for Integer<MIN, MAX> {
    fn parse(text: &str) -> Result<Self, String> {
        let number = text.parse().ok().filter(|number| (MIN..=MAX).contains(number));
        number.map(Self).ok_or_else(|| format!("a whole number from {MIN} to {MAX}"))
    }

    fn show(&self) -> Option<String> {
        Some(self.0.to_string())
    }
}

/// A limit that can be lifted.
impl<T: Value> Value for Option<T> {
    fn parse(text: &str) -> Result<Self, String> {
        if ["infinity", "undefined"].iter().any(|word| word.eq_ignore_ascii_case(text)) {
            return Ok(None);
        }
        T::parse(text).map(Some).map_err(|expected| format!("{expected}, or infinity"))
    }

    fn show(&self) -> Option<String> {
        self.as_ref().map_or_else(|| Some("infinity".to_owned()), T::show)
    }
}

/// Bytes within bounds. `1MB` is a million and `1MiB` is 2^20.
pub(super) struct Size<const MIN: u64 = 0, const MAX: u64 = { u64::MAX }>(pub(super) u64);

impl<const MIN: u64, const MAX: u64> Value for Size<MIN, MAX> {
    fn parse(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(ByteSize(bytes)) if (MIN..=MAX).contains(&bytes) => Ok(Self(bytes)),
            Ok(_) => Err(format!("from {MIN} to {MAX} bytes")),
            Err(_) => Err("a number of bytes, or a size such as 50MB or 2GiB".to_owned()),
        }
    }

    fn show(&self) -> Option<String> {
        Some(self.0.to_string())
    }
}

/// Milliseconds, written as a number or with units, as in `1h30m`.
pub(super) struct Span(pub(super) u64);

impl Value for Span {
    fn parse(text: &str) -> Result<Self, String> {
        // For the parser, a capital M is a month.
        let with_units = || humantime::parse_duration(&text.to_ascii_lowercase()).ok()?.as_millis().try_into().ok();
        text.parse().ok().or_else(with_units).map(Self).ok_or_else(|| "a duration such as 500ms or 1h30m".to_owned())
    }

    fn show(&self) -> Option<String> {
        Some(format!("{}ms", self.0))
    }
}

/// A regular expression.
pub(super) struct Regex {
    pub(super) text: String,
    pub(super) compiled: Pattern,
}

impl Value for Regex {
    fn parse(text: &str) -> Result<Self, String> {
        let compiled = Pattern::new(text).map_err(|_| "a regular expression")?;
        Ok(Self { text: text.to_owned(), compiled })
    }

    fn show(&self) -> Option<String> {
        self.text.show()
    }
}

/// `frame_max`, the one key in which RabbitMQ takes `KB` and `MB` as powers of two.
pub(super) struct FrameSize(pub(super) u32);

impl Value for FrameSize {
    fn parse(text: &str) -> Result<Self, String> {
        let binary = text.to_ascii_uppercase().replace("KB", "KiB").replace("MB", "MiB");
        Size::<4096, { 16 << 20 }>::parse(&binary).map(|size| Self(size.0 as u32))
    }

    fn show(&self) -> Option<String> {
        Some(self.0.to_string())
    }
}

/// A multiple of the machine's memory.
pub(super) struct Share<const MAX: u32>(pub(super) f64);

impl<const MAX: u32> Value for Share<MAX> {
    fn parse(text: &str) -> Result<Self, String> {
        let share = text.parse().ok().filter(|share| (0.0..=f64::from(MAX)).contains(share));
        share.map(Self).ok_or_else(|| format!("a number from 0 to {MAX}, such as 0.6"))
    }

    fn show(&self) -> Option<String> {
        Some(format!("{:?}", self.0))
    }
}

impl Value for IpAddr {
    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|_| "an IP address such as 127.0.0.1 or ::1".to_owned())
    }

    fn show(&self) -> Option<String> {
        Some(self.to_string())
    }
}

/// Where to listen. RabbitMQ writes IPv6 without brackets, as in `::1:5672`.
pub(super) enum Endpoint {
    Address(SocketAddr),
    /// On every interface, with IPv4 and IPv6.
    Port(u16),
}

impl Endpoint {
    /// For a port alone, that of IPv4.
    pub(super) fn address(&self) -> SocketAddr {
        match *self {
            Self::Address(address) => address,
            Self::Port(port) => (Ipv4Addr::UNSPECIFIED, port).into(),
        }
    }
}

impl Value for Endpoint {
    fn parse(text: &str) -> Result<Self, String> {
        let parse = || {
            let Some((ip, port)) = text.rsplit_once(':') else { return text.parse().ok().map(Self::Port) };
            let ip = if ip == "localhost" {
                Ipv4Addr::LOCALHOST.into()
            } else {
                ip.trim_matches(['[', ']']).parse().ok()?
            };
            Some(Self::Address(SocketAddr::new(ip, port.parse().ok()?)))
        };
        parse().ok_or_else(|| "a port, or an IP address and a port such as 127.0.0.1:5672".to_owned())
    }

    fn show(&self) -> Option<String> {
        Some(match self {
            Self::Address(address) => address.to_string(),
            Self::Port(port) => port.to_string(),
        })
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }

    fn show(&self) -> Option<String> {
        Some(quote(self))
    }
}

/// The name of a user, a vhost or the broker.
pub(super) struct Name(pub(super) String);

impl Value for Name {
    fn parse(text: &str) -> Result<Self, String> {
        (1..=255).contains(&text.len()).then(|| Self(text.to_owned())).ok_or_else(|| "1 to 255 bytes long".to_owned())
    }

    fn show(&self) -> Option<String> {
        self.0.show()
    }
}

/// Minutes, as RabbitMQ counts them, or a duration with its unit.
pub(super) struct Minutes(pub(super) Duration);

impl Value for Minutes {
    fn parse(text: &str) -> Result<Self, String> {
        let minutes = text.parse::<u32>().map(|minutes| Duration::from_secs(u64::from(minutes) * 60));
        let given = minutes.ok().or_else(|| humantime::parse_duration(text).ok());
        let is_fit = |given: &Duration| (1..=366 * 86_400).contains(&given.as_secs());
        given.filter(is_fit).map(Self).ok_or_else(|| "minutes, or a duration such as 90s, up to a year".to_owned())
    }

    fn show(&self) -> Option<String> {
        Some(humantime::format_duration(self.0).to_string())
    }
}

/// The start of a URL's path: nothing, or segments that each follow a slash. They need no escaping in a URL or in HTML.
pub(super) struct UrlPath(pub(super) String);

impl Value for UrlPath {
    fn parse(text: &str) -> Result<Self, String> {
        let segments = text.split('/').filter(|segment| !segment.is_empty());
        let is_plain = |segment: &str| {
            !matches!(segment, "." | "..") && segment.chars().all(|c| c.is_ascii_alphanumeric() || "-._~".contains(c))
        };
        if text.len() > 255 || !segments.clone().all(is_plain) {
            return Err("a path such as /mq, of at most 255 letters, digits and the signs / - . _ ~".to_owned());
        }
        Ok(Self(segments.flat_map(|segment| ["/", segment]).collect()))
    }

    fn show(&self) -> Option<String> {
        self.0.show()
    }
}

impl Value for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() { Err("a path".to_owned()) } else { Ok(text.into()) }
    }

    fn show(&self) -> Option<String> {
        Some(quote(&self.to_string_lossy()))
    }
}

impl Value for Secret {
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() || text.starts_with("encrypted:") {
            return Err("the password itself, neither empty nor encrypted".to_owned());
        }
        Ok(text.to_owned().into())
    }

    fn show(&self) -> Option<String> {
        None
    }
}
