//! The server's side of TLS: certificates that reload on SIGHUP, and what a client's certificate says.

use std::io;
use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use tokio::net::TcpStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{self, ProtocolVersion, RootCertStore, ServerConfig};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::config::{CertLogin, Config, Listeners, TlsOptions, TlsVersion};

/// A connection that has finished its TLS handshake.
pub type TlsStream = tokio_rustls::server::TlsStream<TcpStream>;

/// Accepts TLS connections for one service. Clones share their certificates, and so their reloads.
#[derive(Clone)]
pub struct Tls(Arc<Shared>);

struct Shared {
    options: TlsOptions,
    login_from: CertLogin,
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

/// The names in a verified client certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerCertificate {
    /// The subject, as RFC 4514 writes it.
    pub subject: String,
    /// The issuer, likewise.
    pub issuer: String,
    /// The user that this certificate logs in as under EXTERNAL, if it has the part that `ssl_cert_login_from` names.
    pub login: Option<String>,
}

impl Tls {
    /// Reads the certificates of `listeners`, one of the services in `config`. `None` if it has no TLS address.
    pub fn new(listeners: &Listeners, config: &Config) -> Result<Option<Self>> {
        let Some(options) = listeners.tls_options.as_ref().filter(|_| !listeners.tls.is_empty()) else {
            return Ok(None);
        };
        Ok(Some(Self(Arc::new(Shared {
            loaded: RwLock::new(load(options)?),
            options: options.clone(),
            login_from: config.ssl_cert_login_from,
            handshake_timeout: config.ssl_handshake_timeout,
        }))))
    }

    /// Runs the handshake, within `ssl_handshake_timeout`.
    pub async fn accept(&self, socket: TcpStream) -> io::Result<(TlsStream, Handshake)> {
        let stream = tokio::time::timeout(self.0.handshake_timeout, self.loaded().acceptor.accept(socket)).await??;
        let session = stream.get_ref().1;
        let certificate = session.peer_certificates().and_then(<[_]>::first);
        let handshake = Handshake {
            protocol: if session.protocol_version() == Some(ProtocolVersion::TLSv1_2) { "tlsv1.2" } else { "tlsv1.3" },
            cipher: session.negotiated_cipher_suite().and_then(|suite| suite.suite().as_str()).unwrap_or_default(),
            peer: certificate.and_then(|der| describe(der, self.0.login_from)),
        };
        Ok((stream, handshake))
    }

    /// The server's certificate file, and when the first certificate in it expires.
    pub fn expiry(&self) -> (&Path, Option<SystemTime>) {
        (&self.0.options.certfile, self.loaded().expires)
    }

    fn loaded(&self) -> Loaded {
        self.0.loaded.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn reload(&self) {
        match load(&self.0.options) {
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

/// The one provider of cryptography, for the broker and the command alike.
#[allow(deprecated, reason = "ring needs only a C compiler; the price is no post-quantum key exchange")]
pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn load(options: &TlsOptions) -> Result<Loaded> {
    let TlsOptions { certfile, keyfile, .. } = options;
    let provider = provider();
    let mut chain = certificates(certfile)?;
    let expires = chain.iter().filter_map(|der| not_after(der)).min();
    // The parser's own error can quote a line of the file, which here is a secret.
    let key = PrivateKeyDer::from_pem_slice(read(keyfile)?.as_bytes()).map_err(|_| {
        anyhow!("{} holds no unencrypted PEM private key; `openssl pkey -in FILE` decrypts one", keyfile.display())
    })?;
    let authorities = options.cacertfile.as_deref().map(certificates).transpose()?.unwrap_or_default();
    complete(&mut chain, &authorities);

    let verifier = if options.verify_peer {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        let builder = WebPkiClientVerifier::builder_with_provider(Arc::new(roots), provider.clone());
        let builder = if options.fail_if_no_peer_cert { builder } else { builder.allow_unauthenticated() };
        builder.build().context("cannot verify clients against cacertfile")?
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
        .with_single_cert(chain, key)
        .with_context(|| format!("cannot use the certificate {} with {}", certfile.display(), keyfile.display()))?;
    Ok(Loaded { acceptor: TlsAcceptor::from(Arc::new(config)), expires })
}

/// Appends the issuers of `chain` that are among `authorities`: RabbitMQ's operators keep intermediates there.
fn complete(chain: &mut Vec<CertificateDer<'static>>, authorities: &[CertificateDer<'static>]) {
    while let Some(last) = chain.last().and_then(|der| Certificate::from_der(der).ok()) {
        let issued_last = |der: &&CertificateDer<'static>| {
            Certificate::from_der(der).is_ok_and(|it| it.tbs_certificate().subject() == last.tbs_certificate().issuer())
        };
        match authorities.iter().find(issued_last) {
            Some(issuer) if !chain.contains(issuer) => chain.push(issuer.clone()),
            _ => return,
        }
    }
}

fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(read(path)?.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|_| anyhow!("{} is not well-formed PEM", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(found)
}

fn not_after(der: &[u8]) -> Option<SystemTime> {
    Some(Certificate::from_der(der).ok()?.tbs_certificate().validity().not_after.to_system_time())
}

fn describe(der: &[u8], login_from: CertLogin) -> Option<PeerCertificate> {
    let certificate = Certificate::from_der(der).ok()?;
    let (subject, issuer) = (certificate.tbs_certificate().subject(), certificate.tbs_certificate().issuer());
    let login = match login_from {
        CertLogin::DistinguishedName => Some(subject.to_string()),
        CertLogin::CommonName => subject.common_name().ok().flatten().map(|name| name.value().into_owned()),
    };
    Some(PeerCertificate { subject: subject.to_string(), issuer: issuer.to_string(), login })
}

#[cfg(test)]
mod tests {
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
    use tempfile::TempDir;
    use tokio::net::TcpListener;
    use tokio_rustls::TlsConnector;

    use super::*;

    type Authority = CertifiedIssuer<'static, KeyPair>;

    fn named(name: &str, is_ca: IsCa) -> CertificateParams {
        let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params.distinguished_name.push(DnType::OrganizationName, "Shop");
        params.is_ca = is_ca;
        params
    }

    fn authority(name: &str) -> Authority {
        let params = named(name, IsCa::Ca(BasicConstraints::Unconstrained));
        Authority::self_signed(params, KeyPair::generate().unwrap()).unwrap()
    }

    /// A certificate and its key, as PEM.
    fn issue(name: &str, by: &Authority) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        (named(name, IsCa::NoCa).signed_by(&key, by).unwrap().pem(), key.serialize_pem())
    }

    /// Saves the server's files as a Windows editor would, and returns a configuration that names them.
    fn install(dir: &TempDir, by: &Authority) -> Config {
        let (certificate, key) = issue("server", by);
        let [certfile, keyfile, cacertfile] =
            [("cert", certificate), ("key", key), ("ca", by.pem())].map(|(name, pem)| {
                std::fs::write(dir.path().join(name), format!("\u{feff}{}", pem.replace('\n', "\r\n"))).unwrap();
                dir.path().join(name)
            });
        let mut config = Config::default();
        config.amqp.tls = config.amqp.plain.clone();
        config.amqp.tls_options = Some(TlsOptions {
            certfile,
            keyfile,
            cacertfile: Some(cacertfile),
            verify_peer: true,
            fail_if_no_peer_cert: false,
            versions: vec![TlsVersion::V1_2, TlsVersion::V1_3],
        });
        config
    }

    fn acceptor(config: &Config) -> Tls {
        Tls::new(&config.amqp, config).unwrap().unwrap()
    }

    async fn connect(tls: &Tls, trusting: &Authority, identity: Option<(String, String)>) -> io::Result<Handshake> {
        let mut roots = RootCertStore::empty();
        roots.add(trusting.der().clone()).unwrap();
        let client = rustls::ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        let client = match identity {
            None => client.with_no_client_auth(),
            Some((certificate, key)) => {
                let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
                client.with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap()).unwrap()
            }
        };
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let outgoing = TcpStream::connect(listener.local_addr()?).await?;
        let connecting = TlsConnector::from(Arc::new(client)).connect("localhost".try_into().unwrap(), outgoing);
        let (accepted, _client) = tokio::join!(tls.accept(listener.accept().await?.0), connecting);
        Ok(accepted?.1)
    }

    #[tokio::test]
    async fn a_client_certificate_names_its_user() {
        let (dir, ca) = (TempDir::new().unwrap(), authority("ca"));
        let mut config = install(&dir, &ca);
        for (from, login) in [(CertLogin::DistinguishedName, "O=Shop,CN=ann"), (CertLogin::CommonName, "ann")] {
            config.ssl_cert_login_from = from;
            let peer = connect(&acceptor(&config), &ca, Some(issue("ann", &ca))).await.unwrap().peer.unwrap();
            assert_eq!((peer.login.as_deref(), peer.issuer.as_str()), (Some(login), "O=Shop,CN=ca"));
        }
    }

    #[tokio::test]
    async fn a_foreign_certificate_is_refused_and_a_missing_one_only_when_required() {
        let (dir, ca) = (TempDir::new().unwrap(), authority("ca"));
        let mut config = install(&dir, &ca);
        assert!(connect(&acceptor(&config), &ca, Some(issue("ann", &authority("ca")))).await.is_err());
        assert_eq!(connect(&acceptor(&config), &ca, None).await.unwrap().peer, None);
        config.amqp.tls_options.as_mut().unwrap().fail_if_no_peer_cert = true;
        assert!(connect(&acceptor(&config), &ca, None).await.is_err());
    }

    #[tokio::test]
    async fn a_reload_takes_new_certificates_and_keeps_the_old_when_the_new_are_broken() {
        let (dir, old, new) = (TempDir::new().unwrap(), authority("old"), authority("new"));
        let tls = acceptor(&install(&dir, &old));
        install(&dir, &new);
        assert!(connect(&tls, &new, None).await.is_err());
        tls.reload();
        assert!(connect(&tls, &new, None).await.is_ok());
        std::fs::write(dir.path().join("key"), "half written").unwrap();
        tls.reload();
        assert!(connect(&tls, &new, None).await.is_ok());
    }

    #[test]
    fn the_wrong_key_is_an_error_that_names_both_files() {
        let (dir, ca) = (TempDir::new().unwrap(), authority("ca"));
        let config = install(&dir, &ca);
        std::fs::write(dir.path().join("key"), issue("other", &ca).1).unwrap();
        let error = Tls::new(&config.amqp, &config).err().unwrap().to_string();
        assert_eq!(error, format!("cannot use the certificate {0}/cert with {0}/key", dir.path().display()));
    }
}
