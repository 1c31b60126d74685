//! The names in a certificate, written as RabbitMQ writes them, since its users are named so.

use std::fmt::Write;
use std::net::IpAddr;

use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Any, Decode, Tag, Tagged};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::name::Name;

use crate::config::{AltNameKind, CertLogin};

/// Any other attribute goes by its number.
const LABELS: [(&str, &str); 16] = [
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("1.2.840.113549.1.9.1", "EMAILADDRESS"),
    ("2.5.4.3", "CN"),
    ("2.5.4.4", "SN"),
    ("2.5.4.5", "SERIALNUMBER"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("2.5.4.12", "TITLE"),
    ("2.5.4.42", "GIVENNAME"),
    ("2.5.4.43", "INITIALS"),
    ("2.5.4.44", "GENERATIONQUALIFIER"),
    ("2.5.4.65", "PSEUDONYM"),
];

/// The names in a verified client certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerCertificate {
    /// The subject, as RabbitMQ writes it.
    pub subject: String,
    /// The issuer, likewise.
    pub issuer: String,
    /// The user that this certificate logs in as under EXTERNAL, if it has the part that `ssl_cert_login_from` names.
    pub login: Option<String>,
}

/// The part of a certificate that names its user.
#[derive(Clone, Copy)]
pub(super) enum LoginPart {
    Subject(CertLogin),
    AltName(AltNameKind, usize),
}

pub(super) fn describe(der: &[u8], part: LoginPart) -> Option<PeerCertificate> {
    let certificate = Certificate::from_der(der).ok()?;
    let (subject, issuer) = (certificate.tbs_certificate().subject(), certificate.tbs_certificate().issuer());
    let login = match part {
        LoginPart::Subject(CertLogin::DistinguishedName) => Some(distinguished_name(subject)),
        LoginPart::Subject(CertLogin::CommonName) => {
            let names = subject.iter().filter(|attribute| label(attribute) == "CN");
            let names: Vec<_> = names.map(|attribute| text(&attribute.value)).collect();
            (!names.is_empty()).then(|| names.join(","))
        }
        LoginPart::AltName(kind, index) => alt_name(&certificate, kind, index),
    };
    Some(PeerCertificate { subject: distinguished_name(subject), issuer: distinguished_name(issuer), login })
}

/// The same user as RFC 4514 writes a subject, or by the first common name alone.
pub(super) fn standard_login(der: &[u8], part: LoginPart) -> Option<String> {
    let certificate = Certificate::from_der(der).ok()?;
    let subject = certificate.tbs_certificate().subject();
    match part {
        LoginPart::Subject(CertLogin::DistinguishedName) => Some(subject.to_string()),
        LoginPart::Subject(CertLogin::CommonName) => Some(subject.common_name().ok()??.value().into_owned()),
        LoginPart::AltName(..) => None,
    }
}

pub(super) fn distinguished_name(name: &Name) -> String {
    let write = |attribute: &AttributeTypeAndValue| format!("{}={}", label(attribute), escape(&text(&attribute.value)));
    let mut parts: Vec<_> = name.iter_rdn().map(|part| Vec::from_iter(part.iter().map(write)).join("+")).collect();
    parts.reverse();
    parts.join(",")
}

fn label(attribute: &AttributeTypeAndValue) -> String {
    let number = attribute.oid.to_string();
    LABELS.iter().find(|(known, _)| *known == number).map_or(number, |(_, label)| (*label).to_owned())
}

fn text(value: &Any) -> String {
    let bytes = value.value();
    match value.tag() {
        Tag::BmpString => {
            let units = bytes.as_chunks().0.iter().map(|unit| u16::from_be_bytes(*unit));
            String::from_utf16_lossy(&units.collect::<Vec<_>>())
        }
        Tag::Utf8String if let Ok(text) = str::from_utf8(bytes) => text.to_owned(),
        _ => bytes.iter().copied().map(char::from).collect(),
    }
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for (index, byte) in text.bytes().enumerate() {
        let is_special = b"\"+,;<>\\".contains(&byte)
            || (index == 0 && b" #".contains(&byte))
            || (index + 1 == text.len() && byte == b' ');
        match byte {
            _ if is_special => escaped.extend(['\\', byte.into()]),
            b' '..b'~' => escaped.push(byte.into()),
            _ => _ = write!(escaped, "\\{byte:02X}"),
        }
    }
    escaped
}

fn alt_name(certificate: &Certificate, kind: AltNameKind, index: usize) -> Option<String> {
    let (_, SubjectAltName(names)) = certificate.tbs_certificate().get_extension().ok()??;
    let mut of_kind = names.iter().filter_map(|name| match (kind, name) {
        (AltNameKind::Dns, GeneralName::DnsName(name))
        | (AltNameKind::Email, GeneralName::Rfc822Name(name))
        | (AltNameKind::Uri, GeneralName::UniformResourceIdentifier(name)) => Some(name.to_string()),
        (AltNameKind::Ip, GeneralName::IpAddress(bytes)) => {
            let v4 = <[u8; 4]>::try_from(bytes.as_bytes()).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(bytes.as_bytes()).map(IpAddr::from)).ok().map(|ip| ip.to_string())
        }
        (AltNameKind::Other, GeneralName::OtherName(name)) => Some(text(&name.value)),
        _ => None,
    });
    of_kind.nth(index)
}
