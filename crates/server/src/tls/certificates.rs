//! Reading PEM files, and what a certificate says.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::config::CertLogin;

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

/// Appends the issuers of `chain` that are among `authorities`: RabbitMQ's operators keep intermediates there.
pub(super) fn complete(chain: &mut Vec<CertificateDer<'static>>, authorities: &[CertificateDer<'static>]) {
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

pub(super) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(read(path)?.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|_| anyhow!("{} is not well-formed PEM", path.display()))?;
    ensure!(!found.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(found)
}

pub(super) fn private_key(keyfile: &Path) -> Result<PrivateKeyDer<'static>> {
    // The parser's own error can quote a line of the file, which here is a secret.
    PrivateKeyDer::from_pem_slice(read(keyfile)?.as_bytes()).map_err(|_| {
        anyhow!("{} holds no unencrypted PEM private key; `openssl pkey -in FILE` decrypts one", keyfile.display())
    })
}

pub(super) fn not_after(der: &[u8]) -> Option<SystemTime> {
    Some(Certificate::from_der(der).ok()?.tbs_certificate().validity().not_after.to_system_time())
}

pub(super) fn describe(der: &[u8], login_from: CertLogin) -> Option<PeerCertificate> {
    let certificate = Certificate::from_der(der).ok()?;
    let (subject, issuer) = (certificate.tbs_certificate().subject(), certificate.tbs_certificate().issuer());
    let login = match login_from {
        CertLogin::DistinguishedName => Some(subject.to_string()),
        CertLogin::CommonName => subject.common_name().ok().flatten().map(|name| name.value().into_owned()),
    };
    Some(PeerCertificate { subject: subject.to_string(), issuer: issuer.to_string(), login })
}
