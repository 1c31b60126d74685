//! Verifying a client's certificate: rustls's checks, `depth`, and refusals that an operator can act on.

use std::io;
use std::sync::Arc;

use tokio_rustls::rustls::client::danger::HandshakeSignatureValid;
use tokio_rustls::rustls::pki_types::{CertificateDer, UnixTime};
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, SignatureScheme,
};

use super::certificates::{complete, is_self_issued};
use super::objections::{Role, USABLE_KEYS, objection};

/// rustls follows no longer chain, so more of what a stranger sends need not be looked at.
const MAX_INTERMEDIATES: usize = 8;

#[derive(Debug)]
pub(super) struct Verifier {
    pub(super) rustls: Arc<dyn ClientCertVerifier>,
    pub(super) authorities: Vec<CertificateDer<'static>>,
    /// The most intermediates between a client and its root.
    pub(super) depth: Option<usize>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

fn refusal(reason: String) -> Error {
    CertificateError::Other(OtherError(Arc::new(Refusal(reason)))).into()
}

/// A failed handshake's error, in words where there are any.
pub(super) fn explain(error: io::Error) -> io::Error {
    let reason = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(CertificateError::Other(other))) if other.0.is::<Refusal>() => other.to_string(),
        Some(Error::NoCertificatesPresented) => {
            format!("the client sent no certificate; if it has one, the key must be {USABLE_KEYS}")
        }
        _ => return error,
    };
    io::Error::new(error.kind(), reason)
}

impl Verifier {
    /// The client's certificate, then its issuers as far as their names lead.
    fn chain<'a>(&'a self, client: &CertificateDer<'a>, sent: &[CertificateDer<'a>]) -> Vec<CertificateDer<'a>> {
        let known = self.authorities.iter().chain(sent.iter().take(MAX_INTERMEDIATES));
        let known: Vec<_> = known.cloned().collect();
        let mut chain = vec![client.clone()];
        complete(&mut chain, &known);
        chain
    }

    fn in_words(&self, error: Error, client: &CertificateDer<'_>, sent: &[CertificateDer<'_>]) -> Error {
        let chain = self.chain(client, sent);
        let role = |der| if self.authorities.contains(der) { Role::Authority } else { Role::Intermediate };
        let of_issuers = || chain.iter().skip(1).find_map(|der| objection(der, role(der)));
        objection(client, Role::Client).or_else(of_issuers).map_or(error, refusal)
    }
}

impl ClientCertVerifier for Verifier {
    fn verify_client_cert(
        &self,
        client: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let verified = match self.depth {
            None => self.rustls.verify_client_cert(client, sent, now),
            Some(depth) => {
                let mut issuers = self.chain(client, sent).split_off(1);
                issuers.retain(|der| !is_self_issued(der));
                if issuers.len() > depth {
                    let count = issuers.len();
                    return Err(refusal(format!("the client's chain has {count} intermediates, and depth is {depth}")));
                }
                // Only what has been counted may be used, since names prove nothing.
                self.rustls.verify_client_cert(client, &issuers, now)
            }
        };
        verified.map_err(|error| self.in_words(error, client, sent))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        client: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.rustls
            .verify_tls12_signature(message, client, signature)
            .map_err(|error| self.in_words(error, client, &[]))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        client: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.rustls
            .verify_tls13_signature(message, client, signature)
            .map_err(|error| self.in_words(error, client, &[]))
    }

    fn client_auth_mandatory(&self) -> bool {
        self.rustls.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.rustls.root_hint_subjects()
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.rustls.supported_verify_schemes()
    }
}
