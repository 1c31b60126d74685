//! Reading PEM files, and following a certificate to its issuers.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, ensure};
use pkcs8::{EncryptedPrivateKeyInfoRef, SecretDocument};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::config::Secret;

/// Appends the issuers of `chain` that are among `authorities`: RabbitMQ's operators keep intermediates there.
pub(super) fn complete<'a>(chain: &mut Vec<CertificateDer<'a>>, authorities: &[CertificateDer<'a>]) {
    while let Some(last) = chain.last().and_then(|der| Certificate::from_der(der).ok()) {
        let issued_last = |der: &&CertificateDer<'a>| {
            Certificate::from_der(der).is_ok_and(|it| it.tbs_certificate().subject() == last.tbs_certificate().issuer())
        };
        match authorities.iter().find(issued_last) {
            Some(issuer) if !chain.contains(issuer) => chain.push(issuer.clone()),
            _ => return,
        }
    }
}

pub(super) fn is_self_issued(der: &[u8]) -> bool {
    Certificate::from_der(der).is_ok_and(|it| it.tbs_certificate().subject() == it.tbs_certificate().issuer())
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

/// No error here quotes a parser's, which could quote a line of the secret.
pub(super) fn private_key(keyfile: &Path, password: Option<&Secret>) -> Result<PrivateKeyDer<'static>> {
    const END: &str = "-----END ENCRYPTED PRIVATE KEY-----";
    let (text, file) = (read(keyfile)?, keyfile.display());
    let convert = format!("`openssl pkcs8 -topk8 -v2 aes-256-cbc -in {file}` writes it in a form that WeirMQ reads");
    ensure!(!text.contains("Proc-Type: 4,ENCRYPTED"), "{file} is encrypted in OpenSSL's old way; {convert}");
    let Some(start) = text.find("-----BEGIN ENCRYPTED PRIVATE KEY-----") else {
        return PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| anyhow!("{file} holds no PEM private key"));
    };
    let password = password.with_context(|| format!("{file} is encrypted; set the key `password` beside `keyfile`"))?;
    let pem = text[start..].split_inclusive(END).next().unwrap_or_default();
    let (_, encrypted) = SecretDocument::from_pem(pem).map_err(|_| anyhow!("{file} is not well-formed PEM"))?;
    let key = EncryptedPrivateKeyInfoRef::try_from(encrypted.as_bytes())
        .and_then(|key| key.decrypt(password.expose()))
        .map_err(|_| anyhow!("cannot decrypt {file}. If the password is right, the cipher is obsolete; {convert}"))?;
    Ok(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()))
}

pub(super) fn not_after(der: &[u8]) -> Option<SystemTime> {
    Some(Certificate::from_der(der).ok()?.tbs_certificate().validity().not_after.to_system_time())
}
