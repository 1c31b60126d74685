//! Whom the commands that join two brokers trust, and which certificate they show to each.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::endpoint::authorities;

#[derive(Args)]
pub(crate) struct TlsOptions {
    /// Trust the PEM certificates in this file, beside the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Show this PEM certificate to both sides; to log in by it, end the AMQP URL with ?auth_mechanism=external
    #[arg(long, value_name = "FILE", requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
    /// Show this certificate to the target instead
    #[arg(long, value_name = "FILE", requires = "to_key_file")]
    to_cert_file: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "to_cert_file")]
    to_key_file: Option<PathBuf>,
}

impl TlsOptions {
    /// The settings for the source, and those for the target.
    pub(crate) fn load(&self) -> Result<[Tls; 2]> {
        let extra_roots = self.ca_file.as_deref().map(|file| authorities(Some(file))).transpose()?.unwrap_or_default();
        let read = |chain: &Option<PathBuf>, key: &Option<PathBuf>| {
            chain.as_ref().zip(key.as_ref()).map(|(chain, key)| Identity::read(chain, key).map(Arc::new)).transpose()
        };
        let source = read(&self.cert_file, &self.key_file)?;
        let target = read(&self.to_cert_file, &self.to_key_file)?.or_else(|| source.clone());
        Ok([source, target].map(|identity| Tls { extra_roots: extra_roots.clone(), identity }))
    }
}

/// A client certificate.
pub(crate) struct Identity {
    pub(crate) chain: Vec<CertificateDer<'static>>,
    pub(crate) key_pem: Vec<u8>,
}

impl Identity {
    fn read(chain: &Path, key: &Path) -> Result<Self> {
        let key_pem = std::fs::read(key).with_context(|| format!("cannot read {}", key.display()))?;
        PrivateKeyDer::from_pem_slice(&key_pem)
            .with_context(|| format!("{} holds no PEM private key, or an encrypted one", key.display()))?;
        Ok(Self { chain: authorities(Some(chain))?, key_pem })
    }
}

/// The TLS settings for one side.
#[derive(Clone, Default)]
pub(crate) struct Tls {
    extra_roots: Vec<CertificateDer<'static>>,
    pub(crate) identity: Option<Arc<Identity>>,
}

impl Tls {
    /// The file's authorities, and the system's if it has any.
    pub(crate) fn roots(&self) -> Result<Vec<CertificateDer<'static>>> {
        Ok([authorities(None)?, self.extra_roots.clone()].concat())
    }

    pub(crate) fn connector(&self) -> Result<TlsConnector> {
        connector(self.roots()?, self.identity.as_deref())
    }
}

/// A TLS client that trusts these authorities.
pub(crate) fn connector(trusted: Vec<CertificateDer<'static>>, identity: Option<&Identity>) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted);
    let builder = ClientConfig::builder_with_provider(weirmq_server::tls::provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let config = match identity {
        Some(Identity { chain, key_pem }) => builder
            .with_client_auth_cert(chain.clone(), PrivateKeyDer::from_pem_slice(key_pem)?)
            .context("the client certificate cannot be used with its key")?,
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config).into())
}

/// A connection, with or without TLS.
pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub(crate) async fn dial(host: &str, port: u16, tls: Option<&TlsConnector>) -> Result<Box<dyn Stream>> {
    let host = host.trim_matches(['[', ']']);
    let socket = TcpStream::connect((host, port)).await?;
    socket.set_nodelay(true)?;
    Ok(match tls {
        Some(tls) => Box::new(tls.connect(host.to_owned().try_into()?, socket).await?),
        None => Box::new(socket),
    })
}
