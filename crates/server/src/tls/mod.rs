//! The server's side of TLS: handshakes, with certificates that reload on SIGHUP.

mod certificates;
mod names;
mod objections;
#[cfg(test)]
mod tests;
mod verifier;

use std::io;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use tokio::net::TcpStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, ProtocolVersion, RootCertStore, ServerConfig};

use self::certificates::{certificates, complete, not_after, private_key};
pub use self::names::PeerCertificate;
use self::names::{LoginPart, describe, standard_login};
use self::objections::{Role, USABLE_KEYS, objection};
use self::verifier::{Verifier, explain};
use crate::config::{Config, Extras, Listeners, TlsExtras, TlsOptions, TlsVersion};

/// A connection that has finished its TLS handshake.
pub type TlsStream = tokio_rustls::server::TlsStream<TcpStream>;

/// Accepts TLS connections for one service. Clones share their certificates, and so their reloads.
#[derive(Clone)]
pub struct Tls(Arc<Shared>);

struct Shared {
    options: TlsOptions,
    extras: TlsExtras,
    login_part: LoginPart,
    handshake_timeout: Duration,
    loaded: RwLock<Loaded>,
}

#[derive(Clone)]
struct Loaded {
    acceptor: TlsAcceptor,
    expires: Option<SystemTime>,
}

/// What the handshake settled.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Handshake {
    /// `tlsv1.2` or `tlsv1.3`.
    pub protocol: &'static str,
    /// The cipher suite's name.
    pub cipher: &'static str,
    /// The client's certificate, if it sent one. It has been verified.
    pub peer: Option<PeerCertificate>,
}

impl Tls {
    /// Reads the certificates of `listeners`, one of the services in `config`. `None` if it has no TLS address.
    pub fn new(listeners: &Listeners, config: &Config) -> Result<Option<Self>> {
        Self::with_extras(listeners, &TlsExtras::default(), config, &Extras::default())
    }

    /// The same with the service's `own` extras, and those of the broker.
    pub(crate) fn with_extras(
        listeners: &Listeners,
        own: &TlsExtras,
        config: &Config,
        extras: &Extras,
    ) -> Result<Option<Self>> {
        let Some(options) = listeners.tls_options.as_ref().filter(|_| !listeners.tls.is_empty()) else {
            return Ok(None);
        };
        Ok(Some(Self(Arc::new(Shared {
            loaded: RwLock::new(load(options, own)?),
            options: options.clone(),
            extras: own.clone(),
            login_part: match extras.login_alt_name {
                Some((kind, index)) => LoginPart::AltName(kind, index),
                None => LoginPart::Subject(config.ssl_cert_login_from),
            },
            handshake_timeout: config.ssl_handshake_timeout,
        }))))
    }

    /// Runs the handshake, within `ssl_handshake_timeout`.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<(TlsStream, Handshake)> {
        let stream = tokio::time::timeout(self.0.handshake_timeout, self.loaded().acceptor.accept(socket)).await?;
        let stream = stream.map_err(explain)?;
        let session = stream.get_ref().1;
        let certificate = session.peer_certificates().and_then(<[_]>::first);
        let handshake = Handshake {
            protocol: if session.protocol_version() == Some(ProtocolVersion::TLSv1_2) { "tlsv1.2" } else { "tlsv1.3" },
            cipher: session.negotiated_cipher_suite().and_then(|suite| suite.suite().as_str()).unwrap_or_default(),
            peer: certificate.and_then(|der| describe(der, self.0.login_part)),
        };
        Ok((stream, handshake))
    }

    /// A second name under which the client may have a user, where the standard and RabbitMQ write it differently.
    pub(crate) fn standard_login(&self, stream: &TlsStream) -> Option<String> {
        standard_login(stream.get_ref().1.peer_certificates()?.first()?, self.0.login_part)
    }

    /// The server's certificate file, and when the first certificate in it expires.
    pub fn expiry(&self) -> (&Path, Option<SystemTime>) {
        (&self.0.options.certfile, self.loaded().expires)
    }

    fn loaded(&self) -> Loaded {
        self.0.loaded.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn reload(&self) {
        match load(&self.0.options, &self.0.extras) {
            Ok(loaded) => {
                *self.0.loaded.write().unwrap_or_else(PoisonError::into_inner) = loaded;
                tracing::info!(certfile = ?self.0.options.certfile, "reloaded the TLS certificates");
            }
            Err(error) => tracing::error!("keeping the TLS certificates in use: {error:#}"),
        }
    }
}

/// From now on SIGHUP reloads the certificates of `services`, and no longer ends the process.
pub fn reload_on_hangup(services: Vec<Tls>) -> io::Result<()> {
    let mut hangups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            let services = services.clone();
            let _ = tokio::task::spawn_blocking(move || services.iter().for_each(Tls::reload)).await;
        }
    });
    Ok(())
}

/// What is known of a client's session, under the names that the HTTP API gives it.
pub(crate) const TLS_FACTS: [&str; 4] = ["ssl_protocol", "ssl_cipher", "peer_cert_subject", "peer_cert_issuer"];

/// The one provider of cryptography, for the broker and the command alike.
#[allow(deprecated, reason = "ring needs only a C compiler; the price is no post-quantum key exchange")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn load(options: &TlsOptions, extras: &TlsExtras) -> Result<Loaded> {
    let TlsOptions { certfile, keyfile, .. } = options;
    let mut provider = provider();
    if !extras.ciphers.is_empty() {
        Arc::make_mut(&mut provider).cipher_suites.retain(|suite| extras.ciphers.contains(&suite.suite().into()));
    }
    let mut chain = certificates(certfile)?;
    let expires = chain.iter().filter_map(|der| not_after(der)).min();
    let key = private_key(keyfile, extras.password.as_ref())?;
    let authorities = options.cacertfile.as_deref().map(certificates).transpose()?.unwrap_or_default();
    complete(&mut chain, &authorities);

    let verifier = if options.verify_peer {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities.iter().cloned());
        for objection in authorities.iter().filter_map(|der| objection(der, Role::Authority)) {
            tracing::warn!("clients of an authority in cacertfile will be refused: {objection}");
        }
        let builder = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone());
        let builder = if options.fail_if_no_peer_cert { builder } else { builder.allow_unauthenticated() };
        let rustls = builder.build().context("cannot verify clients against cacertfile")?;
        Arc::new(Verifier { rustls, authorities, depth: extras.depth })
    } else {
        WebPkiClientVerifier::no_client_auth()
    };
    let versions = options.versions.iter().map(|version| match version {
        TlsVersion::V1_2 => &rustls::version::TLS12,
        TlsVersion::V1_3 => &rustls::version::TLS13,
    });
    let config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions.collect::<Vec<_>>())?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain.clone(), key)
        .map_err(|error| match (chain.first().and_then(|der| objection(der, Role::Server)), error) {
            (Some(objection), _) => anyhow!(objection),
            (None, rustls::Error::General(cause)) => anyhow!("{cause}; the key must be {USABLE_KEYS}"),
            (None, rustls::Error::InconsistentKeys(_)) => anyhow!("the key belongs to another certificate"),
            (None, error) => error.into(),
        })
        .with_context(|| format!("cannot use the certificate {} with {}", certfile.display(), keyfile.display()))?;
    Ok(Loaded { acceptor: TlsAcceptor::from(Arc::new(config)), expires })
}
