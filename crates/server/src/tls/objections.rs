//! Why rustls cannot use a certificate that OpenSSL and Erlang take, in words and with the cure.

use x509_cert::der::Decode;
use x509_cert::der::asn1::{ObjectIdentifier, UintRef};
use x509_cert::ext::pkix::BasicConstraints;
use x509_cert::{Certificate, Version};

use super::names::distinguished_name;

const RSA: &str = "1.2.840.113549.1.1.1";
const ELLIPTIC_CURVE: &str = "1.2.840.10045.2.1";
const ED25519: &str = "1.3.101.112";
const P256: &str = "1.2.840.10045.3.1.7";
const P384: &str = "1.3.132.0.34";
const P521: &str = "1.3.132.0.35";
/// MD5 with RSA, and SHA-1 with RSA or ECDSA.
const WEAK_SIGNATURES: [&str; 3] = ["1.2.840.113549.1.1.4", "1.2.840.113549.1.1.5", "1.2.840.10045.4.1"];
const MIN_RSA_BYTES: usize = 256;

pub(super) const USABLE_KEYS: &str = "RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519";

/// What a certificate is used as.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Server,
    Client,
    Intermediate,
    /// Only its key counts.
    Authority,
}

pub(super) fn objection(der: &[u8], role: Role) -> Option<String> {
    let certificate = Certificate::from_der(der).ok()?;
    let content = certificate.tbs_certificate();
    let is_authority = matches!(content.get_extension(), Ok(Some((_, BasicConstraints { ca: true, .. }))));
    let problem = if let Some(key) = unusable_key(&certificate) {
        format!("has {key}, which WeirMQ cannot use; issue a new one with {USABLE_KEYS}")
    } else if role != Role::Authority && content.version() != Version::V3 {
        "is X.509 v1, and WeirMQ needs v3; sign it again with an extension, as by `openssl x509 -req -extfile FILE` \
         where FILE holds a line such as basicConstraints=CA:FALSE"
            .to_owned()
    } else if matches!(role, Role::Client | Role::Intermediate)
        && WEAK_SIGNATURES.contains(&certificate.signature_algorithm().oid.to_string().as_str())
    {
        "is signed with SHA-1 or MD5, which can be forged; sign it again with SHA-256".to_owned()
    } else if role == Role::Client && is_authority {
        "is an authority's; give the client one of its own, with basicConstraints=CA:FALSE".to_owned()
    } else {
        return None;
    };
    Some(format!("the certificate of {} {problem}", distinguished_name(content.subject())))
}

fn unusable_key(certificate: &Certificate) -> Option<&'static str> {
    let key = certificate.tbs_certificate().subject_public_key_info();
    match key.algorithm.oid.to_string().as_str() {
        RSA => {
            let numbers = Vec::<UintRef<'_>>::from_der(key.subject_public_key.raw_bytes()).ok()?;
            (numbers.first()?.as_bytes().len() < MIN_RSA_BYTES).then_some("an RSA key of less than 2048 bits")
        }
        ELLIPTIC_CURVE => {
            let curve = key.algorithm.parameters.as_ref()?.decode_as::<ObjectIdentifier>();
            match curve.map(|curve| curve.to_string()).as_deref() {
                Ok(P256 | P384) => None,
                Ok(P521) => Some("a P-521 key"),
                _ => Some("a key on an unusual curve"),
            }
        }
        ED25519 => None,
        _ => Some("an unusual type of key"),
    }
}
