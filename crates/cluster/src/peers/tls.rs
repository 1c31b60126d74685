//! TLS between peers. All derive one key pair from the cluster's secret, and each proves that it holds the private key.

use std::io;
use std::net::Ipv4Addr;
use std::num::NonZero;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::rustls::client::AlwaysResolvesClientRawPublicKeys;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::ring::cipher_suite;
use tokio_rustls::rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::AlwaysResolvesServerRawPublicKeys;
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme, version,
};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use super::read_ahead::ReadAhead;

/// Whoever connects sees the public key, and could try secrets against it. This makes each try slow.
const ITERATIONS: NonZero<u32> = NonZero::new(100_000).unwrap();
const SALT: &[u8] = b"WeirMQ cluster key";
/// What comes before the seed of an Ed25519 key in PKCS #8 (RFC 8410, section 7).
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
/// So much of a batch is encrypted for one write to the socket.
const WRITE_BYTES: usize = 264 << 10;

/// The connection of a peer that has called.
pub type AcceptedPeer = server::TlsStream<ReadAhead<TcpStream>>;

/// Both ends of TLS 1.3 with raw public keys (RFC 7250).
#[derive(Clone)]
pub struct PeerTls {
    acceptor: TlsAcceptor,
    connector: TlsConnector,
}

impl PeerTls {
    /// Takes some tens of milliseconds.
    pub fn new(secret: &str, provider: &CryptoProvider) -> Result<Self, Error> {
        let mut seed = [0; 32];
        ring::pbkdf2::derive(ring::pbkdf2::PBKDF2_HMAC_SHA256, ITERATIONS, SALT, secret.as_bytes(), &mut seed);
        // All that peers exchange is encrypted, and this suite is the fastest on most machines.
        let cipher_suites = vec![cipher_suite::TLS13_AES_128_GCM_SHA256];
        let provider = Arc::new(CryptoProvider { cipher_suites, ..provider.clone() });
        let private = PrivatePkcs8KeyDer::from([&PKCS8_PREFIX[..], &seed].concat());
        let key = provider.key_provider.load_private_key(private.into())?;
        let public = CertificateDer::from(key.public_key().ok_or(Error::NoCertificatesPresented)?.to_vec());
        let verifier =
            Arc::new(SameKey { public: public.clone(), algorithms: provider.signature_verification_algorithms });
        let certified = Arc::new(CertifiedKey::new(vec![public], key));

        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&version::TLS13])?
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(certified.clone())));
        server.send_tls13_tickets = 0;
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(certified)));
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }

    /// Runs the handshake with a peer that has called.
    pub async fn accept(&self, stream: TcpStream) -> io::Result<AcceptedPeer> {
        self.acceptor.accept(ReadAhead::new(stream)).await.map_err(in_words)
    }

    /// Runs the handshake with a peer that has been called.
    pub async fn connect(&self, stream: TcpStream) -> io::Result<client::TlsStream<ReadAhead<TcpStream>>> {
        // The key says who the peer is, so the name means nothing.
        let (name, mut socket) = (ServerName::from(Ipv4Addr::UNSPECIFIED), ReadAhead::new(stream));
        socket.read_sparingly();
        self.connector.connect_with(name, socket, |tls| tls.set_buffer_limit(Some(WRITE_BYTES))).await.map_err(in_words)
    }
}

fn in_words(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(Error::InvalidCertificate(_) | Error::AlertReceived(AlertDescription::AccessDenied)) => {
            io::Error::new(io::ErrorKind::PermissionDenied, "the two nodes have different cluster secrets")
        }
        _ => error,
    }
}

/// Accepts this node's own public key, and no other.
#[derive(Debug)]
struct SameKey {
    public: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verdict = Result<HandshakeSignatureValid, Error>;

impl SameKey {
    fn check_key(&self, key: &CertificateDer<'_>) -> Result<(), Error> {
        if *key == self.public { Ok(()) } else { Err(CertificateError::ApplicationVerificationFailure.into()) }
    }

    fn check_signature(&self, message: &[u8], signature: &DigitallySignedStruct) -> Verdict {
        verify_tls13_signature_with_raw_key(message, &self.public[..].into(), signature, &self.algorithms)
    }
}

impl ServerCertVerifier for SameKey {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_key(key).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Verdict {
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict {
        self.check_signature(message, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

impl ClientCertVerifier for SameKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_key(key).map(|()| ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Verdict {
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        _: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verdict {
        self.check_signature(message, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
